"""SHAP values, top attributions and partial dependence through the API, the CLI and HTTP."""

import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import ROOT, run_cli, run_cli_json, train_on_dataframe
from PIL import Image

import annctl
from annctl.runs.run import Run
from annctl.serving.app import make_app

ROW = {"x": 1.6, "noise": -0.5, "kind": "a", "class": "first"}
FLAGS = [f"--{name}={value}" for name, value in ROW.items()]


def is_additive(explanation):
    total = explanation["base"] + sum(explanation["contributions"].values())
    return total == pytest.approx(explanation["output"], rel=1e-6, abs=1e-9)


def test_linear_model_has_analytic_shap_values_and_zero_for_unused_feature():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(5, 2, (200, 4)).round(2), columns=["a", "b", "unused", "y"])
    weights = {"kernel": {"a": 3, "b": -2, "unused": 0}, "bias": 1}
    model = train_on_dataframe(
        frame,
        {"test_split": 0},
        preprocessing=dict.fromkeys(frame, "none"),
        model={"layers": [{"Dense": {"units": 1, "weights": weights}}]},
        fit={"epochs": 0, "validation_split": 0},
    )
    row = {"a": 9, "b": 6, "unused": 1}
    expected = {"a": 3 * (9 - frame.a.mean()), "b": -2 * (6 - frame.b.mean()), "unused": 0}
    from_rows = model.explain(row, data=frame)
    from_summaries = model.explain(row)
    assert from_rows["contributions"] == pytest.approx(expected, abs=1e-4)
    assert from_summaries["contributions"] == pytest.approx(expected, abs=0.2)
    assert from_summaries["contributions"]["unused"] == 0
    assert [explanation["background"]["from"] for explanation in (from_rows, from_summaries)] == [
        "data",
        "summaries",
    ]
    dependence = model.explain(row, column="a")
    assert dependence["outputs"] == pytest.approx(
        [3 * value - 11 for value in dependence["values"]], abs=1e-4
    )
    attributions = model.predict(row, reasons=4).iloc[0]
    assert attributions.reason_1 == "a"
    assert attributions.reason_2 == "b"
    assert attributions[["reason_3", "reason_4"]].isna().all()


def test_contributions_match_exact_shapley_values_of_predict(loans):
    model, frame = loans
    background = frame[:50]
    exact = dict.fromkeys(ROW, 0.0)
    for order in permutations(ROW):
        coalitions = [
            background.assign(**{column: ROW[column] for column in order[:size]})
            for size in range(5)
        ]
        means = (
            model.predict(pd.concat(coalitions)).probability_bad.to_numpy().reshape(5, -1).mean(1)
        )
        for name, change in zip(order, np.diff(means), strict=True):
            exact[name] += float(change) / 24
    explanation = model.explain(ROW, data=background)
    assert explanation["contributions"] == pytest.approx(exact, abs=0.05 * exact["x"])
    assert explanation["base"] == pytest.approx(means[0], abs=1e-5)
    assert explanation["output"] == pytest.approx(means[-1], abs=1e-5)
    complement = model.explain(ROW, data=background, label="GOOD")
    assert explanation["class"] == "bad"
    assert complement["class"] == "good"
    assert complement["contributions"]["x"] == pytest.approx(
        -explanation["contributions"]["x"], abs=1e-5
    )


@pytest.mark.slow
def test_flags_file_dataframe_and_http_give_equal_attributions(loans):
    model, frame = loans
    explanation = run_cli_json("explain", "--run", model.path, *FLAGS)
    assert is_additive(explanation)
    assert explanation["row"] == ROW
    assert explanation["filled"] == {}  # --class is the column's flag here.
    effect = explanation["contributions"]["x"]
    rows = pd.concat([frame[:5].drop(columns="loan"), pd.DataFrame([ROW])])
    rows.to_csv("rows.csv", index=False)
    options = ["--run", model.path, "--reasons", 2]
    result = run_cli("predict", *options, "--input", "rows.csv", "--output", "out.csv")
    assert "synthetic rows that resemble the training data" in result.stderr
    output = pd.read_csv("out.csv")
    assert list(output)[-4:] == ["reason_1", "reason_1_effect", "reason_2", "reason_2_effect"]
    client = TestClient(make_app(Run.open(model.path), 1 << 20))
    records = rows.to_dict("records")
    for prediction in (
        output.iloc[-1],
        model.predict(ROW, reasons=1).iloc[0],
        model.predict(rows[::-1], reasons=1).iloc[0],
        run_cli_json("predict", *options, *FLAGS),
        client.post("/predict", json={"rows": records, "reasons": 1}).json()["predictions"][-1],
    ):
        assert prediction["reason_1"] == "x"
        assert prediction["reason_1_effect"] == pytest.approx(effect, 1e-4)
    for actual in (
        client.post("/explain", json={"rows": records}).json()["explanations"][-1],
        run_cli_json("explain", "--run", model.path, "--input", "rows.csv", "--row", 6),
        model.explain(rows.iloc[-1]),
    ):
        assert actual["contributions"] == pytest.approx(explanation["contributions"], abs=1e-5)
    response = client.post("/explain", json={"rows": [*records, {"x": "much"}]})
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"][2:] == [6, "x"]
    assert client.post("/predict", json={"rows": records, "reasons": True}).status_code == 422


def test_terminal_shows_bars_and_threshold_without_importing_tensorflow(loans):
    model, _ = loans
    command = [sys.executable, "-X", "importtime", "-m", "annctl", "explain", "--run", model.path]
    result = subprocess.run([*command, "--x", "1.6", "--verbose"], capture_output=True, text=True)
    assert "| numpy" in result.stderr.replace("  ", "")
    assert "tensorflow" not in result.stderr
    lines = [line for line in result.stdout.splitlines() if "·" in line or "█" in line]
    assert lines[0].split()[:2] == ["x", "1.6"]
    assert lines[0].count("█") > 12
    assert "(imputed)" in lines[1]
    threshold = f"{model.evaluate()['threshold']:.1%}"
    assert f"The threshold is {threshold}" in result.stdout
    assert f"chosen from {threshold} up" in run_cli("predict", "--run", model.path, "--x", 0).stdout


def test_partial_dependence_is_averaged_or_computed_for_one_row(loans):
    model, frame = loans
    average = run_cli_json("explain", "--run", model.path, "--column", "X")
    assert average["values"] == sorted(average["values"])
    assert average["outputs"][-1] > average["outputs"][0] + 0.4
    individual = model.explain(ROW, column="kind")
    assert sorted(individual["values"]) == sorted(set(frame.kind))
    predictions = model.predict([ROW | {"kind": kind} for kind in individual["values"]])
    assert individual["outputs"] == pytest.approx(predictions.probability_bad.tolist(), abs=1e-5)


def test_each_target_is_attributed_to_its_feature_word_and_patch(multimodal):
    model, frame = multimodal
    row = frame[(frame.mood == "superb") & (frame.tags == "lit|high") & (frame.x > 1)].iloc[0]
    explanations = model.explain(row, label="lit", data=frame)["targets"]
    assert all(map(is_additive, explanations.values()))
    top_features = {
        target: next(iter(explanation["contributions"]))
        for target, explanation in explanations.items()
    }
    assert top_features == {"amount": "x", "mood": "note", "tags": "photo"}
    assert explanations["mood"]["class"] == "superb"
    assert next(iter(explanations["mood"]["words"]["note"])) == "superb"
    heat_map = np.array(explanations["tags"]["heat_maps"]["photo"])
    assert max(np.unravel_index(heat_map.argmax(), heat_map.shape)) < 2
    flags = [f"--{name}={row[name]}" for name in ("x", "note", "photo")]
    stdout = run_cli("explain", "--run", model.path, *flags, "--heat-map", "heat.png").stdout
    assert "superb" in stdout
    assert Image.open("heat.png").size == (960, 320)
    days = model.explain(column="day")["values"]
    assert "2020" <= days[0] < days[-1] < "2022"


def test_failed_row_has_no_attributions(multimodal):
    model, frame = multimodal
    predictions = model.predict(frame[:2].assign(photo=[frame.photo[0], "absent.png"]), reasons=1)
    assert predictions.mood_reason_1[0] == "note"
    assert predictions.filter(like="reason").iloc[1].isna().all()


@pytest.mark.parametrize("run_name", ["ensemble", "window", "anomaly", "photos"])
def test_format_1_runs_can_be_explained(run_name):
    run = ROOT / "tests" / "runs" / f"format_1_{run_name}"
    model = annctl.load(run)
    rows = pd.read_csv(run.with_suffix(".csv"))
    if "image" in rows:
        rows["image"] = [str(ROOT / path) for path in rows.image]
    last_row = rows.iloc[-1]
    explanation = model.explain(rows if run_name == "window" else last_row)
    output_column = {"window": "prediction", "anomaly": "score"}.get(
        run_name, f"probability_{explanation['class']}"
    )
    assert explanation["output"] == pytest.approx(last_row[output_column], rel=1e-3)
    assert is_additive(explanation)


def test_anomaly_is_attributed_to_the_shifted_feature():
    model = annctl.load(ROOT / "tests" / "runs" / "format_1_anomaly")
    normal_rows = pd.read_csv(ROOT / "datasets" / "pumps" / "readings.csv")
    predictions = model.predict(
        normal_rows[:50].assign(flow=normal_rows.flow + 6 * normal_rows.flow.std()), reasons=1
    )
    assert set(predictions.reason_1) == {"flow"}
    assert (predictions.reason_1_effect > predictions.score / 2).all()


@pytest.mark.parametrize(
    ("call_model", "message"),
    [
        (lambda model, frame: model.explain(), "Give a row"),
        (lambda model, frame: model.explain(frame), "One row is explained at a time"),
        (lambda model, frame: model.explain(column="nois"), "Did you mean 'noise'"),
        (lambda model, frame: model.explain(ROW, label="bd"), "Did you mean 'bad'"),
        (lambda model, frame: model.explain(ROW, data=frame[["x"]]), "'noise'"),
        (lambda model, frame: model.explain(ROW, data=frame[:0]), "No row"),
        (lambda model, frame: model.predict(frame, reasons=0), "integer from 1"),
    ],
)
def test_invalid_explanation_arguments_raise_user_error(loans, call_model, message):
    with pytest.raises(annctl.UserError, match=message):
        call_model(*loans)


def test_background_file_is_protected_and_out_of_range_row_is_rejected(loans):
    model, frame = loans
    for name in ("rows.csv", "usual.csv"):
        frame[:3].to_csv(name, index=False)
    options = ["--run", model.path, "--input", "rows.csv"]
    run_cli(
        "predict", *options, "--reasons", 1, "--data", "usual.csv", "--output", "usual.csv", code=2
    )
    assert Path("usual.csv").read_text() == Path("rows.csv").read_text()
    assert "has 3 rows" in run_cli("explain", *options, "--row", 4, code=2).stderr
