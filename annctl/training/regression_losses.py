"""Regression losses: the Tweedie deviance, and the pinball loss for quantile outputs."""

from typing import Any

import numpy as np

from annctl.network.backend import keras, ops
from annctl.output_spec import Head
from annctl.tasks.tweedie import GAMMA_POWER, LOG_MEAN_RANGE, POISSON_POWER

_PINBALL_LOSS_WEIGHT = 1.5  # For all quantiles together. The loss of the mean has weight 1.


class TweedieLoss(keras.losses.Loss):
    """Tweedie unit deviance, for an output layer that predicts the mean or its logarithm."""

    def __init__(self, head: Head) -> None:
        super().__init__(name="deviance")
        self._head = head

    def call(self, labels: Any, scores: Any) -> Any:
        """Returns the deviance of each row."""
        y_true, power = labels[..., 0], self._head.tweedie_power or POISSON_POWER
        log_mean = ops.clip(scores[..., 0], *LOG_MEAN_RANGE)
        if self._head.link != "log":
            log_mean = ops.log(ops.maximum(scores[..., 0], 1e-7))
        log_ratio = ops.log(ops.maximum(y_true, 1e-30)) - log_mean
        if power == POISSON_POWER:
            return 2 * (y_true * log_ratio - y_true + ops.exp(log_mean))
        if power == GAMMA_POWER:
            return 2 * (ops.exp(log_ratio) - log_ratio - 1)
        target_term = ops.power(y_true, 2 - power) / ((1 - power) * (2 - power))
        mean_term = ops.exp((2 - power) * log_mean) / (2 - power)
        cross_term = y_true * ops.exp((1 - power) * log_mean) / (1 - power)
        return 2 * (target_term + mean_term - cross_term)


class MeanAndQuantileLoss(keras.losses.Loss):
    """Applies `mean_loss` to the first output unit and the pinball loss to the other units."""

    def __init__(self, mean_loss: Any, head: Head) -> None:
        super().__init__(name="with_quantiles")
        self._mean_loss = mean_loss
        self._quantile_levels = np.array(head.quantile_levels, np.float32)

    def call(self, labels: Any, scores: Any) -> Any:
        """Returns the loss of each row.

        Args:
            labels: Shape (..., 2): the target of the mean, then the target of the quantiles.
            scores: Shape (..., 1 + quantiles).
        """
        errors, levels = labels[..., 1:] - scores[..., 1:], self._quantile_levels
        pinball_losses = ops.maximum(levels * errors, (levels - 1) * errors)
        mean_losses = self._mean_loss.call(labels[..., :1], scores[..., :1])
        return mean_losses + _PINBALL_LOSS_WEIGHT * ops.mean(pinball_losses, axis=-1)
