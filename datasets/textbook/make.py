"""Writes the tiny tables of the tutorial, each from its formula."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd


def make_tables() -> dict[str, pd.DataFrame]:
    """Returns the tables by name."""

    def make_grid(**columns: list[float]) -> pd.DataFrame:
        return pd.DataFrame(product(*columns.values()), columns=list(columns))

    exams = make_grid(hours=[1, 2, 3, 4, 5, 6])
    triple = make_grid(x=[1, 2, 3, 4])
    xor = make_grid(x1=[0, 1], x2=[0, 1])
    weather = make_grid(temperature=[0, 10, 20, 30], raining=[0, 1])
    tickets = make_grid(failed_sign_ins=[0, 2, 5], account_age_days=[0, 3, 10])
    signals = make_grid(x1=[0, 1], x2=[0, 1], x3=[0, 1])
    return {
        "exam_scores": exams.assign(score=45 + 5 * exams.hours),
        "times_three": triple.assign(y=3 * triple.x),
        "hot_drink": weather.assign(
            chance=1 / (1 + np.exp(0.2 * weather.temperature - 1.5 * weather.raining - 3))
        ),
        "ticket_triage": tickets.assign(
            urgency=1.2 * np.maximum(0, tickets @ np.array([0.8, -0.4]) - 1)
        ),
        "perceptron": signals.assign(
            fires=(signals @ np.array([0.5, -0.2, 0.7]) >= 0.4).astype(int)
        ),
        "xor": xor.assign(y=xor.x1 ^ xor.x2),
    }


def main(directory: Path) -> None:
    """Writes a file for each table."""
    for name, table in make_tables().items():
        table.round(4).to_csv(directory / f"{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
