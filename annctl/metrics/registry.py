"""The registry of weighted metrics. The tests check them against scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from annctl.metrics.classification import ClassScores
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.regression import (
    compute_deviances,
    compute_interval_scores,
    compute_mean_pinball_losses,
    is_covered,
)

Metrics = dict[str, float]


@dataclass(frozen=True)
class WeightedRows:
    """Rows under one set of weights, with cached intermediates that several metrics share."""

    rows: MetricInputs
    weights: np.ndarray

    def compute_mean(self, values: np.ndarray) -> float:
        """Returns the weighted mean of `values`, of shape (rows,)."""
        return self.weights @ values / self._total_weight

    @cached_property
    def class_scores(self) -> ClassScores:
        """The inputs of the classification metrics. Only valid for tasks with classes."""
        assert self.rows.class_scores is not None
        return self.rows.class_scores

    @cached_property
    def per_class_metrics(self) -> dict[str, np.ndarray]:
        """Each class's precision, recall and F1."""
        return self.class_scores.compute_per_class_metrics(self.weights)

    @cached_property
    def areas(self) -> np.ndarray:
        """ROC AUC and average precision."""
        return self.class_scores.compute_areas(self.weights)

    @cached_property
    def _total_weight(self) -> float:
        return self.weights.sum()


@dataclass(frozen=True)
class Metric:
    """A metric's function and properties."""

    compute: Callable[[WeightedRows], float]
    lower_is_better: bool = False
    needs_threshold: bool = False
    needs_ranking: bool = False  # Sorts the rows once per class, which is slow for many classes.


def compute_metric_gain(metric: str, value: float, reference: float) -> float:
    """Returns the improvement of `value` over `reference`; positive is better."""
    return reference - value if METRICS[metric].lower_is_better else value - reference


def _compute_accuracy(weighted_rows: WeightedRows) -> float:
    return weighted_rows.compute_mean(weighted_rows.class_scores.is_correct)


def _compute_balanced_accuracy(weighted_rows: WeightedRows) -> float:
    recalls = weighted_rows.per_class_metrics["recall"]
    return np.nansum(recalls) / np.isfinite(recalls).sum()


def _make_class_metric(name: str) -> Callable[[WeightedRows], float]:
    return lambda weighted_rows: weighted_rows.class_scores.aggregate_metric(
        name, weighted_rows.per_class_metrics
    )


def _compute_cost(weighted_rows: WeightedRows) -> float:
    false_negatives, false_positives = weighted_rows.class_scores.error_counts
    return weighted_rows.compute_mean(
        weighted_rows.rows.decision.objective_value * false_negatives + false_positives
    )


def _compute_log_loss(weighted_rows: WeightedRows) -> float:
    return weighted_rows.compute_mean(weighted_rows.class_scores.log_losses)


def _compute_review_rate(weighted_rows: WeightedRows) -> float:
    return weighted_rows.compute_mean(weighted_rows.rows.predictions["needs_review"])


def _compute_confident_accuracy(weighted_rows: WeightedRows) -> float:
    is_confident = ~weighted_rows.rows.predictions["needs_review"]
    return weighted_rows.compute_mean(
        is_confident & weighted_rows.class_scores.is_correct
    ) / weighted_rows.compute_mean(is_confident)


def _compute_flagged_rate(weighted_rows: WeightedRows) -> float:
    return weighted_rows.compute_mean(weighted_rows.rows.predictions["anomaly"])


def _compute_rmse(weighted_rows: WeightedRows) -> float:
    return np.sqrt(weighted_rows.compute_mean(weighted_rows.rows.losses))


def _compute_mae(weighted_rows: WeightedRows) -> float:
    return weighted_rows.compute_mean(np.sqrt(weighted_rows.rows.losses))


def _compute_r2(weighted_rows: WeightedRows) -> float:
    y_true = weighted_rows.rows.y_true
    if np.ptp(y_true) == 0:
        return np.nan
    variance = weighted_rows.compute_mean((y_true - weighted_rows.compute_mean(y_true)) ** 2)
    return 1 - weighted_rows.compute_mean(weighted_rows.rows.losses) / variance


def _compute_mase(weighted_rows: WeightedRows) -> float:
    """Skips series with a constant history, whose naive error is 0."""
    scale = weighted_rows.rows.predictions["naive_error"]
    scaled = np.where(scale > 0, np.sqrt(weighted_rows.rows.losses) / scale, 0)
    return weighted_rows.compute_mean(scaled) / weighted_rows.compute_mean(scale > 0)


def _compute_mape(weighted_rows: WeightedRows) -> float:
    """Returns NaN if any target is 0, since skipping those rows would bias the score."""
    y_true = weighted_rows.rows.y_true
    if not y_true.all():
        return np.nan
    return weighted_rows.compute_mean(np.sqrt(weighted_rows.rows.losses) / np.abs(y_true))


def _compute_wape(weighted_rows: WeightedRows) -> float:
    mean_magnitude = weighted_rows.compute_mean(np.abs(weighted_rows.rows.y_true))
    return _compute_mae(weighted_rows) / mean_magnitude if mean_magnitude else np.nan


def _make_mean_metric(
    score_function: Callable[[MetricInputs], np.ndarray],
) -> Callable[[WeightedRows], float]:
    return lambda weighted_rows: weighted_rows.compute_mean(
        weighted_rows.rows.get_row_scores(score_function)
    )


METRICS = {
    "accuracy": Metric(_compute_accuracy, needs_threshold=True),
    "balanced_accuracy": Metric(_compute_balanced_accuracy, needs_threshold=True),
    "precision": Metric(_make_class_metric("precision"), needs_threshold=True),
    "recall": Metric(_make_class_metric("recall"), needs_threshold=True),
    "f1": Metric(_make_class_metric("f1"), needs_threshold=True),
    "cost": Metric(_compute_cost, lower_is_better=True, needs_threshold=True),
    "roc_auc": Metric(lambda weighed: weighed.areas[0], needs_ranking=True),
    "pr_auc": Metric(lambda weighed: weighed.areas[1], needs_ranking=True),
    "log_loss": Metric(_compute_log_loss, lower_is_better=True),
    "review_share": Metric(_compute_review_rate, lower_is_better=True, needs_threshold=True),
    "confident_accuracy": Metric(_compute_confident_accuracy, needs_threshold=True),
    "flagged_share": Metric(_compute_flagged_rate, lower_is_better=True, needs_threshold=True),
    "mase": Metric(_compute_mase, lower_is_better=True),
    "rmse": Metric(_compute_rmse, lower_is_better=True),
    "mae": Metric(_compute_mae, lower_is_better=True),
    "r2": Metric(_compute_r2),
    "mape": Metric(_compute_mape, lower_is_better=True),
    "wape": Metric(_compute_wape, lower_is_better=True),
    "deviance": Metric(_make_mean_metric(compute_deviances), lower_is_better=True),
    "coverage": Metric(_make_mean_metric(is_covered)),
    "interval_score": Metric(_make_mean_metric(compute_interval_scores), lower_is_better=True),
    "pinball": Metric(_make_mean_metric(compute_mean_pinball_losses), lower_is_better=True),
}
