"""Modified copies of trained layers and networks."""

from typing import Any

from annctl.network.backend import keras
from annctl.network.internals import flatten_layers

_DROPOUT_RATES = ("dropout", "recurrent_dropout")


def copy_weights(source: keras.layers.Layer, target: keras.layers.Layer) -> None:
    """Copies all weights of `source` to `target`, which must have the same architecture."""
    target.set_weights(source.get_weights())
    for source_layer, layer in zip(flatten_layers(source), flatten_layers(target), strict=True):
        if isinstance(layer, keras.layers.Discretization):
            layer.bin_boundaries = source_layer.bin_boundaries  # Adapted, but not a weight.
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It caches constants derived from its weights.


def copy_without_activation(layer: keras.layers.Layer, input_shape: Any) -> keras.layers.Layer:
    """Returns a copy of `layer` that outputs its pre-activation values."""
    linear = type(layer).from_config(layer.get_config() | {"activation": "linear"})
    linear.build(input_shape)
    copy_weights(layer, linear)
    return linear


def remove_recurrent_dropout(network: keras.Sequential) -> keras.Sequential:
    """Returns `network`, or a copy if a recurrent layer has dropout to remove.

    Keras samples recurrent dropout masks even at inference, and LiteRT has no random operations.
    """
    cells = [
        cell for layer in find_recurrent_layers(network) for cell in flatten_layers(layer.cell)
    ]
    if not any(getattr(cell, rate, 0) for cell in cells for rate in _DROPOUT_RATES):
        return network
    copy = keras.Sequential.from_config(_zero_dropout_rates(network.get_config()))
    copy.build(network.input_shape)
    copy_weights(network, copy)
    return copy


def find_recurrent_layers(network: keras.Sequential) -> list[keras.layers.RNN]:
    """Returns the recurrent layers, including nested ones."""
    return [layer for layer in flatten_layers(network) if isinstance(layer, keras.layers.RNN)]


def _zero_dropout_rates(config: Any) -> Any:
    if isinstance(config, list):
        return [_zero_dropout_rates(item) for item in config]
    if not isinstance(config, dict):
        return config
    updated = {key: _zero_dropout_rates(value) for key, value in config.items()}
    if "recurrent_dropout" in config:
        updated |= dict.fromkeys(_DROPOUT_RATES, 0.0)
    return updated
