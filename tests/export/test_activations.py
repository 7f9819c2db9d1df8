"""ONNX conversion of the supported activation functions."""

import numpy as np
import pytest

from annctl.config.keras_names import ACTIVATIONS
from annctl.export.onnx import convert_to_onnx
from annctl.network.backend import keras, tf
from annctl.network.layers import step

ALL_ACTIVATIONS = sorted(
    set(ACTIVATIONS) - {"threshold"}
)  # It takes arguments that a name cannot give.


@pytest.mark.parametrize("names", [["celu"], pytest.param(ALL_ACTIVATIONS, marks=pytest.mark.slow)])
def test_activations_convert_to_onnx(names):
    functions = [step if name == "step" else keras.activations.get(name) for name in names]

    class Activations:
        def __call__(self, x):
            return tf.concat([function(x) for function in functions], -1)

        def trace_function(self):
            return tf.function(self.__call__).get_concrete_function(tf.TensorSpec([None, 4]))

    x = np.random.default_rng(0).normal(0, 2, (9, 4)).astype(np.float32)
    _, runtime = convert_to_onnx(Activations())
    np.testing.assert_allclose(runtime(x), Activations()(tf.constant(x)), atol=1e-4, rtol=1e-4)
