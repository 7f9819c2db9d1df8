"""Parses a series or a time that is spread over several columns, or is a numbered period."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from annctl.data.arrow_types import to_primitive_array
from annctl.data.categorical_array import CategoricalArray, parse_categories
from annctl.data.column_format import ColumnFormat, ParsedColumn
from annctl.data.frequency import DAY, HOUR, MINUTE
from annctl.data.key_format import KeyFormat
from annctl.data.parsing.calendar_dates import MONTH_NUMBERS
from annctl.data.parsing.date_columns import parse_date_columns
from annctl.data.table import Table

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_SECONDS_BY_FIELD = {"hour": HOUR, "minute": MINUTE}
_MAX_TWO_DIGIT_YEAR = 2068
# `2011`, `FY2011`, `FY11`, or the fiscal year `2011/12`, which is numbered by its first year.
YEAR_PATTERN = re.compile(r"(\D*)(\d{4}|\d\d)(?:( ?[-/–] ?)(\d{4}|\d\d))?")
NUMBER_PATTERN = re.compile(r"(\D*)(\d{1,3})(\D*)")
YEAR_AND_PERIOD_PATTERN = re.compile(r"(\D*)(\d{4})(\D*)(\d{1,3})")
COMPACT_TIME_PATTERN = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)?")
_ESCAPED_PATTERN, _PART_PATTERN = re.compile(r"[|\\]"), re.compile(r"((?:\\.|[^|\\])+)", re.DOTALL)


def parse_key_column(table: Table, column_format: ColumnFormat) -> ParsedColumn:
    """Parses the columns of `column_format.key_format` into one."""
    key_format = column_format.key_format
    assert key_format
    names = list(table.require_columns(key_format.columns).values())
    if not key_format.fields:
        parts = [parse_key_part(table, name) for name in names]
        return ParsedColumn(column_format, _join_categories(parts))
    if key_format.fields[0] == "date":
        dates = parse_date_columns(table, {names[0]: column_format})[names[0]]
        column_format, seconds = dates.column_format, dates.values
        fields = dict(zip(key_format.fields[1:], names[1:], strict=True))
        numbers = {field: parse_field(table, name, field) for field, name in fields.items()}
    else:
        numbers = parse_fields(table, names, key_format.fields)
        seconds = _compute_start_seconds(table, names[-1], key_format, numbers)
    if "hour" in numbers:
        numbers["hour"] = numbers["hour"] - key_format.first_number
    for field in numbers.keys() & {"time", *_SECONDS_BY_FIELD}:
        time_of_day = numbers[field] * _SECONDS_BY_FIELD.get(field, 1)
        if (is_invalid := (time_of_day < 0) | (time_of_day > DAY)).any():
            problem = f"is not a valid {field}."
            raise table.make_cell_error(names[-1], is_invalid.argmax(), problem, "Correct it.")
        seconds = seconds + time_of_day
    return ParsedColumn(column_format, seconds)


def parse_key_part(table: Table, name: str) -> CategoricalArray:
    """Parses one column of a key as categories."""
    return parse_categories(to_primitive_array(table.columns[name]), table.options.missing)


def parse_fields(
    table: Table, names: Sequence[str], fields: Sequence[str]
) -> dict[str, np.ndarray]:
    """Returns each field's number in each row. One column may hold all of `fields`."""
    if len(names) == len(fields):
        pairs = zip(names, fields, strict=True)
        return {field: parse_field(table, name, field) for name, field in pairs}
    cells = parse_key_part(table, names[0])
    pattern = YEAR_AND_PERIOD_PATTERN if len(fields) == 2 else COMPACT_TIME_PATTERN
    numbers = np.full((len(cells.keys) + 1, len(fields)), np.nan)
    for index, key in enumerate(cells.keys):
        match = pattern.fullmatch(key)
        groups = [group for group in match.groups("") if group.isdigit()] if match else []
        if len(groups) != len(fields):
            raise _make_field_error(table, names[0], cells, index, " and ".join(fields))
        numbers[index] = list(map(int, groups))
    return dict(zip(fields, numbers[cells.codes].T, strict=True))


def parse_field(table: Table, name: str, field: str) -> np.ndarray:
    """Returns the number in each cell of a column, or for "time" its seconds; NaN if missing."""
    if field == "time":
        return parse_date_columns(table, {name: ColumnFormat("date")})[name].values
    cells = parse_key_part(table, name)
    numbers = [parse_year(key) if field == "year" else parse_period(key) for key in cells.keys]
    if None in numbers:
        raise _make_field_error(table, name, cells, numbers.index(None), field)
    return np.array([*numbers, np.nan], float)[cells.codes]


def parse_year(text: str) -> int | None:
    """Returns the year, or the first year of a span of two; None for any other text."""
    if not (match := YEAR_PATTERN.fullmatch(text)):
        return None
    year = int(match[2])
    if len(match[2]) == 2:
        year = _MAX_TWO_DIGIT_YEAR - (_MAX_TWO_DIGIT_YEAR - year) % 100
    is_valid = not match[4] or int(match[4]) == (year + 1) % 10 ** len(match[4])
    return year if is_valid and 1 < year < 9999 else None


def parse_period(text: str) -> int | None:
    """Returns the number in `3`, `Q3`, `P03` or `March`; None for any other text."""
    match = NUMBER_PATTERN.fullmatch(text)
    return int(match[2]) if match else MONTH_NUMBERS.get(text.lower().rstrip("."))


def join_series_name(parts: Sequence[str]) -> str:
    """Joins the values of several group columns with `|`, escaping any within them."""
    return "|".join(_ESCAPED_PATTERN.sub(r"\\\g<0>", part) for part in parts)


def split_series_name(name: str) -> list[str]:
    """Inverts `join_series_name`."""
    if "\\" not in name:
        return name.split("|")
    return [re.sub(r"\\(.)", r"\1", part) for part in _PART_PATTERN.findall(name)]


def _join_categories(parts: list[CategoricalArray]) -> CategoricalArray:
    """Returns one category for each combination. A row with any missing part is missing."""
    codes = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        codes, _ = pd.factorize(codes * (len(part.keys) + 1) + part.codes)
    rows = np.zeros(codes.max(initial=-1) + 1, int)
    rows[codes] = np.arange(len(codes))
    is_complete = np.all([part.codes[rows] >= 0 for part in parts], axis=0)
    rows, new_codes = rows[is_complete], np.where(is_complete, is_complete.cumsum() - 1, -1)

    def join(labels_by_part: list[list[str]]) -> list[str]:
        columns = (
            np.array([join_series_name([label]) for label in labels], object)[part.codes[rows]]
            for part, labels in zip(parts, labels_by_part, strict=True)
        )
        return list(map("|".join, zip(*columns, strict=True)))

    keys, names = join([part.keys for part in parts]), join([part.names for part in parts])
    return CategoricalArray(new_codes[codes], keys, names)


def _compute_start_seconds(
    table: Table, name: str, key_format: KeyFormat, numbers: dict[str, np.ndarray]
) -> np.ndarray:
    """Returns the time at which each row's year, period or day starts; NaN if a part is missing."""
    parts = [numbers[field] for field in ("year", "period", "month", "day") if field in numbers]
    codes, distinct = pd.factorize(
        sum(part * 1000**index for index, part in enumerate(parts[::-1]))
    )
    rows = np.zeros(len(distinct), int)
    rows[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    seconds = np.full(len(distinct) + 1, np.nan)
    for index, row in enumerate(rows):
        row_numbers = [int(part[row]) for part in parts]
        try:
            start = (
                date(*row_numbers) if len(parts) == 3 else key_format.get_period_start(*row_numbers)
            )
        except ValueError as error:
            problem = (
                f"is not a valid {'day' if len(parts) == 3 else 'period'} of {row_numbers[0]}."
            )
            raise table.make_cell_error(
                name, row, problem, "Correct it, or remove the row."
            ) from error
        seconds[index] = (start.toordinal() - _EPOCH_ORDINAL) * DAY
    return seconds[codes]


def _make_field_error(
    table: Table, name: str, cells: CategoricalArray, code: int, field: str
) -> Exception:
    hint = "Write it as in the other rows and the training data, or check data.time."
    row_index = int((cells.codes == code).argmax())
    return table.make_cell_error(name, row_index, f"is not a valid {field}.", hint)
