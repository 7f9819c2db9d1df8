"""Writes synthetic support tickets.

The subject determines `team`, except that billing tickets with more than 30 seats go to sales.
"""

from pathlib import Path

import numpy as np
import pandas as pd

OPENINGS = [
    "Help:",
    "Urgent,",
    "Question about this:",
    "Since yesterday",
    "Hello,",
    "For the third time",
]
CLOSINGS = [
    "please advise",
    "thank you",
    "on my phone",
    "at the office",
    "as of this morning",
    "again",
]
TOPICS = {
    "billing": [
        "my invoice is wrong",
        "I was charged twice",
        "the refund never came",
        "the price went up",
    ],
    "access": [
        "I cannot sign in",
        "my password expired",
        "the account is locked",
        "the code never came",
    ],
    "technical": [
        "the app crashes",
        "the export is empty",
        "pages load slowly",
        "the chart is wrong",
    ],
}


def make_tickets(row_count: int, seed: int) -> pd.DataFrame:
    """Returns `row_count` labeled tickets."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(TOPICS), row_count)
    subjects = [
        " ".join(rng.choice(phrases) for phrases in (OPENINGS, TOPICS[topic], CLOSINGS))
        for topic in topics
    ]
    seats = np.ceil(rng.lognormal(3, 1.2, row_count)).astype(int)
    team = np.where((topics == "billing") & (seats > 30), "sales", topics)
    return pd.DataFrame({"subject": subjects, "seats": seats, "team": team})


def main(directory: Path) -> None:
    """Writes tickets.csv."""
    make_tickets(600, seed=0).to_csv(directory / "tickets.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
