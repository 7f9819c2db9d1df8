"""Stores reference runs and their predictions in format_N: `python tests/runs/store_runs.py`.

Run it once, when a release first writes a format. Every later release must open what it stored.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import annctl
from annctl.runs.run import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parent.parent))
import checkpoints

TRAINING_ROW_COUNT, PREDICTION_ROW_COUNT = 400, 12
COLUMNS = ["x", "size", "kind", "shop", "day", "note"]
EXTRAS = np.array(["wifi", "Café", "pool", "spa", "gym"])
SMALL_ENSEMBLE_LAYERS = [
    {"TableEmbedding": {"units": 8, "members": 2, "ramps": 4}},
    {"PackedDense": {"members": 2}},
    "EnsembleAverage",
]
BLENDED_MODEL = {"layers": SMALL_ENSEMBLE_LAYERS, "trees": ["shallow"]}
DENSE_MODEL = {"layers": [{"Dense": {"units": 8, "activation": "relu"}}, "Dense"]}
CONVOLUTION = {"Conv2D": {"filters": 2, "kernel_size": 3, "activation": "relu"}}
# Run name -> (feature columns, `data` section, other config sections).
RUNS = {
    "binary": ([*COLUMNS, "sent"], {"target": "bought"}, {"model": BLENDED_MODEL}),
    "multiclass": (["x", "kind", "extras"], {"target": "level"}, {"model": {"auto": "fast"}}),
    "regression": (
        ["x", "size", "day"],
        {"target": "price"},
        {"model": {"auto": "fast", "trees": ["shallow"]}, "decision": {"quantiles": [0.25]}},
    ),
    "exposure": (["x", "years"], {"target": "claims", "exposure": "years"}, {"model": DENSE_MODEL}),
    "multilabel": (
        ["x", "kind"],
        {"target": "tags", "task": "multilabel"},
        {"model": {"layers": SMALL_ENSEMBLE_LAYERS}},
    ),
    "several": (
        ["x", "kind", "years"],
        {"target": ["bought", "price"], "weight": "years"},
        {"model": DENSE_MODEL},
    ),
    "anomaly": (["x", "size", "kind"], {"task": "anomaly"}, {}),
    "window": (
        ["x", "month", "branch"],
        {"target": "sold", "time": "month", "group": "branch", "window": 4},
        {"model": {"layers": [{"GRU": {"units": 4}}, "Dense"]}},
    ),
    "forecast": (
        ["month", "branch"],
        {"target": "sold", "time": "month", "group": "branch", "horizon": 3},
        {"model": {"layers": [{"Forecaster": {"units": 8, "members": 2}}]}},
    ),
    "photos": (
        ["x", "photo"],
        {"target": "bought"},
        {
            "preprocessing": {"photo": {"type": "image", "size": 8}},
            "model": {"layers": [CONVOLUTION, "Flatten", "Dense"]},
        },
    ),
    "encoders": (
        ["note", "photo"],
        {"target": "bought"},
        {
            "preprocessing": {
                "note": {"type": "text", "encoder": "text_model"},
                "photo": {"type": "image", "encoder": "image_model", "size": 12},
            },
            "model": DENSE_MODEL,
        },
    ),
}


def make_training_rows():
    rng, row_index = np.random.default_rng(0), np.arange(TRAINING_ROW_COUNT)
    x, size = rng.normal(size=TRAINING_ROW_COUNT), rng.lognormal(3, 1, TRAINING_ROW_COUNT)
    kind, years = (
        rng.choice(["a", "b", "São"], TRAINING_ROW_COUNT),
        rng.uniform(0.5, 3, TRAINING_ROW_COUNT),
    )
    sentiment = rng.choice(["good", "bad", "not good"], TRAINING_ROW_COUNT)
    score = (
        np.sign(x) + (kind == "a") + (sentiment == "good") + rng.normal(0, 0.5, TRAINING_ROW_COUNT)
    )
    filler_words = rng.choice(["the", "room", "was", "stay", "cafe"], (TRAINING_ROW_COUNT, 5))
    hours = rng.integers(24, size=TRAINING_ROW_COUNT)
    utc_offsets = rng.choice(["+09:00", "-05:00"], TRAINING_ROW_COUNT)
    is_listed = rng.normal(score[:, None], 1, (TRAINING_ROW_COUNT, len(EXTRAS))) > 0.5
    columns = {
        "x": np.where(row_index % 11 == 5, np.nan, x.round(3)),
        "size": size.round(1),
        "kind": kind,
        "shop": np.char.add("shop ", rng.integers(70, size=TRAINING_ROW_COUNT).astype(str)),
        "day": np.datetime64("2022-01-01") + rng.integers(900, size=TRAINING_ROW_COUNT),
        "note": [
            " ".join([*words, last_word])
            for words, last_word in zip(filler_words, sentiment, strict=True)
        ],
        "photo": [
            f"images/{brightness_level}.png" for brightness_level in np.digitize(score, [0, 1, 2])
        ],
        "years": years.round(2),
        "branch": np.char.add("branch ", (row_index // 40).astype(str)),
        "month": (np.datetime64("2020-01") + row_index % 40).astype("datetime64[D]"),
        "bought": np.where(score > 0.7, "yes", "no"),
        "level": np.array(["low", "mid", "high"])[np.digitize(score, [0, 1.5])],
        "price": (
            20 * np.exp(x / 3 + np.sign(x) / 3) + size + rng.gamma(2, 2, TRAINING_ROW_COUNT)
        ).round(2),
        "claims": rng.poisson(years * np.exp(x / 2)),
        "tags": np.array(["cold", "", "warm", "warm|hot"])[np.digitize(score, [0, 1, 2])],
        "sold": (100 + 20 * np.sin(row_index % 40 * np.pi / 6) + row_index // 40 + 3 * x).round(1),
        "sent": [
            f"2023-{1 + index % 12:02}-{1 + index % 28:02}T{hour:02}:30:00{offset}"
            for index, (hour, offset) in enumerate(zip(hours, utc_offsets, strict=True))
        ],
        "extras": ["|".join(rng.permutation(EXTRAS[mask])) for mask in is_listed],
    }
    return pd.DataFrame(columns)


def store_run(name, rows):
    feature_columns, data, sections = RUNS[name]
    targets = np.atleast_1d(data.get("target", [])).tolist()
    rows = rows[feature_columns + targets]
    config = {"data": data, "fit": {"epochs": 8}, "baselines": False, **sections}
    model = annctl.train(config, data=rows, out=name)
    input_rows = rows.head(30 if "time" in data else PREDICTION_ROW_COUNT)
    input_rows.to_csv(f"{name}.rows.csv", index=False)
    predict = model.forecast if name == "forecast" else model.predict
    predict(pd.read_csv(f"{name}.rows.csv")).to_csv(f"{name}.answers.csv", index=False)


def store_all_runs():
    """Writes each run of `RUNS`, its input rows and its predictions to the working directory."""
    Path("images").mkdir()
    for brightness_level in range(4):
        rng = np.random.default_rng(brightness_level)
        pixels = rng.normal(50 + 50 * brightness_level, 20, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"images/{brightness_level}.png")
    encoders = (
        checkpoints.write_text_checkpoint("text_model"),
        checkpoints.write_image_checkpoint("image_model"),
    )
    for name in RUNS:
        store_run(name, make_training_rows())
    for encoder in encoders:
        shutil.rmtree(encoder)  # A run must be self-contained.


if __name__ == "__main__":
    output_directory = Path(__file__).resolve().parent / f"format_{FORMAT_VERSION}"
    if output_directory.exists():
        sys.exit(f"{output_directory} exists. Stored runs must not be regenerated.")
    # Runs record absolute paths, which must not reveal the location of the repository.
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        store_all_runs()
        shutil.copytree(working_directory, output_directory)
