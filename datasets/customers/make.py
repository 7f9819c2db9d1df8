"""Writes synthetic churn data: customers.csv (labeled) and new.csv (three unlabeled rows).

Churn is more likely with a short tenure, an expensive monthly contract and many support calls.
"""

from pathlib import Path

import numpy as np
import pandas as pd

ROW_COUNT, UNLABELED_ROW_COUNT = 2003, 3
CONTRACT_LOGITS = {"monthly": 1.6, "yearly": -0.6}


def main(directory: Path) -> None:
    """Writes customers.csv and new.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"C{number}" for number in 1000 + rng.permutation(ROW_COUNT)]})
    table["contract"] = rng.choice(list(CONTRACT_LOGITS), ROW_COUNT)
    table["months"] = rng.integers(1, 73, ROW_COUNT)
    table["fee"] = rng.integers(15, 91, ROW_COUNT)
    table["calls"] = rng.poisson(1.5, ROW_COUNT)
    logits = table.contract.map(CONTRACT_LOGITS) + 4 * np.exp(-table.months / 10) - 4
    logits += 3 * (table.calls >= 3) + (table.fee - 50) / 10 * (table.contract == "monthly")
    table["churn"] = np.where(logits + rng.logistic(0, 0.7, ROW_COUNT) > 0, "yes", "no")
    table[UNLABELED_ROW_COUNT:].to_csv(
        directory / "customers.csv", index=False, lineterminator="\n"
    )
    unlabeled = table[:UNLABELED_ROW_COUNT].drop(columns="churn")
    unlabeled.to_csv(directory / "new.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
