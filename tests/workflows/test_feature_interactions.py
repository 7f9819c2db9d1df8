"""Interactions between features that are tested separately elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    SMALL_MODEL_CONFIG,
    make_config,
    make_dataset,
    make_labeled_dataframe,
    train_on_dataframe,
)
from PIL import Image

import annctl
from annctl.config.raw_config import load_config
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.evaluation.comparison import ReferenceRun
from annctl.evaluation.labeled_rows import predict_labeled_rows
from annctl.forecasting.dataset import load_series_dataset
from annctl.inference.predictor import Predictor
from annctl.inference.rows import predict_rows
from annctl.network.plan import resolve_training_plan
from annctl.runs.run import Run
from annctl.workflows.evaluate import run_evaluation


def test_multilabel_row_without_labels_requires_a_weight():
    frame = pd.DataFrame({"x": np.arange(60) / 7, "w": 1.0, "tags": ["a|b", "a", "b", None] * 15})
    frame.loc[frame.tags.isna(), "w"] = None
    with pytest.raises(UserError, match=r"15 rows of data\.train have no 'w'"):
        make_dataset(frame, {"weight": "w"})


def test_estimator_rejects_both_sample_weight_and_weight_column():
    frame = make_labeled_dataframe("amount").assign(w=2.0)
    with pytest.raises(UserError, match="Both sample_weight and"):
        annctl.Regressor(data={"weight": "w"}).fit(frame, frame.amount, sample_weight=frame.w)


def test_window_model_rejects_a_single_row_gate():
    frame = make_labeled_dataframe("amount").assign(day=range(300))
    data = {"target": "amount", "time": "day", "window": 4}
    with pytest.raises(UserError, match=r"gates\.expect: a single row has no prediction"):
        make_dataset(frame, data, gates={"expect": {"row": {"x": 1}, "min": 0}})


@pytest.mark.parametrize("from_logits", [True, "yes", "on", 1])
def test_from_logits_after_sigmoid_is_rejected_for_every_truthy_value(from_logits):
    layers = {"layers": [{"Dense": {"activation": "sigmoid"}}]}
    loss = {"loss": {"BinaryCrossentropy": {"from_logits": from_logits}}}
    with pytest.raises(UserError, match="this loss takes raw scores"):
        resolve_training_plan(
            make_dataset(make_labeled_dataframe("answer"), model=layers, compile=loss)
        )


@pytest.mark.parametrize(
    ("data", "sections", "message"),
    [
        ({}, {"decision": {"false_alarms": 0.05}}, "false_alarms: this needs anomaly detection"),
        ({}, {"decision": {"coverage": 0.8}}, "coverage: this needs regression"),
        ({"task": "anomaly"}, {"gates": {"beats_baseline": True}}, "could never pass"),
    ],
)
def test_key_unsupported_by_the_task_is_rejected_before_training(data, sections, message):
    with pytest.raises(UserError, match=message):
        resolve_training_plan(make_dataset(make_labeled_dataframe("answer"), data, **sections))


def test_forecast_target_rejects_explicit_scaling():
    frame = make_labeled_dataframe("amount").assign(day=range(300))
    data = {"target": "amount", "time": "day", "horizon": 4}
    with pytest.raises(UserError, match="scales each window of its target by itself"):
        load_series_dataset(load_config(make_config(frame, data, preprocessing={"amount": "log"})))


def test_headerless_file_must_have_all_target_columns_or_none():
    options = ReadOptions(columns=["a", "x", "b", "y"], target=["a", "b"], is_inference=True)
    Path("none.csv").write_text("1,2\n3,4\n")
    Path("one.csv").write_text("1,2,3\n4,5,6\n")
    assert list(read_table(["none.csv"], options).columns) == ["x", "y"]
    with pytest.raises(UserError, match="has 3 columns, but"):
        read_table(["one.csv"], options)


def test_window_with_a_missing_past_target_gets_an_error():
    predictor = Predictor(Run.open(ROOT / "tests/runs/format_1_window"))
    rows = [{"day": f"2024-01-0{day}", "shop": "north", "sold": 100} for day in range(1, 5)]
    del rows[-1]["sold"]
    assert predict_rows(predictor, rows, "rows")[-1]["prediction"] > 0
    del rows[1]["sold"]
    assert "has no target" in predict_rows(predictor, rows, "rows")[-1]["error"]


def test_decimal_override_applies_to_both_runs_and_only_to_the_given_file():
    run = Run.open(train_on_dataframe(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG).path)
    new_rows = make_labeled_dataframe("amount", seed=1).round(3)
    new_rows["x"] += 10  # 10,123 could be ten thousand.
    new_rows = new_rows.assign(noise=1, amount=new_rows.amount.round().astype(int))
    new_rows.to_csv("later.csv", sep="\t", decimal=",", float_format="%.3f", index=False)
    decimal_comma_run = run.with_read_options(decimal=",")
    for data in ("later.csv", None):
        result = run_evaluation(decimal_comma_run, data, reference=ReferenceRun(run))
        [comparison] = result.comparison.targets.values()
        assert comparison.metrics["rmse"]["difference"] == pytest.approx(0, abs=1e-4)


@pytest.mark.slow
def test_image_counts_as_missing_only_if_unreadable():
    names = [f"{level}.png" for level in range(60)]
    for level, name in enumerate(names):
        Image.new("L", (4, 4), level).save(name)
    frame = pd.DataFrame({"front": names, "back": names[::-1], "years": 1.0})
    frame["claims"] = np.arange(60) % 7
    run = Run.open(
        train_on_dataframe(
            frame, {"target": "claims", "exposure": "years"}, **SMALL_MODEL_CONFIG
        ).path
    )
    frame.loc[:9, "years"] = None
    frame.loc[20, "front"] = "gone.png"
    frame.to_csv("later.csv", index=False)
    rows = predict_labeled_rows(Predictor(run), [read_table(["later.csv"], run.read_options)])
    assert rows.input_issue_counts["missing"] == {"front": 1, "years": 10}
