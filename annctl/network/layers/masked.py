"""Replacements for the layers that would ignore or discard a padding mask.

They are subclasses, so that a loaded `model.keras` behaves as the network did in training.
"""

from typing import Any

from annctl.network.backend import keras, ops
from annctl.network.layers import activations


@keras.saving.register_keras_serializable(package="annctl")
class GlobalAveragePooling1D(keras.layers.GlobalAveragePooling1D):
    """Keras' layer, which would return NaN for an empty text."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        """Returns the mean over the unmasked positions, or zeros if there are none."""
        if mask is None:
            return super().call(inputs)
        axis, mask = _align_mask(self, mask)
        total = ops.sum(ops.where(mask, inputs, 0), axis, self.keepdims)
        return total / ops.maximum(ops.sum(ops.cast(mask, inputs.dtype), axis, self.keepdims), 1)


@keras.saving.register_keras_serializable(package="annctl")
class GlobalMaxPooling1D(keras.layers.GlobalMaxPooling1D):
    """Keras' layer, which would include the padding."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        """Returns the maximum over the unmasked positions."""
        if mask is None:
            return super().call(inputs)
        axis, mask = _align_mask(self, mask)
        minimum = ops.stop_gradient(ops.min(inputs, axis, keepdims=True))
        maximum = super().call(ops.where(mask, inputs, minimum))
        return maximum * ops.max(ops.cast(mask, inputs.dtype), axis, self.keepdims)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Returns None, since the output has no positions."""


class _PositionWise(keras.layers.Layer):
    """Passes the mask on, for a layer that maps each position to the same position."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.supports_masking = self._is_position_wise()

    def _is_position_wise(self) -> bool:
        return True


@keras.saving.register_keras_serializable(package="annctl")
class RMSNormalization(_PositionWise, keras.layers.RMSNormalization):
    """Keras' layer, which would discard the mask."""


@keras.saving.register_keras_serializable(package="annctl")
class TimeDistributed(_PositionWise, keras.layers.TimeDistributed):
    """Keras' layer, which would discard the mask."""


@keras.saving.register_keras_serializable(package="annctl")
class Conv1D(_PositionWise, keras.layers.Conv1D):
    """Keras' layer, which would discard the mask even with a kernel size of 1."""

    def _is_position_wise(self) -> bool:
        return self.kernel_size == self.strides == (1,) and self.data_format == "channels_last"


@keras.saving.register_keras_serializable(package="annctl", name="MaskedSwiGLU")
class SwiGLU(_PositionWise, activations.SwiGLU):
    """Keeps the mask, which the `SwiGLU` in a run of an earlier release discards."""


MASKED_REPLACEMENTS: dict[type, type] = {
    cls.__bases__[-1]: cls
    for cls in (
        Conv1D,
        GlobalAveragePooling1D,
        GlobalMaxPooling1D,
        RMSNormalization,
        SwiGLU,
        TimeDistributed,
    )
}


def _align_mask(layer: Any, mask: Any) -> tuple[int, Any]:
    """Returns the axis of the positions, and `mask` with a feature axis of size 1."""
    position_axis, feature_axis = (1, 2) if layer.data_format == "channels_last" else (2, 1)
    return position_axis, ops.expand_dims(ops.cast(mask, "bool"), feature_axis)
