"""Per-window statistics for scaling a time series.

`values` and `observed` have shape (windows, steps). `observed` is 1 or 0, and a value that is not
observed is 0. A statistic has shape (windows, 1).
"""

from typing import Any, NamedTuple

import numpy as np

from annctl.features.ops import Array, ArrayOps

# From this probability of a zero, medians add up to much less than the total demand.
_INTERMITTENT_ZERO_PROBABILITY = 0.3
_MIN_SPIKE_TO_MEAN_CHANGE, _MIN_SPIKE_TO_NEXT_PEAK, _MIN_STEPS_FOR_SPIKE = 20, 4, 12
_UNUSUAL_Z_SCORE = 2.5
_ZERO, _ONE = np.float64(0), np.float64(1)


class ScaledWindows(NamedTuple):
    """Preprocessed windows, and the statistics that invert their scaling.

    Attributes:
        inputs: Shape (windows, steps, channels).
        center: Shape (windows, 1), in the target's units.
        scale: Shape (windows, 1), in the target's units.
        is_intermittent: 1 for a window with zeros at unpredictable steps, else 0.
        value_range: The minimum and maximum of each window.
        spike_mask: 1 at each value that is masked as a data entry error.
        prelaunch_count: Number of each window's leading zeros that are masked.
        is_integer: 1 for a window whose values are all integers, else 0.
        zero_gap: The smallest magnitude above 0 in a window that has zeros, else 0.
        is_event: 1 at a step of the horizon where a future covariate has an unusual value.
    """

    inputs: Array
    center: Array
    scale: Array
    is_intermittent: Array = 0.0
    value_range: tuple[Array, Array] = (0.0, 0.0)
    spike_mask: Array = 0.0
    prelaunch_count: Array = 0.0
    is_integer: Array = 0.0
    zero_gap: Array = 0.0
    is_event: Array = 0.0


def compute_masked_mean(
    values: Array, observed: Array, ops: ArrayOps, default: Any = _ZERO
) -> Array:
    """Returns each window's mean with the weights `observed`, or `default` if all are 0."""
    count, total = (
        ops.xp.sum(array, axis=1, keepdims=True) for array in (observed, values * observed)
    )
    return ops.xp.where(count > 0, total / ops.xp.where(count > 0, count, _ONE), default)


def is_intermittent(magnitudes: Array, is_zero: Array, periods: list[int], ops: ArrayOps) -> Array:
    """Returns 1 for a window with zeros that neither the last step nor the last season predicts.

    Zeros at night, on Sundays, before a launch or after a closure are predictable.

    Args:
        magnitudes: The absolute values.
        is_zero: 1 at each observed zero, else 0.
        periods: The seasonal periods.
        ops: The array backend.
    """
    xp, probability = ops.xp, ops.xp.max(is_zero, axis=1, keepdims=True)
    for lag in (1, *periods[-1:]):
        # The fraction of the volume that a zero follows after `lag` steps.
        probability = xp.minimum(
            probability, compute_masked_mean(is_zero[:, lag:], magnitudes[:, :-lag], ops, _ONE)
        )
    return ops.cast(probability >= _INTERMITTENT_ZERO_PROBABILITY, "float64")


def find_prelaunch_zeros(magnitudes: Array, is_zero: Array, period: int, ops: ArrayOps) -> Array:
    """Returns 1 at the zeros before a window's first other value, if they outlast a season."""
    xp = ops.xp
    volumes = xp.cumsum(magnitudes, axis=1)
    is_leading = is_zero * ops.cast(volumes <= 0, "float64")
    is_launch = (xp.sum(is_leading, axis=1, keepdims=True) >= period) & (volumes[:, -1:] > 0)
    return is_leading * ops.cast(is_launch, "float64")


def find_isolated_spikes(
    values: Array, observed: Array, period: int, ops: ArrayOps, includes_last_step: bool = True
) -> Array:
    """Returns 1 at a value that far exceeds its neighbors and all other peaks, and 0 elsewhere.

    Such a value is probably a data entry error. A window must span two periods, so that a seasonal
    peak recurs and is not masked. The neighbors of the last step are the two steps before it.
    """
    xp, padding = ops.xp, observed[:, :1] * 0
    observed_pairs = observed[:, 1:] * observed[:, :-1]
    changes = (values[:, 1:] - values[:, :-1]) * observed_pairs
    last_fall = padding
    if includes_last_step:
        last_fall = xp.sum(changes[:, -2:], axis=1, keepdims=True)
    rise, fall = (
        xp.concatenate([padding, changes], axis=1),
        xp.concatenate([-changes, last_fall], axis=1),
    )
    prominence = xp.maximum(xp.maximum(xp.minimum(rise, fall), -xp.maximum(rise, fall)), _ZERO)
    max_prominence = xp.max(prominence, axis=1, keepdims=True)
    is_peak = ops.cast(prominence * _MIN_SPIKE_TO_NEXT_PEAK > max_prominence, "float64")
    pair_count = xp.sum(observed_pairs, axis=1, keepdims=True)
    own_changes = (2 - is_peak[:, -1:]) * max_prominence
    other_changes = xp.sum(xp.abs(changes), axis=1, keepdims=True) - own_changes
    has_spike = max_prominence * pair_count > _MIN_SPIKE_TO_MEAN_CHANGE * other_changes
    has_spike &= xp.sum(is_peak, axis=1, keepdims=True) < 2
    has_spike &= pair_count >= max(_MIN_STEPS_FOR_SPIKE, 2 * period)
    return is_peak * ops.cast(has_spike, "float64")


def has_unusual_covariate(covariates: Array, observed: Array, steps: Array, ops: ArrayOps) -> Array:
    """Returns whether a covariate is far from its window's mean at the step that `steps` marks.

    `covariates` has shape (windows, steps, channels).
    """
    xp = ops.xp
    weights = observed / xp.maximum(xp.sum(observed, axis=1, keepdims=True), _ONE)
    weights, steps = (ops.cast(mask, "float32")[:, None] for mask in (weights, steps))
    deviations = covariates - weights @ covariates
    excess = (steps @ deviations) ** 2 - _UNUSUAL_Z_SCORE**2 * (weights @ deviations**2)
    return xp.max(excess, axis=2) > 0


def compute_naive_error(
    values: Array, observed: Array, period: int, default_error: Array, ops: ArrayOps
) -> Array:
    """Returns the MAE of the seasonal naive forecast, or of the one-step one in a short window."""

    def compute_mean_change(lag: int, default: Array) -> Array:
        differences = ops.xp.abs(values[:, lag:] - values[:, :-lag])
        return compute_masked_mean(
            differences, observed[:, lag:] * observed[:, :-lag], ops, default
        )

    one_step_error = compute_mean_change(1, default_error)
    if period == 1:
        return one_step_error
    # A few seasonal differences may all be small by chance.
    pair_count = ops.xp.sum(observed[:, period:] * observed[:, :-period], axis=1, keepdims=True)
    return ops.xp.where(
        pair_count >= 4, compute_mean_change(period, one_step_error), one_step_error
    )
