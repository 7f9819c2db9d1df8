"""Tunes the decision threshold of each label on validation rows."""

import numpy as np

from annctl.calibration.temperature import choose_threshold
from annctl.metrics import curves
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.ranking import ThresholdCurve

_MIN_POSITIVE_COUNT = 10  # for a label to get an individual threshold


def tune_label_thresholds(validation_rows: MetricInputs) -> list[float]:
    """Returns one threshold per label. Rare labels share a threshold tuned on pooled rows."""
    decision, sample_weight = validation_rows.decision, validation_rows.sample_weight
    probabilities = validation_rows.predictions["probabilities"]
    is_positive = validation_rows.y_true > 0
    positive_counts = is_positive.sum(axis=0)
    is_rare = positive_counts < _MIN_POSITIVE_COUNT
    pooled_labels = (
        is_rare if positive_counts[is_rare].sum() >= _MIN_POSITIVE_COUNT else slice(None)
    )
    shared_threshold = 0.5
    if is_rare.any() and positive_counts.any():
        pooled = curves.pool_classes(
            probabilities[:, pooled_labels], is_positive[:, pooled_labels], sample_weight
        )
        shared_threshold = choose_threshold(decision, ThresholdCurve.from_scores(*pooled))
    thresholds = [shared_threshold] * len(positive_counts)
    for label_index in np.flatnonzero(~is_rare):
        curve = ThresholdCurve.from_scores(
            probabilities[:, label_index], is_positive[:, label_index], sample_weight
        )
        thresholds[label_index] = choose_threshold(decision, curve)
    return thresholds
