"""Every column type gives equal predictions from a file, Python, flags and the SavedModel."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BIN_DIRECTORY,
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    predict_with_saved_model,
    run_cli,
    run_cli_json,
    train_on_dataframe,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import annctl
from annctl.network.backend import tf

CATEGORIES = ["ME", "NA", "None", "04101", "São Paulo", "two\nlines", "1", "=1+1", "ΟΔΟΣ"]
WORDS = ["red", "green", "Grün", "ΟΔΟΣ", "İz", "東京", "late!", "$5"]
COLUMNS = ["age (years)", "年齢", "a b", "a_b", "help", "self", "when", "note"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = np.random.default_rng(0)
    directory = tmp_path_factory.mktemp("contract")
    values = [
        np.where(rng.random(400) < 0.1, -200, rng.normal(40, 9, 400)),
        1.7e9 + rng.random(400) * 50,
        rng.choice(CATEGORIES, 400),
        rng.choice([*CATEGORIES, ""], 400),
        rng.choice(["low", "high"], 400),
        rng.choice([f"v{index}" for index in range(80)], 400),
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, 400), "s"),
        [" ".join(rng.choice(WORDS, 5)) for _ in range(400)],
    ]
    frame = pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))
    frame.assign(y=np.where(frame["a b"].isin(CATEGORIES[:4]), "<b>", "São")).to_csv(
        directory / "d.csv", index=False
    )
    config = {
        "data": {"train": directory / "d.csv", "target": "y", "missing": [-200]},
        "preprocessing": {"help": {"type": "ordinal", "order": ["low", "high"]}},
        "baselines": False,
    }
    return annctl.train(config, out=directory / "run")


number_strategy = st.sampled_from([np.nan, -200, 0, 41.5, 1.7e9 + 1, -1e300, 1e30])
category_strategy = st.sampled_from(
    [
        *CATEGORIES,
        " me ",
        "",
        "?",
        "unseen",
        "1.0",
        "4101",
        "são paulo",
        "Sa\u0303o Paulo",
        "v7",
        "LOW",
    ]
)
text_strategy = st.lists(st.sampled_from([*WORDS, "", "  ", "unseen", "RED,"]), max_size=8).map(
    " ".join
)
date_strategy = st.sampled_from([np.nan, 4e8, 1.6e9 + 1, 4e9])
rows_strategy = st.lists(
    st.tuples(
        number_strategy,
        number_strategy,
        category_strategy,
        category_strategy,
        category_strategy,
        category_strategy,
        date_strategy,
        text_strategy,
    ),
    min_size=1,
    max_size=20,
)


@pytest.fixture(scope="module")
def serving_function(model):
    loaded = tf.saved_model.load(str(model.path / "saved_model"))
    inputs = json.loads((model.path / "signature.json").read_text())["inputs"]
    return lambda frame: loaded.signatures["serving_default"](
        **{
            spec["name"]: tf.constant(frame[name].tolist(), spec["dtype"])
            for name, spec in inputs.items()
        }
    )


@settings(max_examples=40)
@given(rows=rows_strategy)
def test_edge_case_rows_match_the_saved_model_and_are_batch_independent(
    model, serving_function, rows
):
    frame = pd.DataFrame(rows, columns=COLUMNS)
    expected = model.predict(frame).filter(like="probability").to_numpy()
    np.testing.assert_allclose(serving_function(frame)["probabilities"], expected, atol=1e-4)
    np.testing.assert_allclose(
        model.predict(frame[-1:]).filter(like="probability"), expected[-1:], atol=1e-5
    )


def test_file_and_flag_predictions_match_the_saved_model(model, serving_function):
    frame = pd.DataFrame(
        [(41.5, 1.7e9 + 1, label, " me ", "LOW", "v7", 1.6e9, "RED, 東京") for label in CATEGORIES],
        columns=COLUMNS,
    )
    expected = serving_function(frame)
    input_rows = frame.assign(when="2020-09-13 12:26:40", extra="x")
    input_rows[input_rows.columns[::-1]].rename(columns={"note": "NOTE"}).to_csv(
        "in.csv", sep=";", decimal=",", index=False
    )
    run_cli("predict", "--run", model.path, "--input", "in.csv", "--output", "out.parquet")
    actual = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(
        actual.filter(like="probability"), expected["probabilities"], atol=1e-4
    )
    assert [label.encode() for label in actual.prediction] == list(expected["prediction"])
    for row_index in (3, 4, 5):
        flags = [
            part
            for name in COLUMNS
            for part in ("--value", f"{name}={input_rows[name][row_index]}")
        ]
        prediction = run_cli_json("predict", "--run", model.path, "--strict", *flags)
        np.testing.assert_allclose(
            list(prediction["probabilities"].values()),
            expected["probabilities"][row_index],
            atol=1e-4,
        )


@pytest.mark.slow
def test_saved_model_cli_matches_predict_in_a_new_process(people):
    inputs = "age=[32.0];income=[61000.0];state=[' me '];politics=['liberal']"
    command = [
        BIN_DIRECTORY / "saved_model_cli",
        "run",
        "--dir",
        Path(people["run"], "saved_model"),
        "--tag_set",
        "serve",
    ]
    command += ["--signature_def", "serving_default", "--input_exprs", inputs, "--outdir", "out"]
    subprocess.run(command, check=True, capture_output=True)
    expected = annctl.load(people["run"]).predict(
        {"age": 32, "income": 61000, "state": "ME", "politics": "liberal"}
    )
    np.testing.assert_allclose(
        np.load("out/probabilities.npy"), expected.filter(like="probability"), atol=1e-5
    )


@pytest.mark.slow
def test_wide_dataframe_predictions_are_independent_of_chunking(caplog):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {f"c{index}": rng.normal(0, 9, 9000).astype((float, int)[index % 2]) for index in range(70)}
    )
    frame.loc[::7, ["c2", "c40"]], frame.loc[::9, "c69"] = np.nan, -200
    layers = [
        {"TableEmbedding": {"members": 1}},
        {"PackedDense": {"members": 1}},
        "EnsembleAverage",
    ]
    model = train_on_dataframe(
        frame[:500].assign(y=frame.c0),
        {"missing": [-200]},
        model={"layers": layers},
        fit={"epochs": 1},
    )
    expected = model.predict(frame).prediction
    np.testing.assert_allclose(
        predict_with_saved_model(model, **frame)["prediction"], expected, atol=1e-4
    )
    for chunk in (frame[:0], frame[-1:], frame[4000:4300]):
        np.testing.assert_allclose(
            model.predict(chunk).prediction, expected[chunk.index], atol=1e-4
        )
    model.predict(frame[:3].assign(c60=[0, 1e6, 0]))
    assert "'c60' is far outside its training range in 1 of 3 rows: 1,000,000" in caplog.text
    with pytest.raises(annctl.UserError, match="row:2: column 'c60': 'inf' is infinite"):
        model.predict(frame[:3].assign(c60=[0, np.inf, 0]))


def test_target_with_large_offset_keeps_its_precision():
    frame = make_labeled_dataframe("amount").assign(amount=lambda rows: rows.amount + 1e10)
    model = train_on_dataframe(
        frame,
        **SMALL_MODEL_CONFIG
        | {"compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}}, "fit": {"epochs": 20}},
    )
    assert model.metrics["rmse"] < 3
    exported = predict_with_saved_model(model, x=frame.x, noise=frame.noise, kind=frame.kind)
    np.testing.assert_allclose(
        exported["prediction"], model.predict(frame).prediction, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("export_format", ["onnx", "litert"])
@pytest.mark.slow
def test_default_network_exports(model, export_format):
    result = run_cli_json(
        "export", "--run", model.path, "--format", export_format, "--output", f"m.{export_format}"
    )
    assert result["checked_rows"] > 50
    assert {
        step["column"] for step in json.loads(Path(result["manual"]).read_text())["columns"]
    } == set(COLUMNS)


@pytest.mark.slow
def test_onnx_file_and_io_spec_are_sufficient_to_predict():
    import onnxruntime

    frame = make_labeled_dataframe("amount")
    model = train_on_dataframe(
        frame,
        model={"layers": [{"Dense": {"units": 4, "activation": "gelu"}}, "Dense"]},
        fit={"epochs": 1},
    )
    run_cli("export", "--format", "onnx", "--output", "m.onnx")
    io_spec = json.loads(Path("m.onnx.json").read_text())
    model_input = np.zeros((len(frame), *io_spec["input"]["shape"][1:]), np.float32)
    for step in io_spec["columns"]:
        values = frame[step["column"]]
        model_input[:, step["positions"][0]] = (
            values.map(step["ids"]) if "ids" in step else (values - step["center"]) / step["scale"]
        )
    actual = onnxruntime.InferenceSession("m.onnx").run(None, {"prepared": model_input})[0]
    np.testing.assert_allclose(actual[:, 0], model.predict(frame).prediction, rtol=1e-5)


def test_network_unsupported_by_litert_falls_back_to_the_saved_model(caplog):
    frame = make_labeled_dataframe("amount")
    normalization = {"Normalization": {"mean": 0, "variance": 1}}
    float64_dense = {"Dense": {"units": 4, "activation": "selu", "dtype": "float64"}}
    model = train_on_dataframe(
        frame, model={"layers": [normalization, float64_dense, "Dense"]}, fit={"epochs": 1}
    )
    assert "its SavedModel will predict" in caplog.text
    assert not (model.path / "model.tflite").exists()
    exported = predict_with_saved_model(model, x=frame.x, noise=frame.noise, kind=frame.kind)
    np.testing.assert_allclose(model.predict(frame).prediction, exported["prediction"], rtol=1e-5)
