"""Writes synthetic rental listings with two targets, `rent` and `let_in_a_week`.

Rent depends mainly on area and district. Small central flats are let sooner.
"""

from pathlib import Path

import numpy as np
import pandas as pd

RENT_PER_SQUARE_METRE = {"centre": 19, "harbour": 15, "hills": 12, "outskirts": 9}
MISSING_LABEL_RATE = 0.25  # Fraction of flats that are still listed.


def make_flats(row_count: int, seed: int) -> pd.DataFrame:
    """Returns the listings, with missing values in `let_in_a_week`."""
    rng = np.random.default_rng(seed)
    area = rng.integers(22, 130, row_count)
    district = pd.Series(rng.choice(list(RENT_PER_SQUARE_METRE), row_count))
    floor = rng.integers(0, 9, row_count)
    rent = (
        150 + area * district.map(RENT_PER_SQUARE_METRE) + 8 * floor + rng.normal(0, 45, row_count)
    )
    demand = (70 - area) / 15 + 1.5 * (district == "centre") + rng.logistic(size=row_count)
    let_in_a_week = pd.Series(np.where(demand > 0, "yes", "no")).mask(
        rng.random(row_count) < MISSING_LABEL_RATE
    )
    columns = {"area": area, "district": district, "floor": floor}
    return pd.DataFrame(
        columns | {"rent": rent.round().astype(int), "let_in_a_week": let_in_a_week}
    )


def main(directory: Path) -> None:
    """Writes flats.csv."""
    make_flats(900, seed=0).to_csv(directory / "flats.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
