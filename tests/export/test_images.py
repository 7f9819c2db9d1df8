"""Image models: Pillow and TensorFlow decoder parity, training and prediction."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import predict_with_saved_model, read_run_json, run_cli, run_cli_json
from image_files import encode_test_image, make_bmp, make_image_variants
from PIL import Image

import annctl
from annctl.config.raw_config import load_config
from annctl.data.images.decoding import decode_images
from annctl.data.images.spec import ImageSpec
from annctl.dataset.loading import load_dataset
from annctl.export.tf_preprocessing.images import decode_image_batch
from annctl.network.backend import tf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
IMAGE_SPECS = [
    ImageSpec(24, 32, 3, "stretch"),
    ImageSpec(32, 32, 1, "crop"),
    ImageSpec(31, 32, 3, "pad"),
]


def make_image(seed=0, size=(200, 120), brightness=0):
    coarse = np.random.default_rng(seed).integers(0, 130, (4, 5, 3), np.uint8) + np.uint8(
        brightness
    )
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


@cache
def build_graph_decoder(image_spec):
    decode = tf.function(lambda files: decode_image_batch(files, image_spec), autograph=False)
    return decode.get_concrete_function(tf.TensorSpec([None], tf.string))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("image_spec", IMAGE_SPECS)
def test_pillow_and_graph_decoders_match_for_every_format_and_mode(image_spec, seed):
    files = make_image_variants(np.random.default_rng(seed))
    pixels, failures = decode_images(list(files.values()), image_spec)
    assert not failures
    graph_pixels = build_graph_decoder(image_spec)(tf.constant(list(files.values()))).numpy()
    differences = np.abs(graph_pixels - pixels).max(axis=(1, 2, 3))
    assert {
        name: difference
        for name, difference in zip(files, differences, strict=True)
        if difference > 2
    } == {}


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "TIFF", "compressed BMP", "nothing"])
def test_graph_decoder_rejects_unsupported_formats(image_format):
    special_files = {"compressed BMP": make_bmp(np.random.default_rng(0), (8, 8), 8, compression=1)}
    special_files["nothing"] = b""
    file = (
        special_files[image_format]
        if image_format in special_files
        else encode_test_image(make_image(), image_format)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Convert any other image.*\[1\]"):
        build_graph_decoder(IMAGE_SPECS[0])(
            tf.constant([encode_test_image(make_image(), "PNG"), file])
        )


@pytest.fixture
def image_config():
    for label, brightness in (("1", 0), ("2", 60), ("10", 120)):
        for number in range(24):
            path = Path("photos", label, f"camera{number % 6}", f"{number}.JPG")
            path.parent.mkdir(parents=True, exist_ok=True)
            make_image(number + brightness, (20 + number % 3, 20), brightness).save(path, "JPEG")
    Path("photos/1/.DS_Store").write_bytes(b"\0")
    Path("photos/2/broken.png").write_bytes(b"not a picture")
    return {"data": {"train": "photos"}}


def test_image_directory_trains_and_predicts_consistently(image_config, caplog):
    model = annctl.train(image_config)
    assert model.classes == ["1", "2", "10"]
    assert model.metrics["accuracy"] > 0.7
    assert "broken.png is excluded" in caplog.text
    run_cli("predict", "--input", "photos", "--output", "out.csv")
    predictions = pd.read_csv("out.csv").set_index("image")
    assert predictions.error.dropna().to_dict() == {"2/broken.png": "not a readable image"}
    assert predictions.prediction.notna().sum() == 72
    image_name = "10/camera0/0.JPG"
    expected = predictions.filter(like="probability").loc[image_name].to_numpy(float)
    np.testing.assert_allclose(
        list(run_cli_json("predict", "--image", f"photos/{image_name}")["probabilities"].values()),
        expected,
        atol=1e-5,
    )
    np.testing.assert_allclose(
        predict_with_saved_model(model, image=[Path("photos", image_name).read_bytes()])[
            "probabilities"
        ][0],
        expected,
        atol=0.03,
    )
    files = list(make_image_variants(np.random.default_rng(0)).values())
    predicted = model.predict(pd.DataFrame({"image": files})).filter(like="probability")
    np.testing.assert_allclose(
        predict_with_saved_model(model, image=files)["probabilities"], predicted, atol=0.05
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="such as HEIC"):
        predict_with_saved_model(model, image=[encode_test_image(make_image(), "HEIF")])


@pytest.mark.slow
def test_table_of_image_paths_trains_and_detects_a_modified_image(image_config):
    files = sorted(Path("photos").rglob("*.JPG"))
    pd.DataFrame({"file": files, "note": "x", "animal": [file.parts[1] for file in files]}).to_csv(
        "list.csv", index=False
    )
    Path("c.yaml").write_text(
        "data: {train: list.csv, target: animal}\n"
        "model: {layers: [RandomFlip, Flatten, Dense]}\n"
        "fit: {epochs: 1}"
    )
    assert read_run_json(annctl.train("c.yaml"))["features"] == {"file": "image"}
    assert run_cli_json("train", "c.yaml", "--skip-unchanged")["skipped"]
    assert run_cli_json("predict", "--input", "photos", "--output", "out.jsonl")["rows"] == 73
    make_image(99).save(files[0], "JPEG")
    assert not run_cli_json("train", "c.yaml", "--skip-unchanged")["skipped"]


def test_camera_groups_and_near_duplicates_stay_in_one_split(image_config):
    def get_split_keys(config, key):
        data = load_dataset(load_config(config))
        return [
            {key(Path(path)) for path in split.examples.image_paths["image"][split.row_indices]}
            for split in (data.train, data.test)
        ]

    train_keys, test_keys = get_split_keys(
        {"data": {"train": "photos", "group": "subfolder"}}, lambda path: path.parent.name
    )
    assert test_keys
    assert not train_keys & test_keys
    for path in list(Path("photos").rglob("*.JPG")):
        Image.open(path).point(lambda value: value + 1).save(path.with_suffix(".png"))
    train_keys, test_keys = get_split_keys(image_config, lambda path: path.with_suffix(""))
    assert test_keys
    assert not train_keys & test_keys


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["Dense"], "Put Flatten before it"),
        ([{"Rescaling": {"scale": 1 / 255}}, "Flatten", "Dense"], "scaled twice"),
    ],
)
def test_invalid_image_layers_are_rejected(image_config, layers, message):
    with pytest.raises(annctl.UserError, match=message):
        annctl.train(image_config | {"model": {"layers": layers}})


@pytest.mark.slow
def test_local_pretrained_backbone_is_fine_tuned_and_self_contained(image_config):
    import shutil

    import keras_hub

    keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset("tiny")
    keras_hub.layers.ResNetImageConverter(scale=1 / 255, offset=-0.5).save_to_preset("tiny")
    network = {
        "model": {"layers": [{"Pretrained": {"source": "tiny"}}, "Dense"]},
        "preprocessing": {"image": {"type": "image", "size": 16}},
    }
    frozen = annctl.train(image_config | network | {"fit": {"epochs": 2}})
    tuned = annctl.train(
        image_config
        | network
        | {"fit": {"epochs": 2, "fine_tune": {"epochs": 1, "learning_rate": 0.01}}}
    )
    shutil.rmtree("tiny")
    weights = [
        run_cli_json("inspect", "--run", run.path)["layers"][0]["weights"]
        for run in (frozen, tuned)
    ]
    assert weights[0] != weights[1]
    assert len(read_run_json(tuned)["history"]) == 3
    assert (
        run_cli_json("predict", "--image", "photos/1/camera0/0.JPG")["prediction"] in tuned.classes
    )
