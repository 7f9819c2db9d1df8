"""The layers of a config: their shorthands, the blocks that nest them, and tree traversal."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt, TypeAdapter

from annctl.config import allowlist
from annctl.config.document import KeyPath
from annctl.config.values import (
    Component,
    ConfigSection,
    Text,
    Texts,
    ensure_list,
    expand_component,
    get_component_arguments,
    get_component_name,
    make_shorthand_validator,
)

LAYERS_KEY: KeyPath = ("model", "layers")
INPUT_LAYERS = ("Input", "InputLayer")
# The layers that take a column's ids, with the argument that holds the number of ids.
ID_COUNT_ARGUMENTS = {
    "Embedding": "input_dim",
    "ReversibleEmbedding": "input_dim",
    "CategoryEncoding": "num_tokens",
}
# Holds a scalar for a class whose signature is known only after Keras is imported.
FIRST_ARGUMENT = "first_argument"


def expand_layer_arguments(name: str, arguments: Any) -> Any:
    """Expands a scalar or a list, as in `Dense: 8`, to a mapping of the first argument."""
    if isinstance(arguments, dict):
        return arguments
    return {allowlist.FIRST_ARGUMENTS.get(name) or FIRST_ARGUMENT: arguments}


def _expand_wrapped_layers(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns `arguments` with each wrapped layer as `{Name: {arguments}}`, if it is valid."""
    expanded = dict(arguments)
    for argument in arguments.keys() & allowlist.WRAPPED_LAYER_ARGUMENTS:
        match arguments[argument]:
            case {"class_name": str(name), **rest} if rest.keys() <= {"config"}:
                inner = rest.get("config")
            case dict(wrapped) if len(wrapped) == 1:
                [(name, inner)] = wrapped.items()
            case str(name):
                inner = None
            case _:
                continue
        inner = expand_layer_arguments(name, {} if inner is None else inner)
        expanded[argument] = {name: _expand_wrapped_layers(inner)}
    return expanded


def _expand_layer(value: Any) -> Any:
    [(name, arguments)] = expand_component(value).items()
    layer = {name: _expand_wrapped_layers(expand_layer_arguments(name, arguments))}
    if name not in _BLOCK_ADAPTERS:
        return layer
    return {name: _BLOCK_ADAPTERS[name].validate_python(layer)[name].model_dump(exclude_none=True)}


def expand_branch(value: Any) -> Any:
    """Expands a list of layers to a branch's mapping."""
    return {"layers": value} if isinstance(value, list) else value


Layer = Annotated[dict[str, dict[str, Any]], make_shorthand_validator(_expand_layer, Any)]
Layers = Annotated[list[Layer], make_shorthand_validator(ensure_list, Any)]


class _BlockConfig(ConfigSection):
    name: Text | None = None
    trainable: bool | None = None


class SequenceConfig(_BlockConfig):
    """Arguments of `Residual` and `Pipeline`."""

    layers: Annotated[Layers, Field(min_length=1)]


class RepeatConfig(SequenceConfig):
    """Arguments of `Repeat`."""

    count: PositiveInt
    """The number of copies of the layers, each with its own weights."""


class BranchConfig(ConfigSection):
    """One branch of `Parallel`. Without layers, it outputs its input."""

    columns: Annotated[Texts, Field(min_length=1)] | None = None
    """The columns that the branch takes. Default: the block's whole input."""
    layers: Layers = Field(default_factory=list)


_Branch = Annotated[BranchConfig, make_shorthand_validator(expand_branch, BranchConfig | list[Any])]


class ParallelConfig(_BlockConfig):
    """Arguments of `Parallel`."""

    branches: Annotated[list[_Branch], Field(min_length=1)]
    merge: Layer = Field(default_factory=lambda: {"Concatenate": dict[str, Any]()})
    """The Keras merging layer that combines the branches' outputs."""


BLOCK_CONFIGS: dict[str, type[ConfigSection]] = {
    "Parallel": ParallelConfig,
    "Pipeline": SequenceConfig,
    "Repeat": RepeatConfig,
    "Residual": SequenceConfig,
}
# A block is validated under its name, so that the name is part of an error's key.
_BLOCK_ADAPTERS: dict[str, TypeAdapter[dict[str, Any]]] = {
    name: TypeAdapter(dict[str, section], config={"defer_build": True})  # type: ignore[valid-type]
    for name, section in BLOCK_CONFIGS.items()
}


class LayerSpec(NamedTuple):
    """A layer's config, with its key in the config, or `("model",)` if it was generated."""

    component: Component
    key: KeyPath = ("model",)

    @property
    def name(self) -> str:
        """The layer's class name."""
        return get_component_name(self.component)

    @property
    def arguments(self) -> dict[str, Any]:
        """The layer's arguments, which are not a copy."""
        return get_component_arguments(self.component)

    def list_stacks(self) -> list[list[LayerSpec]]:
        """Returns a block's lists of consecutive layers, one per branch; none for other layers."""
        key = (*self.key, self.name)
        if self.name == "Parallel":
            return [
                make_layer_specs(branch["layers"], (*key, "branches", index, "layers"))
                for index, branch in enumerate(self.arguments["branches"])
            ]
        if self.name in BLOCK_CONFIGS:
            return [make_layer_specs(self.arguments["layers"], (*key, "layers"))]
        return []

    @property
    def merge(self) -> LayerSpec:
        """The merging layer of a `Parallel`."""
        return LayerSpec(self.arguments["merge"], (*self.key, self.name, "merge"))


class ColumnBranch(NamedTuple):
    """A branch whose input is columns of the data.

    Attributes:
        key: The branch's key in the config.
        columns: Its own `columns` or those of the enclosing branch; None for all columns.
        layers: Its layers.
    """

    key: KeyPath
    columns: list[str] | None
    layers: list[LayerSpec]


def make_layer_specs(
    layers: Sequence[Component] | None, key: KeyPath = LAYERS_KEY
) -> list[LayerSpec]:
    """Pairs each layer of the list at `key` with its own key."""
    return [LayerSpec(layer, (*key, index)) for index, layer in enumerate(layers or [])]


def iterate_layers(specs: Sequence[LayerSpec]) -> Iterator[LayerSpec]:
    """Yields each layer, followed by those that it contains. `Repeat` is not expanded."""
    for spec in specs:
        yield spec
        for stack in spec.list_stacks():
            yield from iterate_layers(stack)


def list_layer_names(layers: Sequence[Component] | None) -> list[str]:
    """Returns the class name of each layer, including the layers in blocks."""
    return [spec.name for spec in iterate_layers(make_layer_specs(layers))]


def count_layers(specs: Sequence[LayerSpec]) -> int:
    """Returns the number of layers after each `Repeat` is expanded."""
    return sum(
        1 + spec.arguments.get("count", 1) * sum(map(count_layers, stacks)) if stacks else 1
        for spec, stacks in ((spec, spec.list_stacks()) for spec in specs)
    )


def get_first_layer_name(specs: Sequence[LayerSpec]) -> str:
    """Returns the name of the first layer that is neither a block nor an input, or ""."""
    names = (spec.name for spec in iterate_layers(specs))
    return next((name for name in names if name not in (*BLOCK_CONFIGS, *INPUT_LAYERS)), "")


def list_column_branches(
    specs: Sequence[LayerSpec], inherited_columns: list[str] | None = None
) -> list[ColumnBranch]:
    """Returns the innermost branches of a leading `Parallel`; none unless one has `columns`."""
    first = next((spec for spec in specs if spec.name not in INPUT_LAYERS), None)
    if first is None or first.name != "Parallel":
        return []
    branches, has_columns = [], False
    for index, stack in enumerate(first.list_stacks()):
        own_columns = first.arguments["branches"][index].get("columns")
        columns, key = own_columns or inherited_columns, (*first.key, "Parallel", "branches", index)
        nested_branches = list_column_branches(stack, columns)
        branches += nested_branches or [ColumnBranch(key, columns, stack)]
        has_columns |= bool(own_columns or nested_branches)
    return branches if has_columns else []
