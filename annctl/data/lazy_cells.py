"""Avoids a round trip through Arrow for numeric columns that are already NumPy arrays."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa


class LazyArrowColumns(Mapping[str, pa.ChunkedArray]):
    """A mapping of Arrow columns that converts a NumPy column on first access.

    Attributes:
        source_arrays: The unconverted columns by name.
    """

    def __init__(self, source_arrays: dict[str, np.ndarray | pa.ChunkedArray]) -> None:
        self.source_arrays = source_arrays
        self._converted: dict[str, pa.ChunkedArray] = {}

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        cells = self.source_arrays[name]
        if not isinstance(cells, np.ndarray):
            return cells
        if name not in self._converted:
            self._converted[name] = pa.chunked_array([pa.array(cells, from_pandas=True)])
        return self._converted[name]

    def __contains__(self, name: object) -> bool:
        return name in self.source_arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.source_arrays)

    def __len__(self) -> int:
        return len(self.source_arrays)
