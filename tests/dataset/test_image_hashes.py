"""Row hashes and source fingerprints cover the entire content of an image file."""

from pathlib import Path

import numpy as np
import pandas as pd
from helpers import make_config
from PIL import Image

from annctl.config.raw_config import load_config
from annctl.data.readers.sources import compute_data_fingerprint
from annctl.dataset.loading import load_dataset


def write_image(path, seed):
    """Writes an uncompressed image whose last 64 kB are the same for every seed."""
    pixels = np.zeros((300, 300, 3), np.uint8)
    pixels[-100:] = np.random.default_rng(seed).integers(256, size=(100, 300, 3))
    Image.fromarray(pixels).save(path)


def test_images_with_identical_trailing_bytes_have_distinct_hashes():
    names = [f"{seed}.bmp" for seed in range(6)]
    for seed, name in enumerate(names):
        write_image(name, seed)
    assert Path(names[0]).read_bytes()[-70_000:] == Path(names[1]).read_bytes()[-70_000:]
    config = make_config(pd.DataFrame({"photo": names, "y": ["a", "b"] * 3}))
    assert len(set(load_dataset(load_config(config)).train.source.hashes)) == 6


def test_directory_fingerprint_depends_on_all_image_bytes():
    Path("photos/a").mkdir(parents=True)
    write_image("photos/a/one.bmp", seed=0)
    original_digest = compute_data_fingerprint(["photos"])
    write_image("photos/a/one.bmp", seed=1)
    assert compute_data_fingerprint(["photos"]) != original_digest
