"""Writes seven months of synthetic parcel deliveries, with one file for each month.

The time of a delivery depends on its distance, its parcels and the depot. Traffic slows a little
every month. The depot `airport` opens in July, with longer routes.
"""

from pathlib import Path

import numpy as np
import pandas as pd

LOADING_MINUTES = {"north": 8, "south": 12, "harbour": 17, "airport": 26}
MONTHS = pd.period_range("2025-01", "2025-07", freq="M")
ROWS_PER_MONTH = 250


def make_deliveries(month_index: int) -> pd.DataFrame:
    """Returns the deliveries of `MONTHS[month_index]`, in date order."""
    rng, month = np.random.default_rng(month_index), MONTHS[month_index]
    day_offsets = np.sort(rng.integers(0, month.days_in_month, ROWS_PER_MONTH))
    depots = list(LOADING_MINUTES)[: 4 if month == MONTHS[-1] else 3]
    depot = pd.Series(rng.choice(depots, ROWS_PER_MONTH))
    distance = rng.gamma(4, 2, ROWS_PER_MONTH) + 9 * (depot == "airport")
    parcels = rng.integers(1, 9, ROWS_PER_MONTH)
    minutes = depot.map(LOADING_MINUTES) + (2 + 0.04 * month_index) * distance + 1.5 * parcels
    return pd.DataFrame(
        {
            "day": month.start_time + pd.to_timedelta(day_offsets, unit="D"),
            "depot": depot,
            "distance": distance.round(1),
            "parcels": parcels,
            "minutes": (minutes + rng.normal(0, 3, ROWS_PER_MONTH)).round().astype(int),
        }
    )


def main(directory: Path) -> None:
    """Writes 2025-01.csv to 2025-07.csv."""
    for month_index, month in enumerate(MONTHS):
        deliveries = make_deliveries(month_index)
        deliveries.to_csv(directory / f"{month}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
