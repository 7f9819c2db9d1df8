"""Prints evaluations, comparisons with a reference model and drift checks."""

from annctl.errors import format_quoted_list
from annctl.evaluation.results import DriftResult, EvaluationResult, TargetComparison
from annctl.reports import tables
from annctl.reports.formatting import format_number, format_row_count
from annctl.reports.results import TrainingSummary
from annctl.reports.tables import ReportTable
from annctl.reports.terminal.console import (
    MAX_LISTED_ITEMS,
    format_pass_or_fail,
    make_console,
    print_line,
    print_omitted_column_count,
    print_table,
)
from annctl.runs.scores import GateResult, TargetMetrics

_MAX_CONFUSION_MATRIX_CLASSES = 30
_MAX_CHANGED_EXAMPLES = 10


def print_target_metrics(
    result: TrainingSummary | EvaluationResult, target_metrics: TargetMetrics
) -> None:
    """Prints one target's metrics, overall and by slice."""
    print_line(tables.format_metrics_heading(result, target_metrics), "bold")
    if not target_metrics.metrics:
        print_line()
        return
    if result.refit and target_metrics is next(iter(result.targets.values())):
        print_line(tables.format_refit_note(result))
    if result.scored_split == "train":
        print_line("These are training rows, so the metrics say nothing about new data.")
    if baselines := ", ".join(target_metrics.baselines):
        print_line(f"Baselines, which are simpler models for comparison: {baselines}.")
    print_table(*tables.build_metrics_table(target_metrics))
    for column, slice_metrics in target_metrics.slices.items():
        print_table(*tables.build_slice_table(column, slice_metrics))


def print_gates(gates: list[GateResult]) -> None:
    """Prints each gate's result, and why any failed regardless of its value."""
    if gates:
        _print_pass_fail_table(tables.build_gates_table(gates))
    for reason in tables.get_gate_failure_reasons(gates):
        print_line(reason, "red")


def print_evaluation(result: EvaluationResult) -> None:
    """Prints each target's metrics and classification report, any comparison, and the gates."""
    for target_metrics in result.targets.values():
        print_target_metrics(result, target_metrics)
        if target_metrics.classification_report:
            print_table(*tables.build_classification_table(target_metrics))
        if target_metrics.task.classes and target_metrics.confusion_matrix:
            _print_confusion_matrix(target_metrics.task.classes, target_metrics.confusion_matrix)
        if (review_fraction := target_metrics.metrics.get("review_share")) is not None:
            accuracy = format_number(target_metrics.metrics["confident_accuracy"])
            print_line(
                f"{review_fraction:.1%} of rows go to review; accuracy on the rest is {accuracy}.\n"
            )
    if comparison := result.comparison:
        if note := tables.format_held_out_comparison_note(comparison):
            print_line(note)
        for prefix, target_comparison in tables.add_target_prefixes(comparison.targets):
            rows_phrase = f"{target_comparison.row_count:,} rows that neither trained on"
            print_line(f"{prefix}Against {comparison.reference_run}, on {rows_phrase}", "bold")
            _print_comparison(target_comparison)
    print_gates(result.gates)


def print_drift(result: DriftResult) -> None:
    """Prints each column's drift test, and lists the columns that have drifted."""
    header, rows = tables.build_drift_table(result)
    _print_pass_fail_table((header, rows[:MAX_LISTED_ITEMS]), left_aligned_count=2)
    print_omitted_column_count(len(rows))
    subjects = [format_quoted_list(result.drifted_columns, 50)] if result.drifted_columns else []
    if any(shift["drifted"] for shift in result.predictions.values()):
        subjects.append("the predictions")
    if subjects:
        print_line(f"Drifted in {result.row_count:,} rows: {', and '.join(subjects)}.", "bold red")
    else:
        print_line(f"No column has drifted in {result.row_count:,} rows.", "green")


def _print_pass_fail_table(table: ReportTable, left_aligned_count: int = 1) -> None:
    """Prints a table whose last column holds booleans, as "pass" or "FAIL"."""
    header, rows = table
    print_table(
        header,
        [[*cells, format_pass_or_fail(passed)] for *cells, passed in rows],
        left_aligned_count,
    )


def _print_confusion_matrix(classes: list[str], matrix: list[list[float]]) -> None:
    """Prints the matrix if it fits the terminal, and otherwise its largest off-diagonal cells."""
    width = sum(max(len(name), 4) + 2 for name in classes) + max(16, *map(len, classes))
    if len(classes) <= _MAX_CONFUSION_MATRIX_CLASSES and width <= make_console().width:
        counts_by_class = zip(classes, matrix, strict=True)
        rows = [[name, *map(format_row_count, counts)] for name, counts in counts_by_class]
        print_table(["true \\ predicted", *classes], rows)
        return
    print_line(
        "Most frequent confusions (--json and 'annctl report' have the whole matrix)", "bold"
    )
    print_table(*tables.build_top_confusions_table(classes, matrix, 12), left_aligned_count=2)


def _print_comparison(comparison: TargetComparison) -> None:
    print_table(*tables.build_comparison_table(comparison))
    changes = comparison.changes
    outcomes = f"{changes['better']:,} for the better, {changes['worse']:,} for the worse"
    print_line(f"{changes['rows']:,} rows changed: {outcomes}.")
    rows = [
        [
            tables.format_prediction(example[key])
            for key in ("row", "true", "reference", "candidate")
        ]
        for example in changes["examples"][:_MAX_CHANGED_EXAMPLES]
    ]
    if rows:
        print_table(["row", "true", "reference", "candidate"], rows)
    print_line(f"{comparison.verdict}\n", "bold red" if comparison.is_worse else "bold")
