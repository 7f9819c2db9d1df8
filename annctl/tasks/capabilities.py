"""Interfaces that only some tasks implement. Callers select them with `isinstance`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from annctl.errors import UserError
from annctl.metrics.inputs import MetricInputs
from annctl.output_spec import DecisionRule, PredictionArrays
from annctl.tasks.base import Task


class ClassificationTask(Task):
    """A task whose target holds labels from `classes`. An anomaly detector's are optional."""

    @abstractmethod
    def compute_class_totals(
        self, y_true: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray:
        """Returns the total sample weight of each class, or its row count if `weight` is None."""


class ProbabilisticTask(ClassificationTask):
    """A task whose predictions include `probabilities`, of shape (rows, classes)."""

    @abstractmethod
    def get_notices(self) -> list[str]:
        """Returns notes on other possible readings of a target whose task was inferred."""

    def compute_confidence(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the probability of each row's predicted class."""
        labels = self.get_y_pred(predictions)
        return predictions["probabilities"][np.arange(len(labels)), labels]

    def parse_classes(self, prediction: str) -> list[str]:
        """Returns the classes that a formatted prediction names."""
        return [prediction]

    def to_json_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Returns the row with its probabilities keyed by class name."""
        return row | {"probabilities": dict(zip(self.classes, row["probabilities"], strict=True))}


class ThresholdedTask(Task):
    """A task that predicts by comparing a probability or a score with a decision threshold."""

    @abstractmethod
    def tune_threshold(self, validation_rows: MetricInputs) -> DecisionRule:
        """Returns `validation_rows.decision` with its threshold tuned on those rows."""

    def with_threshold(self, decision: DecisionRule, threshold: float) -> DecisionRule:
        """Returns `decision` with a threshold that the user sets after training.

        Raises:
            UserError: If `threshold` is not a probability.
        """
        if not 0 <= threshold <= 1:
            problem = f"The threshold {threshold} is out of range."
            raise UserError(problem, "Give a probability from 0 to 1.")
        return replace(decision, threshold=threshold)
