"""Seeded generators of synthetic tables, texts and images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from PIL import Image

_CHUNK_SIZE = 1_000_000
_VOCABULARY_SIZE = 30_000
# The architectures of baselines/keras_script.py.
MLP_LAYERS: list[Any] = [{"Dense": {"units": units, "activation": "relu"}} for units in (64, 32)]
TEXT_LAYERS: list[Any] = [{"Embedding": {"output_dim": 16}}, {"GlobalAveragePooling1D": {}}]
IMAGE_LAYERS: list[Any] = [
    {"Conv2D": {"filters": 16, "kernel_size": 3, "activation": "relu"}},
    {"MaxPool2D": {}},
    {"Conv2D": {"filters": 32, "kernel_size": 3, "activation": "relu"}},
    {"MaxPool2D": {}},
    {"Flatten": {}},
]


def make_table(
    row_count: int,
    numeric_count: int = 10,
    categorical_count: int = 4,
    cardinality: int = 8,
    class_count: int = 2,
    seed: int = 0,
) -> pd.DataFrame:
    """Returns a table whose class `y` depends on four numeric and all categorical columns."""
    rng, effect_rng = np.random.default_rng(seed), np.random.default_rng(99)
    values = rng.normal(size=(row_count, numeric_count)).round(4)
    frame = pd.DataFrame(values, columns=[f"n{index}" for index in range(numeric_count)])
    signal = values[:, 0] * values[:, 1] + np.sin(2 * values[:, 2]) + values[:, 3]
    score = signal + rng.normal(0, 0.3, row_count)
    category_names = [f"kind{level}" for level in range(cardinality)]
    for index in range(categorical_count):
        codes = rng.integers(cardinality, size=row_count)
        frame[f"c{index}"] = pd.Categorical.from_codes(codes, category_names)
        score += effect_rng.normal(0, 0.5, cardinality)[codes]
    frame["y"] = pd.qcut(
        score, class_count, labels=[f"class{index}" for index in range(class_count)]
    )
    return frame


def write_table(name: str, row_count: int, **shape: int) -> str:
    """Writes `make_table` data to the CSV file `name` in chunks and returns `name`."""
    with Path(name).open("wb") as file:
        for seed, start in enumerate(range(0, row_count, _CHUNK_SIZE)):
            chunk = pa.table(make_table(min(_CHUNK_SIZE, row_count - start), **shape, seed=seed))
            options = pyarrow.csv.WriteOptions(include_header=not seed, quoting_style="none")
            pyarrow.csv.write_csv(chunk, file, options)
    return name


def make_regression_table(row_count: int, seed: int) -> pd.DataFrame:
    """Returns a table whose regression target `y` is skewed and heteroscedastic."""
    frame = make_table(row_count, class_count=100, seed=seed)
    return frame.assign(y=(100 * np.exp(frame.y.cat.codes / 40)).round(2))


def make_multi_target_table(row_count: int, seed: int) -> pd.DataFrame:
    """Returns a table with a class `y`, a regression target `y2` and a sample `weight`."""
    frame, rng = make_table(row_count, seed=seed), np.random.default_rng([seed, 1])
    target = frame.n3 + frame.n4**2 + rng.normal(0, 0.5, row_count)
    return frame.assign(y2=target.round(3), weight=rng.uniform(0.5, 2, row_count).round(2))


def make_multimodal_table(row_count: int, seed: int) -> pd.DataFrame:
    """Returns image paths and two numeric columns. `y` depends on the tint and on `n0`."""
    frame = pd.read_csv(write_images(f"photos{seed}", row_count, (64, 64), seed))
    frame[["n0", "n1"]] = np.random.default_rng([seed, 1]).normal(size=(row_count, 2)).round(4)
    return frame.assign(y=np.where(frame.y % 2 + frame.n0 / 2 > 0.5, "class1", "class0"))


def make_texts(row_count: int, mean_word_count: int, seed: int = 0) -> pd.DataFrame:
    """Returns texts whose binary class `y` is the thresholded sum of per-word weights."""
    documents, scores = _make_texts_and_scores(row_count, mean_word_count, 1, seed)
    labels = pd.qcut(scores[:, 0], 2, labels=["class0", "class1"])
    return pd.DataFrame({"text": documents, "y": labels})


def make_multilabel_texts(row_count: int, seed: int) -> pd.DataFrame:
    """Returns texts with 10 labels, each of which is positive in 20% of the rows."""
    documents, scores = _make_texts_and_scores(row_count, 15, 10, seed)
    has_label = scores > np.quantile(scores, 0.8, axis=0)
    cells = ["|".join(f"tag{label}" for label in np.flatnonzero(row)) for row in has_label]
    return pd.DataFrame({"text": documents, "y": cells})


def _make_texts_and_scores(
    row_count: int, mean_word_count: int, score_count: int, seed: int
) -> tuple[list[str], Any]:
    """Samples words from a Zipf distribution. Each score is a sum of per-word weights."""
    rng, frequency = np.random.default_rng(seed), 1 / np.arange(10, _VOCABULARY_SIZE + 10)
    lengths = 1 + rng.poisson(mean_word_count, row_count)
    all_token_ids = rng.choice(_VOCABULARY_SIZE, lengths.sum(), p=frequency / frequency.sum())
    token_ids_by_row = np.split(all_token_ids, np.cumsum(lengths)[:-1])
    word_weights = np.random.default_rng(99).normal(size=(_VOCABULARY_SIZE, score_count))
    documents = [
        " ".join(f"w{token_id:x}" for token_id in token_ids).capitalize() + "."
        for token_ids in token_ids_by_row
    ]
    return documents, np.array(
        [word_weights[token_ids].sum(axis=0) for token_ids in token_ids_by_row]
    )


def write_texts(name: str, row_count: int, mean_word_count: int) -> str:
    """Writes `make_texts` data to the CSV file `name` and returns `name`."""
    make_texts(row_count, mean_word_count).to_csv(name, index=False)
    return name


def write_images(name: str, image_count: int, size: tuple[int, int], seed: int = 0) -> str:
    """Writes blurred noise with a per-class tint to class directories under `name`.

    Returns:
        The path of a CSV file with the columns `image` and `y`.
    """
    rng = np.random.default_rng(seed)
    paths = [Path(name, str(index % 4), f"{index}.jpg") for index in range(image_count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        tint = 12 * (np.arange(3) == int(path.parent.name))
        coarse = rng.integers(0, 244, (size[1] // 8, size[0] // 8, 3)) + tint
        Image.fromarray(coarse.astype(np.uint8)).resize(size).save(path, quality=85)
    manifest = pd.DataFrame({"image": paths, "y": [path.parent.name for path in paths]})
    manifest.to_csv(f"{name}.csv", index=False)
    return f"{name}.csv"
