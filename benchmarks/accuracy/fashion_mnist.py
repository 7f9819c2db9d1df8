"""Accuracy of the minimal config on Fashion-MNIST, stored as PNG files in class directories.

The data is by Xiao, Rasul and Vollgraf, from Debian's dataset-fashion-mnist.
"""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measurement import BenchmarkOptions, print_row, run_annctl, write_config

SOURCE_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


def run_benchmark(options: BenchmarkOptions) -> None:
    """Trains on 20,000 images and on all 60,000."""
    write_class_directories("t10k", "test", 10_000)
    for image_count in (20_000, 60_000):
        train_directory = write_class_directories("train", f"train{image_count}", image_count)
        config = write_config(data={"train": train_directory, "test": "test"})
        measurement = run_annctl("train", config, "--json")
        print_row(
            f"{image_count:,} images",
            measurement,
            f"accuracy {measurement.result['metrics']['accuracy']:.4f}",
        )


def write_class_directories(split: str, directory: str, image_count: int) -> str:
    """Writes the first `image_count` images of `split` by class and returns `directory`."""

    def read_idx_file(kind: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((SOURCE_DIRECTORY / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read_idx_file("images-idx3", 16).reshape(-1, 28, 28)
    labels = read_idx_file("labels-idx1", 8)
    for index in range(image_count):
        Path(directory, str(labels[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(f"{directory}/{labels[index]}/{index}.png")
    return directory
