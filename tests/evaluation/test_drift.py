"""False-positive rate and sensitivity of drift detection, and the choice of its reference."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL_MODEL_CONFIG, read_run_json, run_cli_json, train_on_dataframe

from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.data.readers.sources import compute_data_fingerprint
from annctl.errors import UserError
from annctl.evaluation.drift import DriftDetector
from annctl.evaluation.drift_reference import DriftReference
from annctl.evaluation.drift_sets import FeatureSets, PredictionSets
from annctl.features.numeric import NumericFeature
from annctl.features.summary import ColumnSummary
from annctl.runs.run import Run
from annctl.workflows.drift import run_drift


@pytest.mark.parametrize(
    ("training_row_count", "new_row_count"), [(160, 200), (160, 200_000), (50_000, 200)]
)
def test_drift_check_ignores_sampling_noise_and_detects_a_mean_shift(
    training_row_count, new_row_count
):
    rng = np.random.default_rng(0)

    def is_drifted(shift):
        summary = ColumnSummary.from_values(rng.normal(0, 1, training_row_count))
        feature_sets = [FeatureSets(NumericFeature("x", "standard", 0, 0, 1), summary)]
        detector = DriftDetector(feature_sets, DriftReference.from_summaries(feature_sets))
        detector.add_chunk(
            {"x": ParsedColumn(ColumnFormat("number"), rng.normal(shift, 1, new_row_count))}
        )
        return detector.compute_drift()[0]["x"]["drifted"]

    assert sum(is_drifted(0) for _ in range(100)) <= 1
    assert all(is_drifted(1) for _ in range(10))


def test_predictions_that_differ_by_rounding_share_a_bin():
    predictions = np.repeat(np.float32([10.1, 20.2, 30.3]), 100)
    sets = PredictionSets.from_values(predictions.astype(float))
    rounded_up = np.nextafter(predictions, np.float32(100)).astype(float)
    assert sets.count_rows(rounded_up).tolist() == [100, 200, 300, 300]


def make_seasonal_rows(row_count=4800):
    """Returns a year of shuffled rows, in which `x` has a trend and `size` has a summer peak."""
    rng = np.random.default_rng(0)
    time = rng.random(row_count)
    x = rng.normal(2 * time - 1, 0.5)
    size = rng.lognormal(2 + np.sin(np.pi * time), 0.4)
    day = pd.Timestamp("2023-01-01") + pd.to_timedelta((365 * time).astype(int), unit="D")
    return pd.DataFrame({"x": x, "size": size, "day": day, "price": 20 + 5 * x + size})


def check_drift(run, rows, **options):
    rows.to_csv("new.csv", index=False)
    return run_drift(run, Path("new.csv"), **options)


@pytest.fixture
def timed_run():
    """A stored run without drift.json, as if it had been trained on seasonal rows."""
    make_seasonal_rows().to_csv("history.csv", index=False)
    shutil.copytree(ROOT / "tests/runs/format_3/regression", "run")
    record = read_run_json("run")
    record["config"]["data"] |= {"train": ["history.csv"], "time": "day"}
    record["data"]["fingerprints"]["train"] = compute_data_fingerprint(["history.csv"])
    Path("run/run.json").write_text(json.dumps(record))
    return Run.open(Path("run"))


def test_training_rows_and_each_of_their_months_have_not_drifted(timed_run):
    rows = make_seasonal_rows()
    assert check_drift(timed_run, rows).passed
    for month in (1, 7, 12):
        assert check_drift(timed_run, rows[rows.day.dt.month == month]).passed
    december = rows[rows.day.dt.month == 12]
    result = check_drift(timed_run, december.assign(x=december.x + 1))
    assert result.drifted_columns == ["x"]


def test_changed_training_source_is_not_used_as_the_reference(timed_run, caplog):
    make_seasonal_rows(300).to_csv("history.csv", index=False)
    result = check_drift(timed_run, make_seasonal_rows(300))
    assert not result.passed
    assert not result.predictions
    assert "has moved or changed" in caplog.text


def test_columns_and_minimum_shift_select_what_fails(timed_run):
    rows = make_seasonal_rows()
    rows["size"] *= 1.25
    result = check_drift(timed_run, rows)
    assert result.drifted_columns == ["size"]
    assert result.predictions["prediction"]["drifted"]
    assert check_drift(timed_run, rows, min_shift=0.3).passed
    assert check_drift(timed_run, rows[["x"]], columns=["X"]).passed
    assert not check_drift(timed_run, rows, columns=["x"], check_predictions=True).passed
    result = check_drift(timed_run, rows, ignored_columns=["size"], check_predictions=False)
    assert (result.passed, list(result.columns)) == (True, ["x", "day"])


def test_predictions_drift_when_only_the_joint_distribution_changes(timed_run):
    rows = make_seasonal_rows()
    result = check_drift(
        timed_run, rows.assign(x=np.sort(rows.x), size=np.sort(rows["size"])[::-1])
    )
    assert result.drifted_columns == []
    assert not result.passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["sise"]}, "(?s)--column sise: .* 'size'"),
        ({"ignored_columns": ["x", "size", "day"], "check_predictions": False}, "No column"),
        ({"min_shift": 5}, "--min-shift 5"),
        ({"min_shift": float("nan")}, "--min-shift nan"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    run = Run.open(ROOT / "tests/runs/format_3/regression")
    with pytest.raises(UserError, match=message):
        check_drift(run, make_seasonal_rows(50), **options)


@pytest.mark.slow
def test_stored_reference_outlives_the_training_file():
    rows = make_seasonal_rows(1200)
    model = train_on_dataframe(rows, {"time": "day"}, **SMALL_MODEL_CONFIG)
    Path("data.csv").rename("moved.csv")
    result = run_cli_json("drift", "--run", model.path, "--data", "moved.csv")
    assert result["predictions"]["prediction"]["drifted"] is False
    assert result["notes"] == []
    assert check_drift(Run.open(model.path), rows[rows.day.dt.month >= 11]).passed
