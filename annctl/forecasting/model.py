"""Applies a forecasting network, with its scaling and calibration, to the series of a panel."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from annctl.calibration.forecast_intervals import ForecastComponents
from annctl.data.threads import map_in_threads
from annctl.dataset.windows import MAX_TICK_SPAN, Origins
from annctl.features.ops import ArrayOps
from annctl.features.series.preprocessor import ScaledWindows, SeriesPreprocessor
from annctl.forecasting.panel import Panel, Windows
from annctl.output_spec import PredictionArrays
from annctl.tasks.forecasting import ForecastTask

Graph = Callable[[Any], np.ndarray]


class ForecastChunk(NamedTuple):
    """The windows and forecasts of one chunk of origins."""

    origins: Origins
    windows: Windows
    scaled: ScaledWindows
    components: ForecastComponents


class StepForecasts(NamedTuple):
    """The final forecasts from some origins, and the values that their windows mask.

    Attributes:
        predictions: Arrays of shape (origins, horizon), by name.
        prelaunch_counts: Number of masked leading zeros, of shape (origins,).
        outlier_rows: The panel's row index of each masked outlier.
    """

    predictions: PredictionArrays
    prelaunch_counts: np.ndarray
    outlier_rows: np.ndarray


def get_batch_key(panel: Panel) -> Hashable:
    """Returns a key that is equal for panels that `ForecastModel.predict_panels` can combine."""
    # One `TickIndex` must cover the ticks of all panels.
    return panel.clock, int(panel.ticks[0]) // (MAX_TICK_SPAN // 2)


@dataclass(frozen=True)
class ForecastModel:
    """A network with its window scaling (`inputs`) and its calibration (`task`)."""

    inputs: SeriesPreprocessor
    task: ForecastTask
    graph: Graph

    def predict_chunks(self, panel: Panel, origins: Origins) -> Iterator[ForecastChunk]:
        """Yields the forecasts from `origins` in chunks, to bound memory use."""
        return (self._predict_chunk(panel, chunk) for chunk in origins.iter_chunks(self.inputs))

    def predict_steps(self, panel: Panel, origins: Origins) -> StepForecasts:
        """Forecasts from `origins`, with the chunks in threads. `graph` must be thread-safe."""
        chunks = map_in_threads(
            lambda chunk: self._predict_chunk_steps(panel, chunk),
            list(origins.iter_chunks(self.inputs)),
        )
        if len(chunks) == 1:
            return chunks[0]
        predictions, prelaunch_counts, outlier_rows = zip(*chunks, strict=True)
        return StepForecasts(
            {
                name: np.concatenate([arrays[name] for arrays in predictions])
                for name in predictions[0]
            },
            np.concatenate(prelaunch_counts),
            np.concatenate(outlier_rows),
        )

    def predict_panels(self, panels: Sequence[Panel]) -> list[StepForecasts]:
        """Forecasts from the `ends` of `panels`, which have one `get_batch_key`, in one pass."""
        if len(panels) == 1:
            return [self.predict_steps(panels[0], panels[0].ends)]
        combined = Panel.concatenate(panels)
        predictions, prelaunch_counts, outlier_rows = self.predict_steps(combined, combined.ends)
        origin_bounds = np.cumsum([0, *(len(panel.ends) for panel in panels)]).tolist()
        row_bounds = np.cumsum([0, *map(len, panels)])
        outlier_bounds = np.searchsorted(outlier_rows, row_bounds).tolist()
        return [
            StepForecasts(
                {name: values[start:stop] for name, values in predictions.items()},
                prelaunch_counts[start:stop],
                outlier_rows[slice(*outlier_range)] - first_row,
            )
            for (start, stop), outlier_range, first_row in zip(
                pairwise(origin_bounds), pairwise(outlier_bounds), row_bounds[:-1], strict=True
            )
        ]

    def _predict_chunk(self, panel: Panel, origins: Origins) -> ForecastChunk:
        windows = panel.gather_windows(origins, self.inputs)
        scaled = windows.scale(self.inputs)
        components = self.task.compute_components(self.graph(scaled.inputs), scaled, ArrayOps())
        return ForecastChunk(origins, windows, scaled, components)

    def _predict_chunk_steps(self, panel: Panel, origins: Origins) -> StepForecasts:
        _, windows, scaled, components = self._predict_chunk(panel, origins)
        return StepForecasts(
            self.task.compute_predictions(components, ArrayOps()),
            np.zeros(len(origins)) + np.ravel(scaled.prelaunch_count),
            windows.history_rows[scaled.spike_mask > 0],
        )
