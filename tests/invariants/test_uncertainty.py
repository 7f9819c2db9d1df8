"""Confidence intervals have their nominal coverage, and model comparisons are unbiased."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, make_labeled_dataframe, read_run_json, train_on_dataframe

from annctl.evaluation.bootstrap import compute_difference_intervals
from annctl.network.plan import resolve_training_plan

LINEAR_CONFIG = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}},
    "fit": {"epochs": 10},
}


def make_imbalanced_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.04
    return pd.DataFrame(
        {"x": rng.normal(5 * is_positive), "y": np.where(is_positive, "sick", "well")}
    )


def make_multilabel_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, row_count))
    has_label = x + rng.normal(0, 0.3, x.shape) > [[0], [0.5], [1.5]]
    labels = ["|".join(np.array(["a", "b", "rare"])[row]) for row in has_label.T]
    return pd.DataFrame({"x0": x[0], "x1": x[1], "x2": x[2], "y": labels})


def make_weighted_rows(row_count, seed):
    """Rows near the decision boundary have the largest sample weights."""
    frame = make_labeled_dataframe("answer", row_count, seed)
    return frame.assign(w=np.where(abs(frame.x - 0.5) < 0.5, 5, 1))[["w", *frame]]


@pytest.mark.parametrize(
    "make_rows",
    [
        make_imbalanced_rows,
        lambda row_count, seed: make_labeled_dataframe("level", row_count, seed),
        lambda row_count, seed: make_labeled_dataframe("amount", row_count, seed),
        make_multilabel_rows,
        make_weighted_rows,
    ],
    ids=["rare class", "classes", "amount", "tags", "weights"],
)
def test_confidence_interval_covers_the_population_metric(make_rows):
    model = train_on_dataframe(
        make_rows(2000, 0),
        {"weight": "w"} if make_rows is make_weighted_rows else {},
        **LINEAR_CONFIG,
    )
    population_metrics = model.evaluate(make_rows(100_000, 1))["metrics"]
    samples = [model.evaluate(make_rows(200, seed))["intervals"] for seed in range(2, 42)]
    for metric, value in population_metrics.items():
        intervals = [sample[metric] for sample in samples if metric in sample]
        covered_count = sum(low <= value <= high for low, high in intervals)
        assert covered_count >= len(intervals) - 5 >= 30, metric  # Two misses are to be expected.
    widths = [np.ptp(sample.get("accuracy", sample.get("r2"))) for sample in samples]
    assert np.median(widths) < 0.25


@pytest.mark.slow
def test_sample_weights_apply_to_training_calibration_and_intervals():
    """90% of the rows have a low weight, the opposite slope and no noise."""

    def make_rows(seed):
        rng = np.random.default_rng(seed)
        x, high_weight = rng.normal(size=3000), rng.random(3000) < 0.1
        target = np.where(high_weight, x + rng.normal(size=3000), -x)
        columns = {"x": x, "w": np.where(high_weight, 1000, 1), "amount": target}
        return pd.DataFrame(columns | {"sign": np.where(target > 0, "yes", "no")})

    model = train_on_dataframe(
        make_rows(0), {"target": ["amount", "sign"], "weight": "w"}, baselines=True
    )
    high_weight = model.evaluate(make_rows(1).query("w > 1").assign(w=1))["targets"]
    assert high_weight["amount"]["metrics"]["r2"] > 0.35
    assert high_weight["amount"]["metrics"]["coverage"] == pytest.approx(0.9, abs=0.06)
    assert high_weight["sign"]["metrics"]["log_loss"] < 0.58
    assert read_run_json(model)["targets"]["amount"]["baselines"]["linear"]["r2"] > 0.2


def test_recall_interval_of_a_rare_class_matches_clopper_pearson():
    model = train_on_dataframe(make_imbalanced_rows(2000, 0), **LINEAR_CONFIG)
    frame = pd.DataFrame({"x": np.r_[9 + np.arange(20), -np.arange(1, 50_000)]})
    result = model.evaluate(frame.assign(y=np.where(frame.x > 0, "sick", "well")))
    assert result["intervals"]["recall"] == pytest.approx([0.832, 1], abs=0.04)  # Clopper-Pearson


@pytest.mark.slow
@pytest.mark.parametrize("network", [LINEAR_CONFIG, {}], ids=["validation rows", "out of fold"])
def test_baselines_use_the_same_decision_rule_and_are_compared_by_cost(network):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    frame = pd.DataFrame({"x": x, "y": np.where(rng.random(4000) < 0.12 * (x > 0.5), "yes", "no")})
    decision = {"threshold": {"cost_ratio": 30}}
    model = train_on_dataframe(
        frame, **network, decision=decision, gates={"beats_baseline": True}, baselines=True
    )
    run_json = read_run_json(model)
    assert model.metrics["accuracy"] < 0.9  # Far below the majority-class baseline.
    assert model.passed
    assert run_json["gates"][0]["name"] == "cost gain over the baseline"
    assert min(run_json["baselines"][name]["recall"] for name in ("linear", "boosting")) > 0.7
    assert run_json["baselines"]["majority"]["recall"] == 1
    result = model.evaluate()
    (_, false_positives), (false_negatives, _) = result["confusion_matrix"]
    assert model.metrics["cost"] == pytest.approx(
        (30 * false_negatives + false_positives) / result["rows"]
    )


def test_single_member_ensemble_is_calibrated_and_tunes_its_threshold():
    layers = [
        {"TableEmbedding": {"members": 1}},
        {"PackedDense": {"members": 1}},
        "EnsembleAverage",
    ]
    decision = {"calibrate": True, "threshold": {"min_recall": 0.99}}
    run_json = read_run_json(
        train_on_dataframe(
            make_labeled_dataframe("answer"), model={"layers": layers}, decision=decision
        )
    )
    assert run_json["heads"][0]["head"]["temperature"] != 1
    assert run_json["heads"][0]["decision"]["threshold"] < 0.5


@pytest.mark.parametrize("row_count", [400, 50_000])
@pytest.mark.parametrize(("error_count", "is_significant"), [(1, False), (3, False), (9, True)])
def test_accuracy_difference_is_significant_only_with_enough_errors(
    row_count, error_count, is_significant
):
    """As in the sign test, 3 discordant pairs are not significant, but 9 are."""
    plan = resolve_training_plan(make_dataset(make_labeled_dataframe("answer")))
    [target], y_true = plan.targets, np.arange(row_count) % 2
    perfect = target.build_predictions(0.1 + 0.8 * np.eye(2)[y_true], y_true, np.ones(row_count))
    y_pred = np.where(np.arange(row_count) < error_count, 1 - y_true, y_true)
    worse = replace(perfect, predictions=perfect.predictions | {"label": y_pred})
    for candidate, reference in ((worse, perfect), (perfect, worse)):
        difference = {
            "accuracy": candidate.compute_metric("accuracy") - reference.compute_metric("accuracy")
        }
        low, high = compute_difference_intervals(candidate, reference, difference)["accuracy"]
        assert (low > 0 or high < 0) == is_significant
