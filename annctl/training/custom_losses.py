"""Adapts the user's losses and metrics to ensembles, sample weights and label formats.

Their code always receives matrices of shape (rows, units), as it would from `model.fit`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from annctl.config.document import KeyPath
from annctl.config.schema import Config
from annctl.errors import UserError
from annctl.network.backend import keras, ops, tf
from annctl.output_spec import Head

BatchFunction = Callable[[Any, Any], Any]  # Of `y_true` and `y_pred`.
_PROBE_ROW_COUNT = 7
_GAIN_TOLERANCE = 1e-5


class CustomLoss(keras.losses.Loss):
    """Applies a user's loss to each row, whatever axes precede the units.

    Args:
        loss: The user's `Loss`.
        head: The output that it is applied to.
        needs_row_values: Whether rows have different weights, or some are skipped.

    Attributes:
        has_row_values: False if the loss is a function of the batch as a whole.
        takes_class_indices: Whether one-hot labels are converted to class indices for it.
    """

    def __init__(self, loss: Any, head: Head, needs_row_values: bool) -> None:
        super().__init__(name=loss.name, reduction=loss.reduction)
        function = original_function = loss.call
        if head.label_format == "one_hot":
            function = _select_label_format(function, head)
        self.takes_class_indices = function is not original_function
        row_function = make_row_function(function, head) if needs_row_values else function
        self.has_row_values = row_function is not None
        self._function = row_function or function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Returns losses in the shape of `y_pred` without its last axis, or the batch's loss."""
        return apply_to_rows(self._function, y_true, y_pred)


def expects_probabilities(loss: CustomLoss, head: Head) -> bool:
    """Returns whether `loss` is constant or NaN over negative scores, as after a clip or a log."""
    y_true, _ = _make_probe_batch(head)
    if head.label_format == "positive":
        y_true = tf.ones_like(y_true)
    losses = [np.mean(loss.call(y_true, score * y_true)) for score in (-0.75, -0.25)]
    return not losses[0] - losses[1] > _GAIN_TOLERANCE


def depends_on_target_level(loss: CustomLoss, head: Head) -> bool:
    """Returns whether adding a constant to both arguments changes `loss`, as it does a MAPE."""
    y_true, y_pred = _make_probe_batch(head)
    losses = [loss.call(y_true + shift, y_pred + shift) for shift in (0.0, 2.0)]
    return not np.allclose(losses[0], losses[1], rtol=1e-3, atol=_GAIN_TOLERANCE)


def apply_to_rows(function: BatchFunction, y_true: Any, y_pred: Any) -> Any:
    """Calls `function` on matrices, and restores the leading axes of `y_pred` in its result."""
    values = function(*flatten_rows(y_true, y_pred))
    if not len(values.shape):
        return values
    values = tf.reduce_mean(values, axis=list(range(1, len(values.shape))))
    return tf.ensure_shape(tf.reshape(values, tf.shape(y_pred)[:-1]), y_pred.shape[:-1])


def flatten_rows(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Merges an ensemble's member axis into the batch axis. Class indices become one column."""
    label_width = y_true.shape[-1] if len(y_true.shape) == len(y_pred.shape) else 1
    return tf.reshape(y_true, [-1, label_width]), tf.reshape(y_pred, [-1, y_pred.shape[-1]])


def make_row_function(function: BatchFunction, head: Head) -> BatchFunction | None:
    """Returns `function` with one result for each row, or None if it has no such form.

    A function that returns its mean over the batch is mapped over batches of one row.
    """
    y_true, y_pred = _make_probe_batch(head)
    batch_value = function(y_true, y_pred)
    if np.ndim(batch_value):
        return function

    def map_over_rows(y_true: Any, y_pred: Any) -> Any:
        return tf.vectorized_map(
            lambda row: function(*row), (y_true[:, None], y_pred[:, None]), warn=False
        )

    row_values = [function(y_true[i : i + 1], y_pred[i : i + 1]) for i in range(len(y_true))]
    return map_over_rows if np.isclose(np.mean(row_values), batch_value, rtol=1e-4) else None


def make_batch_value_error(config: Config, key: KeyPath) -> UserError:
    """Returns the error for a function at `key` for which `make_row_function` gave None."""
    problem = "this is one number for a whole batch, so it cannot weigh or skip a row."
    hint = (
        "Return one value per row, by reducing with axis=-1. Otherwise give model.layers without "
        "an ensemble, and train on one target without weights."
    )
    return config.make_error(key, problem, hint)


def _select_label_format(function: BatchFunction, head: Head) -> BatchFunction:
    """Returns `function` for one-hot labels, converting them if it expects class indices.

    The expected format is the first under which correct predictions have the lower loss, for
    each of the first and last two classes.
    """
    candidates: list[BatchFunction] = [function]
    candidates += [partial(_call_with_indices, function, shape) for shape in ([-1], [-1, 1])]
    for candidate in candidates:
        gains = _compute_gains(candidate, head)
        if gains.min() > -_GAIN_TOLERANCE and gains.max() > _GAIN_TOLERANCE:
            return candidate
    return function


def expects_class_indices(metric: Any, head: Head) -> bool | None:
    """Returns whether a multi-class `metric` expects class indices rather than one-hot labels.

    It expects a format if correct predictions move it in the same direction for each probed class.
    Returns None if that holds for both formats or neither.
    """

    def compute_metric(y_true: Any, y_pred: Any) -> Any:
        try:
            metric.update_state(y_true, y_pred)
            return np.mean(metric.result())
        finally:
            metric.reset_state()

    takes_one_hot, takes_indices = (
        bool(gains.min() > _GAIN_TOLERANCE or gains.max() < -_GAIN_TOLERANCE)
        for gains in (
            _compute_gains(compute_metric, head),
            _compute_gains(partial(_call_with_indices, compute_metric, [-1, 1]), head),
        )
    )
    return None if takes_one_hot == takes_indices else takes_indices


def _call_with_indices(function: BatchFunction, shape: list[int], y_true: Any, y_pred: Any) -> Any:
    return function(tf.reshape(ops.cast(ops.argmax(y_true, -1), y_true.dtype), shape), y_pred)


def _compute_gains(function: BatchFunction, head: Head) -> np.ndarray:
    """Returns the gain of the last two and the first two classes, or NaN if `function` raises."""
    try:
        return np.array([_compute_gain(function, head, index) for index in range(-2, 2)])
    except Exception:  # If every format fails, training raises the error.
        return np.array([np.nan])


def _compute_gain(function: BatchFunction, head: Head, class_index: int) -> float:
    """Returns how much lower the loss is for predicting the true class than the next one."""
    # With as many rows as classes, labels in the wrong format could broadcast.
    row_count = _PROBE_ROW_COUNT + (head.units == _PROBE_ROW_COUNT)
    y_true = ops.one_hot(np.full(row_count, class_index % head.units), head.units)
    correct, incorrect = 4 * y_true, 4 * ops.roll(y_true, 1, axis=-1)
    if head.link == "probability":
        correct, incorrect = ops.softmax(correct), ops.softmax(incorrect)
    gains = np.asarray(function(y_true, incorrect) - function(y_true, correct))
    return float(gains.mean()) if gains.shape[:1] in ((), (row_count,)) else np.nan


def _make_probe_batch(head: Head) -> tuple[Any, Any]:
    """Returns valid labels and predictions for any link: values from 0 to 1."""
    rng = np.random.default_rng(0)
    units = 1 if head.is_numeric and head.label_format != "input" else head.units
    y_true, y_pred = rng.uniform(0.1, 0.9, (2, _PROBE_ROW_COUNT, units))
    class_indices = np.arange(_PROBE_ROW_COUNT) % units
    if head.label_format == "positive":
        y_true = y_true.round()
    elif head.label_format == "index":
        y_true = class_indices[:, None]
    elif head.label_format == "one_hot":
        y_true = class_indices[:, None] == np.arange(units)
    return tf.constant(y_true.astype(np.float32)), tf.constant(y_pred.astype(np.float32))
