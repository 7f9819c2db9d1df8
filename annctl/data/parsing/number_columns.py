"""Parses a table's number columns, resolving each one's decimal separator and unit."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import match_regex, to_primitive_array, to_seconds, to_string_array
from annctl.data.column_format import ColumnFormat, ParsedColumn
from annctl.data.parsing.conventions import choose_convention, sum_votes
from annctl.data.parsing.durations import DURATION_UNITS, parse_durations
from annctl.data.parsing.numbers import NumberParser, ParsedNumbers, mask_missing_markers
from annctl.data.parsing.typed_numbers import compute_column_ranges
from annctl.data.parsing.units import (
    PERCENT,
    compute_reference_magnitude,
    infer_unit,
    validate_units,
)
from annctl.data.quirks import CellQuirk
from annctl.data.table import SMALL_TABLE_ROW_COUNT, Table
from annctl.data.threads import map_columns
from annctl.errors import UserError

_DECIMAL_BY_FIELD_SEPARATOR = {",": ".", ";": ","}
_OPPOSITE_DECIMAL = {".": ",", ",": "."}
_DECIMAL_NAMES = {".": "point", ",": "comma"}


def parse_number_columns(
    table: Table, column_formats: Mapping[str, ColumnFormat], context_columns: Iterable[str] = ()
) -> dict[str, ParsedColumn]:
    """Parses the columns together, since one may provide evidence of another's decimal separator.

    `context_columns` provide evidence too, if they are numeric, but are not returned.
    """
    names = list(column_formats)
    parsers = map_columns(
        lambda name: _create_parser(table, name, column_formats[name]), names, len(table)
    )
    are_all_plain = not context_columns and all(
        parser.plain_values is not None for parser in parsers.values()
    )

    @cache
    def count_table_votes(training_decimal: str | None) -> Counter[str]:
        # Only columns with the same separator in training are evidence about each other.
        comparable_parsers = [
            parsers[name]
            for name in names
            if column_formats[name].decimal_separator in (training_decimal, None)
        ]
        quirks = tuple(
            {quirk for column_format in column_formats.values() for quirk in column_format.quirks}
        )
        context_parsers = [
            _create_parser(table, name, ColumnFormat("number", quirks=quirks))
            for name in context_columns
        ]
        comparable_parsers += [
            parser
            for parser in context_parsers
            if parser.plain_values is not None or _is_fully_numeric(parser)
        ]
        return sum_votes(parser.votes for parser in comparable_parsers)

    def parse_number_column(name: str) -> ParsedColumn:
        column_format = column_formats[name]
        count_votes = partial(count_table_votes, column_format.decimal_separator)
        if are_all_plain and _can_reuse_training_decimal(table, parsers[name], column_format):
            column_format = replace(column_format, is_locked=_has_fractions(parsers[name]))
        else:
            column_format = _resolve_decimal(table, name, parsers[name], column_format, count_votes)
        return _parse_and_validate(table, name, parsers[name], column_format)

    return map_columns(parse_number_column, names, len(table))


def _create_parser(table: Table, name: str, column_format: ColumnFormat) -> NumberParser:
    cells = to_primitive_array(table.columns[name])
    if name in table.typed_values:
        cells = pc.if_else(np.isnan(table.typed_values[name]), cells, None)
    parses_zero_dashes = CellQuirk.NO_ZERO_DASHES not in column_format.quirks
    return NumberParser(cells, table.options.missing, parses_zero_dashes)


def _is_fully_numeric(parser: NumberParser) -> bool:
    return any(not len(parser.parse(decimal).invalid_indices) for decimal in ".,")


def _has_fractions(parser: NumberParser) -> bool:
    assert parser.plain_values is not None
    return parser.is_text and bool(
        (np.modf(parser.plain_values[:SMALL_TABLE_ROW_COUNT])[0] > 0).any()
    )


def _can_reuse_training_decimal(
    table: Table, parser: NumberParser, column_format: ColumnFormat
) -> bool:
    """Returns whether a column of plain numbers can skip the vote at inference time."""
    assert parser.plain_values is not None
    return (
        table.options.is_inference
        and table.options.decimal is None
        and column_format.decimal_separator == "."
        and not column_format.is_locked
        and _infer_decimal_from_field_separator(table, column_format) != ","
        and not _resembles_grouped_thousands(table, parser.plain_values, None)
    )


def _resolve_decimal(
    table: Table,
    name: str,
    parser: NumberParser,
    column_format: ColumnFormat,
    count_table_votes: Callable[[], Counter[str]],
) -> ColumnFormat:
    """Returns `column_format` with the decimal separator that applies to this file."""
    options = table.options
    if not options.is_inference and column_format.field_separator is None:
        column_format = replace(column_format, field_separator=table.separator or "")
    if options.decimal:
        # Outside delimited text, 13.6 comes from a program or workbook, whatever the locale.
        is_machine_formatted = (
            options.decimal == ","
            and table.separator is None
            and list(parser.votes.counts) == ["."]
            and not parser.votes.ambiguous_count
        )
        return replace(
            column_format, decimal_separator="." if is_machine_formatted else options.decimal
        )
    if column_format.is_locked or (column_format.decimal_separator and not options.is_inference):
        return column_format
    votes = parser.votes
    if not votes.counts and not votes.ambiguous_count:
        if options.is_inference:
            return column_format
        # No cell depends on the decimal separator, but cells at inference time may.
        candidates = list(count_table_votes()) or (["."] if table.separator == "," else [])
        return replace(
            column_format, decimal_separator=candidates[0] if len(candidates) == 1 else None
        )
    fallback = _get_fallback_decimal(table, parser, column_format)
    likely_decimal = _infer_decimal_from_field_separator(table, column_format) or fallback
    decimal = choose_convention(
        votes, count_table_votes, options, column_format.decimal_separator, likely_decimal, fallback
    )
    if decimal is None:
        raise _make_ambiguous_decimal_error(table, name, parser)
    if not votes.counts and _resembles_grouped_thousands(
        table, parser.parse(decimal).values, parser.find_ambiguous_rows()
    ):
        raise _make_ambiguous_decimal_error(table, name, parser)
    return replace(column_format, decimal_separator=decimal, is_locked=options.is_inference)


def _infer_decimal_from_field_separator(table: Table, column_format: ColumnFormat) -> str | None:
    """Returns the decimal separator that the field separator implies, unless training showed it."""
    if column_format.decimal_separator and column_format.field_separator in (None, table.separator):
        return None
    return _DECIMAL_BY_FIELD_SEPARATOR.get(table.separator or "")


def _get_fallback_decimal(
    table: Table, parser: NumberParser, column_format: ColumnFormat
) -> str | None:
    """Returns the decimal separator to use if no cell votes, or None if it is ambiguous."""
    likely_decimal = _infer_decimal_from_field_separator(table, column_format)
    if column_format.decimal_separator:
        return (
            column_format.decimal_separator
            if likely_decimal in (None, column_format.decimal_separator)
            else None
        )
    currencies = set(parser.unit_masks) - {PERCENT}
    has_dollars_or_pounds = bool(currencies & {"$", "£"})
    cells = to_string_array(parser.cells)
    if parser.plain_values is None and match_regex(cells, ",").any():
        has_no_other_evidence = table.options.is_inference and not likely_decimal
        implies_point = has_dollars_or_pounds or likely_decimal == "." or has_no_other_evidence
        return "." if implies_point else None
    if likely_decimal == ",":
        return None
    if currencies:
        # Fuel costs $3.459, but $1.500 and $25.990 are pesos.
        is_fuel_price = (
            match_regex(cells, r"\.\d\d[1-9]").any() and not match_regex(cells, r"\d\d\.").any()
        )
        return "." if has_dollars_or_pounds and is_fuel_price else None
    # Spreadsheets export tab-separated text in every locale.
    tab_is_ambiguous = CellQuirk.TAB_IMPLIES_DECIMAL_POINT not in column_format.quirks
    return None if table.separator == "\t" and tab_is_ambiguous else "."


def _resembles_grouped_thousands(
    table: Table, values: np.ndarray, has_separator: np.ndarray | None
) -> bool:
    """Returns whether values parsed as decimals are likely thousands, like 1.500 next to 950.

    Args:
        table: The source table.
        values: The parsed values.
        has_separator: A mask of the rows written with a separator. If None, the rows with a
            fractional part are used.
    """
    if len(values) < 2 or table.options.has_independent_rows:
        return False
    magnitudes = np.abs(values[:SMALL_TABLE_ROW_COUNT])
    is_fractional = magnitudes > np.floor(magnitudes)
    is_separated = is_fractional if has_separator is None else has_separator[:SMALL_TABLE_ROW_COUNT]
    unseparated = magnitudes[(magnitudes > 0) & ~is_separated]
    if not is_fractional.any() or not len(unseparated) or unseparated.max() >= 1000:
        return False
    fractional = magnitudes[is_fractional]
    # A program that writes 5 for 5.000 also writes 1.25 for 1.250, in about one cell in ten.
    has_fixed_decimals = has_separator is not None and len(np.unique(fractional)) >= 50
    return bool(has_fixed_decimals or unseparated.max() >= max(100, 2 * np.median(fractional)))


def _parse_and_validate(
    table: Table, name: str, parser: NumberParser, column_format: ColumnFormat
) -> ParsedColumn:
    """Parses a column whose decimal separator is resolved, and validates its values and units."""
    if column_format.unit is None and CellQuirk.UNCHECKED_UNITS not in column_format.quirks:
        column_format = replace(column_format, unit=infer_unit(parser))
    numbers = _parse_numbers_or_durations(table, name, parser, column_format)
    if len(numbers.invalid_indices):
        raise _make_invalid_number_error(
            table, name, parser, column_format, numbers.invalid_indices
        )
    values = numbers.values
    if name in table.typed_values:
        typed_values = mask_missing_markers(table.typed_values[name], table.options.missing)
        values = np.where(np.isnan(typed_values), values, typed_values)
    [minimum], [maximum], has_infinity = compute_column_ranges([values])
    if has_infinity:
        hint = "Correct it, leave it empty, or add it to data.missing."
        raise table.make_cells_error(name, np.flatnonzero(np.isinf(values)), "is infinite.", hint)
    if CellQuirk.UNCHECKED_UNITS not in column_format.quirks:
        if column_format.reference_magnitude is None and not table.options.is_inference:
            column_format = replace(
                column_format, reference_magnitude=compute_reference_magnitude(values)
            )
        validate_units(table, name, parser.unit_masks, column_format, values)
    return ParsedColumn(column_format, values, minimum, maximum)


def _parse_numbers_or_durations(
    table: Table, name: str, parser: NumberParser, column_format: ColumnFormat
) -> ParsedNumbers:
    cells, is_duration = parser.cells, column_format.unit in DURATION_UNITS
    if is_duration and (pa.types.is_duration(cells.type) or pa.types.is_time(cells.type)):
        parser = NumberParser(pa.chunked_array([to_seconds(cells)]), parser.missing_markers)
    numbers = parser.parse(column_format.decimal_separator or ".")
    if not is_duration or not len(numbers.invalid_indices):
        return numbers
    is_unitless = np.abs(numbers.values) > 0
    if is_unitless.any() and not table.options.is_inference:
        problem = "has no unit, but the column's other cells are durations."
        raise table.make_cells_error(
            name, np.flatnonzero(is_unitless), problem, "Write it as 4:40:07."
        )
    assert column_format.unit is not None
    seconds = parse_durations(
        to_string_array(cells).take(numbers.invalid_indices), column_format.unit
    )
    values = numbers.values.copy()
    values[numbers.invalid_indices] = seconds
    return ParsedNumbers(values, numbers.invalid_indices[np.isnan(seconds)])


def _make_ambiguous_decimal_error(table: Table, name: str, parser: NumberParser) -> UserError:
    problem = "is ambiguous: its separator may be a decimal or a thousands separator."
    if table.options.has_independent_rows:
        hint = "Write it without a thousands separator or a third decimal, as 1500 or 1.5."
    elif table.options.is_inference:
        hint = (
            "Give the file's decimal separator as --decimal '.' or --decimal ','. "
            "For data.test or a DataFrame, set data.decimal or write the numbers as in training."
        )
    else:
        hint = 'Set data.decimal to the decimal separator, "." or ",".'
    return table.make_cell_error(name, int(parser.find_ambiguous_rows().argmax()), problem, hint)


def _make_invalid_number_error(
    table: Table,
    name: str,
    parser: NumberParser,
    column_format: ColumnFormat,
    invalid_indices: np.ndarray,
) -> UserError:
    decimal, options = column_format.decimal_separator or ".", table.options
    problem = "is not a number"
    if options.is_inference:
        hint = "Give a number, or leave it empty."
    else:
        hint = "Correct it, add it to data.missing, or list the column as 'onehot'."
    if column_format.unit in DURATION_UNITS:
        problem = "is not a duration such as 4:40:07"
    elif invalid_indices[0] not in parser.parse(_OPPOSITE_DECIMAL[decimal]).invalid_indices:
        source = "data.decimal declares" if options.decimal else "the column's other cells have"
        problem += f" with the decimal {_DECIMAL_NAMES[decimal]} that {source}"
        hint = f"Write it with a decimal {_DECIMAL_NAMES[decimal]}."
        if not options.has_independent_rows:
            action = "give --decimal" if options.is_inference else "set data.decimal to"
            opposite = _OPPOSITE_DECIMAL[decimal]
            hint += f" If the whole file is written like this cell, {action} '{opposite}'."
    return table.make_cells_error(name, invalid_indices, f"{problem}.", hint)
