"""Builds tables from in-memory values: DataFrames, JSON records, flags and workbook cells."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from annctl.data.arrow_types import (
    format_cell_value,
    format_unambiguous_cell,
    normalize_array_layout,
)
from annctl.data.lazy_cells import LazyArrowColumns
from annctl.data.table import SMALL_TABLE_ROW_COUNT, ReadOptions, Table, parse_header_names

MAX_EXACT_INTEGER = 2**53  # Larger integers lose precision in float64.
_NUMERIC_DTYPES = set(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1")))
_MIN_BULK_COLUMN_COUNT = 8
_MAX_OBJECT_ARRAY_ROW_COUNT = 32
_NULL_TYPES = {type(None), type(pd.NA), type(pd.NaT)}
_NUMBER_TYPES = (int, float, Decimal, np.integer, np.floating, np.bool_)


def build_table_from_dataframe(frame: Any, options: ReadOptions) -> Table:
    """Converts a pandas DataFrame, or any object that `pyarrow.table` accepts, to a `Table`."""
    if not isinstance(frame, pd.DataFrame):
        return build_table_from_arrow(pa.table(frame), "DataFrame row", options)
    names = parse_header_names(frame.columns.tolist(), "The DataFrame")
    arrays = _extract_numeric_columns(frame)
    if arrays:
        remaining_columns = [
            (index, frame.iloc[:, index]) for index in range(len(names)) if index not in arrays
        ]
    else:
        remaining_columns = [(index, series) for index, (_, series) in enumerate(frame.items())]
    for index, series in remaining_columns:
        arrays[index] = series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    columns = zip(names, map(arrays.get, range(len(names))), strict=True)
    return _build_table(columns, "DataFrame row", np.arange(1, len(frame) + 1), options)


def build_table_from_arrow(arrow_table: pa.Table, source_name: str, options: ReadOptions) -> Table:
    """Converts an Arrow table to a `Table`."""
    names = parse_header_names(arrow_table.column_names, source_name)
    columns = dict(zip(names, map(normalize_array_layout, arrow_table.columns), strict=True))
    return Table(columns, [source_name], np.arange(1, len(arrow_table) + 1), options)


def build_table_from_columns(
    columns: Mapping[str, Sequence[Any]], source_name: str, options: ReadOptions
) -> Table:
    """Builds a `Table` from columns of Python values. A column may mix types."""
    row_count = len(next(iter(columns.values())))
    return _build_table(columns.items(), source_name, np.arange(1, row_count + 1), options)


def build_table_from_records(
    records: Sequence[Mapping[str, Any]], source_name: str, options: ReadOptions
) -> Table:
    """Builds a `Table` from one mapping per row. An absent key is a missing value."""
    if columns := _transpose_narrow_records(records):
        names = parse_header_names(list(records[0]), source_name)
        return build_table_from_columns(
            dict(zip(names, columns, strict=True)), source_name, options
        )
    key_orders = dict.fromkeys(map(tuple, records))
    keys = list(dict.fromkeys(chain.from_iterable(key_orders)))
    rows = (
        record.values() if len(key_orders) == 1 else map(record.get, keys) for record in records
    )
    return build_table_from_rows(keys, list(map(tuple, rows)), source_name, options)


def build_table_from_rows(
    keys: Sequence[str], rows: Sequence[tuple[Any, ...]], source_name: str, options: ReadOptions
) -> Table:
    """Builds a `Table` from tuples of Python values, each in the order of `keys`."""
    float_columns = _extract_float_columns(rows) if rows else {}
    columns = (
        (name, float_columns[index] if index in float_columns else [row[index] for row in rows])
        for index, name in enumerate(parse_header_names(keys, source_name))
    )
    # A single row gets line number 0, which messages omit.
    return _build_table(columns, source_name, np.arange(len(rows)) + (len(rows) > 1), options)


def convert_to_arrow_array(values: Any) -> pa.ChunkedArray:
    """Converts `values` to an Arrow array of their common type, or of strings if they have none."""
    cells = _convert_homogeneous(values)
    if cells is None:
        return pa.chunked_array([list(map(format_unambiguous_cell, values))], pa.string())
    return cells


def _build_table(
    columns: Iterable[tuple[str, Any]],
    source_name: str,
    line_numbers: np.ndarray,
    options: ReadOptions,
) -> Table:
    """Builds a `Table` from `(name, values)` pairs.

    A column of mixed types becomes strings. Its numbers are also stored as floats, so that each
    value is parsed as it would be in a column of its own type.
    """
    arrays, exact_numbers = {}, {}
    for name, values in columns:
        if type(values) is np.ndarray and values.dtype in _NUMERIC_DTYPES:
            arrays[name] = values
        elif (cells := _convert_homogeneous(values)) is not None:
            arrays[name] = cells
        else:
            arrays[name] = pa.chunked_array([list(map(format_cell_value, values))], pa.string())
            exact_numbers[name] = np.array(list(map(_convert_to_float, values)), float)
    return Table(
        LazyArrowColumns(arrays), [source_name], line_numbers, options, typed_values=exact_numbers
    )


def _extract_numeric_columns(frame: pd.DataFrame) -> dict[int, Any]:
    """Extracts the columns of each frequent numeric dtype in bulk, by column index.

    This avoids creating one Series per column, which dominates the time for a short, wide frame.
    """
    if frame.shape[1] < _MIN_BULK_COLUMN_COUNT or len(frame) > SMALL_TABLE_ROW_COUNT:
        return {}
    columns: dict[int, np.ndarray] = {}
    dtypes = frame.dtypes.tolist()
    for dtype in _NUMERIC_DTYPES.intersection(dtypes):
        indices = [index for index, column_dtype in enumerate(dtypes) if column_dtype is dtype]
        if len(indices) < _MIN_BULK_COLUMN_COUNT:
            continue
        # With few rows, converting the entire frame is faster than selecting its columns.
        if len(frame) <= _MAX_OBJECT_ARRAY_ROW_COUNT:
            matrix = frame.to_numpy(object)[:, indices].astype(dtype)
        else:
            matrix = frame.take(indices, axis=1).to_numpy()
        columns.update(zip(indices, matrix.T, strict=True))
    return columns


def _transpose_narrow_records(records: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Returns the columns of several records that all have the same few keys; otherwise none."""
    if len(records) < 2 or len(records[0]) >= _MIN_BULK_COLUMN_COUNT:
        return []
    with suppress(KeyError):
        if len(set(map(len, records))) == 1:
            return [list(map(itemgetter(key), records)) for key in records[0]]
    return []


def _extract_float_columns(rows: Sequence[tuple[Any, ...]]) -> dict[int, np.ndarray]:
    """Converts the columns whose first value is a float in bulk, by column index.

    Row-major traversal is three times as fast, because it follows the values' order in memory.
    The result is empty if the conversion to float64 would change any value.
    """
    indices = [index for index, value in enumerate(rows[0]) if type(value) is float]
    if len(indices) < 2:
        return {}
    values = list(chain.from_iterable(map(itemgetter(*indices), rows)))
    value_types = set(map(type, values))
    if not value_types <= {float, int, type(None)}:
        return {}
    if int in value_types and any(
        abs(value) > MAX_EXACT_INTEGER for value in values if type(value) is int
    ):
        return {}
    matrix = np.fromiter(values, np.float64, len(values)).reshape(len(rows), len(indices))
    return dict(zip(indices, matrix.T.copy(), strict=True))


def _convert_to_float(value: Any) -> float:
    """Returns `value` as a float: NaN if it is not a number, and infinity on overflow."""
    if not isinstance(value, _NUMBER_TYPES) or isinstance(value, np.timedelta64):
        return np.nan
    try:
        return float(value)
    except OverflowError:
        return np.inf


def _convert_homogeneous(values: Any) -> pa.ChunkedArray | None:
    """Converts `values` to a typed Arrow array. Returns None if they have no common type."""
    is_untyped = not hasattr(values, "dtype") or values.dtype == object
    if is_untyped and len(values) > 1 and not _has_common_type(values):
        return None
    try:
        cells = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, UnicodeError, TypeError:
        return None
    return normalize_array_layout(
        cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    )


def _has_common_type(values: Any) -> bool:
    """Returns whether Arrow can convert `values` without coercing any of them.

    Arrow would coerce `True` next to 0.5 to a number, and a datetime next to a date to a date.
    """
    value_types = set(map(type, values)) - _NULL_TYPES
    if len(value_types) > 1 and float in value_types and value_types != {int, float}:
        # pandas uses NaN for a missing value in a column of any type.
        value_types = {type(value) for value in values if not _is_nan(value)} - _NULL_TYPES
    if Decimal in value_types:
        return False  # Arrow would pad them all to the largest scale.
    if any(issubclass(value_type, datetime) for value_type in value_types):
        time_zones = {
            str(value.tzinfo)
            for value in values
            if isinstance(value, datetime) and value is not pd.NaT
        }
        if len(time_zones) > 1:
            return False  # Arrow would convert them all to the time zone of the first.
    return len(value_types) < 2 or value_types == {int, float}


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value
