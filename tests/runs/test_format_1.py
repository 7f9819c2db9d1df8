"""Compatibility with stored format 1 runs and their predictions. Never regenerate them."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import PEOPLE_DIRECTORY, ROOT, read_run_json, run_cli, run_cli_json
from scipy.special import expit, logit

import annctl
from annctl.runs.run import Run
from annctl.workflows.report import write_report


def test_format_1_run_can_be_evaluated_and_inspected():
    run_directory = Path(__file__).parent / "format_1"
    assert run_cli_json("evaluate", "--run", run_directory)["metrics"] == pytest.approx(
        read_run_json(run_directory)["metrics"]
    )
    rescored = run_cli_json(
        "evaluate",
        "--run",
        run_directory,
        "--data",
        PEOPLE_DIRECTORY / "test.csv",
        "--against",
        run_directory,
    )
    assert rescored["metrics"] == pytest.approx(read_run_json(run_directory)["metrics"], abs=1e-5)
    overlap_result = run_cli(
        "evaluate",
        "--run",
        run_directory,
        "--data",
        PEOPLE_DIRECTORY / "train.csv",
        "--against",
        run_directory,
        code=2,
    )
    assert "only 0 are new" in overlap_result.stderr
    assert run_cli_json("inspect", "--run", run_directory)["parameters"] == 433


def test_format_1_ensemble_reproduces_its_stored_predictions():
    """This run has every column type of a table."""
    run_directory = Path(__file__).parent / "format_1_ensemble"
    rows = pd.read_csv(run_directory.with_suffix(".csv"))
    assert annctl.load(run_directory).predict(rows).probability_yes.to_numpy() == pytest.approx(
        rows.probability_yes, abs=1e-5
    )
    flags = [f"--{name}={rows[name][1]}" for name in ("x", "kind", "shop", "day", "note")]
    inspection = run_cli_json("inspect", "--run", run_directory, *flags)
    temperature, bias = (
        read_run_json(run_directory)["output"][key] for key in ("temperature", "bias")
    )
    assert expit(
        logit(inspection["layers"][-1]["output"][0]) / temperature + bias
    ) == pytest.approx(rows.probability_yes[1], abs=1e-4)


@pytest.mark.parametrize("kind", ["window", "anomaly", "photos"])
def test_format_1_run_reproduces_predictions_metrics_and_report(kind):
    run_directory = Path(__file__).parent / f"format_1_{kind}"
    model, rows = annctl.load(run_directory), pd.read_csv(run_directory.with_suffix(".csv"))
    expected = rows.loc[:, "prediction":]
    rows = rows.drop(columns=expected.columns)
    if "image" in rows:
        rows["image"] = [str(ROOT / path) for path in rows.image]
    predictions = model.predict(rows)[expected.columns]
    pd.testing.assert_frame_equal(predictions, expected, check_dtype=False, rtol=1e-3, atol=1e-5)
    stored, actual = read_run_json(run_directory)["metrics"], model.evaluate()["metrics"]
    assert {name: actual[name] for name in stored} == pytest.approx(stored)
    write_report(Run.open(run_directory), Path("report.html"), None)
    assert "<svg" in Path("report.html").read_text()
