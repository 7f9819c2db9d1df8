"""Metrics, their confidence intervals, and calibration, checked against reference values."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from annctl.calibration.temperature import (
    choose_threshold,
    compute_conformal_quantile,
    fit_temperature,
)
from annctl.config import gates
from annctl.evaluation.bootstrap import compute_confidence_intervals
from annctl.evaluation.target_metrics import compute_class_report
from annctl.features.ops import ArrayOps
from annctl.metrics.ranking import ThresholdCurve
from annctl.metrics.registry import METRICS
from annctl.output_spec import DecisionRule, Head
from annctl.tasks.classification.binary import BinaryTask
from annctl.tasks.classification.multiclass import MulticlassTask
from annctl.tasks.multilabel.task import MultilabelTask
from annctl.tasks.predictions import LabeledPredictions
from annctl.tasks.regression.task import RegressionTask


def make_predictions(task, output, y_true, weight=None, decision=None):
    decision = decision or DecisionRule()
    weight = np.ones(len(y_true)) if weight is None else weight
    return LabeledPredictions(
        task, decision, y_true, task.decode_output(output, decision, ArrayOps()), weight
    )


def test_every_metric_is_available_to_gates():
    assert set(gates.METRICS) == set(METRICS)


@given(seed=st.integers(0, 1000), class_count=st.integers(2, 4), positive=st.integers(0, 1))
def test_classification_metrics_match_scikit_learn(seed, class_count, positive):
    rng, class_names = np.random.default_rng(seed), list("abcd"[:class_count])
    y_true, weights = np.arange(40) % class_count, rng.uniform(0.1, 4, 40)
    tied_scores = rng.integers(1, 5, (40, class_count))
    probabilities = tied_scores / tied_scores.sum(axis=1, keepdims=True)
    one_hot, scores = y_true[:, None] == np.arange(class_count), probabilities
    task, averaging = MulticlassTask(column="y", classes=class_names), {"average": "macro"}
    if class_count == 2:
        task = BinaryTask(column="y", classes=class_names, positive_class=class_names[positive])
        one_hot, scores, averaging = (
            one_hot[:, positive],
            scores[:, positive],
            {"pos_label": positive},
        )
    predictions = make_predictions(
        task, probabilities, y_true, weights * 10.0 ** rng.integers(-40, 40)
    )
    arguments = {
        "y_true": y_true,
        "y_pred": predictions.predictions["label"],
        "sample_weight": weights,
    }
    assert predictions.compute_metrics() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(**arguments),
            "balanced_accuracy": metrics.balanced_accuracy_score(**arguments),
            "precision": metrics.precision_score(**arguments, **averaging, zero_division=0),
            "recall": metrics.recall_score(**arguments, **averaging),
            "f1": metrics.f1_score(**arguments, **averaging),
            "roc_auc": metrics.roc_auc_score(one_hot, scores, sample_weight=weights),
            "pr_auc": metrics.average_precision_score(one_hot, scores, sample_weight=weights),
            "log_loss": metrics.log_loss(y_true, probabilities, sample_weight=weights),
        }
    )


@given(seed=st.integers(0, 1000))
def test_multilabel_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y_true, weights = rng.random((40, 3)) < 0.3, rng.uniform(0.1, 4, 40)
    y_true[0], y_true[1] = True, False
    probabilities = rng.integers(1, 10, (40, 3)) / 10
    task = MultilabelTask(column="y", classes=list("abc"))
    predictions = make_predictions(
        task,
        probabilities,
        y_true.astype(float),
        weights,
        decision=DecisionRule(threshold=[0.25, 0.55, 0.75]),
    )
    y_pred = probabilities >= [0.25, 0.55, 0.75]
    arguments = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weights}
    averaging = {"average": "macro", "zero_division": 0}
    label_losses = [
        metrics.log_loss(y_true[:, label], probabilities[:, label], sample_weight=weights)
        for label in range(3)
    ]
    assert predictions.compute_metrics() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(**arguments),
            "precision": metrics.precision_score(**arguments, **averaging),
            "recall": metrics.recall_score(**arguments, **averaging),
            "f1": metrics.f1_score(**arguments, **averaging),
            "roc_auc": metrics.roc_auc_score(y_true, probabilities, sample_weight=weights),
            "pr_auc": metrics.average_precision_score(y_true, probabilities, sample_weight=weights),
            "log_loss": np.mean(label_losses),
        }
    )


@given(seed=st.integers(0, 1000))
def test_regression_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    (y_true, y_pred), weights = rng.normal(size=(2, 30)), rng.uniform(0.1, 4, 30)
    predictions = make_predictions(
        RegressionTask(column="y"),
        y_pred[:, None],
        y_true,
        weights,
        decision=DecisionRule(margin=1.5, coverage=0.9),
    )
    pinball_losses = [
        metrics.mean_pinball_loss(y_true, y_pred + offset, sample_weight=weights, alpha=level)
        for offset, level in ((-1.5, 0.05), (1.5, 0.95))
    ]
    arguments = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weights}
    assert predictions.compute_metrics() == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(**arguments),
            "mae": metrics.mean_absolute_error(**arguments),
            "r2": metrics.r2_score(**arguments),
            "mape": metrics.mean_absolute_percentage_error(**arguments),
            "wape": weights @ abs(y_true - y_pred) / (weights @ abs(y_true)),
            "coverage": np.average(abs(y_true - y_pred) <= 1.5, weights=weights),
            "interval_score": 20 * sum(pinball_losses),
            "pinball": sum(pinball_losses) / 2,
        }
    )


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_tweedie_deviance_matches_scikit_learn(power):
    rng = np.random.default_rng(0)
    y_true, y_pred, weights = rng.gamma(1, size=(3, 30))
    y_true[: 10 * (power < 2)] = 0
    predictions = make_predictions(
        RegressionTask(column="y", tweedie_power=power),
        y_pred[:, None],
        y_true,
        weights,
        DecisionRule(tweedie_power=power),
    )
    expected = metrics.mean_tweedie_deviance(y_true, y_pred, sample_weight=weights, power=power)
    assert predictions.compute_metric("deviance") == pytest.approx(expected)
    assert np.isnan(predictions.compute_metric("mape")) == (power < 2)


@given(pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=12))
def test_classification_report_matches_scikit_learn_with_absent_classes(pairs):
    class_names, (y_true, y_pred) = np.array(list("abcd")), np.transpose(pairs)
    task = MulticlassTask(column="y", classes=class_names.tolist())
    actual = compute_class_report(make_predictions(task, np.eye(4)[y_pred], y_true))
    expected = metrics.classification_report(
        class_names[y_true], class_names[y_pred], output_dict=True, zero_division=0
    )
    assert list(actual["classification_report"]) == list(expected)
    for name, expected_row in expected.items():
        assert actual["classification_report"][name] == pytest.approx(expected_row)
    matrix = metrics.confusion_matrix(y_true, y_pred, labels=range(4))
    assert actual["confusion_matrix"] == matrix.tolist()


def test_class_named_accuracy_does_not_collide_with_the_summary_row():
    task = MulticlassTask(column="y", classes=["accuracy", "price", "speed"])
    predictions = make_predictions(task, np.eye(3)[[0, 0, 2]], np.arange(3))
    report = compute_class_report(predictions)["classification_report"]
    assert report["accuracy (class)"]["precision"] == 0.5
    assert report["accuracy"] == 2 / 3


@pytest.mark.parametrize("row_count", [400, 50_000])
def test_accuracy_confidence_interval_has_binomial_width(row_count):
    is_correct = np.arange(row_count) % 5 > 0
    task = BinaryTask(column="y", classes=["a", "b"], positive_class="b")
    predictions = make_predictions(
        task, np.c_[~is_correct, is_correct].astype(float), np.ones(row_count)
    )
    low, high = compute_confidence_intervals(predictions, predictions.compute_metrics())["accuracy"]
    assert low < 0.8 < high
    assert high - low == pytest.approx(2 * 1.96 * (0.16 / row_count) ** 0.5, rel=0.25)


def test_intervals_on_many_classes_do_not_copy_the_probabilities():
    rng, class_names = np.random.default_rng(0), [f"c{index}" for index in range(1000)]
    y_true = np.arange(4000) % 1000
    y_pred = np.where(rng.random(4000) < 0.8, y_true, (y_true + 1) % 1000)
    probabilities = np.where(y_pred[:, None] == np.arange(1000), 0.5, 0.5 / 999)
    predictions = make_predictions(
        MulticlassTask(column="y", classes=class_names), probabilities, y_true
    )
    point_estimates = predictions.compute_metrics()
    tracemalloc.start()
    intervals = compute_confidence_intervals(predictions, point_estimates)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < probabilities.nbytes / 4
    row_losses = -np.log(probabilities[np.arange(4000), y_true])
    assert np.ptp(intervals["log_loss"]) == pytest.approx(
        4 * row_losses.std() / 4000**0.5, rel=0.25
    )


def test_temperature_scaling_recovers_scale_and_bias():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 20_000)
    y_true = rng.random(20_000) < 1 / (1 + np.exp(-logits))
    probabilities = 1 / (1 + np.exp(-2 * (logits + 1)))
    head = Head(1, "probability", "positive")
    head, _ = fit_temperature(
        head, np.c_[1 - probabilities, probabilities], y_true.astype(int), np.ones(20_000), 1
    )
    assert head.temperature == pytest.approx(2, abs=0.1)
    assert head.bias == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(
    ("goal", "value", "expected"),
    [
        ("best_f1", 0, 0.55),
        ("min_recall", 1, 0.15),
        ("min_precision", 1, 0.75),
        ("cost_ratio", 10, 0.15),
    ],
)
def test_each_goal_selects_the_expected_threshold(goal, value, expected):
    scores, positive = np.arange(9, 0, -1) / 10, np.array([1, 1, 0, 1, 0, 0, 0, 1, 0], bool)
    sweep = ThresholdCurve.from_scores(scores, positive, np.ones(9))
    actual = choose_threshold(DecisionRule(threshold_objective=goal, objective_value=value), sweep)
    assert actual == pytest.approx(expected)


def test_conformal_quantile_requires_enough_rows_and_uses_sample_weights():
    assert compute_conformal_quantile(np.arange(1.0, 20), np.ones(19), 0.9) == 18
    assert compute_conformal_quantile(np.arange(8.0), np.ones(8), 0.9) is None
    scores = np.arange(1000.0)
    assert compute_conformal_quantile(scores, np.where(scores < 500, 1, 1e-6), 0.9) == 450
