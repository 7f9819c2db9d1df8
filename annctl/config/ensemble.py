"""Detects whether user-defined layers form an ensemble whose members can each hold out a fold."""

from annctl.config.schema import Config
from annctl.config.values import (
    Component,
    get_component_arguments,
    get_component_name,
    parse_boolean,
)

DEFAULT_MEMBER_COUNT = 5
_PACKED = ("TableEmbedding", "PackedDense")
_ACTIVATIONS = ("Activation", "ReLU", "LeakyReLU", "ELU")
_NOISE = ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")
_ELEMENTWISE = (*_ACTIVATIONS, *_NOISE, "Identity", "Rescaling", "Input", "InputLayer")
_TARGET_INDEPENDENT = ("Normalization", "Flatten", "Reshape")


def has_independent_members(config: Config) -> bool:
    """Returns whether no member can learn from rows that only other members train on."""
    *layers, last = config.model.layers or [{"": {}}]
    packed_indices = [
        index for index, layer in enumerate(layers) if get_component_name(layer) in _PACKED
    ]
    if (
        get_component_name(last) != "EnsembleAverage"
        or not packed_indices
        or packed_indices[-1] != len(layers) - 1
    ):
        return False
    if get_component_arguments(layers[-1]).get("members", DEFAULT_MEMBER_COUNT) == 1:
        return False
    shared_layers, member_layers = layers[: packed_indices[0]], layers[packed_indices[0] :]
    shared_are_frozen = all(_is_frozen(layer, config) for layer in shared_layers)
    return shared_are_frozen and all(
        get_component_name(layer) in (*_PACKED, *_ELEMENTWISE) for layer in member_layers
    )


def _is_frozen(layer: Component, config: Config) -> bool:
    name, trainable = (
        get_component_name(layer),
        parse_boolean(get_component_arguments(layer).get("trainable")),
    )
    if name == "Pretrained":
        return not trainable and not config.fit.fine_tune
    return name in (*_ELEMENTWISE, *_TARGET_INDEPENDENT) or trainable is False
