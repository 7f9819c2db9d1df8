"""Saves the training state as NumPy arrays, so that `--resume` ends with the same weights."""

import json
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from annctl.config.custom_objects import is_custom_object
from annctl.errors import UserError
from annctl.files import write_file_atomically
from annctl.serialization import declare_keys, deserialize, serialize

_KERAS_CALLBACK_ATTRIBUTES = ("best", "wait", "best_epoch", "cooldown_counter")
_MIN_SAVE_INTERVAL_SECONDS = 0.5
_INTERVAL_TO_SAVE_TIME_RATIO = 50  # Saving takes at most about 2% of the training time.


@runtime_checkable
class StatefulCallback(Protocol):
    """A callback that serializes its own state. Keras' callbacks have no such interface."""

    def get_state(self) -> dict[str, float]:
        """Returns the values that a resumed training needs."""

    def set_state(self, state: dict[str, float]) -> None:
        """Restores the result of `get_state`."""


@dataclass
class TrainingProgress:
    """The number of completed epochs, the elapsed time, and the logs of each epoch."""

    epoch_count: int = 0
    elapsed_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


declare_keys(TrainingProgress, epoch_count="epochs", elapsed_seconds="seconds", history="history")


@dataclass
class Checkpoint:
    """The checkpoint file of one training.

    Attributes:
        path: The `.npz` file.
        resume: Whether training starts from the saved state.
        is_writer: Whether this process writes the file. Among workers, only the chief does.
    """

    path: Path
    resume: bool
    is_writer: bool = True
    _next_save_time: float = 0.0

    def for_refit(self) -> Self:
        """Returns the checkpoint of the refit that follows this training."""
        path = self.path.with_suffix(".refit.npz")
        return type(self)(path, self.resume and path.exists(), self.is_writer)

    def delete_files(self) -> None:
        """Deletes this checkpoint and that of the refit."""
        for path in (self.path, self.for_refit().path):
            path.unlink(missing_ok=True)

    def is_save_due(self) -> bool:
        """Returns whether the interval since the last save has elapsed."""
        return time.monotonic() >= self._next_save_time

    def save(self, progress: TrainingProgress, variables: list[Any], callbacks: list[Any]) -> None:
        """Replaces the file atomically."""
        start_time = time.monotonic()
        arrays = {f"variable/{index}": variable.numpy() for index, variable in enumerate(variables)}
        for callback_index, callback in enumerate(callbacks):
            for weight_index, weights in enumerate(getattr(callback, "best_weights", None) or []):
                arrays[f"best/{callback_index}/{weight_index}"] = weights
        callback_states = [_get_callback_state(callback) for callback in callbacks]
        state = {"progress": serialize(progress), "callbacks": callback_states}
        if self.is_writer:
            with write_file_atomically(self.path) as temporary_path:
                np.savez(temporary_path, state=json.dumps(state, default=float), **arrays)
        interval = _INTERVAL_TO_SAVE_TIME_RATIO * (time.monotonic() - start_time)
        self._next_save_time = time.monotonic() + max(_MIN_SAVE_INTERVAL_SECONDS, interval)

    def restore(self, variables: list[Any], callbacks: list[Any]) -> TrainingProgress:
        """Assigns the saved state to `variables` and `callbacks`, and returns the progress."""
        try:
            with np.load(self.path, allow_pickle=False) as arrays:
                state = json.loads(str(arrays["state"]))
                for index, variable in enumerate(variables):
                    variable.assign(arrays[f"variable/{index}"])
                for index, callback in enumerate(callbacks):
                    _set_callback_state(callback, state["callbacks"][index])
                    names = [name for name in arrays.files if name.startswith(f"best/{index}/")]
                    if names:
                        callback.best_weights = [arrays[name] for name in names]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            problem = f"The checkpoint {self.path} is damaged."
            raise UserError(problem, "Train again without --resume.") from error
        return deserialize(TrainingProgress, state["progress"])


def _get_callback_state(callback: Any) -> dict[str, float]:
    if isinstance(callback, StatefulCallback):
        return callback.get_state()
    if is_custom_object(callback):
        return {name: value for name, value in vars(callback).items() if _is_plain_data(value)}
    names = [name for name in _KERAS_CALLBACK_ATTRIBUTES if hasattr(callback, name)]
    return {name: getattr(callback, name) for name in names}


def _is_plain_data(value: Any) -> bool:
    """Returns whether `value` survives a round trip through JSON."""
    if type(value) is list:
        return all(map(_is_plain_data, value))
    if type(value) is dict:
        return all(type(key) is str for key in value) and _is_plain_data(list(value.values()))
    return isinstance(value, str | int | float | np.floating | None)


def _set_callback_state(callback: Any, state: dict[str, float]) -> None:
    if isinstance(callback, StatefulCallback):
        callback.set_state(state)
    else:
        vars(callback).update(state)
