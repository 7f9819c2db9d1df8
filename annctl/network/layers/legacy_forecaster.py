"""The forecasting network of runs with `scaling_version` 1, kept to load and continue them.

Keras finds the stored weights by the class name, which therefore cannot change.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from annctl.features.series.preprocessor import TARGET_CHANNELS
from annctl.network.backend import keras, ops
from annctl.network.layers.covariate_effects import standardize
from annctl.network.layers.packed import PackedDense, validate_integer
from annctl.network.layers.theta import estimate_level_and_drift, estimate_seasonality

# Relative scale at which multiplicative seasonality is effectively additive.
_MIN_RELATIVE_SCALE = 1e-3
_MAX_RECENT_STEPS, _MAX_PAST_CHANNELS, _EFFECT_UNITS = 192, 3, 24
_SCALE_UNITS = 4
_SCALAR_FEATURE_COUNT = 6  # Number of scalar features per window.
# Strength of the prior that a series responds to covariates with gain 1.
_GAIN_PRIOR_STRENGTH = 4.0


class _WindowChannels(NamedTuple):
    """A batch of windows, split by channel type. Covariates that do not exist are None."""

    values: Any
    observed_mask: Any
    statistics: Any  # Per-window statistics: the remaining target channels.
    future_covariates: Any  # Over the window and the horizon.
    past_covariates: Any
    static_covariates: Any


@keras.saving.register_keras_serializable(package="annctl")
class Forecaster(keras.layers.Layer):
    """Forecasts every step of the horizon with an ensemble of corrected Theta forecasts.

    Covariate effects and seasonality are removed from the window, the Theta method extrapolates
    the remainder, each member corrects that forecast, and effects and seasonality are restored.

    The output has shape (batch, members, 4 * horizon). Its four blocks are the forecast, the
    correction included in it, and the lower and upper scales of the forecast distribution.

    Args:
        horizon: Number of steps to forecast.
        seasons: Seasonal periods, in steps.
        known: Number of future covariate channels.
        calendar: Number of calendar feature channels.
        past: Number of past covariate channels.
        units: Width of each member's hidden layers.
        members: Number of ensemble members.
        point_only: Whether to output only the first block, which a warm start can train.
    """

    def __init__(
        self,
        horizon: int,
        seasons: Sequence[int] = (),
        known: int = 0,
        calendar: int = 0,
        past: int = 0,
        units: int = 64,
        members: int = 5,
        point_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.horizon, self.seasons = horizon, tuple(seasons)
        self.known, self.calendar, self.past = known, calendar, past
        self.units = validate_integer("units", units, 1)
        self.members = validate_integer("members", members, 1)
        self.point_only = point_only
        self.hidden = [
            PackedDense(units, members, "relu", name=f"hidden_{index}") for index in (1, 2)
        ]
        self.last = PackedDense(horizon + _SCALE_UNITS, members, name="last")
        self.linear = PackedDense(horizon, members, name="linear")
        dense = keras.layers.Dense
        if known or calendar:
            self.effect_layers = [
                *(dense(_EFFECT_UNITS, "relu", name=f"effect_{index}") for index in (1, 2)),
                dense(2, kernel_initializer="zeros", use_bias=False, name="effect_3"),
            ]
        if past:
            self.past_channels = dense(min(past, _MAX_PAST_CHANNELS), use_bias=False, name="past")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Creates the weights of the sublayers."""
        steps, channels = input_shape[1:]
        static_count = (
            channels - len(TARGET_CHANNELS) - 2 * (self.known + self.calendar) - self.past
        )
        shortest_season = min(self.seasons, default=1)
        self._recent_steps = min(
            steps, _MAX_RECENT_STEPS, max(2 * self.horizon, 2 * shortest_season, 8)
        )
        width = (
            self._recent_steps
            + min(shortest_season, self.horizon)
            + static_count
            + _SCALAR_FEATURE_COUNT
        )
        if self.known or self.calendar:
            input_width = 2 * self.known + self.calendar + static_count
            for layer in self.effect_layers:
                layer.build((None, input_width))
                input_width = layer.units
        if self.past:
            self.past_channels.build((None, self.past))
            width += self._recent_steps * self.past_channels.units
        self.linear.build((None, width))
        shape: tuple[Any, ...] = (None, width)
        for layer in (*self.hidden, self.last):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def call(self, inputs: Any) -> Any:
        """Returns each member's forecast blocks, in the normalized units of each window."""
        window, steps = self._split_channels(inputs), inputs.shape[1]
        relative_scale = ops.maximum(window.statistics[:, :1], _MIN_RELATIVE_SCALE)
        additive, log_factors = self._compute_adjustments(window, relative_scale)
        factors = ops.exp(ops.clip(relative_scale * log_factors, -6.0, 6.0))
        # Effect on a value at the window's center.
        shifts = additive + (factors - 1) / relative_scale
        adjusted = (window.values - shifts[:, :steps]) / factors[:, :steps] * window.observed_mask
        level, drift = estimate_level_and_drift(adjusted, window.observed_mask)
        factors, shifts = factors[:, steps:], shifts[:, steps:]
        lead_times = np.arange(1, self.horizon + 1, dtype=np.float32)
        theta_forecast = (level + drift * lead_times) * factors + shifts

        features, recent_scale = self._compute_features(
            window, (adjusted - level) * window.observed_mask, drift, shifts
        )
        hidden = features
        for layer in self.hidden:
            hidden = layer(hidden)
        scores = self.last(hidden)
        correction = scores[:, :, _SCALE_UNITS:] + 0.3 * self.linear(features)
        correction *= (recent_scale * factors)[:, None]
        if self.point_only:
            return theta_forecast[:, None] + correction
        scales = self._compute_scales(scores, shifts, factors)
        return ops.concatenate([theta_forecast[:, None] + correction, correction, *scales], axis=-1)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns (batch, members, 4 * horizon), or one block with `point_only`."""
        return input_shape[0], self.members, (1 if self.point_only else 4) * self.horizon

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        names = ("horizon", "known", "calendar", "past", "units", "members", "point_only")
        config = {name: getattr(self, name) for name in names}
        return super().get_config() | config | {"seasons": list(self.seasons)}

    def _split_channels(self, inputs: Any) -> _WindowChannels:
        future_count = self.known + self.calendar
        window_start, horizon_start, past_start, static_start = accumulate(
            [len(TARGET_CHANNELS), future_count, future_count, self.past]
        )
        future_parts = [
            inputs[:, :, window_start:horizon_start],
            inputs[:, -self.horizon :, horizon_start:past_start],
        ]
        return _WindowChannels(
            values=inputs[:, :, 0],
            observed_mask=inputs[:, :, 1],
            statistics=inputs[:, 0, 2:window_start],
            future_covariates=ops.concatenate(future_parts, axis=1) if future_count else None,
            past_covariates=inputs[:, :, past_start:static_start] if self.past else None,
            static_covariates=inputs[:, 0, static_start:]
            if static_start < inputs.shape[2]
            else None,
        )

    def _compute_adjustments(self, window: _WindowChannels, relative_scale: Any) -> tuple[Any, Any]:
        """Computes the covariate and seasonal adjustments over the window and the horizon.

        Returns:
            The additive terms, and the logarithms of the multiplicative factors divided by
            `relative_scale`. Both have shape (batch, steps + horizon).
        """
        steps = window.values.shape[1]
        additive = log_factors = ops.pad(
            ops.zeros_like(window.observed_mask), [(0, 0), (0, self.horizon)]
        )
        if self.known or self.calendar:
            additive, log_factors = self._compute_covariate_effects(window)
        levels = ops.maximum(1 + relative_scale * (window.values - additive[:, :steps]), 0.02)
        values = ops.log(levels) / relative_scale
        for season in self.seasons:
            log_factors += estimate_seasonality(
                values - log_factors[:, :steps], window.observed_mask, season, self.horizon
            )
        return additive, log_factors

    def _compute_covariate_effects(self, window: _WindowChannels) -> tuple[Any, Any]:
        """Returns additive and log effects from a per-step MLP, times a gain fitted per window."""
        steps, parts = window.values.shape[1], [window.future_covariates]
        if self.known:
            parts.append(
                standardize(window.future_covariates[:, :, : self.known], window.observed_mask)
            )
        if window.static_covariates is not None:
            parts.append(ops.tile(window.static_covariates[:, None], [1, steps + self.horizon, 1]))
        effects = ops.clip(ops.concatenate(parts, axis=-1), -10.0, 10.0)
        for layer in self.effect_layers:
            effects = layer(effects)
        counts = ops.maximum(ops.sum(window.observed_mask, axis=1), 1.0)[:, None, None]
        effect_sums = ops.sum(
            effects[:, :steps] * window.observed_mask[:, :, None], axis=1, keepdims=True
        )
        effects -= effect_sums / counts
        # Additive effects are in target units, so they are larger relative to the scale of a window
        # with low variance.
        additive = effects[:, :, 0] * ops.exp(ops.clip(-4 * window.statistics[:, 1:2], -0.7, 0.7))
        log_factors = effects[:, :, 1]
        lag = min(self.seasons, default=1)
        pair_mask = window.observed_mask[:, lag:] * window.observed_mask[:, :-lag]
        predicted_change, actual_change = (
            (values[:, lag:steps] - values[:, : steps - lag]) * pair_mask
            for values in (additive + log_factors, window.values)
        )
        gain = (
            ops.sum(predicted_change * actual_change, axis=1, keepdims=True) + _GAIN_PRIOR_STRENGTH
        ) / (ops.sum(predicted_change**2, axis=1, keepdims=True) + _GAIN_PRIOR_STRENGTH)
        return gain * additive, gain * log_factors

    def _compute_features(
        self, window: _WindowChannels, residuals: Any, drift: Any, shifts: Any
    ) -> tuple[Any, Any]:
        """Returns the members' input features, and the scale that normalized the recent steps."""
        recent, observed_mask = (
            residuals[:, -self._recent_steps :],
            window.observed_mask[:, -self._recent_steps :],
        )
        observed_count = ops.sum(observed_mask, axis=1, keepdims=True)
        scale = 0.3 + ops.sum(ops.abs(recent), axis=1, keepdims=True) / ops.maximum(
            observed_count, 1.0
        )
        scale = ops.stop_gradient(scale)
        observed_fraction = (
            ops.sum(window.observed_mask, axis=1, keepdims=True) / window.observed_mask.shape[1]
        )
        parts = [
            recent / scale,
            0.3 * shifts[:, : min(self.seasons, default=1)] / scale,
            drift * self.horizon**0.5 / scale,
            ops.log(scale),
            ops.log(window.statistics[:, :1] * scale + _MIN_RELATIVE_SCALE) / 2 + 1,
            window.statistics[:, 2:],
            observed_count / self._recent_steps - 1,
            ops.log(observed_fraction + 0.01) / 2,
        ]
        if self.past:
            past = (
                standardize(window.past_covariates, window.observed_mask)[:, -self._recent_steps :]
                * observed_mask[:, :, None]
            )
            flat_shape = (-1, self._recent_steps * self.past_channels.units)
            parts.append(ops.reshape(self.past_channels(past), flat_shape))
        if window.static_covariates is not None:
            parts.append(window.static_covariates)
        return ops.clip(ops.concatenate(parts, axis=1), -8.0, 8.0), scale

    def _compute_scales(self, scores: Any, shifts: Any, factors: Any) -> list[Any]:
        """Returns the lower and upper scales: a power of the lead time, modulated by `shifts`."""
        lower, upper, horizon_exponent, shift_weight = (
            scores[:, :, index : index + 1] for index in range(_SCALE_UNITS)
        )
        shift_profile = ops.stop_gradient(ops.tanh(shifts / 4))[:, None]
        log_steps = np.log(np.arange(1, self.horizon + 1, dtype=np.float32))
        shared_term = ops.sigmoid(horizon_exponent - 1) * log_steps + shift_weight * shift_profile
        factors = ops.stop_gradient(factors)[:, None]
        return [
            factors * ops.exp(ops.clip(side + shared_term, -8.0, 8.0)) for side in (lower, upper)
        ]
