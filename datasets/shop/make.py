"""Writes a year of synthetic daily sales for three shops: seasonality, a random walk and noise."""

from pathlib import Path

import numpy as np
import pandas as pd

WEEKLY_SEASONALITY = np.array([0.8, 0.85, 0.9, 1.0, 1.25, 1.5, 0.7])


def make_sales(seed: int) -> pd.DataFrame:
    """Returns one row per shop and day."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2024-01-01", periods=365)
    frames = []
    for shop, level in (("north", 120), ("centre", 200), ("harbour", 80)):
        random_walk = np.exp(np.cumsum(rng.normal(0, 0.01, len(days))))
        sold = (
            level
            * random_walk
            * WEEKLY_SEASONALITY[days.day_of_week]
            * rng.normal(1, 0.05, len(days))
        )
        frames.append(
            pd.DataFrame({"day": days.date, "shop": shop, "sold": sold.round().astype(int)})
        )
    return pd.concat(frames)


def main(directory: Path) -> None:
    """Writes sales.csv."""
    make_sales(seed=0).to_csv(directory / "sales.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
