"""Preprocessed rows in the form that the training loop consumes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from annctl.network.backend import tf

_CHUNK_BYTES = 1 << 26
_DEFAULT_RESIDENT_CHUNKS = 4


@dataclass
class Samples:
    """Rows in a seeded random order, so that any contiguous range is an unbiased sample.

    Attributes:
        x: The inputs: an array, or an object that supports the same slicing.
        y: The labels, in the format of the loss.
        weight: The sample weights; None if all are 1.
        fold: Each row's fold. The ensemble members of that fold do not train on the row.
        length: Each row's token count. The cost of a batch depends on its longest row.
        max_resident_bytes: The size of `x` up to which all rows stay on the device, if that is
            more than the default.
    """

    x: Any
    y: np.ndarray
    weight: np.ndarray | None = None
    fold: np.ndarray | None = None
    length: np.ndarray | None = None
    max_resident_bytes: int = 0
    _resident_chunk: dict[str, Any] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    def head(self, row_count: int) -> Self:
        """Returns the first `row_count` rows."""
        return self if row_count >= len(self) else self.select_rows(slice(row_count))

    def select_rows(self, indices: np.ndarray | slice) -> Self:
        """Returns the rows at `indices`, which may also be a mask or a slice."""
        return replace(self, **{name: array[indices] for name, array in self._get_arrays().items()})

    def iterate_chunks(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yields the rows as tensors on the device, by field name.

        A small dataset is one chunk that stays on the device. Otherwise the chunk size is a
        multiple of `batch_size`, `rng` shuffles the order of the chunks, and a thread reads the
        next chunk while the caller uses the current one.
        """
        row_bytes = np.prod(self.x.shape[1:]) * self.x.dtype.itemsize
        chunk_size = max(1, int(_CHUNK_BYTES // row_bytes // batch_size)) * batch_size
        resident_bytes = max(self.max_resident_bytes, _DEFAULT_RESIDENT_CHUNKS * _CHUNK_BYTES)
        if len(self) * row_bytes <= resident_bytes:
            self._resident_chunk = self._resident_chunk or _copy_to_device(
                self._read_rows(0, len(self))
            )
            yield self._resident_chunk
            return
        starts = np.arange(0, len(self), chunk_size)
        with ThreadPoolExecutor(1) as executor:
            starts = starts if rng is None else rng.permutation(starts)
            chunks = executor.map(
                self._read_rows, starts.tolist(), (starts + chunk_size).tolist(), buffersize=1
            )
            yield from map(_copy_to_device, chunks)

    def _read_rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return {name: array[start:stop] for name, array in self._get_arrays().items()}

    def _get_arrays(self) -> dict[str, Any]:
        arrays = {
            "x": self.x,
            "y": self.y,
            "weight": self.weight,
            "fold": self.fold,
            "length": self.length,
        }
        return {name: array for name, array in arrays.items() if array is not None}


def _copy_to_device(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: tf.identity(array) for name, array in arrays.items()}
