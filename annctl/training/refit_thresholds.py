"""Carries a first model's temperatures and decision thresholds over to its refitted model."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from annctl.dataset.dataset import Dataset
from annctl.dataset.split import Split
from annctl.tasks.anomaly import AnomalyTask
from annctl.tasks.base import has_target
from annctl.tasks.capabilities import ProbabilisticTask, ThresholdedTask
from annctl.tasks.predictions import LabeledPredictions
from annctl.tasks.targets import Target, Targets
from annctl.training.model_training import TrainedModel

_MAX_ROW_COUNT = 5000
_MIN_PROBABILITY = 1e-7
_MIN_ANOMALY_SCORE = 1e-12
_MAX_LOGIT_SHIFT = 40.0  # Spans the logits of all clipped probabilities.


def transfer_thresholds(
    first_model: TrainedModel, model: TrainedModel, dataset: Dataset
) -> Targets:
    """Returns the targets of `model`, with the calibration and thresholds of `first_model`.

    Args:
        first_model: The model that was trained on `dataset.validated_on`.
        model: The refitted model.
        dataset: The rows that it was trained on.
    """
    first_dataset = dataset.validated_on
    assert first_dataset is not None
    pairs = zip(model.model.targets, first_model.model.targets, strict=True)
    targets = [
        _copy_calibration(target, first_target, first_dataset.train.y_true_by_target[index])
        for index, (target, first_target) in enumerate(pairs)
    ]
    if isinstance(targets[0].task, AnomalyTask):
        # Anomaly scores have no fixed scale, so they are rescaled to the first model's.
        first_quantile = _compute_score_quantile(first_model, first_dataset)
        ratio = _compute_score_quantile(model, dataset) / first_quantile
        targets = [replace(targets[0], head=replace(targets[0].head, temperature=ratio))]
    elif len(first_dataset.validation) and any(map(_depends_on_base_rate, targets)):
        assert first_model.validation is not None
        rows = first_model.validation.split[:_MAX_ROW_COUNT]
        targets = _align_base_rates(first_model, model.with_targets(Targets(tuple(targets))), rows)
    return Targets(tuple(targets))


def _copy_calibration(target: Target, first_target: Target, first_y_true: np.ndarray) -> Target:
    """Copies the head and the decision rule, except what was fitted to an untrained class."""
    task, decision = target.task, first_target.decision
    if not isinstance(task, ProbabilisticTask):
        return replace(target, decision=decision)
    is_trained = task.compute_class_totals(first_y_true[has_target(first_y_true)], None) > 0
    if is_trained.sum() < 2 and not task.is_multilabel:
        return replace(target, decision=replace(target.decision, threshold_objective=None))
    if isinstance(decision.threshold, list) and is_trained.any():
        thresholds = np.array(decision.threshold)
        thresholds[~is_trained] = np.median(thresholds[is_trained])
        decision = replace(decision, threshold=thresholds.tolist())
    return Target(task, first_target.head, decision)


def _compute_score_quantile(model: TrainedModel, dataset: Dataset) -> float:
    """Returns the anomaly score that `decision.false_alarms` of the training rows exceed."""
    [rows] = model.predict_split(dataset.preprocessed_train.split[:_MAX_ROW_COUNT])
    level = 1 - (rows.decision.false_positive_rate or 0)
    quantile = np.quantile(
        rows.predictions["score"], level, weights=rows.sample_weight, method="inverted_cdf"
    )
    return max(float(quantile), _MIN_ANOMALY_SCORE)


def _depends_on_base_rate(target: Target) -> bool:
    is_tuned = bool(target.head.bias or target.decision.threshold_objective)
    return isinstance(target.task, ThresholdedTask) and is_tuned


def _align_base_rates(first_model: TrainedModel, model: TrainedModel, rows: Split) -> list[Target]:
    """Shifts each bias, or else each threshold, by what `model` has learned of a new base rate.

    If the base rate changed after the first model's training rows, its bias or threshold corrects
    for that. The refitted model may have learned the change, which must not be applied twice.
    """
    targets = []
    for target, first_predictions, predictions in zip(
        model.model.targets, first_model.predict_split(rows), model.predict_split(rows), strict=True
    ):
        if _depends_on_base_rate(target) and len(predictions):
            shift = _compute_logit_shift(predictions, first_predictions)
            if target.head.bias:
                target = replace(target, head=replace(target.head, bias=target.head.bias + shift))
            else:
                threshold = expit(logit(target.decision.effective_threshold) - shift).tolist()
                target = replace(target, decision=replace(target.decision, threshold=threshold))
        targets.append(target)
    return targets


def _compute_logit_shift(rows: LabeledPredictions, reference: LabeledPredictions) -> float:
    """Returns the shift that gives `rows` the mean positive probability of `reference`."""
    logits = logit(_get_positive_probabilities(rows))
    weights = rows.sample_weight
    expected_mean = np.average(_get_positive_probabilities(reference).mean(axis=1), weights=weights)

    def compute_excess(shift: float) -> float:
        return np.average(expit(logits + shift).mean(axis=1), weights=weights) - expected_mean

    return brentq(compute_excess, -_MAX_LOGIT_SHIFT, _MAX_LOGIT_SHIFT)


def _get_positive_probabilities(rows: LabeledPredictions) -> np.ndarray:
    """Returns shape (rows, labels), with one label for a binary task."""
    task, probabilities = rows.task, rows.predictions["probabilities"].astype(float)
    if task.positive_class is not None:
        probabilities = probabilities[:, [task.classes.index(task.positive_class)]]
    return np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
