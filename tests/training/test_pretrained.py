"""Text and image columns with a pretrained encoder."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from checkpoints import (
    HEAD_COUNT,
    LAYER_COUNT,
    MAX_POSITION_COUNT,
    write_image_checkpoint,
    write_text_checkpoint,
)
from helpers import make_dataset, predict_with_saved_model, run_cli, train_on_dataframe
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import erf, softmax

import annctl
from annctl.data.readers.records import build_table_from_dataframe
from annctl.errors import UserError
from annctl.export import litert
from annctl.export.io_spec import build_io_spec
from annctl.features.tokenizers.tokenizer_json import load_tokenizer
from annctl.files import to_json
from annctl.inference.predictor import Predictor
from annctl.network.internals import flatten_layers
from annctl.network.layers import Pretrained
from annctl.network.loading import load_inference_model
from annctl.network.plan import resolve_training_plan
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import Run
from annctl.training.distribute import choose_devices
from annctl.training.model_training import train_model
from annctl.training.observer import TrainingObserver
from annctl.training.policy import choose_encoder_settings
from annctl.training.pretrained.frozen_model import FrozenModel
from annctl.workflows.export import run_export
from annctl.workflows.init import run_init

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FINE_TUNE_CONFIG = {"layers": 1, "epochs": 8, "learning_rate": 0.01}


@pytest.fixture(autouse=True, scope="module")
def isolated_cache(tmp_path_factory):
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        directory = str(tmp_path_factory.mktemp("vectors"))
        patch.setattr(constants, "HF_ASSETS_CACHE", directory)
        yield


def make_reviews(row_count):
    """The label depends on token order, which a bag of unigrams and bigrams cannot represent."""
    rng = np.random.default_rng(0)
    labels, texts = rng.integers(2, size=row_count), []
    for label in labels:
        first, last = ("good", "bad") if label else ("bad", "good")
        filler_words = rng.choice(["the", "room", "was", "stay"], rng.integers(1, 9))
        texts.append(" ".join([",", first, ",", *filler_words, ",", last, ","]))
    return pd.DataFrame({"review": texts, "liked": labels})


def make_encoder_config(source, column_type="text", **options):
    return {"type": column_type, "encoder": source, **options}


def train_on_cpu(frame, **sections):
    loaded_dataset = make_dataset(frame, **sections)
    return loaded_dataset, train_model(
        loaded_dataset,
        resolve_training_plan(loaded_dataset),
        choose_devices("cpu"),
        TrainingObserver(),
    )


@pytest.fixture(scope="module")
def multimodal_run(tmp_path_factory):
    """A run fine-tuned on text, image and numeric columns. Its source models are deleted."""
    directory, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(1)
    frame = make_reviews(400).assign(x=rng.normal(size=400).round(3))
    red = rng.integers(2, size=400)
    frame["photo"] = [str(directory / f"{row}.png") for row in range(400)]
    for path, is_red in zip(frame.photo, red, strict=True):
        pixels = rng.integers(0, 160, (10, 14, 3)) + np.array([90 * is_red, 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    frame["y"] = 2 * frame.pop("liked") + 2 * red + frame.x
    with chdir(directory):
        preprocessing = {
            "review": make_encoder_config(write_text_checkpoint("words")),
            "photo": make_encoder_config(write_image_checkpoint("pixels"), "image", size=8),
        }
        model = train_on_dataframe(
            frame, preprocessing=preprocessing, fit={"fine_tune": FINE_TUNE_CONFIG, "epochs": 10}
        )
        weights = load_file("words/model.safetensors")
        shutil.rmtree("words")
        shutil.rmtree("pixels")
        return annctl.load(Path(model.path).resolve()), frame, weights


@pytest.mark.slow
def test_all_columns_are_used_and_only_the_last_block_is_fine_tuned(multimodal_run):
    model, _, weights = multimodal_run
    assert model.metrics["rmse"] < 0.7  # Without any one of the three columns it would be 1.
    layers = flatten_layers(load_inference_model(Run.open(model.path)).network)
    [backbone] = [
        layer.backbone for layer in layers if isinstance(layer, Pretrained) and not layer.scale
    ]
    unchanged = [
        np.array_equal(
            block.key_kernel, weights[f"encoder.layer.{index}.attention.self.key.weight"].T
        )
        for index, block in enumerate(backbone.blocks)
    ]
    assert unchanged == [True, False]


@pytest.mark.slow
def test_prediction_is_batch_independent_and_matches_across_runtimes(multimodal_run):
    model, frame, _ = multimodal_run
    rows = frame[:40].copy()
    rows.loc[:2, "review"] = ["", "good " * 500, "ZZZ 好 👍"]
    batch_predictions = model.predict(rows).prediction
    single_predictions = [
        model.predict(rows[index : index + 1]).prediction.iloc[0] for index in range(6)
    ]
    assert single_predictions == pytest.approx(list(batch_predictions[:6]), abs=1e-4)
    image_bytes = [Path(path).read_bytes() for path in rows.photo]
    exported = predict_with_saved_model(
        model.path, review=rows.review, x=rows.x, photo=image_bytes
    )["prediction"]
    assert exported == pytest.approx(batch_predictions.to_numpy(), abs=0.05)
    assert run_export(Run.open(model.path), "onnx", Path("model.onnx"))["checked_rows"] > 4


@pytest.mark.slow
def test_a_large_network_is_converted_from_a_file_to_the_same_graph(multimodal_run, monkeypatch):
    model, frame, _ = multimodal_run
    monkeypatch.setattr(litert, "_LARGE_MODEL_PARAMETER_COUNT", 0)
    predictor = Predictor(Run.open(model.path))
    model_inputs = predictor.preprocess(
        predictor.parse_table(build_table_from_dataframe(frame[:20], predictor.run.read_options))
    )
    core = load_inference_model(predictor.run)
    content = next(litert.convert_to_litert(core, core.trace_function()))
    assert b"serving_default" in content  # Only a SavedModel has a signature.
    np.testing.assert_allclose(
        LiteRTRunner(content)(model_inputs), predictor.graph(model_inputs), atol=1e-4
    )


@pytest.mark.slow
def test_run_and_exports_record_the_license_of_the_weights(multimodal_run):
    run = Run.open(multimodal_run[0].path)
    models = json.loads((run.path / "run.json").read_text())["pretrained_models"]
    assert [(Path(model["source"]).name, model["license"]) for model in models] == [
        ("pixels", "cc0-1.0"),
        ("words", "cc0-1.0"),
    ]
    assert json.loads(to_json(build_io_spec(run, None)))["pretrained_models"] == models
    run_export(run, "service", Path("service"))
    for directory in (run.path / "saved_model/assets.extra", Path("service/run")):
        notice = (directory / "NOTICE.txt").read_text()
        assert "License: cc0-1.0" in notice
        assert models[1]["revision"] in notice


@pytest.mark.slow
def test_predict_reports_truncation_and_imports_no_training_library(multimodal_run):
    model, frame, _ = multimodal_run
    frame[:3].assign(review=["good", "good " * MAX_POSITION_COUNT, "bad"]).to_csv(
        "rows.csv", index=False
    )
    command = ["predict", "--run", model.path, "--input", "rows.csv", "--output", "out.csv"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "annctl", *command, "--verbose"],
        capture_output=True,
        text=True,
        env=os.environ | {"COLUMNS": "200"},
    )
    assert "'review' is cut in 1 of 3 rows: the model reads its first 24 tokens" in process.stderr
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"tensorflow", "keras", "huggingface_hub", "safetensors"}


def test_embeddings_match_a_numpy_bert_implementation():
    source = write_text_checkpoint("model")
    weights, ids = load_file("model/model.safetensors"), np.array([2, 4, 9, 7, 3])

    def apply_dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_layer_norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    tables = {"word": ids, "position": np.arange(5), "token_type": 0}
    x = sum(
        weights[f"embeddings.{name}_embeddings.weight"][index] for name, index in tables.items()
    )
    x = apply_layer_norm("embeddings.LayerNorm", x)
    for layer in (f"encoder.layer.{index}" for index in range(LAYER_COUNT)):
        query, key, value = (
            apply_dense(f"{layer}.attention.self.{name}", x).reshape(5, HEAD_COUNT, -1)
            for name in ("query", "key", "value")
        )
        attention_weights = softmax(
            np.einsum("qhd,khd->hqk", query, key) / key.shape[-1] ** 0.5, axis=-1
        )
        context = np.einsum("hqk,khd->qhd", attention_weights, value).reshape(5, -1)
        x += apply_dense(f"{layer}.attention.output.dense", context)
        x = apply_layer_norm(f"{layer}.attention.output.LayerNorm", x)
        hidden = apply_dense(f"{layer}.intermediate.dense", x)
        x += apply_dense(f"{layer}.output.dense", hidden * (1 + erf(hidden / 2**0.5)) / 2)
        x = apply_layer_norm(f"{layer}.output.LayerNorm", x)
    padded_batch = np.array([[*(ids + 1), 0, 0, 0], [5] * 8], np.float32)
    assert np.array(Pretrained(source)(padded_batch))[0] == pytest.approx(x.mean(0), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 5 / 3, 1]),
        ({"do_normalize": False}, [1, 1, 1]),
        ({"do_normalize": False, "do_rescale": False}, [255, 255, 255]),
        ({"do_normalize": False, "rescale_factor": 1 / 127.5}, [2, 2, 2]),
    ],
)
def test_pixel_scaling_follows_the_preprocessor_config(options, expected):
    path = Path(write_image_checkpoint("model"), "preprocessor_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | options))
    assert Pretrained("model").scale_inputs(np.ones(3)) == pytest.approx(expected)


@pytest.mark.parametrize("is_user_defined_layer", [False, True])
def test_images_are_resized_to_the_image_size_of_a_vit(is_user_defined_layer):
    source, paths = (
        write_image_checkpoint("model", image_size=12),
        [f"{row}.png" for row in range(40)],
    )
    for brightness, path in enumerate(paths):
        Image.new("RGB", (20, 20), (5 * brightness, 0, 0)).save(path)
    sections = {"preprocessing": {"image": make_encoder_config(source, "image")}}
    if is_user_defined_layer:
        sections = {"model": {"layers": [{"Pretrained": {"source": source}}, "Dense"]}}
    loaded_dataset = make_dataset(pd.DataFrame({"image": paths, "y": [0, 1] * 20}), **sections)
    assert loaded_dataset.preprocessor.image_features[0].size == [12, 12]


def test_embedding_cache_deduplicates_rows_and_is_invalidated_by_weight_changes():
    layer, rows = Pretrained(write_text_checkpoint("model")), np.zeros((30, 8), np.float32)
    rows[:, :3] = np.tile([[3, 11, 4], [3, 12, 4], [3, 13, 4]], (10, 1))
    expected = np.array(layer(rows))

    def compute_embeddings():
        frozen = FrozenModel(layer, (8,), choose_encoder_settings(None), tuned_block_count=1)
        return frozen.compute_embeddings(rows), len(frozen.hidden_states)

    (first, cold_count), (second, warm_count) = compute_embeddings(), compute_embeddings()
    assert cold_count == 3
    assert warm_count == 0
    assert first == pytest.approx(expected, abs=0.05)
    assert np.array_equal(first, second)
    layer.backbone.ends.beta.assign(layer.backbone.ends.beta + 1)
    assert compute_embeddings()[1] == 3


def test_random_labels_score_at_chance_after_fine_tuning():
    random_labels = np.random.default_rng(1).integers(2, size=250)
    # Duplicates that crossed the split would leak memorized labels.
    frame = pd.concat([make_reviews(250).assign(liked=random_labels)] * 3)
    fine_tune = FINE_TUNE_CONFIG | {"epochs": 15}
    preprocessing = {"review": make_encoder_config(write_text_checkpoint("model"))}
    _, model = train_on_cpu(
        frame, preprocessing=preprocessing, fit={"fine_tune": fine_tune, "epochs": 20}
    )
    losses = [logs["val_loss"] for logs in model.training_result.history if "val_loss" in logs]
    assert min(losses) > 0.6
    assert model.validation_predictions[0].compute_metric("accuracy") < 0.68


@pytest.mark.slow
def test_user_defined_pretrained_layer_is_frozen_unless_fine_tuned(multimodal_run):
    _, frame, _ = multimodal_run
    source = write_image_checkpoint("model")
    initial_gamma = load_file("model/model.safetensors")["layernorm.weight"]
    sections = {
        "preprocessing": {"photo": {"type": "image", "size": 8}},
        "model": {"layers": [{"RandomFlip": {}}, {"Pretrained": {"source": source}}, "Dense"]},
    }
    for fine_tune, is_updated in ((None, False), ({"epochs": 1}, True)):
        fit = {"epochs": 1, "validation_split": 0, "fine_tune": fine_tune}
        _, model = train_on_cpu(frame[["photo", "y"]][:60], fit=fit, **sections)
        gamma = model.model.network.layers[1].backbone.ends.gamma
        assert np.array_equal(gamma, initial_gamma) != is_updated


def test_auto_fine_tuning_depends_on_row_count_and_time_limit():
    preprocessing = {"review": make_encoder_config(write_text_checkpoint("model"))}

    def resolve_fine_tune(row_count, **sections):
        loaded_dataset = make_dataset(
            make_reviews(row_count), preprocessing=preprocessing, **sections
        )
        return resolve_training_plan(loaded_dataset).config.fit.fine_tune

    assert resolve_fine_tune(1000).layers == LAYER_COUNT
    assert resolve_fine_tune(100) is None
    assert resolve_fine_tune(1000, model={"auto": "fast"}) is None
    assert resolve_fine_tune(1000, fit={"time_limit": 1e-4}) is None
    assert resolve_fine_tune(1000, fit={"fine_tune": {"layers": 0}}).layers == 0


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"model_type": "gpt2"}, {}, "of type 'gpt2', which cannot encode this column"),
        ({"hidden_act": "relu"}, {}, "hidden_act: relu"),
        ({"vocab_size": 5}, {}, "more subwords than its weights"),
        ({"intermediate_size": 8}, {}, "do not have the sizes"),
        ({"num_hidden_layers": 3}, {}, "does not hold the weights"),
        ({}, {"length": 100}, "reads 3 to 24 tokens"),
        (
            {},
            {"encoder": "./elsewhere"},
            "neither a directory nor an accessible Hugging Face model",
        ),
    ],
)
def test_incompatible_model_is_rejected(config, options, message):
    preprocessing = {
        "review": make_encoder_config(write_text_checkpoint("model", **config)) | options
    }
    with pytest.raises(UserError, match=message):
        train_on_cpu(make_reviews(60), preprocessing=preprocessing)


# The client tries a closed port for over 20 seconds.
@pytest.mark.parametrize("offline", ["1", pytest.param("0", marks=pytest.mark.slow)])
def test_offline_init_writes_the_encoder_and_check_reports_the_download_failure(offline):
    make_reviews(60).to_csv("data.csv", index=False)
    run_init(Path("data.csv"), ["liked"], Path("config.yaml"), [])
    generated_config = yaml.safe_load(Path("config.yaml").read_text())
    assert generated_config["preprocessing"] == {"review": make_encoder_config("auto")}
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": "empty", "no_proxy": "127.0.0.1"}
        env["HF_HUB_OFFLINE"] = offline
        error = " ".join(run_cli("check", "config.yaml", code=2, env=env).stderr.split())
    assert "could not be downloaded" in error
    assert "give its directory" in error


@pytest.mark.slow
def test_minilm_embedding_matches_the_transformers_reference():
    ids, _ = load_tokenizer(MINILM).encode(np.array(["Where is my parcel? It's late!!"]), 32)
    vector = np.array(Pretrained(MINILM)(ids.astype(np.float32)))[0]
    assert vector[:4] == pytest.approx([0.2234, -0.20901, 0.34989, -0.0126], abs=1e-4)
