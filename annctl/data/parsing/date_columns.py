"""Parses a table's date columns, resolving each one's day/month order and two-digit years."""

import datetime
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from annctl.data.arrow_types import to_primitive_array, to_seconds
from annctl.data.column_format import ColumnFormat, ParsedColumn
from annctl.data.parsing.calendar_dates import (
    DOTTED_SHAPE,
    TIME_ONLY_SHAPE,
    are_month_day_pairs,
    infer_max_year,
    may_be_year_first,
)
from annctl.data.parsing.conventions import choose_convention, sum_votes
from annctl.data.parsing.dates import DateParser, parse_unambiguous_dates
from annctl.data.parsing.utc_offsets import compute_unambiguous_offsets
from annctl.data.quirks import CellQuirk
from annctl.data.table import ReadOptions, Table
from annctl.data.threads import map_columns
from annctl.errors import UserError

_ISO_SHAPE = "Y n n"
_EXAMPLE_FORMATS_BY_DAY_FIRST = {True: "'%d/%m/%Y'", False: "'%m/%d/%Y'"}


def parse_date_columns(
    table: Table, column_formats: Mapping[str, ColumnFormat]
) -> dict[str, ParsedColumn]:
    """Parses the columns together, since one may provide evidence of another's day/month order."""
    parsers = map_columns(
        lambda name: _parse_or_create_parser(table, name, column_formats[name]),
        column_formats,
        len(table),
    )

    def count_table_votes(training_order: bool | None) -> Counter[bool]:
        comparable_parsers = [
            candidate
            for name, candidate in parsers.items()
            if column_formats[name].day_first in (training_order, None)
        ]
        return sum_votes(
            candidate.votes for candidate in comparable_parsers if isinstance(candidate, DateParser)
        )

    def parse_date_column(name: str) -> ParsedColumn:
        parser, column_format = parsers[name], column_formats[name]
        if isinstance(parser, ParsedColumn):
            return parser
        if _needs_shape_inference(column_format):
            column_format = infer_date_format(parser, column_format)
            _validate_year_position(table, name, parser)
        count_votes = partial(count_table_votes, column_format.day_first)
        column_format = _resolve_day_month_order(table, name, parser, column_format, count_votes)
        seconds, invalid_indices = parser.parse(column_format)
        if len(invalid_indices):
            raise _make_invalid_date_error(table, name, parser, column_format, invalid_indices)
        return ParsedColumn(
            column_format, seconds, utc_offsets=parser.parse_utc_offsets(column_format)
        )

    return map_columns(parse_date_column, column_formats, len(table))


def infer_date_format(parser: DateParser, column_format: ColumnFormat) -> ColumnFormat:
    """Returns `column_format` with the date shape and two-digit-year limit of a training column."""
    years = {tokens.get_fields(False).get("y", "") for tokens in parser.date_tokens}
    shape = "?" if are_month_day_pairs(parser.date_tokens) else parser.dominant_shape
    return replace(column_format, date_shape=shape, max_year=infer_max_year(years))


def _needs_shape_inference(column_format: ColumnFormat) -> bool:
    return (
        column_format.date_shape is None
        and CellQuirk.UNCHECKED_DATE_SHAPE not in column_format.quirks
    )


def _parse_or_create_parser(
    table: Table, name: str, column_format: ColumnFormat
) -> ParsedColumn | DateParser:
    """Returns the parsed column if its format is unambiguous, and otherwise a `DateParser`."""
    cells, options = to_primitive_array(table.columns[name]), table.options
    is_time_of_day = pa.types.is_time(cells.type)
    if is_time_of_day and column_format.date_shape not in (None, TIME_ONLY_SHAPE):
        return DateParser(cells, options.missing, options.date_format)
    if pa.types.is_duration(cells.type) and CellQuirk.INTEGER_DURATIONS in column_format.quirks:
        cells = cells.cast(pa.int64())
    if pa.types.is_duration(cells.type) and column_format.date_shape in (None, TIME_ONLY_SHAPE):
        is_time_of_day, seconds = True, to_seconds(cells)
    elif (unambiguous_seconds := parse_unambiguous_dates(cells, options.date_format)) is not None:
        seconds = unambiguous_seconds
    else:
        return DateParser(cells, options.missing, options.date_format)
    masks_timestamps = CellQuirk.UNMASKED_TIMESTAMPS not in column_format.quirks
    if options.missing and (masks_timestamps or not pa.types.is_timestamp(cells.type)):
        seconds = np.where(
            np.isin(seconds, _parse_missing_markers(options.missing)), np.nan, seconds
        )
    if _needs_shape_inference(column_format):
        valid_seconds = seconds[~np.isnan(seconds)]
        time_range = np.array(
            [valid_seconds.min(), valid_seconds.max()] if len(valid_seconds) else [],
            "datetime64[s]",
        )
        max_year = infer_max_year(time_range.astype("datetime64[Y]").astype(str).tolist())
        shape = TIME_ONLY_SHAPE if is_time_of_day else _ISO_SHAPE
        column_format = replace(column_format, date_shape=shape, max_year=max_year)
    return ParsedColumn(column_format, seconds, utc_offsets=compute_unambiguous_offsets(cells))


def _parse_missing_markers(missing_markers: Sequence[str]) -> list[float]:
    """Returns the Unix seconds of the ISO 8601 dates in `data.missing`."""
    seconds = []
    for marker in missing_markers:
        with suppress(ValueError):
            timestamp = datetime.datetime.fromisoformat(marker.strip())
            seconds.append(timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC).timestamp())
    return seconds


def _validate_year_position(table: Table, name: str, parser: DateParser) -> None:
    """Rejects a column whose two-digit year may be first or last, unless a format is declared."""
    if not table.options.date_format and may_be_year_first(parser.date_tokens):
        hint = "Set data.date_format, such as '%y/%m/%d' or '%d/%m/%y'."
        raise table.make_cell_error(name, 0, "could have the year first or last.", hint)


def _resolve_day_month_order(
    table: Table,
    name: str,
    parser: DateParser,
    column_format: ColumnFormat,
    count_table_votes: Callable[[], Counter[bool]],
) -> ColumnFormat:
    """Returns `column_format` with the `day_first` that applies to this file."""
    options, votes, training_order = table.options, parser.votes, column_format.day_first
    if (declared_order := _get_declared_day_first(options)) is not None:
        return replace(column_format, day_first=declared_order)
    if column_format.is_locked or (training_order is not None and not options.is_inference):
        return column_format
    if not votes.counts and not votes.ambiguous_count:
        return column_format
    likely_order, fallback = None, training_order
    # No country writes the month first with dots.
    if parser.dominant_shape == DOTTED_SHAPE and (
        training_order is None or column_format.date_shape not in (None, DOTTED_SHAPE)
    ):
        likely_order = None if options.has_independent_rows and training_order is False else True
        fallback = None if training_order is False else True
    day_first = choose_convention(
        votes, count_table_votes, options, training_order, likely_order, fallback
    )
    if day_first is None and not _is_resolved_by_date_format(parser, column_format, options):
        hint = _make_date_format_hint(options, " or ".join(_EXAMPLE_FORMATS_BY_DAY_FIRST.values()))
        problem = "could have the day or the month first."
        raise table.make_cell_error(name, parser.find_first_ambiguous_row(), problem, hint)
    return replace(column_format, day_first=day_first, is_locked=options.is_inference)


def _get_declared_day_first(options: ReadOptions) -> bool | None:
    """Returns whether `data.date_format` has the day before the month; None if unstated."""
    date_format = options.date_format or ""
    if "%d" not in date_format or "%m" not in date_format or date_format.lower().startswith("%y"):
        return None
    return date_format.index("%d") < date_format.index("%m")


def _is_resolved_by_date_format(
    parser: DateParser, column_format: ColumnFormat, options: ReadOptions
) -> bool:
    """Returns whether `data.date_format` parses every cell that depends on the day/month order."""
    if not options.date_format:
        return False
    day_first_seconds, month_first_seconds = (
        parser.parse(replace(column_format, day_first=day_first))[0] for day_first in (True, False)
    )
    return np.array_equal(day_first_seconds, month_first_seconds, equal_nan=True)


def _make_date_format_hint(options: ReadOptions, example_formats: str) -> str:
    if options.has_independent_rows:
        return "Write it as 2020-12-31."
    action = "give --date-format" if options.is_inference else "set data.date_format"
    return f"Write it as 2020-12-31, or {action}, such as {example_formats}."


def _make_invalid_date_error(
    table: Table,
    name: str,
    parser: DateParser,
    column_format: ColumnFormat,
    invalid_indices: np.ndarray,
) -> UserError:
    options, row_index = table.options, int(invalid_indices[0])
    if parser.find_unknown_zones(column_format)[row_index]:
        example_formats = "'%Y-%m-%d %H:%M IST' with the zone spelled out, or %Z for Asia/Tokyo"
        hint = f"Write the zone as +02:00. {_make_date_format_hint(options, example_formats)}"
        return table.make_cells_error(
            name, invalid_indices, "has a time zone that is unknown or ambiguous.", hint
        )
    swapped_format = replace(column_format, day_first=not column_format.day_first)
    if row_index not in parser.parse(swapped_format)[1]:
        first_field = "day" if column_format.day_first else "month"
        source = "data.date_format declares" if options.date_format else "in the other cells"
        hint = _make_date_format_hint(
            options, _EXAMPLE_FORMATS_BY_DAY_FIRST[not column_format.day_first]
        )
        return table.make_cells_error(
            name, invalid_indices, f"is not a date with the {first_field} first, as {source}.", hint
        )
    hint = _make_date_format_hint(options, "'%d/%m/%Y', '%m/%y' or '%b-%y'")
    if not options.is_inference:
        hint += " If it means 'missing', add it to data.missing."
    return table.make_cells_error(
        name, invalid_indices, "is not a date in this column's format.", hint
    )
