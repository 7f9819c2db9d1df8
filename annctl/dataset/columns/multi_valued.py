"""Finds the columns of a training table that become multi-hot features."""

from annctl.config.schema import Config
from annctl.data.column_format import ValueType
from annctl.data.table import Table
from annctl.dataset.columns.named_columns import NamedColumns
from annctl.features.multihot.feature import MultiHotFeature
from annctl.features.multihot.inference import is_multi_valued, make_ambiguity_error


def find_multi_valued_columns(
    config: Config, named_columns: NamedColumns, table: Table, value_types: dict[str, ValueType]
) -> set[str]:
    """Returns the columns of `value_types` whose cells list several values; none in a forecast.

    `preprocessing` only suppresses the error for an ambiguous column, since the result also decides
    which columns the row hash covers.
    """
    if config.data.horizon:
        for name, column_config in named_columns.column_configs.items():
            if column_config.type in MultiHotFeature.preprocessing_types:
                problem = "a forecast (data.horizon) does not support 'multihot'."
                raise config.make_error(("preprocessing", name), problem, "Use 'onehot' or 'drop'.")
        return set()
    key_columns = {
        *named_columns.group_columns,
        *named_columns.time_columns,
        named_columns.weight,
        table.find_column(config.data.exposure or ""),
    }
    results = {
        name: is_multi_valued(table, name, value_types[name])
        for name in value_types
        if name not in key_columns
    }
    for name, result in results.items():
        if result is None and name not in named_columns.column_configs:
            raise make_ambiguity_error(table, name)
    return {name for name, result in results.items() if result}
