"""Diagnostic messages that compare a model with its baselines."""

import math

import pytest
from helpers import SMALL_MODEL_CONFIG, make_dataset, make_labeled_dataframe

from annctl.evaluation.diagnostics.training import diagnose_training
from annctl.network.plan import resolve_training_plan
from annctl.runs.scores import Scores, TargetMetrics
from annctl.tasks.summary import TaskSummary


def get_diagnostics(target, metric, value, baselines, **sections):
    targets = resolve_training_plan(
        make_dataset(make_labeled_dataframe(target), **SMALL_MODEL_CONFIG, **sections)
    ).targets
    target_metrics = TargetMetrics(
        task=TaskSummary.from_task(targets.tasks[0]),
        row_count=100,
        metrics={metric: value},
        baselines={name: {metric: reference} for name, reference in baselines.items()},
    )
    scores = Scores(targets={target: target_metrics})
    return diagnose_training(scores, targets, history=[{"epoch": 1}], best_epoch=1)


@pytest.mark.parametrize(
    ("value", "expected"), [(0.01, "f1 0.01 against"), (math.nan, "f1 undefined against")]
)
def test_score_below_baseline_is_reported_as_worse(value, expected):
    decision = {"threshold": "best_f1"}
    assert get_diagnostics("answer", "f1", value, {"linear": 0.68}, decision=decision) == [
        f"On these rows, this model is worse than a linear model ({expected} 0.68)."
    ]


@pytest.mark.parametrize(
    ("baselines", "expected"),
    [
        ({"mean": 9, "linear": 6}, []),
        ({"mean": 9, "linear": 4.99999}, ["a linear model does as well as"]),
        ({"mean": 5, "linear": 5}, ["no better than always predicting the mean"]),
        (
            {"mean": 9, "linear": 5, "boosting": 1},
            ["worse than gradient boosting (rmse 5 against 1)", "a linear model does as well as"],
        ),
        (
            {"mean": 4, "linear": 1},
            [
                "worse than always predicting the mean (rmse 5 against 4)",
                "worse than a linear model",
            ],
        ),
    ],
)
def test_ties_and_deficits_get_different_messages(baselines, expected):
    lines = get_diagnostics("amount", "rmse", 5.0, baselines)
    assert len(lines) == len(expected)
    assert all(phrase in line for phrase, line in zip(expected, lines, strict=True))
