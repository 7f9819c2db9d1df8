"""Image, text-sequence and embedding encoders combined with other columns."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, read_run_json, train_on_dataframe
from PIL import Image
from training_helpers import (
    ADAM,
    HIDDEN_LAYER,
    compute_test_scores,
    fit_dataframe,
    make_model_config,
)

import annctl
from annctl.inference.predictor import Predictor
from annctl.network.loading import load_inference_model
from annctl.network.plan import resolve_training_plan
from annctl.network.summary import trace_activations
from annctl.runs.run import Run
from annctl.training.checkpoint import Checkpoint
from annctl.training.observer import TrainingObserver
from annctl.workflows.export import run_export

ROW_COUNT = 300
EMBEDDING = {"Embedding": {"output_dim": 8}}
CONVOLUTION = {"Conv2D": {"filters": 4, "kernel_size": 3, "activation": "relu"}}
COLUMN_TYPES = {"title": "text", "review": "text", "shop": "embedding"}


@pytest.fixture(scope="module")
def frame_factory(tmp_path_factory):
    """A factory for frames with the given columns, each contributing equally to the target."""
    directory, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    names = ["x", "shop", "title", "review", "front", "back"]
    signals = pd.DataFrame(rng.normal(size=(ROW_COUNT, len(names))), columns=names)
    frame = pd.DataFrame({"x": signals.x.round(3)})
    frame["shop"] = [f"shop{round(2 * value)}" for value in signals.shop]
    for name, length in (("title", 3), ("review", 6)):
        sentiment_words = np.array(["awful", "poor", "fine", "superb"])
        sentiments = sentiment_words[np.digitize(signals[name], [-0.8, 0, 0.8])]
        filler_words = rng.choice(["the", "a", "stay", "room", "was"], (ROW_COUNT, length))
        frame[name] = [
            " ".join([*words, sentiment])
            for words, sentiment in zip(filler_words, sentiments, strict=True)
        ]
    for name, shape in (("front", (8, 8)), ("back", (6, 10, 3))):
        frame[name] = [str(directory / f"{name}{row}.png") for row in range(ROW_COUNT)]
        for path, value in zip(frame[name], signals[name], strict=True):
            pixels = rng.normal(128 + 40 * value, 10, shape).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
    return lambda *columns: frame[list(columns)].assign(
        y=signals[list(columns)].sum(axis=1).round(3)
    )


@pytest.fixture(scope="module")
def backbone_config(tmp_path_factory):
    import keras_hub

    from annctl.network.backend import set_random_seed

    set_random_seed(0)
    directory = str(tmp_path_factory.mktemp("backbone"))
    keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset(
        directory
    )
    keras_hub.layers.ResNetImageConverter(scale=1 / 255, offset=-0.5).save_to_preset(directory)
    return {
        "model": make_model_config(
            {"Pretrained": {"source": directory}}, "Normalization", HIDDEN_LAYER, "Dense"
        ),
        "preprocessing": {"front": {"type": "image", "size": 8}},
        "compile": ADAM,
    }


def get_preprocessing(frame):
    return {name: column_type for name, column_type in COLUMN_TYPES.items() if name in frame}


def test_two_text_columns_use_user_defined_layers_beside_a_category_embedding(frame_factory):
    frame = frame_factory("title", "shop", "review")
    text_layers = [EMBEDDING, {"Conv1D": {"filters": 8, "kernel_size": 3}}, "GlobalMaxPooling1D"]
    sections = {
        "model": make_model_config(*text_layers, HIDDEN_LAYER, "Dense"),
        "compile": ADAM,
        "fit": {"epochs": 12},
    }
    [r2] = compute_test_scores("r2", frame, preprocessing=get_preprocessing(frame), **sections)
    assert r2 > 0.75  # Any two of the three columns explain less than 0.67.


@pytest.mark.parametrize(
    ("columns", "fit"), [(("title", "review"), {}), (("front", "back"), {"epochs": 10})]
)
@pytest.mark.slow
def test_auto_learns_from_two_columns_of_the_same_type(frame_factory, columns, fit):
    frame = frame_factory(*columns)
    assert (
        compute_test_scores("r2", frame, preprocessing=get_preprocessing(frame), fit=fit)[0] > 0.65
    )


@pytest.mark.slow
def test_two_image_model_with_user_defined_layers_retrains_and_exports(frame_factory):
    import onnxruntime

    frame = frame_factory("front", "x", "back")
    model_config = make_model_config(
        "RandomFlip", CONVOLUTION, "MaxPool2D", "Flatten", HIDDEN_LAYER, "Dense"
    )
    model = train_on_dataframe(frame, model=model_config, compile=ADAM, fit={"epochs": 12})
    assert model.metrics["r2"] > 0.8

    run = Run.open(model.path)
    resolved = {
        name: section for name, section in read_run_json(model)["config"].items() if name != "data"
    }
    retrained = fit_dataframe(frame, **resolved)[1].model.network
    for actual, expected in zip(
        retrained.get_weights(), load_inference_model(run).network.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)

    run_export(run, "onnx", Path("model.onnx"))
    io_spec = json.loads(Path("model.onnx.json").read_text())
    model_inputs = np.zeros((1, io_spec["input"]["shape"][1]), np.float32)
    for column in io_spec["columns"]:
        value = frame[column["column"]][0]
        if column["kind"] == "image":
            pixels = np.asarray(Image.open(value)).ravel()
            model_inputs[0, column["first_position"] :][: len(pixels)] = pixels
        else:
            model_inputs[0, column["positions"]] = (value - column["center"]) / column["scale"]
    [[[output, _, _]]] = onnxruntime.InferenceSession("model.onnx").run(
        None, {"prepared": model_inputs}
    )
    expected = model.predict(frame[:1]).prediction[0]
    assert output + io_spec["output"]["offset"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_recurrent_dropout_is_stored_and_the_model_exports(frame_factory):
    frame = frame_factory("title", "x", "review")
    recurrent = {"LSTM": {"units": 8, "dropout": 0.1}}
    sections = {
        "model": make_model_config(EMBEDDING, recurrent, HIDDEN_LAYER, "Dense"),
        "compile": ADAM,
    }
    model = train_on_dataframe(
        frame, preprocessing=get_preprocessing(frame), fit={"epochs": 12}, **sections
    )
    assert model.metrics["r2"] > 0.75
    run = Run.open(model.path)
    encoders = load_inference_model(run).network.layers[0].encoders
    assert [encoder.layers[1].dropout for encoder in encoders] == [0.1, 0.1]
    assert run_export(run, "litert", Path("model.tflite"))["checked_rows"] > 4


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_padding_mask_propagates_through_a_recurrent_layer(frame_factory, dropout):
    frame = frame_factory("title")
    recurrent = {"GRU": {"units": 4, "return_sequences": True, "dropout": dropout}}
    masking = {"Embedding": {"output_dim": 4, "mask_zero": True}}
    model = train_on_dataframe(
        frame,
        preprocessing={"title": {"type": "text", "length": 9}},
        model=make_model_config(masking, recurrent, "GlobalAveragePooling1D", "Dense"),
        fit={"epochs": 2},
    )
    run = Run.open(model.path)
    core, padded = load_inference_model(run), np.array([[0, 0, 0, 0, 0, 0, 2, 3, 4]], np.float32)
    embedding, gru, _, output_layer = core.network.layers
    expected = output_layer(np.mean(gru(embedding(padded[:, -3:])), axis=1))
    np.testing.assert_allclose(core.network(padded), expected, atol=1e-5)
    np.testing.assert_allclose(Predictor(run).graph(padded), core(padded), atol=1e-4)


def test_augmentation_is_disabled_at_inference(frame_factory):
    model_config = make_model_config({"RandomBrightness": {"factor": 0.5}}, "Flatten", "Dense")
    loaded_dataset, model = fit_dataframe(
        frame_factory("front"), model=model_config, compile=ADAM, fit={"epochs": 1}
    )
    [validated], [predicted] = (
        model.validation_predictions,
        model.predict_split(loaded_dataset.validation),
    )
    assert validated.compute_metric("rmse") == pytest.approx(
        predicted.compute_metric("rmse"), rel=1e-4
    )
    pixels = model.model.assemble_inputs(
        loaded_dataset.test[:1].preprocess(loaded_dataset.preprocessor)[:]
    )
    np.testing.assert_array_equal(
        trace_activations(model.model.network, pixels)[0]["output"], pixels[0]
    )


def test_mixed_precision_preserves_normalization_statistics(frame_factory):
    frame = frame_factory("x", "shop").assign(x=lambda frame: 50 + 10 * frame.x)
    sections = {
        "preprocessing": {"x": "none", "shop": "embedding"},
        "model": make_model_config("Normalization", HIDDEN_LAYER, "Dense"),
        "compile": ADAM | {"mixed_precision": "bfloat16"},
    }
    assert compute_test_scores("r2", frame, fit={"epochs": 12}, **sections)[0] > 0.85


def test_resumed_training_matches_uninterrupted_weights(frame_factory):
    class InterruptingObserver(TrainingObserver):
        def on_epoch(self, epoch, epoch_count, logs):
            raise KeyboardInterrupt

    class EpochRecorder(TrainingObserver):
        def on_epoch(self, epoch, epoch_count, logs):
            completed_epochs.append(epoch)

    frame, path, completed_epochs = frame_factory("front", "x", "title"), Path("checkpoint.npz"), []
    model_config = make_model_config(
        "RandomFlip", CONVOLUTION, "Flatten", {"Dropout": {"rate": 0.3}}, "Dense"
    )
    sections = {
        "preprocessing": get_preprocessing(frame),
        "model": model_config,
        "fit": {"epochs": 3},
    }
    uninterrupted = fit_dataframe(frame, **sections)[1].model.network
    with pytest.raises(KeyboardInterrupt):
        fit_dataframe(
            frame, None, InterruptingObserver(), Checkpoint(path, resume=False), **sections
        )
    resumed = fit_dataframe(
        frame, None, EpochRecorder(), Checkpoint(path, resume=True), **sections
    )[1]
    assert completed_epochs == [2, 3]
    for actual, expected in zip(
        resumed.model.network.get_weights(), uninterrupted.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
def test_frozen_backbone_with_tabular_inputs_trains_and_exports(frame_factory, backbone_config):
    frame = frame_factory("x", "front", "shop")
    many_inputs = frame.join(pd.DataFrame(np.eye(ROW_COUNT)[:, :70]).add_prefix("flag"))
    model = train_on_dataframe(many_inputs, {"target": "y"}, fit={"epochs": 12}, **backbone_config)
    assert model.metrics["r2"] > 0.7
    # TensorFlow keeps more than 128 means outside its graph, where the converter must find them.
    assert run_export(Run.open(model.path), "onnx", Path("model.onnx"))["checked_rows"] > 4


@pytest.mark.parametrize(
    ("learning_rate", "expected_best_epoch"),
    [(1e-4, 2), pytest.param(1.0, 1, marks=pytest.mark.slow)],
)
def test_fine_tuning_is_reverted_unless_validation_improves(
    frame_factory, backbone_config, learning_rate, expected_best_epoch, caplog
):
    frame, sections = (
        frame_factory("x", "front"),
        backbone_config | {"compile": {"optimizer": "adam"}},
    )
    frozen = fit_dataframe(frame, fit={"epochs": 1}, **sections)[1]
    fit = {"epochs": 1, "fine_tune": {"epochs": 1, "learning_rate": learning_rate}}
    loaded_dataset, tuned = fit_dataframe(frame, fit=fit, **sections)
    is_reverted = expected_best_epoch == 1
    assert tuned.training_result.best_epoch == expected_best_epoch
    assert ("reverted" in caplog.text) == is_reverted
    before, after = (model.model.network.layers[0].get_weights() for model in (frozen, tuned))
    assert all(map(np.array_equal, before, after, strict=True)) == is_reverted
    errors = [
        model.predict_split(loaded_dataset.validation)[0].compute_metric("rmse")
        for model in (frozen, tuned)
    ]
    assert errors[1] == errors[0] if is_reverted else errors[1] < errors[0]
    assert tuned.validation_predictions[0].compute_metric("rmse") == pytest.approx(
        errors[1], rel=1e-4
    )


@pytest.mark.parametrize(
    ("columns", "leading_layers", "message"),
    [
        (("x", "front"), ["RandomFlip"], "up to a Flatten"),
        (("x", "front"), [{"Rescaling": {"scale": 2}}], "up to a Flatten"),
        (("x", "title"), [EMBEDDING], "up to a Flatten"),
        (("title",), [{"Dropout": {"rate": 0.1}}, EMBEDDING, "Flatten"], "Put Embedding first"),
    ],
)
def test_layers_incompatible_with_the_input_types_are_rejected(
    frame_factory, columns, leading_layers, message
):
    frame = frame_factory(*columns)
    loaded_dataset = make_dataset(
        frame,
        preprocessing=get_preprocessing(frame),
        model=make_model_config(*leading_layers, "Dense"),
    )
    with pytest.raises(annctl.UserError, match=re.escape("model.layers[0]") + f"(?s:.*){message}"):
        resolve_training_plan(loaded_dataset)
