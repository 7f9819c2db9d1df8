"""Fuses a convolution with the following max pooling, for the same values at a lower cost."""

from typing import Any

from annctl.network.backend import keras

_MONOTONIC_ACTIVATION_NAMES = ("linear", "relu", "leaky_relu", "elu", "selu", "tanh", "sigmoid")
_MONOTONIC_ACTIVATIONS = tuple(map(keras.activations.get, _MONOTONIC_ACTIVATION_NAMES))


class PooledConvolution(keras.layers.Layer):
    """Applies a convolution's bias and activation after max pooling, to fewer values.

    Both are non-decreasing, so they commute with the maximum.
    """

    def __init__(self, convolution: keras.layers.Layer, pooling: keras.layers.Layer) -> None:
        super().__init__(dtype=convolution.dtype_policy)
        self.convolution = convolution
        self.pooling = pooling
        self.built = True

    def call(self, inputs: Any) -> Any:
        """Returns the same values as `pooling(convolution(inputs))`."""
        layer = self.convolution
        pooled = self.pooling(layer.convolution_op(inputs, layer.kernel))
        return layer.activation(pooled + layer.bias if layer.use_bias else pooled)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the shape after convolution and pooling."""
        return self.pooling.compute_output_shape(self.convolution.compute_output_shape(input_shape))


def fuse_max_pooling(layers: list[keras.layers.Layer]) -> list[keras.layers.Layer]:
    """Replaces each eligible pair of layers with a `PooledConvolution` on the same weights."""
    fused_layers = layers[:1]
    for layer in layers[1:]:
        if _can_fuse(fused_layers[-1], layer):
            fused_layers[-1] = PooledConvolution(fused_layers[-1], layer)
        else:
            fused_layers.append(layer)
    return fused_layers


def _can_fuse(first: Any, second: Any) -> bool:
    return (
        (type(first), type(second)) == (keras.layers.Conv2D, keras.layers.MaxPooling2D)
        and first.data_format == second.data_format == "channels_last"
        and first.activation in _MONOTONIC_ACTIVATIONS
        and first.dtype_policy.name == second.dtype_policy.name
        and first.activity_regularizer is second.activity_regularizer is None
    )
