"""Checks before training that a network with the user's code can be stored and exported."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from annctl.config.custom_objects import is_custom_object, list_custom_objects
from annctl.network.backend import keras, tf
from annctl.network.components import KERAS_ERRORS
from annctl.network.internals import flatten_layers
from annctl.network.layers import Parallel, Pipeline, Residual
from annctl.network.plan import TrainingPlan

_KEY = ("model", "layers")
_PYTHON_OPERATIONS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_PROBE_ROW_COUNT, _PROBE_SCALE = 64, 1000.0
# A network is built again for each fold and trial.
_warn_once = cache(logging.getLogger(__name__).warning)


def validate_custom_layers(network: keras.Sequential, plan: TrainingPlan) -> None:
    """Raises `UserError` if the user's code would make the stored run wrong or unusable."""
    if not list_custom_objects():
        return
    _validate_no_python_operations(network, plan)
    _validate_logit_output(network, plan)
    for layer in filter(is_custom_object, flatten_layers(network)):
        _validate_layer_config(layer, plan)


def _validate_no_python_operations(network: keras.Sequential, plan: TrainingPlan) -> None:
    """A SavedModel stores only a reference to a Python callback, valid in this process alone."""
    function = tf.function(lambda x: network(x, training=False), autograph=False)
    with _set_placeholder_boundaries(network):
        graph = function.get_concrete_function(tf.TensorSpec(network.input_shape)).graph
    graph = graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    if node := next((node for node in nodes if node.op in _PYTHON_OPERATIONS), None):
        problem = f"{node.name} calls Python, which a saved model cannot do."
        hint = "Replace tf.numpy_function or tf.py_function with keras.ops."
        raise plan.config.make_error(_KEY, problem, hint)


@contextmanager
def _set_placeholder_boundaries(network: keras.Sequential) -> Iterator[None]:
    """Makes each `Discretization` callable, although training has not adapted it yet."""
    layers = [
        layer
        for layer in flatten_layers(network)
        if isinstance(layer, keras.layers.Discretization) and layer.bin_boundaries is None
    ]
    for layer in layers:
        layer.bin_boundaries = [0.0]
    try:
        yield
    finally:
        for layer in layers:
            layer.bin_boundaries = None


def _validate_logit_output(network: keras.Sequential, plan: TrainingPlan) -> None:
    """Rejects last layers that hide their sigmoid or softmax, which would be applied again."""
    layers = _list_output_layers(network.layers[-1])
    has_logits = any(target.head.link == "logit" for target in plan.targets)
    if has_logits and all(map(_is_custom_probability_layer, layers)):
        problem = f"{type(layers[0]).__name__} gives probabilities, but the config does not say so."
        hint = "Return logits from it, and end with Activation: sigmoid or Activation: softmax."
        raise plan.config.make_error(_KEY, problem, hint)


def _list_output_layers(layer: Any) -> list[Any]:
    """Returns the last layer of each path through a block, or `layer` itself."""
    if isinstance(layer, Parallel):
        return [item for branch in layer.branches for item in _list_output_layers(branch)]
    if isinstance(layer, Pipeline) and not isinstance(layer, Residual) and layer.layers:
        return _list_output_layers(layer.layers[-1])
    return [layer]


def _is_custom_probability_layer(layer: Any) -> bool:
    """Returns whether `layer` is the user's, and maps inputs of any magnitude to [0, 1]."""
    if not is_custom_object(layer) or any(
        isinstance(item, keras.layers.Embedding) for item in flatten_layers(layer)
    ):
        return False
    shape = (_PROBE_ROW_COUNT, *layer.input.shape[1:])
    inputs = np.random.default_rng(0).normal(0, _PROBE_SCALE, shape).astype(np.float32)
    outputs = np.asarray(layer(inputs, training=False), np.float32)
    return bool(0 <= outputs.min() < outputs.max() <= 1)


def _validate_layer_config(layer: Any, plan: TrainingPlan) -> None:
    """Raises if `layer` cannot be saved, and warns if `model.keras` would not restore it."""
    name = type(layer).__name__
    hint = "Pass its **kwargs to Layer.__init__, and return its other arguments from get_config."
    try:
        config = keras.saving.serialize_keras_object(layer)
    except (NotImplementedError, TypeError) as error:
        raise plan.config.make_error(_KEY, f"Keras cannot save this {name}.", hint) from error
    try:
        copy = keras.saving.deserialize_keras_object(config)
    except KERAS_ERRORS as error:
        cause = str(error).rpartition("Exception encountered: ")[2]
    else:
        lost_arguments = [
            argument
            for argument in inspect.signature(type(layer)).parameters
            if isinstance(value := vars(layer).get(argument), str | int | float)
            and argument != "name"
            and value != getattr(copy, argument, None)
        ]
        if not lost_arguments:
            return
        cause = f"its config lacks {', '.join(lost_arguments)}"
    _warn_once(f"model.keras will not restore {name} ({cause}), as exports require. {hint}")
