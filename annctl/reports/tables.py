"""Builds the result tables that the terminal, Markdown and HTML reports share."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from annctl.metrics.registry import METRICS
from annctl.reports.formatting import format_number, format_row_count

if TYPE_CHECKING:
    from annctl.dataset.summaries import TargetDescription
    from annctl.evaluation.results import (
        Comparison,
        DriftResult,
        EvaluationResult,
        TargetComparison,
        TargetEvaluation,
    )
    from annctl.reports.results import TrainingSummary
    from annctl.runs.scores import CrossValidationSummary, GateResult, SliceMetrics, TargetMetrics

JsonResult = dict[str, Any]
ReportTable = tuple[Sequence[str], list[list[Any]]]  # The header and the rows.

NO_LABELS_TEXT = "(none)"
_SPLIT_PHRASES = {
    "test": "test rows",
    "validation": "validation rows",
    "train": "training rows",
    "file": "rows",
}
_MAX_GROUPS, _MAX_SERIES, _MAX_STEPS = 50, 10, 12
_FORECAST_METRICS = ("mase", "wape", "mae", "coverage")
_BOUND_PHRASES = {"min": "at least", "max": "at most", "is": "is"}
_SLICE_METRICS = ("accuracy", "recall", "f1", "roc_auc", "rmse", "mae", "r2", "flagged_share")


def format_interval(interval: Sequence[float] | None) -> str:
    """Formats an interval as "low to high", and None as an empty string."""
    return f"{format_number(interval[0])} to {format_number(interval[1])}" if interval else ""


def format_prediction(prediction: Any) -> Any:
    """Replaces an empty label list, which would look like an error, by a placeholder."""
    return NO_LABELS_TEXT if prediction == "" else prediction


def add_target_prefixes[T](targets: Mapping[str, T]) -> list[tuple[str, T]]:
    """Pairs each target's result with a prefix that names its column, if there are several."""
    return [
        (f"{column}: " if len(targets) > 1 else "", result) for column, result in targets.items()
    ]


def sort_classes_by_frequency(target: TargetDescription) -> list[tuple[str, float]]:
    """Returns (class, fraction of rows) pairs, with the most frequent class first."""
    return sorted(target.class_balance.items(), key=lambda entry: -entry[1])


def format_metrics_heading(
    result: TrainingSummary | EvaluationResult, target_metrics: TargetMetrics
) -> str:
    """Describes the rows that one target's metrics were measured on."""
    split_phrase, scored_count = _SPLIT_PHRASES[result.scored_split], target_metrics.row_count
    if not scored_count:
        return f"{target_metrics.task.column}: not measured, as it is missing in all {split_phrase}"
    heading = f"Measured on {scored_count:,} {split_phrase}"
    if len(result.targets) > 1:
        total_count = result.row_count
        count_phrase = (
            f"{scored_count:,} of {total_count:,}"
            if scored_count < total_count
            else f"{scored_count:,}"
        )
        heading = f"{target_metrics.task.column}: measured on {count_phrase} {split_phrase}"
    if target_metrics.step_metrics:
        heading = f"Measured on {scored_count:,} held-out forecast steps"
    if weight_column := result.weight_column:
        heading += f", weighted by '{weight_column}'"
    if target_metrics.task.positive_class:
        heading += f" (positive class: {target_metrics.task.positive_class})"
    return heading


def format_refit_note(result: TrainingSummary | EvaluationResult) -> str:
    """Says which model of a refitted run was measured; empty if there was no refit."""
    if not (refit := result.refit):
        return ""
    if refit["scored_model"] == "refitted":
        return (
            f"The saved model was refitted on all {refit['rows']:,} rows outside data.test, "
            "and then measured."
        )
    return (
        "Metrics and gates are those of the held-out evaluation. "
        f"The saved model was then refitted on all {refit['rows']:,} rows, these included."
    )


def format_held_out_comparison_note(comparison: Comparison) -> str:
    """Names the refitted runs whose saved model was not compared; empty if there are none."""
    if not comparison.held_out_runs:
        return ""
    return (
        f"Compared as held out, before the refit: {' and '.join(comparison.held_out_runs)}. "
        "To compare the saved models, give newer rows with --data FILE."
    )


def build_metrics_table(target_metrics: TargetMetrics) -> ReportTable:
    """Tabulates one target's metrics with their confidence intervals and the baselines."""
    metrics_by_column = dict(target_metrics.baselines)
    if unseen := target_metrics.unseen:
        metrics_by_column = {
            f"on the {unseen['rows']:,} new rows": unseen["metrics"]
        } | metrics_by_column
    rows = []
    for name, value in target_metrics.metrics.items():
        other_values = [metrics.get(name, "") for metrics in metrics_by_column.values()]
        rows.append(
            [
                name,
                value,
                format_interval(target_metrics.confidence_intervals.get(name)),
                *other_values,
            ]
        )
    return ["metric", "model", "95% confidence interval", *metrics_by_column], rows


def get_gate_failure_reasons(gates: list[GateResult]) -> list[str]:
    """Returns the distinct reasons why gates failed regardless of their value."""
    return list(dict.fromkeys(gate.reason for gate in gates if gate.reason))


def build_gates_table(gates: list[GateResult]) -> ReportTable:
    """Tabulates each gate's value, limit and margin, and whether it passed."""
    rows = []
    for gate in gates:
        margin = "" if gate.bound == "is" else gate.margin
        value = format_prediction(gate.value)
        rows.append([gate.name, value, format_gate_limit(gate), margin, gate.passed])
    return ["gate", "value", "limit", "margin", "result"], rows


def format_gate_limit(gate: GateResult) -> str:
    """Formats a gate's limit, such as "at least 0.7"."""
    limit = gate.limit
    formatted_limit = format_prediction(limit) if isinstance(limit, str) else f"{limit:g}"
    return f"{_BOUND_PHRASES[gate.bound]} {formatted_limit}"


def build_slice_table(column: str, slice_metrics: SliceMetrics) -> ReportTable:
    """Tabulates the main metrics for each value of a slice column.

    If there are too many values, forecast steps are subsampled, and other columns keep only the
    worst values by the first metric.
    """
    groups, gaps = slice_metrics["groups"], slice_metrics["gaps"]
    candidate_metrics: Sequence[str] = _SLICE_METRICS
    max_row_count = _MAX_GROUPS
    if "mase" in gaps:
        candidate_metrics, max_row_count = _FORECAST_METRICS, _MAX_SERIES
    metrics = [name for name in candidate_metrics if name in gaps]
    rows: list[list[Any]] = [
        [name, group["rows"], *(group[metric] for metric in metrics)]
        for name, group in groups.items()
    ]
    if "mase" in gaps and column == "step":
        stride = math.ceil(len(rows) / _MAX_STEPS)
        rows = [*rows[:-1:stride], rows[-1]]
    elif len(rows) > max_row_count:
        sort_sign = -1 if METRICS[metrics[0]].lower_is_better else 1
        rows = sorted(rows, key=lambda row: sort_sign * (row[2] or 0))[:max_row_count]
        column = f"{column} (the worst {max_row_count} of {len(groups):,})"
    rows.append(["largest gap", "", *(gaps[metric] for metric in metrics)])
    return [column, "rows", *metrics], rows


def build_classification_table(target_metrics: TargetEvaluation) -> ReportTable:
    """Tabulates precision, recall, F1 and support by class or label, with any own thresholds."""
    from annctl.evaluation.target_metrics import (
        get_report_key,  # One-row `predict` does without it.
    )

    report = target_metrics.classification_report or {}
    title = "class" if target_metrics.confusion_matrix else "label"
    header = [title, "precision", "recall", "f1-score", "support"]
    cells_by_class = {
        name: [
            entry["precision"],
            entry["recall"],
            entry["f1-score"],
            format_row_count(entry["support"]),
        ]
        for name, entry in report.items()
        if isinstance(entry, dict)
    }
    if not isinstance(target_metrics.threshold, list):
        return header, [[name, *entry] for name, entry in cells_by_class.items()]
    thresholds = dict(
        zip(
            map(get_report_key, target_metrics.task.classes or []),
            target_metrics.threshold,
            strict=True,
        )
    )
    # For a label that has a threshold but is not in these rows.
    empty_cells = [
        None,
        None,
        None,
        "0",
    ]
    rows = [
        [name, *cells_by_class.get(name, empty_cells), thresholds.get(name, "")]
        for name in thresholds | cells_by_class
    ]
    return [*header, "threshold"], rows


def build_comparison_table(comparison: TargetComparison) -> ReportTable:
    """Tabulates one target's metrics for the candidate and the reference model."""
    rows = [
        [
            name,
            metric["candidate"],
            metric["reference"],
            metric["difference"],
            format_interval(metric["interval"]),
        ]
        for name, metric in comparison.metrics.items()
    ]
    return ["metric", "candidate", "reference", "difference", "95% confidence interval"], rows


def build_drift_table(result: DriftResult) -> ReportTable:
    """Tabulates the largest shift of the predictions and of each column, drifted ones first."""
    # The parentheses distinguish an output from a feature of the same name.
    outputs = [(f"({name})", shift) for name, shift in result.predictions.items()]
    shifts = sorted([*outputs, *result.columns.items()], key=lambda entry: not entry[1]["drifted"])
    rows = []
    for name, shift in shifts:
        reference = f"{shift['then']:.1%}"
        if "range" in shift:
            reference += " ({:.0%} to {:.0%})".format(*shift["range"])
        rows.append([name, shift["rows"], reference, f"{shift['now']:.1%}", not shift["drifted"]])
    return ["column", "values with the largest shift", "in training", "now", "result"], rows


def build_cross_validation_table(summary: CrossValidationSummary) -> ReportTable:
    """Tabulates each metric's mean, standard deviation and range across folds or seeds."""
    rows = [
        [name, statistics["mean"], statistics["std"], statistics["min"], statistics["max"]]
        for name, statistics in summary["metrics"].items()
    ]
    return ["metric", "mean", "std", "min", "max"], rows


def build_top_confusions_table(
    classes: list[str], matrix: list[list[float]], max_row_count: int
) -> ReportTable:
    """Tabulates the largest off-diagonal cells of `matrix`, indexed [true][predicted]."""
    confusions = [
        (count, classes[true_index], classes[predicted_index])
        for true_index, row in enumerate(matrix)
        for predicted_index, count in enumerate(row)
        if count and true_index != predicted_index
    ]
    confusions.sort(key=lambda confusion: -confusion[0])
    rows = [
        [true_class, predicted_class, format_row_count(count)]
        for count, true_class, predicted_class in confusions[:max_row_count]
    ]
    return ["true", "predicted", "rows"], rows
