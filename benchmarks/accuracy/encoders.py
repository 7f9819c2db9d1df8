"""Compares `encoder: auto` with PyTorch baselines on real data, with an empty embedding cache.

`--tables` is a directory with suite.json and NAME/{train,test}.csv.gz, with the columns `text` and
`label`. `--data` is a directory with class directories under train/ and test/. `--shapes` selects
dataset names or `images`. The error is 1 - accuracy, or 1 - macro average precision for multi-label
datasets.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measurement import (
    PEERS_PYTHON,
    BenchmarkOptions,
    Measurement,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Prints the error, time and memory for each selected dataset."""
    text_datasets = options.load_suite() if options.tables else {}
    for name, (directory, spec) in options.filter_selected(text_datasets).items():
        script = "frozen_minilm" if spec["task"] == "multilabel" else "fine_tuned_minilm"
        _compare_with_baseline(
            name, _build_data_config(directory), "text", script, options.seed_count
        )
    if options.data and options.is_selected("images"):
        directories = {"train": options.data / "train", "test": options.data / "test"}
        _compare_with_baseline("images", directories, "image", "frozen_dinov2", options.seed_count)


def _build_data_config(directory: Path) -> dict[str, Any]:
    return {
        "train": directory / "train.csv.gz",
        "test": directory / "test.csv.gz",
        "target": "label",
    }


def _train_with_encoder(data: dict[str, Any], column: str, seed: int) -> Measurement:
    preprocessing = {column: {"type": column, "encoder": "auto"}}
    config = write_config(data=data, preprocessing=preprocessing, seed=seed)
    os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp(dir=".")
    return run_annctl("train", config, "--json")


def _compare_with_baseline(
    name: str, data: dict[str, Any], column: str, script: str, seed_count: int
) -> None:
    for seed in range(seed_count):
        measurement = _train_with_encoder(data, column, seed)
        metric = "pr_auc" if measurement.result["task"] == "multilabel" else "accuracy"
        print_row(f"{name}, seed {seed}", 1 - measurement.result["metrics"][metric], measurement)
    baseline = run_baseline(script, data["train"], data["test"], python=PEERS_PYTHON)
    print_row(f"{name}, {script}", baseline.result["error"], baseline)
