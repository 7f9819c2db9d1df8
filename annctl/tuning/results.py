"""The results of a hyperparameter search, as `tune --json` prints them. Imports no Optuna."""

from typing import Any, TypedDict


class TrialSummary(TypedDict):
    """One finished trial."""

    number: int
    state: str  # "complete" or "pruned".
    settings: dict[str, Any]  # Hyperparameter values, by dotted config key.
    value: float | None  # The validation metric; None if the trial was pruned.


class StudySummary(TypedDict):
    """The finished trials, and the one that minimizes `metric`."""

    trials: list[TrialSummary]
    best: TrialSummary
    metric: str


class TuningResult(StudySummary):
    """The result of `annctl tune`."""

    config: str  # The path of the best trial's config.
