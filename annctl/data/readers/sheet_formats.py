"""Reads the number formats of a sheet's cells, which Calamine does not expose."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from annctl.errors import UserError

CellPosition = tuple[int, int]  # Zero-based row index and column index.

PERCENT_PATTERN = "0%"
# The parts of a format code that are not placeholders: quoted text, escapes, padding and brackets.
_LITERAL = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]')
_BUILT_IN_FORMATS = {"9": PERCENT_PATTERN, "10": PERCENT_PATTERN}
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetFormats:
    """The formatting that changes the meaning of a sheet's values.

    Attributes:
        cells_by_pattern: Cell positions for each pattern that `parse_format_code` returns.
        merged_ranges: The first and last cell of each merged range. This module sets it only for
            `.ods` files; Calamine provides it for the other formats.
    """

    cells_by_pattern: dict[str, list[CellPosition]] = field(
        default_factory=lambda: defaultdict(list)
    )
    merged_ranges: list[tuple[CellPosition, CellPosition]] = field(default_factory=list)


def read_sheet_formats(path: Path, sheet_name: str, source_name: str) -> SheetFormats:
    """Reads the formats of one sheet of an `.xls`, `.ods`, `.xlsx` or `.xlsm` file."""
    suffix = path.suffix.lower()
    if suffix == ".xls":
        return _read_xls_formats(path, sheet_name)
    with zipfile.ZipFile(path) as archive:
        if suffix == ".ods":
            return _read_ods_formats(archive, sheet_name)
        return _read_xlsx_formats(archive, sheet_name, source_name)


def parse_format_code(format_code: str) -> str | None:
    """Reduces a number format code to the part that changes a value's meaning.

    Returns:
        `PERCENT_PATTERN`, a currency symbol, a zero-padded pattern such as `000-00`, or None for
        any other format.
    """
    positive_section = format_code.partition(";")[0]
    placeholders = _LITERAL.sub("", positive_section).strip()
    if "%" in placeholders:
        return PERCENT_PATTERN
    visible_text = re.sub(
        r'\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]', r"\1", positive_section
    ).strip()
    if currency_symbol := re.search(r"[$£¥€₹₩₽₺₪฿]", visible_text):
        return currency_symbol[0]
    is_zero_padded = re.fullmatch(r"0[0 ()/-]*0", placeholders)
    has_no_literal_zero = placeholders.count("0") == visible_text.count("0")
    return visible_text if is_zero_padded and has_no_literal_zero else None


def is_currency(pattern: str) -> bool:
    """Returns whether a result of `parse_format_code` is a currency symbol."""
    return "0" not in pattern


def parse_column_letters(letters: bytes) -> int:
    """Converts column letters such as `AB` to a zero-based index."""
    return sum((code - 64) * 26**exponent for exponent, code in enumerate(reversed(letters))) - 1


def _read_xlsx_formats(archive: zipfile.ZipFile, sheet_name: str, source_name: str) -> SheetFormats:
    formats = SheetFormats()
    pattern_by_style = _read_xlsx_patterns(archive)
    if not pattern_by_style:
        return formats
    column_indices: dict[bytes, int] = {}
    with archive.open(_find_xlsx_sheet_member(archive, sheet_name)) as stream:
        remainder = b""
        while block := stream.read(1 << 22):
            xml, _, remainder = (remainder + block).rpartition(b">")
            for letters, row_number, style in _find_styled_cells(xml, b"|".join(pattern_by_style)):
                if letters not in column_indices:
                    column_indices[letters] = parse_column_letters(letters)
                if row_number:
                    position = (int(row_number) - 1, column_indices[letters])
                    formats.cells_by_pattern[pattern_by_style[style]].append(position)
    if b"" in column_indices:
        raise UserError(
            f"{source_name} has percentage, currency or zero-padded cells with no cell reference.",
            "Open it in a spreadsheet application and save it again, or as CSV.",
        )
    return formats


def _find_styled_cells(xml: bytes, style_ids: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Returns `(column letters, row number, style ID)` of each cell with one of `style_ids`.

    An XML parser would call into Python for every cell, and take longer than reading the sheet.

    Args:
        xml: A fragment of a worksheet that does not split a tag.
        style_ids: Style IDs joined by `|`.
    """
    style_attribute = rb"""s=["'](%b)["']""" % style_ids
    # Fast path: the attributes are in the order in which Excel writes them.
    cells = re.findall(rb'<c r="([A-Z]+)(\d+)" ' + style_attribute, xml)
    if len(cells) == len(re.findall(style_attribute, xml)):
        return cells
    any_cell_tag = rb"""<(?:\w+:)?c(?=\s)(?=(?:[^>]*?\sr=["']([A-Z]+)(\d+))?)[^>]*?\s"""
    return re.findall(any_cell_tag + style_attribute, xml)


def _read_xlsx_patterns(archive: zipfile.ZipFile) -> dict[bytes, str]:
    """Returns the pattern of each cell style that has one, by style ID."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    format_codes = _BUILT_IN_FORMATS | {
        entry.get("numFmtId", ""): entry.get("formatCode", "")
        for entry in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    patterns = {
        b"%d" % style_id: pattern
        for style_id, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if (pattern := parse_format_code(format_codes.get(style.get("numFmtId", ""), "")))
    }
    # A workbook's only currency is ignored, because no column can then mix currencies.
    currencies = set(filter(is_currency, patterns.values()))
    return {style: pattern for style, pattern in patterns.items() if {pattern} != currencies}


def _find_xlsx_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    """Returns the path of a sheet's XML file within the archive."""
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheets = {entry.get("name"): entry for entry in workbook.iterfind("{*}sheets/{*}sheet")}
    relationship_id = next(
        value for key, value in sheets[sheet_name].items() if key.endswith("}id")
    )
    targets = {entry.get("Id"): entry.get("Target", "") for entry in relationships}
    return str(PurePosixPath("/xl", targets[relationship_id])).lstrip("/")


def _read_xls_formats(path: Path, sheet_name: str) -> SheetFormats:
    import xlrd

    formats = SheetFormats()
    try:
        with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, on_demand=True) as book:
            format_codes = [book.format_map[style.format_key].format_str for style in book.xf_list]
            patterns = [parse_format_code(code or "") for code in format_codes]
            rows = book.sheet_by_name(sheet_name).get_rows() if any(patterns) else ()
            for row_index, cells in enumerate(rows):
                for column_index, cell in enumerate(cells):
                    if cell.ctype == xlrd.XL_CELL_NUMBER and (pattern := patterns[cell.xf_index]):
                        formats.cells_by_pattern[pattern].append((row_index, column_index))
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError) as error:
        raise ValueError(error) from error
    return formats


def _read_ods_formats(archive: zipfile.ZipFile, sheet_name: str) -> SheetFormats:
    """Infers the formats from each cell's value type and displayed text, which ODS stores."""
    formats, row_index, is_in_sheet = SheetFormats(), 0, False
    content = archive.read("content.xml")
    if not re.search(rb'value-type="(percentage|currency)|-spanned="|<text:p>0\d', content):
        return formats
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if element.tag == f"{_ODS_TABLE}table":
            is_in_sheet = event == "start" and element.get(f"{_ODS_TABLE}name") == sheet_name
        elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
            if is_in_sheet:
                rows = range(row_index, row_index + _get_ods_count(element, "rows-repeated"))
                _add_ods_row(formats, element, rows)
                row_index = rows.stop
            element.clear()
    return formats


def _add_ods_row(formats: SheetFormats, row_element: ElementTree.Element, rows: range) -> None:
    """Adds the patterns and merged ranges of `row_element`, which is repeated over `rows`."""
    column_index = 0
    for cell in row_element:
        columns = range(column_index, column_index + _get_ods_count(cell, "columns-repeated"))
        if pattern := _infer_ods_pattern(cell):
            formats.cells_by_pattern[pattern] += product(rows, columns)
        height = _get_ods_count(cell, "rows-spanned")
        width = _get_ods_count(cell, "columns-spanned")
        if height * width > 1:
            last_cell = (rows.start + height - 1, column_index + width - 1)
            formats.merged_ranges.append(((rows.start, column_index), last_cell))
        column_index = columns.stop


def _infer_ods_pattern(cell: ElementTree.Element) -> str | None:
    value_type = cell.get(_ODS_VALUE_TYPE)
    if value_type == "percentage":
        return PERCENT_PATTERN
    if value_type not in ("float", "currency") or not len(cell):
        return None
    text = cell[-1].text or ""
    if value_type == "currency" or not text.isdigit() or text.startswith("0"):
        return parse_format_code(re.sub(r"\d", "0", text.replace("%", "")))
    return None


def _get_ods_count(element: ElementTree.Element, name: str) -> int:
    """Returns the attribute `table:number-<name>`, which defaults to 1."""
    return int(element.get(f"{_ODS_TABLE}number-{name}", 1))
