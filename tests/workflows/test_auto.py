"""End-to-end training with `model: auto`, cross-validation and training diagnostics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    read_run_json,
    run_cli_json,
    train_on_dataframe,
    write_config_file,
)

import annctl
from annctl.data.readers import delimited
from annctl.training import samples


@pytest.mark.slow
def test_resolved_config_reproduces_the_metrics():
    model = train_on_dataframe(make_labeled_dataframe("level"))
    assert model.metrics["accuracy"] > 0.85
    assert annctl.train(read_run_json(model)["config"]).metrics == model.metrics


@pytest.mark.slow
def test_probabilities_are_calibrated_on_new_rows():
    model = train_on_dataframe(make_labeled_dataframe("answer", 1500))
    new_rows = make_labeled_dataframe("answer", 20_000, seed=1)
    probabilities = model.predict(new_rows).probability_yes
    observed_rates = (new_rows.answer == "yes").groupby(pd.qcut(probabilities, 5)).mean()
    np.testing.assert_allclose(
        observed_rates, probabilities.groupby(pd.qcut(probabilities, 5)).mean(), atol=0.06
    )


@pytest.mark.slow
def test_prediction_intervals_reach_nominal_coverage_on_new_rows():
    model = train_on_dataframe(make_labeled_dataframe("amount", 1500), decision={"coverage": 0.8})
    metrics = model.evaluate(make_labeled_dataframe("amount", 5000, seed=1))["metrics"]
    assert metrics["coverage"] == pytest.approx(0.8, abs=0.05)


def test_trains_on_fifty_rows_with_a_singleton_class():
    frame = make_labeled_dataframe("level", 50)
    frame.loc[0, "level"] = "unique"
    assert train_on_dataframe(frame, model={"auto": "fast"}).metrics["accuracy"] >= 0.6


@pytest.mark.slow
def test_high_cardinality_category_is_embedded():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=2000)
    shops = rng.integers(2000, size=20_000)
    model = train_on_dataframe(
        pd.DataFrame(
            {
                "shop": [f"s{shop_id}" for shop_id in shops],
                "y": effects[shops] + rng.normal(0, 0.3, 20_000),
            }
        )
    )
    assert read_run_json(model)["features"] == {"shop": "embedding"}
    assert model.metrics["r2"] > 0.7


@pytest.mark.slow
def test_streamed_table_sorted_by_class_trains_accurately(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(samples, "_CHUNK_BYTES", 20_000)
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", "0.03")
    model = train_on_dataframe(
        make_labeled_dataframe("level", 6000).sort_values("level"), slices=["kind"]
    )
    assert model.classes == ["high", "low", "mid"]
    assert model.metrics["accuracy"] > 0.9


def test_folds_and_repeats_report_each_metric_value_and_save_one_run():
    result = run_cli_json(
        "train",
        write_config_file(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG),
        "--folds",
        3,
        "--repeats",
        2,
    )
    folds, repeats = (result[key]["metrics"]["rmse"] for key in ("folds", "repeats"))
    assert len(set(folds["values"])) == 3
    assert len(set(repeats["values"])) == 2
    assert repeats["values"][0] == pytest.approx(result["metrics"]["rmse"], rel=1e-4)
    assert folds["std"] == pytest.approx(np.std(folds["values"], ddof=1))
    assert len(list(Path("runs").rglob("run.json"))) == 1


@pytest.mark.slow
def test_diagnostics_report_overfitting_and_competitive_baselines():
    network = {"layers": [{"Dense": {"units": 256, "activation": "relu"}}] * 2 + ["Dense"]}
    frame = make_labeled_dataframe("amount", 60).assign(
        amount=lambda rows: rows.amount + 9 * np.sin(rows.index**2)
    )
    model = train_on_dataframe(
        frame,
        model=network,
        compile={"optimizer": {"Adam": {"learning_rate": 0.005}}},
        fit={"epochs": 300},
        baselines=True,
    )
    diagnostics = " ".join(read_run_json(model)["advice"])
    assert "overfits" in diagnostics
    assert "a linear model" in diagnostics


@pytest.mark.slow
def test_unscaled_feature_trains_accurately_with_bfloat16():
    frame = make_labeled_dataframe("amount").assign(x=lambda rows: 50_000 + 1000 * rows.x)
    model = train_on_dataframe(
        frame, preprocessing={"x": "none"}, compile={"mixed_precision": "bfloat16"}
    )
    assert model.metrics["r2"] > 0.9
