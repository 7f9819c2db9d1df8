"""The forecasting task. Each scored row is one step of one forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.calibration.forecast_intervals import (
    ForecastCalibration,
    ForecastCalibrationSet,
    ForecastComponents,
)
from annctl.data.parsing.columns import ParsedColumn
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.series.scaling import ScaledWindows
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import ForecastPseudoObservations, PseudoObservations
from annctl.metrics.regression import get_quantile_levels
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.numeric_target import NumericTargetTask

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig

_SUFFICIENT_HORIZON_COUNT = 100
_INTERMITTENT_ZERO_FRACTION = 1 / 3
STEP_KEY = "step"
SERIES_KIND_KEY, STEP_KIND_KEY = "kind of series", "kind of step"
# Scored rows end before "last_year" if it would only repeat the seasonal naive forecast.
NAIVE_BASELINE_NAMES = ("seasonal_naive", "last_value", "average", "last_year")
# The columns of a scored row after its predictions. The origin is a time index.
CONTEXT_KEYS = ("naive_error", "origin", STEP_KEY, *NAIVE_BASELINE_NAMES)


def get_kind_slices(inputs: SeriesPreprocessor) -> list[str]:
    """Returns the slices by kind of series and of step that can have more than one group."""
    applies = {SERIES_KIND_KEY: inputs.group, STEP_KIND_KEY: inputs.usual_covariates}
    return [name for name, condition in applies.items() if condition]


@dataclass(frozen=True, kw_only=True)
class ForecastTask(NumericTargetTask):
    """Multi-step forecasting. The graph's output is normalized by each window's scale."""

    horizon: int = 1
    is_intermittent: bool = False  # mostly zeros, so RMSE is the primary metric
    quantile_levels: dict[str, float] = field(default_factory=dict)  # keyed by output name
    calibration: ForecastCalibration = field(default_factory=ForecastCalibration)
    has_quantile_outputs: bool = False  # whether the network outputs a spread for each level
    rounds_point: bool = False  # whether the point forecast of a regular window is a median

    name: ClassVar[str] = "forecast"
    loss_metric: ClassVar[str | None] = "mase"
    output_description: ClassVar[str] = "each step's forecast, in its window's own scale"

    @property
    def spread_levels(self) -> list[float]:
        """The quantile levels for which a `Forecaster` outputs a spread, in ascending order."""
        return sorted(set(self.quantile_levels.values()) - {0.5})

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task with the configured horizon and quantile levels."""
        decision = request.config.decision
        horizon = request.config.data.horizon or 1
        levels = get_quantile_levels(decision.coverage, decision.quantiles)
        return replace(
            super().from_column(request, column), horizon=horizon, quantile_levels=levels
        )

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Fits the scaling, and detects an intermittent (mostly zero) target."""
        task = super().fit(y_true, sample_weight, preprocessing, preprocessor)
        return replace(
            task, is_intermittent=bool(np.mean(y_true == 0) >= _INTERMITTENT_ZERO_FRACTION)
        )

    def calibrate(self, calibration_sets: Sequence[ForecastCalibrationSet]) -> Self:
        """Returns a copy calibrated on `calibration_sets`, or with the prior if there are none."""
        calibration = ForecastCalibration.from_prior(
            list(self.quantile_levels.values()), self.has_quantile_outputs
        )
        if calibration_sets:
            # The last fold's network is the most similar to the final one.
            selected_sets = (
                calibration_sets[-1:]
                if calibration_sets[-1].horizon_count >= _SUFFICIENT_HORIZON_COUNT
                else calibration_sets
            )
            calibration = calibration.calibrate(
                ForecastCalibrationSet.concatenate(selected_sets),
                self.has_quantile_outputs,
            )
        return replace(self, calibration=calibration)

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns `scores` unchanged."""
        return scores

    def compute_components(
        self, output: Array, window: ScaledWindows, ops: ArrayOps
    ) -> ForecastComponents:
        """Splits the graph's output into components in target units."""
        xp, horizon, output = ops.xp, self.horizon, ops.cast(output, "float64") * window.scale
        point, *blocks = (
            output[:, start : start + horizon] for start in range(0, output.shape[1], horizon)
        )
        zeros, levels = xp.zeros_like(point), sorted(set(self.quantile_levels.values()))
        if self.has_quantile_outputs:
            correction, median_offset, *spreads = blocks
            if 0.5 in levels:  # The median is calibrated in units of the neighboring spread.
                spreads.insert(levels.index(0.5), spreads[levels.index(0.5)])
        elif blocks:  # A `LegacyForecaster` has one spread for each side.
            (correction, lower, upper), median_offset = blocks, zeros
            spreads = [lower if sign < 0 else upper for sign in self.calibration.scale_multipliers]
        else:  # User-defined layers output only the point forecast.
            correction, median_offset, spreads = zeros, zeros, [zeros + window.scale] * len(levels)
        window_min, window_max = window.value_range
        is_bounded = self.support.clip(window_min, ops.xp) <= window_min
        is_bounded &= self.support.clip(window_max, ops.xp) >= window_max
        is_bounded |= self.has_configured_support  # decision.bounds holds for any history.
        return ForecastComponents(
            point + window.center,
            correction,
            median_offset,
            xp.stack(spreads, axis=1),
            zeros + window.is_event,
            zeros[:, :1] + window.is_intermittent,
            zeros[:, :1] + window.is_integer,
            zeros[:, :1] + window.zero_gap,
            is_bounded,
        )

    def compute_predictions(
        self, components: ForecastComponents, ops: ArrayOps
    ) -> PredictionArrays:
        """Returns the forecast, interval and quantiles, each of shape (forecasts, steps)."""
        xp = ops.xp

        def round_quantile(values: Array) -> Array:
            """A quantile is a value that the series can take."""
            values = xp.where(components.is_integer > 0, xp.round(values), values)
            return xp.where(2 * xp.abs(values) <= components.zero_gap, np.float64(0), values)

        prediction = self.calibration.predict_point(components)
        if self.rounds_point:
            is_mean = components.is_intermittent > 0
            prediction = xp.where(is_mean, prediction, round_quantile(prediction))
        by_level = self.calibration.predict_quantiles(components, ops)
        quantiles = {
            name: round_quantile(by_level[level]) for name, level in self.quantile_levels.items()
        }
        # A mean may lie outside the interval of a series that is nearly always 0.
        quantiles["lower"] = xp.minimum(quantiles["lower"], prediction)
        quantiles["upper"] = xp.maximum(quantiles["upper"], prediction)
        predictions = {"prediction": prediction} | quantiles
        return {
            name: xp.where(components.is_bounded, self.support.clip(values, xp), values)
            for name, values in predictions.items()
        }

    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Unpacks scored rows, which store final predictions as their network is discarded."""
        names = ["prediction", *self.quantile_levels, *CONTEXT_KEYS]
        return {name: output[:, index] for index, name in enumerate(names[: output.shape[1]])}

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Omits R², which is near 1 for any forecast across series of different scales."""
        other_names = (
            name for name in super().get_metric_names(rows) if name not in ("r2", "wape")
        )
        return ["mase", "wape", *other_names]

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns MASE, or RMSE if intermittent, where a constant 0 minimizes absolute error."""
        return "rmse" if self.is_intermittent else "mase"

    @property
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""
        return ForecastPseudoObservations(CONTEXT_KEYS)

    def predict_naive_baselines(
        self, rows: MetricInputs, last_value: np.ndarray | None
    ) -> dict[str, PredictionArrays]:
        """Returns the seasonal naive, last-value, historical-average and last-year forecasts."""
        scale = {"naive_error": rows.predictions["naive_error"]}
        return {
            name: {"prediction": rows.predictions[name]} | scale
            for name in NAIVE_BASELINE_NAMES
            if name in rows.predictions
        }
