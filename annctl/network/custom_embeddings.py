"""Recognizes the user's layers that look up a column's ids in an `Embedding`."""

from typing import Any

import numpy as np

from annctl.config.layers import LayerSpec
from annctl.config.schema import Config
from annctl.features.base import Feature
from annctl.features.capabilities import get_id_count
from annctl.network.backend import keras, tf, use_cpu
from annctl.network.components import make_component
from annctl.network.internals import flatten_layers


def is_custom_embedding(spec: LayerSpec, config: Config) -> bool:
    """Returns whether a custom layer is or contains an `Embedding`, and truncates its input."""
    layer = _make_layer(spec, config)
    try:
        outputs = [_call_layer(layer, value) for value in (0.0, 0.9)]
    except Exception:  # It takes another shape, or has a fault that building the network reports.
        return False
    has_embedding = any(isinstance(item, keras.layers.Embedding) for item in flatten_layers(layer))
    return has_embedding and np.array_equal(outputs[0], outputs[1])


def validate_vocabulary_size(spec: LayerSpec, config: Config, feature: Feature) -> None:
    """Raises `UserError` if `feature` has ids beyond the table, which XLA would clamp."""
    id_count = get_id_count(feature)
    try:
        _call_layer(_make_layer(spec, config), id_count - 1)
    except tf.errors.InvalidArgumentError:
        problem = f"'{feature.column}' has {id_count:,} ids, more than {spec.name} can look up."
        hint = f"Give it a vocabulary size of at least {id_count}."
        # The cause would be reported as an exception in the plugin.
        error = config.make_error(spec.key, problem, hint)
    else:
        return
    raise error


def _make_layer(spec: LayerSpec, config: Config) -> Any:
    return make_component("layer", spec.component, config, spec.key)


def _call_layer(layer: Any, value: float) -> np.ndarray:
    """Returns the output for one row with one `value`."""
    with use_cpu():
        return np.asarray(layer(tf.fill((1, 1), float(value)), training=False))
