"""The array backend for preprocessing and postprocessing.

That logic is written once against `ArrayOps`. This module implements it in NumPy, and
export/tf_preprocessing/ops.py in TensorFlow for the SavedModel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.images.spec import ImageSpec
from annctl.data.list_cells import ListFormat
from annctl.features.tokenizers.subwords import SubwordTokenizer
from annctl.features.tokenizers.word_index import WordIndex

Array = Any


class ArrayOps:
    """The NumPy implementation of the array operations."""

    xp: Any = np  # Only the functions that the TensorFlow backend's `xp` provides may be used.

    def stack_numeric(self, columns: Sequence[Array]) -> Array:
        """Stacks `columns` along a new last axis, as a float64 copy with NaN for missing values."""
        concatenated = np.concatenate(columns, dtype=np.float64)
        by_column = concatenated.reshape(len(columns), *np.shape(columns[0]))
        return by_column.transpose(*range(1, by_column.ndim), 0)

    def fill_missing(self, values: Array, is_missing: Array, fill_value: Array) -> Array:
        """Returns `values` with `fill_value` where `is_missing`. May modify `values` in place."""
        if is_missing.any():
            np.copyto(values, fill_value, where=is_missing)
        return values

    def cast(self, values: Array, dtype: str) -> Array:
        """Returns `values` as `dtype`, without a copy where possible."""
        return values.astype(dtype, copy=False)

    def may_be_nonzero(self, values: Array) -> bool:
        """Returns False only if all `values` are 0, so that work on them can be skipped."""
        return bool(values.any())

    def sort_unique(self, keys: Array) -> Array:
        """Returns the distinct integers in `keys`, in ascending order."""
        sorted_keys = np.sort(keys)  # `np.unique` hashes first, which is several times slower.
        is_first = np.ones(len(sorted_keys), bool)
        is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
        return sorted_keys[is_first]

    def look_up_categories(
        self, labels: Array, index: dict[str, int], unknown_index: int, missing_index: int
    ) -> Array:
        """Maps each label to its entry in `index`, or to `unknown_index` or `missing_index`."""
        return labels.map_to_indices(index, unknown_index, missing_index)

    def encode_lists(
        self,
        cells: Array,
        list_format: ListFormat,
        index: dict[str, int],
        width: int,
        unknown_index: int | None,
    ) -> Array:
        """Multi-hot encodes the cells along a new last axis; see `ListFormat.encode`."""
        return list_format.encode(cells, index, width, unknown_index)

    def look_up_integers(self, keys: Array, ids: pd.Series) -> Array:
        """Maps each integer key to its entry in `ids`, or to 0 if it has none."""
        indices = ids.index.get_indexer(keys.ravel()).reshape(keys.shape)
        return np.where(indices < 0, 0, ids.to_numpy()[indices])

    def look_up_words(
        self, texts: Array, rules_version: int, index: WordIndex, unknown_id: int
    ) -> tuple[Array, Array]:
        """Returns the word ids of all `texts` as one flat array, and each word's row index."""
        return index.encode_texts(texts, rules_version, unknown_id)

    def look_up_subwords(self, texts: Array, tokenizer: SubwordTokenizer, width: int) -> Array:
        """Returns right-padded subword ids of shape (texts, width)."""
        return tokenizer.encode(texts, width)[0]

    def count_by_row(self, row_indices: Array, texts: Array) -> Array:
        """Returns how often each text's index occurs in `row_indices`."""
        return np.bincount(row_indices, minlength=len(texts))

    def pad_rows(self, ids: Array, row_indices: Array, counts: Array, width: int) -> Array:
        """Converts ragged ids to a left-padded int32 array of shape (rows, width).

        Args:
            ids: The ids of all rows, flattened.
            row_indices: The row of each id, in ascending order.
            counts: Number of ids in each row.
            width: Longer rows keep their first `width` ids.
        """
        if counts.max(initial=0) > width:
            ids = ids[compute_indices_within_rows(row_indices, counts) < width]
        padded = np.zeros((len(counts), width), np.int32)
        padded[np.arange(width) >= width - counts[:, None]] = ids
        return padded

    def gather_names(self, names: pa.Array, indices: Array) -> Array:
        """Returns the name at each of `indices`."""
        return names.take(indices)

    def join_names(self, names: list[str], mask: Array, separator: str) -> Array:
        """Joins, for each row of `mask` with shape (rows, names), the names that it selects."""
        offsets = np.cumsum(mask.sum(axis=1), dtype=np.int32)
        selected_names = pa.array(names).take(np.nonzero(mask)[1])
        return pc.binary_join(
            pa.ListArray.from_arrays(np.r_[0, offsets], selected_names), separator
        )

    def decode_images(self, images: Array, image_spec: ImageSpec) -> Array:
        """Returns the images as pixels that conform to `image_spec`."""
        return images  # Already decoded on reading, where a failure can be reported by row.


def compute_indices_within_rows(row_indices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns each element's index within its row, given ascending `row_indices` and row sizes."""
    starts = np.cumsum(counts) - counts
    return np.arange(len(row_indices)) - starts[row_indices]
