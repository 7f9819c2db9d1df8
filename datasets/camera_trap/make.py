"""Writes synthetic night-time images of light animal shapes on a dark background."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

IMAGES_PER_CLASS = 120
IMAGE_SIZE = 64

# Ellipses as (left, top, right, bottom, brightness), with the animal's feet at the origin.
ANIMALS = {
    "deer": [
        *[
            (-14, -30, 12, -17, 1),
            (8, -42, 14, -24, 1),
            (9, -46, 21, -39, 1),
            (7, -53, 10, -44, 0.8),
        ],
        *[(left, -21, left + 3, 0, 0.9) for left in (-13, -8, 4, 9)],
    ],
    "fox": [
        *[
            (-11, -17, 13, -8, 1),
            (10, -21, 23, -13, 1),
            (11, -26, 14, -18, 1),
            (-28, -15, -9, -8, 1.1),
        ],
        *[(left, -11, left + 2, 0, 0.8) for left in (-9, -5, 6, 10)],
    ],
    "raccoon": [
        *[(-11, -22, 10, 0, 0.8), (6, -14, 18, -3, 1), (9, -10, 18, -8, 0.2)],
        *[(left, -8, left + 3, -1, 0.9) for left in (-23, -19, -15)],
    ],
    "empty": [],
}


def draw_image(animal: str, rng: np.random.Generator) -> Image.Image:
    """Draws `animal` with a random position, scale and brightness in front of three trees."""
    image = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE), int(rng.integers(15, 40)))
    draw = ImageDraw.Draw(image)
    draw.rectangle(
        (0, int(rng.integers(46, 52)), IMAGE_SIZE, IMAGE_SIZE), fill=int(rng.integers(35, 55))
    )
    for left in rng.integers(0, IMAGE_SIZE, 3):
        draw.rectangle((left, 0, left + rng.integers(1, 4), 50), fill=int(rng.integers(35, 65)))
    x, y, scale = rng.uniform(22, 42), rng.uniform(51, 60), rng.uniform(0.7, 1.05)
    direction, intensity = rng.choice([-1, 1]), rng.uniform(80, 220)
    for left, top, right, bottom, brightness in ANIMALS[animal]:
        start, end = sorted((x + direction * scale * left, x + direction * scale * right))
        draw.ellipse(
            (start, y + scale * top, end, y + scale * bottom), fill=int(intensity * brightness)
        )
    return image.filter(ImageFilter.GaussianBlur(0.6))


def make_sightings(rng: np.random.Generator) -> pd.DataFrame:
    """Returns one row per image. `alarm` is yes for a fox or raccoon within 60 metres."""
    animals = np.repeat(list(ANIMALS), IMAGES_PER_CLASS)
    image_paths = [
        f"photos/{animal}/{row % IMAGES_PER_CLASS:03}.png" for row, animal in enumerate(animals)
    ]
    metres = rng.integers(5, 100, len(animals))
    alarm = np.where(np.isin(animals, ["fox", "raccoon"]) & (metres < 60), "yes", "no")
    return pd.DataFrame({"photo": image_paths, "metres_to_hens": metres, "alarm": alarm})


def main(directory: Path) -> None:
    """Writes photos/ and sightings.csv."""
    rng = np.random.default_rng(0)
    for animal in ANIMALS:
        (directory / "photos" / animal).mkdir(parents=True, exist_ok=True)
        for index in range(IMAGES_PER_CLASS):
            draw_image(animal, rng).save(directory / "photos" / animal / f"{index:03}.png")
    make_sightings(rng).to_csv(directory / "sightings.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
