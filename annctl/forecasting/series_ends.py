"""The last training step of each series, by which a run recognizes unseen rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from annctl.data.categorical_array import normalize_category
from annctl.dataset.windows import Origins
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import build_series_index
from annctl.runs.run import Run

SERIES_ENDS_FILENAME = "series_ends.npz"


@dataclass(frozen=True)
class SeriesEnds:
    """The name and last tick of each training series, each of shape (series,). Holds no values."""

    names: np.ndarray
    ticks: np.ndarray

    @classmethod
    def from_panel(cls, panel: Panel) -> Self:
        """Finds the last observed step of each series of the training `panel`."""
        ends = panel.ends
        return cls(panel.names[ends.series], ends.ticks)

    @classmethod
    def load(cls, run: Run) -> Self:
        """Reads the file that `save` wrote into the run's directory."""
        arrays = run.load_arrays(SERIES_ENDS_FILENAME)
        return cls(arrays["names"], arrays["ticks"])

    def merge(self, other: Self) -> Self:
        """Returns a copy with those series of `other` that it lacks, or that end later there."""
        ticks_by_name = dict(zip(self.names.tolist(), self.ticks.tolist(), strict=True))
        names_by_key = {normalize_category(name): name for name in ticks_by_name}
        for other_name, tick in zip(other.names.tolist(), other.ticks.tolist(), strict=True):
            name = names_by_key.get(normalize_category(other_name), other_name)
            ticks_by_name[name] = max(tick, ticks_by_name.get(name, tick))
        return type(self)(np.array(list(ticks_by_name)), np.array(list(ticks_by_name.values())))

    def save(self, directory: Path) -> None:
        """Writes the ends into a run's directory."""
        np.savez(directory / SERIES_ENDS_FILENAME, names=self.names, ticks=self.ticks)

    def find_origins(self, panel: Panel) -> Origins:
        """Returns the last training step of each series of `panel` that was trained on."""
        index_by_name = build_series_index(self.names.tolist())
        names = panel.names.tolist()
        indices = np.array([index_by_name.get(normalize_category(name), -1) for name in names])
        is_trained = indices >= 0
        return Origins(np.flatnonzero(is_trained), self.ticks[indices[is_trained]])
