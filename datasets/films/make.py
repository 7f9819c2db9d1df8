"""Writes synthetic multi-label film data. Each of a film's genres adds a phrase to its synopsis."""

from pathlib import Path

import numpy as np
import pandas as pd

HEROES = ["a teacher", "two sisters", "a retired pilot", "the new mayor", "a night porter"]
PLACES = ["in a harbour town", "far from home", "during one winter", "on a small farm"]
PLOTS = {
    "Action": ["outruns a gang", "defuses a bomb", "fights on a moving train"],
    "Comedy": ["ruins a wedding", "is mistaken for a chef", "loses a goat"],
    "Horror": ["hears the cellar whisper", "wakes a curse", "is followed by a shadow"],
    "Romance": ["falls in love", "writes to an old flame", "misses a first date"],
}
GENRE_PROBABILITIES = [0.35, 0.4, 0.12, 0.25]
OMISSION_PROBABILITY = 0.1  # Probability that the synopsis omits a genre's phrase.


def make_film(rng: np.random.Generator) -> dict[str, str | int]:
    """Returns one row, with zero or more genres. Comedies have a shorter mean duration."""
    genres = [
        genre
        for genre, probability in zip(PLOTS, GENRE_PROBABILITIES, strict=True)
        if rng.random() < probability
    ]
    plots = [rng.choice(PLOTS[genre]) for genre in genres if rng.random() > OMISSION_PROBABILITY]
    plot = " and ".join(plots) or "looks back"
    return {
        "synopsis": f"{rng.choice(HEROES)} {plot} {rng.choice(PLACES)}".capitalize(),
        "minutes": round(rng.normal(95 if "Comedy" in genres else 115, 12)),
        "genres": "|".join(genres),
    }


def main(directory: Path) -> None:
    """Writes films.csv."""
    rng = np.random.default_rng(0)
    films = pd.DataFrame([make_film(rng) for _ in range(800)])
    films.to_csv(directory / "films.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
