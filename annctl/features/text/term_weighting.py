"""Chooses between TF-IDF and plain term frequency for a text column.

IDF weights suit topics and most sentiment. Term frequency suits style, and targets that sum many
weak effects.
"""

from typing import Any

import numpy as np
import pandas as pd

from annctl.features.ops import ArrayOps
from annctl.features.text.tokens import UNKNOWN_ID, TokenIndex
from annctl.features.text.vocabulary import bin_target
from annctl.features.tokenizers.words import LATEST_RULES_VERSION

MAX_REPEATS_WITH_IDF = 3  # A long text repeats its main topics, and mentions others once.
MAX_REPEATS_WITH_TERM_FREQUENCY = 8
_MIN_TEXT_COUNT, _MAX_TEXT_COUNT = 1000, 4000  # The sample size for the comparison.
_VALIDATION_FRACTION = 0.25
_MAX_CLASS_COUNT = 4  # The most frequent classes are compared.
_RIDGE_DAMPING, _RIDGE_ITERATIONS = 0.6, 20
# If neither weighting is better, their correlations differ by about a quarter of this value,
# divided by the square root of the validation size.
_SIGNIFICANCE_THRESHOLD = 2.5


def compute_idf_weights(
    row_count: int, document_counts: np.ndarray, occurrence_counts: np.ndarray
) -> np.ndarray:
    """Returns each token's smoothed IDF, reduced for tokens that repeat within a text."""
    return (1 + np.log((1 + row_count) / (1 + document_counts))) * np.sqrt(
        (1 + document_counts) / (1 + occurrence_counts)
    )


def prefers_term_frequency(texts: np.ndarray, y_true: np.ndarray, token_index: TokenIndex) -> bool:
    """Returns whether a ridge regression validates significantly better on counts than TF-IDF."""
    if len(texts) < _MIN_TEXT_COUNT:
        return False
    # Ordering by content hash is deterministic, and keeps duplicates in one split.
    sample_indices = np.lexsort([y_true, pd.util.hash_array(texts, categorize=False)])[
        :_MAX_TEXT_COUNT
    ]
    counts, targets = (
        _count_tokens(texts[sample_indices], token_index),
        _encode_targets(y_true[sample_indices]),
    )
    tf_idf = counts.minimum(MAX_REPEATS_WITH_IDF)
    tf_idf *= compute_idf_weights(len(targets), (counts > 0).sum(axis=0), tf_idf.sum(axis=0))
    validation_count = int(_VALIDATION_FRACTION * len(targets))
    idf_correlation = _compute_validation_correlation(tf_idf, targets, validation_count)
    improvement = _compute_validation_correlation(counts, targets, validation_count) - max(
        idf_correlation, 0
    )
    return improvement > _SIGNIFICANCE_THRESHOLD / np.sqrt(validation_count)


def _count_tokens(texts: np.ndarray, token_index: TokenIndex) -> Any:
    """Returns a sparse count matrix of shape (texts, ids)."""
    from scipy.sparse import csr_array

    word_ids, row_indices = token_index.word_index.encode_texts(
        texts, LATEST_RULES_VERSION, UNKNOWN_ID
    )
    ids, row_indices = token_index.build_bags(
        word_ids, row_indices, MAX_REPEATS_WITH_TERM_FREQUENCY, ArrayOps()
    )
    return csr_array(
        (np.ones(len(ids)), (row_indices, ids)), shape=(len(texts), token_index.id_count)
    )


def _encode_targets(y_true: np.ndarray) -> np.ndarray:
    """Returns quantile bin indices for a continuous target, else one-hot frequent classes."""
    target_bins = bin_target(y_true)
    if len(np.unique(target_bins)) < len(np.unique(y_true)):
        return target_bins[:, None].astype(float)
    class_counts = np.bincount(target_bins)
    frequent_classes = np.argsort(-class_counts, kind="stable")[
        : min(_MAX_CLASS_COUNT, len(class_counts) - 1)
    ]
    return (target_bins[:, None] == frequent_classes).astype(float)


def _compute_validation_correlation(
    term_weights: Any, targets: np.ndarray, validation_count: int
) -> float:
    """Fits a ridge regression, and returns its correlation on the last `validation_count` rows."""
    from scipy.sparse.linalg import lsqr, norm

    normalized = (term_weights / np.maximum(norm(term_weights, axis=1), 1e-6)[:, None]).tocsr()
    training, centered = (
        normalized[:-validation_count],
        targets - targets[:-validation_count].mean(axis=0),
    )
    y_pred = np.zeros_like(centered[-validation_count:])
    for column, target in enumerate(centered[:-validation_count].T):
        coefficients = lsqr(training, target, damp=_RIDGE_DAMPING, iter_lim=_RIDGE_ITERATIONS)[0]
        y_pred[:, column] = normalized[-validation_count:] @ coefficients
    y_true = centered[-validation_count:]
    norm_product = np.linalg.norm(y_pred) * np.linalg.norm(y_true)
    return float(np.vdot(y_pred, y_true) / max(norm_product, 1e-12))
