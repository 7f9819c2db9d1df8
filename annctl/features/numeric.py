"""Numeric features, scaled in float64 so that timestamps and huge values survive float32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.errors import UserError
from annctl.features.base import Feature, FitContext, ModelInputSpec
from annctl.features.imputation import ImputationMarker, mark_value
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary, sort_present_values

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements
    from annctl.config.schema import ColumnPreprocessingConfig

MAX_INPUT_MAGNITUDE = 1e15  # Far beyond real values, and its square still fits in float32.


@dataclass(frozen=True)
class NumericFeature(Feature):
    """A numeric column, transformed to `(value - center) / scale`.

    Attributes:
        median: The imputation value, in the column's units.
        center: Subtracted from the value, or from its logarithm for type `log`.
        scale: The divisor after centering.
        has_missing_indicator: Whether a second input is 1 for a missing value.
        log_floor: For type `log`, the minimum to which values are clipped.
    """

    median: float
    center: float
    scale: float
    has_missing_indicator: bool = False
    log_floor: float | None = None

    value_type: ClassVar[ValueType] = "number"
    preprocessing_types: ClassVar[tuple[str, ...]] = ("standard", "robust", "minmax", "log", "none")
    dtype: ClassVar[str] = "float64"
    mixable_types: ClassVar[tuple[Any, ...]] = (float, int)

    @classmethod
    def get_default_type(cls, column: ParsedColumn, requirements: InputRequirements) -> str:
        """Returns "robust" for `TableEmbedding`, which clips by quartiles, else "standard"."""
        return "robust" if requirements.has_table_embedding else "standard"

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Fits the scaling and the median."""
        values, requirements = context.column.values, context.requirements
        present = sort_present_values(values)
        fit_values, log_floor = present if len(present) else np.zeros(1), None
        if context.column_config.type == "log":
            log_floor = _compute_log_floor(fit_values)
            fit_values = np.log(np.maximum(fit_values, log_floor))
        center, scale = fit_scaling(context.column_config, fit_values)
        median = compute_sorted_quantile(present, 0.5) if len(present) else center
        has_indicator = (requirements.has_table_embedding or requirements.is_auto) and len(
            present
        ) < len(values)
        return cls(
            context.column_name,
            context.column_config.type,
            median,
            center,
            scale,
            has_indicator,
            log_floor,
        )

    @property
    def width(self) -> int:
        """1, or 2 with a missing indicator."""
        return 1 + self.has_missing_indicator

    @property
    def default_value(self) -> float:
        """The median."""
        return self.median

    @property
    def imputation_marker(self) -> ImputationMarker | None:
        """The scaled median, with and without the mark."""
        if not self.marks_imputation:
            return None
        return ImputationMarker(
            self._scale_value(self._marked_median), self._scale_value(self.median)
        )

    @property
    def fill_value(self) -> float:
        """The raw value that replaces a missing one. An indicator makes the mark unnecessary."""
        return (
            self._marked_median
            if self.marks_imputation and not self.has_missing_indicator
            else self.median
        )

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns the inputs for the value and any missing indicator."""
        indicator = (
            [ModelInputSpec(f"{self.column} is missing", "flag", 1)]
            if self.has_missing_indicator
            else []
        )
        name = f"log({self.column})" if self.log_floor else self.column
        return [ModelInputSpec(name, "number"), *indicator]

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns the scaled value and any missing indicator."""
        return ops.xp.concatenate(
            NumericScaler([self]).transform(ops.stack_numeric([values]), ops), axis=-1
        )

    def get_scaling(self, input_spec: ModelInputSpec) -> tuple[float, float]:
        """Returns (center, scale) for the value. The indicator is not scaled."""
        return (
            (self.center, self.scale)
            if input_spec.role == "number"
            else super().get_scaling(input_spec)
        )

    def find_issues(self, column: ParsedColumn, summary: ColumnSummary) -> dict[str, np.ndarray]:
        """Adds the values that are far outside the training range."""
        low, high = summary.outlier_bounds
        is_outlier = (column.values < low) | (column.values > high)
        return super().find_issues(column, summary) | {"out_of_range": is_outlier}

    def format_issue_example(
        self, issue_kind: str, column: ParsedColumn, summary: ColumnSummary
    ) -> str:
        """Returns the first out-of-range value, with the training range."""
        if issue_kind != "out_of_range":
            return ""
        return f"{column.values[0]:,.10g}, where training saw {self.format_summary(summary)}"

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the training range."""
        return (
            "" if summary.minimum is None else f"{summary.minimum:,.10g} to {summary.maximum:,.10g}"
        )

    def format_help(self, summary: ColumnSummary) -> str:
        """Returns "number", with the training range."""
        if summary.minimum is None:
            return "number"
        return f"number ({summary.minimum:g} to {summary.maximum:g} in training)"

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the scaling rule and its parameters."""
        value = "log(max(value, floor))" if self.log_floor else "value"
        rule = f"({value} - center) / scale, with `fill` for a missing value"
        if self.has_missing_indicator:
            rule += "; then 1 if it was missing, else 0"
        parameters = {"fill": self.fill_value, "center": self.center, "scale": self.scale}
        return {"rule": rule, **parameters} | ({"floor": self.log_floor} if self.log_floor else {})

    def get_edge_case_values(self) -> list[Any]:
        """Returns NaN, and values near and far from the median."""
        return [np.nan, self.median - self.scale, self.median, self.median + 30 * self.scale]

    @property
    def _marked_median(self) -> float:
        value = self.center + self.scale * mark_value(self._scale_value(self.median))
        return math.exp(value) if self.log_floor else value

    def _scale_value(self, value: float) -> float:
        """Scales one value as `NumericScaler` does."""
        value = math.log(max(value, self.log_floor)) if self.log_floor else value
        scaled = (value - self.center) / self.scale
        return float(np.float32(min(max(scaled, -MAX_INPUT_MAGNITUDE), MAX_INPUT_MAGNITUDE)))


class NumericScaler:
    """Transforms many numeric columns at once, which keeps a wide table's graph small."""

    def __init__(self, features: Sequence[NumericFeature]) -> None:
        parameters = [
            (feature.fill_value, feature.center, feature.scale, feature.log_floor or 0.0)
            for feature in features
        ]
        self._fill_values, self._center, self._scale, self._log_floors = np.array(
            parameters
        ).T.copy()
        self._indicator_indices = [
            index for index, feature in enumerate(features) if feature.has_missing_indicator
        ]

    def transform(self, values: Array, ops: ArrayOps) -> list[Array]:
        """Imputes and scales `values` of shape (..., features), which it may overwrite.

        Returns:
            The float32 scaled values, followed by the missing indicators if any feature has one.
        """
        is_missing = ops.xp.isnan(values)
        values = ops.fill_missing(values, is_missing, self._fill_values)
        if self._log_floors.any():
            is_log = self._log_floors > 0
            logarithms = ops.xp.log(ops.xp.maximum(values, np.where(is_log, self._log_floors, 1.0)))
            values = ops.xp.where(is_log, logarithms, values)
        with np.errstate(over="ignore"):  # Overflows are clipped below.
            values -= self._center
            values /= self._scale
            scaled = ops.xp.clip(
                ops.cast(values, "float32"), -MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE
            )
        if not self._indicator_indices:
            return [scaled]
        return [
            scaled,
            ops.cast(ops.xp.take(is_missing, self._indicator_indices, axis=-1), "float32"),
        ]


def fit_scaling(
    column_config: ColumnPreprocessingConfig, sorted_values: np.ndarray
) -> tuple[float, float]:
    """Returns (center, scale) for the scaling method `column_config.type`."""
    if column_config.type == "none":
        return 0.0, 1.0
    if column_config.type == "minmax":
        center = sorted_values[0] if column_config.min is None else column_config.min
        scale = (sorted_values[-1] if column_config.max is None else column_config.max) - center
    elif column_config.type == "robust":
        center = compute_sorted_quantile(sorted_values, 0.5)
        scale = compute_sorted_quantile(sorted_values, 0.75) - compute_sorted_quantile(
            sorted_values, 0.25
        ) or _compute_std(sorted_values)
    else:
        center, scale = sorted_values.mean(), _compute_std(sorted_values)
    # A constant column may vary at inference, so its magnitude serves as the scale.
    return float(center), float(scale if scale > 0 else max(abs(center), 1.0))


def compute_sorted_quantile(sorted_values: np.ndarray, level: float) -> float:
    """Returns the linearly interpolated quantile of `sorted_values` at `level`."""
    rank = level * (len(sorted_values) - 1)
    below, above = sorted_values[int(rank)], sorted_values[int(np.ceil(rank))]
    return float(below + (above - below) * (rank % 1))


def _compute_log_floor(sorted_values: np.ndarray) -> float:
    """Returns half the smallest positive value if there are zeros, else a thousandth of it."""
    if sorted_values[0] < 0:
        problem = f"'log' needs values from 0 up, and these go down to {sorted_values[0]:g}."
        raise UserError(problem, "List it as 'robust'.")
    min_positive = float(sorted_values[sorted_values > 0].min(initial=sorted_values[-1] or 1.0))
    return min_positive / 2 if sorted_values[0] == 0 else min_positive / 1000


def _compute_std(sorted_values: np.ndarray) -> float:
    if sorted_values[0] == sorted_values[-1]:
        return 0.0
    max_magnitude = max(abs(sorted_values[0]), abs(sorted_values[-1]))
    divisor = max_magnitude if max_magnitude > 1e100 else 1.0  # Squares must not overflow.
    return float((sorted_values / divisor).std() * divisor)
