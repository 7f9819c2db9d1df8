"""Builds a text column's vocabulary, in bounded memory and independently of row order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.duplicates import make_hashes_unique
from annctl.data.hashing import combine_hashes

_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_BYTES = 200_000, 48 << 20
_TYPICAL_TEXT_BYTES = 4000
_TARGET_BIN_COUNT = 16
_MIN_RELATIVE_SCORE = 0.1


def bin_target(y_true: np.ndarray) -> np.ndarray:
    """Returns each row's class index, or its quantile bin if `y_true` has many values."""
    edges = np.unique(y_true)
    if len(edges) > _TARGET_BIN_COUNT:
        quantile_levels = np.arange(1, _TARGET_BIN_COUNT + 1) / _TARGET_BIN_COUNT
        edges = np.unique(np.quantile(y_true, quantile_levels, method="lower"))
    return np.searchsorted(edges, y_true)


def sample_text_indices(texts: np.ndarray, target_bins: np.ndarray) -> np.ndarray:
    """Returns all row indices, or a content-hashed sample if the texts exceed the limits."""
    byte_counts = np.fromiter((len(text.encode()) for text in texts), np.int64, len(texts))
    if len(texts) <= _MAX_SAMPLE_ROW_COUNT and byte_counts.sum() <= _MAX_SAMPLE_BYTES:
        return np.arange(len(texts))
    hashes = make_hashes_unique(
        combine_hashes(pd.util.hash_array(texts, categorize=False), target_bins)
    )
    # Very long texts are sampled less often, or a few would fill the sample.
    order = np.argsort(hashes * np.maximum(byte_counts / _TYPICAL_TEXT_BYTES, 1))[
        :_MAX_SAMPLE_ROW_COUNT
    ]
    sample_size = np.searchsorted(np.cumsum(byte_counts[order]), _MAX_SAMPLE_BYTES, "right")
    return order[: max(1, sample_size)]


def build_vocabulary(
    words: pa.Array,
    row_indices: np.ndarray,
    include_bigrams: bool,
    max_size: int,
    only_collocations: bool = False,
) -> list[str]:
    """Returns the most frequent tokens that occur at least twice.

    Args:
        words: The words of all texts, flattened.
        row_indices: The row of each word.
        include_bigrams: Whether adjacent words, joined by a space, are tokens too.
        max_size: Maximum number of tokens.
        only_collocations: Keeps only bigrams that are significantly more frequent than if their
            words were independent.
    """
    encoded = words.dictionary_encode()
    unique_words, codes = encoded.dictionary, encoded.indices.to_numpy()
    tokens, counts = unique_words, np.bincount(codes, minlength=len(unique_words))
    if include_bigrams:
        keys = codes[:-1].astype(np.int64) * len(unique_words) + codes[1:]
        keys, pair_counts = np.unique(keys[row_indices[:-1] == row_indices[1:]], return_counts=True)
        first, second = np.divmod(keys, len(unique_words))
        is_retained = pair_counts > 1
        if only_collocations:
            expected_counts = counts[first] * (counts[second] / len(codes))
            log_likelihood_ratio = (
                pair_counts * np.log(pair_counts / expected_counts) - pair_counts + expected_counts
            )
            # The threshold is about the maximum that chance reaches among this many bigrams.
            is_retained &= (pair_counts > expected_counts) & (
                log_likelihood_ratio > np.log(len(keys) + 1)
            )
        first, second = first[is_retained], second[is_retained]
        space = pa.scalar(" ", unique_words.type)
        bigrams = pc.binary_join_element_wise(
            unique_words.take(first), unique_words.take(second), space
        )
        tokens = pa.concat_arrays([unique_words, bigrams])
        counts = np.concatenate([counts, pair_counts[is_retained]])
    # A singleton would memorize its row. Excluding it trains the unknown id instead.
    repeated = pa.table({"token": tokens, "count": counts}).filter(counts > 1)
    ranked = repeated.sort_by([("count", "descending"), ("token", "ascending")])
    return ranked["token"][:max_size].to_pylist()


def rank_tokens(
    token_indices: np.ndarray, target_bins: np.ndarray, vocabulary_size: int
) -> tuple[np.ndarray, int]:
    """Ranks tokens by a G-test of their association with the target.

    Args:
        token_indices: The vocabulary index of each token occurrence.
        target_bins: The target bin of each occurrence.
        vocabulary_size: Number of tokens to rank.

    Returns:
        The vocabulary indices, best first, and the number of informative tokens: those whose score
        is significant or close to the best.
    """
    counts = np.bincount(
        token_indices * _TARGET_BIN_COUNT + target_bins,
        minlength=vocabulary_size * _TARGET_BIN_COUNT,
    )
    observed = counts.reshape(vocabulary_size, _TARGET_BIN_COUNT)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(1, len(token_indices))
    ratios = np.divide(observed, expected, out=np.ones_like(expected), where=observed > 0)
    scores = (observed * np.log(ratios)).sum(axis=1).clip(0)  # Half the G-test statistic.
    # About the maximum under the null.
    noise_level = np.log(vocabulary_size + 1) + target_bins.max(initial=0)
    min_score = min(noise_level, scores.max(initial=0) * _MIN_RELATIVE_SCORE)
    return np.argsort(-scores, kind="stable"), int(np.count_nonzero(scores >= min_score))
