"""Computes true and false positives on the scored rows for a range of decision thresholds."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from annctl.metrics import curves
from annctl.metrics.ranking import ThresholdCurve
from annctl.tasks.capabilities import ProbabilisticTask
from annctl.tasks.predictions import LabeledPredictions

# What a threshold selects: rows of the positive class, rows with high anomaly scores,
# (row, label) pairs, or low-confidence rows to review.
SweepMode = Literal["class", "score", "tags", "review"]

_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class OperatingPoint:
    """Weighted true-positive and false-positive counts at one decision threshold."""

    threshold: float | None  # None when each label has its own threshold.
    true_positives: float
    false_positives: float


@dataclass(frozen=True)
class ThresholdSweep:
    """The operating points of one target.

    Attributes:
        mode: What a threshold selects.
        operating_points: In ascending order of threshold. Thresholds are rounded before counting,
            so that each gives the same counts when copied into a config.
        current_index: Index of the operating point that the run uses.
        positives: Total weight of the actual positives.
        negatives: Total weight of the actual negatives.
        false_negative_cost: Cost of a false negative, relative to a false positive.
    """

    mode: SweepMode
    operating_points: list[OperatingPoint]
    current_index: int
    positives: float
    negatives: float
    false_negative_cost: float


def compute_threshold_sweep(predictions: LabeledPredictions) -> ThresholdSweep | None:
    """Returns the sweep of the decision or review threshold, or None without class labels."""
    task = predictions.task
    arrays = predictions.predictions
    decision = predictions.decision
    if predictions.class_scores is None:
        return None
    false_negative_cost = (
        decision.objective_value if decision.threshold_objective == "cost_ratio" else 1.0
    )
    threshold = decision.effective_threshold
    if task.positive_class is not None and not isinstance(threshold, list):
        positive_index = task.classes.index(task.positive_class)
        mode: SweepMode = "class" if isinstance(task, ProbabilisticTask) else "score"
        scores = arrays["score"] if mode == "score" else arrays["probabilities"][:, positive_index]
        return _build_sweep(
            mode,
            (scores, predictions.y_true == positive_index, predictions.sample_weight),
            threshold,
            false_negative_cost,
        )
    if isinstance(task, ProbabilisticTask) and not task.is_multilabel:
        outcomes = (
            task.compute_confidence(arrays),
            predictions.losses > 0,
            predictions.sample_weight,
        )
        return _build_sweep("review", outcomes, decision.review_below or 0.0, false_negative_cost)
    is_positive = predictions.y_true > 0
    sample_weights = np.repeat(predictions.sample_weight, len(task.classes))
    outcomes = arrays["probabilities"].ravel(), is_positive.ravel(), sample_weights
    if not isinstance(threshold, list):
        return _build_sweep("tags", outcomes, threshold, false_negative_cost)

    # With per-label thresholds, insert the run's operating point into a shared-threshold sweep.
    sweep = _build_sweep("tags", outcomes, 0.5, false_negative_cost)
    is_predicted = arrays["label"]
    true_positives = float(sample_weights @ (is_predicted & is_positive).ravel())
    false_positives = float(sample_weights @ (is_predicted & ~is_positive).ravel())
    current_point = OperatingPoint(None, true_positives, false_positives)
    current_index = sum(
        point.true_positives + point.false_positives > true_positives + false_positives
        for point in sweep.operating_points
    )
    return replace(
        sweep,
        operating_points=[
            *sweep.operating_points[:current_index],
            current_point,
            *sweep.operating_points[current_index:],
        ],
        current_index=current_index,
    )


def _build_sweep(
    mode: SweepMode,
    outcomes: curves.BinaryOutcomes,
    current_threshold: float,
    false_negative_cost: float,
) -> ThresholdSweep:
    levels = curves.compute_threshold_curves(*outcomes)["threshold"]
    thresholds = sorted({current_threshold, *map(_round_threshold, levels)})
    curve = ThresholdCurve.from_scores(*outcomes)
    # Match the tasks: they compare in float32, and an anomaly score must exceed the threshold.
    side: Literal["left", "right"] = "left" if mode == "score" else "right"
    level_counts = np.searchsorted(-curve.thresholds, -np.array(thresholds, np.float32), side)
    true_positives = np.r_[0, curve.true_positives][level_counts]
    predicted_positives = np.r_[0, curve.predicted_positives][level_counts]
    positives = float(curve.true_positives[-1])
    total = float(curve.predicted_positives[-1])
    if mode == "review":
        # Review selects the rows below the threshold.
        true_positives = positives - true_positives
        predicted_positives = total - predicted_positives
    counts = zip(
        thresholds,
        true_positives.tolist(),
        (predicted_positives - true_positives).tolist(),
        strict=True,
    )
    operating_points = [OperatingPoint(*point_counts) for point_counts in counts]
    return ThresholdSweep(
        mode,
        operating_points,
        thresholds.index(current_threshold),
        positives,
        total - positives,
        false_negative_cost,
    )


def _round_threshold(threshold: float) -> float:
    """Rounds to a few significant digits; for a probability near 1, those of its complement."""
    if 0.99 < threshold < 1:
        return round(1 - float(f"{1 - threshold:.2g}"), 9)
    return float(f"{threshold:.{_SIGNIFICANT_DIGITS}g}")
