"""Replaces high-cardinality category ids with target encodings and counts, for the trees."""

from typing import NamedTuple

import numpy as np

from annctl.network.forest import CategoryEncoding
from annctl.training.boosting.job import BoostingJob, TreeTarget

_PRIOR_SAMPLE_SIZE = 5  # Shrinks each category's mean toward the global mean.


class TreeFeatures(NamedTuple):
    """The feature matrix of all rows, and the lookup tables that encode a new row's ids."""

    x: np.ndarray
    encodings: list[CategoryEncoding]


def build_tree_features(
    job: BoostingJob, target: TreeTarget, is_training: np.ndarray
) -> TreeFeatures:
    """Builds the trees' features, with out-of-fold target encoding.

    Args:
        job: The rows and their folds.
        target: The labels and sample weights.
        is_training: Mask of the rows whose labels may be used. Each of these rows is encoded from
            the other folds only.
    """
    if not job.id_columns:
        return TreeFeatures(job.x, [])
    labels = target.objective.encode_labels(target.labels)
    weights = target.weight * is_training
    weighted_labels = weights[:, None] * (labels - np.average(labels, axis=0, weights=weights))
    summands = np.column_stack([weights, weighted_labels])
    fold_count = int(job.encoding_folds.max()) + 1
    columns, encodings = [job.x[:, : job.numeric_column_count]], []
    for column_index, id_count in job.id_columns:
        ids = job.x[:, column_index].astype(int)
        fold_sums = np.zeros((fold_count, id_count, summands.shape[1]))
        np.add.at(fold_sums, (job.encoding_folds, ids), summands)
        total_sums = fold_sums.sum(axis=0)
        means = _compute_smoothed_means(total_sums)
        counts = np.bincount(ids[is_training], minlength=id_count)
        out_of_fold_means = _compute_smoothed_means(total_sums - fold_sums)[job.encoding_folds, ids]
        columns += [
            np.where(is_training[:, None], out_of_fold_means, means[ids]),
            counts[ids, None],
        ]
        for table in (*means.T, counts):
            encodings.append(CategoryEncoding(column_index, tuple(table.tolist())))
    return TreeFeatures(np.hstack(columns, dtype=np.float32), encodings)


def _compute_smoothed_means(sums: np.ndarray) -> np.ndarray:
    """The last axis of `sums` holds the sum of weights, then the sums of weighted labels."""
    return (sums[..., 1:] / (sums[..., :1] + _PRIOR_SAMPLE_SIZE)).astype(np.float32)
