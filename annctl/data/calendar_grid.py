"""Grids of dates that follow the calendar, such as last business days or 4-4-5 periods.

A *day* is a number of days since 1970-01-01.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from itertools import product
from typing import Literal

import numpy as np
from pandas import Timestamp
from pandas.tseries.frequencies import to_offset
from pandas.tseries.offsets import FY5253, BaseOffset, LastWeekOfMonth, WeekOfMonth

DAYS_PER_YEAR = 365.2425
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_THIRTEEN_WEEKS = "91D"
_MIN_LOOKUP_SIZE = 1000
_MAX_BUSINESS_DAY_SHIFT = 4  # Days by which a public holiday may move a date.
# pandas' offsets fail outside of the years 1 to 9999. The weekdays repeat every 400 years.
_GREGORIAN_CYCLE_YEARS, _GREGORIAN_CYCLE_DAYS = 400, 146_097

Roll = Literal["preceding", "following"]


@dataclass(frozen=True)
class CalendarGrid:
    """Dates at fixed distances from those of a pandas offset. Each has an integer index.

    Attributes:
        cycle: The alias of a pandas offset that has one date in each month or each year, such as
            "MS", "BME", "WOM-3FRI" or the 52-53 week year "RE-N-JAN-SAT"; or "91D".
        day_offsets: The ascending distances of the grid's dates from each date of `cycle`, in
            business days for "BMS" and "BME". For "MS", a date is limited to its month's end.
        roll: Where a date on a weekend moves to; None if it stays.
    """

    cycle: str
    day_offsets: tuple[int, ...] = (0,)
    roll: Roll | None = None

    @property
    def steps_per_year(self) -> int:
        """The number of dates in a year."""
        return _get_cycles_per_year(self.cycle) * len(self.day_offsets)

    @property
    def is_monthly(self) -> bool:
        """Whether each calendar month has one date, whose index is that of the month."""
        return _get_cycles_per_year(self.cycle) == 12 and len(self.day_offsets) == 1

    def to_days(self, indices: np.ndarray) -> np.ndarray:
        """Returns the day of each index."""
        if not indices.size:
            return indices
        if self.cycle == "MS" and self.day_offsets == (0,) and not self.roll:
            return _to_first_days(indices)
        first_index = int(indices.min())
        cycles, positions = np.divmod(
            np.arange(first_index, indices.max() + 1), len(self.day_offsets)
        )
        return self._shift_cycle_days(cycles, np.take(self.day_offsets, positions))[
            indices - first_index
        ]

    def to_indices(self, days: np.ndarray) -> np.ndarray:
        """Returns the index of each day's month if `is_monthly`, else of its nearest date."""
        if not days.size:
            return days
        if self.is_monthly:
            months = _to_months(days)
            if self.roll:  # A date may have moved into the adjacent month.
                neighbors = months + (1 if self.roll == "preceding" else -1)
                months = np.where(self.to_days(neighbors) == days, neighbors, months)
            return months
        cycles = _list_cycles(self.cycle, days)
        first_index, count = cycles[0] * len(self.day_offsets), len(cycles) * len(self.day_offsets)
        grid_days = self.to_days(first_index + np.arange(count))
        return first_index + np.searchsorted((grid_days[1:] + grid_days[:-1]) / 2, days)

    def continue_series(self, indices: np.ndarray, anchor_days: np.ndarray) -> np.ndarray:
        """Returns the day of each index, for a series that has a row on its `anchor_days`.

        A series whose anchor is off the grid keeps its own day of the month, or its own weeks.
        """
        days, anchor_indices = self.to_days(indices), self.to_indices(anchor_days)
        shifts = anchor_days - self.to_days(anchor_indices)
        if self.cycle == _THIRTEEN_WEEKS:
            return days + shifts
        is_fixed_day = self.cycle in ("MS", "ME") and not self.roll
        has_own_day = np.abs(shifts) > (0 if is_fixed_day else _MAX_BUSINESS_DAY_SHIFT)
        if not self.is_monthly or not has_own_day.any():
            return days
        is_month_end = _to_months(anchor_days + 1) > anchor_indices
        day_offsets = np.where(is_month_end, 30, anchor_days - _to_first_days(anchor_indices))
        return np.where(has_own_day, _add_days_within_month(indices, day_offsets), days)

    def _shift_cycle_days(self, cycles: np.ndarray, day_offsets: np.ndarray) -> np.ndarray:
        if self.cycle == "MS":
            days = _add_days_within_month(cycles, day_offsets)
        else:
            days = np.vectorize(_get_cycle_day, [np.int64])(self.cycle, cycles)
            if self.cycle in ("BMS", "BME"):
                return np.busday_offset(days.astype("datetime64[D]"), day_offsets).astype(np.int64)
            days = days + day_offsets
        if self.roll:
            return np.busday_offset(days.astype("datetime64[D]"), 0, self.roll).astype(np.int64)
        return days


def fit_calendar_grid(
    days: np.ndarray, interval_days: float, steps_per_year: int | None = None
) -> tuple[CalendarGrid | None, float]:
    """Returns the simplest grid that contains the most of `days`, and the fraction it contains.

    Args:
        days: Distinct days, in ascending order.
        interval_days: The typical distance between the rows of a series. Several dates in a cycle
            must be about that far apart, or they would also fit one date that varies.
        steps_per_year: If given, only grids with that many dates in a year are considered.
    """
    best_grid, best_count = None, 0
    for grid, candidate_offsets, max_offset_count in _generate_candidates(days):
        grid_days = grid._shift_cycle_days(
            _list_cycles(grid.cycle, days), np.array(candidate_offsets)[:, None]
        )
        cycle_days = DAYS_PER_YEAR / _get_cycles_per_year(grid.cycle)
        max_offset_count = min(
            max_offset_count, max(1, int(1.1 * cycle_days / interval_days + 0.5))
        )
        selected, count = _select_offsets(grid_days, days, max_offset_count)
        grid = replace(grid, day_offsets=tuple(sorted(candidate_offsets[i] for i in selected)))
        if count > best_count and steps_per_year in (None, grid.steps_per_year):
            best_grid, best_count = grid, count
        if best_count == len(days):
            break
    return best_grid, best_count / len(days)


def _generate_candidates(days: np.ndarray) -> Iterator[tuple[CalendarGrid, range, int]]:
    """Yields each cycle, simplest first, with its possible day offsets and their maximum number."""
    yield CalendarGrid("MS"), range(31), 4
    yield CalendarGrid("BME"), range(0, -5, -1), 1
    yield CalendarGrid("BMS"), range(15), 1
    for roll in ("preceding", "following"):
        yield CalendarGrid("MS", roll=roll), range(31), 2
    yield CalendarGrid("ME"), range(0, -5, -1), 1
    weekday_counts = np.bincount((days + 3) % 7)  # Day 0 is a Thursday.
    weekday = int(weekday_counts.argmax())
    if weekday_counts[weekday] < 0.75 * len(days):
        yield CalendarGrid("YS"), range(365), 53
        return
    yield CalendarGrid(LastWeekOfMonth(weekday=weekday).freqstr), range(1), 1
    yield CalendarGrid(WeekOfMonth(week=0, weekday=weekday).freqstr), range(0, 28, 7), 2
    for anchor_weekday in set(range(7)) - {weekday}:  # As in "the Friday after the 2nd Tuesday".
        first_offset = (weekday - anchor_weekday) % 7
        cycle = WeekOfMonth(week=0, weekday=anchor_weekday).freqstr
        yield CalendarGrid(cycle), range(first_offset, 28, 7), 1
    yield CalendarGrid(_THIRTEEN_WEEKS), range((weekday - 3) % 7, 91, 7), 3
    # A date is the last or the first day of its fiscal period. A 53rd week lengthens the last
    # period if the offsets count from the previous year's end, and otherwise the first period.
    for sign, first_offset, month, variation in product(
        (1, -1), (0, 1), range(1, 13), ("nearest", "last")
    ):
        year = FY5253(
            weekday=(weekday - first_offset) % 7, startingMonth=month, variation=variation
        )
        yield CalendarGrid(year.freqstr), range(first_offset, sign * 360, sign * 7), 13


def _select_offsets(
    grid_days: np.ndarray, days: np.ndarray, max_count: int
) -> tuple[list[int], int]:
    """Greedily selects the rows of `grid_days`, of shape (offsets, cycles), that cover `days`.

    Returns:
        The row indices, and the number of `days` that they cover.
    """
    selected: list[int] = []
    remaining_days, min_hit_count = days, 2.0
    while len(selected) < max_count:
        hit_counts = np.isin(grid_days, remaining_days).sum(axis=1)
        if hit_counts.max() < min_hit_count:
            break
        selected.append(int(hit_counts.argmax()))
        min_hit_count = max(min_hit_count, hit_counts.max() / 2)
        remaining_days = np.setdiff1d(remaining_days, grid_days[selected[-1]])
    return selected, len(days) - len(remaining_days)


def _get_cycles_per_year(cycle: str) -> int:
    if cycle == _THIRTEEN_WEEKS:
        return 4
    return 1 if cycle.startswith(("RE-", "YS")) else 12


def _list_cycles(cycle: str, days: np.ndarray) -> np.ndarray:
    """Returns consecutive cycle numbers whose dates extend beyond both ends of `days`."""
    cycle_days = 91 if cycle == _THIRTEEN_WEEKS else DAYS_PER_YEAR / _get_cycles_per_year(cycle)
    return np.arange(int(days.min() // cycle_days) - 2, int(days.max() // cycle_days) + 3)


@cache
def _get_cycle_day(cycle: str, number: int) -> int:
    """Returns the day of the pandas offset `cycle` in the month or year `number` since 1970."""
    if cycle == _THIRTEEN_WEEKS:
        return 91 * number
    offset: BaseOffset = to_offset(cycle)
    year, month = divmod(int(number) * 12 // _get_cycles_per_year(cycle), 12)
    era, year = divmod(year, _GREGORIAN_CYCLE_YEARS)
    start = datetime(1970 + year, month + 1, 1)
    if isinstance(offset, FY5253):
        day = offset.get_year_end(start)
    else:
        day = offset.rollforward(Timestamp(start))
    return day.toordinal() - _EPOCH_ORDINAL + era * _GREGORIAN_CYCLE_DAYS


def _to_months(days: np.ndarray) -> np.ndarray:
    if days.size > _MIN_LOOKUP_SIZE and np.ptp(days) < days.size / 2:  # Many series share dates.
        return _to_months(np.arange(days.min(), days.max() + 1))[days - days.min()]
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _to_first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _add_days_within_month(months: np.ndarray, day_offsets: np.ndarray) -> np.ndarray:
    return np.minimum(_to_first_days(months) + day_offsets, _to_first_days(months + 1) - 1)
