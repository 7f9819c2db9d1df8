"""Arranges a network's nested layers as a table for the terminal and as a diagram for HTML."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from annctl.errors import format_quoted_list

if TYPE_CHECKING:
    from annctl.reports.tables import ReportTable
    from annctl.runs.record import LayerSummary

_BRANCH_TYPES = ("Branch", "Sequential")  # Of `Parallel` and of `ColumnEncoders`.
_MAX_LISTED_COLUMNS = 4


class BlockPaths(NamedTuple):
    """The data flow inside a block.

    Attributes:
        paths: The consecutive layers of each path from the block's input. May be empty lists.
        merge: The layers that follow all paths.
    """

    paths: list[list[LayerSummary]]
    merge: list[LayerSummary]


def build_layers_table(layers: Sequence[LayerSummary]) -> ReportTable:
    """Tabulates each layer's activation, output shape and parameter count, as a tree."""
    rows = [row for layer in layers for row in _iterate_rows(layer, "", "")]
    rows.append(["total", "", "", sum(layer["parameters"] for layer in layers)])
    return ["layer", "activation", "output", "parameters"], rows


def split_into_paths(block: LayerSummary) -> BlockPaths:
    """Returns the parallel paths through `block`, and the layers that merge them."""
    layers = block["layers"]
    if block["type"] == "Residual":
        shortcut = [layer for layer in layers if layer.get("shortcut")]
        return BlockPaths([layers[: -1 - len(shortcut)], shortcut], layers[-1:])
    if block["type"] in ("Parallel", "ColumnEncoders"):
        branches = [layer for layer in layers if layer["type"] in _BRANCH_TYPES]
        return BlockPaths([branch["layers"] for branch in branches], layers[len(branches) :])
    return BlockPaths([layers], [])


def format_layer_name(layer: LayerSummary) -> str:
    """Returns a layer's name, followed by the columns that it selects, if any."""
    if "columns" not in layer:
        return layer["name"]
    return f"{layer['name']} ({format_quoted_list(layer['columns'], _MAX_LISTED_COLUMNS)})"


def format_shape(layer: LayerSummary) -> str:
    """Returns a layer's output shape for one row, such as "8 x 8 x 16"."""
    return " x ".join(map(str, layer["shape"])) or "scalar"


def _iterate_rows(layer: LayerSummary, prefix: str, indent: str) -> Iterator[list[Any]]:
    """Yields the row of `layer` after `prefix`, then those of its sublayers after `indent`."""
    name = prefix + format_layer_name(layer)
    yield [name, layer["activation"] or "", format_shape(layer), layer["parameters"]]
    sublayers = layer.get("layers", [])
    for number, sublayer in enumerate(sublayers, 1):
        connector, continuation = ("└─ ", "   ") if number == len(sublayers) else ("├─ ", "│  ")
        yield from _iterate_rows(sublayer, indent + connector, indent + continuation)
