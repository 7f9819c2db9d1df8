"""Chooses test rows, validation rows and ensemble folds that no ancestor was trained on.

Rows keep the role that they had in the parent run, and new rows are divided as in any table. With
`data.time`, the held-out rows are instead the latest of those that are eligible.
"""

from dataclasses import replace

import numpy as np

from annctl.dataset.splitting import SplitKeys, assign_folds, compute_holdout_mask
from annctl.dataset.warm_start.row_usage import RowUsage
from annctl.errors import UserError

NO_FOLD = -1  # The fold of a row on which every ensemble member has trained.
# The largest share of the remaining new rows for each split, which leaves a third to train on.
_MAX_NEW_FRACTIONS = {"test": 1 / 3, "validation": 1 / 2}
_MIN_HELD_OUT_ROW_COUNT = 20
_SUFFICIENT_VALIDATION_ROW_COUNT = 1000


def compute_unseen_holdout_mask(
    keys: SplitKeys, usage: np.ndarray, fraction: float, split_name: str
) -> np.ndarray:
    """Returns a mask of up to about `fraction` of the rows, as `compute_holdout_mask` does.

    Args:
        keys: The keys of the rows to split.
        usage: Their `RowUsage` in the ancestors, which is the same within each group.
        fraction: The fraction to hold out, above 0.
        split_name: "test" or "validation".

    Raises:
        UserError: If too few rows are eligible.
    """
    quota, is_new = fraction * len(usage), usage == RowUsage.UNSEEN
    max_usage = RowUsage.TEST if split_name == "test" else RowUsage.VALIDATION
    is_held_out = ~is_new & (usage <= max_usage)
    shortfall, new_count = quota - is_held_out.sum(), int(is_new.sum())
    max_new_fraction = max(fraction, _MAX_NEW_FRACTIONS[split_name])
    if new_count and keys.times is None:
        new_fraction = float(np.clip(shortfall / new_count, fraction, max_new_fraction))
        is_held_out[is_new] = compute_holdout_mask(keys[is_new], new_fraction)
    elif new_count:
        row_count = is_held_out.sum() + min(shortfall, max_new_fraction * new_count)
        is_held_out |= is_new
        eligible_keys = keys[is_held_out]
        is_latest = compute_holdout_mask(eligible_keys, row_count / is_held_out.sum())
        if not is_latest.any():  # Rows of one time are divided between the two held-out splits.
            is_latest = _select_latest_half(eligible_keys) | (split_name == "validation")
        is_held_out[is_held_out] = is_latest
    _require_held_out_rows(int(is_held_out.sum()), quota, usage, split_name)
    return is_held_out


def _require_held_out_rows(
    row_count: int, expected_count: float, usage: np.ndarray, split_name: str
) -> None:
    """Raises `UserError` if the ancestors leave `row_count` rows, and that is too few to score."""
    if row_count >= max(1, min(_MIN_HELD_OUT_ROW_COUNT, expected_count // 2)):
        return
    used_count = np.count_nonzero(usage >= RowUsage.VALIDATION)
    problem = (
        f"--init-from: the run or its ancestors were trained on {used_count:,} of {len(usage):,} "
        f"rows, counting their duplicates and their data.group. That leaves {row_count:,} "
        f"{split_name} rows, too few to measure the model."
    )
    hint = (
        f"Add new rows to data.train beside the earlier ones, give new rows as data.{split_name}, "
        "or train without --init-from."
    )
    raise UserError(problem, hint)


def reserve_validation_rows(
    keys: SplitKeys, usage: np.ndarray, validates_out_of_fold: bool
) -> np.ndarray:
    """Returns `usage`, with half of the test rows as validation rows if there are too few others.

    That is so for a parent without validation, and for an ensemble that did not store its folds.
    """
    is_eligible = (usage == RowUsage.UNSEEN) | (usage == RowUsage.VALIDATION)
    if validates_out_of_fold:
        is_eligible |= usage >= RowUsage.FIRST_FOLD
    test_indices = np.flatnonzero(usage == RowUsage.TEST)
    if is_eligible.sum() >= min(len(test_indices) / 3, _SUFFICIENT_VALIDATION_ROW_COUNT):
        return usage
    usage = usage.copy()
    usage[test_indices[~_select_latest_half(keys[test_indices])]] = RowUsage.VALIDATION
    return usage


def assign_unseen_folds(keys: SplitKeys, usage: np.ndarray, fold_count: int) -> np.ndarray:
    """Returns each row's fold, whose members never trained on it, or else `NO_FOLD`."""
    fold_ids = np.maximum(usage - RowUsage.FIRST_FOLD, NO_FOLD).astype(np.int32)
    if (is_untrained := usage < RowUsage.TRAIN).any():
        fold_ids[is_untrained] = assign_folds(keys[is_untrained], fold_count)
    return fold_ids


def _select_latest_half(keys: SplitKeys) -> np.ndarray:
    """Selects the latest rows, or a random sample if they have no times or all share one."""
    mask = compute_holdout_mask(keys, 1 / 2)
    return mask if mask.any() else compute_holdout_mask(replace(keys, times=None), 1 / 2)
