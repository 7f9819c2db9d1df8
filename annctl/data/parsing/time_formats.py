"""Infers the format of `data.time` where it is not one ordinary column of dates or numbers."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from annctl.data.column_format import ColumnFormat
from annctl.data.key_format import KeyFormat
from annctl.data.parsing.key_columns import (
    NUMBER_PATTERN,
    YEAR_AND_PERIOD_PATTERN,
    YEAR_PATTERN,
    parse_fields,
    parse_key_part,
    parse_period,
    parse_year,
)
from annctl.data.table import Table
from annctl.errors import UserError, format_quoted_list, quote_value

_MIN_YEAR, _MAX_YEAR = 1800, 2200
_MAX_CELL_LENGTH = 15
_CLOCK_FIELDS = ("year", "month", "day", "hour", "minute")
# Column names, in English, German, French, Spanish, Portuguese, Italian and Dutch.
_NAME_PATTERNS_BY_UNIT = {
    "year": "year|yr|fy|jahr|ann[ée]e|a[ñn]n?o|jaar",
    "quarter": "quarter|qtr|q|quartal|trimestre|kwartaal",
    "month": "month|mon|mo|mnth|monat|mois|m[eê]se?|maand",
    "period": "period[eo]?|p[ée]r[ií]od[eo]|half|semester",
    "week": "week|wk|woche|kw|semaine|semana|settimana",
    "day": "day|tag|jour|d[ií]a|giorno|dag",
    "hour": "hour|hr|stunde|heure|h?ora|uur",
    "minute": "minute|min|minut[oe]|minuut",
}
_PERIOD_COUNTS_BY_UNIT = {"quarter": 4, "month": 12, "week": 52, "day": 365}


def infer_time_unit(column_name: str) -> str | None:
    """Returns the first unit in a name such as `fiscal_year` or `WeekNumber`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name).lower())
    for word in words:
        for unit, pattern in _NAME_PATTERNS_BY_UNIT.items():
            if re.fullmatch(pattern, word):
                return unit
    return None


def are_years(cells: Sequence[str]) -> bool:
    """Returns whether all `cells` are years of four digits, or labeled ones such as `FY23`."""
    prefixes = {match[1].strip().lower() for cell in cells if (match := YEAR_PATTERN.match(cell))}
    if len(prefixes - {""}) > 1:  # As in `Jan 2023` and `Feb 2023`.
        return False
    return bool(cells) and all(
        _MIN_YEAR <= (parse_year(cell) or 0) <= _MAX_YEAR and len(cell) > 2 for cell in cells
    )


def infer_single_time_format(table: Table, name: str, is_date: bool) -> ColumnFormat | None:
    """Returns the format of fiscal years, `202303`, `2023-P13` and the like; else None.

    Args:
        table: The training table.
        name: The time column.
        is_date: Whether its cells also parse as dates, as those of `2011/12` do.
    """
    if len(str(table.columns[name][0])) > _MAX_CELL_LENGTH:  # Avoids listing all timestamps.
        return None
    cells = parse_key_part(table, name).names
    if len(cells) < 2:
        return None
    if are_years(cells) and not all(map(str.isdigit, cells)):
        return _build_format(KeyFormat((name,), ("year",), (_infer_year_template(cells[-1]),)))
    if is_date:
        return None
    if all(map(str.isdigit, cells)) and (width := len(cells[0])) in (8, 10, 12):
        times = pd.to_datetime(cells, format="%Y%m%d%H%M"[: width - 2], errors="coerce")
        if not ((times.year >= _MIN_YEAR) & (times.year <= _MAX_YEAR)).all():
            return None
        fields = _CLOCK_FIELDS[: width // 2 - 1]
        template = "".join(f"{{{field}:02}}" for field in fields)
        key_format = KeyFormat((name,), fields, (template,), first_number=0)
        return ColumnFormat("date") if width == 8 else _build_format(key_format)
    matches = [match for cell in cells if (match := YEAR_AND_PERIOD_PATTERN.fullmatch(cell))]
    if len(matches) < len(cells) or not are_years([match[2] for match in matches]):
        return None
    years, periods = (np.array([int(match[group]) for match in matches]) for group in (2, 4))
    prefix, _, infix, digits = min(matches, key=lambda match: len(match[4])).groups()
    is_compact = not prefix + infix
    if is_compact and not _are_compact_periods(periods, {len(match[4]) for match in matches}):
        return None
    template = f"{_escape(prefix)}{{year}}{_escape(infix)}{{period:0{len(digits)}}}"
    key_format = _fit_periods(KeyFormat((name,), ("year", "period"), (template,)), years, periods)
    is_month = is_compact and len(digits) == 2 and key_format.period_count == 12
    return ColumnFormat("date") if is_month else _build_format(key_format)


def infer_composite_time_format(table: Table, names: Sequence[str]) -> ColumnFormat:
    """Returns the format of a time in several columns. Raises `UserError` if they form none."""
    cells = {name: parse_key_part(table, name).names for name in names}
    units = {name: infer_time_unit(name) for name in names}
    if set(units.values()) <= set(_CLOCK_FIELDS):
        names = sorted(names, key=lambda name: _CLOCK_FIELDS.index(units[name] or ""))
    elif are_years(cells[names[-1]]):
        names = names[::-1]
    if not are_years(cells[names[0]]) and units[names[0]] != "year":
        has_time = any(":" in cell for cell in cells[names[1]])
        fields: tuple[str, ...] = ("date", "time") if has_time else ("date", "hour", "minute")
    else:
        fields = ("year", "period") if len(names) == 2 else _CLOCK_FIELDS
    fields = fields[: len(names)]
    pairs = list(zip(names, fields, strict=False))
    if len(fields) < len(names) or any(
        units[name] not in (None, field) for name, field in pairs if field in _CLOCK_FIELDS[1:]
    ):
        raise _make_composite_error(names)
    templates = tuple(_infer_template(field, cells[name]) for name, field in pairs)
    key_format = KeyFormat(tuple(names), fields, templates)
    pairs = [pair for pair in pairs if pair[1] not in ("date", "time")]
    numbers = parse_fields(table, [name for name, _ in pairs], [field for _, field in pairs])
    if "{month_name}" in templates:
        names_by_number = dict(enumerate(calendar.month_abbr))
        names_by_number |= {parse_period(cell) or 0: cell for cell in cells[names[1]]}
        key_format = replace(key_format, month_names=tuple(names_by_number.values())[1:])
    if "period" in numbers:
        unit = "month" if key_format.month_names else units[names[1]]
        key_format = _fit_periods(key_format, numbers["year"], numbers["period"], unit)
        if key_format.month_names and "next" in templates[0] and not key_format.year_start:
            problem = f"The rows do not show which month starts a year of {quote_value(names[0])}."
            raise UserError(problem, "Sort the rows by time, or give a column of dates.")
    elif "hour" in numbers:  # Hours are numbered 0 to 23, or 1 to 24.
        key_format = replace(key_format, first_number=int(np.nanmax(numbers["hour"]) == 24))
    return _build_format(key_format)


def _are_compact_periods(periods: np.ndarray, digit_counts: set[int]) -> bool:
    """Returns whether the digits after a year number its quarters, weeks or days, not any steps."""
    max_period = {1: 4, 2: 53, 3: 366}[max(digit_counts)]
    return len(digit_counts) == 1 and periods.min() >= 1 and periods.max() <= max_period


def _fit_periods(
    key_format: KeyFormat, years: np.ndarray, periods: np.ndarray, unit: str | None = None
) -> KeyFormat:
    """Returns `key_format` with the number of periods in a year, which `unit` may suggest."""
    pairs = pd.DataFrame({"year": years, "period": periods}).dropna().astype(int)
    if pairs.empty:  # The missing times are reported later.
        return key_format
    year_start = _infer_year_start(pairs["year"].to_numpy(), pairs["period"].to_numpy())
    pairs = pairs.drop_duplicates()
    pairs["year"] += pairs["period"] < year_start
    first_number = int(pairs["period"].min() > 0)
    count = int(pairs["period"].max()) - first_number + 1
    count = max(count, _PERIOD_COUNTS_BY_UNIT.get(unit or "", 0))
    if pairs["year"].nunique() == 1:  # The year may be incomplete.
        count = next((size for size in _PERIOD_COUNTS_BY_UNIT.values() if size >= count), count)
    # ISO 8601 gives a 53rd week to certain years, which the data must have if it passes their end.
    last_weeks = pairs.groupby("year")["period"].max()
    iso_last_weeks = last_weeks.index.map(lambda year: date(year, 12, 28).isocalendar().week)
    is_iso_week = (
        count in (52, 53)
        and first_number == 1
        and (last_weeks <= iso_last_weeks).all()
        and not ((last_weeks == 52) & (iso_last_weeks == 53)).iloc[:-1].any()
    )
    return replace(
        key_format,
        period_count=count,
        is_iso_week=bool(is_iso_week),
        first_number=first_number,
        year_start=year_start,
    )


def _infer_year_start(years: np.ndarray, periods: np.ndarray) -> int:
    """Returns `KeyFormat.year_start`, given the year and the period of each row.

    A later period starts the year if that removes all gaps, or most exceptions to the row order.
    """
    numbers, ranks = np.unique(periods, return_inverse=True)
    count = len(numbers)
    positions = years * count + ranks
    distinct = np.unique(positions)
    neighbors = pd.DataFrame({"previous": positions[:-1], "next": positions[1:]}).value_counts()
    pairs, weights = neighbors.index.to_frame().to_numpy(), neighbors.to_numpy()
    gap_counts, reversal_counts = [], []
    for rank in range(count):
        shifted, shifted_pairs = (
            item + count * (item % count < rank) for item in (distinct, pairs)
        )
        gap_counts.append(np.ptp(shifted) + 1 - len(distinct))
        deltas = shifted_pairs[:, 1] - shifted_pairs[:, 0]
        reversal_counts.append(min(weights @ (deltas < 0), weights @ (deltas > 0)))
    if gap_counts[0] and 0 in gap_counts and len(distinct) > count:
        return int(numbers[gap_counts.index(0)])
    rank = int(np.argmin(reversal_counts))
    return int(numbers[rank]) if 2 * reversal_counts[rank] < reversal_counts[0] else 0


def _infer_template(field: str, cells: Sequence[str]) -> str:
    if field == "year" and cells:
        return _infer_year_template(cells[-1])
    matches = [match for cell in cells if (match := NUMBER_PATTERN.fullmatch(cell))]
    if field in ("date", "time") or not matches:
        return "{month_name}" if field in ("period", "month") else f"{{{field}}}"
    prefix, digits, suffix = min(matches, key=lambda match: int(match[2])).groups()
    return f"{_escape(prefix)}{{{field}:0{len(digits)}}}{_escape(suffix)}"


def _infer_year_template(cell: str) -> str:
    match = YEAR_PATTERN.fullmatch(cell)
    prefix, year, separator, next_year = match.groups("") if match else ("", "", "", "")
    template = _escape(prefix) + ("{short_year:02}" if len(year) == 2 else "{year}")
    if next_year:
        template += separator + ("{next_short_year:02}" if len(next_year) == 2 else "{next_year}")
    return template


def _escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _build_format(key_format: KeyFormat) -> ColumnFormat:
    return ColumnFormat("date", key_format=key_format)


def _make_composite_error(names: Sequence[str]) -> UserError:
    hint = (
        "Give a year and its period's number; a year, a month and a day; "
        "or a date and its hour or time of day."
    )
    return UserError(f"{format_quoted_list(names)} do not form a time.", hint)
