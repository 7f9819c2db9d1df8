"""The distribution that new rows are compared with: that of all the training data.

After a random split, the column summaries and the test predictions represent it. After any other,
they do not, so the run stores a reference that is counted from its training source.
"""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_columns
from annctl.data.readers.sources import Sources, compute_data_fingerprint, read_chunks
from annctl.data.table import Table, concatenate_tables
from annctl.errors import UserError
from annctl.evaluation.drift_sets import FeatureSets, PredictionSets, decode_predictions
from annctl.features.preprocessor import Preprocessor
from annctl.features.summary import ColumnSummary
from annctl.files import to_json
from annctl.inference.predictor import InputBatch, Predictor
from annctl.names import normalize_column_name
from annctl.reason_codes import ReasonCode
from annctl.runs.run import DRIFT_REFERENCE_FILE, LITERT_FILE, Run, compute_checksum
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.servers import require_known_servers
from annctl.serialization import declare_keys, deserialize, serialize

_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT = 20_000, 4_000_000
_MAX_IMAGE_ROW_COUNT, _MAX_ENCODED_ROW_COUNT = 2000, 300
_MAX_PERIOD_COUNT, _MIN_ROWS_PER_PERIOD = 48, 100
PeriodCounts = list[list[int]]  # For each period in time order, a vector of `FeatureSets` counts.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DriftReference:
    """Set counts of the training data, or of a random sample of it.

    Attributes:
        row_count: Number of rows that the counts represent.
        feature_counts: By column. Without `data.time`, there is one period.
        prediction_counts: By output column; empty if the predictions are unknown.
        prediction_summaries: The bins of `prediction_counts`.
    """

    row_count: int
    feature_counts: dict[str, PeriodCounts]
    prediction_counts: dict[str, PeriodCounts] = field(default_factory=dict)
    prediction_summaries: dict[str, ColumnSummary] = field(default_factory=dict)

    @classmethod
    def from_summaries(cls, feature_sets: Iterable[FeatureSets]) -> Self:
        """Returns the counts of the rows that the features were fitted on."""
        counts = {
            sets.feature.column: [sets.count_summarized_rows().tolist()] for sets in feature_sets
        }
        return cls(max((periods[0][-1] for periods in counts.values()), default=0), counts)

    def with_predictions(self, run: Run, output: np.ndarray, period_indices: np.ndarray) -> Self:
        """Returns a copy with the counts of `output`, given each row's period."""
        counts, summaries = {}, {}
        for name, values in decode_predictions(run.targets, output).items():
            sets = PredictionSets.from_values(values)
            summaries[name] = sets.summary
            counts[name] = [
                sets.count_rows(values[period_indices == index]).tolist()
                for index in np.unique(period_indices)
            ]
        return replace(self, prediction_counts=counts, prediction_summaries=summaries)


def save_drift_reference(run: Run, sources: Sources) -> None:
    """Writes the reference into the directory of a new run, if its split requires one."""
    has_encoder = any(feature.is_expensive for feature in run.preprocessor.features)
    if _has_unrepresentative_summaries(run) or not (_has_random_test_rows(run) or has_encoder):
        # A new record has no checksums yet, by which the predictor finds its graph.
        graph_path = run.path / LITERT_FILE
        checksums = {LITERT_FILE: compute_checksum(graph_path)} if graph_path.exists() else {}
        predictor = Predictor(replace(run, record=replace(run.record, checksums=checksums)))
        try:
            reference = _count_training_rows(predictor, sources, with_predictions=True)
        except Exception as error:  # No failure here may discard the trained model.
            log.warning(f"The run has no reference for 'annctl drift': {error}")
            return
        (run.path / DRIFT_REFERENCE_FILE).write_text(to_json(serialize(reference)))


def load_drift_reference(predictor: Predictor, with_predictions: bool) -> DriftReference:
    """Returns the stored reference, or else the best one that the run's files and sources give."""
    run = predictor.run
    if run.has_file(DRIFT_REFERENCE_FILE):
        content = run.get_verified_path(DRIFT_REFERENCE_FILE).read_bytes()
        return deserialize(DriftReference, json.loads(content))
    reference = DriftReference.from_summaries(list_feature_sets(run))
    if not _has_unrepresentative_summaries(run):
        if not with_predictions:
            return reference
        if _has_random_test_rows(run):
            output = ScoredRows.from_run(run).output
            return reference.with_predictions(run, output, np.zeros(len(output), int))
    try:
        sources = run.get_sources("train")
        require_known_servers(sources)
        fingerprint = compute_data_fingerprint(sources, run.record.data.hashed_image_bytes)
        if fingerprint != run.record.data.fingerprints["train"]:
            raise UserError(f"{run.record.data.sources['train'][0]} has moved or changed.")
        return _count_training_rows(predictor, sources, with_predictions)
    except UserError as error:
        log.warning(
            f"{error.problem} The reference is therefore the run's training split alone, "
            "and the predictions are not checked."
        )
        return reference


def list_feature_sets(run: Run) -> list[FeatureSets]:
    """Returns the sets of each feature of `run`."""
    summaries = run.record.summaries
    return [FeatureSets(feature, summaries[feature.column]) for feature in run.table_features]


def parse_features(
    run: Run, table: Table, column_formats: dict[str, ColumnFormat]
) -> tuple[dict[str, ParsedColumn], np.ndarray]:
    """Returns the parsed columns with images decoded, and a mask of the rows with readable ones."""
    images = [image for image in run.preprocessor.image_features if image.column in column_formats]
    columns, failures, _ = Preprocessor(list(images), {}).decode(
        parse_columns(table, column_formats)
    )
    return columns, ~np.isin(np.arange(len(table)), list(failures))


def predict_outputs(predictor: Predictor, batch: InputBatch) -> tuple[np.ndarray, np.ndarray]:
    """Returns the outputs of the rows that get a prediction, and a mask of those rows."""
    output = predictor.predict(batch)
    is_predicted = ~np.isin(np.arange(len(output.values)), list(output.errors))
    return output.values[is_predicted], is_predicted


def _has_unrepresentative_summaries(run: Run) -> bool:
    """Returns whether the split is by time, group or lineage, or the model was then refitted."""
    record, data_config = run.record, run.record.config["data"]
    return any([data_config.get("time"), data_config.get("group"), record.lineage, record.refit])


def _has_random_test_rows(run: Run) -> bool:
    """Returns whether the evaluated rows are a sample of the training source."""
    record = run.record
    has_labeled_anomalies = any(
        reason.code is ReasonCode.ANOMALY_CLASS for reason in record.excluded_row_counts
    )
    has_own_source = record.evaluation_split in record.data.fingerprints.keys() - {"train"}
    return not (has_own_source or has_labeled_anomalies)


def _count_training_rows(
    predictor: Predictor, sources: Sources, with_predictions: bool
) -> DriftReference:
    run = predictor.run
    preprocessor, feature_sets = run.preprocessor, list_feature_sets(run)
    table, row_count = _sample_rows(run, sources)
    column_formats = {
        sets.feature.column: preprocessor.column_formats[sets.feature.column]
        for sets in feature_sets
    }
    columns, is_readable = parse_features(run, table, column_formats)
    period_indices = _assign_periods(run, table)
    period_masks = [period_indices == index for index in np.unique(period_indices)]
    feature_counts = {
        sets.feature.column: [
            sets.count_rows(
                columns[sets.feature.column][np.flatnonzero(mask & is_readable)],
                unreadable_count=int((mask & ~is_readable).sum()),
            ).tolist()
            for mask in period_masks
        ]
        for sets in feature_sets
    }
    reference = DriftReference(row_count, feature_counts)
    if run.is_forecast or not with_predictions:
        return reference
    is_expensive = any(feature.is_expensive for feature in preprocessor.features)
    if is_expensive and not preprocessor.window and len(table) > _MAX_ENCODED_ROW_COUNT:
        row_indices = np.random.default_rng(0).choice(len(table), _MAX_ENCODED_ROW_COUNT, False)
        table = table.take(row_indices)
        period_indices = _assign_periods(run, table)
    output, is_predicted = predict_outputs(predictor, predictor.parse_table(table))
    if not len(output):
        return reference
    return reference.with_predictions(run, output, period_indices[is_predicted])


def _sample_rows(run: Run, sources: Sources) -> tuple[Table, int]:
    """Returns a seeded reservoir sample of the rows in their order, and the number of all rows."""
    preprocessor = run.preprocessor
    chunks = read_chunks(sources, run.training_read_options)
    if preprocessor.window and not run.is_forecast:  # A prediction needs the preceding rows.
        table = concatenate_tables(list(chunks))
        return table, len(table)
    max_row_count = min(
        _MAX_IMAGE_ROW_COUNT if preprocessor.image_features else _MAX_SAMPLE_ROW_COUNT,
        max(_MAX_SAMPLE_CELL_COUNT // len(preprocessor.features), _MAX_IMAGE_ROW_COUNT),
    )
    rng, keys, row_count = np.random.default_rng(0), np.empty(0), 0
    tables: list[Table] = []
    for chunk in chunks:
        row_count += len(chunk)
        keys = np.concatenate([keys, rng.random(len(chunk))])
        retained = np.sort(np.argpartition(keys, min(max_row_count, len(keys)) - 1)[:max_row_count])
        tables, keys = [concatenate_tables([*tables, chunk]).take(retained)], keys[retained]
    return tables[0], row_count


def _assign_periods(run: Run, table: Table) -> np.ndarray:
    """Returns each row's index among consecutive periods with equal numbers of rows."""
    data, time_column = run.record.data, run.record.config["data"].get("time")
    column_formats = {
        **getattr(data, "content_formats", {}),
        **run.preprocessor.column_formats,
        **data.order_formats,
    }
    time_formats = {
        name: column_format
        for name, column_format in column_formats.items()
        if normalize_column_name(name) == normalize_column_name(str(time_column))
        and column_format.value_type in ("date", "number")
    }
    if not time_column or len(time_formats) != 1:
        return np.zeros(len(table), int)
    (times,) = parse_columns(table, time_formats).values()
    period_count = np.clip(len(table) // _MIN_ROWS_PER_PERIOD, 1, _MAX_PERIOD_COUNT)
    ranks = np.argsort(np.argsort(np.asarray(times.values), kind="stable"))
    return ranks * period_count // len(table)


declare_keys(
    DriftReference,
    row_count="rows",
    feature_counts="features",
    prediction_counts="predictions",
    prediction_summaries="prediction_summaries",
)
