"""Splits rows by seeded content hash: independent of file order, and stable as a file grows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

MIN_ROWS_TO_SPLIT = 20


@dataclass(frozen=True)
class SplitKeys:
    """The values that assign each row to a split. Arrays have shape (rows,).

    Attributes:
        group_ids: A hash shared by the rows that must stay in the same split.
        strata: The class index for stratification, or 0.
        times: The values of `data.time`, if it is set.
        is_grouped: Whether `group_ids` come from `data.group`.
    """

    group_ids: np.ndarray
    strata: np.ndarray
    times: np.ndarray | None = None
    is_grouped: bool = False

    def __getitem__(self, indices: np.ndarray) -> Self:
        times = None if self.times is None else self.times[indices]
        return replace(
            self, group_ids=self.group_ids[indices], strata=self.strata[indices], times=times
        )


def compute_holdout_mask(keys: SplitKeys, fraction: float) -> np.ndarray:
    """Returns a mask of about `fraction` of the rows, keeping each group together.

    The rows are the latest ones if `keys` has times, and otherwise a stratified sample.
    """
    if fraction == 0:
        return np.zeros(len(keys.group_ids), bool)
    group_by_row, group_sizes, strata = _index_groups(keys)
    if keys.times is not None:
        end_times = pd.Series(keys.times).groupby(group_by_row).max().to_numpy()
        if keys.is_grouped:  # Ties between end times are broken by hash.
            end_times = np.argsort(np.argsort(end_times, kind="stable"))
        return _select_latest(end_times[group_by_row], fraction)
    is_held_out = np.zeros(len(group_sizes), bool)
    groups_by_stratum = _partition_by_stratum(strata)
    for groups, quota in zip(
        groups_by_stratum, _allocate_quotas(np.bincount(strata, group_sizes), fraction), strict=True
    ):
        candidates = groups[:-1]  # The last group of a class is never held out.
        is_held_out[candidates] = (
            np.cumsum(group_sizes[candidates]) - group_sizes[candidates] / 2 < quota
        )
    if not is_held_out.any() and len(largest_stratum := max(groups_by_stratum, key=len)) > 1:
        is_held_out[largest_stratum[0]] = True
    return _keep_all_classes_in_training(is_held_out, group_by_row, keys.strata)[group_by_row]


def assign_folds(keys: SplitKeys, fold_count: int) -> np.ndarray:
    """Returns each row's fold index, stratified by class and keeping each group together."""
    group_by_row, group_sizes, strata = _index_groups(keys)
    fold_by_group = np.empty(len(group_sizes), np.int32)
    fold_by_group[np.concatenate(_partition_by_stratum(strata))] = (
        np.arange(len(group_sizes)) % fold_count
    )
    return fold_by_group[group_by_row]


def _index_groups(keys: SplitKeys) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's group index in hash order, and each group's size and stratum.

    If many groups mix classes, all groups get stratum 0.
    """
    group_by_row = _compute_dense_ranks(keys.group_ids)
    group_sizes = np.bincount(group_by_row)
    strata = np.zeros(len(group_sizes), np.int16)
    strata[group_by_row] = keys.strata
    if (strata[group_by_row] != keys.strata).any():
        max_strata = pd.Series(keys.strata).groupby(group_by_row).max().to_numpy(np.int16)
        is_mostly_pure = (max_strata[group_by_row] == keys.strata).mean() > 0.9
        strata = max_strata if is_mostly_pure else np.zeros_like(strata)
    return group_by_row, group_sizes, strata


def _compute_dense_ranks(hashes: np.ndarray) -> np.ndarray:
    """Returns the inverse indices of `np.unique`, in half its time and memory."""
    order = np.argsort(hashes)
    sorted_hashes = hashes[order]
    ranks = np.zeros(len(hashes), np.int32)
    ranks[order[1:]] = np.cumsum(sorted_hashes[1:] != sorted_hashes[:-1], dtype=np.int32)
    return ranks


def _partition_by_stratum(strata: np.ndarray) -> list[np.ndarray]:
    """Returns the ascending indices of each stratum."""
    return np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])


def _allocate_quotas(class_sizes: np.ndarray, fraction: float) -> np.ndarray:
    """Returns the number of rows to hold out of each class, by the largest remainder method.

    A class whose exact quota is below 0.5 gets none.
    """
    exact_quotas = class_sizes * fraction
    quotas = np.floor(exact_quotas + 1e-9)
    remainders = np.where(exact_quotas >= 0.5, exact_quotas - quotas, 0)
    unallocated_count = min(
        round(exact_quotas.sum()) - int(quotas.sum()), np.count_nonzero(remainders > 0)
    )
    quotas[np.argsort(-remainders, kind="stable")[:unallocated_count]] += 1
    return quotas


def _keep_all_classes_in_training(
    is_held_out: np.ndarray, group_by_row: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Clears one group in `is_held_out`, in place, for each class that has no training row."""
    training_counts = np.bincount(strata, ~is_held_out[group_by_row])
    for absent_class in np.flatnonzero((training_counts == 0) & (np.bincount(strata) > 0)):
        is_held_out[group_by_row[strata == absent_class].max()] = False
    return is_held_out


def _select_latest(times: np.ndarray, fraction: float) -> np.ndarray:
    """Returns a mask of about the latest `fraction` of `times`, keeping equal times together."""
    distinct_times, counts = np.unique(times, return_counts=True)
    if len(distinct_times) < 2:
        return np.zeros(len(times), bool)
    tail_counts = np.cumsum(counts[::-1])[::-1]
    return times >= distinct_times[1 + np.abs(tail_counts[1:] - fraction * len(times)).argmin()]
