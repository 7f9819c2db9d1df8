"""Writes a synthetic travel survey in which drivers respond at a quarter of the others' rate.

The `households` column is the sample weight: the inverse of the response rate.
"""

from pathlib import Path

import numpy as np
import pandas as pd

RESPONSE_RATES = {"car": 0.1, "other": 0.4}


def make_survey(household_count: int, seed: int) -> pd.DataFrame:
    """Returns the respondents from a population of `household_count` households."""
    rng = np.random.default_rng(seed)
    distance = rng.gamma(2, 5, household_count).round(1)
    area = rng.choice(["town", "suburb", "country"], household_count)
    logits = (distance - 8) / 4 + 1.5 * (area == "country") - 1.5 * (area == "town")
    travels_by = pd.Series(
        np.where(logits + rng.logistic(size=household_count) > 0, "car", "other")
    )
    response_rate = travels_by.map(RESPONSE_RATES)
    population = pd.DataFrame(
        {
            "km_to_work": distance,
            "area": area,
            "households": 1 / response_rate,
            "travels_by": travels_by,
        }
    )
    return population[rng.random(household_count) < response_rate]


def main(directory: Path) -> None:
    """Writes survey.csv."""
    make_survey(5000, seed=0).to_csv(directory / "survey.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
