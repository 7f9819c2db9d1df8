"""The statistics behind the single-label and multi-label classification metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from annctl.metrics.ranking import Ranking

_EPSILON = np.finfo(float).eps
_MAX_CACHED_RANK_COUNT = 1 << 22


@dataclass(frozen=True)
class ClassScores(ABC):
    """True classes, predicted classes and class scores of a set of rows."""

    y_true: np.ndarray
    y_pred: np.ndarray
    scores: np.ndarray  # [row, class]
    positive_index: int | None = None  # the class that metrics refer to; None for macro averages
    pseudo_row_count: int = 0  # number of trailing pseudo-observations

    @property
    @abstractmethod
    def is_correct(self) -> np.ndarray:
        """A mask of the rows whose prediction matches the target exactly."""

    @property
    @abstractmethod
    def error_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The false negatives and the false positives of each row."""

    @abstractmethod
    def compute_class_counts(
        self, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each class's weighted true positives, support and predicted positives."""

    def compute_confusion_matrix(self, weights: np.ndarray) -> np.ndarray | None:
        """Returns the weighted (true, predicted) confusion matrix, for single-label tasks only."""
        return None

    def compute_per_class_metrics(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Returns each class's precision, recall and F1; NaN where undefined."""
        true_positives, support, predicted = self.compute_class_counts(weights)
        default_precision = np.where(support > 0, 0, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                "precision": np.where(predicted > 0, true_positives / predicted, default_precision),
                "recall": true_positives / support,
                "f1": 2 * true_positives / (support + predicted),
            }

    def aggregate_metric(self, name: str, per_class_metrics: dict[str, np.ndarray]) -> float:
        """Returns the positive class's metric, or the macro average over the classes that occur."""
        if self.positive_index is not None:
            return per_class_metrics[name][self.positive_index]
        is_present = ~np.isnan(per_class_metrics["f1"])
        return np.nansum(per_class_metrics[name]) / is_present.sum()

    def compute_areas(self, weights: np.ndarray) -> np.ndarray:
        """Returns ROC AUC and average precision, macro-averaged over classes where defined."""
        rankings = (
            self._build_rankings() if self.scores.size > _MAX_CACHED_RANK_COUNT else self._rankings
        )
        areas = np.array([ranking.compute_areas(weights) for ranking in rankings]).reshape(-1, 2)
        defined = areas[~np.isnan(areas[:, 0])]
        return defined.sum(axis=0) / len(defined)

    @cached_property
    def log_losses(self) -> np.ndarray:
        """The log loss of each row."""
        probabilities = (
            self._get_true_class_probabilities().astype(float).reshape(len(self.y_true), -1)
        )
        # Floor the probability of a pseudo-observation at 1 / row count.
        pseudo_probabilities = probabilities[len(probabilities) - self.pseudo_row_count :]
        pseudo_probabilities.clip(1 / len(probabilities), out=pseudo_probabilities)
        return -np.log(np.clip(probabilities, _EPSILON, 1 - _EPSILON)).mean(axis=1)

    @cached_property
    def _rankings(self) -> list[Ranking]:
        return list(self._build_rankings())

    @abstractmethod
    def _build_rankings(self) -> Iterator[Ranking]: ...

    @abstractmethod
    def _get_true_class_probabilities(self) -> np.ndarray: ...


class SingleLabelScores(ClassScores):
    """Scores whose `y_true` and `y_pred` hold one class index per row."""

    @cached_property
    def is_correct(self) -> np.ndarray:
        """A mask of the rows whose prediction matches the target exactly."""
        return self.y_true == self.y_pred

    @cached_property
    def error_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The false negatives and the false positives of each row."""
        is_positive = self.y_true == self.positive_index
        return ~self.is_correct & is_positive, ~self.is_correct & ~is_positive

    def compute_class_counts(
        self, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each class's weighted true positives, support and predicted positives."""
        class_count = self.scores.shape[1]
        return (
            np.bincount(self.y_true, weights * self.is_correct, class_count),
            np.bincount(self.y_true, weights, class_count),
            np.bincount(self.y_pred, weights, class_count),
        )

    def compute_confusion_matrix(self, weights: np.ndarray) -> np.ndarray:
        """Returns the weighted (true, predicted) confusion matrix, for single-label tasks only."""
        class_count = self.scores.shape[1]
        cell_indices = self.y_true * class_count + self.y_pred
        return np.bincount(cell_indices, weights, class_count * class_count).reshape(
            class_count, class_count
        )

    def _build_rankings(self) -> Iterator[Ranking]:
        class_indices = (
            np.unique(self.y_true) if self.positive_index is None else [self.positive_index]
        )
        for index in class_indices:
            yield Ranking(self.scores[:, index], self.y_true == index)

    def _get_true_class_probabilities(self) -> np.ndarray:
        return self.scores[np.arange(len(self.y_true)), self.y_true]


class MultilabelScores(ClassScores):
    """Scores whose `y_true` and `y_pred` are boolean (rows, classes) indicator matrices."""

    @cached_property
    def is_correct(self) -> np.ndarray:
        """A mask of the rows whose prediction matches the target exactly."""
        return (self.y_true == self.y_pred).all(axis=1)

    @cached_property
    def error_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The false negatives and the false positives of each row."""
        false_negatives = self.y_true & ~self.y_pred
        false_positives = self.y_pred & ~self.y_true
        return false_negatives.sum(axis=1), false_positives.sum(axis=1)

    def compute_class_counts(
        self, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each class's weighted true positives, support and predicted positives."""
        class_count = self.scores.shape[1]
        true_positives, support, predicted = (
            np.bincount(classes, weights[rows], class_count)
            for rows, classes in self._nonzero_indices
        )
        return true_positives, support, predicted

    @cached_property
    def _nonzero_indices(self) -> list[tuple[np.ndarray, ...]]:
        """Sparse (row, class) indices, which are far fewer than the cells of the matrices."""
        matrices = (self.y_true & self.y_pred, self.y_true, self.y_pred)
        return [np.nonzero(matrix) for matrix in matrices]

    def _build_rankings(self) -> Iterator[Ranking]:
        for index in np.flatnonzero(self.y_true.any(axis=0)):
            yield Ranking(self.scores[:, index], self.y_true[:, index])

    def _get_true_class_probabilities(self) -> np.ndarray:
        return np.where(self.y_true, self.scores, 1 - self.scores)
