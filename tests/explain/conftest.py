"""Trained models shared by the explanation tests. Each fixture is (model, DataFrame)."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataframe
from PIL import Image

import annctl

HTML_INJECTION = "<img src=x onerror=alert(1)>"
TRAINING_CONFIG = {"compile": {"optimizer": {"Adam": {"learning_rate": 0.02}}}, "baselines": False}


def train_in_directory(directory, frame, data, **sections):
    frame.to_csv(directory / "rows.csv", index=False)
    config = {"data": {"train": directory / "rows.csv", **data}, **sections}
    return annctl.train(config, out=directory / "run"), frame


@pytest.fixture(scope="package")
def loans(tmp_path_factory):
    """Binary classification with a rare positive class. One `kind` has random labels."""
    frame = make_dataframe(1500)
    rng = np.random.default_rng(1)
    frame["kind"] = frame.kind.replace({"b": HTML_INJECTION})
    frame["class"] = rng.choice(["first", "second"], len(frame))
    positive_probability = np.where(frame.kind == HTML_INJECTION, 0.4, 0.02 + 0.9 * (frame.x > 1))
    frame["loan"] = np.where(rng.random(len(frame)) < positive_probability, "bad", "good")
    return train_in_directory(
        tmp_path_factory.mktemp("loans"),
        frame[["x", "noise", "kind", "class", "loan"]],
        {"target": "loan", "test_split": 0.4},
        model={"layers": [{"Dense": {"units": 16, "activation": "tanh"}}, "Dense"]},
        decision={"threshold": {"cost_ratio": 4}},
        fit={"epochs": 15},
        **TRAINING_CONFIG,
    )


@pytest.fixture(scope="package")
def multimodal(tmp_path_factory):
    """`amount` depends on `x`, `mood` on one word, and the label `lit` on the image's corner."""
    directory = tmp_path_factory.mktemp("mixed")
    frame = make_dataframe(400)
    rng = np.random.default_rng(2)
    frame["mood"] = rng.choice(["awful", "fine", "superb"], len(frame))
    filler = ["the", "a", "stay", "room", "was", "quite"]
    frame["note"] = [" ".join([*rng.choice(filler, 3), mood]) for mood in frame.mood]
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 700, len(frame)), "D")
    is_lit = rng.random(len(frame)) < 0.5
    frame["photo"] = [str(directory / f"{row}.png") for row in frame.index]
    for path, is_bright in zip(frame.photo, is_lit, strict=True):
        pixels = rng.integers(0, 40, (8, 8), np.uint8)
        pixels[:2, :2] += np.uint8(200 * is_bright)
        Image.fromarray(pixels).save(path)
    frame["tags"] = np.where(is_lit, np.where(frame.x > 0, "lit|high", "lit"), "dark")
    layers = [{"Dense": {"units": 32, "activation": "relu"}}, "Dense"]
    return train_in_directory(
        directory,
        frame[["x", "day", "note", "photo", "amount", "mood", "tags"]],
        {"target": ["amount", "mood", "tags"], "task": {"tags": "multilabel"}},
        preprocessing={"note": "text"},
        model={"layers": layers},
        fit={"epochs": 15},
        **TRAINING_CONFIG,
    )
