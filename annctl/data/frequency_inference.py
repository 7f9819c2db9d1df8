"""Infers a `Frequency` from the times of a panel."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from annctl.data.calendar_grid import CalendarGrid, fit_calendar_grid
from annctl.data.frequency import DAY, HOUR, MINUTE, STEP_TOLERANCE, WEEK, Frequency

_MIN_FRACTION_ON_CALENDAR = 0.75  # Public holidays may move the other dates.
_MIN_FRACTION_ON_GRID = 0.9
_MAX_STEP_REFINEMENT = 60


@dataclass(frozen=True)
class FrequencyInferrer:
    """Fits a grid to times, which are seconds or plain numbers.

    Attributes:
        times: The distinct times of all series, in ascending order.
        previous_times: The earlier time of each pair of consecutive times of a series.
        next_times: The later time of each pair, which differs from the earlier one.
    """

    times: np.ndarray
    previous_times: np.ndarray
    next_times: np.ndarray

    def infer_for_numbers(self) -> Frequency:
        """Returns the grid of plain numbers."""
        step = _infer_step(self.next_times - self.previous_times)
        return self._align(Frequency("numbers", float(f"{step:.9g}")))

    def infer_for_dates(self) -> Frequency:
        """Returns a calendar grid if it fits better than any fixed step, and else the fixed one."""
        intervals = self.next_times - self.previous_times
        typical_interval = _find_typical_interval(intervals)
        if typical_interval > 6 * DAY and (calendar := self._find_calendar(typical_interval)):
            return self.infer_for_calendar(calendar)
        step = _infer_step(intervals)
        for unit in (DAY, HOUR, MINUTE, 1):
            if abs(round(step / unit) * unit - step) <= 0.05 * min(step, unit):
                step = round(step / unit) * unit
                break
        return self._exclude_inactive_steps(self._align(Frequency("seconds", round(step, 6))))

    def infer_for_calendar(self, calendar: CalendarGrid) -> Frequency:
        """Returns the frequency whose step is the typical number of dates of `calendar`."""
        frequency = Frequency("months", 1, calendar=calendar)
        intervals = frequency.to_positions(self.next_times) - frequency.to_positions(
            self.previous_times
        )
        step = _infer_step(intervals[intervals > 0]) if intervals.any() else 1
        return self._align(replace(frequency, step_size=int(step)))

    def fit_configured(self, frequency: Frequency) -> Frequency:
        """Returns `frequency`, which `data.frequency` names, on the days and hours of the times."""
        if frequency.calendar:
            calendar, fraction = fit_calendar_grid(
                self._days, frequency.step_seconds / DAY, frequency.calendar.steps_per_year
            )
            if fraction >= _MIN_FRACTION_ON_CALENDAR:
                frequency = replace(frequency, calendar=calendar)
        return self._align(frequency)

    @cached_property
    def _days(self) -> np.ndarray:
        return np.unique(self.times // DAY).astype(np.int64)

    def _find_calendar(self, typical_interval: float) -> CalendarGrid | None:
        step_days = round(typical_interval / DAY)
        interval_days = np.round((self.next_times - self.previous_times) / DAY)
        fixed_fraction = max(
            np.mean(interval_days % step_days == 0),
            np.bincount(self._days % step_days).max() / len(self._days),
        )
        if fixed_fraction == 1 and step_days % 7 == 0:
            return None
        calendar, fraction = fit_calendar_grid(self._days, typical_interval / DAY)
        if calendar and fraction >= max(fixed_fraction, _MIN_FRACTION_ON_CALENDAR):
            return calendar
        # Meters, for example, are read on slightly different days of each month.
        is_monthly = typical_interval >= 27.5 * DAY and fixed_fraction < _MIN_FRACTION_ON_GRID
        return CalendarGrid("MS") if is_monthly else None

    def _align(self, frequency: Frequency) -> Frequency:
        """Returns the grid shifted to the most common phase of the times."""
        phases = frequency.to_positions(self.times) % frequency.step_size
        phases, counts = np.unique(phases, return_counts=True)
        return replace(frequency, phase=float(phases[counts.argmax()]))

    def _exclude_inactive_steps(self, frequency: Frequency) -> Frequency:
        """Returns the grid without the steps of the week that never have a row, like weekends."""
        if WEEK % frequency.step_size or np.ptp(self.times) < 2.5 * WEEK:
            return frequency
        steps = np.round((self.times - frequency.phase) / frequency.step_size)
        steps = np.unique(steps).astype(np.int64)
        active_steps = np.unique(steps % frequency.steps_per_week)
        week_count = np.ptp(steps) / frequency.steps_per_week
        is_sparse = len(steps) < 0.7 * week_count * len(active_steps)
        if is_sparse or len(active_steps) == frequency.steps_per_week:
            return frequency
        return replace(frequency, active_week_steps=active_steps.tolist())


def _find_typical_interval(intervals: np.ndarray) -> float:
    first_decile, median = np.quantile(intervals, [0.1, 0.5], method="lower")
    return float(first_decile if median > 1.8 * first_decile else median)  # Most may span a gap.


def _infer_step(intervals: np.ndarray) -> float:
    """Returns the typical interval, or for a sparse log the greatest common divisor of all."""
    step = _find_typical_interval(intervals)
    is_on_grid = np.abs(intervals / step - np.round(intervals / step)) <= STEP_TOLERANCE
    if is_on_grid.mean() >= _MIN_FRACTION_ON_GRID or (intervals % 1).any():
        return step
    divisor = float(np.gcd.reduce(intervals.astype(np.int64)))
    return divisor if divisor * _MAX_STEP_REFINEMENT > step else step
