"""The arrays that metrics are computed from, independent of any particular task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from annctl.metrics.classification import ClassScores
from annctl.output_spec import DecisionRule, PredictionArrays


class Scorer(Protocol):
    """What metrics require of a task."""

    def compute_losses(self, rows: MetricInputs) -> np.ndarray:
        """Returns the loss of each row."""

    def build_class_scores(self, rows: MetricInputs) -> ClassScores | None:
        """Returns the inputs of the classification metrics; None if the rows have no classes."""

    def get_center_and_scale(self) -> tuple[float, float]:
        """Returns the center and the scale of the target."""


@dataclass(frozen=True)
class MetricInputs:
    """One target's true values, predictions and sample weights, with rows on the first axis."""

    task: Scorer
    decision: DecisionRule
    y_true: np.ndarray
    predictions: PredictionArrays
    sample_weight: np.ndarray
    group_ids: np.ndarray | None = None  # a cluster id, shared by rows that are not independent
    pseudo_row_count: int = 0  # how many of the last rows are pseudo-observations

    def __len__(self) -> int:
        return len(self.y_true)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            y_true=self.y_true[indices],
            predictions={name: values[indices] for name, values in self.predictions.items()},
            sample_weight=self.sample_weight[indices],
            group_ids=None if self.group_ids is None else self.group_ids[indices],
        )

    @cached_property
    def is_labeled(self) -> bool:
        """Whether every row has a target; False for an anomaly detector's unlabeled rows."""
        return not np.isnan(self.y_true.T[:1] if self.y_true.ndim == 2 else self.y_true).any()

    @cached_property
    def losses(self) -> np.ndarray:
        """The loss of each row."""
        return self.task.compute_losses(self)

    @cached_property
    def class_scores(self) -> ClassScores | None:
        """The inputs of the classification metrics; None if the task has no classes."""
        return self.task.build_class_scores(self)

    def get_row_scores(self, score_function: Callable[[Self], np.ndarray]) -> np.ndarray:
        """Returns `score_function(self)`, cached so that bootstrap resamples reuse it."""
        if score_function not in self._scores:
            self._scores[score_function] = score_function(self)
        return self._scores[score_function]

    @cached_property
    def _scores(self) -> dict[object, np.ndarray]:
        return {}
