"""Training time on image directories, including decoding."""

import json
import time
from pathlib import Path
from typing import Any

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.network.plan import resolve_training_plan
from annctl.training.distribute import choose_devices
from annctl.training.model_training import train_model
from annctl.training.observer import TrainingObserver
from benchmarks.data.synthetic import IMAGE_LAYERS, write_images
from benchmarks.measurement import (
    BenchmarkOptions,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)

_EPOCHS = 8
_HEAD_LAYERS = [
    {"Dense": {"units": 128, "activation": "relu"}},
    {"Dense": {"units": 4, "activation": "softmax"}},
]
_NETWORKS = {
    "dense": [{"Flatten": {}}, *_HEAD_LAYERS],
    "convolutional": IMAGE_LAYERS + _HEAD_LAYERS,
}


def run_benchmark(options: BenchmarkOptions) -> None:
    """Times small and large images against a tuned Keras `fit`, then one epoch on 20,000 images."""
    for name, image_count, source_size, input_size in (
        ("thumbnails", 6000, (32, 32), 32),
        ("2-megapixel", 400, (1600, 1200), 64),
    ):
        write_images(name, image_count, source_size)
        for architecture, layers in _NETWORKS.items():
            config = {
                "data": {"train": name, "test_split": 0},
                "preprocessing": {"image": {"type": "image", "size": input_size}},
                "model": {"layers": layers},
                "fit": {"epochs": _EPOCHS, "validation_split": 0},
            }
            annctl_seconds = measure_training_seconds(config)
            keras_seconds = run_baseline(
                "keras_images", name, input_size, json.dumps(layers), _EPOCHS
            ).result
            per_epoch = f"{annctl_seconds / _EPOCHS:.2f} s an epoch"
            print_row(
                f"{name}, {architecture}",
                per_epoch,
                f"{keras_seconds / annctl_seconds:.1f}x tuned fit",
            )

    for path in sorted(Path("2-megapixel").rglob("*.jpg")):
        for copy_index in range(49):
            path.with_stem(f"{path.stem}-{copy_index}").hardlink_to(path)
    large_config = write_config(data={"train": "2-megapixel"}, fit={"epochs": 1})
    title = "train one epoch on 20,000 2-megapixel images (400 distinct, 50 times each)"
    print_row(title, run_annctl("train", large_config))


def measure_training_seconds(config: dict[str, Any]) -> float:
    """Returns the in-process time to load data and train, excluding evaluation and export."""
    start_time = time.perf_counter()
    dataset = load_dataset(load_config(config))
    train_model(dataset, resolve_training_plan(dataset), choose_devices("cpu"), TrainingObserver())
    return time.perf_counter() - start_time
