"""The example configs in configs/ give the documented results."""

import base64
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import (
    CONFIGS_DIRECTORY,
    ROOT,
    predict_with_saved_model,
    read_run_json,
    run_cli,
    run_cli_json,
)
from PIL import Image

import annctl
from annctl.runs.run import Run
from annctl.serialization import serialize
from annctl.serving.app import make_app
from annctl.workflows.inspect import run_inspection


def train_example(name, *overrides):
    return annctl.train(
        CONFIGS_DIRECTORY / f"{name}.yaml", overrides=["baselines=false", *overrides]
    )


def inspect_model(model, **row):
    flags = {name: str(value) for name, value in row.items()}
    return serialize(run_inspection(Run.open(model.path), flags))


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("datasets/*/make.py")), ids=lambda path: path.parent.name
)
def test_example_dataset_matches_its_generator_script(script):
    runpy.run_path(str(script))["main"](Path())
    generated_files = [path for path in Path().rglob("*") if path.is_file()]
    assert generated_files
    for path in generated_files:
        read_file = (
            (lambda file: np.asarray(Image.open(file))) if path.suffix == ".png" else Path.read_text
        )
        assert np.array_equal(read_file(path), read_file(script.parent / path))


def test_exam_scores_example_recovers_the_linear_coefficients():
    inspection = inspect_model(train_example("exam_scores"), hours=8)
    weights = inspection["layers"][0]["weights"]
    assert weights["kernel"] == pytest.approx(5, abs=0.1)
    assert weights["bias"] == pytest.approx(45, abs=0.5)
    assert inspection["prediction"] == pytest.approx(85, abs=0.5)
    scaled = inspect_model(train_example("exam_scores", "preprocessing={}"))["linear"]
    assert scaled["weights"]["hours"] == pytest.approx(5, abs=0.01)
    assert scaled["bias"] == pytest.approx(45, abs=0.01)
    assert train_example("exam_scores_deep").metrics["rmse"] < 1


def test_times_three_example_learns_a_kernel_of_three():
    assert inspect_model(train_example("times_three"))["layers"][0]["weights"] == {
        "kernel": pytest.approx(3, abs=5e-4)
    }


def test_examples_with_fixed_weights_give_the_documented_outputs():
    assert inspect_model(train_example("hot_drink"), temperature=24, raining=1)[
        "prediction"
    ] == pytest.approx(0.426, abs=5e-4)
    perceptron = inspect_model(train_example("perceptron"), x1=0.8, x2=0.3, x3=0.9)
    assert perceptron["prediction"] == "1"
    assert perceptron["layers"][0]["weighted_sum"] == pytest.approx(0.57)
    train_example("ticket_triage")
    inspection = run_cli_json("inspect", "--failed-sign-ins", 4, "--account-age-days", 2)
    assert [layer["output"][0] for layer in inspection["layers"]] == pytest.approx([1.4, 1.68])


def test_xor_requires_a_hidden_layer():
    assert train_example("xor_perceptron").metrics["accuracy"] <= 0.75
    model = train_example("xor")
    assert model.metrics["accuracy"] == 1
    assert read_run_json(model)["parameters"] == 17
    assert read_run_json(model)["scored_on"] == "train"


@pytest.mark.slow
def test_camera_trap_example_sends_uncertain_images_to_review():
    model = train_example("camera_trap")
    assert read_run_json(model)["parameters"] == 1_065_540
    assert model.classes == ["deer", "empty", "fox", "raccoon"]
    assert 0 < model.metrics["review_share"] < 0.5
    assert model.metrics["confident_accuracy"] > model.metrics["accuracy"] > 0.8
    assert "go to review" in run_cli("evaluate").stdout
    run_cli("report")
    assert "data:image/png" not in Path("report.html").read_text()
    run_cli("report", "--show-rows")
    assert "data:image/png" in Path("report.html").read_text()


@pytest.mark.slow
def test_digits_example_reaches_98_percent_accuracy():
    assert train_example("digits").metrics["accuracy"] >= 0.98


@pytest.mark.slow
def test_lstm_text_example_passes_its_gates_and_converts_to_litert():
    model = train_example("tickets_lstm")
    assert model.passed
    assert read_run_json(model)["features"]["subject"] == "text"
    assert (model.path / "model.tflite").exists()
    assert (
        model.predict({"subject": "My PASSWORD expired, sadly", "seats": 3}).prediction[0]
        == "access"
    )


@pytest.mark.parametrize("name", ["flats", "film_genres", "survey", "tickets_lstm_seats"])
@pytest.mark.slow
def test_example_passes_its_gates(name):
    model = train_example(name)
    assert read_run_json(model)["gates"]
    assert model.passed


@pytest.mark.slow
def test_example_combines_image_and_numeric_features():
    model = train_example("camera_trap_alarm")
    assert model.passed
    fox_base64 = base64.b64encode(
        (ROOT / "datasets/camera_trap/photos/fox/000.png").read_bytes()
    ).decode()
    rows = [{"photo": fox_base64, "metres_to_hens": metres} for metres in (10, 95)]
    client = TestClient(make_app(Run.open(model.path), 1 << 20))
    predictions = client.post("/predict", json={"rows": rows}).json()["predictions"]
    assert [prediction["prediction"] for prediction in predictions] == ["yes", "no"]
    failure = run_cli("predict", "--photo", "fox.png", "--image", "deer.png", code=2)
    assert "--image and --photo name the same column" in failure.stderr


@pytest.mark.slow
def test_window_example_beats_last_value_baseline_and_matches_saved_model():
    model = train_example("shop_sales")
    assert model.metrics["rmse"] < read_run_json(model)["baselines"]["last_value"]["rmse"] / 2
    history = pd.read_csv(ROOT / "datasets/shop/sales.csv", parse_dates=["day"])[:14]
    rows = pd.concat(
        [history, pd.DataFrame({"day": [pd.Timestamp("2024-01-15")], "shop": "north"})],
        ignore_index=True,
    )
    predictions = model.predict(rows[::-1])
    assert list(predictions.prediction.dropna().index) == [14]
    exported = predict_with_saved_model(
        model, day=[[day.timestamp() for day in history.day]], sold=[history.sold]
    )
    assert exported["prediction"][0] == pytest.approx(predictions.prediction[14], rel=1e-4)


def test_anomaly_example_detects_and_attributes_increased_vibration():
    model = train_example("pump_anomalies")
    rows = pd.read_csv(ROOT / "datasets/pumps/readings.csv").query("speed < 1500")
    anomalous_rows = rows.assign(
        vibration=rows.vibration + 0.8
    )  # still within the range of healthy pumps
    assert model.predict(rows).anomaly.mean() < 0.05
    assert model.predict(anomalous_rows).anomaly.mean() > 0.9
    assert model.predict(anomalous_rows).cause_1.mode()[0] == "vibration"
    np.testing.assert_allclose(
        predict_with_saved_model(model, **anomalous_rows)["score"],
        model.predict(anomalous_rows).score,
        rtol=1e-3,
    )
    assert run_cli_json("report")["output"] == "report.html"
