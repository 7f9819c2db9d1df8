"""Writes synthetic film ratings: user and film biases, plus a dot product of latent factors."""

from pathlib import Path

import numpy as np
import pandas as pd

GENRES = ["action", "comedy", "drama", "horror"]
FACTOR_COUNT = 3


def make_ratings(row_count: int, user_count: int, film_count: int) -> pd.DataFrame:
    """Returns ratings from 1 to 5 of distinct (user, film) pairs. Older users dislike horror."""
    rng = np.random.default_rng(0)
    users, films = np.divmod(rng.choice(user_count * film_count, row_count, False), film_count)
    user_factors = rng.normal(0, 0.6, (user_count, FACTOR_COUNT))[users]
    film_factors = rng.normal(0, 0.6, (film_count, FACTOR_COUNT))[films]
    biases = rng.normal(0, 0.35, user_count)[users] + rng.normal(0, 0.45, film_count)[films]
    ages, genres = rng.integers(16, 76, user_count)[users], rng.choice(GENRES, film_count)[films]
    scores = 3.2 + biases + (user_factors * film_factors).sum(axis=1)
    scores += (genres == "horror") * (45 - ages) / 40 + rng.normal(0, 0.3, row_count)
    ratings = np.clip(np.round(2 * scores) / 2, 1, 5)
    return pd.DataFrame(
        {"user": users + 1, "film": films + 1, "genre": genres, "age": ages, "rating": ratings}
    )


def main(directory: Path) -> None:
    """Writes ratings.csv."""
    make_ratings(6000, 120, 100).to_csv(directory / "ratings.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
