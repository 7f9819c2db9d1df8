"""Pairs the layers of a new network with those of its parent, and finds the first difference."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from annctl.network.internals import get_sublayers

# The arguments that decide what a layer computes from its weights. Others, such as a dropout rate
# or a size that follows the data, may change in a warm start.
_STRUCTURAL_ARGUMENTS = (
    "units",
    "members",
    "filters",
    "output_dim",
    "num_heads",
    "key_dim",
    "kernel_size",
    "pool_size",
    "strides",
    "dilation_rate",
    "padding",
    "use_bias",
    "return_sequences",
    "activation",
    "source",
)
_OUTPUT_ARGUMENTS = ("units", "activation")


class ArchitectureError(Exception):
    """A layer differs from its counterpart in the parent. The message names it."""


class LayerPair(NamedTuple):
    """A layer and its counterpart in the parent network.

    Attributes:
        location: The number and name of the enclosing top-level layer, for messages.
        is_output: Whether it is the last layer with `units`, or contains or follows that layer.
    """

    layer: Any
    parent_layer: Any
    location: str
    is_output: bool


def pair_layers(network: Any, parent_network: Any, has_new_output: bool) -> list[LayerPair]:
    """Returns all layers, nested ones included, in the order of their creation.

    Args:
        network: The new `Sequential`.
        parent_network: The parent's `Sequential`.
        has_new_output: Whether the output layer is replaced, and so may have another activation.

    Raises:
        ArchitectureError: At the first layer whose class or structural arguments differ.
    """
    output_ids, pairs = _find_output_layer_ids(network), []
    for number, top_level in enumerate(zip_longest(network.layers, parent_network.layers), 1):
        location = f"layer {number}" + (f" ({top_level[0].name})" if top_level[0] else "")
        for layer, parent_layer in _iterate_pairs(*top_level):
            is_output = id(layer) in output_ids
            ignored = _OUTPUT_ARGUMENTS[: is_output * (1 + has_new_output)]
            actual, expected = (_describe_layer(item, ignored) for item in (layer, parent_layer))
            if actual != expected:
                actual, expected = (_describe_layer(item, ()) for item in (layer, parent_layer))
                verb = "is" if layer is top_level[0] else "contains"
                raise ArchitectureError(f"{location} {verb} {actual}, where the run has {expected}")
            pairs.append(LayerPair(layer, parent_layer, location, is_output))
    return pairs


def _iterate_pairs(layer: Any, parent_layer: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the two layers, and then pairs of their sublayers. A missing one is None."""
    yield layer, parent_layer
    if layer is not None and parent_layer is not None:
        for pair in zip_longest(get_sublayers(layer), get_sublayers(parent_layer)):
            yield from _iterate_pairs(*pair)


def _list_layers(layer: Any) -> list[Any]:
    return [item for item, _ in _iterate_pairs(layer, layer)]


def _find_output_layer_ids(network: Any) -> set[int]:
    layers = _list_layers(network)
    indices = [index for index, layer in enumerate(layers) if hasattr(layer, "units")]
    if not indices:
        return set()
    output_layer = layers[indices[-1]]
    enclosing = [layer for layer in layers if output_layer in _list_layers(layer)]
    return set(map(id, [*enclosing, *layers[indices[-1] :]]))


def _describe_layer(layer: Any, ignored_arguments: tuple[str, ...]) -> str:
    """Returns the class name with the structural arguments, such as `Dense(units=8)`."""
    if layer is None:
        return "no layer"
    arguments = []
    for name in _STRUCTURAL_ARGUMENTS:
        value = getattr(layer, name, None)
        # An integer `source` is the index of an input, which a new category can shift.
        is_input_index = name == "source" and isinstance(value, int)
        if value is None or is_input_index or name in ignored_arguments:
            continue
        if callable(value):
            value = getattr(value, "__name__", type(value).__name__)
        if (name, value) not in (("use_bias", True), ("activation", "linear")):
            arguments.append(f"{name}={value}")
    return type(layer).__name__ + (f"({', '.join(arguments)})" if arguments else "")
