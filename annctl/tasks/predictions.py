"""One target's true values and predictions, with the metrics computed from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from annctl.metrics.inputs import MetricInputs
from annctl.metrics.registry import METRICS, Metrics, WeightedRows
from annctl.tasks.base import Task


@dataclass(frozen=True)
class LabeledPredictions(MetricInputs):
    """The inputs of the metrics, with the task that selects which metrics apply."""

    task: Task

    def append_pseudo_observations(self, pseudo_rows: LabeledPredictions) -> Self:
        """Appends `pseudo_rows`, each weighted by the weighted mean of the sample weights."""
        predictions = {
            name: np.concatenate([values, pseudo_rows.predictions[name]])
            for name, values in self.predictions.items()
            if name in pseudo_rows.predictions
        }
        typical_weight = self.sample_weight @ self.sample_weight / self.sample_weight.sum()
        return replace(
            self,
            y_true=np.concatenate([self.y_true, pseudo_rows.y_true]),
            predictions=predictions,
            sample_weight=np.concatenate(
                [self.sample_weight, np.full(len(pseudo_rows), typical_weight)]
            ),
            group_ids=None,
            pseudo_row_count=len(pseudo_rows),
        )

    def get_metric_names(self, include_ranking: bool = True) -> list[str]:
        """Returns the applicable metrics; without `include_ranking`, those that need no sort."""
        return [
            name
            for name in self.task.get_metric_names(self)
            if include_ranking or not METRICS[name].needs_ranking
        ]

    def compute_metrics(
        self, names: Iterable[str] | None = None, bootstrap_weights: np.ndarray | None = None
    ) -> Metrics:
        """Computes the metrics in `names`, or all. `bootstrap_weights` multiply the row weights."""
        weighted_rows = WeightedRows(
            self,
            self.sample_weight
            if bootstrap_weights is None
            else self.sample_weight * bootstrap_weights,
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            requested_names = self.get_metric_names() if names is None else names
            return {name: float(METRICS[name].compute(weighted_rows)) for name in requested_names}

    def compute_metric(self, name: str, bootstrap_weights: np.ndarray | None = None) -> float:
        """Computes one metric; NaN if it does not apply to these rows."""
        return (
            self.compute_metrics([name], bootstrap_weights)[name]
            if name in self.get_metric_names()
            else np.nan
        )
