"""Column roles that follow from the `columns` of a network's branches."""

from dataclasses import replace

from annctl.config.layers import (
    ID_COUNT_ARGUMENTS,
    ColumnBranch,
    get_first_layer_name,
    list_column_branches,
    make_layer_specs,
)
from annctl.config.schema import ColumnPreprocessingConfig, Config
from annctl.data.column_format import ValueType
from annctl.data.table import Table
from annctl.dataset.columns.named_columns import NamedColumns
from annctl.features.identifiers import has_id_name, has_plain_integers

# By layer, the argument that is in the units of the layer's input.
_COLUMN_UNIT_ARGUMENTS = {"Discretization": "bin_boundaries", "Normalization": "mean"}


def configure_embedded_columns(
    config: Config, named: NamedColumns, table: Table, value_types: dict[str, ValueType]
) -> NamedColumns:
    """Returns `named` with the type `embedding` for the columns that a branch's Embedding takes.

    These are the branch's categories and its integer columns with an ID-like name, or else all its
    integer columns. A text takes precedence over them, and a `preprocessing` entry is kept.
    """
    embedded_columns = []
    for branch in list_column_branches(make_layer_specs(config.model.layers)):
        if get_first_layer_name(branch.layers) not in ID_COUNT_ARGUMENTS:
            continue
        types = {name: value_types.get(name) for name in _list_columns(named, branch)}
        integers = [
            name for name in types if types[name] == "number" and has_plain_integers(table, name)
        ]
        ids = [name for name in types if types[name] == "category"]
        ids += filter(has_id_name, integers)
        if "text" not in types.values():
            embedded_columns += ids or integers
    inferred = dict.fromkeys(embedded_columns, ColumnPreprocessingConfig.from_type("embedding"))
    return replace(named, column_configs=inferred | named.column_configs)


def configure_unscaled_columns(
    config: Config, named: NamedColumns, value_types: dict[str, ValueType]
) -> NamedColumns:
    """Returns `named` with the type `none` for the numbers whose branch states their scale."""
    columns = [
        column
        for branch in list_column_branches(make_layer_specs(config.model.layers))
        for spec in branch.layers[:1]
        if spec.arguments.get(_COLUMN_UNIT_ARGUMENTS.get(spec.name, "")) is not None
        for column in _list_columns(named, branch)
        if value_types.get(column) == "number"
    ]
    inferred = dict.fromkeys(columns, ColumnPreprocessingConfig.from_type("none"))
    return replace(named, column_configs=inferred | named.column_configs)


def find_unselected_columns(config: Config, named: NamedColumns, table: Table) -> list[str]:
    """Returns the columns that are in no branch, if every branch has `columns`."""
    branches = list_column_branches(make_layer_specs(config.model.layers))
    if not branches or not all(branch.columns for branch in branches):
        return []
    used_columns = {name for branch in branches for name in _list_columns(named, branch)}
    used_columns.update(named.targets)
    return [name for name in table.columns if name not in used_columns]


def _list_columns(named: NamedColumns, branch: ColumnBranch) -> list[str]:
    return [column for name in branch.columns or () for column in named.branch_columns[name]]
