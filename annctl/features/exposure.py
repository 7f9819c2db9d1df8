"""The exposure column, to which a regression target is proportional."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.features.base import Feature, FitContext, ModelInputSpec
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements


@dataclass(frozen=True)
class ExposureFeature(Feature):
    """A column that bypasses the network unscaled, and multiplies the predicted rate."""

    value_type: ClassVar[ValueType] = "number"
    preprocessing_types: ClassVar[tuple[str, ...]] = ("exposure",)
    dtype: ClassVar[str] = "float64"
    mixable_types: ClassVar[tuple[Any, ...]] = (float, int)

    @classmethod
    def get_default_type(cls, column: ParsedColumn, requirements: InputRequirements) -> str:
        """Returns "none" (unscaled). Only `data.exposure` selects this class."""
        return "none"

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Returns the feature, which has no fitted state."""
        return cls(context.column_name, "exposure")

    @property
    def default_value(self) -> float:
        """One unit, for which the prediction equals the rate."""
        return 1.0

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns no inputs: the network does not take the exposure."""
        return []

    def decode(self, cells: ParsedColumn) -> tuple[ParsedColumn, dict[int, str]]:
        """Fails rows without a valid exposure, since an imputed one would scale the prediction."""
        invalid_rows = np.flatnonzero(~(cells.values >= 0)).tolist()
        return cells, dict.fromkeys(
            invalid_rows, f"its exposure '{self.column}' is blank or negative"
        )

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns the exposure, or NaN where it is missing or negative."""
        values = ops.stack_numeric([values])
        return ops.cast(ops.xp.where(values >= 0, values, values * np.nan), "float32")

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the training range."""
        return f"{summary.minimum:,.10g} to {summary.maximum:,.10g}"

    def format_help(self, summary: ColumnSummary) -> str:
        """Returns the help text for a non-negative number."""
        return "non-negative number, to which the prediction is proportional"

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the identity rule."""
        return {"rule": "the value itself, from 0 up"}

    def get_edge_case_values(self) -> list[Any]:
        """Returns zero, and small, unit and large exposures."""
        return [0.0, 0.001, 1.0, 1000.0]


def find_exposure_column(features: Iterable[Feature]) -> str | None:
    """Returns the name of the exposure column among `features`, if any."""
    return next(
        (feature.column for feature in features if isinstance(feature, ExposureFeature)), None
    )
