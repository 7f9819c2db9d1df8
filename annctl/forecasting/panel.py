"""A panel of time series. A gap has no row, and windows are gathered on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from annctl.data.clock import Clock
from annctl.data.frequency import DAY, HOUR, Frequency
from annctl.dataset.windows import NO_ROW, Origins, TickIndex
from annctl.features.ops import ArrayOps
from annctl.features.series.preprocessor import Covariates, ScaledWindows, SeriesPreprocessor
from annctl.forecasting.generated_covariates import compute_generated_covariates
from annctl.forecasting.lag_table import LagTable

_RELATIVE_TOLERANCE = 1e-12
_NON_ROW_FIELDS = ("names", "frequency", "clock", "repeated_row_count")


class Windows(NamedTuple):
    """The values around some forecast origins, with NaN for a gap.

    Attributes:
        history: Target values up to each origin, of shape (origins, window).
        future: Target values after each origin, of shape (origins, horizon).
        history_rows: The panel's row index for each value of `history`, or `NO_ROW`.
        future_rows: Likewise for `future`.
        covariates: The preprocessed future, past and static covariates.
        calendar_lags: Shape (origins, window + horizon, channels), if the network takes any.
    """

    history: np.ndarray
    future: np.ndarray
    history_rows: np.ndarray
    future_rows: np.ndarray
    covariates: Covariates
    calendar_lags: np.ndarray | None

    def scale(self, inputs: SeriesPreprocessor) -> ScaledWindows:
        """Returns the scaled windows, which are the network's input."""
        return inputs.scale_windows(self.history, self.covariates, self.calendar_lags, ArrayOps())


@dataclass(frozen=True)
class Panel:
    """Rows sorted by series and tick. A row without a target may still have future covariates.

    Attributes:
        names: Series names of shape (series,). Every other array has one entry per row.
        frequency: The time grid.
        clock: The scale of `times`.
        series: Index into `names`.
        ticks: Integer step on the frequency's grid.
        times: Seconds on `clock`, or the number in the time column.
        values: The target; NaN where it is missing.
        future_covariates: Preprocessed values of shape (rows, width).
        past_covariates: Preprocessed values of shape (rows, width).
        static_covariates: Preprocessed values of shape (rows, width).
        is_future_covariate_missing: Mask of shape (rows, future covariate columns).
        source_rows: Row index in the table that was read last; `NO_ROW` for an earlier table.
        is_filled: Whether the row is a zero that `data.fill_gaps` added.
        repeated_row_count: Number of rows of that table that lie in an hour which a clock change
            repeats, and were averaged with the row of the same wall-clock time.
    """

    names: np.ndarray
    frequency: Frequency
    clock: Clock
    series: np.ndarray
    ticks: np.ndarray
    times: np.ndarray
    values: np.ndarray
    future_covariates: np.ndarray
    past_covariates: np.ndarray
    static_covariates: np.ndarray
    is_future_covariate_missing: np.ndarray
    source_rows: np.ndarray
    is_filled: np.ndarray
    repeated_row_count: int = 0

    @classmethod
    def concatenate(cls, panels: Sequence[Self]) -> Self:
        """Combines panels that have one clock. Series stay distinct even if their names match."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(panel, name) for panel in panels])
            for name in ("names", *panels[0].get_row_arrays())
        }
        first_series = np.cumsum([0, *(len(panel.names) for panel in panels[:-1])])
        arrays["series"] = arrays["series"] + first_series.repeat(list(map(len, panels)))
        return replace(panels[0], **arrays)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: array[rows] for name, array in self.get_row_arrays().items()})

    def get_row_arrays(self) -> dict[str, Any]:
        """Returns the arrays that have one entry per row, by field name."""
        names = (field.name for field in fields(self) if field.name not in _NON_ROW_FIELDS)
        return {name: getattr(self, name) for name in names}

    @cached_property
    def observed(self) -> Self:
        """The rows whose target is not missing."""
        is_missing = np.isnan(self.values)
        return self[~is_missing] if is_missing.any() else self

    @cached_property
    def index(self) -> TickIndex:
        """Finds rows by series and tick."""
        return TickIndex(self.series, self.ticks)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The index of the first row of each non-empty series."""
        return np.concatenate([[0], self.last_rows + 1])[:-1]

    @cached_property
    def last_rows(self) -> np.ndarray:
        """The index of the last row of each non-empty series."""
        is_last = np.ones(len(self), bool)
        is_last[:-1] = self.series[1:] != self.series[:-1]
        return is_last.nonzero()[0]

    @cached_property
    def ends(self) -> Origins:
        """The last observed step of each series that has any."""
        observed = self.observed
        return Origins(observed.series[observed.last_rows], observed.ticks[observed.last_rows])

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps from the first observed value of each series to its last."""
        return self.ends.ticks - self.observed.ticks[self.observed.first_rows] + 1

    @cached_property
    def gap_count(self) -> int:
        """The total number of unobserved steps inside the series, except `skipped_ticks`."""
        gap_count = int(self.lengths.sum()) - len(self.observed)
        if gap_count and len(skipped_ticks := self.skipped_ticks):
            last_ticks = self.ends.ticks
            bounds = np.searchsorted(skipped_ticks, [last_ticks - self.lengths + 1, last_ticks])
            gap_count -= int(np.diff(bounds, axis=0).sum())
        return gap_count

    @property
    def filled_step_count(self) -> int:
        """The number of rows that `data.fill_gaps` added."""
        return int(self.is_filled.sum())

    @cached_property
    def skipped_ticks(self) -> np.ndarray:
        """The ascending ticks without a row whose wall-clock time a clock change skips."""
        step_seconds = self.frequency.step_seconds
        if self.clock.follows_utc or not self.clock.timezone or step_seconds >= DAY:
            return self.ticks[:0]
        ticks = np.unique(self.ticks)
        gap_starts = ticks[:-1][np.diff(ticks) > 1]
        candidates = np.setdiff1d(
            gap_starts[:, None] + np.arange(1, HOUR // step_seconds + 2), ticks
        )
        candidates = candidates.astype(np.int64)
        times = self.frequency.to_times(candidates, self.times[-1:])
        return candidates[self.clock.get_repeat_seconds(times) < 0]

    @cached_property
    def anchors(self) -> np.ndarray:
        """The time of each series' last value, or else of its last row, of shape (series,)."""
        anchors = np.zeros(len(self.names))
        for panel in (self, self.observed):
            anchors[panel.series[panel.last_rows]] = panel.times[panel.last_rows]
        return anchors

    def get_times(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Returns the time on `clock` of any tick of each series. The arguments broadcast."""
        return self.frequency.to_times(ticks, self.anchors[series])

    def get_local_times(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Returns `get_times` as wall-clock seconds since 1970."""
        return self.clock.to_local_times(self.get_times(series, ticks))

    def scatter_by_series(
        self, series: np.ndarray, values: np.ndarray, fill_value: float
    ) -> np.ndarray:
        """Returns shape (series,), with `values` at the indices `series` and else `fill_value`."""
        result = np.full(len(self.names), fill_value, values.dtype)
        result[series] = values
        return result

    def merge_later(self, later: Self) -> Self:
        """Merges the rows of `later`, which replace any rows at the same series and tick.

        `later.names` must start with the names of this panel.
        """
        return replace(self, source_rows=np.full(len(self), NO_ROW)).merge(later)

    def merge(self, later: Self) -> Self:
        """Like `merge_later`, for rows of the same table."""
        earlier_arrays = self.get_row_arrays()
        arrays: dict[str, Any] = {
            name: np.concatenate([earlier_arrays[name], array])
            for name, array in later.get_row_arrays().items()
        }
        merged = replace(later, **arrays)
        merged = merged[np.argsort(merged.index.keys, kind="stable")]
        return merged[np.diff(merged.index.keys, append=-1) != 0]

    def get_values(self, rows: np.ndarray) -> np.ndarray:
        """Returns the target values at `rows`, with NaN for `NO_ROW`."""
        return np.where(rows == NO_ROW, np.nan, self.values[rows])

    def gather_windows(
        self, origins: Origins, inputs: SeriesPreprocessor, lag_table: LagTable | None = None
    ) -> Windows:
        """Returns the window up to each origin, and the horizon after it.

        A `lag_table` that covers `origins` saves computing their calendar lags.
        """
        length = inputs.window
        starts = replace(origins, ticks=origins.ticks - length + 1)
        rows = self.index.get_rows(starts, length + inputs.horizon)
        values = self.get_values(rows)
        history = values[:, :length]
        latest_rows = np.where(np.isnan(history), NO_ROW, rows[:, :length]).max(axis=1)
        future_covariates = self.future_covariates.take(rows, axis=0)
        has_no_row = rows[:, length:] == NO_ROW
        future_covariates[:, length:][has_no_row] = self._fill_future_covariates(
            has_no_row, origins, inputs
        )
        covariates = Covariates(
            future_covariates,
            self.past_covariates.take(rows[:, :length], axis=0),
            self.static_covariates[latest_rows],
        )
        lags = None
        if inputs.calendar_lags:
            lags = (lag_table or LagTable.from_origins(self, origins, inputs)).gather(
                origins, inputs
            )
        return Windows(
            history, values[:, length:], rows[:, :length], rows[:, length:], covariates, lags
        )

    def has_history(self, origins: Origins, window: int) -> np.ndarray:
        """Returns whether each origin has an observed value within `window` steps."""
        return self.observed.index.has_rows(origins, window)

    def compute_naive_errors(self, season: int) -> np.ndarray:
        """Returns each series' seasonal naive MAE, the scale of MASE, of shape (series,).

        A series without two values `season` steps apart uses a lag of 1.
        """
        observed, errors = self.observed, np.zeros(len(self.names))
        max_magnitudes = np.zeros(len(errors))
        np.maximum.at(max_magnitudes, observed.series, np.abs(observed.values))
        for lag in sorted({1, season}):
            lagged_rows = observed.index.get_rows(
                Origins(observed.series, observed.ticks - lag), 1
            )[:, 0]
            has_lagged_row = lagged_rows != NO_ROW
            changes = np.abs(observed.values - observed.values[lagged_rows])
            # Rounding errors count as 0, since a near-zero scale would inflate every scaled error.
            changes = np.where(
                changes > _RELATIVE_TOLERANCE * max_magnitudes[observed.series], changes, 0
            )[has_lagged_row]
            pair_counts = np.bincount(observed.series[has_lagged_row], minlength=len(errors))
            totals = np.bincount(observed.series[has_lagged_row], changes, minlength=len(errors))
            errors = np.where(pair_counts > 0, totals / np.maximum(pair_counts, 1), errors)
        return errors

    def _fill_future_covariates(
        self, has_no_row: np.ndarray, origins: Origins, inputs: SeriesPreprocessor
    ) -> np.ndarray:
        """Returns the future covariates of horizon steps without a row: 0 unless generated."""
        window, step = np.nonzero(has_no_row)
        future_covariates = np.zeros(
            (len(step), self.future_covariates.shape[1]), self.future_covariates.dtype
        )
        if width := inputs.generated_preprocessor.shape[0]:
            times = self.get_local_times(origins.series[window], origins.ticks[window] + step + 1)
            future_covariates[:, -width:] = compute_generated_covariates(inputs, times)
        return future_covariates
