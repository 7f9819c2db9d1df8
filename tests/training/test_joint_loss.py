"""Multi-target losses and metrics, and sample weights."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataframe, make_dataset
from sklearn import metrics
from training_helpers import (
    ADAM,
    HIDDEN_LAYER,
    compute_test_scores,
    fit_dataframe,
    make_model_config,
)

import annctl
from annctl.network.plan import resolve_training_plan

MLP_CONFIG = {
    "model": make_model_config(HIDDEN_LAYER, "Dense"),
    "compile": ADAM,
    "fit": {"epochs": 8},
}
TARGETS = ["amount", "answer", "level"]


def make_weighted_frame(row_count=600):
    return make_dataframe(row_count).assign(
        weight=np.random.default_rng(1).integers(1, 9, row_count)
    )


def test_each_metric_is_computed_for_compatible_targets():
    frame = make_weighted_frame()
    frame.loc[::3, "level"] = None
    overrides = {"metrics": ["accuracy", "mae", "precision"]}
    fit = {"epochs": 3, "early_stopping": {"monitor": "val_level_accuracy"}}
    data = {"target": TARGETS, "weight": "weight"}
    _, model = fit_dataframe(frame, data, **MLP_CONFIG | {"compile": ADAM | overrides, "fit": fit})
    regression, binary, multiclass = model.validation_predictions
    logs = model.training_result.history[model.training_result.best_epoch - 1]
    actual = {name: value for name, value in logs.items() if name.startswith("val_")}
    assert actual == pytest.approx(
        {
            "val_loss": actual["val_loss"],
            "val_answer_accuracy": binary.compute_metric("accuracy"),
            "val_level_accuracy": multiclass.compute_metric("accuracy"),
            "val_amount_mae": regression.compute_metric("mae") / regression.task.scale,
            "val_answer_precision": binary.compute_metric("precision"),
        },
        rel=1e-4,
    )
    best_accuracy = max(logs["val_level_accuracy"] for logs in model.training_result.history)
    assert actual["val_level_accuracy"] == best_accuracy


def test_multilabel_metrics_use_sample_weights():
    frame = make_weighted_frame()[["x", "weight"]]
    frame["tags"] = np.array(["cold", "warm", "warm|hot"])[np.digitize(frame.x, [-0.5, 0.5])]
    overrides = {"compile": ADAM | {"metrics": ["precision", "BinaryIoU"]}, "fit": {"epochs": 1}}
    _, model = fit_dataframe(
        frame, {"weight": "weight", "task": "multilabel"}, **MLP_CONFIG | overrides
    )
    [validation], logs = model.validation_predictions, model.training_result.history[-1]
    flattened = validation.y_true.ravel(), validation.predictions["probabilities"].ravel() > 0.5
    weight = np.repeat(validation.sample_weight, 3)
    precision = metrics.precision_score(*flattened, sample_weight=weight)
    jaccard = metrics.jaccard_score(*flattened, average="macro", sample_weight=weight)
    assert logs["val_precision"] == pytest.approx(precision)
    assert logs["val_binary_io_u"] == pytest.approx(jaccard)


def test_joint_loss_sums_target_losses_over_labeled_rows():
    frame = make_weighted_frame(1200)
    frame.loc[::3, "level"] = None
    _, model = fit_dataframe(frame, {"target": TARGETS, "weight": "weight"}, **MLP_CONFIG)
    regression, binary, multiclass = model.validation_predictions
    scaled_mse = (regression.compute_metric("rmse") / regression.task.scale) ** 2
    expected = (
        scaled_mse + binary.compute_metric("log_loss") + multiclass.compute_metric("log_loss")
    )
    assert model.training_result.history[-1]["val_loss"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_balanced_class_weights_apply_to_a_classification_target_among_several():
    frame = make_dataframe(1000).drop(columns="level")
    frame["rare"] = np.where(frame.noise + frame.x.values[::-1] > 2, "yes", "no")
    data, balanced = {"target": ["amount", "rare"]}, {"epochs": 8, "class_weight": "balanced"}
    unweighted_recall = compute_test_scores("recall", frame, data, **MLP_CONFIG)[1]
    weighted_recall = compute_test_scores("recall", frame, data, **MLP_CONFIG | {"fit": balanced})[
        1
    ]
    assert weighted_recall > unweighted_recall + 0.3


@pytest.mark.slow
def test_sparsely_labeled_target_is_not_underweighted():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 8)).round(3), columns=list("abcdefgh"))
    frame["common"] = frame.a * frame.b + frame.c + rng.normal(0, 0.5, len(frame))
    frame["rare"] = np.sin(1.5 * frame.d) + 0.7 * frame.e + rng.normal(0, 0.2, len(frame))
    frame[4000:].to_csv("test.csv", index=False)
    frame.loc[200:, "rare"] = np.nan
    data = {"target": ["common", "rare"], "test": "test.csv"}
    common, rare = compute_test_scores("r2", frame[:4000], data)
    assert common > 0.83
    assert rare > 0.88  # With 1/20 of the other target's loss weight, R2 is about 0.82.


def test_threshold_tuning_requires_labeled_validation_rows(caplog):
    frame = make_dataframe().drop(columns="level").assign(day=np.arange(300))
    frame.loc[100:, "answer"] = None
    data, sections = (
        {"target": ["amount", "answer"], "time": "day"},
        MLP_CONFIG | {"fit": {"epochs": 1}},
    )
    with pytest.raises(annctl.UserError, match="No validation row has 'answer'"):
        fit_dataframe(frame, data, decision={"threshold": {"min_recall": 0.9}}, **sections)
    fit_dataframe(frame, data, **sections)
    assert "No validation row has 'answer'" in caplog.text


@pytest.mark.parametrize("weight_scale", [1e-30, 1e30])
def test_training_is_invariant_to_the_scale_of_sample_weights(weight_scale):
    """20% of the rows have slope 1 and relative weight 1e6; the others have slope -1."""
    frame = make_dataframe(600)[["x"]]
    is_high_weight = frame.index % 5 == 0
    frame["weight"] = np.where(is_high_weight, 1e6, 1) * weight_scale
    frame["y"] = np.where(is_high_weight, frame.x, -frame.x)
    assert compute_test_scores("r2", frame, {"weight": "weight"}, **MLP_CONFIG)[0] > 0.95


@pytest.mark.parametrize(
    ("targets", "sections", "message"),
    [
        (TARGETS[:2], {"compile": {"loss": "huber"}}, "does not suit 'answer' (binary)"),
        (
            TARGETS[1:],
            {"model": make_model_config({"Dense": {"activation": "sigmoid"}})},
            "Use {units: 4} without an activation",
        ),
        (
            ["amount", "noise"],
            {"compile": {"metrics": "accuracy"}},
            "'accuracy' applies to none of these targets",
        ),
        (
            ["answer"],
            {
                "model": make_model_config({"Dense": {"activation": "sigmoid"}}),
                "compile": {"loss": "dice"},
            },
            "cannot weigh or skip a row",
        ),
    ],
)
def test_incompatible_loss_or_metric_is_rejected(targets, sections, message):
    frame = make_weighted_frame()[["x", "weight", *targets]]
    with pytest.raises(annctl.UserError, match=re.escape(message)):
        fit_dataframe(frame, {"target": targets, "weight": "weight"}, **MLP_CONFIG | sections)


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ({"rmse": {"target": "level", "max": 1}}, "'level' is multiclass, and has no rmse"),
        ({"f1": {"target": "amount", "min": 0}}, "Choose from 'rmse', 'mae', 'r2', 'mape'"),
        ({"recall": {"class": "hihg", "min": 0}}, "Did you mean 'high'?"),
        ({"recall": {"target": "answer", "class": "low", "min": 0}}, "there is no class 'low'"),
    ],
)
def test_invalid_gate_is_rejected_before_training(gates, message):
    with pytest.raises(annctl.UserError, match=re.escape(message)):
        resolve_training_plan(make_dataset(make_dataframe(), {"target": TARGETS}, gates=gates))


def test_gates_compatible_with_their_targets_are_accepted():
    frame = make_dataframe().assign(tags=lambda frame: np.where(frame.x > 0, "warm|hot", "cold"))
    gates = {
        "coverage": {"target": "amount", "min": 0},
        "recall": [{"class": "LOW", "min": 0}, {"target": "tags", "class": "hot", "min": 0}],
        "roc_auc": {"target": "answer", "min": 0},
    }
    data = {"target": [*TARGETS, "tags"], "task": {"tags": "multilabel"}}
    assert (
        resolve_training_plan(make_dataset(frame, data, gates=gates)).config.gates.keys()
        == gates.keys()
    )
