"""Direct multi-horizon forecasting: a learned combination of statistical forecasts."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from annctl.calibration.forecast_intervals import compute_laplace_quantiles
from annctl.features.series.preprocessor import TARGET_CHANNELS
from annctl.network.backend import keras, ops
from annctl.network.layers.base_forecasts import (
    MIN_RELATIVE_SCALE,
    BaseForecasts,
    compute_base_forecasts,
    squash,
)
from annctl.network.layers.covariate_effects import (
    CovariateEffects,
    WindowChannels,
    apply_by_step,
    standardize,
)
from annctl.network.layers.packed import PackedDense, validate_integer

_MAX_RECENT_STEPS, _MAX_PAST_CHANNELS, _STEP_UNITS = 192, 3, 32
_DEMAND_DECAYS = np.array([0.995, 0.97, 0.85])


# "annctl>Forecaster" is the stored name of `LegacyForecaster`.
@keras.saving.register_keras_serializable(package="annctl", name="ForecasterV2")
class Forecaster(keras.layers.Layer):
    """Forecasts every step of the horizon, with quantiles.

    Covariate effects are removed from the window, and several statistical methods forecast the
    remainder. A network that is shared by all steps weights those forecasts and predicts the
    quantiles, an ensemble adds a correction, and the effects are restored.

    The output has shape (batch, (3 + quantiles) * horizon). Its blocks are the point forecast, the
    correction included in it, the median minus the point forecast, and each quantile's distance
    from the median. In training, the uncorrected forecast and that of each member follow.

    Args:
        horizon: Number of steps to forecast.
        seasons: Seasonal periods, in steps.
        known: Number of future covariate channels, including any event indicator.
        calendar: Number of calendar feature channels.
        lags: Number of calendar lag channels.
        past: Number of past covariate channels.
        quantiles: The quantile levels other than 0.5, in ascending order.
        relative_scale: The typical scale of a series divided by its level.
        units: Width of each member's hidden layers.
        members: Number of ensemble members.
    """

    def __init__(
        self,
        horizon: int,
        seasons: Sequence[int] = (),
        known: int = 0,
        calendar: int = 0,
        lags: int = 0,
        past: int = 0,
        quantiles: Sequence[float] = (0.05, 0.95),
        relative_scale: float = 0.1,
        units: int = 64,
        members: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.horizon, self.seasons, self.quantiles = horizon, tuple(seasons), tuple(quantiles)
        self.known, self.calendar, self.lags, self.past = known, calendar, lags, past
        self.relative_scale = max(relative_scale, MIN_RELATIVE_SCALE)
        self.units = validate_integer("units", units, 1)
        self.members = validate_integer("members", members, 1)
        self.hidden = [
            PackedDense(units, members, "relu", name=f"hidden_{index}") for index in (1, 2)
        ]
        self.last = PackedDense(horizon, members, name="last")
        self.linear = PackedDense(horizon, members, name="linear")
        dense = keras.layers.Dense
        self._forecast_count = 6 + 3 * len(self.seasons)
        self.window_encoder = dense(_STEP_UNITS, name="window_encoder")
        self.step_encoder = dense(_STEP_UNITS, use_bias=False, name="step_encoder")
        self.step_hidden = dense(_STEP_UNITS, "relu", name="step_hidden")
        self.step_last = dense(
            self._forecast_count + 3 + len(quantiles), kernel_initializer="zeros", name="step_last"
        )
        if known or calendar:
            self.effects = CovariateEffects(
                known, min(self.seasons, default=1), self.relative_scale, name="effects"
            )
        if past:
            self.past_channels = dense(min(past, _MAX_PAST_CHANNELS), use_bias=False, name="past")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Creates the weights of the sublayers."""
        steps, channels = input_shape[1:]
        future_count, shortest_season = self.known + self.calendar, min(self.seasons, default=1)
        static_count = channels - len(TARGET_CHANNELS) - 2 * (future_count + self.lags) - self.past
        self._recent_steps = min(
            steps, _MAX_RECENT_STEPS, max(2 * self.horizon, 2 * shortest_season, 8)
        )
        window_width = 23 + 2 * len(self.seasons) + static_count
        step_width = self._forecast_count + 5 + len(self.seasons)
        width = self._recent_steps + min(shortest_season, self.horizon) + window_width
        if future_count:
            self.effects.create_weights(future_count, self.lags, static_count)
            step_width += 2 + self.known + max(0, self.lags - 1)
        if self.past:
            self.past_channels.build((None, self.past))
            width += self._recent_steps * self.past_channels.units
        self.window_encoder.build((None, window_width))
        self.step_encoder.build((None, step_width))
        for layer in (self.step_hidden, self.step_last):
            layer.build((None, _STEP_UNITS))
        self.linear.build((None, width))
        shape: tuple[Any, ...] = (None, width)
        for layer in (*self.hidden, self.last):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Returns the forecast blocks, in the normalized units of each window."""
        window, steps = self._split_channels(inputs), inputs.shape[1]
        demand_features = _compute_demand_features(window)
        factors, shifts, covariate_features = 1.0, 0.0, []
        if self.known or self.calendar:
            additive, log_factors = self.effects.compute_effects(window)
            factors = ops.exp(log_factors)
            shifts = additive + (factors - 1) * window.level
            adjusted = (window.values - shifts[:, :steps]) / factors[:, :steps]
            # Effects are learned from the horizon alone, as in backfitting. The gradient through
            # the base forecasts would be slow, and noisy for a rare event.
            window = window._replace(values=ops.stop_gradient(adjusted) * window.observed_mask)
            factors, shifts = factors[:, steps:], shifts[:, steps:]
            covariate_features = self._get_covariate_features(window, shifts)

        base = compute_base_forecasts(window, self.seasons, self.horizon, self._recent_steps)
        parts = [base.window_features, demand_features, window.is_intermittent, window.log_scale]
        if window.static_covariates is not None:
            parts.append(window.static_covariates)
        window_features = ops.clip(ops.concatenate(parts, axis=1), -8.0, 8.0)
        scores = self._score_steps(window, base, window_features, covariate_features)
        count = self._forecast_count
        weights = ops.softmax(2 * scores[:, :, :count] + ops.expand_dims(base.prior_logits, 1))
        combined = ops.sum(weights * base.forecasts, axis=2) * factors + shifts

        unit = ops.stop_gradient(base.noise * base.factors * factors)
        correction_unit = unit * 2 * ops.sigmoid(scores[:, :, count])
        corrections = self._correct(window, base, window_features) * ops.expand_dims(
            correction_unit, 1
        )
        correction = ops.mean(corrections, axis=1)
        zero_logits = self._compute_zero_logits(window, demand_features)
        blocks = [
            combined + correction,
            correction,
            unit * window.is_intermittent * scores[:, :, count + 1],
            self._compute_spreads(scores[:, :, count + 2 :], unit, zero_logits),
        ]
        if training:
            # The combination must be a good forecast alone, since the correction is shrunk.
            member_forecasts = ops.expand_dims(ops.stop_gradient(combined), 1) + corrections
            blocks += [combined, ops.reshape(member_forecasts, (-1, self.members * self.horizon))]
        outputs = ops.concatenate(blocks, axis=1)
        if training and (self.known or self.calendar):
            return _scale_gradient(outputs, 1 / ops.maximum(factors, 1.0))
        return outputs

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns (batch, (3 + quantiles) * horizon)."""
        return input_shape[0], (3 + len(self.quantiles)) * self.horizon

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        names = ("horizon", "known", "calendar", "lags", "past", "relative_scale")
        config = {name: getattr(self, name) for name in (*names, "units", "members")}
        lists = {"seasons": list(self.seasons), "quantiles": list(self.quantiles)}
        return super().get_config() | config | lists

    def _split_channels(self, inputs: Any) -> WindowChannels:
        covariate_count = self.known + self.calendar
        future_count = covariate_count + self.lags
        window_start, horizon_start, past_start, static_start = accumulate(
            [len(TARGET_CHANNELS), future_count, future_count, self.past]
        )
        future_parts = [
            inputs[:, :, window_start:horizon_start],
            inputs[:, -self.horizon :, horizon_start:past_start],
        ]
        future: Any = ops.concatenate(future_parts, axis=1) if future_count else None
        log_level, log_scale, is_intermittent = ops.split(inputs[:, 0, 2:window_start], 3, axis=1)
        is_positive = ops.cast(log_level >= 0, "float32")
        level = ops.minimum(ops.exp(4 * log_level) - 1, 1 / MIN_RELATIVE_SCALE)
        has_static_covariates = static_start < inputs.shape[2]
        return WindowChannels(
            values=inputs[:, :, 0],
            observed_mask=inputs[:, :, 1],
            level=is_positive * level + (1 - is_positive) / min(self.relative_scale, 0.1),
            is_positive=is_positive,
            log_scale=log_scale,
            is_intermittent=is_intermittent,
            future_covariates=future[:, :, :covariate_count] if future_count else None,
            calendar_lags=future[:, :, covariate_count:] if self.lags else None,
            past_covariates=inputs[:, :, past_start:static_start] if self.past else None,
            static_covariates=inputs[:, 0, static_start:] if has_static_covariates else None,
        )

    def _get_covariate_features(self, window: WindowChannels, shifts: Any) -> list[Any]:
        """Returns features of shape (batch, horizon, ...) by which an event gets its own spread."""
        effect = squash(ops.stop_gradient(shifts) / 2)
        features = [ops.stack([effect, ops.abs(effect)], axis=2)]
        if self.known:
            known = window.future_covariates[:, -self.horizon :, : self.known]
            features.append(squash(known))
        if self.lags > 1:
            anomalies = window.calendar_lags[:, -self.horizon :, 1:]
            features.append(squash(ops.abs(anomalies) / self.relative_scale))
        return features

    def _score_steps(
        self,
        window: WindowChannels,
        base: BaseForecasts,
        window_features: Any,
        covariate_features: list[Any],
    ) -> Any:
        """Returns each step's forecast logits, correction gate, median and log spreads."""
        forecasts = base.forecasts
        consensus = ops.mean(forecasts, axis=2, keepdims=True)
        lead_times = np.arange(1, self.horizon + 1, dtype=np.float32)[:, None]
        log_lead_times = np.log(lead_times) - np.log(lead_times).mean()
        height = ops.relu(consensus + ops.expand_dims(window.level, 1)) / ops.expand_dims(
            base.noise, 1
        )
        features = [
            squash((forecasts - consensus) / ops.expand_dims(base.noise, 1)),
            base.step_features,
            ops.log(height + 0.05) / 2,
            ops.zeros_like(consensus) + np.hstack([log_lead_times, lead_times / self.horizon]),
            *covariate_features,
        ]
        hidden = apply_by_step(self.step_encoder, ops.concatenate(features, axis=2))
        hidden = ops.relu(hidden + ops.expand_dims(self.window_encoder(window_features), 1))
        return apply_by_step(lambda rows: self.step_last(self.step_hidden(rows)), hidden)

    def _correct(self, window: WindowChannels, base: BaseForecasts, window_features: Any) -> Any:
        """Returns each member's correction, of shape (batch, members, horizon)."""
        history = [
            base.residuals[:, -self._recent_steps :],
            0.3 * base.shifts[:, : min(self.seasons, default=1)],
        ]
        parts = [ops.concatenate(history, axis=1) / base.noise, window_features]
        if self.past:
            past = standardize(window.past_covariates, window.observed_mask)
            past = (past * ops.expand_dims(window.observed_mask, 2))[:, -self._recent_steps :]
            flat_shape = (-1, self._recent_steps * self.past_channels.units)
            parts.append(ops.reshape(self.past_channels(past), flat_shape))
        hidden = features = ops.clip(ops.concatenate(parts, axis=1), -8.0, 8.0)
        for layer in self.hidden:
            hidden = layer(hidden)
        return self.last(hidden) + 0.3 * self.linear(features)

    def _compute_zero_logits(self, window: WindowChannels, demand_features: Any) -> Any:
        """Returns the prior logit that each quantile is 0, of shape (batch, quantiles).

        In an intermittent window that holds if demand is rarer than the quantile's upper tail.
        """
        levels = np.array(self.quantiles, np.float32)
        applies = window.is_intermittent * (levels > 0.5).astype(np.float32)
        logits = 3 * (np.log(1 - levels) - demand_features[:, :1])
        return applies * logits - 20 * (1 - applies)

    def _compute_spreads(self, scores: Any, unit: Any, zero_logits: Any) -> Any:
        """Returns the distances from the median, of shape (batch, quantiles * horizon).

        Each is a sum of positive increments from the median outward, so quantiles never cross.
        """
        levels = np.array(self.quantiles)
        prior = np.abs(compute_laplace_quantiles(levels))
        is_inner = (np.sign(levels - 0.5)[:, None] == np.sign(levels - 0.5)) & (
            prior[:, None] <= prior
        )
        increments = np.linalg.solve(is_inner.T.astype(float), prior)
        log_spreads = ops.clip(scores[:, :, :1] + scores[:, :, 1:], -8.0, 8.0)
        accumulation = (0.5 * increments[:, None] * is_inner).astype(np.float32)
        spreads = apply_by_step(
            lambda rows: ops.matmul(rows, accumulation), ops.exp(log_spreads)
        ) * ops.expand_dims(unit, 2)
        spreads *= ops.expand_dims(ops.sigmoid(-zero_logits), 1)
        return ops.reshape(ops.transpose(spreads, (0, 2, 1)), (-1, len(levels) * self.horizon))


def _scale_gradient(blocks: Any, step_weights: Any) -> Any:
    """Returns `blocks`, whose gradient is multiplied by `step_weights` of shape (batch, horizon).

    The gradient of a log factor grows with the factor, which would make Adam overshoot and stall.
    """
    weights = ops.tile(step_weights, [1, blocks.shape[1] // step_weights.shape[1]])
    constant = ops.stop_gradient(blocks)
    return constant + (blocks - constant) * ops.stop_gradient(weights)


def _compute_demand_features(window: WindowChannels) -> Any:
    """Returns the log fraction of values that are not zero, at three decay rates."""
    mask = window.observed_mask
    decays = (_DEMAND_DECAYS ** np.arange(mask.shape[1])[::-1, None] + 1e-9).astype(np.float32)
    is_nonzero = ops.minimum(20 * ops.abs(window.values + window.level), 1.0) * mask
    fractions = ops.matmul(is_nonzero, decays) / ops.maximum(ops.matmul(mask, decays), 1e-12)
    return ops.log(fractions + 0.01)
