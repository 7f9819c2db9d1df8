"""Runs epochs of the compiled loop, with callbacks, validation, checkpoints and the time limit."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np

from annctl.config.custom_objects import is_custom_object
from annctl.config.schema import Config
from annctl.errors import AnnctlError
from annctl.network.backend import keras
from annctl.network.components import translate_keras_error
from annctl.training.checkpoint import Checkpoint, TrainingProgress
from annctl.training.compile import validate_monitors
from annctl.training.custom_callbacks import CustomCallbacks
from annctl.training.distribute import Devices
from annctl.training.loop import CompiledLoop, Logs
from annctl.training.observer import TrainingObserver
from annctl.training.samples import Samples

log = logging.getLogger(__name__)


@dataclass
class EpochRunner:
    """The counterpart of `model.fit` for a `CompiledLoop`.

    Attributes:
        validate: Computes the validation loss and metrics; None without validation rows.
        pad_last_batch: Whether to repeat rows so that every batch has `fit.batch_size` rows.
    """

    config: Config
    model: keras.Model
    loop: CompiledLoop
    callbacks: list[Any]
    validate: Callable[[], Logs] | None
    devices: Devices
    observer: TrainingObserver
    checkpoint: Checkpoint | None = None
    pad_last_batch: bool = False

    def run(
        self, samples: Samples, progress: TrainingProgress, last_epoch: int
    ) -> tuple[TrainingProgress, int]:
        """Trains from `progress` to `last_epoch`, unless a callback or the time limit stops it.

        Returns:
            The updated progress, and the 1-based epoch whose weights the model now has.
        """
        with self.devices.allow_tf32():
            return self._run_epochs(samples, progress, last_epoch)

    def _run_epochs(
        self, samples: Samples, progress: TrainingProgress, last_epoch: int
    ) -> tuple[TrainingProgress, int]:
        step_count = math.ceil(len(samples) / (self.config.fit.batch_size or 1))
        parameters = {"model": self.model, "epochs": last_epoch, "steps": step_count, "verbose": 0}
        callback_list = keras.callbacks.CallbackList(self.callbacks, **parameters)
        custom_callbacks = self.loop.custom_callbacks = self._custom_callbacks
        variables = [*self.model.variables, *self.model.optimizer.variables]
        self.model.stop_training = False
        callback_list.on_train_begin()
        if self.checkpoint and self.checkpoint.resume:
            progress = self.checkpoint.restore(variables, self.callbacks)
            log.info(f"Resuming after epoch {progress.epoch_count}.")
        self._replay_csv_logs(progress)
        start_time = time.monotonic() - progress.elapsed_seconds
        logs: Logs = {}
        while progress.epoch_count < last_epoch and not self._is_stopped:
            callback_list.on_epoch_begin(progress.epoch_count)
            logs = self._train_epoch(samples, progress.epoch_count, last_epoch, start_time)
            progress.epoch_count += 1
            is_last = progress.epoch_count == last_epoch or self._is_stopped
            if is_last or progress.epoch_count % self.config.fit.validation_freq == 0:
                with self._use_ema_weights():
                    logs |= self._run_validation(callback_list)
                    logs = custom_callbacks.end_epoch(progress.epoch_count - 1, logs)
                    self._call_builtin_callbacks(progress.epoch_count - 1, logs)
            else:
                logs = custom_callbacks.end_epoch(progress.epoch_count - 1, logs)
            progress.elapsed_seconds = time.monotonic() - start_time
            progress.history.append({"epoch": progress.epoch_count, **logs})
            self._save_checkpoint_if_due(progress, variables)
            self.observer.on_epoch(progress.epoch_count, last_epoch, logs)
        self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        callback_list.on_train_end(logs)
        self.loop.custom_callbacks = None
        if not all(np.isfinite(weights).all() for weights in self.model.get_weights()):
            self._abort_on_divergence(progress.epoch_count)
        return progress, self._get_best_epoch(progress)

    @property
    def _is_stopped(self) -> bool:
        return bool(self.model.stop_training)

    @cached_property
    def _custom_callbacks(self) -> CustomCallbacks:
        return CustomCallbacks(list(filter(is_custom_object, self.callbacks)))

    def _call_builtin_callbacks(self, epoch: int, logs: Logs) -> None:
        """Calls `on_epoch_end`, once the custom callbacks have added their values to `logs`."""
        callbacks = list(filterfalse(is_custom_object, self.callbacks))
        validate_monitors(self.config, callbacks, logs)
        shared_logs = dict(logs)  # ReduceLROnPlateau adds the learning rate to it.
        for callback in callbacks:
            try:
                callback.on_epoch_end(epoch, shared_logs)
            except ValueError as error:  # Such as a custom metric's `monitor` without a `mode`.
                name = type(callback).__name__
                raise translate_keras_error(self.config, ("fit",), name, error) from error

    def _get_best_epoch(self, progress: TrainingProgress) -> int:
        """Returns the epoch that the last callback with best weights restored, or the last one."""
        for callback in reversed(self.callbacks):
            has_best_weights = getattr(callback, "best_weights", None) is not None
            if has_best_weights and hasattr(callback, "best_epoch"):
                return callback.best_epoch + 1
        return progress.epoch_count

    def _replay_csv_logs(self, progress: TrainingProgress) -> None:
        """Logs earlier epochs again: a CSVLogger truncates its file on resuming or fine-tuning."""
        frequency = self.config.fit.validation_freq
        logged_epochs = [logs for logs in progress.history if logs["epoch"] % frequency == 0]
        for callback in self.callbacks:
            if isinstance(callback, keras.callbacks.CSVLogger) and not callback.append:
                for logs in logged_epochs:
                    metrics = {name: value for name, value in logs.items() if name != "epoch"}
                    callback.on_epoch_end(int(logs["epoch"]) - 1, metrics)

    def _train_epoch(
        self, samples: Samples, epoch: int, last_epoch: int, start_time: float
    ) -> Logs:
        """Trains the 0-based `epoch`, and returns its loss and metrics."""
        fit = self.config.fit
        logs: Logs = {}
        rng = np.random.default_rng([self.config.seed, epoch])
        self._custom_callbacks.reset_batch_index()
        updates = self.loop.train_epoch(samples, fit.batch_size or 1, rng, self.pad_last_batch)
        for fraction_done, logs in updates:
            if not math.isfinite(logs["loss"]):
                self._abort_on_divergence(epoch + 1)
            self.observer.on_progress(epoch + fraction_done, last_epoch, logs["loss"])
            elapsed_seconds = time.monotonic() - start_time
            if fit.time_limit and self.devices.sum_across_workers(elapsed_seconds > fit.time_limit):
                if epoch + fraction_done < last_epoch:
                    log.warning(
                        f"fit.time_limit ended training in epoch {epoch + 1} of {last_epoch}."
                    )
                self.model.stop_training = True
            if self._is_stopped:
                break
        return logs

    @contextmanager
    def _use_ema_weights(self) -> Iterator[None]:
        """Swaps in the moving averages if `use_ema` is set, since training will end on those."""
        variables, optimizer = self.model.trainable_weights, self.model.optimizer
        if not getattr(optimizer, "inner_optimizer", optimizer).use_ema:
            yield
            return
        current_values = [variable.numpy() for variable in variables]
        optimizer.finalize_variable_values(variables)
        yield
        for variable, value in zip(variables, current_values, strict=True):
            variable.assign(value)

    def _run_validation(self, callback_list: Any) -> Logs:
        if self.validate is None:
            return {}
        callback_list.on_test_begin()
        self._custom_callbacks.reset_batch_index()
        logs = self.validate()
        callback_list.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    def _save_checkpoint_if_due(self, progress: TrainingProgress, variables: list[Any]) -> None:
        # Reading some variables is a collective operation, so all workers save at the same epochs.
        if (
            self.checkpoint
            and not self._is_stopped
            and self.devices.sum_across_workers(self.checkpoint.is_save_due())
        ):
            self.checkpoint.save(progress, variables, self.callbacks)

    def _abort_on_divergence(self, epoch: int) -> None:
        if self.checkpoint:
            self.checkpoint.path.unlink(missing_ok=True)  # Resuming would diverge again.
        raise AnnctlError(
            f"The loss became NaN or infinite in epoch {epoch}, so no run was written.",
            "Most likely the learning rate is too high, "
            "or a large column or target is listed as 'none'.",
        )
