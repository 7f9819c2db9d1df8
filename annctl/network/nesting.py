"""Traversal of the layers inside a network's blocks and column encoders."""

from collections.abc import Iterator
from typing import Any

from annctl.network.layers import ColumnEncoders, Parallel, Pipeline, Residual, SelfAttention


def list_sublayers(layer: Any) -> list[Any]:
    """Returns the layers directly inside a block or `ColumnEncoders`, in execution order."""
    if isinstance(layer, ColumnEncoders):
        return [sublayer for encoder in layer.encoders for sublayer in encoder.layers]
    if isinstance(layer, Parallel):
        return [*layer.branches, *filter(None, [layer.merge])]
    if isinstance(layer, Residual):
        return [*layer.layers, *filter(None, [layer.projection]), layer.merge]
    return list(layer.layers) if isinstance(layer, Pipeline) else []


def iterate_nested_layers(layers: list[Any]) -> Iterator[Any]:
    """Yields each of `layers`, followed by the layers inside it."""
    for layer in layers:
        yield layer
        yield from iterate_nested_layers(list_sublayers(layer))


def list_activation_shapes(layers: list[Any]) -> list[tuple[int, ...]]:
    """Returns the shape for one row of each nested layer's output, and of attention scores."""
    shapes = []
    for layer in iterate_nested_layers(layers):
        shape = tuple(size or 1 for size in layer.output.shape[1:])
        shapes += [shape, 2 * shape[:-1]] if isinstance(layer, SelfAttention) else [shape]
    return shapes


def list_stacks_with_inputs(layer: Any, inputs: Any) -> list[tuple[list[Any], Any]]:
    """Returns each list of consecutive layers inside `layer`, with what it gets of `inputs`."""
    if isinstance(layer, ColumnEncoders):
        stacks = (encoder.layers for encoder in layer.encoders)
        return list(zip(stacks, layer.get_encoder_inputs(inputs), strict=True))
    if isinstance(layer, Parallel):
        return [(branch.layers, inputs) for branch in layer.branches]
    return [(layer.layers, inputs)] if isinstance(layer, Pipeline) else []
