"""Writes eight years of synthetic monthly sales for six bike shops, and next year's promotions."""

from pathlib import Path

import numpy as np
import pandas as pd

MONTHLY_SEASONALITY = np.array([0.55, 0.6, 0.95, 1.3, 1.45, 1.35, 1.25, 1.15, 1.0, 0.8, 0.7, 0.9])
SHOP_LEVELS = {"bridge": 90, "centre": 420, "harbour": 150, "hill": 45, "park": 260, "station": 190}
PLANNED_MONTHS = 12


def make_sales(seed: int) -> pd.DataFrame:
    """Returns one row per shop and month, with seasonality, trend and a 1/3 promotion uplift."""
    rng = np.random.default_rng(seed)
    months, frames = pd.date_range("2017-01-01", periods=96 + PLANNED_MONTHS, freq="MS"), []
    for shop, level in SHOP_LEVELS.items():
        promotion = rng.random(len(months)) < 0.2
        growth = np.exp(np.cumsum(rng.normal(0.003, 0.015, len(months))))
        sold = rng.poisson(
            level * growth * MONTHLY_SEASONALITY[months.month - 1] * (1 + promotion / 3)
        )
        columns = {"month": months.date, "shop": shop, "promotion": promotion.astype(int)}
        frames.append(pd.DataFrame(columns | {"sold": sold}))
    return pd.concat(frames)


def main(directory: Path) -> None:
    """Writes sales.csv and plan.csv."""
    table = make_sales(seed=0)
    is_future = table["month"].isin(sorted(set(table["month"]))[-PLANNED_MONTHS:])
    table[~is_future].to_csv(directory / "sales.csv", index=False, lineterminator="\n")
    table[is_future].drop(columns="sold").to_csv(
        directory / "plan.csv", index=False, lineterminator="\n"
    )


if __name__ == "__main__":
    main(Path(__file__).parent)
