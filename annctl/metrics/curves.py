"""Computes the threshold and calibration curves that several tasks plot."""

import numpy as np

from annctl.metrics.ranking import ThresholdCurve

_CURVE_POINTS = 200
_CALIBRATION_BINS = 10
_MAX_POOLED_PAIRS = 2_000_000

BinaryOutcomes = tuple[np.ndarray, np.ndarray, np.ndarray]  # scores, is_positive, sample_weight


def compute_threshold_curves(
    scores: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns precision, recall and related rates at up to `_CURVE_POINTS` thresholds."""
    curve = ThresholdCurve.from_scores(scores, is_positive, sample_weight)
    false_positives = curve.predicted_positives - curve.true_positives
    points = {
        "threshold": curve.thresholds,
        "precision": curve.precision,
        "recall": curve.recall,
        "false_alarms": false_positives / (false_positives[-1] or 1),
        "f1": curve.f1,
        "share": curve.predicted_positives / curve.predicted_positives[-1],
    }
    # Sample uniformly by arc length along the curves, not by row count.
    axes = [
        curve.thresholds / (np.ptp(curve.thresholds) or 1),
        points["recall"],
        points["false_alarms"],
    ]
    arc_lengths = np.cumsum(np.abs(np.diff(axes, prepend=0)).sum(axis=0))
    sampled_lengths = np.linspace(arc_lengths[0], arc_lengths[-1], _CURVE_POINTS)
    indices = np.unique(np.searchsorted(arc_lengths, sampled_lengths).clip(0, len(arc_lengths) - 1))
    return {name: values[indices] for name, values in points.items()}


def compute_calibration_curve(
    confidence: np.ndarray, is_correct: np.ndarray, sample_weight: np.ndarray
) -> dict[str, list[float]]:
    """Returns the mean confidence and the observed frequency in equal-sized bins."""
    bin_count = int(np.clip(len(is_correct) // 10, 1, _CALIBRATION_BINS))
    bins = np.array_split(np.argsort(confidence), bin_count)
    return {
        "said": [
            np.average(confidence[indices], weights=sample_weight[indices]) for indices in bins
        ],
        "happened": [
            np.average(is_correct[indices], weights=sample_weight[indices]) for indices in bins
        ],
    }


def pool_classes(
    probabilities: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray
) -> BinaryOutcomes:
    """Flattens (rows, classes) arrays for a micro-averaged curve, subsampling large inputs."""
    row_slice = slice(None, None, 1 + probabilities.size // _MAX_POOLED_PAIRS)
    weights = np.repeat(sample_weight[row_slice], probabilities.shape[1])
    return probabilities[row_slice].ravel(), is_positive[row_slice].ravel(), weights
