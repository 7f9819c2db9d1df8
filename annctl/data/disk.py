"""Arrays and columns backed by temporary files, for tables larger than memory."""

import math
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn


class _BackingFile:
    """A thread-safe temporary file, deleted when no array references it any more."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        self._lock = threading.Lock()  # Threads share the file position.
        self._size = 0
        weakref.finalize(self, self._file.close)

    def reserve(self, byte_count: int) -> int:
        """Reserves `byte_count` bytes at the end of the file, and returns their offset."""
        with self._lock:
            self._size += byte_count
            return self._size - byte_count

    def read(self, offset: int, out: np.ndarray) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out.data)

    def write(self, offset: int, values: np.ndarray) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.write(values.data)


# All columns share one file, because the limit on open files may be as low as 256.
_shared_files: weakref.WeakValueDictionary[str, _BackingFile] = weakref.WeakValueDictionary()


def _get_shared_column_file() -> _BackingFile:
    return _shared_files.get("columns") or _shared_files.setdefault("columns", _BackingFile())


class DiskArray:
    """A file-backed array indexed by row. Unlike a memory map, it leaves no pages resident.

    Args:
        row_shape: Shape of one row.
        dtype: NumPy dtype of the elements.
        row_count: Initial number of rows.
        file: A backing file shared with other arrays. Defaults to a new one.
    """

    def __init__(
        self,
        row_shape: tuple[int, ...],
        dtype: Any,
        row_count: int = 0,
        file: _BackingFile | None = None,
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = (0, *row_shape)
        self._file = file or _BackingFile()
        self._row_bytes = self.dtype.itemsize * math.prod(row_shape)
        # Block i stores rows _block_bounds[i] to _block_bounds[i + 1] at byte _block_offsets[i].
        self._block_bounds = [0]
        self._block_offsets: list[int] = []
        self._allocate_rows(row_count)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return self._read_rows(start, max(start, stop))
        if not len(rows):
            return self._read_rows(0, 0)
        first_row = int(rows.min())
        return self._read_rows(first_row, int(rows.max()) + 1)[rows - first_row]

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        # One write per run of consecutive row indices.
        run_starts = np.flatnonzero(np.diff(rows) != 1) + 1
        runs = np.split(values, run_starts)
        for start, run_values in zip(rows[[0, *run_starts]], runs, strict=True):
            self._write_rows(int(start), run_values)

    def append(self, values: np.ndarray) -> None:
        """Appends `values`, of shape `(rows, *row_shape)`."""
        start = len(self)
        self._allocate_rows(len(values))
        self._write_rows(start, values)

    def _allocate_rows(self, row_count: int) -> None:
        if row_count:
            self._block_offsets.append(self._file.reserve(row_count * self._row_bytes))
            self.shape = (len(self) + row_count, *self.shape[1:])
            self._block_bounds.append(len(self))

    def _read_rows(self, start: int, stop: int) -> np.ndarray:
        values = np.zeros((stop - start, *self.shape[1:]), self.dtype)
        for offset, view in self._split_by_block(start, values):
            self._file.read(offset, view)
        return values

    def _write_rows(self, start: int, values: np.ndarray) -> None:
        for offset, view in self._split_by_block(start, np.ascontiguousarray(values, self.dtype)):
            self._file.write(offset, view)

    def _split_by_block(self, start: int, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yields `(byte offset, view of values)` for each block, from row `start` on."""
        while len(values):
            block_index = bisect_right(self._block_bounds, start) - 1
            block_start, block_end = self._block_bounds[block_index : block_index + 2]
            offset = self._block_offsets[block_index] + (start - block_start) * self._row_bytes
            yield offset, values[: block_end - start]
            values = values[block_end - start :]
            start = block_end


class SpilledColumn:
    """Accumulates a column's chunks on disk. Text has a variable size, so it remains in memory.

    Args:
        first_chunk: Determines the storage type. It is not appended.
    """

    def __init__(self, first_chunk: ParsedColumn) -> None:
        self._column_format = first_chunk.column_format
        dtype = np.int32 if isinstance(first_chunk.values, CategoricalArray) else np.float64
        self._values = DiskArray((), dtype, file=_get_shared_column_file())
        self._utc_offsets: Any = None
        self._text_chunks: list[np.ndarray] = []
        self._code_by_key: dict[str, int] = {}
        self._category_names: list[str] = []

    def append(self, column: ParsedColumn) -> None:
        """Appends the next chunk."""
        self._column_format = column.column_format
        values = column.values
        if isinstance(values, CategoricalArray):
            self._append_categories(values)
        elif values.dtype == object:
            self._text_chunks.append(values)
        else:
            self._append_utc_offsets(column)
            self._values.append(values)

    def to_column(self) -> ParsedColumn:
        """Returns all chunks as one column, whose values are read from disk on access."""
        if self._column_format.value_type in ("category", "multihot"):
            codes: Any = self._values
            categories = CategoricalArray(codes, list(self._code_by_key), self._category_names)
            return ParsedColumn(self._column_format, categories)
        if self._text_chunks:
            return ParsedColumn(self._column_format, np.concatenate(self._text_chunks))
        return ParsedColumn(self._column_format, self._values, utc_offsets=self._utc_offsets)

    def _append_utc_offsets(self, column: ParsedColumn) -> None:
        """Stores offsets once any chunk has a time zone, with 0 for the chunks that have none."""
        if self._utc_offsets is None and column.utc_offsets is not None:
            self._utc_offsets = DiskArray((), np.float64, file=_get_shared_column_file())
            self._utc_offsets.append(np.zeros(len(self._values)))
        if self._utc_offsets is not None:
            self._utc_offsets.append(column.get_utc_offsets())

    def _append_categories(self, categories: CategoricalArray) -> None:
        for key, name in zip(categories.keys, categories.names, strict=True):
            if key not in self._code_by_key:
                self._code_by_key[key] = len(self._code_by_key)
                self._category_names.append(name)
        self._values.append(
            categories.map_to_indices(self._code_by_key, unknown_index=-1, missing_index=-1)
        )


class LazyGather:
    """A lazy view of `array[indices]`, materialized one slice at a time.

    Args:
        array: The source array.
        indices: Indices into its first axis: shape `(rows,)` to reorder images, or
            `(rows, window length)` for sliding windows.
    """

    def __init__(self, array: np.ndarray, indices: np.ndarray) -> None:
        self._array = array
        self._indices = indices
        self.dtype = array.dtype
        self.shape = (*indices.shape, *array.shape[1:])

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[self._indices[rows]]
