"""Normalizes each window of the target, and masks outliers and the zeros before a launch."""

from dataclasses import dataclass

import numpy as np

from annctl.features.ops import Array, ArrayOps
from annctl.features.series.scaling import (
    ScaledWindows,
    compute_masked_mean,
    compute_naive_error,
    find_isolated_spikes,
    find_prelaunch_zeros,
    has_unusual_covariate,
    is_intermittent,
)

_EVENT_WEIGHT = 1e-3  # Of an event step in the center and the scale.
_MAX_NEGATIVE_FRACTION = 0.1  # Of the maximum, such as a return, in a window that is positive.


def repeat_over_steps(values: Array, step_count: int, ops: ArrayOps) -> Array:
    """Maps shape (windows, channels) to (windows, `step_count`, channels)."""
    return ops.xp.tile(ops.cast(values, "float32")[:, None], [1, step_count, 1])


@dataclass(frozen=True)
class TargetScaler:
    """Computes the target's channels. The attributes are those of `SeriesPreprocessor`."""

    window: int
    seasonal_periods: list[int]
    typical_scale: float
    typical_relative_scale: float
    fallback_scale: float

    def scale(
        self, values: Array, observed: Array, is_event: Array, future: Array, ops: ArrayOps
    ) -> ScaledWindows:
        """Returns the windows without their covariates. `is_event` and `future` may be None."""
        xp, period = ops.xp, max(self.seasonal_periods, default=1)
        magnitudes = xp.abs(values)
        is_zero = observed * ops.cast(magnitudes <= 0, "float64")
        has_zeros = ops.may_be_nonzero(is_zero)
        intermittent = prelaunch = zero_gap = xp.zeros_like(values[:, :1])
        if has_zeros:
            intermittent = is_intermittent(magnitudes, is_zero, self.seasonal_periods, ops)
            prelaunch = find_prelaunch_zeros(magnitudes, is_zero, period, ops) * (1 - intermittent)
            observed = observed - prelaunch
        spikes = find_isolated_spikes(values, observed, period, ops) * (1 - intermittent)
        # A value that a covariate may explain is kept.
        if future is not None and ops.may_be_nonzero(spikes):
            is_explained = has_unusual_covariate(future[:, : self.window], observed, spikes, ops)
            spikes *= ops.cast(~is_explained, "float64")
        weights = observed = observed - spikes
        if is_event is not None:
            weights = observed * (1 - (1 - _EVENT_WEIGHT) * is_event[:, : self.window])
        demand_size = compute_masked_mean(magnitudes, weights * (1 - is_zero), ops)
        center, scale = self._compute_center_and_scale(
            values, weights, intermittent, demand_size, ops
        )
        imputed = xp.where(observed > 0, values, center)
        minimum, maximum = (reduce(imputed, axis=1, keepdims=True) for reduce in (xp.min, xp.max))
        level = xp.where(
            minimum >= -_MAX_NEGATIVE_FRACTION * maximum,
            xp.log(1 + xp.abs(center) / scale) / 4,
            np.float64(-1),
        )
        channels = self._stack_target_channels(
            (imputed - center) / scale, observed, level, scale, intermittent, ops
        )
        if has_zeros:
            nonzero_magnitudes = xp.where(magnitudes > 0, magnitudes, scale * 1e9)
            zero_gap = xp.min(nonzero_magnitudes, axis=1, keepdims=True)
            zero_gap = xp.where(demand_size > 0, zero_gap, scale)
            zero_gap *= xp.max(is_zero - prelaunch, axis=1, keepdims=True)
        fractions = xp.max(xp.abs(values - xp.round(values)), axis=1, keepdims=True)
        return ScaledWindows(
            channels,
            center,
            scale,
            intermittent,
            (minimum, maximum),
            spikes,
            prelaunch_count=xp.sum(prelaunch, axis=1, keepdims=True),
            is_integer=ops.cast((fractions <= 0) & (demand_size > 0), "float64"),
            zero_gap=zero_gap,
            is_event=0.0 if is_event is None else is_event[:, self.window :],
        )

    def _stack_target_channels(
        self,
        values: Array,
        observed: Array,
        level: Array,
        scale: Array,
        intermittent: Array,
        ops: ArrayOps,
    ) -> Array:
        xp = ops.xp
        log_scale = xp.clip(xp.log(scale / self.typical_scale) / 4, -2.0, 2.0)
        statistics = xp.concatenate([level, log_scale, intermittent], axis=1)
        step_channels = ops.cast(xp.stack([values, observed], axis=-1), "float32")
        return xp.concatenate(
            [step_channels, repeat_over_steps(statistics, self.window, ops)], axis=-1
        )

    def _compute_center_and_scale(
        self, values: Array, weights: Array, intermittent: Array, demand_size: Array, ops: ArrayOps
    ) -> tuple[Array, Array]:
        """Returns the last season's mean and the naive forecast's MAE.

        A short or constant window gets a fallback scale. An intermittent one gets `demand_size`,
        or its standard deviation if that is None.
        """
        xp, lag = ops.xp, min(self.seasonal_periods, default=1)
        mean = compute_masked_mean(values, weights, ops)
        center = compute_masked_mean(values[:, -lag:], weights[:, -lag:], ops, mean)
        std = xp.sqrt(compute_masked_mean((values - mean) ** 2, weights, ops))
        scale = xp.maximum(compute_naive_error(values, weights, lag, std, ops), 0.05 * std)
        scale = xp.where(intermittent > 0, std if demand_size is None else demand_size, scale)
        is_degenerate = (xp.sum(weights, axis=1, keepdims=True) < 3) | (
            scale <= 1e-12 * xp.abs(center)
        )
        assumed_scale = xp.maximum(scale, self.typical_relative_scale * xp.abs(center))
        scale = xp.where(is_degenerate, assumed_scale, scale)
        return center, xp.where(scale > 0, scale, np.float64(self.fallback_scale))
