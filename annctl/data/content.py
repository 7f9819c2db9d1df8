"""Parses the columns that a row hash covers. Columns that are not features may be malformed."""

from collections.abc import Mapping

import pyarrow as pa

from annctl.data.arrow_types import format_unambiguous_cell, to_primitive_array
from annctl.data.categorical_array import parse_categories
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_column
from annctl.data.table import CellError, Table


def parse_hashed_columns(
    table: Table,
    column_formats: dict[str, ColumnFormat],
    parsed_columns: Mapping[str, ParsedColumn],
) -> dict[str, ParsedColumn]:
    """Parses columns for hashing. A column that fails to parse is treated as categorical.

    Args:
        table: The source table.
        column_formats: The format of each column to hash.
        parsed_columns: Columns that are already parsed, reused if their value type matches.
    """
    columns = {}
    for name, table_name in table.require_columns(column_formats).items():
        if (
            name in parsed_columns
            and parsed_columns[name].column_format.value_type == column_formats[name].value_type
        ):
            columns[name] = parsed_columns[name]
            continue
        try:
            columns[name] = parse_column(table, table_name, column_formats[name])
        except CellError:
            columns[name] = _parse_as_literal_categories(table, table_name)
    return columns


def _parse_as_literal_categories(table: Table, name: str) -> ParsedColumn:
    cells = to_primitive_array(table.columns[name])
    if not pa.types.is_string(cells.type):
        cells = pa.chunked_array(
            [list(map(format_unambiguous_cell, cells.to_pylist()))], pa.string()
        )
    categories = parse_categories(cells, table.options.missing, errors_are_missing=False)
    return ParsedColumn(ColumnFormat("category"), categories)
