"""Replaces layers during training with faster ones that share their weights and results."""

from typing import Any

from annctl.network.backend import keras, tf
from annctl.network.layers import Parallel, Pipeline, Residual
from annctl.training.pooling import fuse_max_pooling

_FLIP_AXES = {"horizontal": [2], "vertical": [1], "horizontal_and_vertical": [1, 2]}


class _ImageLayerWrapper(keras.layers.Layer):
    """Computes the training pass of `layer`, which takes float32 images with channels last."""

    def __init__(self, layer: keras.layers.Layer) -> None:
        super().__init__(dtype="float32")
        self.layer = layer
        self.supports_masking = layer.supports_masking
        self.built = True

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        if training and self.layer.trainable and mask is None:
            return self._compute_training_output(inputs)
        return self.layer(inputs, training=training)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return input_shape

    def _compute_training_output(self, inputs: Any) -> Any:
        raise NotImplementedError


class FusedBatchNormalization(_ImageLayerWrapper):
    """Uses TensorFlow's fused kernel, where Keras runs about twenty operations."""

    def _compute_training_output(self, inputs: Any) -> Any:
        layer = self.layer
        outputs, mean, unbiased_variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon
        )
        count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
        variance = unbiased_variance * (count - 1) / count
        for average, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
            average.assign(average * layer.momentum + value * (1 - layer.momentum))
        return outputs


class RandomRowFlip(_ImageLayerWrapper):
    """Selects whole images, where Keras' `RandomFlip` selects each value."""

    def _compute_training_output(self, inputs: Any) -> Any:
        flips = tf.reshape(self.layer.get_random_transformation(inputs)["flips"], [-1])
        flipped = tf.reverse(inputs, _FLIP_AXES[self.layer.mode])
        return tf.raw_ops.Select(condition=flips, x=flipped, y=inputs)


def substitute_fast_layers(layers: list[Any]) -> list[Any]:
    """Returns `layers` with the faster equivalents, including inside copies of their blocks."""
    return fuse_max_pooling(list(map(_substitute_layer, layers)))


def _substitute_layer(layer: Any) -> Any:
    if isinstance(layer, Parallel):
        branches = list(map(_substitute_layer, layer.branches))
        return layer if branches == layer.branches else Parallel(branches, layer.merge)
    if isinstance(layer, Pipeline):
        if (sublayers := substitute_fast_layers(layer.layers)) == layer.layers:
            return layer
        if isinstance(layer, Residual):
            return Residual(sublayers, layer.merge, layer.projection)
        return Pipeline(sublayers)
    if type(layer) is keras.layers.RandomFlip and _takes_float32_images(layer):
        return RandomRowFlip(layer) if layer.data_format == "channels_last" else layer
    if type(layer) is keras.layers.BatchNormalization and _takes_float32_images(layer):
        is_plain = layer.scale and layer.center and not (layer.renorm or layer.synchronized)
        return FusedBatchNormalization(layer) if is_plain and layer.axis in (-1, 3) else layer
    return layer


def _takes_float32_images(layer: Any) -> bool:
    is_image = len(layer.output.shape) == 4
    return is_image and layer.compute_dtype == "float32" and layer.activity_regularizer is None
