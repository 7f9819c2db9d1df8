"""Ranking metrics and threshold curves of binary scores."""

from typing import NamedTuple, Self

import numpy as np

_TINY = np.finfo(float).tiny


class Ranking:
    """Each row's rank among the positive rows' scores, reusable under any sample weights."""

    def __init__(self, scores: np.ndarray, is_positive: np.ndarray) -> None:
        self._positive_indices = np.flatnonzero(is_positive)
        levels, self._level_indices = np.unique(
            -scores[self._positive_indices], return_inverse=True
        )
        self._level_count = len(levels)
        # Even bins lie between two score levels; odd bins are ties with one level.
        left_indices = np.searchsorted(levels, -scores, "left")
        self._bin_indices = left_indices + np.searchsorted(levels, -scores, "right")

    def compute_areas(self, weights: np.ndarray) -> tuple[float, float]:
        """Returns ROC AUC and average precision; NaN unless both classes occur."""
        level_weights = np.bincount(
            self._level_indices, weights[self._positive_indices], self._level_count
        )
        bin_weights = np.bincount(self._bin_indices, weights, 2 * self._level_count + 1)
        if len(self._positive_indices) in (0, len(weights)):
            return np.nan, np.nan
        positives = level_weights.sum()
        negatives = bin_weights.sum() - positives
        predicted_positives = np.cumsum(bin_weights)[1::2]
        true_positives = np.cumsum(level_weights)
        higher_negatives = (
            predicted_positives - true_positives - (bin_weights[1::2] - level_weights) / 2
        )
        precision = true_positives / np.maximum(predicted_positives, _TINY)
        roc_auc = 1 - level_weights @ higher_negatives / (positives * negatives)
        return float(roc_auc), float(level_weights @ precision / positives)


class ThresholdCurve(NamedTuple):
    """Weighted counts of the rows at or above each distinct score, in descending order."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    predicted_positives: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray
    ) -> Self:
        """Builds the curve with every distinct score as a threshold."""
        negated_scores, level_indices = np.unique(-scores.astype(float), return_inverse=True)
        true_positives = np.cumsum(np.bincount(level_indices, is_positive * sample_weight))
        return cls(
            -negated_scores, true_positives, np.cumsum(np.bincount(level_indices, sample_weight))
        )

    @property
    def precision(self) -> np.ndarray:
        """The precision at each threshold."""
        return self.true_positives / self.predicted_positives

    @property
    def recall(self) -> np.ndarray:
        """The recall at each threshold."""
        return self.true_positives / (self.true_positives[-1] or 1)

    @property
    def f1(self) -> np.ndarray:
        """The F1 score at each threshold."""
        return 2 * self.true_positives / (self.predicted_positives + self.true_positives[-1])
