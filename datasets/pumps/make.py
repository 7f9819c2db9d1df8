"""Writes synthetic sensor readings of a healthy pump, driven by speed and air temperature."""

from pathlib import Path

import numpy as np
import pandas as pd


def make_readings(row_count: int, seed: int) -> pd.DataFrame:
    """Returns `row_count` readings with 2% multiplicative noise."""
    rng = np.random.default_rng(seed)
    speed, air_temperature = rng.uniform(900, 2900, row_count), rng.normal(18, 5, row_count)
    noiseless = {
        "speed": speed,
        "air": air_temperature,
        "flow": speed / 25,
        "pressure": (speed / 1000) ** 2,
        "current": 2 + speed / 400,
        "temperature": air_temperature + speed / 80,
        "vibration": 0.5 + speed / 1500,
    }
    return pd.DataFrame(
        {name: values * rng.normal(1, 0.02, row_count) for name, values in noiseless.items()}
    ).round(2)


def main(directory: Path) -> None:
    """Writes readings.csv."""
    make_readings(1000, seed=0).to_csv(directory / "readings.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
