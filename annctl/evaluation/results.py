"""The results of evaluating a run, of comparing two runs, and of checking for drift."""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from annctl.metrics.registry import Metrics
from annctl.runs.scores import GateResult, RefitSummary, TargetMetrics
from annctl.serialization import JsonObject, declare_keys, declare_layout, omit_null_keys
from annctl.tasks.summary import inline_single_target

# In scikit-learn's form: metrics by class and by average, and a number under "accuracy".
ClassificationReport = dict[str, Metrics | float]


class ClassReport(TypedDict):
    """Per-class results. Both are None without classes, and the matrix is also for multi-label."""

    classification_report: ClassificationReport | None
    confusion_matrix: list[list[float]] | None


@dataclass(frozen=True, kw_only=True)
class TargetEvaluation(TargetMetrics):
    """A target's metrics, and the `ClassReport` that a run does not store."""

    classification_report: ClassificationReport | None
    confusion_matrix: list[list[float]] | None


class MetricComparison(TypedDict):
    """One metric of two runs, and the 95% confidence interval of its paired difference."""

    candidate: float
    reference: float
    difference: float
    interval: list[float] | None


class ChangedPrediction(TypedDict):
    """One row, by line number, with its true value and two runs' predictions."""

    row: int
    true: Any
    reference: Any
    candidate: Any


class ChangedPredictions(TypedDict):
    """Counts of the rows that two runs predict differently, and the largest regressions."""

    rows: int
    better: int
    worse: int
    examples: list[ChangedPrediction]


@dataclass(frozen=True, kw_only=True)
class TargetComparison:
    """One target in a candidate run and a reference run.

    Attributes:
        metric_name: The metric that decides `is_worse`.
        is_worse: Whether the candidate is significantly worse, beyond the tolerance.
        verdict: The outcome as a sentence.
        metrics: Each metric that both runs have.
        row_count: Number of compared rows that have a value for this target.
        changes: The rows whose prediction changed.
    """

    metric_name: str
    is_worse: bool
    verdict: str
    metrics: dict[str, MetricComparison]
    row_count: int
    changes: ChangedPredictions


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of `evaluate --against`.

    Attributes:
        reference_run: The reference run's directory.
        row_count: Number of rows that neither run was trained on.
        excluded_row_count: Number of the candidate's other rows.
        targets: The comparison of each target, by column.
        is_worse: Whether any target is worse.
        held_out_runs: The refitted runs that are represented by their model before the refit.
    """

    reference_run: str
    row_count: int
    excluded_row_count: int
    targets: dict[str, TargetComparison]
    is_worse: bool
    held_out_runs: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The result of `annctl evaluate`.

    Attributes:
        run: The run's directory.
        row_count: Number of rows that were predicted.
        excluded_row_counts: Number of the other rows, by message.
        weight_column: The column of sample weights.
        scored_split: "train", "validation" or "test" for the run's own rows, or "file".
        refit: For the run's own rows, any refit that followed their evaluation.
        targets: The results of each target, by column.
        gates: The result of each gate.
        passed: Whether every gate passed, and the run is no worse than any reference run.
        comparison: The comparison with a reference run.
    """

    run: str
    row_count: int
    excluded_row_counts: dict[str, int]
    weight_column: str | None
    scored_split: str
    refit: RefitSummary | None = None
    targets: dict[str, TargetEvaluation]
    gates: list[GateResult]
    passed: bool
    comparison: Comparison | None = None


class ColumnDrift(TypedDict):
    """Whether one column has drifted, and its bin that changed most."""

    drifted: bool
    rows: str  # The bin's name.
    then: float  # Its fraction of the training rows.
    now: float  # Its fraction of the new rows.
    range: NotRequired[list[float]]  # With `data.time`, its lowest and highest fraction over time.


@dataclass(frozen=True, kw_only=True)
class DriftResult:
    """The result of `annctl drift`.

    Attributes:
        run: The run's directory.
        row_count: Number of readable rows.
        excluded_row_counts: Number of the other rows, by message.
        drifted_columns: Names of the columns that have drifted.
        columns: The result of each column.
        predictions: The result of each output column; empty if they were not checked.
        passed: Whether no column and no prediction has drifted.
    """

    run: str
    row_count: int
    excluded_row_counts: dict[str, int]
    drifted_columns: list[str]
    columns: dict[str, ColumnDrift]
    predictions: dict[str, ColumnDrift]
    passed: bool


def _order_trailing_keys(data: JsonObject) -> JsonObject:
    """A layout step: the class report of an only target follows the gates."""
    trailing_keys = ("classification_report", "confusion_matrix", "comparison")
    leading = {key: value for key, value in data.items() if key not in trailing_keys}
    return leading | {key: data[key] for key in trailing_keys if key in data}


declare_keys(
    TargetEvaluation,
    classification_report="classification_report",
    confusion_matrix="confusion_matrix",
)
declare_keys(
    TargetComparison,
    metric_name="metric",
    is_worse="worse",
    verdict="verdict",
    metrics="metrics",
    row_count="rows",
    changes="changed",
)
declare_keys(
    Comparison,
    reference_run="run",
    row_count="rows",
    excluded_row_count="left_out",
    targets="targets",
    is_worse="worse",
    held_out_runs="held_out_models",
)
declare_layout(Comparison, omit_null_keys("held_out_models"), inline_single_target)
declare_keys(
    EvaluationResult,
    run="run",
    row_count="rows",
    excluded_row_counts="left_out",
    weight_column="weight",
    scored_split="scored_on",
    refit="refit",
    targets="targets",
    gates="gates",
    passed="passed",
    comparison="comparison",
)
declare_layout(
    EvaluationResult,
    omit_null_keys("refit", "comparison"),
    inline_single_target,
    _order_trailing_keys,
)
declare_keys(
    DriftResult,
    run="run",
    row_count="rows",
    excluded_row_counts="left_out",
    drifted_columns="drifted",
    columns="columns",
    predictions="predictions",
    passed="passed",
)
