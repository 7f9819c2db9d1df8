"""The results that are only ever JSON documents, typed so that mypy checks their keys."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from annctl.evaluation.metric_changes import MetricChange
from annctl.metrics.registry import Metrics
from annctl.serialization import JsonObject


class ForecastFileResult(TypedDict):
    """The result of `annctl forecast`. `output` is None if the rows went to stdout."""

    run: str
    rows: int
    series: int
    horizon: int
    first: str
    last: str
    gaps: int
    filled: int
    left_out: dict[str, int]
    output: Path | None


class ListedTarget(TypedDict):
    """One target of a listed run."""

    target: str | None
    task: str
    metrics: Metrics


class ListedRun(TypedDict, total=False):
    """One run of `annctl runs`. A run that cannot be read has only "run" and "error"."""

    run: str
    error: str
    created: str
    name: str
    gates: list[JsonObject]
    passed: bool
    # A run has either the keys of its only `ListedTarget`, or "targets".
    target: str | None
    task: str
    metrics: Metrics
    targets: dict[str, ListedTarget]


class RunListing(TypedDict):
    """The result of `annctl runs`."""

    runs: list[ListedRun]
    differences: NotRequired[dict[str, list[Any]]]  # Two runs' values, by dotted config key.
    metric_changes: NotRequired[list[MetricChange]]
    same_rows: NotRequired[bool]  # Whether the two runs were scored on the same rows.
