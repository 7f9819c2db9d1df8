"""MLflow experiment tracking and the MLflow model export."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import servers
from helpers import (
    PEOPLE_DIRECTORY,
    ROOT,
    SMALL_MODEL_CONFIG,
    make_config,
    make_labeled_dataframe,
    read_run_json,
    run_cli,
    run_cli_json,
    write_config_file,
)

import annctl
from annctl.errors import UserError
from annctl.runs.run import Run
from annctl.workflows.export import run_export
from annctl.workflows.tracking import log_to_mlflow


@pytest.fixture(autouse=True)
def local_mlflow_store(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').resolve()}")


def test_training_logs_params_curves_gates_and_report(monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "churn")
    rows = make_labeled_dataframe("answer").rename(columns={"x": "size (m²)", "noise": "size [m²]"})
    gates = {"accuracy": {"min": 0.999}}
    model = annctl.train(make_config(rows, gates=gates, **SMALL_MODEL_CONFIG), mlflow=True)
    client = mlflow.MlflowClient()
    (mlflow_run,) = client.search_runs([client.get_experiment_by_name("churn").experiment_id])
    assert mlflow_run.info.status == "FINISHED"
    assert mlflow_run.data.params["model.layers.0.Dense.units"] == "8"
    assert sum(name.startswith("preprocessing.size") for name in mlflow_run.data.params) >= 2
    assert mlflow_run.data.metrics["roc_auc"] == model.metrics["roc_auc"]
    assert mlflow_run.data.tags["gates/accuracy"] == "failed"
    assert not model.passed
    curve = client.get_metric_history(mlflow_run.info.run_id, "epochs/loss")
    history = Run.open(model.path).record.history
    assert [(point.step, point.value) for point in curve] == [
        (entry["epoch"], entry["loss"]) for entry in history
    ]
    artifact_directory = Path(client.download_artifacts(mlflow_run.info.run_id, ""))
    assert "size (m²)" in (artifact_directory / "report.html").read_text()
    assert json.loads((artifact_directory / "result.json").read_text())["metrics"] == model.metrics


def test_unreachable_server_logs_a_warning_without_the_password(people, monkeypatch, caplog):
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{servers.find_free_port()}"
    )
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert log_to_mlflow(Run.open(Path(people["run"]))) is None
    assert "the run is safe" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.slow
def test_train_command_reports_the_mlflow_run_id_or_fails_before_training():
    config = write_config_file(make_labeled_dataframe("answer"), **SMALL_MODEL_CONFIG)
    assert len(run_cli_json("train", config, "--mlflow")["mlflow_run"]) == 32
    unreachable_env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{servers.find_free_port()}"}
    result = run_cli("train", config, "--mlflow", "--out", "unused", env=unreachable_env, code=2)
    assert "MLflow cannot log to its tracking store" in result.stderr
    assert not Path("unused").exists()


@pytest.mark.parametrize("uri", ["http://ann:hunter2@127.0.0.1:{port}", "unsupported://store"])
def test_unusable_tracking_store_fails_before_training(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port=servers.find_free_port()))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(UserError, match="MLflow cannot log to its tracking store") as exc_info:
        annctl.train(
            make_config(make_labeled_dataframe("answer"), **SMALL_MODEL_CONFIG), mlflow=True
        )
    assert "hunter2" not in str(exc_info.value)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "name",
    ["several", "forecast"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("anomaly", "binary", "encoders", "exposure", "multilabel", "photos", "window")
    ],
)
def test_signature_describes_the_predictions_without_changing_them(name, monkeypatch):
    import mlflow.pyfunc

    model_directory = Path("model").absolute()
    monkeypatch.chdir(ROOT / "tests/runs/format_2")  # Image paths are relative to it.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    run_export(Run.open(Path(name)), "mlflow", model_directory)
    shutil.rmtree(model_directory / "code/annctl")  # Loading it would replace this process's copy.
    exported = mlflow.pyfunc.load_model(str(model_directory))
    model = annctl.load(name)
    rows = pd.read_csv(f"{name}.rows.csv")
    signature = exported.metadata.signature
    if name == "forecast":
        expected = model.forecast(rows)
        actual = exported.predict({"history": rows})
    else:
        expected = model.predict(rows)
        actual = exported.predict(rows)
        assert set(read_run_json(name)["features"]) <= set(signature.inputs.input_names())
    pd.testing.assert_frame_equal(actual, expected)
    assert signature.outputs.input_names() == list(expected.columns)
    mlflow.models.validate_schema(expected.dropna(), signature.outputs)


@pytest.mark.slow
def test_exported_model_predicts_with_its_bundled_annctl(people):
    run_export(Run.open(Path(people["run"])), "mlflow", Path("model"))
    script = f"""
import sys, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model("model")
model.predict(pandas.read_csv("{PEOPLE_DIRECTORY}/test.csv")).to_parquet("answers.parquet")
assert "model/code" in sys.modules["annctl"].__file__ and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    expected = annctl.load(people["run"]).predict(pd.read_csv(PEOPLE_DIRECTORY / "test.csv"))
    pd.testing.assert_frame_equal(pd.read_parquet("answers.parquet"), expected)
    assert "tensorflow" not in Path("model/requirements.txt").read_text()
