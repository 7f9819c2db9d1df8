"""The schema of run.json. See docs/reference/runs.md, and compat/ for older formats."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Self, TypedDict

from annctl.data.parsing.columns import ColumnFormat
from annctl.data.quirks import CellQuirk, LayoutQuirk
from annctl.data.readers.sources import format_source
from annctl.dataset.exclusions import RowExclusions
from annctl.features.preprocessor import Preprocessor
from annctl.features.pretrained.provenance import PretrainedModel
from annctl.features.summary import ColumnSummary
from annctl.reason_codes import Reason
from annctl.runs.scores import RefitSummary, Scores
from annctl.tasks.targets import Targets

if TYPE_CHECKING:
    from annctl.config.data import DataConfig
    from annctl.dataset.dataset import Dataset

ColumnFormats = dict[str, ColumnFormat]


class InputIssueCounts(TypedDict, total=False):
    """The number of evaluated rows with each kind of input issue, by column."""

    missing: dict[str, int]
    unknown: dict[str, int]
    out_of_range: dict[str, int]
    cut: dict[str, int]
    rows: int  # The number of rows that were checked.
    columns: list[str]  # The columns that were checked.


class LayerSummary(TypedDict):
    """One layer of a network. Its `parameters` include those of its nested `layers`."""

    name: str
    type: str
    activation: str | None
    shape: list[int]  # Of its output, without the batch axis.
    parameters: int
    layers: NotRequired[list[LayerSummary]]
    columns: NotRequired[list[str]]  # Those that the first layer of a branch selects.
    shortcut: NotRequired[bool]  # True for the projection of a `Residual`.


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """The sources of a run's data, and the settings needed to read them again.

    Attributes:
        fingerprints: Digest of the "train", "validation" and "test" sources.
        sources: Display names of those sources.
        slice_columns: Columns by which metrics are broken down.
        order_formats: Formats of the time and group columns of `data.window`.
        weight_formats: Format of the sample weight column, if any.
        image_digest: Digest of the images that a table references.
        workbook_cells: Whether spreadsheet cells are read as displayed or as stored.
        legacy_encoding: Encoding of non-Unicode text files at inference; None to detect it.
        layout_quirks: Legacy layout rules for the run's sources, which determine row indices.
        group_quirks: Legacy parsing rules for the slice and `data.group` columns.
        hashed_image_bytes: Number of trailing bytes of an image that are hashed; None for all.
        stores_training_mask: If false, `in_training_set` is derived from the row hashes.
    """

    fingerprints: dict[str, str]
    sources: dict[str, list[str]]
    slice_columns: list[str]
    order_formats: ColumnFormats = field(default_factory=dict)
    weight_formats: ColumnFormats = field(default_factory=dict)
    image_digest: str | None = None
    workbook_cells: Literal["shown", "stored"] = "shown"
    legacy_encoding: str | None = "cp1252"
    # Only `runs/compat/` changes the defaults below.
    layout_quirks: tuple[LayoutQuirk, ...] = ()
    group_quirks: tuple[CellQuirk, ...] = ()
    hashed_image_bytes: int | None = None
    stores_training_mask: bool = True

    @property
    def weight_column(self) -> str | None:
        """The name of the sample weight column, if any."""
        return next(iter(self.weight_formats), None)

    @property
    def group_format(self) -> ColumnFormat:
        """The format of a slice or `data.group` column, with the parsing rules of training."""
        return ColumnFormat("category", quirks=self.group_quirks)


@dataclass(frozen=True, kw_only=True)
class TabularDataRecord(DataRecord):
    """Adds the settings to identify a training row by its hash. Forecasts use the time instead.

    Attributes:
        content_formats: Formats of the columns that a row hash covers.
        has_coincidental_duplicates: Whether distinct records can have equal content.
        used_formats: The subset of `content_formats` that the model uses; empty if it uses all.
        used_has_coincidental_duplicates: `has_coincidental_duplicates` for that subset.
        content_covers_time: Whether `content_formats` include `data.time`.
    """

    content_formats: ColumnFormats
    has_coincidental_duplicates: bool
    used_formats: ColumnFormats
    used_has_coincidental_duplicates: bool
    content_covers_time: bool = False

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, fingerprints: dict[str, str], image_digest: str | None
    ) -> Self:
        """Describes the sources of `dataset`, given their digests."""
        roles, identity, data = dataset.roles, dataset.table.row_identity, dataset.config.data
        named_columns = roles.named_columns
        order_columns = [named_columns.time, named_columns.group] if data.window else []
        used_columns = [] if identity.used_hashes is identity.content_hashes else roles.used_columns
        return cls(
            fingerprints=fingerprints,
            sources=format_sources(data),
            content_formats=roles.hashed_formats,
            has_coincidental_duplicates=identity.content_hashes.has_coincidental_duplicates,
            used_formats={name: roles.hashed_formats[name] for name in used_columns},
            used_has_coincidental_duplicates=identity.used_hashes.has_coincidental_duplicates,
            content_covers_time=named_columns.time in roles.hashed_formats,
            order_formats={name: roles.column_formats[name] for name in order_columns if name},
            weight_formats={named_columns.weight: roles.column_formats[named_columns.weight]}
            if named_columns.weight
            else {},
            slice_columns=named_columns.slices,
            image_digest=image_digest,
            legacy_encoding=dataset.train.source.legacy_encoding,
        )


@dataclass(frozen=True, kw_only=True)
class RefitRecord:
    """The second training of `fit.refit`, whose model the run stores.

    Attributes:
        row_count: Number of rows that it trained on; for a forecast, of steps.
        epoch_count: Number of epochs, which validation chose in the first training.
        seconds: Its training time.
        held_out_targets: The first model's targets, which decode the outputs in test.npz. None if
            `RunRecord.targets` decode them.
        is_scored: Whether the run's scores are this model's, on `data.test`. Otherwise they are the
            first model's, on rows that this model then trained on.
    """

    row_count: int
    epoch_count: int
    seconds: float
    held_out_targets: Targets | None = None
    is_scored: bool = False

    def summarize(self) -> RefitSummary:
        """Returns the `refit` object of `--json`."""
        return {
            "rows": self.row_count,
            "epochs": self.epoch_count,
            "seconds": self.seconds,
            "scored_model": "refitted" if self.is_scored else "held_out",
        }


@dataclass(frozen=True, kw_only=True)
class Ancestor:
    """A run from which a warm start descends. Its rows' hashes are in the descendant's directory.

    Attributes:
        path: Its directory, as `--init-from` found it.
        model_checksum: CRC-32 of its Keras model.
        created_at: Unix time in seconds.
        row_count: Number of rows that it was trained on.
        missing_markers: Its `data.missing`.
        fold_count: Its `fit.ensemble_folds`.
        group_column: Its `data.group`, as `NamedColumns.group`.
    """

    path: str
    name: str
    job_key: str
    model_checksum: str
    created_at: float
    row_count: int
    data: DataRecord
    missing_markers: list[str]
    fold_count: int | None
    group_column: str | None


@dataclass(frozen=True)
class RunRecord:
    """A run's metadata: everything except its arrays and model files.

    Attributes:
        job_key: `TrainingJob.key`.
        config: The resolved config, as JSON.
        user_config: The config before `auto` and inference completed it; empty in older runs.
        summaries: The training distribution of each feature, by column.
        row_counts: Number of rows in each split.
        excluded_row_counts: Rows excluded from the training table, by reason.
        test_exclusions: Rows excluded from a separate test file.
        evaluation_split: The split on which `scores` were computed.
        history: The losses and metrics of each epoch.
        refit: Set if the stored model was retrained on all rows. `preprocessor`, `summaries`,
            `targets` and `layers` describe that model; `row_counts` and `history` the first one.
        plugin_digests: SHA-256 of each source file of the training's plugins, by relative path.
        lineage: For a warm start, its ancestors. The last is the run of `--init-from`.
        created_at: Unix time in seconds.
        checksums: CRC-32 of each file, by relative path.
    """

    name: str
    job_key: str
    seed: int
    versions: dict[str, str]
    config: dict[str, Any]
    data: DataRecord
    preprocessor: Preprocessor
    summaries: dict[str, ColumnSummary]
    targets: Targets
    dropped_columns: dict[str, Reason]
    row_counts: dict[str, int]
    excluded_row_counts: Mapping[Reason, int]
    test_exclusions: RowExclusions
    evaluation_split: str
    input_issue_counts: InputIssueCounts
    layers: list[LayerSummary]
    history: list[dict[str, float]]
    best_epoch: int
    training_seconds: float
    device: str
    data_warnings: list[str]
    pretrained_models: list[PretrainedModel] = field(default_factory=list)
    refit: RefitRecord | None = None
    plugin_digests: dict[str, str] = field(default_factory=dict)
    user_config: dict[str, Any] = field(default_factory=dict)
    lineage: list[Ancestor] = field(default_factory=list)
    total_seconds: float = 0.0
    created_at: float = 0.0
    checksums: dict[str, str] = field(default_factory=dict)
    scores: Scores = field(default_factory=Scores)

    @property
    def tabular_data(self) -> TabularDataRecord:
        """`data`, for code that only a tabular run reaches."""
        assert isinstance(self.data, TabularDataRecord)
        return self.data

    @property
    def parameter_count(self) -> int:
        """The number of weights in the network."""
        return sum(layer["parameters"] for layer in self.layers)

    @property
    def passed(self) -> bool:
        """Whether it passed its gates."""
        return self.scores.passed


def format_sources(data: DataConfig) -> dict[str, list[str]]:
    """Returns the display names of the sources, by split name."""
    return {
        split_name: list(map(format_source, split_sources))
        for split_name, split_sources in data.sources_by_split.items()
    }
