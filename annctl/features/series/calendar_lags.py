"""Calendar lags: what a series did on the same day of earlier years and months.

A day's *anomaly* is the log ratio of its value to that of the same weekday in the surrounding
weeks. Each step gets the anomalies of its reference days, so the network needs no window of years.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from annctl.data.frequency import DAY
from annctl.features.ops import Array, ArrayOps

BASELINE_WEEKS = 2  # On each side of a reference day.
_CALENDAR_CYCLE_DAYS = 10_227  # Dates and weekdays repeat every 28 years from 1901 to 2099.
_RATIO_FLOOR = 0.02
_NAN = np.float64("nan")


@dataclass(frozen=True)
class CalendarLags:
    """The reference days of each step. All lie before the origin of any forecast of that step.

    Attributes:
        steps_by_weekday: Number of steps on each day from Monday to Sunday.
        years: How many years back each yearly reference day is.
        months: How many months back each monthly reference day is.
    """

    steps_by_weekday: list[int]
    years: list[int]
    months: list[int]

    @property
    def channel_names(self) -> list[str]:
        """The growth of earlier years' baselines, followed by the anomalies."""
        yearly = ["same date", "same weekday of the month"] if self.years else []
        return ["yearly growth", *yearly, *(["same day of the month"] if self.months else [])]

    @cached_property
    def max_lag(self) -> int:
        """The number of steps before a step on which its features depend."""
        max_reference_lag = int(max(np.abs(table).max() for table in self._lag_tables))
        return max_reference_lag + self._baseline_reach + self._week

    def transform(self, values: Array, positions: Array, times: Array, ops: ArrayOps) -> Array:
        """Returns the features of some steps, of shape (*positions.shape, channels).

        Args:
            values: Consecutive steps of one or more series, of shape (values,), with NaN for gaps.
            positions: Each step's index in `values`, at least `max_lag` into its own series.
            times: Each step's local time in seconds, with the shape of `positions`.
            ops: The array backend.
        """
        xp, week, reach = ops.xp, self._week, self._baseline_reach
        values = xp.concatenate([np.full(reach, _NAN), values, np.full(reach + 1, _NAN)], axis=0)
        values = xp.where(values >= 0, values, _NAN)
        neighbors = [
            values[reach + offset : offset - reach - 1]
            for offset in range(-reach, reach + 1, week)
            if offset
        ]
        baselines = _compute_trimmed_mean(xp.stack(neighbors), ops)
        anomalies = _compute_log_ratio(values[reach : -reach - 1], baselines, ops)
        days = ops.cast(xp.where(xp.isnan(times), np.float64(0), times) // DAY, "int64")
        lags = [
            xp.stack([xp.take(row, days % _CALENDAR_CYCLE_DAYS) for row in table])
            for table in self._lag_tables
        ]
        channels = [
            _combine_anomalies(
                xp.where(lag > 0, xp.take(anomalies, positions - xp.abs(lag)), _NAN), ops
            )
            for lag in lags
        ]
        growth = xp.zeros_like(channels[0])
        if self.years:
            changes = _compute_log_ratio(baselines[week:], baselines[:-week], ops) / week
            growth = _compute_mean(xp.take(changes, positions - xp.abs(lags[1]) - week), ops)
        return ops.cast(xp.stack([growth, *channels], axis=-1), "float32")

    @property
    def _week(self) -> int:
        return sum(self.steps_by_weekday)

    @property
    def _baseline_reach(self) -> int:
        return BASELINE_WEEKS * self._week

    @cached_property
    def _lag_tables(self) -> list[np.ndarray]:
        """For each anomaly channel, lags in steps of shape (references, days of the cycle).

        A lag is negated if its day is in another month, which has no fifth Thursday, say.
        """
        days = pd.date_range("1970-01-01", periods=_CALENDAR_CYCLE_DAYS)
        is_month_end = days.is_month_end

        def find_same_dates(month_count: int) -> pd.DatetimeIndex:
            dates = days - pd.DateOffset(months=month_count)
            return dates + pd.to_timedelta((dates.days_in_month - dates.day) * is_month_end, "D")

        def find_same_weekdays(year_count: int) -> pd.DatetimeIndex:
            dates = days - pd.DateOffset(years=year_count)
            first_weekdays = (dates.day_of_week - dates.day + 1) % 7
            day = (days.day_of_week - first_weekdays) % 7 + (days.day - 1) // 7 * 7 + 1
            return dates + pd.to_timedelta(day - dates.day, "D")

        def count_steps(dates: pd.DatetimeIndex) -> np.ndarray:
            weeks, weekdays = np.divmod(dates.to_numpy("datetime64[D]").astype(np.int64) + 3, 7)
            return weeks * self._week + np.cumsum([0, *self.steps_by_weekday])[weekdays]

        references = (
            [find_same_dates(12 * count) for count in self.years],
            [find_same_weekdays(count) for count in self.years],
            [find_same_dates(count) for count in self.months],
        )
        tables = [
            count_steps(days) - np.array([count_steps(dates) for dates in channel])
            for channel in references
            if channel
        ]
        if self.years:
            tables[1] *= np.where([dates.month == days.month for dates in references[1]], 1, -1)
        return tables


def _compute_log_ratio(values: Array, references: Array, ops: ArrayOps) -> Array:
    """Returns a log ratio that is finite where either value is 0."""
    floor = _RATIO_FLOOR * (values + references) + 1e-300
    return ops.xp.log((values + floor) / (references + floor))


def _compute_mean(values: Array, ops: ArrayOps) -> Array:
    """Returns the mean over axis 0 of the values that are not NaN, or 0."""
    xp, is_missing = ops.xp, ops.xp.isnan(values)
    count = xp.sum(1 - ops.cast(is_missing, "float64"), axis=0)
    total = xp.sum(xp.where(is_missing, np.float64(0), values), axis=0)
    return total / xp.maximum(count, np.float64(1))


def _compute_trimmed_mean(values: Array, ops: ArrayOps) -> Array:
    """Returns the mean over axis 0 without NaN and both extremes; NaN for fewer than 3 values."""
    xp, is_missing = ops.xp, ops.xp.isnan(values)
    count = xp.sum(1 - ops.cast(is_missing, "float64"), axis=0)
    lowest = xp.min(xp.where(is_missing, np.float64(1e300), values), axis=0)
    highest = xp.max(xp.where(is_missing, np.float64(-1e300), values), axis=0)
    total = xp.sum(xp.where(is_missing, np.float64(0), values), axis=0) - lowest - highest
    mean = xp.minimum(xp.maximum(total / xp.maximum(count - 2, np.float64(1)), lowest), highest)
    return xp.where(count >= 3, mean, _NAN)


def _combine_anomalies(anomalies: Array, ops: ArrayOps) -> Array:
    """Averages over axis 0, so that an anomaly on only one of several reference days is ignored."""
    xp = ops.xp
    with_prior = xp.concatenate([anomalies, xp.zeros_like(anomalies[:1])], axis=0)
    trimmed = _compute_trimmed_mean(with_prior, ops)
    return xp.where(xp.isnan(trimmed), _compute_mean(anomalies, ops), trimmed)
