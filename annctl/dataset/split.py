"""The examples of a data source, and splits of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from annctl.data.disk import DiskArray, LazyGather
from annctl.data.hashing import combine_hashes
from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.exclusions import RowExclusions
from annctl.dataset.source import SourceColumns, get_memory_limit_bytes
from annctl.features.preprocessor import Preprocessor
from annctl.reason_codes import Reason

_CHUNK_VALUE_COUNT = 1 << 23
_BUCKET_BITS = 10


@dataclass(frozen=True)
class Examples:
    """All rows of a source, including the excluded ones.

    Attributes:
        source: The parsed columns, with images decoded.
        y_true_by_target: The encoded values of each target, with one entry per row.
        weight: Sample weights of shape (rows,), if `data.weight` is set.
        exclusions: Counts of the excluded rows.
        window_indices: Row indices of shape (rows, window), if `data.window` is set.
        max_step: The longest time delta within a window that is not a gap.
        image_paths: File paths of shape (rows,), by image column.
        exposure: Exposures of shape (rows,), if `data.exposure` is set.
    """

    source: SourceColumns
    y_true_by_target: list[np.ndarray]
    weight: np.ndarray | None
    exclusions: RowExclusions
    window_indices: np.ndarray | None = None
    max_step: float | None = None
    image_paths: dict[str, np.ndarray] = field(default_factory=dict)
    exposure: np.ndarray | None = None

    def with_exclusions(self, row_counts: Mapping[Reason, int]) -> Self:
        """Returns a copy that also counts these excluded rows."""
        return replace(self, exclusions=self.exclusions.with_exclusions(row_counts))


@dataclass(frozen=True)
class Split:
    """The subset of `examples` at `row_indices`, such as the training rows."""

    examples: Examples
    row_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        return replace(self, row_indices=self.row_indices[indices])

    @property
    def source(self) -> SourceColumns:
        """The columns of all rows of the source, including those outside this split."""
        return self.examples.source

    @property
    def y_true_by_target(self) -> list[np.ndarray]:
        """The encoded values of each target."""
        return [y_true[self.row_indices] for y_true in self.examples.y_true_by_target]

    @property
    def weight(self) -> np.ndarray:
        """Each row's sample weight; 1 if `data.weight` is not set."""
        weight = self.examples.weight
        return np.broadcast_to(1.0, len(self)) if weight is None else weight[self.row_indices]

    @property
    def exposure(self) -> np.ndarray:
        """Each row's exposure; 1 if `data.exposure` is not set."""
        exposure = self.examples.exposure
        return np.broadcast_to(1.0, len(self)) if exposure is None else exposure[self.row_indices]

    @property
    def training_targets(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each target's values per unit of exposure, with sample weights scaled by exposure."""
        if self.examples.exposure is None:
            return [(y_true, self.weight) for y_true in self.y_true_by_target]
        return [
            (y_true / self.exposure, self.weight * self.exposure)
            for y_true in self.y_true_by_target
        ]

    def get_column(self, name: str) -> ParsedColumn:
        """Returns this split's rows of the column `name`."""
        return self.source.columns[name][self.row_indices]

    def get_columns(self, names: Iterable[str]) -> dict[str, ParsedColumn]:
        """Returns this split's rows of the columns `names`."""
        return {name: self.get_column(name) for name in names}

    def shuffle(self, hashes: np.ndarray, seed: int) -> Self:
        """Returns the rows in a seeded order that is independent of file order.

        Rows on disk are only shuffled into buckets, and keep their file order within a bucket.

        Args:
            hashes: The content hash of every source row.
            seed: The random seed.
        """
        keys = combine_hashes(hashes[self.row_indices], seed + 1)
        if not self.source.on_disk:
            return self[np.argsort(keys)]
        buckets = (keys >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
        return self[np.argsort(buckets, kind="stable")]

    def iter_chunks(self, preprocessor: Preprocessor, output_width: int) -> Iterator[Self]:
        """Splits the rows into chunks whose inputs and outputs use a bounded amount of memory."""
        values_per_row = int(np.prod(preprocessor.shape)) + output_width
        chunk_size = max(
            1, len(self) if preprocessor.window else _CHUNK_VALUE_COUNT // values_per_row
        )
        return (self[start : start + chunk_size] for start in range(0, len(self), chunk_size))

    def preprocess(self, preprocessor: Preprocessor) -> Any:
        """Returns the network input, as an array or a lazy or disk-backed array-like."""
        source, window_indices = self.source, self.examples.window_indices
        if window_indices is not None:
            source_columns = {
                name: source.load_column(name) for name in preprocessor.column_formats
            }
            return LazyGather(
                preprocessor.transform_columns(source_columns), window_indices[self.row_indices]
            )
        byte_count = len(self) * preprocessor.shape[0] * 4
        if preprocessor.image_features or (
            byte_count <= get_memory_limit_bytes() and not source.on_disk
        ):
            return preprocessor.transform_columns(self._get_columns_with_lazy_images(preprocessor))
        preprocessed: Any = np.empty((len(self), *preprocessor.shape), np.float32)
        if source.on_disk and byte_count > get_memory_limit_bytes() // 4:
            preprocessed = DiskArray(preprocessor.shape, np.float32, len(self))
        chunk_size = _CHUNK_VALUE_COUNT // preprocessor.shape[0]
        for start in range(0, len(source), chunk_size):
            indices = np.flatnonzero(
                (self.row_indices >= start) & (self.row_indices < start + chunk_size)
            )
            if len(indices):
                preprocessed[indices] = preprocessor.transform_columns(
                    self[indices].get_columns(preprocessor.column_formats)
                )
        return preprocessed

    def _get_columns_with_lazy_images(self, preprocessor: Preprocessor) -> dict[str, ParsedColumn]:
        columns = self.get_columns(
            name for name in preprocessor.column_formats if name not in self.examples.image_paths
        )
        for name in self.examples.image_paths:
            images = self.source.columns[name]
            columns[name] = replace(images, values=LazyGather(images.values, self.row_indices))
        return columns
