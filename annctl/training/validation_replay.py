"""Replays one training's validation logs to the callbacks of another, which has no validation."""

import math
from typing import Any

from annctl.network.backend import keras
from annctl.training.loop import Logs
from annctl.training.observer import TrainingObserver


class ValidationReplay(keras.callbacks.Callback):
    """Supplies recorded validation logs, so that callbacks repeat the decisions that they made.

    The learning rate then falls and the regularization rises in the same epochs as before.

    Args:
        history: The recorded logs of each epoch that will be trained, in order.
    """

    def __init__(self, history: list[Logs]) -> None:
        super().__init__()
        self._history = history
        self._epoch_count = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Tracks the current 0-based `epoch`."""
        self._epoch_count = epoch + 1

    def get_validation_logs(self) -> Logs:
        """Returns the latest recorded validation logs, without their `val_` prefix."""
        # Before the first epoch, the loss is infinite, so fine-tuning is never reverted.
        validation_logs = {"loss": math.inf}
        for logs in self._history[: self._epoch_count]:
            validation_logs |= {
                name.removeprefix("val_"): value
                for name, value in logs.items()
                if name.startswith("val_")
            }
        return validation_logs


class RefitObserver(TrainingObserver):
    """Forwards a refit's progress to `observer`, without the replayed validation logs."""

    def __init__(self, observer: TrainingObserver) -> None:
        self._observer = observer

    def on_encoding(self, fraction_done: float) -> None:
        """Forwards the event."""
        self._observer.on_encoding(fraction_done)

    def on_progress(self, epochs_done: float, epoch_count: int, loss: float) -> None:
        """Forwards the event."""
        self._observer.on_progress(epochs_done, epoch_count, loss)

    def on_epoch(self, epoch: int, epoch_count: int, logs: Logs) -> None:
        """Forwards the training logs."""
        training_logs = {name: value for name, value in logs.items() if not name.startswith("val_")}
        self._observer.on_epoch(epoch, epoch_count, training_logs)

    def on_trained(self) -> None:
        """Forwards the event."""
        self._observer.on_trained()
