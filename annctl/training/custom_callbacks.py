"""Calls the user's callbacks as `model.fit` would: in every epoch and, if they ask, every batch."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from annctl.network.backend import keras

Logs = dict[str, float]
_TRAINING_BATCH_HOOKS = (
    "on_batch_begin",
    "on_batch_end",
    "on_train_batch_begin",
    "on_train_batch_end",
)
_TEST_BATCH_HOOKS = ("on_test_batch_begin", "on_test_batch_end")


class CustomCallbacks:
    """The user's callbacks in one training."""

    def __init__(self, callbacks: list[Any]) -> None:
        self._callbacks = callbacks
        self._batch_index = 0

    def reset_batch_index(self) -> None:
        """Starts the numbering of an epoch's or a validation's batches."""
        self._batch_index = 0

    def run_batch(self, run_step: Callable[[], Logs], training: bool) -> Logs:
        """Calls `run_step` between the batch hooks, and returns its running logs."""
        mode = "train" if training else "test"
        for callback in self._callbacks:
            getattr(callback, f"on_{mode}_batch_begin")(self._batch_index, {})
        logs = run_step()
        for callback in self._callbacks:
            getattr(callback, f"on_{mode}_batch_end")(self._batch_index, dict(logs))
        self._batch_index += 1
        return logs

    def end_epoch(self, epoch: int, logs: Logs) -> Logs:
        """Calls `on_epoch_end`, and returns `logs` with the numbers that the callbacks added."""
        shared_logs: dict[str, Any] = dict(logs)
        for callback in self._callbacks:
            callback.on_epoch_end(epoch, shared_logs)
        added_values = {
            str(name): np.asarray(value)[()]
            for name, value in shared_logs.items()
            if name not in logs and name != "epoch" and not isinstance(value, list | tuple)
        }
        return logs | {
            name: float(value) for name, value in added_values.items() if isinstance(value, Real)
        }

    def has_batch_hooks(self, training: bool) -> bool:
        """Returns whether the loop must return to Python after every training or test step."""
        return any(
            getattr(getattr(callback, name), "__func__", None)
            is not getattr(keras.callbacks.Callback, name)
            for callback in self._callbacks
            for name in (_TRAINING_BATCH_HOOKS if training else _TEST_BATCH_HOOKS)
        )
