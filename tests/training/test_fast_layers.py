"""The substituted layers give the same outputs, gradients and moving statistics."""

import numpy as np
import pytest

from annctl.network.backend import keras, tf
from annctl.network.internals import flatten_layers
from annctl.network.layers import Branch, Parallel, Residual
from annctl.training.fast_layers import substitute_fast_layers


def build_layers(flip_mode):
    keras.utils.set_random_seed(0)
    residual = Residual([keras.layers.BatchNormalization(momentum=0.5)], keras.layers.Add())
    branch = Branch([residual, keras.layers.Conv2D(2, 3), keras.layers.MaxPooling2D()])
    layers = [keras.layers.RandomFlip(flip_mode, seed=1), Parallel([branch], None)]
    return keras.Sequential([keras.Input((6, 6, 3)), *layers]).layers


def run_training_step(model):
    images = np.random.default_rng(0).random((8, 6, 6, 3), np.float32)
    with tf.GradientTape() as tape:
        outputs = model(images, training=True)
    gradients = tape.gradient(outputs, model.trainable_weights)
    return [outputs, *gradients, *model.get_weights(), model(images, training=False)]


@pytest.mark.parametrize("flip_mode", ["horizontal", "vertical", "horizontal_and_vertical"])
def test_substituted_layers_in_blocks_give_the_same_results(flip_mode):
    original = keras.Sequential(build_layers(flip_mode))
    substituted = keras.Sequential(substitute_fast_layers(build_layers(flip_mode)))
    class_names = {type(layer).__name__ for layer in flatten_layers(substituted)}
    assert class_names >= {"FusedBatchNormalization", "RandomRowFlip", "PooledConvolution"}
    for actual, expected in zip(
        run_training_step(substituted), run_training_step(original), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
