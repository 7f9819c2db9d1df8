"""Stores a SavedModel's pretrained weights in float16 where that is lossless.

Some published models were trained in float16 and are distributed as float32. Their weights are
widened once, when the SavedModel is loaded, so that predictions and latency stay the same.
"""

import uuid
from itertools import accumulate
from typing import Any

import numpy as np

from annctl.network.backend import keras, tf
from annctl.network.inference_model import InferenceModel
from annctl.network.internals import flatten_layers
from annctl.network.layers.transformer import Transformer, to_lossless_float16

# TensorFlow slices a vector without copying it if the offset is a multiple of 64 bytes.
_ALIGNMENT = 16


class WidenedWeights(tf.saved_model.experimental.TrackableResource):
    """A float32 vector that is initialized from a float16 variable, and is not itself saved."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.stored = tf.Variable(values, trainable=False)
        self._shared_name = f"widened_weights_{uuid.uuid4().hex}"
        self._initialize()

    def read_values(self) -> Any:
        """Returns the vector, without a copy."""
        values = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=tf.float32)
        return tf.ensure_shape(values, self.stored.shape)

    def _create_resource(self) -> Any:
        return tf.raw_ops.VarHandleOp(
            dtype=tf.float32, shape=self.stored.shape, shared_name=self._shared_name
        )

    def _initialize(self) -> Any:
        values = tf.cast(self.stored, tf.float32)
        return tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=values)

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle, ignore_lookup_error=True)


def trace_with_widened_weights(model: InferenceModel) -> tuple[Any, WidenedWeights] | None:
    """Returns `model` traced so that it reads those weights from the resource, if it has any."""
    arrays_by_weight = [
        (weight, values)
        for layer in flatten_layers(model.network)
        if isinstance(layer, Transformer)
        for weight in layer.weights
        if len(weight.shape) > 1
        and (values := to_lossless_float16(weight.numpy())) is not None
        and values.size % _ALIGNMENT == 0
    ]
    if not arrays_by_weight:
        return None
    resource = WidenedWeights(np.concatenate([values.ravel() for _, values in arrays_by_weight]))
    weights = [weight for weight, _ in arrays_by_weight]
    sizes = [values.size for _, values in arrays_by_weight]

    def run_model(prepared: Any) -> Any:
        vector = resource.read_values()
        state_mapping = [
            (weight, tf.reshape(tf.slice(vector, [offset], [size]), weight.shape))
            for weight, offset, size in zip(
                weights, accumulate(sizes, initial=0), sizes, strict=False
            )
        ]
        with keras.StatelessScope(state_mapping):
            return model(prepared)

    input_spec = tf.TensorSpec([None, *model.inputs.shape], tf.float32, name="prepared")
    return tf.function(run_model, autograph=False).get_concrete_function(input_spec), resource
