"""Samples training windows from a panel, one chunk at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from annctl.dataset.windows import Origins
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.lag_table import LagTable
from annctl.forecasting.panel import Panel, Windows

_MIN_RECENT_HORIZONS = 12
_TARGET_WINDOW_COUNT = 100_000
_FULL_WEIGHT_HORIZONS = 3
# The fraction of windows that imitate a new series, a level shift, an end of sales and a typo.
_TRUNCATION_RATE, _SHIFT_RATE, _DISCONTINUATION_RATE, _OUTLIER_RATE = 0.1, 0.12, 0.02, 0.02
_LOG_FACTOR_RANGE = (0.4, 1.6)


@dataclass(frozen=True)
class WindowSampler:
    """Samples a series and then an origin, so that long series do not dominate.

    Its length is the number of distinct origins.
    """

    panel: Panel
    inputs: SeriesPreprocessor

    def __len__(self) -> int:
        return int(self._origin_counts.sum())

    def sample_origins(self, count: int, rng: np.random.Generator) -> Origins:
        """Samples `count` origins, each one step before an observed value but a series' first."""
        observed = self.panel.observed
        weights = np.minimum(self._origin_counts, _FULL_WEIGHT_HORIZONS * self.inputs.horizon)
        series = rng.choice(len(weights), count, p=weights / weights.sum())
        rows = observed.last_rows[series] - rng.integers(self._origin_counts[series])
        return Origins(observed.series[rows], observed.ticks[rows] - 1)

    def gather_augmented_windows(self, origins: Origins, rng: np.random.Generator) -> Windows:
        """Returns the windows of `origins`, a random few with a disruption that series can have.

        The training data may have none, while a later history has.
        """
        windows = self.panel.gather_windows(origins, self.inputs, self._lag_table)
        history, length = windows.history, self.inputs.window
        rates = [_TRUNCATION_RATE, _SHIFT_RATE, _DISCONTINUATION_RATE, _OUTLIER_RATE]
        kinds = np.searchsorted(np.cumsum(rates), rng.random(len(history)))
        truncated, shifted, discontinued, mistyped = (kinds == kind for kind in range(len(rates)))
        ages, draws = np.arange(length)[::-1], rng.random((len(history), 1))
        factors = np.exp(rng.uniform(*_LOG_FACTOR_RANGE, draws.shape))
        factors **= rng.choice([-1, 1], draws.shape)

        history[truncated] *= np.where(ages < length ** draws[truncated], 1, np.nan)
        # A change in the last step alone is an outlier, and any longer one is a shift.
        is_recent = ages < 2 * (length / 2) ** draws - 0.5
        history[shifted] *= np.where(is_recent, 1, factors)[shifted]
        history[mistyped, -1] *= factors[mistyped, 0]
        # Zeros mean an end only if the series had none before.
        discontinued &= ~(history == 0).any(axis=1)
        history[discontinued] *= ~is_recent[discontinued]
        windows.future[discontinued] *= 0
        return windows

    @cached_property
    def _lag_table(self) -> LagTable | None:
        """The calendar lags of every origin that can be sampled."""
        if not self.inputs.calendar_lags:
            return None
        observed = self.panel.observed
        first_rows = observed.last_rows - np.maximum(self._origin_counts - 1, 0)
        rows = np.r_[first_rows, observed.last_rows]
        origins = Origins(observed.series[rows], observed.ticks[rows] - 1)
        return LagTable.from_origins(observed, origins, self.inputs)

    @cached_property
    def _origin_counts(self) -> np.ndarray:
        """The number of origins of each series; only the recent ones if there are many series."""
        observed = self.panel.observed
        if not len(observed):
            return observed.last_rows
        # The zeros before a launch would teach that zeros are followed by a jump.
        nonzero_rows = np.r_[np.flatnonzero(observed.values), len(observed)]
        launch_rows = nonzero_rows[np.searchsorted(nonzero_rows, observed.first_rows)]
        launch_rows = np.where(launch_rows > observed.last_rows, observed.first_rows, launch_rows)
        origin_counts = observed.last_rows - launch_rows
        count_per_series = _TARGET_WINDOW_COUNT // max(1, len(origin_counts))
        return np.minimum(
            origin_counts, max(_MIN_RECENT_HORIZONS * self.inputs.horizon, count_per_series)
        )
