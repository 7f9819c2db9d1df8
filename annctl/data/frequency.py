"""The sampling frequency of a time series: converts between times and integer step indices."""

import re
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from annctl.data.calendar_grid import DAYS_PER_YEAR, CalendarGrid

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
STEP_TOLERANCE = 0.25  # Fraction of a step. Allows for sensor jitter and public holidays.
_BUSINESS_DAYS = [0, 1, 4, 5, 6]  # Day 0 is a Thursday, like the Unix epoch.
_SECONDS_PER_UNIT = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
_MONTHS_PER_UNIT = {"year": 12, "quarter": 3, "month": 1}
_ALIASES_BY_UNIT = {
    "second": "s sec",
    "minute": "min t",
    "hour": "h",
    "day": "d daily",
    "business day": "b business weekday",
    "week": "w",
    "twice month": "sm sms sme semimonthly",
    "month": "m ms me bms bme",
    "quarter": "q qs qe bqs bqe",
    "year": "y ys ye bys bye a as annual annually",
}
_UNITS_BY_ALIAS = {
    alias: unit
    for unit, aliases in _ALIASES_BY_UNIT.items()
    for alias in (unit, f"{unit}s", f"{unit}ly", *aliases.split())
}
_NAMES_BY_STEPS_PER_YEAR = {1: "yearly", 4: "quarterly", 24: "twice monthly"}
# A run without `calendar` has UTC times, in which local midnight may be the previous evening.
_UTC_MARGIN_SECONDS = 2 * HOUR


@dataclass(frozen=True)
class Frequency:
    """A time grid. A time's *tick* is its integer index on the grid.

    Times are seconds on the run's `Clock`, or plain numbers if `unit` is "numbers".

    Attributes:
        unit: The unit of `step_size` and `phase`. "months" are the indices of `calendar`.
        step_size: The distance between adjacent grid points.
        phase: The offset of the grid from the multiples of `step_size`.
        active_week_steps: The indices of the steps within a week that can have a row, such as
            business days. Empty if all can.
        is_month_end: Without `calendar`, whether the times are on the last day of their month.
        calendar: For "months", the dates that can have a row.
    """

    unit: Literal["seconds", "months", "numbers"]
    step_size: float
    phase: float = 0.0
    active_week_steps: list[int] = field(default_factory=list)
    is_month_end: bool = False
    calendar: CalendarGrid | None = None

    @classmethod
    def from_string(cls, text: str) -> Self | None:
        """Parses a frequency such as 'monthly', '15 minutes' or pandas' 'MS'; None if invalid."""
        match = re.fullmatch(r"(?:every )?([1-9]\d*)? ?([a-z ]+)(?:-[a-z]{3})?", text.lower())
        if not match or match[2] not in _UNITS_BY_ALIAS:
            return None
        count, unit = int(match[1] or 1), _UNITS_BY_ALIAS[match[2]]
        if unit == "business day":
            return cls("seconds", DAY, active_week_steps=_BUSINESS_DAYS) if count == 1 else None
        if unit == "twice month":
            return cls("months", count, calendar=CalendarGrid("MS", (0, 14)))
        if unit in _MONTHS_PER_UNIT:
            return cls("months", count * _MONTHS_PER_UNIT[unit], calendar=CalendarGrid("MS"))
        return cls("seconds", count * _SECONDS_PER_UNIT[unit])

    def to_ticks(
        self, times: np.ndarray, anchors: np.ndarray, series: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Converts times to ticks.

        Args:
            times: The times to convert.
            anchors: A reference time of each series. One series may thus report on Mondays and
                another on Fridays.
            series: For each time, its index into `anchors`.

        Returns:
            The tick of each time, and a mask of the times that are not on the grid.
        """
        positions, anchor_positions = self.to_positions(times), self.to_positions(anchors)
        steps = (positions - anchor_positions[series]) / self.step_size
        whole_steps = np.rint(steps)
        is_off_grid = np.abs(steps - whole_steps) > STEP_TOLERANCE
        step_indices = (
            whole_steps.astype(np.int64) + self._to_nearest_step(anchor_positions)[series]
        )
        if self.calendar and not self.calendar.is_monthly:
            distances = np.abs(times // DAY - self.calendar.to_days(positions)) * DAY
            is_off_grid |= distances > STEP_TOLERANCE * self.step_seconds
        if not self.active_week_steps:
            return step_indices, is_off_grid
        weeks, week_steps = np.divmod(step_indices, self.steps_per_week)
        ticks = weeks * len(self.active_week_steps) + np.searchsorted(
            self.active_week_steps, week_steps
        )
        return ticks, is_off_grid | ~np.isin(week_steps, self.active_week_steps)

    def to_times(self, ticks: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Converts ticks to times. `anchors` broadcasts against `ticks`."""
        if self.active_week_steps:
            weeks, week_steps = np.divmod(ticks, len(self.active_week_steps))
            ticks = weeks * self.steps_per_week + np.array(self.active_week_steps)[week_steps]
        anchor_positions = self.to_positions(anchors)
        distance = (ticks - self._to_nearest_step(anchor_positions)) * self.step_size
        if self.unit != "months":
            times = anchors + distance  # `np.round` would make large integers inexact.
            return np.where(times == np.rint(times), times, np.round(times, 9))
        anchor_days = self._to_days(anchors)
        days = self._grid.continue_series(anchor_positions + distance.astype(int), anchor_days)
        return anchors + (days - anchor_days) * float(DAY)

    def to_positions(self, times: np.ndarray) -> np.ndarray:
        """Converts times to `unit`."""
        return self._grid.to_indices(self._to_days(times)) if self.unit == "months" else times

    @property
    def seasonal_periods(self) -> list[int]:
        """The steps per day and per week, or else per year, where those are integers above 1."""
        if self.unit == "numbers":
            return []
        if self.unit == "months" or self.step_size >= WEEK:
            periods: list[float] = [self.steps_per_year or 0]
        elif self.active_week_steps:
            days = np.unique(
                (np.array(self.active_week_steps) * self.step_size + self.phase) // DAY
            )
            periods = [len(self.active_week_steps) / len(days), len(self.active_week_steps)]
        else:
            periods = [DAY / self.step_size, WEEK / self.step_size]
        return sorted({int(period) for period in periods if period > 1 and period % 1 == 0})

    @property
    def steps_per_year(self) -> int | None:
        """The lag of the same step last year, 52 weeks ago for a fixed step; None if not whole."""
        if self.unit == "numbers":
            return None
        if self.active_week_steps:
            return 52 * len(self.active_week_steps)
        year = self._grid.steps_per_year if self.unit == "months" else 52 * WEEK
        return None if year % self.step_size else int(year // self.step_size)

    @property
    def steps_per_week(self) -> int:
        """The number of active and inactive steps in a week, if `unit` is "seconds"."""
        return int(WEEK // self.step_size)

    @property
    def step_seconds(self) -> float:
        """The approximate length of a step in seconds, for a grid of dates."""
        if self.unit != "months":
            return self.step_size
        return self.step_size * DAYS_PER_YEAR * DAY / self._grid.steps_per_year

    def __str__(self) -> str:
        if self.unit == "numbers":
            return f"steps of {self.step_size:g}"
        if self.unit == "months" and not self._grid.is_monthly:
            period_count = self._grid.steps_per_year / self.step_size
            return _NAMES_BY_STEPS_PER_YEAR.get(
                self.steps_per_year or 0, f"{period_count:g} periods a year"
            )
        if self.step_size == DAY and self.active_week_steps == _BUSINESS_DAYS:
            return "business days"
        units = _MONTHS_PER_UNIT if self.unit == "months" else _SECONDS_PER_UNIT
        unit = next((name for name, size in units.items() if self.step_size % size == 0), "second")
        count = self.step_size / units[unit]
        name = f"every {count:g} {unit}s"
        if count == 1:
            name = {"day": "daily", "minute": "every minute", "second": "every second"}.get(
                unit, f"{unit}ly"
            )
        return (
            f"{name}, {len(self.active_week_steps)} steps a week"
            if self.active_week_steps
            else name
        )

    @property
    def _grid(self) -> CalendarGrid:
        return self.calendar or CalendarGrid("MS", (30 if self.is_month_end else 0,))

    def _to_days(self, times: np.ndarray) -> np.ndarray:
        margin = 0 if self.calendar else _UTC_MARGIN_SECONDS
        return np.floor((times + margin) / DAY).astype(np.int64)

    def _to_nearest_step(self, positions: np.ndarray) -> np.ndarray:
        return np.floor((positions - self.phase) / self.step_size + 0.5).astype(np.int64)
