"""Writes 200 training and 40 test rows of synthetic people.

The score for the Engineering class increases with income, decreases with age, and is higher in OR
and for conservatives. Gaussian noise on the score flips about 10% of the labels.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def make_people(row_count: int, seed: int) -> pd.DataFrame:
    """Returns `row_count` labeled rows."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 69, row_count)
    state = rng.choice(["OR", "ME", "OK"], row_count)
    income = rng.integers(220, 960, row_count) * 100
    politics = rng.choice(["conservative", "moderate", "liberal"], row_count)
    score = (income - 59_000) / 14_000 - (age - 43) / 25
    score += 1.0 * (state == "OR") - 1.0 * (state == "ME")
    score += 1.2 * (politics == "conservative") - 1.2 * (politics == "liberal")
    sector = np.where(score + rng.normal(0, 0.7, row_count) > 0, "Engineering", "Education")
    return pd.DataFrame(
        {"age": age, "state": state, "income": income, "politics": politics, "sector": sector}
    )


def main(directory: Path) -> None:
    """Writes train.csv and test.csv."""
    table = make_people(240, seed=0)
    table[:200].to_csv(directory / "train.csv", index=False, lineterminator="\n")
    table[200:].to_csv(directory / "test.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
