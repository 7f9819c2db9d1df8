"""The cross-validation folds of `train --folds`."""

from typing import NamedTuple

import numpy as np

from annctl.dataset.dataset import Dataset
from annctl.dataset.split import Split
from annctl.dataset.splitting import assign_folds, compute_holdout_mask
from annctl.errors import UserError


class Fold(NamedTuple):
    """The rows that one fold's model is fitted on, and the rows that it is scored on."""

    train_and_validation: Split
    held_out: Split


def make_folds(dataset: Dataset, fold_count: int) -> list[Fold]:
    """Splits the rows outside the test split into `fold_count` folds.

    With `data.time`, each fold trains only on the rows before it (an expanding window).
    The rows of `data.validation` validate every fold, and are never scored.
    """
    splits = (dataset.train, dataset.validation, dataset.excluded)
    indices = np.sort(np.concatenate([split.row_indices for split in splits]))
    all_rows = Split(dataset.train.examples, indices)
    is_validation = dataset.table.match_validation_file(all_rows)
    rows, indices = all_rows[~is_validation], indices[~is_validation]
    keys = dataset.table.split_keys[indices]
    fold_by_row, folds = assign_folds(keys, fold_count), []
    for fold_index in range(fold_count):
        is_held_out, is_training = fold_by_row == fold_index, fold_by_row != fold_index
        if keys.times is not None:
            is_later = compute_holdout_mask(keys, (fold_count - fold_index) / (fold_count + 1))
            is_held_out, is_training = (
                is_later
                & ~compute_holdout_mask(keys, (fold_count - fold_index - 1) / (fold_count + 1)),
                ~is_later,
            )
        if (
            not is_held_out.any()
            or np.isin(indices[is_training], dataset.excluded.row_indices).all()
        ):
            problem = "there are too few rows, groups or times for so many folds"
            raise UserError(f"--folds {fold_count}: {problem}.")
        is_fitted = is_validation.copy()
        is_fitted[~is_validation] = is_training
        folds.append(Fold(all_rows[is_fitted], rows[is_held_out]))
    return folds
