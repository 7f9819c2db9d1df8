"""The training loss of a forecast, and the labels that it takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.panel import Windows
from annctl.network.backend import keras, ops

# In units of the window's scale. The squared error is linear beyond it, to bound the gradient.
_HUBER_DELTA = 10.0


class ForecastLoss(keras.losses.Loss):
    """The mean loss of each window over its observed steps.

    The point forecast gets the absolute error, which the median minimizes. The median of an
    intermittent window is often 0, so there it gets the squared error, which the mean minimizes.
    Each quantile gets the pinball loss.

    Args:
        horizon: Number of forecast steps.
        spread_levels: The quantile level of each spread that a `Forecaster` outputs.
        configured_loss: The Keras loss of `compile.loss`, which replaces the point forecast's.
    """

    def __init__(
        self, horizon: int, spread_levels: Sequence[float], configured_loss: Any = None
    ) -> None:
        super().__init__(name="forecast_loss")
        self._horizon = horizon
        self._levels = np.array(spread_levels, np.float32)[:, None]
        self._configured_loss = configured_loss

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Computes the loss of each window.

        Args:
            y_true: Shape (batch, 2 * horizon + 1): the scaled targets, their weights, and whether
                the window is intermittent.
            y_pred: The output of a `Forecaster`, or point forecasts of shape (batch, horizon) or
                (batch, members, horizon).
        """
        horizon, block_count = self._horizon, 3 + len(self._levels)
        targets, weights, is_intermittent = ops.split(
            y_true[:, None], [horizon, 2 * horizon], axis=-1
        )
        blocks = ops.reshape(y_pred, (-1, int(np.prod(y_pred.shape[1:])) // horizon, horizon))
        if y_pred.shape[-1] == horizon:
            losses = self._compute_point_loss(targets, blocks, is_intermittent)
            return ops.mean(losses * weights, axis=(1, 2))
        losses = self._compute_point_loss(targets, blocks[:, :1], is_intermittent)
        if blocks.shape[1] > block_count:
            losses = (
                sum(
                    self._compute_point_loss(targets, points, is_intermittent)
                    for points in (
                        blocks[:, block_count : block_count + 1],
                        blocks[:, block_count + 1 :],
                    )
                )
                / 2
            )
        median_errors = targets - ops.stop_gradient(blocks[:, :1]) - blocks[:, 2:3]
        offsets = np.sign(self._levels - 0.5) * blocks[:, 3:block_count]
        errors = ops.stop_gradient(median_errors) - offsets
        pinball = ops.maximum(self._levels * errors, (self._levels - 1) * errors)
        losses += 2 * ops.mean(pinball, axis=1, keepdims=True)
        losses += 0.5 * is_intermittent * ops.abs(median_errors)
        return ops.mean(losses * weights, axis=(1, 2))

    def _compute_point_loss(self, targets: Any, points: Any, is_intermittent: Any) -> Any:
        """Returns the mean over the members, of shape (batch, 1, horizon)."""
        errors = targets - points
        if self._configured_loss is None:
            sizes = ops.abs(errors)
            bounded = ops.minimum(sizes, _HUBER_DELTA)
            losses = ops.where(is_intermittent > 0, bounded * (sizes - 0.5 * bounded), sizes)
        else:
            losses = self._configured_loss.call(
                (targets + ops.zeros_like(errors))[..., None], points[..., None]
            )
        return ops.mean(losses, axis=1, keepdims=True)


def make_training_arrays(
    windows: Windows, inputs: SeriesPreprocessor
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the network's input, and the `y_true` of `ForecastLoss`."""
    scaled = windows.scale(inputs)
    labels = (windows.future - scaled.center) / scaled.scale
    is_scored = ~np.isnan(labels) & ~np.isnan(windows.history).all(axis=1, keepdims=True)
    parts = [np.nan_to_num(labels), is_scored, scaled.is_intermittent]
    return scaled.inputs, np.concatenate(parts, axis=1, dtype=np.float32)
