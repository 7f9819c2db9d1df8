"""Conversions from Arrow and Python types to the few types that the parsers handle."""

import datetime
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_COMMON_TYPE_IDS = {pa.string().id, pa.float64().id, pa.int64().id}
_THREE_DECIMALS_PATTERN = re.compile(r"-?\d+\.\d{3}")


def normalize_array_layout(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Casts the variants of string and binary arrays to one type each, ignoring the values."""
    data_type = cells.type
    if data_type.id in _COMMON_TYPE_IDS:
        return cells
    if pa.types.is_run_end_encoded(data_type):
        return normalize_array_layout(pc.run_end_decode(cells))
    if (
        pa.types.is_large_string(data_type)
        or pa.types.is_string_view(data_type)
        or pa.types.is_null(data_type)
    ):
        return cells.cast(pa.string())
    if pa.types.is_large_binary(data_type) or pa.types.is_binary_view(data_type):
        return cells.cast(pa.binary())
    if "string_view" in str(data_type):  # Arrow's `take` fails on Polars' lists of string views.
        return cells.cast(_replace_string_views(data_type))
    return cells


def _replace_string_views(data_type: pa.DataType) -> pa.DataType:
    """Returns `data_type` with `string` in place of every nested `string_view`."""
    if pa.types.is_struct(data_type):
        return pa.struct(
            [field.with_type(_replace_string_views(field.type)) for field in data_type]
        )
    if (
        pa.types.is_large_list(data_type)
        or pa.types.is_list(data_type)
        or pa.types.is_fixed_size_list(data_type)
    ):
        return pa.large_list(_replace_string_views(data_type.value_type))
    return pa.string() if pa.types.is_string_view(data_type) else data_type


def to_primitive_array(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts to a string, numeric, boolean or temporal type. Nested types are preserved."""
    data_type = cells.type
    if data_type.id in _COMMON_TYPE_IDS:
        return cells
    if pa.types.is_dictionary(data_type):
        arrays = [_decode_dictionary(chunk) for chunk in cells.chunks or [pa.array([], data_type)]]
        return pa.chunked_array(
            [chunk for array in arrays for chunk in array.chunks], arrays[0].type
        )
    if isinstance(data_type, pa.BaseExtensionType):
        return _unwrap_extension_type(cells)
    if pa.types.is_binary(data_type) or pa.types.is_fixed_size_binary(data_type):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.string())
        return _format_as_string_array(cells.to_pylist())
    if pa.types.is_interval(data_type):
        return _format_as_string_array(cells.to_pylist())
    if pa.types.is_decimal(data_type) and data_type.bit_width < 128:
        return cells.cast(pa.decimal128(data_type.precision, data_type.scale))
    if pa.types.is_float16(data_type):
        return cells.cast(pa.float32())
    return normalize_array_layout(cells)


def is_numeric_type(data_type: pa.DataType) -> bool:
    """Returns whether `data_type` is a floating-point, integer or decimal type."""
    return (
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_decimal(data_type)
    )


def is_nested_type(data_type: pa.DataType) -> bool:
    """Returns whether values of `data_type` are lists or objects."""
    if data_type.id in _COMMON_TYPE_IDS:
        return False
    if isinstance(data_type, pa.DictionaryType):
        return is_nested_type(data_type.value_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return not data_type.extension_name.startswith("pandas.") and is_nested_type(
            data_type.storage_type
        )
    return bool(pa.types.is_nested(data_type))


def is_flat_list_type(data_type: pa.DataType) -> bool:
    """Returns whether values of `data_type` are lists of scalars."""
    return hasattr(data_type, "value_field") and not is_nested_type(data_type.value_type)


def to_string_array(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts a column of any type to the strings that a CSV file would contain."""
    cells = to_primitive_array(cells)
    if pa.types.is_duration(cells.type):
        return _format_as_string_array(cells.to_pandas())
    if pa.types.is_nested(cells.type):
        return _format_as_string_array(cells.to_pylist())
    return cells.cast(pa.string())


def to_seconds(cells: pa.ChunkedArray) -> np.ndarray:
    """Converts timestamps, durations or times of day to seconds, with NaN for missing values."""
    if not cells.null_count and pa.types.is_timestamp(cells.type):  # Needs no copy or cast.
        return cells.to_numpy().view(np.int64) / _TICKS_PER_SECOND[cells.type.unit]
    ticks = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return ticks.cast(pa.float64(), safe=False).to_numpy() / _TICKS_PER_SECOND[cells.type.unit]


def factorize_strings(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct strings, trimmed, and each row's index into them. Null becomes ""."""
    encoded = cells.fill_null("").combine_chunks().dictionary_encode()
    return pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()


def match_regex(strings: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Returns a boolean mask of the strings that contain a match of the RE2 `pattern`."""
    return pc.match_substring_regex(strings, pattern).to_numpy(zero_copy_only=False)


def apply_regex_rules(strings: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    """Applies each (RE2 pattern, replacement) pair of `rules` to the strings, in order."""
    for pattern, replacement in rules:
        if match_regex(strings, pattern).any():  # Matching is much faster than replacing.
            strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def format_cell_value(value: Any) -> str:
    """Formats a Python value as cell text. A missing value gives an empty string."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(float(value))
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return value.decode()
        return f"0x{value.hex()}"
    return str(value)


def format_unambiguous_cell(value: Any) -> str:
    """Formats a Python value as cell text that the parsers can read in only one way.

    For example, 1.234 becomes `1.2340`, whose point cannot be a thousands separator.
    """
    text = format_cell_value(value)
    if isinstance(value, float) and _THREE_DECIMALS_PATTERN.fullmatch(text):
        return text + "0"
    if isinstance(value, datetime.datetime):
        return text.replace(" ", "T")
    return text


def _format_as_string_array(values: Any) -> pa.ChunkedArray:
    return pa.chunked_array([[format_cell_value(value) or None for value in values]], pa.string())


def _decode_dictionary(chunk: pa.DictionaryArray) -> pa.ChunkedArray:
    return to_primitive_array(pa.chunked_array([chunk.dictionary])).take(chunk.indices)


def _unwrap_extension_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    name = cells.type.extension_name
    if name in ("arrow.uuid", "arrow.bool8"):
        return _format_as_string_array(cells.to_pylist())
    if name.startswith("pandas."):  # Periods and intervals.
        return _format_as_string_array(cells.to_pandas())
    storage = [chunk.storage for chunk in cells.chunks]
    return to_primitive_array(pa.chunked_array(storage, cells.type.storage_type))
