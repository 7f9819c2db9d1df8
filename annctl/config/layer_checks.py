"""Validates the position of each layer in a config's tree of layers."""

from annctl import limits
from annctl.config import allowlist
from annctl.config.document import KeyPath
from annctl.config.layers import (
    BLOCK_CONFIGS,
    LAYERS_KEY,
    count_layers,
    iterate_layers,
    list_column_branches,
    make_layer_specs,
)
from annctl.config.schema import Config
from annctl.errors import format_quoted_list

_WHOLE_INPUT_LAYERS = ("TableEmbedding", "Forecast", "Forecaster")


def check_blocks(config: Config) -> None:
    """Raises `UserError` for too many layers, or `columns` in a block that receives no columns."""
    specs = make_layer_specs(config.model.layers)
    if (layer_count := count_layers(specs)) > limits.MAX_LAYERS:
        problem = f"there are {layer_count:,} layers, and the limit is {limits.MAX_LAYERS:,}."
        raise config.make_error(LAYERS_KEY, problem, "Use a smaller Repeat count.")
    column_branches = list_column_branches(specs)
    if column_branches and config.data.horizon:
        problem = "'columns' cannot be combined with data.horizon, whose inputs are not columns."
        raise config.make_error(column_branches[0].key, problem, "Remove 'columns'.")
    for spec in iterate_layers(specs):
        branches = spec.arguments["branches"] if spec.name == "Parallel" else []
        for index, branch in enumerate(branches):
            key = (*spec.key, spec.name, "branches", index)
            if "columns" in branch and all(item.key[: len(key)] != key for item in column_branches):
                raise config.make_error(
                    (*key, "columns"),
                    "this Parallel receives the output of another layer, which has no columns.",
                    "Make it the first layer of the network, or of a first Parallel's branch.",
                )


def check_layer_position(name: str, config: Config, key: KeyPath) -> None:
    """Raises `UserError` if a layer of the class `name` cannot work at `key`."""
    argument = next(part for part in reversed(key) if isinstance(part, str))
    is_merge, is_cell = argument == "merge", argument in ("cell", "cells")
    if name not in allowlist.LAYERS:
        return
    if is_merge and name not in allowlist.MERGING_LAYERS:
        hint = f"Choose from {format_quoted_list(allowlist.MERGING_LAYERS, 10)}."
        raise config.make_error(key, f"{name} is not a merging layer.", hint)
    if not is_merge and name in allowlist.MERGING_LAYERS:
        hint = f"Write Parallel: {{branches: [...], merge: {name}}}, or use Residual."
        raise config.make_error(key, f"{name} merges several inputs, and receives one.", hint)
    if not is_cell and name in allowlist.RECURRENT_CELLS:
        hint = f"Write RNN: {{cell: {{{name}: ...}}}}."
        raise config.make_error(key, f"{name} computes one time step of a recurrent layer.", hint)
    if name in BLOCK_CONFIGS and argument in allowlist.WRAPPED_LAYER_ARGUMENTS:
        hint = f"Put {name} outside, and wrap each of its layers."
        raise config.make_error(key, f"'{argument}' takes one layer, and {name} is a block.", hint)
    if name in _WHOLE_INPUT_LAYERS and key[:-1] != LAYERS_KEY:
        problem = f"{name} takes the network's whole input, so it cannot be inside another layer."
        raise config.make_error(key, problem, "Make it the first of model.layers.")
