"""Writes synthetic car insurance claim counts, with `years` as the exposure.

The claim rate is higher for young drivers, powerful cars and cities.
"""

from pathlib import Path

import numpy as np
import pandas as pd

ROW_COUNT = 3000
AREA_RATE_MULTIPLIERS = {"city": 1.5, "town": 1.0, "country": 0.7}


def main(directory: Path) -> None:
    """Writes policies.csv."""
    rng = np.random.default_rng(0)
    age = rng.integers(18, 81, ROW_COUNT)
    power = rng.lognormal(4.4, 0.3, ROW_COUNT).round().astype(int)
    area = pd.Series(rng.choice(list(AREA_RATE_MULTIPLIERS), ROW_COUNT))
    years = rng.uniform(0.2, 8, ROW_COUNT).round(1)
    rate = 0.2 * (1 + 3 * np.exp((18 - age) / 8)) * (power / 80) * area.map(AREA_RATE_MULTIPLIERS)
    columns = {"age": age, "power": power, "area": area, "years": years}
    table = pd.DataFrame(columns | {"claims": rng.poisson(rate * years)})
    table.to_csv(directory / "policies.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
