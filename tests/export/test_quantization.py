"""`export --quantize`, and the lossless float16 storage of pretrained weights."""

import json
import shutil
import zipfile
from pathlib import Path

import checkpoints
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, make_labeled_dataframe, read_run_json, run_cli_json, train_on_dataframe
from safetensors.numpy import load_file, save_file

import annctl
from annctl.data.readers.sources import read_table
from annctl.errors import UserError
from annctl.export import litert_weights
from annctl.export.litert_weights import quantize_weights
from annctl.inference.predictor import Predictor
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import Run
from annctl.workflows.export import run_export

STORED_RUNS = ROOT / "tests/runs/format_3"
OUTPUT = Path("model.tflite")


def read_model_inputs(run, path):
    predictor = Predictor(run)
    return predictor.preprocess(predictor.parse_table(read_table([path], run.read_options)))[:]


@pytest.mark.parametrize("name", ["regression", "binary", "multiclass", "encoders"])
@pytest.mark.parametrize(("quantization", "tolerance"), [("int8", 0.02), ("float16", 0.001)])
def test_quantized_graph_is_smaller_and_close_for_each_row(name, quantization, tolerance):
    """The first two runs have trees, whose thresholds and indices must not be rounded."""
    run = Run.open(STORED_RUNS / name)
    inputs = read_model_inputs(run, STORED_RUNS / f"{name}.rows.csv")
    original_content = (run.path / "model.tflite").read_bytes()
    content = quantize_weights(original_content, quantization)
    assert len(content) < len(original_content)
    graph, expected = LiteRTRunner(content), LiteRTRunner(original_content)(inputs)
    scale = np.abs(expected).max()
    assert 0 < np.abs(graph(inputs) - expected).max() < tolerance * scale
    np.testing.assert_allclose(graph(inputs[:1]), graph(inputs)[:1], atol=1e-5 * scale)


def test_reported_size_and_metrics_are_those_of_the_written_file():
    run, rows_path = Run.open(STORED_RUNS / "regression"), Path("new.csv")
    rows = pd.read_csv(STORED_RUNS / "regression.rows.csv")
    rows.assign(price=(rows.price + 1).mask(rows.index == 2)).to_csv(rows_path, index=False)
    result = run_export(run, "litert", OUTPUT, "int8", rows_path)["quantization"]
    assert result["bytes"] == OUTPUT.stat().st_size < 0.6 * result["original_bytes"]
    assert (result["effect"]["rows"], result["effect"]["held_out"]) == (len(rows) - 1, True)
    inputs, expected = read_model_inputs(run, rows_path), []
    for path in (run.path / "model.tflite", OUTPUT):
        predictions = run.targets.to_json_rows(LiteRTRunner(path.read_bytes())(inputs))
        errors = pd.read_csv(rows_path).price - [row["prediction"] for row in predictions]
        expected.append(errors.abs().mean())
    changes = {change["metric"]: change for change in result["effect"]["metric_changes"]}
    assert changes["mae"]["values"] == pytest.approx(expected, rel=1e-5)
    assert json.loads(Path("model.tflite.json").read_text())["input"]["dtype"] == "float32"


def test_training_rows_are_not_called_held_out(caplog):
    run = Run.open(STORED_RUNS / "regression")
    result = run_export(run, "litert", OUTPUT, "float16", STORED_RUNS / "regression.rows.csv")
    assert result["quantization"]["effect"]["held_out"] is False
    assert "trained on these rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("regression", ("onnx", OUTPUT, "int8"), "needs --format litert"),
        ("regression", ("litert", OUTPUT, None, Path("new.csv")), "--data is for"),
        ("regression", ("litert", OUTPUT, "int8"), "needs the run's test rows"),
        ("forecast", ("litert", OUTPUT, "int8"), "A forecast cannot be exported"),
    ],
)
def test_unmeasurable_or_unsupported_quantization_writes_nothing(name, arguments, message):
    with pytest.raises(UserError, match=message):
        run_export(Run.open(STORED_RUNS / name), *arguments)
    assert not list(Path().iterdir())


def test_export_of_a_run_that_failed_its_gates_says_so(caplog):
    shutil.copytree(STORED_RUNS / "regression", "run")
    gate = {"name": "rmse", "value": 2, "bound": "max", "limit": 1, "margin": -1, "passed": False}
    record = read_run_json("run") | {"passed": False, "gates": [gate]}
    Path("run/run.json").write_text(json.dumps(record))
    assert run_export(Run.open(Path("run")), "service", Path("service"))["gates_passed"] is False
    assert "run failed its gates: 'rmse'" in caplog.text


def test_original_metrics_equal_the_stored_ones_by_default(people):
    options = ["--format", "litert", "--quantize", "int8", "--output", OUTPUT]
    effect = run_cli_json("export", "--run", people["run"], *options)["quantization"]["effect"]
    original_metrics = {
        change["metric"]: change["values"][0] for change in effect["metric_changes"]
    }
    assert original_metrics == pytest.approx(people["metrics"], rel=1e-4)
    assert effect["held_out"] is True


@pytest.mark.slow
def test_weights_that_fit_float16_are_stored_in_it_without_changing_predictions(monkeypatch):
    from annctl.network.backend import tf
    from annctl.network.loading import load_inference_model

    monkeypatch.setattr(litert_weights, "_MIN_COMPRESSED_TABLE_BYTES", 1000)
    checkpoints.write_text_checkpoint(Path("encoder"))
    tensors = load_file("encoder/model.safetensors")
    rounded = {name: values.astype("float16").astype("float32") for name, values in tensors.items()}
    save_file(rounded, "encoder/model.safetensors")
    frame = make_labeled_dataframe("answer", 100)
    frame = frame.assign(note=frame.kind.map({"a": "good room", "b": "bad", "c": "the stay"}))
    model = train_on_dataframe(
        frame[["note", "answer"]],
        preprocessing={"note": {"type": "text", "encoder": "encoder"}},
        model={"layers": ["Dense"]},
        fit={"epochs": 1},
    )
    shutil.rmtree("encoder")
    run, notes = Run.open(model.path), frame.note[:8].tolist()
    expected = annctl.load(model.path).predict(frame[:8]).probability_yes.to_numpy()
    inputs = read_model_inputs(run, Path("data.csv"))[:8]

    with zipfile.ZipFile(run.path / "model.keras") as archive:
        weights_file, data_types = h5py.File(archive.open("model.weights.h5")), set()
        weights_file.visititems(lambda _, item: data_types.add(str(getattr(item, "dtype", ""))))
    assert "float16" in data_types
    np.testing.assert_allclose(load_inference_model(run)(inputs)[:, -1], expected, atol=1e-5)

    content = (run.path / "model.tflite").read_bytes()
    tensor_details = litert_weights.flatbuffer_utils.convert_bytearray_to_object(content)
    float16_type = litert_weights.schema.TensorType.FLOAT16
    assert float16_type in [tensor.type for tensor in tensor_details.subgraphs[0].tensors]
    for quantization in ("int8", "float16"):
        output = LiteRTRunner(quantize_weights(content, quantization))(inputs)
        np.testing.assert_allclose(output[:, -1], expected, atol=0.05)

    directory = str(shutil.move(run.path / "saved_model", "alone"))
    reader = tf.train.load_checkpoint(f"{directory}/variables/variables")
    assert tf.float16 in reader.get_variable_to_dtype_map().values()
    kept, discarded = tf.saved_model.load(directory), tf.saved_model.load(directory)
    del discarded  # Each load has its own resource.
    outputs = kept.signatures["serving_default"](note=tf.constant(notes))
    np.testing.assert_allclose(outputs["probabilities"][:, -1], expected, atol=1e-5)
    # TensorFlow Serving loads it into a session.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], directory)
        signature = meta_graph.signature_def["serving_default"]
        probabilities = session.run(
            signature.outputs["probabilities"].name, {signature.inputs["note"].name: notes}
        )
    np.testing.assert_allclose(probabilities[:, -1], expected, atol=1e-5)
