"""Windows over time series, for `data.window` with and without `data.horizon`.

A window is an array of row indices; the caller gathers the values. `Timeline` orders the rows by
series and time for both kinds of model.

- Without a horizon, times may be irregular, so a window is the rows that precede a row, and a gap
  invalidates it: `Timeline.get_preceding_rows`.
- With a horizon, times lie on a regular grid of integer ticks, so a window is a range of ticks, and
  a gap is masked: `TickIndex.get_rows`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from annctl.data.frequency import DAY, WEEK
from annctl.data.hashing import hash_cells
from annctl.data.parsing.columns import ParsedColumn
from annctl.features.preprocessor import Preprocessor
from annctl.features.quality_checks import is_date_format
from annctl.reason_codes import Reason, ReasonCode

NO_ROW = -1
_TICK_BITS = 40
MAX_TICK_SPAN = 1 << (_TICK_BITS - 2)  # Between any two rows of a `TickIndex`.
_CHUNK_VALUE_COUNT = 1 << 19  # Prepared windows of this size stay in the CPU cache.
_CYCLE_SECONDS = (DAY, WEEK)
_MIN_RECURRENCES = 3


@dataclass(frozen=True)
class RowWindows:
    """The window that precedes each row of a table.

    Attributes:
        window_indices: Row indices of shape (rows, window), oldest first; undefined if invalid.
        invalid_rows: For each reason, a mask of shape (rows,). The masks are disjoint.
    """

    window_indices: np.ndarray
    invalid_rows: dict[Reason, np.ndarray]


@dataclass(frozen=True)
class Timeline:
    """Orders a table's rows by series and time.

    Attributes:
        series: Integer id of each row's series, of shape (rows,).
        times: Each row's time, of shape (rows,).
        has_dates: Whether `times` are Unix seconds rather than plain numbers.
    """

    series: np.ndarray
    times: np.ndarray
    has_dates: bool = False

    @classmethod
    def from_columns(cls, time: ParsedColumn, group: ParsedColumn | None) -> Self:
        """Creates the timeline of a table. Without `group`, all rows form one series."""
        series = np.zeros(len(time.values), np.uint64) if group is None else hash_cells(group)
        return cls(series, time.values, is_date_format(time.column_format))

    @cached_property
    def order(self) -> np.ndarray:
        """The row indices, sorted by series and then by time."""
        return np.lexsort((self.times, self.series))

    @cached_property
    def time_deltas(self) -> np.ndarray:
        """For each row in `order`, the time since the previous row; NaN where a series starts."""
        deltas = np.diff(self.times[self.order], prepend=np.nan)
        series = self.series[self.order]
        deltas[1:][series[1:] != series[:-1]] = np.nan
        return deltas

    def find_duplicate_rows(self) -> np.ndarray:
        """Returns the ascending indices of the rows that repeat a time of their series."""
        return np.sort(self.order[self.time_deltas == 0])

    def find_consecutive_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the earlier and the later index of each pair of consecutive rows of a series."""
        is_same_series = ~np.isnan(self.time_deltas[1:])
        return self.order[:-1][is_same_series], self.order[1:][is_same_series]

    def infer_max_step(self) -> float | None:
        """Infers the longest time delta that is not a gap. Nights and weekends are not gaps.

        Returns:
            The delta in the unit of `times`, or None if no series has two rows.
        """
        has_previous_row = ~np.isnan(self.time_deltas)
        deltas = self.time_deltas[has_previous_row]
        if not len(deltas):
            return None
        step = np.quantile(deltas, 0.5, method="lower")
        is_regular = np.mean(np.abs(deltas - step) <= 0.12 * step) >= 0.4  # Months qualify.
        if not is_regular:
            return float(10 * np.quantile(deltas, 0.75))
        if self.has_dates:
            start_times = self.times[self.order][has_previous_row] - deltas
            for cycle_seconds in _CYCLE_SECONDS:
                step = max(step, _find_recurring_delta(start_times, deltas, cycle_seconds))
        return float(1.5 * step)

    def get_preceding_rows(
        self, length: int, has_target: np.ndarray, max_step: float | None
    ) -> RowWindows:
        """Returns the window of each row: the `length` rows before it in its series.

        Args:
            length: Number of rows in a window.
            has_target: Mask of shape (rows,). A window with an unlabeled row is invalid.
            max_step: A window with a longer time delta is invalid. None allows any delta.
        """
        order, is_series_start = self.order, np.isnan(self.time_deltas)
        series = np.cumsum(is_series_start)
        follows_unlabeled = np.roll(~has_target[order], 1)
        follows_gap = self.time_deltas > (max_step or np.inf)
        sorted_masks = {
            Reason(ReasonCode.SHORT_SERIES): np.bincount(series)[series] <= length,
            Reason(ReasonCode.WINDOW_WARM_UP, str(length)): _rolling_any(is_series_start, length),
            Reason(ReasonCode.GAP_IN_WINDOW): _rolling_any(follows_gap, length),
            Reason(ReasonCode.MISSING_TARGET_IN_WINDOW): _rolling_any(follows_unlabeled, length),
        }
        invalid_rows, has_reason = {}, np.zeros(len(order), bool)
        for reason, sorted_mask in sorted_masks.items():
            invalid_rows[reason] = np.zeros(len(order), bool)
            invalid_rows[reason][order] = sorted_mask & ~has_reason
            has_reason |= sorted_mask
        history = np.zeros((len(order), length), np.int32)
        if len(order) > length:
            history[order[length:]] = np.lib.stride_tricks.sliding_window_view(order[:-1], length)
        return RowWindows(history, invalid_rows)


@dataclass(frozen=True)
class Origins:
    """Forecast origins: the series and the tick of each window's last step, of shape (origins,)."""

    series: np.ndarray
    ticks: np.ndarray

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        return replace(self, series=self.series[indices], ticks=self.ticks[indices])

    def iter_chunks(self, preprocessor: Preprocessor) -> Iterator[Self]:
        """Splits the origins into chunks whose prepared windows fit the CPU cache."""
        chunk_size = max(16, _CHUNK_VALUE_COUNT // int(np.prod(preprocessor.shape)))
        return (self[start : start + chunk_size] for start in range(0, len(self), chunk_size))


class TickIndex:
    """Finds rows by series and tick.

    Args:
        series: Non-negative id of each row's series, of shape (rows,), in ascending order.
        ticks: Each row's integer time step, of shape (rows,), ascending within a series.

    Attributes:
        keys: One integer for each row that orders the rows by series and tick.
    """

    def __init__(self, series: np.ndarray, ticks: np.ndarray) -> None:
        self._reference_tick = ticks[0] if len(ticks) else 0
        self.keys = self._encode_keys(series, ticks)

    def get_rows(self, starts: Origins, length: int) -> np.ndarray:
        """Returns the row at each of the `length` ticks from each start.

        Returns:
            Row indices of shape (starts, length), with `NO_ROW` for a tick that has no row.
        """
        start_keys = self._encode_keys(starts.series, starts.ticks)
        candidate_rows = np.searchsorted(self.keys, start_keys)[:, None] + np.arange(length)
        candidate_rows = np.minimum(candidate_rows, len(self.keys) - 1)
        offsets = self.keys[candidate_rows] - start_keys[:, None]
        offsets[(offsets < 0) | (offsets > length)] = length  # An extra column, dropped below.
        rows = np.full((len(starts), length + 1), NO_ROW)
        np.put_along_axis(rows, offsets, candidate_rows, axis=1)
        return rows[:, :length]

    def find_previous_rows(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Returns the last row, of any series, at or before each series and tick; else `NO_ROW`."""
        return np.searchsorted(self.keys, self._encode_keys(series, ticks), "right") - 1

    def has_rows(self, origins: Origins, length: int) -> np.ndarray:
        """Returns whether any of the `length` ticks up to each origin has a row."""
        last_keys = self._encode_keys(origins.series, origins.ticks)
        first_rows = np.searchsorted(self.keys, last_keys - length + 1)
        return np.searchsorted(self.keys, last_keys + 1) > first_rows

    def _encode_keys(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        tick_offsets = ticks - self._reference_tick + 2 * MAX_TICK_SPAN
        return (series.astype(np.int64) << _TICK_BITS) + tick_offsets


def _rolling_any(mask: np.ndarray, length: int) -> np.ndarray:
    """Returns whether `mask` is true at each index or at one of the `length` - 1 before it."""
    indices = np.arange(len(mask))
    last_true_indices = np.maximum.accumulate(np.where(mask, indices, -length))
    return indices - last_true_indices < length


def _find_recurring_delta(
    start_times: np.ndarray, deltas: np.ndarray, cycle_seconds: float
) -> float:
    """Returns the longest time delta that occurs at the same phase of every cycle, or 0."""
    min_deltas = pd.Series(deltas).groupby(start_times).min()
    by_phase = min_deltas.groupby(min_deltas.index % cycle_seconds).agg(["min", "size"])
    recurring_deltas = by_phase["min"][by_phase["size"] >= _MIN_RECURRENCES]
    return float(recurring_deltas.to_numpy().max(initial=0))
