"""Pseudo-observations for bootstrap confidence intervals, with one generator for each task.

A small test set may hold no error at all, and then neither does any resample of it. Appending a
few worst-case or best-case rows keeps the interval from collapsing to a point.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from annctl.metrics.inputs import MetricInputs


class PseudoObservations(ABC):
    """Generates rows in the format of one task's predictions."""

    @abstractmethod
    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns a few plausible worst-case rows if `is_wrong`, else best-case rows."""

    def make_adverse_pair[Rows: MetricInputs](
        self, candidate: Rows, reference: Rows
    ) -> tuple[Rows, Rows]:
        """Returns the candidate's and the reference's predictions on rows that favor the latter."""
        loss_differences = candidate.losses - reference.losses
        index = np.array([np.abs(loss_differences).argmax()])
        if loss_differences[index] > 0:
            return candidate[index], reference[index]
        return reference[index], candidate[index]


@dataclass(frozen=True)
class MulticlassPseudoObservations(PseudoObservations):
    """For binary and multiclass classification."""

    class_count: int

    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns one row of the rarest class and one of the most frequent class."""
        y_true = self._find_extreme_classes(rows)
        return self._make_confident_rows(rows, y_true, y_true[::-1] if is_wrong else y_true)

    def make_adverse_pair[Rows: MetricInputs](
        self, candidate: Rows, reference: Rows
    ) -> tuple[Rows, Rows]:
        """Returns two rows: the candidate misclassifies both, and the reference only one."""
        reference_label = reference.predictions["label"][0]
        classes = self._find_extreme_classes(candidate)
        y_true = np.array([reference_label, classes[classes != reference_label][0]])
        return (
            self._make_confident_rows(candidate, y_true, y_true[::-1]),
            self._make_confident_rows(reference, y_true, np.full(2, reference_label)),
        )

    def _find_extreme_classes(self, rows: MetricInputs) -> np.ndarray:
        """Returns the indices of the rarest and the most frequent class that occur."""
        counts = np.bincount(rows.y_true.astype(int), minlength=self.class_count)
        present_count = max(2, int(np.count_nonzero(counts)))
        return np.argsort(counts, kind="stable")[-present_count:][[0, -1]]

    def _make_confident_rows[Rows: MetricInputs](
        self, template: Rows, y_true: np.ndarray, y_pred: np.ndarray
    ) -> Rows:
        """Returns two rows that predict `y_pred` with probability 1."""
        predictions = {
            "label": y_pred,
            "probabilities": (y_pred[:, None] == np.arange(self.class_count)).astype(np.float32),
            "of_truth": (y_pred == y_true).astype(np.float32),
            "needs_review": np.array([False, True]),
        }
        return replace(template[np.zeros(2, int)], y_true=y_true, predictions=predictions)


class MultilabelPseudoObservations(PseudoObservations):
    """For multilabel classification."""

    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns a row with only the rarest label that occurs, and a row without labels."""
        counts = rows.y_true.sum(axis=0, dtype=float)
        y_true = np.zeros((2, len(counts)), bool)
        y_true[0, np.where(counts > 0, counts, np.inf).argmin()] = True
        y_pred = y_true[::-1] if is_wrong else y_true
        predictions = {"label": y_pred, "probabilities": y_pred.astype(np.float32)}
        return replace(rows[np.zeros(2, int)], y_true=y_true, predictions=predictions)

    def make_adverse_pair[Rows: MetricInputs](
        self, candidate: Rows, reference: Rows
    ) -> tuple[Rows, Rows]:
        """Returns a row with all labels that occur and one with none; the candidate swaps them."""
        y_true = np.zeros((2, candidate.y_true.shape[1]), bool)
        y_true[0] = candidate.y_true.any(axis=0)
        predictions = {"label": y_true[::-1], "probabilities": y_true[::-1].astype(np.float32)}
        indices = np.zeros(2, int)
        return (
            replace(candidate[indices], y_true=y_true, predictions=predictions),
            replace(reference[indices], y_true=y_true),
        )


@dataclass(frozen=True)
class AnomalyPseudoObservations(PseudoObservations):
    """For anomaly detection, with or without labels."""

    positive_index: int

    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns one row that is flagged and one that is not."""
        pair, y_true = rows[np.zeros(2, int)], np.arange(2)
        is_flagged = (y_true == self.positive_index) != is_wrong
        predictions = {"anomaly": is_flagged, "score": np.where(is_flagged, np.inf, -np.inf)}
        return replace(
            pair, y_true=y_true if rows.is_labeled else pair.y_true, predictions=predictions
        )


class RegressionPseudoObservations(PseudoObservations):
    """For regression."""

    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns the row with the largest error: outside its interval, or predicted exactly."""
        row = rows[np.array([rows.losses.argmax()])]
        y_pred = row.predictions["prediction"] if is_wrong else row.y_true
        return replace(row, predictions=dict.fromkeys(row.predictions, y_pred))


@dataclass(frozen=True)
class ForecastPseudoObservations(PseudoObservations):
    """For forecasting. `context_keys` name the entries of `predictions` that are metadata."""

    context_keys: tuple[str, ...]

    def make_extreme_rows[Rows: MetricInputs](self, rows: Rows, is_wrong: bool) -> Rows:
        """Returns the row with the largest scaled error: outside its interval, or exact."""
        scale = rows.predictions["naive_error"]
        scaled_losses = rows.losses / np.where(scale > 0, scale**2, np.inf)
        row = rows[np.array([scaled_losses.argmax()])]
        y_pred = row.predictions["prediction"] if is_wrong else row.y_true
        predictions = {name: y_pred for name in row.predictions if name not in self.context_keys}
        return replace(row, predictions=row.predictions | predictions)
