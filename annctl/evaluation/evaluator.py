"""Evaluates a run's outputs: each target's metrics, and the quality gates."""

import logging
from dataclasses import replace
from typing import Any

from annctl.dataset.splitting import MIN_ROWS_TO_SPLIT
from annctl.errors import UserError
from annctl.evaluation.gates import StoredGate, check_gates
from annctl.evaluation.results import EvaluationResult, TargetEvaluation
from annctl.evaluation.target_metrics import (
    TargetRows,
    compute_class_report,
    compute_target_metrics,
)
from annctl.inference.predictor import Predictor
from annctl.inference.rows import predict_rows
from annctl.metrics.registry import METRICS, Metrics
from annctl.reason_codes import format_row_counts
from annctl.runs.record import RunRecord
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.scores import Scores, TargetMetrics

log = logging.getLogger(__name__)


def evaluate_metrics_and_gates(
    predictor: Predictor, scored_rows: ScoredRows, targets: list[TargetRows] | None = None
) -> Scores:
    """Computes the metrics and checks the gates.

    Args:
        predictor: The run's predictor.
        scored_rows: The model outputs and true values.
        targets: `scored_rows` split by target, if already computed.
    """
    record = predictor.run.record
    targets = targets or TargetRows.split_by_target(scored_rows, predictor)

    def predict_row(row: dict[str, Any]) -> dict[str, Any] | None:
        try:
            return predict_rows(predictor, [row], "gates.expect", is_manual_entry=True)[0]
        except UserError as error:  # Fail the gate, but keep the trained run.
            log.warning(str(error))
            return None

    gates = StoredGate.parse_all(record.config)
    gate_results = list(
        check_gates(
            gates,
            scored_rows,
            targets,
            predict_row,
            _allows_training_rows(record),
            0 if predictor.run.is_forecast else record.row_counts[record.evaluation_split],
        )
    )
    metrics_by_column = {
        target.predictions.task.column or "": compute_target_metrics(target) for target in targets
    }
    if scored_rows.held_out_targets:  # The reported threshold is the one that `predict` applies.
        metrics_by_column = {
            column: replace(metrics, threshold=target.decision.threshold)
            for (column, metrics), target in zip(
                metrics_by_column.items(), predictor.targets, strict=True
            )
        }
    return Scores(
        targets=metrics_by_column,
        gates=gate_results,
        passed=all(gate.passed for gate in gate_results),
    )


def build_evaluation_result(
    predictor: Predictor,
    scored_rows: ScoredRows,
    is_stored: bool,
    targets: list[TargetRows] | None = None,
) -> EvaluationResult:
    """Extends `evaluate_metrics_and_gates` with per-class results.

    `is_stored` says that `scored_rows` are the run's own held-out rows, for which it has the
    metrics of trained baselines.
    """
    run = predictor.run
    targets = targets or TargetRows.split_by_target(scored_rows, predictor)
    scores = evaluate_metrics_and_gates(predictor, scored_rows, targets)
    if (
        not is_stored
        and scored_rows.in_training_set is not None
        and scored_rows.in_training_set.any()
    ):
        description = f"{scored_rows.in_training_set.sum():,} of these {len(scored_rows):,} rows"
        log.warning(f"The run trained on {description}, so the metrics are optimistic.")
    evaluations = {}
    for (column, target_metrics), stored_metrics, target in zip(
        scores.targets.items(), run.record.scores.targets.values(), targets, strict=True
    ):
        if is_stored:
            target_metrics = _add_stored_baselines(target_metrics, stored_metrics)
        report = compute_class_report(target.predictions)
        evaluations[column] = TargetEvaluation(
            **vars(target_metrics),
            classification_report=report["classification_report"],
            confusion_matrix=report["confusion_matrix"],
        )
    return EvaluationResult(
        run=str(run.path),
        row_count=len(scored_rows),
        excluded_row_counts=format_row_counts(scored_rows.exclusions.row_counts),
        weight_column=run.record.data.weight_column,
        scored_split=run.record.evaluation_split if is_stored else "file",
        refit=run.record.refit.summarize() if is_stored and run.record.refit else None,
        targets=evaluations,
        gates=scores.gates,
        passed=scores.passed,
    )


def _add_stored_baselines(current: TargetMetrics, stored: TargetMetrics) -> TargetMetrics:
    """Adds the trained baselines, without the metrics that another threshold would change."""
    same_threshold = current.threshold == stored.threshold
    trained_baselines = {
        name: metrics if same_threshold else _drop_threshold_metrics(metrics)
        for name, metrics in stored.baselines.items()
        if name not in current.baselines
    }
    return replace(current, baselines=current.baselines | trained_baselines)


def _drop_threshold_metrics(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if not METRICS[name].needs_threshold}


def _allows_training_rows(record: RunRecord) -> bool:
    """Returns whether the run is untrained, or opts out of a test set on a too small table."""
    data_config = record.config["data"]
    fit_config = record.config["fit"]
    has_no_test_set = data_config["test_split"] == 0 and not data_config["test"]
    return (has_no_test_set and record.row_counts["train"] < MIN_ROWS_TO_SPLIT) or fit_config[
        "epochs"
    ] == 0
