"""Computes one target's metrics, confidence intervals, naive baselines and slices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from annctl.data.categorical_array import sort_categories
from annctl.evaluation.bootstrap import compute_confidence_intervals
from annctl.evaluation.results import ClassificationReport, ClassReport, TargetEvaluation
from annctl.inference.predictor import Predictor
from annctl.metrics.registry import Metrics
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.scores import SliceMetrics, TargetMetrics
from annctl.tasks.base import has_target
from annctl.tasks.forecasting import STEP_KEY, ForecastTask
from annctl.tasks.predictions import LabeledPredictions
from annctl.tasks.summary import TaskSummary

OTHER_GROUPS = "(others)"
_MAX_GROUP_COUNT = 2000  # Limits a slice's table. Gates check any number of groups.
_MAX_RANKED_BASELINE_VALUES = 1_000_000


@dataclass(frozen=True)
class TargetRows:
    """One target's predictions and the rows that they belong to.

    Attributes:
        predictions: The predictions, true values and sample weights.
        scored_rows: The rows that have a value for this target.
    """

    predictions: LabeledPredictions
    scored_rows: ScoredRows

    @classmethod
    def split_by_target(cls, scored_rows: ScoredRows, predictor: Predictor) -> list[Self]:
        """Returns one instance per target, without the rows in which that target is missing."""
        targets, target_rows = predictor.get_scoring_targets(scored_rows), []
        for target_index, target in enumerate(targets):
            is_labeled = has_target(scored_rows.y_true_by_target[target_index])
            labeled_rows = (
                scored_rows
                if is_labeled.all() or not target.task.column
                else scored_rows[is_labeled]
            )
            output = targets.split_output(labeled_rows.output)[target_index]
            y_true = labeled_rows.y_true_by_target[target_index]
            target_rows.append(
                cls(
                    target.build_predictions(
                        output, y_true, labeled_rows.row_weights, labeled_rows.group_ids
                    ),
                    labeled_rows,
                )
            )
        return target_rows

    def __len__(self) -> int:
        return len(self.scored_rows)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return replace(
            self, predictions=self.predictions[selection], scored_rows=self.scored_rows[selection]
        )

    @property
    def primary_metric(self) -> str:
        """The name of the metric that the target's decision rule optimizes."""
        return self.predictions.task.get_primary_metric(self.predictions.decision)

    def select_unseen(self) -> Self:
        """Returns the rows that the run was not trained on."""
        in_training_set = self.scored_rows.in_training_set
        return (
            self if in_training_set is None or not in_training_set.any() else self[~in_training_set]
        )

    def split_by_group(
        self, column: str, max_group_count: int | None = None
    ) -> dict[str, LabeledPredictions]:
        """Splits by a slice column, pooling all but the `max_group_count` largest groups."""
        labels = self.scored_rows.slice_values[column]
        names, group_ids, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        group_indices = np.split(np.argsort(group_ids, kind="stable"), np.cumsum(sizes)[:-1])
        by_size = np.argsort(-sizes, kind="stable")
        indices_by_name = {
            str(names[index]): group_indices[index] for index in by_size[:max_group_count]
        }
        groups = {
            name: self.predictions[indices_by_name[name]]
            for name in sort_categories(indices_by_name)
        }
        if pooled_indices := [group_indices[index] for index in by_size[len(indices_by_name) :]]:
            groups[OTHER_GROUPS] = self.predictions[np.concatenate(pooled_indices)]
        return groups

    def predict_naive_baselines(self) -> dict[str, LabeledPredictions]:
        """Returns the predictions of each naive baseline, by name."""
        predictions = self.predictions
        baselines = predictions.task.predict_naive_baselines(
            predictions, self.scored_rows.last_value
        )
        return {
            name: replace(predictions, predictions=arrays) for name, arrays in baselines.items()
        }


def compute_target_metrics(target_rows: TargetRows) -> TargetMetrics:
    """Computes one target's metrics, with confidence intervals, naive baselines and slices."""
    predictions = target_rows.predictions
    unseen = target_rows.select_unseen().predictions
    task = TaskSummary.from_task(predictions.task)
    threshold = predictions.decision.threshold
    if not len(predictions):
        return TargetMetrics(task=task, threshold=threshold, row_count=0)
    metrics = predictions.compute_metrics()
    is_partly_seen = 0 < len(unseen) < len(predictions)
    include_ranking = len(predictions) * predictions.task.output_width < _MAX_RANKED_BASELINE_VALUES
    slices = {
        name: _compute_slice_metrics(target_rows.split_by_group(name, _MAX_GROUP_COUNT))
        for name in target_rows.scored_rows.slice_values
    }
    step_metrics: list[Metrics] | None = None
    if isinstance(predictions.task, ForecastTask):
        step_metrics = [
            {STEP_KEY: int(step), **values} for step, values in slices[STEP_KEY]["groups"].items()
        ]
    return TargetMetrics(
        task=task,
        threshold=threshold,
        row_count=len(predictions),
        step_metrics=step_metrics,
        metrics=metrics,
        confidence_intervals=compute_confidence_intervals(predictions, metrics),
        unseen={"rows": len(unseen), "metrics": unseen.compute_metrics()}
        if is_partly_seen
        else None,
        baselines={
            name: baseline.compute_metrics(baseline.get_metric_names(include_ranking))
            for name, baseline in target_rows.predict_naive_baselines().items()
        },
        slices=slices,
    )


def compute_class_report(predictions: LabeledPredictions) -> ClassReport:
    """Returns the classification report and confusion matrix, in scikit-learn's format.

    scikit-learn itself is not used, since importing it would triple the time of `evaluate`.
    """
    scores = predictions.class_scores if len(predictions) else None
    if scores is None:
        return {"classification_report": None, "confusion_matrix": None}
    _, support, predicted_counts = scores.compute_class_counts(predictions.sample_weight)
    present_indices = np.flatnonzero(support + predicted_counts)
    by_class = scores.compute_per_class_metrics(predictions.sample_weight)
    class_metrics = {
        name.replace("f1", "f1-score"): np.nan_to_num(values) for name, values in by_class.items()
    }

    def average_classes(class_indices: Any, weights: np.ndarray | None = None) -> dict[str, float]:
        means = {
            name: np.average(values[class_indices], weights=weights)
            for name, values in class_metrics.items()
        }
        means["support"] = support[class_indices].sum()
        return {name: float(value) for name, value in means.items()}

    report: ClassificationReport = {
        get_report_key(predictions.task.classes[class_index]): average_classes([class_index])
        for class_index in present_indices
    }
    report["accuracy"] = predictions.compute_metric("accuracy")
    if support.any():
        report |= {
            "macro avg": average_classes(present_indices),
            "weighted avg": average_classes(present_indices, support[present_indices]),
        }
    matrix = scores.compute_confusion_matrix(predictions.sample_weight)
    if matrix is not None and np.all(predictions.sample_weight % 1 == 0):
        matrix = matrix.astype(int)
    return {
        "classification_report": report,
        "confusion_matrix": None if matrix is None else matrix.tolist(),
    }


def get_report_key(label: str) -> str:
    """Returns a class's key in the report, with a suffix if it equals a summary's key."""
    return f"{label} (class)" if label in ("accuracy", "macro avg", "weighted avg") else label


def get_supported_class_metrics(target_evaluation: TargetEvaluation) -> dict[str, Metrics]:
    """Returns the report's entry for each class with nonzero support."""
    report = target_evaluation.classification_report or {}
    entries = {
        name: report.get(get_report_key(name)) for name in target_evaluation.task.classes or []
    }
    return {
        name: entry
        for name, entry in entries.items()
        if isinstance(entry, dict) and entry["support"]
    }


def compute_max_gap(values: Mapping[str, float]) -> float:
    """Returns the range of `values`, ignoring NaN."""
    defined = [value for value in values.values() if not np.isnan(value)]
    return max(defined) - min(defined) if defined else np.nan


def _compute_slice_metrics(groups: dict[str, LabeledPredictions]) -> SliceMetrics:
    by_group = {name: predictions.compute_metrics() for name, predictions in groups.items()}
    gaps = {
        metric: compute_max_gap({name: metrics[metric] for name, metrics in by_group.items()})
        for metric in next(iter(by_group.values()))
    }
    entries = {name: {"rows": len(groups[name]), **metrics} for name, metrics in by_group.items()}
    return {"groups": entries, "gaps": gaps}
