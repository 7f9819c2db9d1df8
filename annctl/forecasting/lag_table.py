"""Computes the calendar lags of a panel once for all windows of some origins."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from annctl.dataset.windows import Origins
from annctl.features.ops import ArrayOps, compute_indices_within_rows
from annctl.features.series.preprocessor import SeriesPreprocessor

if TYPE_CHECKING:
    from annctl.forecasting.panel import Panel

_CHUNK_STEP_COUNT = 1 << 17


@dataclass(frozen=True)
class LagTable:
    """The calendar lags of one range of steps in each series.

    Attributes:
        features: Shape (steps of all series, channels).
        series: The series that have a range, in ascending order.
        offsets: For each of `series`, the index into `features` minus the tick.
    """

    features: np.ndarray
    series: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_origins(cls, panel: Panel, origins: Origins, inputs: SeriesPreprocessor) -> Self:
        """Covers the windows and horizons from each series' first of `origins` to its last."""
        assert inputs.calendar_lags
        order = np.lexsort((origins.ticks, origins.series))
        series, first_indices = np.unique(origins.series[order], return_index=True)
        ticks = origins.ticks[order]
        starts = Origins(series, ticks[first_indices] - inputs.window + 1)
        counts = np.maximum.reduceat(ticks, first_indices) + inputs.horizon + 1 - starts.ticks
        chunk_ids = np.cumsum(counts + inputs.calendar_lags.max_lag) // _CHUNK_STEP_COUNT
        chunks = np.split(np.arange(len(series)), np.flatnonzero(np.diff(chunk_ids)) + 1)
        features = [_compute_lags(panel, starts[rows], counts[rows], inputs) for rows in chunks]
        return cls(np.concatenate(features), series, np.cumsum(counts) - counts - starts.ticks)

    def gather(self, origins: Origins, inputs: SeriesPreprocessor) -> np.ndarray:
        """Returns the features of each origin, of shape (origins, window + horizon, channels)."""
        indices = self.offsets[np.searchsorted(self.series, origins.series)] + origins.ticks
        steps = np.arange(1 - inputs.window, inputs.horizon + 1)
        return self.features.take(indices[:, None] + steps, axis=0)


def _compute_lags(
    panel: Panel, starts: Origins, counts: np.ndarray, inputs: SeriesPreprocessor
) -> np.ndarray:
    """Returns the features of `counts` steps from each of `starts`, whose series are distinct."""
    lags = inputs.calendar_lags
    assert lags
    lengths = counts + lags.max_lag
    first_positions = np.cumsum(lengths) - counts
    rows = panel[slice(*np.searchsorted(panel.series, [starts.series[0], starts.series[-1] + 1]))]
    indices = np.searchsorted(starts.series, rows.series)
    steps = rows.ticks - starts.ticks[indices]
    is_needed = (steps >= -lags.max_lag) & (steps < counts[indices])
    is_needed &= starts.series[indices] == rows.series
    values = np.full(lengths.sum(), np.nan)
    values[(first_positions[indices] + steps)[is_needed]] = rows.values[is_needed]

    indices = np.repeat(np.arange(len(starts)), counts)
    steps = compute_indices_within_rows(indices, counts)
    times = panel.get_local_times(starts.series[indices], starts.ticks[indices] + steps)
    return lags.transform(values, first_positions[indices] + steps, times, ArrayOps())
