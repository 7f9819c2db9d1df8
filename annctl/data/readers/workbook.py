"""Reads Excel and OpenDocument workbooks like their CSV export, but without rounding."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from annctl import limits
from annctl.data.arrow_types import format_unambiguous_cell
from annctl.data.layout.header import REMARK_ROW_REASON, find_header, find_header_index
from annctl.data.layout.non_data_rows import SourceChunk, find_non_data_rows
from annctl.data.readers.records import convert_to_arrow_array
from annctl.data.readers.sheet_formats import (
    PERCENT_PATTERN,
    CellPosition,
    SheetFormats,
    is_currency,
    parse_column_letters,
    read_sheet_formats,
)
from annctl.data.table import ReadOptions, Table
from annctl.errors import UserError, format_quoted_list, suggest_closest_option
from annctl.names import normalize_column_name

SheetCells = list[list[Any]]  # Cell values in row-major order.
CellRange = tuple[range, range]  # Row indices and column indices.

_NUMBER_TYPES = {int, float}
# These skip self-closing tags: cells that have only a style, and use no memory.
_NONEMPTY_CELL_COLUMN = re.compile(rb'<c r="([A-Z]+)\d+"[^>/]*>')
_LAST_NONEMPTY_CELL_ROW = re.compile(rb'.*<c r="[A-Z]+(\d+)"[^>/]*>', re.DOTALL)


def read_workbook(path: Path, source_name: str, options: ReadOptions) -> SourceChunk:
    """Reads the workbook's data sheet as a single chunk, with the non-data rows marked."""
    try:
        rows, top_left, formats = _read_sheet(path, source_name, options)
    except UserError:
        raise
    except (CalamineError, zipfile.BadZipFile, ParseError, KeyError, ValueError) as error:
        raise UserError(
            f"{source_name} is not a readable workbook ({error}).", "Save it again, or as CSV."
        ) from error
    _apply_number_formats(rows, top_left, formats, options.decimal)
    header = find_header(_convert_to_strings(rows[:100]), options, source_name)
    body = rows[header.data_start_index :]
    top_row, left_column = top_left
    body_start = top_row + header.data_start_index
    column_values = zip(*body, strict=True) if body else [()] * len(header.names)
    columns = {
        name: _build_column(values, options)
        for name, values in zip(header.names, column_values, strict=False)
    }
    line_numbers = body_start + 1 + np.arange(len(body))
    table = Table(
        columns,
        [source_name],
        line_numbers,
        options,
        base_directory=path.parent,
        excluded_row_counts=header.excluded_row_counts,
    )
    # Before merged cells are filled, because their empty cells identify totals and remarks.
    chunk = find_non_data_rows(table)
    merged_ranges = list(_clip_merged_ranges(body, (body_start, left_column), formats))
    unit_rows = header.get_unit_cells(range(top_row + 1, body_start + 1))
    chunk = _fill_merged_cells(chunk, body, header.names, merged_ranges)
    return replace(chunk, unit_rows=unit_rows)


def _read_sheet(
    path: Path, source_name: str, options: ReadOptions
) -> tuple[SheetCells, CellPosition, SheetFormats]:
    """Returns the data sheet's values, the position of its top-left value, and its formats."""
    _validate_workbook_size(path, source_name)
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    sheet_name = _choose_sheet(workbook, source_name, options)
    applies_formats = options.workbook_cells == "shown"
    loads_merged_cells = applies_formats and path.suffix.lower() != ".ods"
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=loads_merged_cells)
    formats = (
        read_sheet_formats(path, sheet_name, source_name) if applies_formats else SheetFormats()
    )
    if loads_merged_cells:
        formats.merged_ranges = sheet.merged_cell_ranges
    return sheet.to_python(), sheet.start or (0, 0), formats


def _apply_number_formats(
    rows: SheetCells, top_left: CellPosition, formats: SheetFormats, decimal: str | None
) -> None:
    """Replaces percentages, zero-padded codes and mixed currencies with their text, in place."""
    height, width = len(rows), len(rows[0]) if rows else 0
    numeric_rows = defaultdict(list)  # Row indices by (pattern, column index).
    currencies_by_column = defaultdict(set)
    for pattern, cells in formats.cells_by_pattern.items():
        for sheet_row, sheet_column in cells:
            row, column = sheet_row - top_left[0], sheet_column - top_left[1]
            if 0 <= row < height and 0 <= column < width and _is_numeric_cell(rows[row][column]):
                numeric_rows[pattern, column].append(row)
    for pattern, column in numeric_rows:
        if is_currency(pattern):
            currencies_by_column[column].add(pattern)
    for (pattern, column), row_indices in numeric_rows.items():
        if currencies_by_column[column] == {pattern}:
            continue  # A column's only currency adds no information to its values.
        for row in row_indices:
            rows[row][column] = _apply_pattern(rows[row][column], pattern, decimal)


def _apply_pattern(value: float, pattern: str, decimal: str | None) -> str | float:
    """Formats `value` with `pattern`. A zero-padded pattern applies only to integers >= 0."""
    if pattern == PERCENT_PATTERN:
        return _format_number(100 * value, decimal) + "%"
    if is_currency(pattern):
        return pattern + _format_number(value, decimal)
    if value < 0 or not float(value).is_integer():
        return value
    digits = str(int(value)).zfill(pattern.count("0"))
    if not pattern.strip("0"):
        return digits
    extra_digit_count = len(digits) - pattern.count("0")
    template = pattern.replace("%", "%%").replace("0", "%s")
    return template % (digits[: extra_digit_count + 1], *digits[extra_digit_count + 1 :])


def _clip_merged_ranges(
    body: SheetCells, top_left: CellPosition, formats: SheetFormats
) -> Iterator[CellRange]:
    """Yields the merged ranges that start within `body`, clipped to it and relative to it."""
    top, left = top_left
    for (first_row, first_column), (last_row, last_column) in formats.merged_ranges:
        rows = range(first_row - top, min(last_row - top + 1, len(body)))
        if rows and rows.start >= 0:
            columns = range(first_column - left, min(last_column - left + 1, len(body[0])))
            if columns and columns.start >= 0:
                yield rows, columns


def _fill_merged_cells(
    chunk: SourceChunk, body: SheetCells, names: list[str], merged_ranges: list[CellRange]
) -> SourceChunk:
    """Copies each merged range's value to all of its cells, in `body` and in the returned chunk.

    Text that spans every column is a section heading, and is marked as a remark instead.
    """
    table, rows_by_reason = chunk.table, dict(chunk.non_data_rows)
    non_data_rows = {row for rows in rows_by_reason.values() for row in rows.tolist()}
    heading_rows, modified_columns = [], set[int]()
    for rows, columns in merged_ranges:
        value = body[rows.start][columns.start]
        spans_all_columns = len(columns) >= len(table.columns) > 1
        if rows.start in non_data_rows and (spans_all_columns or len(rows) == 1):
            continue
        if spans_all_columns and isinstance(value, str):
            heading_rows.append(rows.start)
            continue
        for row in rows:
            body[row][columns.start : columns.stop] = [value] * len(columns)
        modified_columns.update(columns)
    if heading_rows:
        rows_by_reason[REMARK_ROW_REASON] = np.sort(
            [*rows_by_reason.get(REMARK_ROW_REASON, ()), *heading_rows]
        )
    rebuilt_columns = {
        name: _build_column([row[index] for row in body], table.options)
        for index, name in enumerate(names)
        if index in modified_columns and name in table.columns
    }
    return SourceChunk(replace(table, columns={**table.columns, **rebuilt_columns}), rows_by_reason)


def _build_column(cells: Sequence[Any], options: ReadOptions) -> pa.ChunkedArray:
    values: list[Any] = [None if cell == "" else cell for cell in cells]
    value_types = set(map(type, values)) - {type(None)}
    if len(value_types) < 2 or value_types == _NUMBER_TYPES:
        return convert_to_arrow_array(values)
    # Mixed types become text. A midnight timestamp is read as a date, and Arrow would then drop
    # the time from the other timestamps.
    if options.workbook_cells == "shown" and options.decimal == ",":
        values = [_format_number(cell, ",") if _is_numeric_cell(cell) else cell for cell in values]
    return convert_to_arrow_array(list(map(format_unambiguous_cell, values)))


def _is_numeric_cell(cell: Any) -> bool:
    return type(cell) in _NUMBER_TYPES


def _format_number(value: float, decimal: str | None) -> str:
    """Formats `value` with a spreadsheet's 15 significant digits and an unambiguous separator."""
    text = f"{value:.15g}"
    if text[-4:-3] == ".":  # Before exactly three digits, it could be a thousands separator.
        text = format_unambiguous_cell(float(text))
    return text.replace(".", decimal or ".")


def _convert_to_strings(rows: SheetCells) -> list[list[str]]:
    return [[format_unambiguous_cell(cell) for cell in row] for row in rows]


def _choose_sheet(workbook: CalamineWorkbook, source_name: str, options: ReadOptions) -> str:
    """Returns `data.sheet`, or else the only visible sheet with expected columns or any data."""
    if options.sheet:
        for name in workbook.sheet_names:
            if normalize_column_name(name) == normalize_column_name(options.sheet):
                return name
        if not options.is_inference:
            raise UserError(
                f"{source_name} has no sheet '{options.sheet}'.",
                suggest_closest_option(options.sheet, workbook.sheet_names),
            )
    sheets = workbook.sheets_metadata
    visible_sheets = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(visible_sheets) == 1:
        return visible_sheets[0]
    nonempty_sheets, matching_sheets = [], []
    for name in visible_sheets:
        leading_rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=50)
        if leading_rows:
            nonempty_sheets.append(name)
            _, match_count = find_header_index(
                _convert_to_strings(leading_rows), options.expected_columns
            )
            if match_count:
                matching_sheets.append(name)
    candidates = matching_sheets or nonempty_sheets or visible_sheets or workbook.sheet_names
    if len(candidates) > 1:
        setting = "--sheet or data.sheet" if options.is_inference else "data.sheet"
        raise UserError(
            f"{source_name} has data on several sheets: {format_quoted_list(candidates)}.",
            f"Choose one with {setting}.",
        )
    return candidates[0]


def _validate_workbook_size(path: Path, source_name: str) -> None:
    """Rejects a workbook that could exhaust memory.

    Calamine allocates a sheet's entire bounding box, so a single distant cell is enough.
    """
    if path.suffix.lower() == ".xls":
        return  # The format is limited to 65,536 rows and 256 columns.
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise UserError(f"{source_name} unzips to more than 1 GB.", "Save the sheet as CSV.")
        sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]
        if any(
            _count_spanned_cells(archive, sheet) > limits.MAX_WORKBOOK_CELLS for sheet in sheets
        ):
            raise UserError(
                f"{source_name} has a sheet that spans more than "
                f"{limits.MAX_WORKBOOK_CELLS:,} cells.",
                "Delete stray cells far from the table, or save the sheet as CSV.",
            )


def _count_spanned_cells(archive: zipfile.ZipFile, member: str) -> int:
    """Returns the area of the range from A1 to the last non-empty row and column."""
    row_count, column_letters = 0, set[bytes]()
    with archive.open(member) as sheet:
        while block := sheet.read(1 << 22):
            column_letters.update(_NONEMPTY_CELL_COLUMN.findall(block))
            if match := _LAST_NONEMPTY_CELL_ROW.match(block):
                row_count = max(row_count, int(match[1]))
    return row_count * (1 + max(map(parse_column_letters, column_letters), default=0))
