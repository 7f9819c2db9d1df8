"""Distinguishes duplicated records from distinct records that are equal by coincidence."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from annctl.data.categorical_array import CategoricalArray
from annctl.data.hashing import combine_hashes, hash_cells
from annctl.data.parsing.columns import ParsedColumn

_MAX_SAMPLE_SIZE = 100_000
_MIN_DISTINCT_ROWS_FOR_GCD = 20
# At this many duplicates per row, the table has so few distinct rows that all splits share them.
_SATURATED_DUPLICATES_PER_ROW = 10


def has_coincidental_duplicates(columns: Iterable[ParsedColumn], row_hashes: np.ndarray) -> bool:
    """Returns whether there are duplicate rows, and low column cardinality explains them.

    The observed number of duplicates per row is compared with its expectation under independent
    columns: the row count times the product of the columns' collision probabilities.
    """
    sorted_hashes = np.sort(row_hashes)
    if not (sorted_hashes[1:] == sorted_hashes[:-1]).any():
        return False
    row_count = len(row_hashes)
    expected_duplicates_per_row = float(row_count)
    for column in columns:
        sample = column[:_MAX_SAMPLE_SIZE]
        counts = np.unique(hash_cells(sample), return_counts=True)[1]
        is_high_cardinality = len(counts) > max(100, np.sqrt(row_count))
        has_frequent_categories = isinstance(sample.values, CategoricalArray) and counts.mean() >= 5
        if is_high_cardinality and not has_frequent_categories:
            return False
        expected_duplicates_per_row *= float(counts @ counts) / counts.sum() ** 2
    occurrence_counts = np.unique(sorted_hashes, return_counts=True)[1].astype(float)
    duplicates_per_row = occurrence_counts @ (occurrence_counts - 1) / row_count
    # Dependent columns, such as a feature and the target, collide more often than independent ones.
    is_plausible = (
        duplicates_per_row <= 2.5 * expected_duplicates_per_row
        or duplicates_per_row >= _SATURATED_DUPLICATES_PER_ROW
    )
    return bool(expected_duplicates_per_row >= 0.2 and is_plausible)


def make_hashes_unique(row_hashes: np.ndarray) -> np.ndarray:
    """Combines each hash with its occurrence index, so duplicate rows get distinct hashes."""
    return combine_hashes(row_hashes, _compute_occurrence_indices(row_hashes))


def compute_record_ids(row_hashes: np.ndarray, are_duplicates_coincidental: bool) -> np.ndarray:
    """Returns an ID for each row that is shared only by the copies of the same record.

    Args:
        row_hashes: The hash of each row.
        are_duplicates_coincidental: Whether equal rows may be distinct records.
    """
    if not are_duplicates_coincidental:
        return row_hashes
    occurrence_counts = np.unique(row_hashes, return_counts=True)[1]
    # A common divisor of all counts indicates that the same file was loaded that many times.
    replication_factor = (
        np.gcd.reduce(occurrence_counts)
        if len(occurrence_counts) >= _MIN_DISTINCT_ROWS_FOR_GCD
        else 1
    )
    return combine_hashes(row_hashes, _compute_occurrence_indices(row_hashes) // replication_factor)


def compute_group_minimum(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns, for each row, the minimum of `values` over the rows with the same key."""
    return pd.Series(values).groupby(keys, sort=False).transform("min").to_numpy()


def _compute_occurrence_indices(row_hashes: np.ndarray) -> np.ndarray:
    """Returns, for each row, the number of earlier rows with the same hash."""
    return pd.Series(row_hashes).groupby(row_hashes, sort=False).cumcount().to_numpy()
