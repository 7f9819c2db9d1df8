"""CLI commands on weighted regression, binary (with missing values) and multi-label targets."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from fastapi.testclient import TestClient
from helpers import make_dataframe, run_cli, run_cli_json

import annctl
from annctl.runs.run import Run
from annctl.serving.app import make_app

TARGETS = ["amount", "answer", "tags"]


def make_multi_target_frame(row_count=300, seed=0):
    frame = make_dataframe(row_count, seed).drop(columns="level")
    rng = np.random.default_rng(seed + 100)
    tags = pd.DataFrame({"big;": frame.x > 0.3, "odd;": frame.noise < 0, "rare;": frame.x > 1.2})
    frame["tags"] = tags.dot(tags.columns).str.rstrip(";").replace("", "[]")
    frame["discount"] = [f"{percent}%" for percent in rng.integers(5, 60, row_count)]
    frame["weight"] = rng.choice([0.5, 2.5], row_count)
    frame.loc[::4, "answer"] = None
    return frame


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model trained from the config that `init` writes."""
    directory = tmp_path_factory.mktemp("several")
    make_multi_target_frame().to_csv(directory / "data.csv", index=False)
    flags = [word for target in TARGETS for word in ("--target", target)]
    run_cli("init", "data.csv", *flags, "--set", "data.weight=weight", cwd=directory)
    overrides = [
        "model.layers=[{Dense: {units: 16, activation: tanh}}, Dense]",
        "compile.optimizer={Adam: {learning_rate: 0.03}}",
        "fit.epochs=20",
        "baselines=false",
        "gates.expect={target: tags, row: {x: -2, noise: 2}, prediction: ''}",
    ]
    return annctl.train(directory / "config.yaml", out=directory / "run", overrides=overrides)


def split_lines_into_words(text):
    return [line.split() for line in text.splitlines()]


def test_init_writes_task_and_class_frequencies_for_each_target(model):
    text = (model.path.parent / "config.yaml").read_text()
    data = yaml.safe_load(text)["data"]
    assert data["task"] == {"amount": "regression", "answer": "binary", "tags": "multilabel"}
    assert data["positive"] == {"answer": "yes"}
    assert data["tag_separator"] == {"tags": ";"}
    [line] = [line for line in text.splitlines() if "tags: multilabel" in line]
    assert "# odd 50%, big 40%" in line


def test_init_rejects_one_positive_class_for_all_targets_with_hint():
    make_multi_target_frame().to_csv("data.csv", index=False)
    flags = ["--target", "amount", "--target", "answer", "--set", "data.positive=no"]
    error = run_cli("init", "data.csv", *flags, code=2).stderr
    assert "data.positive holds for every target. For one, write {TARGET: no}." in error


def test_evaluate_reports_missing_targets_and_lists_every_threshold(model):
    new_rows = make_multi_target_frame(200, seed=1).query("x < 0.2")
    new_rows.assign(amount=None).to_csv("new.csv", index=False)
    stdout = run_cli(
        "evaluate", "--run", model.path, "--data", "new.csv", "--summary", "summary.md"
    ).stdout
    assert "amount: not measured, as it is missing in all rows" in stdout
    assert "amount: not measured" in Path("summary.md").read_text()
    assert f"answer: measured on {new_rows.answer.count()} of {len(new_rows)} rows" in stdout
    lines = {words[0]: words for words in reversed(split_lines_into_words(stdout)) if words}
    thresholds = model.evaluate()["targets"]["tags"]["threshold"]
    printed_thresholds = [float(lines[label][-1]) for label in ("big", "odd", "rare")]
    assert printed_thresholds == pytest.approx(thresholds, abs=1e-3)
    assert float(lines["no"][-1]) == new_rows.weight[new_rows.answer == "no"].sum()
    assert "is (none)" in stdout


def test_report_omits_unmeasured_targets(model):
    make_multi_target_frame(100, seed=1).assign(amount=None).to_csv("new.csv", index=False)
    result = run_cli_json("report", "--run", model.path, "--data", "new.csv")
    assert result["targets"]["amount"]["importance"] is None
    assert next(iter(result["targets"]["answer"]["importance"])) == "x"
    page = Path("report.html").read_text()
    assert page.count("<h3>Curves</h3>") == 2
    assert "<h3>Precision and recall by label</h3>" in page


def test_flags_file_http_and_dataframe_give_equal_predictions(model):
    row = {"x": 1.5, "noise": -1.0, "kind": "a", "discount": 45}
    expected = model.predict(row).iloc[0]
    assert expected.answer_prediction == "yes"
    assert expected.tags_prediction == "big;odd;rare"
    assert expected.amount_prediction == pytest.approx(123, abs=4)
    flags = [f"--{name}={value}" for name, value in row.items()]
    client = TestClient(make_app(Run.open(model.path), 1 << 20))
    [from_http] = client.post("/predict", json={"rows": [row]}).json()["predictions"]
    pd.DataFrame([row | {"discount": "45%", "tags_prediction": "mine"}]).to_csv("rows.csv")
    output = pd.read_csv(
        io.StringIO(run_cli("predict", "--run", model.path, "--input", "rows.csv").stdout)
    )
    assert output.tags_prediction[0] == "mine"
    from_file = output.filter(regex="^annctl_").rename(columns=lambda name: name[7:]).iloc[0]
    for actual in (from_http, run_cli_json("predict", "--run", model.path, *flags), from_file):
        assert actual["tags_prediction"] == expected.tags_prediction
        assert actual["amount_prediction"] == pytest.approx(expected.amount_prediction)


def test_help_and_openapi_describe_the_percentage_scale(model):
    lines = run_cli("predict", "--run", model.path, "--help").stdout.splitlines()
    assert [line.split()[0] for line in lines if "45 means 45%" in line] == ["--discount"]
    client = TestClient(make_app(Run.open(model.path), 1 << 20))
    body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    rows_schema = body["content"]["application/json"]["schema"]["properties"]["rows"]
    assert rows_schema["items"]["properties"]["discount"]["description"] == "45 means 45%"


def test_runs_prints_the_primary_metric_of_each_target(model):
    lines = split_lines_into_words(run_cli("runs", model.path, model.path).stdout)
    assert ["tags:", "f1", f"{model.metrics['tags']['f1']:.3f}"] in [words[:3] for words in lines]
