"""The interface that evaluation uses to score, compare and plot a task's predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import PseudoObservations
from annctl.output_spec import DecisionRule, PredictionArrays

if TYPE_CHECKING:
    from annctl.metrics.classification import ClassScores
    from annctl.tasks.baseline_models import BaselineTrainingData


class Scoring(ABC):
    """The evaluation methods of a `Task`. Inference uses none of them."""

    baselines: ClassVar[tuple[str, ...]] = ("linear", "boosting")
    loss_metric: ClassVar[str | None] = "log_loss"  # for tuning and importance

    @abstractmethod
    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Returns the names of the metrics that apply to `rows`, in display order."""

    @abstractmethod
    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns the name of the metric by which models are compared."""

    @abstractmethod
    def get_y_pred(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the point predictions in the encoding of `y_true`."""

    @abstractmethod
    def format_target(self, value: Any) -> str | float:
        """Formats one entry of `y_true` or `y_pred` for display."""

    def compute_losses(self, rows: MetricInputs) -> np.ndarray:
        """Returns the loss of each row; by default the zero-one loss."""
        return (self.get_y_pred(rows.predictions) != rows.y_true).astype(float)

    def find_disagreements(self, candidate: MetricInputs, reference: MetricInputs) -> np.ndarray:
        """Returns a mask of the rows on which two models' predictions differ."""
        is_different = self.get_y_pred(candidate.predictions) != self.get_y_pred(
            reference.predictions
        )
        return is_different.reshape(len(candidate), -1).any(axis=1)

    def build_class_scores(self, rows: MetricInputs) -> ClassScores | None:
        """Returns the inputs of the classification metrics; None if `rows` have no classes."""
        return None

    @property
    @abstractmethod
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""

    def predict_naive_baselines(
        self, rows: MetricInputs, last_value: np.ndarray | None
    ) -> dict[str, PredictionArrays]:
        """Returns the predictions of the naive baselines, keyed by baseline name.

        Args:
            rows: The rows to predict.
            last_value: For sequential data, the target of each row's predecessor.
        """
        return {}

    def fit_baseline(
        self, name: str, training_data: BaselineTrainingData
    ) -> Callable[[Any], np.ndarray]:
        """Trains one of `baselines`, and returns a function from features to graph-like outputs."""
        raise NotImplementedError(f"{type(self).__name__} has no baseline to train")

    @abstractmethod
    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns the data points of each chart in the report."""
