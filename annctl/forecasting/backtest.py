"""Rolling-origin backtests: the held-out steps of a panel, and their forecast origins."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from annctl.dataset.windows import Origins
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.panel import Panel

_MIN_ORIGIN_COUNT = 3
_TARGET_FORECAST_COUNT = 400
_MAX_ROW_COUNT = 1_000_000
_MAX_HELD_OUT_FRACTION = 0.4  # Of the median series length.


@dataclass(frozen=True)
class Backtest:
    """A panel that is split in time.

    Attributes:
        panel: All rows, including the held-out ones.
        cutoff_tick: The last tick that is trained on, in every series.
        origins: The origins from which the held-out steps are forecast.
    """

    panel: Panel
    cutoff_tick: int
    origins: Origins

    @classmethod
    def from_panel(
        cls,
        panel: Panel,
        inputs: SeriesPreprocessor,
        fraction: float,
        min_cutoff: int | None = None,
    ) -> Self:
        """Holds out slightly more than a horizon, or up to `fraction` of a few long series.

        No step up to the tick `min_cutoff` is held out. It must precede `find_end_tick(panel)`.
        """
        ends, horizon, end_tick = panel.ends, inputs.horizon, find_end_tick(panel)
        lengths = panel.lengths[ends.ticks >= end_tick]
        median_length = float(np.median(lengths))
        required_origin_count = max(
            _MIN_ORIGIN_COUNT, math.ceil(_TARGET_FORECAST_COUNT / len(lengths))
        )
        origin_count = min(required_origin_count, max(2, _MAX_ROW_COUNT // (len(ends) * horizon)))
        spacing = math.ceil(horizon / 4)
        span = min(
            horizon + (origin_count - 1) * spacing, max(fraction * median_length, horizon + 2)
        )
        max_span = max(
            fraction * median_length,
            _MAX_HELD_OUT_FRACTION * median_length,
            min(horizon, median_length / 2),
        )
        if min_cutoff is not None:
            max_span = min(max_span, end_tick - min_cutoff)
        span = max(1, int(min(span, max_span)))
        offsets = np.unique(
            np.linspace(0, max(0, span - horizon), origin_count).round().astype(int)
        )
        ticks = np.maximum(ends.ticks - span, end_tick - span)[:, None] + offsets
        origins = Origins(np.repeat(ends.series, len(offsets)), ticks.ravel())
        # A series that ends early keeps its first origin, if any value follows it.
        has_full_horizon = (ticks + horizon <= ends.ticks[:, None]) | (offsets == 0)
        origins = origins[(has_full_horizon & (ticks < ends.ticks[:, None])).ravel()]
        return cls(panel, end_tick - span, origins[panel.has_history(origins, inputs.window)])

    @property
    def training_panel(self) -> Panel:
        """The rows up to and including the cutoff."""
        return self.panel[self.panel.ticks <= self.cutoff_tick]

    @property
    def max_step(self) -> int:
        """The largest number of steps from an origin to the last value of its series."""
        ends = self.panel.ends
        last_ticks = self.panel.scatter_by_series(ends.series, ends.ticks, 0)
        return int((last_ticks[self.origins.series] - self.origins.ticks).max())

    @property
    def held_out_row_count(self) -> int:
        """The number of observed values after the cutoff."""
        return int((self.panel.observed.ticks > self.cutoff_tick).sum())


def find_end_tick(panel: Panel) -> int:
    """Returns the last tick, ignoring both a few series that end late and many that end early."""
    return int(np.quantile(panel.ends.ticks, 0.75, method="higher"))


def choose_evaluation_origins(
    panel: Panel, training_ends: Origins, inputs: SeriesPreprocessor
) -> tuple[Origins, np.ndarray]:
    """Chooses origins, one horizon apart, that forecast each row of a later table once.

    A series that was trained on is forecast from its last training step. A new series uses its
    first rows as history.

    Args:
        panel: The training data followed by the later table.
        training_ends: The last training step of each series that was trained on.
        inputs: Gives the window and the horizon.

    Returns:
        The origins, and the tick of each series' first origin, of shape (series,).
    """
    observed, ends = panel.observed, panel.ends
    first_ticks = observed.ticks[observed.first_rows]
    warm_up_lengths = np.clip(panel.lengths - inputs.horizon, 1, inputs.window)
    first_origin_ticks = panel.scatter_by_series(ends.series, first_ticks + warm_up_lengths - 1, 0)
    first_origin_ticks[training_ends.series] = training_ends.ticks
    rows = observed[
        (observed.ticks > first_origin_ticks[observed.series]) & (observed.source_rows >= 0)
    ]
    row_start_ticks = first_origin_ticks[rows.series]
    ticks = row_start_ticks + (rows.ticks - row_start_ticks - 1) // inputs.horizon * inputs.horizon
    is_new_origin = (np.diff(rows.series, prepend=-1) != 0) | (np.diff(ticks, prepend=0) != 0)
    return Origins(rows.series[is_new_origin], ticks[is_new_origin]), first_origin_ticks
