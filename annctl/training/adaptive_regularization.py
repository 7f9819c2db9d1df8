"""Increases weight decay and dropout when the validation loss indicates overfitting."""

import math
from typing import Any

from annctl.network.backend import keras
from annctl.network.layers.packed import PackedLayer
from annctl.network.nesting import iterate_nested_layers
from annctl.network.optimizers import PackedMuon

_OVERFITTING_LOSS_RATIO = 1.001  # Of the validation loss to its minimum so far.


def bind_dropout_to_optimizer(model: keras.Model, optimizer: Any) -> None:
    """Makes each packed layer's dropout follow the optimizer's regularization multiplier.

    The optimizer owns the multiplier, so that a checkpoint includes it and a saved model does not.
    """
    if isinstance(optimizer, PackedMuon) and optimizer.tightening > 1:
        for layer in iterate_nested_layers(model.layers):
            if isinstance(layer, PackedLayer):
                layer.get_regularization_multiplier = optimizer.get_regularization_multiplier


class AdaptiveRegularization(keras.callbacks.Callback):
    """Increases regularization when the training loss falls and the validation loss has risen.

    On noisy data the best epoch otherwise comes early, while the learning rate is still high.
    Weight decay soon removes the memorized noise, so the remaining epochs fit a smoother network.
    """

    def __init__(self) -> None:
        super().__init__()
        self._best_validation_loss = math.inf
        self._previous_loss = math.inf

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Increases the optimizer's regularization multiplier if this epoch overfitted."""
        # If the training loss has not fallen, the previous increase is still taking effect.
        is_overfitting = (
            logs["loss"] < self._previous_loss
            and logs["val_loss"] > self._best_validation_loss * _OVERFITTING_LOSS_RATIO
        )
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if is_overfitting and isinstance(optimizer, PackedMuon):  # Fine-tuning uses Adam.
            optimizer.increase_regularization()
        self._best_validation_loss = min(self._best_validation_loss, logs["val_loss"])
        self._previous_loss = logs["loss"]

    def get_state(self) -> dict[str, float]:
        """Returns the state for a checkpoint."""
        return {"best": self._best_validation_loss, "last_loss": self._previous_loss}

    def set_state(self, state: dict[str, float]) -> None:
        """Restores the result of `get_state`."""
        self._best_validation_loss = state["best"]
        self._previous_loss = state["last_loss"]
