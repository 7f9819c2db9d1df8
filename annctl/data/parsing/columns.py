"""Parses cells into typed columns. Files, flags, DataFrames and HTTP requests all use this."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import (
    is_flat_list_type,
    is_nested_type,
    to_primitive_array,
    to_string_array,
)
from annctl.data.categorical_array import infer_boolean_aliases, parse_categories
from annctl.data.column_format import ColumnFormat, ParsedColumn, ValueType
from annctl.data.missing_values import SPREADSHEET_ERRORS
from annctl.data.parsing.date_columns import parse_date_columns
from annctl.data.parsing.key_columns import parse_key_column
from annctl.data.parsing.number_columns import parse_number_columns
from annctl.data.parsing.typed_numbers import parse_typed_number_columns
from annctl.data.quirks import CellQuirk
from annctl.data.table import Table
from annctl.data.threads import map_columns

__all__ = ["ColumnFormat", "ParsedColumn", "ValueType", "parse_column", "parse_columns"]

_SPREADSHEET_ERROR_ARRAY = pa.array(
    [*map(str.upper, SPREADSHEET_ERRORS), *map(str.title, SPREADSHEET_ERRORS)]
)


def parse_column(
    table: Table, column_name: str, column_format: ColumnFormat, context_columns: Iterable[str] = ()
) -> ParsedColumn:
    """Parses one column. `context_columns` may provide evidence of its decimal separator."""
    return _parse_by_value_type(table, {column_name: column_format}, list(context_columns))[
        column_name
    ]


def parse_columns(table: Table, column_formats: dict[str, ColumnFormat]) -> dict[str, ParsedColumn]:
    """Parses the columns in `column_formats`, using no evidence from any other column.

    Each result has the resolved `ColumnFormat`, which the caller passes with the file's next chunk.
    """
    if key_names := [name for name, item in column_formats.items() if item.key_format]:
        columns = {name: parse_key_column(table, column_formats[name]) for name in key_names}
        columns |= parse_columns(
            table, {name: item for name, item in column_formats.items() if name not in columns}
        )
        return {name: columns[name] for name in column_formats}
    table_names = table.require_columns(column_formats)
    columns = _parse_by_value_type(
        table, dict(zip(table_names.values(), column_formats.values(), strict=True)), []
    )
    return {name: columns[table_name] for name, table_name in table_names.items()}


def _parse_by_value_type(
    table: Table, column_formats: Mapping[str, ColumnFormat], context_columns: list[str]
) -> dict[str, ParsedColumn]:
    columns = (
        parse_typed_number_columns(table, column_formats) if table.options.is_inference else {}
    )
    number_formats, date_formats, other_names = {}, {}, []
    for name, column_format in column_formats.items():
        if name in columns:
            continue
        _validate_nested_type(table, name, column_format)
        if column_format.value_type == "number":
            number_formats[name] = column_format
        elif column_format.value_type == "date":
            date_formats[name] = column_format
        else:
            other_names.append(name)
    columns |= (
        parse_number_columns(table, number_formats, context_columns) if number_formats else {}
    )
    columns |= parse_date_columns(table, date_formats) if date_formats else {}

    def parse_other_column(name: str) -> ParsedColumn:
        column_format = column_formats[name]
        return _PARSERS_BY_VALUE_TYPE[column_format.value_type](
            table, table.columns[name], column_format
        )

    return columns | map_columns(parse_other_column, other_names, len(table))


def _validate_nested_type(table: Table, name: str, column_format: ColumnFormat) -> None:
    """Rejects objects, and lists outside a multi-label target or a multi-hot feature."""
    data_type = table.columns[name].type
    if not is_nested_type(data_type):
        return
    is_label_target = column_format.value_type == "category" and table.options.is_target(name)
    if not (
        is_flat_list_type(data_type) and (is_label_target or column_format.value_type == "multihot")
    ):
        problem = "is a list or an object, not a single value."
        raise table.make_cell_error(name, 0, problem, "Flatten it, or drop it.")


def _parse_category_column(
    table: Table, cells: pa.ChunkedArray, column_format: ColumnFormat
) -> ParsedColumn:
    cells, missing_markers = to_primitive_array(cells), table.options.missing
    if is_nested_type(cells.type):
        cells = to_string_array(cells)
    if CellQuirk.LITERAL_LABELS in column_format.quirks:
        return ParsedColumn(
            column_format, parse_categories(cells, missing_markers, errors_are_missing=False)
        )
    categories = parse_categories(cells, missing_markers, column_format.aliases)
    if column_format.aliases is None:
        column_format = replace(column_format, aliases=infer_boolean_aliases(categories))
        if column_format.aliases:
            categories = parse_categories(cells, missing_markers, column_format.aliases)
    return ParsedColumn(column_format, categories)


def _parse_list_column(
    table: Table, cells: pa.ChunkedArray, column_format: ColumnFormat
) -> ParsedColumn:
    """Treats each distinct cell as one category. An Arrow list is formatted as a JSON array."""
    cells = to_string_array(cells) if is_nested_type(cells.type) else to_primitive_array(cells)
    return ParsedColumn(column_format, parse_categories(cells, table.options.missing))


def _parse_text_column(
    table: Table, cells: pa.ChunkedArray, column_format: ColumnFormat
) -> ParsedColumn:
    text = pc.utf8_trim_whitespace(to_string_array(cells).fill_null(""))
    masks_errors = CellQuirk.LITERAL_TEXT not in column_format.quirks
    if masks_errors and pc.any(is_error := pc.is_in(text, _SPREADSHEET_ERROR_ARRAY)).as_py():
        text = pc.if_else(is_error, "", text)
    return ParsedColumn(column_format, text.to_numpy())


def _parse_image_column(
    table: Table, cells: pa.ChunkedArray, column_format: ColumnFormat
) -> ParsedColumn:
    """Returns each row's image bytes or path. A missing path is an empty string."""
    if pa.types.is_binary(cells.type):
        return ParsedColumn(column_format, cells.to_numpy())
    filenames = _parse_text_column(table, cells, column_format).values
    # For small images, constructing a Path takes longer than reading the file.
    paths = [
        filename and os.path.join(directory, filename.replace("\\", "/"))  # noqa: PTH118
        for directory, filename in zip(table.get_row_directories(), filenames, strict=True)
    ]
    return ParsedColumn(column_format, np.array(paths, object))


_PARSERS_BY_VALUE_TYPE = {
    "category": _parse_category_column,
    "multihot": _parse_list_column,
    "text": _parse_text_column,
    "image": _parse_image_column,
}
