"""The effects of future covariates and calendar lags on each step of a window and its horizon."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from annctl.network.backend import keras, ops

_UNITS = 24
_EVENT_SIZE = 3.0  # In units of the window's scale.
_GAIN_PRIOR_STRENGTH = 4.0  # Of the prior that a series responds to covariates with gain 1.


class WindowChannels(NamedTuple):
    """A batch of windows, split by channel type. Channels that do not exist are None.

    Attributes:
        values: Shape (batch, steps).
        observed_mask: Shape (batch, steps).
        level: The distance from the window's center to 0, of shape (batch, 1).
        is_positive: Whether multiplicative effects apply, of shape (batch, 1).
        log_scale: The "scale" channel, of shape (batch, 1).
        is_intermittent: Shape (batch, 1).
        future_covariates: Shape (batch, steps + horizon, channels), with the calendar features.
        calendar_lags: Shape (batch, steps + horizon, channels).
        past_covariates: Shape (batch, steps, channels).
        static_covariates: Shape (batch, channels).
    """

    values: Any
    observed_mask: Any
    level: Any
    is_positive: Any
    log_scale: Any
    is_intermittent: Any
    future_covariates: Any
    calendar_lags: Any
    past_covariates: Any
    static_covariates: Any


class CovariateEffects(keras.layers.Layer):
    """Computes an additive and a multiplicative effect for each step, with a gain for each window.

    Args:
        known: Number of leading channels of `future_covariates` that are not calendar features.
        lag: The lag of the differences on which the gain is fitted.
        relative_scale: The typical scale of a series divided by its level.
    """

    def __init__(self, known: int, lag: int, relative_scale: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.known, self.lag, self.relative_scale = known, lag, relative_scale
        self.hidden = [keras.layers.Dense(_UNITS, "relu", name=f"hidden_{n}") for n in (1, 2)]
        self.last = keras.layers.Dense(2, kernel_initializer="zeros", use_bias=False, name="last")
        self.linear = keras.layers.Dense(2, kernel_initializer="zeros", name="linear")

    def create_weights(self, future_count: int, lag_count: int, static_count: int) -> None:
        """Builds the sublayers for the given numbers of channels."""
        width = future_count + self.known + static_count
        self.linear.build((None, width))
        for layer in (*self.hidden, self.last):
            layer.build((None, width))
            width = layer.units
        self.gain_logits = self.add_weight((3,), "zeros", name="gain_logits")
        if lag_count:
            self.lag_weights = self.add_weight((3, lag_count), "zeros", name="lag_weights")
        if lag_count and self.known:
            self.lag_gate = keras.layers.Dense(
                1, kernel_initializer="zeros", use_bias=False, name="lag_gate"
            )
            self.lag_gate.build((None, self.known))
        self.built = True

    def compute_effects(self, window: WindowChannels) -> tuple[Any, Any]:
        """Returns the additive terms and the log factors, each (batch, steps + horizon)."""
        mask, parts = window.observed_mask, [window.future_covariates]
        if self.known:
            relative = standardize(window.future_covariates[:, :, : self.known], mask)
            # Without the limit, an event's input would depend on how many the window contains.
            parts.append(ops.clip(relative, -3.0, 3.0))
        if window.static_covariates is not None:
            parts.append(
                ops.tile(ops.expand_dims(window.static_covariates, 1), [1, parts[0].shape[1], 1])
            )
        scores = apply_by_step(self._score, ops.clip(ops.concatenate(parts, axis=-1), -10.0, 10.0))
        # Additive effects are in target units, so they are larger in a window with a small scale.
        additive = scores[:, :, 0] * ops.exp(ops.clip(-4 * window.log_scale, -0.7, 0.7))
        # The quadratic term lets a rare, large effect be learned in few training steps.
        log_factors = scores[:, :, 1] * (self.relative_scale + 0.1 * ops.abs(scores[:, :, 1]))
        additive, log_factors = (_center(effect, mask) for effect in (additive, log_factors))
        lag_factors = ops.zeros_like(log_factors)
        if window.calendar_lags is not None:
            lag_factors = _center(self._combine_lags(window), mask)

        # In units of the window's scale, in which both kinds of effect add up.
        level = ops.maximum(window.level, 1.0)
        log_values = level * ops.log(ops.maximum(1 + window.values / level, 0.05))
        effect, lag_effect = (
            ops.stop_gradient(values)
            for values in (additive + window.level * log_factors, window.level * lag_factors)
        )
        # Small effects, such as the weather's, say little about the gain of a large event.
        event_share = 1 - 1 / (1 + ops.square(ops.square(effect / _EVENT_SIZE)))
        residuals, gain = log_values - (effect + lag_effect)[:, : mask.shape[1]], 1.0
        for index, share in enumerate((event_share, 1 - event_share)):
            change, residuals = self._fit_gain_change(effect * share, residuals, mask, index)
            gain += change * share
        if window.calendar_lags is not None:
            lag_factors *= 1 + self._fit_gain_change(lag_effect, residuals, mask, 2)[0]
        return gain * additive, ops.clip(gain * log_factors + lag_factors, -8.0, 8.0)

    def _score(self, features: Any) -> Any:
        hidden = features
        for layer in self.hidden:
            hidden = layer(hidden)
        return self.last(hidden) + self.linear(features)

    def _shrink_anomalies(self, window: WindowChannels) -> Any:
        """Shrinks the anomalies that are small for their series, since those are noise."""
        anomalies = window.calendar_lags[:, :, 1:]
        noise = ops.mean(ops.minimum(ops.abs(anomalies), 2 * self.relative_scale), axis=1)
        threshold = ops.expand_dims(3 * ops.exp(2 * self.lag_weights[0, 1:]) * noise, 1)
        return anomalies**3 / (anomalies**2 + threshold**2 + 1e-12)

    def _combine_lags(self, window: WindowChannels) -> Any:
        """Returns the log factors that earlier years and months predict."""
        anomalies, weights = self._shrink_anomalies(window), 12 * self.lag_weights[1:]
        # Calendar features would let these gates memorize the few days that have an anomaly.
        sizes = ops.tanh(ops.abs(anomalies) / (4 * self.relative_scale))
        logits = 1 + weights[0, 1:] + 2 * weights[1, 1:] * sizes
        if self.known:
            known = ops.clip(window.future_covariates[:, :, : self.known], -1.0, 1.0)
            logits += 3 * apply_by_step(self.lag_gate, known)
        anomalies *= 1.2 * ops.sigmoid(logits)
        # One event can be in several channels, so the largest anomaly replaces the sum.
        importance = ops.stop_gradient(ops.square(anomalies))
        anomaly = ops.sum(anomalies * importance, axis=2) / (ops.sum(importance, axis=2) + 1e-12)
        yearly_profile = ops.cumsum(window.calendar_lags[:, :, 0], axis=1)
        log_factors = anomaly + ops.sigmoid(weights[0, 0] / 2) * yearly_profile
        return log_factors * window.is_positive * (1 - window.is_intermittent)

    def _fit_gain_change(
        self, effect: Any, residuals: Any, observed_mask: Any, index: int
    ) -> tuple[Any, Any]:
        """Regresses the changes of the window's `residuals` on those of `effect`.

        Returns:
            The gain minus 1, shrunk by `gain_logits[index]`, and the remaining residuals.
        """
        lag, effect = self.lag, effect[:, : residuals.shape[1]]
        predicted, errors = (array[:, lag:] - array[:, :-lag] for array in (effect, residuals))
        limit = 6 + 2 * ops.abs(predicted)  # An outlier must not set the gain.
        errors = ops.minimum(ops.maximum(errors, -limit), limit)
        # One large event is limited evidence for the gain of other events.
        weights = observed_mask[:, lag:] * observed_mask[:, :-lag]
        weights /= 1 + predicted**2 / _GAIN_PRIOR_STRENGTH
        covariance, variance = (
            ops.sum(weights * predicted * array, axis=1, keepdims=True)
            for array in (errors, predicted)
        )
        change = covariance / (variance + _GAIN_PRIOR_STRENGTH)
        change *= 1.2 * ops.sigmoid(1 + 5 * self.gain_logits[index])
        return change, ops.stop_gradient(residuals - change * effect)


def apply_by_step(function: Callable[[Any], Any], values: Any) -> Any:
    """Applies a `function` of matrices to `values` of shape (batch, steps, channels).

    A dense layer would compute the shapes at run time, which slows LiteRT.
    """
    outputs = function(ops.reshape(values, (-1, values.shape[2])))
    return ops.reshape(outputs, (-1, values.shape[1], outputs.shape[1]))


def _center(values: Any, observed_mask: Any) -> Any:
    weights = observed_mask / ops.maximum(ops.sum(observed_mask, axis=1, keepdims=True), 1.0)
    return values - ops.sum(values[:, : weights.shape[1]] * weights, axis=1, keepdims=True)


def standardize(columns: Any, observed_mask: Any) -> Any:
    """Standardizes each channel by its mean and variance over the window's observed steps."""
    steps = observed_mask.shape[1]
    weights = observed_mask / ops.maximum(ops.sum(observed_mask, axis=1, keepdims=True), 1.0)
    centered = columns - ops.sum(
        columns[:, :steps] * ops.expand_dims(weights, 2), axis=1, keepdims=True
    )
    variance = ops.sum(
        centered[:, :steps] ** 2 * ops.expand_dims(weights, 2), axis=1, keepdims=True
    )
    return centered * ops.rsqrt(variance + np.float32(1e-4))
