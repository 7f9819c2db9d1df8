"""Runs and predictions that store_runs.py wrote, from format 2 on. Never regenerate them."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_run_json

import annctl
from annctl.network.loading import load_inference_model
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import FORMAT_VERSION, LITERT_FILE, Run
from annctl.tasks.registry import TASKS
from annctl.tasks.targets import get_target_results
from annctl.workflows.export import run_export

STORED_RUNS = Path(__file__).parent


def find_runs(format_version, marks=()):
    """Returns one pytest parameter for each run directory of `format_version`."""
    paths = sorted(STORED_RUNS.glob(f"format_{format_version}/*/run.json"))
    return [
        pytest.param(path.parent, id=f"format_{format_version}-{path.parent.name}", marks=marks)
        for path in paths
    ]


RUN_DIRECTORIES = find_runs(2) + find_runs(3)


def test_current_format_has_a_stored_run_for_every_task():
    stored = STORED_RUNS.glob(f"format_{FORMAT_VERSION}/*/run.json")
    tasks = {task.name for path in stored for task in Run.open(path.parent).targets.tasks}
    assert tasks == set(TASKS)


@pytest.mark.parametrize("run_directory", RUN_DIRECTORIES)
def test_stored_run_reproduces_its_predictions(run_directory, monkeypatch):
    name = run_directory.name
    monkeypatch.chdir(run_directory.parent)  # Image paths are relative to this directory.
    model, rows = annctl.load(name), pd.read_csv(f"{name}.rows.csv")
    actual = model.forecast(rows) if name == "forecast" else model.predict(rows)
    expected = pd.read_csv(f"{name}.answers.csv")
    round_tripped = pd.read_csv(io.StringIO(actual.to_csv(index=False)))
    pd.testing.assert_frame_equal(round_tripped[expected.columns], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("run_directory", RUN_DIRECTORIES)
def test_stored_run_reproduces_its_metrics_and_renders_a_report(run_directory):
    model = annctl.load(run_directory)
    target_results = zip(
        get_target_results(read_run_json(model)), get_target_results(model.evaluate()), strict=True
    )
    for stored, actual in target_results:
        assert stored["metrics"]
        for metric, value in stored["metrics"].items():
            assert actual["metrics"][metric] == pytest.approx(value)
    assert "<svg" in model.report().read_text()


@pytest.mark.parametrize("run_directory", find_runs(2) + find_runs(3, pytest.mark.slow))
def test_keras_model_matches_the_stored_litert_graph(run_directory):
    run = Run.open(run_directory)
    if run_directory.name != "forecast":
        # The export compares the two, and writes nothing if they differ.
        assert run_export(run, "litert", Path("model.tflite"))["checked_rows"]
        return
    windows = np.random.default_rng(0).random((4, *run.preprocessor.shape), np.float32)
    stored = LiteRTRunner(run.get_verified_path(LITERT_FILE).read_bytes())(windows)
    np.testing.assert_allclose(load_inference_model(run)(windows), stored, rtol=1e-3, atol=1e-3)
