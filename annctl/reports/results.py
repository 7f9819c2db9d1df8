"""The result types of `check`, `init`, `inspect`, `report` and `train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

from annctl.dataset.summaries import DatasetDescription
from annctl.network.results import NetworkInspection
from annctl.reason_codes import format_dropped_columns, format_row_counts
from annctl.runs.record import LayerSummary
from annctl.runs.run import Run
from annctl.runs.scores import GateResult, RefitSummary, Scores, TargetMetrics
from annctl.serialization import (
    JsonObject,
    declare_keys,
    declare_layout,
    inline_key,
    omit_null_keys,
)
from annctl.tasks.summary import inline_single_target


@dataclass(frozen=True)
class CheckResult:
    """The result of `annctl check`. Only `--build` gives `parameter_count` and `layers`."""

    dataset: DatasetDescription
    parameter_count: int | None = None
    layers: list[LayerSummary] | None = None


@dataclass(frozen=True)
class InitResult:
    """The result of `annctl init`."""

    dataset: DatasetDescription
    config_path: str


class AncestorSummary(TypedDict):
    """One run of a lineage. `created` is in Unix seconds, and `rows` were trained on."""

    run: str
    name: str
    job: str
    created: float
    rows: int


def summarize_lineage(run: Run) -> list[AncestorSummary]:
    """Returns the runs from which a warm start descends, oldest first."""
    return [
        AncestorSummary(
            run=ancestor.path,
            name=ancestor.name,
            job=ancestor.job_key,
            created=ancestor.created_at,
            rows=ancestor.row_count,
        )
        for ancestor in run.record.lineage
    ]


@dataclass(frozen=True)
class InspectionResult:
    """The result of `annctl inspect`. `prediction` is empty unless a row was given."""

    run: str
    parameter_count: int
    prediction: JsonObject
    network: NetworkInspection
    lineage: list[AncestorSummary]


class TargetImportance(TypedDict):
    """One target's permutation importance by feature; None if it was not computed."""

    importance: dict[str, float] | None


@dataclass(frozen=True)
class ReportResult:
    """The result of `annctl report`."""

    run: str
    output: Path
    targets: dict[str, TargetImportance]


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """The result of `annctl train`: the parts of a run's `RunRecord` that are reported.

    Attributes:
        run: The run's directory.
        skipped: Whether `--skip-unchanged` reused an earlier run.
        mlflow_run_id: The ID of the MLflow run that `--mlflow` logged to.
    """

    run: str
    name: str
    parameter_count: int
    split_sizes: dict[str, int]
    excluded_row_counts: dict[str, int]
    excluded_test_row_counts: dict[str, int]
    weight_column: str | None
    feature_types: dict[str, str]
    dropped_columns: dict[str, str]
    scored_split: str
    refit: RefitSummary | None
    scores: Scores
    data_warnings: list[str]
    history: list[dict[str, float]]
    best_epoch: int
    device: str
    total_seconds: float
    training_seconds: float
    skipped: bool
    lineage: list[AncestorSummary]
    mlflow_run_id: str | None = None

    @classmethod
    def from_run(cls, run: Run, skipped: bool = False) -> Self:
        """Summarizes a stored run, with its reason codes as messages."""
        record = run.record
        return cls(
            run=str(run.path),
            name=record.name,
            parameter_count=record.parameter_count,
            split_sizes=record.row_counts,
            excluded_row_counts=format_row_counts(record.excluded_row_counts),
            excluded_test_row_counts=format_row_counts(record.test_exclusions.row_counts),
            weight_column=record.data.weight_column,
            feature_types=record.preprocessor.column_types,
            dropped_columns=format_dropped_columns(record.dropped_columns),
            scored_split=record.evaluation_split,
            refit=record.refit.summarize() if record.refit else None,
            scores=record.scores,
            data_warnings=record.data_warnings,
            history=record.history,
            best_epoch=record.best_epoch,
            device=record.device,
            total_seconds=record.total_seconds,
            training_seconds=record.training_seconds,
            skipped=skipped,
            lineage=summarize_lineage(run),
        )

    # Reports read these properties as they read the fields of an `EvaluationResult`.

    @property
    def row_count(self) -> int:
        """Number of rows in the split that was scored."""
        return self.split_sizes[self.scored_split]

    @property
    def targets(self) -> dict[str, TargetMetrics]:
        """The metrics of each target, by column."""
        return self.scores.targets

    @property
    def gates(self) -> list[GateResult]:
        """The result of each gate."""
        return self.scores.gates

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return self.scores.passed


declare_keys(CheckResult, dataset="dataset", parameter_count="parameters", layers="layers")
declare_layout(CheckResult, inline_key("dataset"), omit_null_keys("parameters", "layers"))
declare_keys(InitResult, dataset="dataset", config_path="config")
declare_layout(InitResult, inline_key("dataset"))
declare_keys(
    InspectionResult,
    run="run",
    parameter_count="parameters",
    prediction="prediction",
    network="network",
    lineage="lineage",
)
declare_layout(InspectionResult, inline_key("network"), inline_key("prediction"))
declare_keys(ReportResult, run="run", output="output", targets="targets")
declare_layout(ReportResult, inline_single_target)
declare_keys(
    TrainingSummary,
    run="run",
    name="name",
    parameter_count="parameters",
    split_sizes="rows",
    excluded_row_counts="left_out",
    excluded_test_row_counts="test_left_out",
    weight_column="weight",
    feature_types="features",
    dropped_columns="dropped",
    scored_split="scored_on",
    refit="refit",
    scores="scores",
    data_warnings="findings",
    history="history",
    best_epoch="kept_epoch",
    device="device",
    total_seconds="seconds",
    training_seconds="training_seconds",
    skipped="skipped",
    lineage="lineage",
    mlflow_run_id="mlflow_run",
)
declare_layout(TrainingSummary, inline_key("scores"), omit_null_keys("mlflow_run", "refit"))
