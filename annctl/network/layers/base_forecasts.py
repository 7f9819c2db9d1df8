"""Statistical forecasts of each window, which `Forecaster` combines, and features that rank them.

Values are in the normalized units of their window, and free of covariate effects.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from annctl.network.backend import ops
from annctl.network.layers.covariate_effects import WindowChannels
from annctl.network.layers.theta import estimate_level_and_drift, estimate_seasonality

MIN_RELATIVE_SCALE = 1e-3  # At which multiplicative seasonality is effectively additive.
_LEVEL_DECAYS = np.array([0.995, 0.97, 0.85, 0.4])
_CYCLE_DECAY = 0.75
_MAX_CYCLE_COUNT = 8
_OUTLIER_DEVIATIONS = 6.0  # In mean absolute changes, at which a value is halved.


class BaseForecasts(NamedTuple):
    """The statistical forecasts of a batch of windows.

    Attributes:
        forecasts: Shape (batch, horizon, forecasts). The first is the Theta method's.
        prior_logits: How much to trust each forecast before training, of shape (batch, forecasts).
        residuals: The seasonally adjusted window minus its last level, of shape (batch, steps).
        noise: The recent size of the residuals, of shape (batch, 1).
        factors: The seasonal factors, of shape (batch, horizon).
        shifts: The seasonal effect on a value at the window's center, of shape (batch, horizon).
        step_features: Shape (batch, horizon, features).
        window_features: Shape (batch, features).
    """

    forecasts: Any
    prior_logits: Any
    residuals: Any
    noise: Any
    factors: Any
    shifts: Any
    step_features: Any
    window_features: Any


def compute_base_forecasts(
    window: WindowChannels, seasons: Sequence[int], horizon: int, recent_steps: int
) -> BaseForecasts:
    """Returns Theta's forecast, flat levels times the seasonality, and seasonal naive variants.

    Args:
        window: The windows.
        seasons: Seasonal periods, in steps.
        horizon: Number of steps to forecast.
        recent_steps: Number of last steps from which `noise` is estimated.
    """
    mask, steps = window.observed_mask, window.values.shape[1]
    relative_scale, factors, shifts = _estimate_seasonal_terms(window, seasons, horizon)
    # Dividing by a small factor amplifies noise, so a step in a low season has less weight.
    weights = mask * ops.minimum(factors[:, :steps], 1.0)
    raw = (window.values - shifts[:, :steps]) / factors[:, :steps] * mask
    adjusted, change = _shrink_outliers(raw, weights, window.is_intermittent)
    level, drift = estimate_level_and_drift(adjusted, weights)
    decays = (_LEVEL_DECAYS ** np.arange(steps)[::-1, None] + 1e-9).astype(np.float32)
    totals = ops.maximum(ops.matmul(weights, decays), 1e-12)
    flat_levels = ops.matmul(adjusted * weights, decays) / totals
    residuals = (adjusted - level) * weights
    noise = 0.3 + _mean(ops.abs(adjusted - level)[:, -recent_steps:], weights[:, -recent_steps:])

    filled = window.values * mask + (level * factors + shifts)[:, :steps] * (1 - mask)
    window_factors, factors, shifts = factors[:, :steps], factors[:, steps:], shifts[:, steps:]
    lead_times = np.arange(1, horizon + 1, dtype=np.float32)
    levels = ops.expand_dims(ops.concatenate([level, flat_levels], axis=1), 1)
    forecasts = [
        ops.expand_dims((level + drift * lead_times) * factors + shifts, 2),
        levels * ops.expand_dims(factors, 2) + ops.expand_dims(shifts, 2),
    ]
    step_features = [ops.log(factors), squash(shifts / (4 * noise))]
    changes = _difference(adjusted, 1, weights)
    # Unlike the least-squares drift, this ignores a level shift.
    robust_drift = _mean(ops.clip(changes, -3 * change, 3 * change), weights)
    window_features = [
        squash(robust_drift * horizon**0.5 / noise),
        ops.log(_mean(changes**2, weights) / (change**2 + 1e-4) + 0.1),
        ops.log(noise),
        ops.log(change + 0.01),
        ops.log(relative_scale * noise + MIN_RELATIVE_SCALE) / 2 + 1,
        squash(drift * horizon**0.5 / noise),
        squash((flat_levels - level) / noise),
        squash((raw - level)[:, -2:] * mask[:, -2:] / noise),
        ops.log(ops.matmul(ops.abs(changes), decays) / totals + 0.01),
        ops.log(ops.expand_dims(ops.max(ops.abs(changes), axis=1), 1) + 0.01) / 2,
        ops.log(ops.mean(mask, axis=1, keepdims=True) + 0.01) / 2,
    ]
    for season in seasons:
        if season == seasons[-1]:
            naive_forecasts, dispersion = _forecast_by_phase(filled, season, horizon)
        else:  # Yesterday may have been another kind of day, so only its residuals are repeated.
            repeated, dispersion = _forecast_by_phase(residuals + level, season, horizon)
            naive_forecasts = repeated * ops.expand_dims(factors, 2) + ops.expand_dims(shifts, 2)
        forecasts.append(naive_forecasts)
        step_features.append(ops.log(dispersion / noise + 0.05))
        errors = ops.abs(_difference(window.values, season, mask))
        pair_mask = ops.pad(mask[:, season:] * mask[:, :-season], [(0, 0), (season, 0)])
        window_features += [
            ops.log(_mean(errors[:, -count:], pair_mask[:, -count:]) / noise + 0.05)
            for count in (season, steps)
        ]
    stacked = ops.concatenate(forecasts, axis=2)
    return BaseForecasts(
        stacked,
        _compute_prior_logits(window_factors, stacked.shape[2]),
        residuals,
        noise,
        factors,
        shifts,
        ops.stack(step_features, axis=2),
        ops.concatenate(window_features, axis=1),
    )


def squash(values: Any) -> Any:
    """Maps `values` to (-4, 4), with slope 1 at 0."""
    return values / (1 + ops.abs(values) / 4)


def _compute_prior_logits(factors: Any, forecast_count: int) -> Any:
    """Prefers the Theta method, or the last three forecasts if `factors` vary by far over 100%.

    Such a series is near 0 at some phases, as at night, where its level cannot be measured. Those
    three forecasts repeat the longest season, and need no level.
    """
    indicators = np.eye(forecast_count, dtype=np.float32)
    variance = ops.minimum(ops.mean(ops.square(ops.log(factors)), axis=1, keepdims=True), 1.0)
    return 2 * indicators[0] + 5 * variance * indicators[-3:].sum(axis=0)


def _estimate_seasonal_terms(
    window: WindowChannels, seasons: Sequence[int], horizon: int
) -> tuple[Any, Any, Any]:
    """Returns the scale divided by the level, and the seasonal factors and shifts of each step."""
    mask, steps = window.observed_mask, window.values.shape[1]
    # The level is raised if the minimum is far below the center, so that logarithms are finite.
    depth = -ops.min(window.values * mask, axis=1, keepdims=True) / 0.95
    level = ops.maximum(ops.maximum(window.level, depth), 1.0)
    is_multiplicative = window.is_positive * (1 - window.is_intermittent)
    relative_scale = ops.maximum(is_multiplicative / level, MIN_RELATIVE_SCALE)
    values = ops.log(ops.maximum(1 + relative_scale * window.values, 0.02)) / relative_scale
    log_factors = ops.pad(ops.zeros_like(mask), [(0, 0), (0, horizon)])
    for season in seasons:
        log_factors += estimate_seasonality(
            values - log_factors[:, :steps], mask, season, horizon, 1 - window.is_intermittent
        )
    factors = ops.exp(ops.clip(relative_scale * log_factors, -6.0, 6.0))
    return relative_scale, factors, (factors - 1) / relative_scale


def _shrink_outliers(values: Any, weights: Any, is_intermittent: Any) -> tuple[Any, Any]:
    """Moves outliers toward a running median of three, and returns the mean absolute change too."""
    change = _mean(ops.abs(_difference(values, 1, weights)), weights)
    if values.shape[1] < 3:
        return values, change
    medians = _median_of_three(values[:, :-2], values[:, 1:-1], values[:, 2:])
    medians = ops.concatenate([values[:, :1], medians, medians[:, -1:]], axis=1)
    padded = ops.concatenate([weights[:, :1], weights, weights[:, -3:-2]], axis=1)
    has_neighbors = ops.minimum(20 * padded[:, :-2] * padded[:, 2:], 1.0)
    deviations = (values - medians) * has_neighbors * (1 - is_intermittent)
    ratios = ops.square(ops.square(deviations / (_OUTLIER_DEVIATIONS * change + 1e-3)))
    return values - deviations * (1 - 1 / (1 + ratios)), change


def _forecast_by_phase(values: Any, period: int, horizon: int) -> tuple[Any, Any]:
    """Forecasts each step from the values at its phase of the last cycles.

    Returns:
        The last value, the median of three and a weighted mean, of shape (batch, horizon, 3), and
        the mean absolute deviation from that median, of shape (batch, horizon).
    """
    cycle_count = min(values.shape[1] // period, _MAX_CYCLE_COUNT)
    cycles = ops.reshape(values[:, -cycle_count * period :], (-1, cycle_count, period))
    last_three = [cycles[:, max(0, cycle_count - age)] for age in (1, 2, 3)]
    median = _median_of_three(*last_three)
    weights = _CYCLE_DECAY ** np.arange(cycle_count, dtype=np.float32)[::-1, None]
    weights /= weights.sum()
    mean = ops.sum(cycles * weights, axis=1)
    dispersion = ops.sum(ops.abs(cycles - ops.expand_dims(median, 1)) * weights, axis=1)
    by_phase = ops.stack([last_three[0], median, mean, dispersion], axis=2)
    by_step = ops.tile(by_phase, [1, -(-horizon // period), 1])[:, :horizon]
    return by_step[:, :, :3], by_step[:, :, 3]


def _median_of_three(first: Any, second: Any, third: Any) -> Any:
    return ops.maximum(ops.minimum(first, second), ops.minimum(ops.maximum(first, second), third))


def _difference(values: Any, lag: int, weights: Any) -> Any:
    """Returns the weighted change from `lag` steps earlier, with 0 for the first steps."""
    changes = (values[:, lag:] - values[:, :-lag]) * weights[:, lag:] * weights[:, :-lag]
    return ops.pad(changes, [(0, 0), (lag, 0)])


def _mean(values: Any, weights: Any) -> Any:
    total = ops.sum(values * weights, axis=1, keepdims=True)
    return total / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 0.1)
