"""Writes a table as an Excel workbook, without changing any value.

Every cell is written with an explicit type, so no text becomes a formula, a link or a number. A
column whose values Excel cannot represent is written as text.
"""

import datetime
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import to_primitive_array
from annctl.data.cell_strings import convert_to_cell_strings
from annctl.errors import UserError

MAX_ROW_COUNT = 1_048_575  # Below the header.
MAX_COLUMN_COUNT = 16_384
MAX_CELL_LENGTH = 32_767  # In UTF-16 code units.
_MAX_DIGIT_COUNT, _FLOAT64_DIGIT_COUNT = 15, 17
# Excel's calendar has a 29 February 1900, so earlier dates differ between applications.
_DATE_RANGE = datetime.datetime(1900, 3, 1), datetime.datetime(9999, 12, 31)
_PLAIN_NUMBER_PATTERN = r"^-?(0|[1-9]\d*)(\.\d+)?$"
_SUPPLEMENTARY_CHARACTER_PATTERN = r"[\x{10000}-\x{10FFFF}]"
_TEXT_FORMAT, _INTEGER_FORMAT, _DATE_FORMAT = "@", "0", "yyyy-mm-dd"
_COLUMN_WIDTH_RANGE = 10, 50
_BATCH_SIZE = 4096


class _SheetColumn(NamedTuple):
    cells: pa.ChunkedArray
    number_format: str = "General"


def is_workbook_path(path: Path | None) -> bool:
    """Returns whether `path` has the extension .xlsx, in any letter case."""
    return path is not None and path.suffix.lower() == ".xlsx"


def validate_sheet_limits(chunks: Iterable[pa.Table], path: Path) -> Iterator[pa.Table]:
    """Yields `chunks`, and raises `UserError` at the first that exceeds a worksheet's limits."""
    hint, row_count = "Use the extension .csv or .parquet.", 0
    for chunk in chunks:
        if chunk.num_columns > MAX_COLUMN_COUNT:
            problem = f"{chunk.num_columns:,} columns exceed Excel's {MAX_COLUMN_COUNT:,}"
            raise UserError(f"{path}: {problem}.", hint)
        if row_count + len(chunk) > MAX_ROW_COUNT:
            problem = f"there are more than the {MAX_ROW_COUNT:,} rows that an Excel sheet holds"
            raise UserError(f"{path}: {problem}.", hint)
        if (index := _find_long_cell(pa.chunked_array([chunk.column_names], pa.string()))) >= 0:
            problem = f"the name of column {index + 1} exceeds {MAX_CELL_LENGTH:,} characters"
            raise UserError(f"{path}: {problem}.", hint)
        for name, cells in zip(chunk.column_names, chunk.columns, strict=True):
            if not pa.types.is_primitive(cells.type) and (index := _find_long_cell(cells)) >= 0:
                location = f"'{name}' in row {row_count + index + 1:,}"
                problem = f"exceeds the {MAX_CELL_LENGTH:,} characters that an Excel cell holds"
                raise UserError(f"{path}: {location} {problem}.", hint)
        row_count += len(chunk)
        yield chunk


def write_workbook(table: pa.Table, path: Path, infer_types: bool) -> None:
    """Writes `table`, which has passed `validate_sheet_limits`, as the only sheet of `path`.

    Args:
        table: The rows to write.
        path: The output file.
        infer_types: Whether the string columns come from a format without types, such as CSV. A
            column then becomes numbers or dates if all its cells keep their value and digits.
    """
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    columns = [_convert_column(cells, infer_types) for cells in table.columns]
    workbook = Workbook(path, {"constant_memory": True, "use_zip64": True})
    sheet, header_format = workbook.add_worksheet(), workbook.add_format({"bold": True})
    sheet.freeze_panes(1, 0)
    for index, (name, column) in enumerate(zip(table.column_names, columns, strict=True)):
        cell_format = workbook.add_format({"num_format": column.number_format})
        sheet.set_column(index, index, _compute_width(name, column), cell_format)
        sheet.write_string(0, index, name, header_format)
    writers = [_select_cell_writer(sheet, column.cells.type) for column in columns]
    for start in range(0, len(table), _BATCH_SIZE):
        batch = [column.cells.slice(start, _BATCH_SIZE).to_pylist() for column in columns]
        for row_index, row in enumerate(zip(*batch, strict=True), start + 1):
            for index, value in enumerate(row):
                if value is not None and value != "":
                    writers[index](row_index, index, value)
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # The `OSError` that it wraps.


def _find_long_cell(cells: pa.ChunkedArray) -> int:
    """Returns the index of the first cell that is longer than Excel allows, or -1."""
    strings = convert_to_cell_strings(cells)
    if (pc.max(pc.binary_length(strings)).as_py() or 0) <= MAX_CELL_LENGTH:
        return -1
    surrogate_counts = pc.count_substring_regex(strings, _SUPPLEMENTARY_CHARACTER_PATTERN)
    lengths = pc.add(pc.utf8_length(strings), surrogate_counts)
    return pc.index(pc.greater(lengths, MAX_CELL_LENGTH), True).as_py()


def _convert_column(cells: pa.ChunkedArray, infer_types: bool) -> _SheetColumn:
    cells = to_primitive_array(cells)
    if pa.types.is_boolean(cells.type):
        return _SheetColumn(cells)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        if pc.all(pc.is_finite(cells), min_count=0).as_py():
            # Through its shortest decimal form, a float32 of 0.1 stays 0.1.
            return _SheetColumn(cells.cast(pa.string()).cast(pa.float64()))
    strings, converted = convert_to_cell_strings(cells), None
    if pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
        converted = _convert_plain_numbers(strings)
    elif pa.types.is_date(cells.type) or (pa.types.is_timestamp(cells.type) and not cells.type.tz):
        converted = _convert_times(cells)
    elif infer_types and pa.types.is_string(cells.type):
        present = pc.if_else(pc.equal(strings, ""), None, strings)
        converted = _convert_plain_numbers(present) or _convert_iso_dates(present)
    return converted or _SheetColumn(strings, _TEXT_FORMAT)


def _convert_plain_numbers(strings: pa.ChunkedArray) -> _SheetColumn | None:
    """Returns the strings as numbers, or None if Excel would drop a digit that matters."""
    if not _all_match(strings, _PLAIN_NUMBER_PATTERN):
        return None
    digits = pc.utf8_ltrim(pc.replace_substring(strings, ".", ""), "-0")
    digit_count, numbers = pc.max(pc.binary_length(digits)).as_py(), strings.cast(pa.float64())
    decimal_counts = pc.binary_length(pc.replace_substring_regex(strings, r"^[^.]*\.?", ""))
    min_decimal_count, max_decimal_count = pc.min_max(decimal_counts).as_py().values()
    if min_decimal_count == max_decimal_count:  # Integers, or fixed-point numbers such as prices.
        number_format = f"{_INTEGER_FORMAT}.{'0' * max_decimal_count}".rstrip(".")
        return _SheetColumn(numbers, number_format) if digit_count <= _MAX_DIGIT_COUNT else None
    # Beside 1.1, the trailing zero of 1.10 may be significant, as in a version number.
    has_trailing_zero = pc.any(pc.match_substring_regex(strings, r"\.\d+0$")).as_py()
    are_floats = (
        digit_count <= _FLOAT64_DIGIT_COUNT
        and pc.max(pc.abs(numbers)).as_py() < 10**_MAX_DIGIT_COUNT
    )
    return _SheetColumn(numbers) if are_floats and not has_trailing_zero else None


def _convert_iso_dates(strings: pa.ChunkedArray) -> _SheetColumn | None:
    try:
        return _convert_times(strings.cast(pa.date32()))
    except pa.ArrowInvalid:
        return None


def _convert_times(cells: pa.ChunkedArray) -> _SheetColumn | None:
    """Returns dates or naive timestamps, or None if they exceed Excel's range or precision."""
    try:
        times = cells.cast(pa.timestamp("ms"))
    except pa.ArrowInvalid:
        return None
    earliest, latest = (pa.scalar(bound, times.type) for bound in _DATE_RANGE)
    if pc.any(pc.or_(pc.less(times, earliest), pc.greater(times, latest))).as_py():
        return None
    for unit, number_format in (("day", _DATE_FORMAT), ("second", f"{_DATE_FORMAT} hh:mm:ss")):
        if pc.all(pc.equal(times, pc.floor_temporal(times, unit=unit)), min_count=0).as_py():
            return _SheetColumn(times, number_format)
    return _SheetColumn(times, f"{_DATE_FORMAT} hh:mm:ss.000")


def _all_match(strings: pa.ChunkedArray, pattern: str) -> bool:
    """Returns whether there is a non-null string, and all of them match `pattern`."""
    return bool(pc.all(pc.match_substring_regex(strings, pattern)).as_py())


def _select_cell_writer(sheet: Any, data_type: pa.DataType) -> Any:
    if pa.types.is_boolean(data_type):
        return sheet.write_boolean
    if pa.types.is_floating(data_type):
        return sheet.write_number
    return sheet.write_datetime if pa.types.is_timestamp(data_type) else sheet.write_string


def _compute_width(name: str, column: _SheetColumn) -> int:
    """Returns a width in characters. Excel shows a number or date that does not fit as ###."""
    content_width = len(column.number_format)
    if pa.types.is_string(column.cells.type):
        content_width = pc.max(pc.utf8_length(column.cells)).as_py() or 0
    elif pa.types.is_floating(column.cells.type):
        content_width += int(math.log10(pc.max(pc.abs(column.cells)).as_py() or 1)) + 1
    min_width, max_width = _COLUMN_WIDTH_RANGE
    return min(max(min_width, len(name), content_width), max_width) + 2
