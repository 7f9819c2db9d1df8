"""Seasonal decomposition and the Theta method, fitted to each window independently.

`values` and `observed_mask` have shape (batch, steps). No function loops over time.
"""

from typing import Any

import numpy as np

from annctl.network.backend import ops

_SMOOTHING_RATES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.999])
_SMOOTHED_STEPS = 64
_SEASON_DECAY = 0.85  # Weight of a period relative to the next one.
_OUTLIER_DEVIATIONS = 3.0  # In mean absolute deviations, at which a step has half the weight.
_MAX_MATRIX_PERIOD = 64
_EDGE_WEIGHT = 0.15  # Weight of a step whose moving average is incomplete.


def estimate_seasonality(
    values: Any, observed_mask: Any, period: int, horizon: int, robustness: Any = None
) -> Any:
    """Returns the seasonal component, (batch, steps + horizon), shrunk by its estimated noise.

    For a window whose `robustness` is 1 and not 0, a second pass gives outliers less weight.
    """
    steps = values.shape[1]
    counts = _compute_centered_sums(observed_mask, period)
    residuals = values - _compute_centered_sums(values * observed_mask, period) / ops.maximum(
        counts, 1e-3
    )
    is_complete = ops.cast(counts > 0.9 * period, "float32")
    recency = _SEASON_DECAY ** (np.arange(steps, dtype=np.float32)[::-1] / period)
    weights = observed_mask * (_EDGE_WEIGHT + (1 - _EDGE_WEIGHT) * is_complete) * recency
    pattern, repeated = _fit_pattern(residuals, weights, period, horizon)
    if robustness is not None:
        deviations = ops.abs(residuals - repeated[:, :steps])
        limit = (
            _OUTLIER_DEVIATIONS * _sum_steps(deviations * weights) / (_sum_steps(weights) + 1e-6)
        )
        weights /= 1 + robustness * ops.square(ops.square(deviations / (limit + 1e-3)))
        pattern, repeated = _fit_pattern(residuals, weights, period, horizon)

    total_weight = _sum_steps(weights) + 1e-6
    effective_sample_size = total_weight**2 / (_sum_steps(weights**2) + 1e-9)
    residual_variance = _sum_steps(weights * (residuals - repeated[:, :steps]) ** 2) / total_weight
    noise = residual_variance * period / ops.maximum(effective_sample_size - period, 0.01)
    signal = ops.mean(pattern**2, axis=1, keepdims=True)
    # Until a phase has been observed twice, the pattern can fit any values.
    repeat_factor = ops.clip((_sum_steps(observed_mask) - period) / (0.25 * period), 0.0, 1.0)
    return repeated * ops.stop_gradient(repeat_factor * ops.relu(1 - noise / (signal + 1e-9)))


def _fit_pattern(residuals: Any, weights: Any, period: int, horizon: int) -> tuple[Any, Any]:
    """Returns the centered mean of each phase, and its repetition over the window and horizon."""
    phase_weights = _sum_by_phase(weights, period)
    pattern = _sum_by_phase(weights * residuals, period) / ops.maximum(phase_weights, 1e-6)
    pattern -= ops.mean(pattern, axis=1, keepdims=True)
    # LiteRT multiplies matrices much faster than it gathers.
    phases = np.arange(-residuals.shape[1], horizon) % period
    if period <= _MAX_MATRIX_PERIOD:
        return pattern, ops.matmul(pattern, np.eye(period, dtype=np.float32)[:, phases])
    return pattern, ops.take(pattern, phases, axis=1)


def estimate_level_and_drift(values: Any, observed_mask: Any) -> tuple[Any, Any]:
    """Returns the smoothed last value and half the least-squares slope, each (batch, 1)."""
    time = np.arange(1 - values.shape[1], 1, dtype=np.float32)
    centered_time = time - _sum_steps(observed_mask * time) / ops.maximum(
        _sum_steps(observed_mask), 1.0
    )
    drift = (
        0.5
        * _sum_steps(observed_mask * centered_time * values)
        / (_sum_steps(observed_mask * centered_time**2) + 1.0)
    )
    detrended = (values - drift * time) * observed_mask
    return _smooth_exponentially(
        detrended[:, -_SMOOTHED_STEPS:], observed_mask[:, -_SMOOTHED_STEPS:]
    ), drift


def _smooth_exponentially(values: Any, observed_mask: Any) -> Any:
    """Returns the last level of exponential smoothing, averaged over rates by likelihood."""
    steps = values.shape[1]
    rate_count = len(_SMOOTHING_RATES)
    age = np.arange(steps + 1) - 1 - np.arange(steps)[:, None]
    decay = (1 - _SMOOTHING_RATES[:, None]) ** np.maximum(age, 0)[:, None] + 1e-6
    filters = (decay * (age >= 0)[:, None]).astype(np.float32)

    def smooth(step_filters: np.ndarray) -> tuple[Any, Any]:
        """Returns the level before each step that `step_filters` has, and its total weight."""
        matrix = step_filters.reshape(steps, -1)
        counts = ops.matmul(observed_mask, matrix)
        return ops.matmul(values, matrix) / ops.maximum(counts, 1e-7), counts

    levels, counts = (
        ops.reshape(array, (-1, rate_count, steps)) for array in smooth(filters[:, :, :-1])
    )
    error_mask = ops.expand_dims(observed_mask, 1) * ops.minimum(counts * 1e12, 1.0)
    errors = ops.sum(error_mask * ops.square(ops.expand_dims(values, 1) - levels), axis=2)
    likelihood = ops.softmax(-0.5 * _sum_steps(observed_mask) * ops.log(errors + 1e-6))
    return _sum_steps(ops.stop_gradient(likelihood) * smooth(filters[:, :, -1])[0])


def _sum_steps(values: Any) -> Any:
    return ops.sum(values, axis=1, keepdims=True)


def _compute_centered_sums(values: Any, period: int) -> Any:
    """Sums one period around each step. For an even period, both end points have weight 0.5."""
    steps, half = values.shape[1], period // 2
    padded = ops.pad(values, [(0, 0), (half + 1, half)])
    cumulative = ops.cumsum(padded, axis=1)
    sums = cumulative[:, -steps:] - cumulative[:, :steps]
    if period % 2:
        return sums
    return sums - 0.5 * (padded[:, 1 : steps + 1] + padded[:, -steps:])


def _sum_by_phase(values: Any, period: int) -> Any:
    """Returns sums of shape (batch, period). Phase 0 is the first step after the window."""
    padded = ops.pad(values, [(0, 0), (-values.shape[1] % period, 0)])
    return ops.sum(ops.reshape(padded, (-1, padded.shape[1] // period, period)), axis=1)
