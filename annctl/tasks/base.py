"""The `Task` interface: from a target column, through the output layer, to predictions."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from annctl.data.categorical_array import normalize_category
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, ValueType, parse_column
from annctl.data.table import Table
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.metrics.inputs import MetricInputs
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.scoring import Scoring

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig, Config
    from annctl.features.missing_patterns import MissingPattern


class PredictionColumns(NamedTuple):
    """Output columns: one name with a vector, or several names with a (rows, names) matrix."""

    names: Sequence[str]
    values: Any


class PredictionNote(NamedTuple):
    """A warning about some rows' predictions for one target."""

    target: str
    text: str
    row_mask: np.ndarray


class LabeledRows(NamedTuple):
    """Preprocessed rows with their values of one target, none of which is missing."""

    x: Any  # an array, or anything that slices like one
    y_true: np.ndarray
    sample_weight: np.ndarray


class PostprocessingData(NamedTuple):
    """The data that a task's postprocessing is fitted on after training.

    Attributes:
        training_y_true: Targets of the training rows.
        get_validation_rows: Loads the validation rows. `x` is an array without pixels or windows.
        scores: The task's slice of the output layer for the validation rows, (rows, units).
        get_missing_patterns: Lists the ways in which an input can be missing.
        compute_score_changes: Maps patterns and validation row indices to the change in `scores`
            that each pattern causes.
        design_effect: The factor by which dependent errors reduce the effective sample size.
    """

    training_y_true: np.ndarray
    get_validation_rows: Callable[[], LabeledRows]
    scores: np.ndarray
    get_missing_patterns: Callable[[], list[MissingPattern]]
    compute_score_changes: Callable[[Sequence[MissingPattern], np.ndarray], list[np.ndarray]]
    design_effect: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Task(Scoring):
    """A type of prediction, fitted to one target column.

    `y_true` has one entry per data row, with NaN where the target is missing. Members that only
    some tasks implement are declared in `capabilities`.
    """

    column: str | None = None
    column_format: ColumnFormat | None = None
    classes: list[str] = field(default_factory=list)
    positive_class: str | None = None
    class_priors: list[float] = field(default_factory=list)  # class frequencies in training

    name: ClassVar[str]  # the value of data.task
    value_type: ClassVar[ValueType] = "category"
    supported_options: ClassVar[frozenset[str]] = frozenset()  # task-specific config keys
    scaling_types: ClassVar[tuple[str, ...]] = ()  # valid `preprocessing` types of the target
    activation: ClassVar[str] = "linear"  # of the output layer of a single-target model
    is_multilabel: ClassVar[bool] = False  # whether `y_true` has shape (rows, classes)
    value_key: ClassVar[str] = "prediction"  # main numeric output, without probabilities
    output_description: ClassVar[str]  # documents the output of an exported graph

    # Reading the target

    @classmethod
    def matches_target(cls, request: TargetSettings, column: ParsedColumn) -> bool:
        """Returns whether this task applies to a target whose config omits `data.task`."""
        return False

    @classmethod
    @abstractmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task from the whole target column, before the data is split."""

    @abstractmethod
    def parse_targets(self, column: ParsedColumn) -> np.ndarray:
        """Converts the target column to the numeric array `y_true`."""

    def read_targets(self, table: Table) -> np.ndarray:
        """Reads `y_true` from a table that was not used in training."""
        return self.parse_targets(self._read_column(table))

    def compute_strata(self, y_true: np.ndarray) -> np.ndarray:
        """Returns each row's stratum id for stratified splitting."""
        return np.zeros(len(y_true), np.int16)

    def get_trainable_mask(self, y_true: np.ndarray) -> np.ndarray:
        """Returns a mask of the non-test rows that the network may be trained on."""
        return np.ones(len(y_true), bool)

    @abstractmethod
    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Returns a copy with training statistics, such as the target scale or class priors.

        Args:
            y_true: Targets of the training rows.
            sample_weight: Weights of shape (rows,).
            preprocessing: The target's entry under `preprocessing`, if any.
            preprocessor: The fitted preprocessor of the features.
        """

    def inherit_scaling(self, parent: Task) -> Self:
        """Returns the fitted task with the target scaling of `parent`, for a warm start."""
        return self

    def get_data_settings(self) -> dict[str, str]:
        """Returns the `data` config entries that select this task."""
        return {"task": self.name} | (
            {"positive": self.positive_class} if self.positive_class else {}
        )

    # Output layer

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns the size of an output layer whose config omits `units`."""
        return 1

    @abstractmethod
    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Validates the configured output layer and loss, and returns the task's head.

        Raises:
            UserError: If the layer or the loss is incompatible with the task.
        """

    @abstractmethod
    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Converts `y_true` to the format that the loss expects."""

    @property
    def output_width(self) -> int:
        """The number of values per row that `compute_output` returns."""
        return len(self.classes) or 1

    @property
    def requires_inputs(self) -> bool:
        """Whether `compute_output` requires its `row` argument."""
        return False

    @abstractmethod
    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Converts the head's raw scores to the graph's output.

        Args:
            scores: This task's slice of the output layer, of shape (rows, head.units).
            head: The link function and calibration parameters.
            xp: The array namespace, such as `keras.ops`.
            row: The network's input for an autoencoder; otherwise the preprocessed rows.

        Returns:
            An array of shape (rows, output_width).
        """

    @abstractmethod
    def calibrate_head(self, head: Head, validation_rows: MetricInputs) -> tuple[Head, float]:
        """Returns the head calibrated on `validation_rows`, and its loss on them."""

    # Predictions

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns the decision rule that the config specifies for this task."""
        return DecisionRule()

    @abstractmethod
    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Converts the graph's output to numeric predictions, keyed by name."""

    def format_predictions(self, predictions: PredictionArrays, ops: ArrayOps) -> PredictionArrays:
        """Converts numeric predictions to their user-facing form, with `prediction` first."""
        return predictions

    @abstractmethod
    def to_columns(self, predictions: PredictionArrays) -> list[PredictionColumns]:
        """Returns the columns that `predict` appends to a table."""

    def to_json_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Converts one row of formatted predictions to its JSON form."""
        return row

    def is_same_prediction(self, actual: str, expected: str) -> bool:
        """Returns whether two formatted predictions are equal after label normalization."""
        return normalize_category(actual) == normalize_category(expected)

    def get_center_and_scale(self) -> tuple[float, float]:
        """Returns the center and the scale of the target."""
        return 0.0, 1.0

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the metadata needed to interpret the output of an exported graph."""
        return {
            "holds": self.output_description,
            "classes": self.classes,
            "positive": self.positive_class,
        }

    def _read_column(self, table: Table) -> ParsedColumn:
        assert self.column is not None and self.column_format is not None
        column_name = table.require_columns([self.column])[self.column]
        other_names = [
            table.find_column(name)
            for name in table.options.expected_columns
            if name != self.column
        ]
        return parse_column(
            table, column_name, self.column_format, context_columns=filter(None, other_names)
        )


def has_target(y_true: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows whose target is not missing."""
    return ~np.isnan(y_true if y_true.ndim == 1 else y_true[:, 0])


def has_any_target(tasks: Sequence[Task], y_true_by_target: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a mask of the rows with at least one target; all rows if unsupervised."""
    if tasks[0].column is None:
        return np.ones(len(y_true_by_target[0]), bool)
    return np.logical_or.reduce([has_target(y_true) for y_true in y_true_by_target])
