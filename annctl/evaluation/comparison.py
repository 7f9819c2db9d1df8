"""Tests whether a candidate run is worse than a reference run, on rows unseen by both."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from annctl.data.categorical_array import normalize_category
from annctl.data.table import Table
from annctl.errors import UserError, format_quoted_list, suggest_closest_option
from annctl.evaluation.bootstrap import compute_difference_intervals
from annctl.evaluation.held_out_matching import match_held_out_rows
from annctl.evaluation.results import (
    ChangedPrediction,
    ChangedPredictions,
    Comparison,
    MetricComparison,
    TargetComparison,
)
from annctl.evaluation.target_metrics import TargetRows
from annctl.inference.predictor import Predictor
from annctl.metrics.registry import compute_metric_gain
from annctl.metrics.regression import get_requested_quantiles
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.forecasting import STEP_KEY
from annctl.tasks.predictions import LabeledPredictions

MIN_COMPARISON_ROW_COUNT = 20
_MAX_EXAMPLE_COUNT = 100


@dataclass(frozen=True)
class ReferenceRun:
    """The run to compare with, and the criterion.

    Attributes:
        run: The reference run.
        metric_name: The metric that decides. Defaults to each target's primary metric.
        tolerance: How much worse the candidate may be, in the metric's units.
    """

    run: Run
    metric_name: str | None = None
    tolerance: float = 0.0


def compare_runs(
    predictor: Predictor,
    scored_rows: ScoredRows,
    table: Table,
    reference_run: ReferenceRun,
    evaluate: Callable[[Predictor, list[Table]], ScoredRows],
    is_stored: bool = False,
) -> Comparison:
    """Compares a candidate run with a reference run of the same task.

    Args:
        predictor: The candidate's predictor.
        scored_rows: The candidate's predictions for some rows of `table`.
        table: The labeled rows.
        reference_run: The reference run, the metric and the tolerance.
        evaluate: The `evaluate` method of the runs' pipeline.
        is_stored: Whether `scored_rows` are the candidate's own held-out rows. If the reference
            was refitted on enough of them, its held-out predictions for those are compared.
    """
    run, reference_predictor = predictor.run, Predictor(reference_run.run)
    _validate_same_tasks(run, reference_run.run)
    reference_table = _apply_read_options(reference_run.run, table)
    reference_rows = evaluate(reference_predictor, [reference_table])
    shared_indices = _find_rows_unseen_by_both(run, scored_rows, reference_run.run, reference_rows)
    if is_stored and (
        held_out_rows := match_held_out_rows(reference_run.run, reference_table, reference_rows)
    ):
        indices = np.intersect1d(
            _get_unseen_indices(scored_rows), _get_unseen_indices(held_out_rows)
        )
        if len(indices) >= MIN_COMPARISON_ROW_COUNT:
            reference_rows, shared_indices = held_out_rows, indices
    candidates = TargetRows.split_by_target(
        scored_rows[np.isin(scored_rows.row_indices, shared_indices)], predictor
    )
    references = TargetRows.split_by_target(
        reference_rows[np.isin(reference_rows.row_indices, shared_indices)],
        reference_predictor,
    )
    references_by_column = {
        normalize_category(target.predictions.task.column or ""): target for target in references
    }
    line_numbers = np.where(table.line_numbers > 0, table.line_numbers, np.arange(len(table)) + 1)
    metric_names = [name for target in candidates for name in target.predictions.get_metric_names()]
    if reference_run.metric_name and reference_run.metric_name not in metric_names:
        raise _make_unavailable_metric_error(reference_run.metric_name, metric_names)
    _validate_row_count(len(shared_indices), len(scored_rows), "are new to both runs")
    comparisons = {}
    for candidate in candidates:
        predictions = candidate.predictions
        column = candidate.predictions.task.column or ""
        _validate_row_count(
            len(predictions), len(scored_rows), f"are new to both runs and have '{column}'"
        )
        reference = replace(
            predictions,
            predictions=references_by_column[normalize_category(column)].predictions.predictions,
        )
        _validate_same_steps(predictions, reference)
        metric_name = (
            reference_run.metric_name
            if reference_run.metric_name in predictions.get_metric_names()
            else None
        )
        comparisons[column] = _compare_target(
            predictions,
            reference,
            metric_name or candidate.primary_metric,
            reference_run.tolerance,
            line_numbers[candidate.scored_rows.row_indices],
        )
    return Comparison(
        reference_run=str(reference_run.run.path),
        row_count=len(shared_indices),
        excluded_row_count=len(scored_rows) - len(shared_indices),
        targets=comparisons,
        is_worse=any(comparison.is_worse for comparison in comparisons.values()),
        held_out_runs=[
            str(compared_run.path)
            for compared_run, rows in ((run, scored_rows), (reference_run.run, reference_rows))
            if rows.held_out_targets
        ]
        or None,
    )


def _apply_read_options(run: Run, table: Table) -> Table:
    """Returns `table` with the read options of `run`, but its own decimal and date formats."""
    declared = run.with_read_options(
        decimal=table.options.decimal, date_format=table.options.date_format
    )
    return replace(table, options=declared.read_options)


def _validate_same_tasks(run: Run, reference: Run) -> None:
    candidate_tasks = _describe_tasks(run)
    reference_tasks = _describe_tasks(reference)
    if not run.targets.columns or candidate_tasks.keys() != reference_tasks.keys():
        first = format_quoted_list(run.targets.columns) or "none"
        second = format_quoted_list(reference.targets.columns) or "none"
        raise UserError(f"The runs need the same target, and have {first} and {second}.")
    for column, description in candidate_tasks.items():
        if description != reference_tasks[column]:
            problem = f"one predicts {description}, the other {reference_tasks[column]}"
            raise UserError(f"The runs cannot be compared: {problem}.")


def _describe_tasks(run: Run) -> dict[str, str]:
    """Returns each target's task and classes by column, with normalized spelling."""
    descriptions = {}
    for task in run.targets.tasks:
        classes = format_quoted_list(map(normalize_category, task.classes), 10_000)
        descriptions[normalize_category(task.column or "")] = f"{task.name} {classes}".strip()
    return descriptions


def _find_rows_unseen_by_both(
    candidate: Run, candidate_rows: ScoredRows, reference: Run, reference_rows: ScoredRows
) -> np.ndarray:
    for run, scored_rows in ((candidate, candidate_rows), (reference, reference_rows)):
        if scored_rows.in_training_set is None:
            problem = f"It takes every column to tell which rows {run.path} trained on."
            columns = format_quoted_list(run.record.tabular_data.content_formats)
            raise UserError(problem, f"Give a file that has {columns}.")
    predicted_count = len(np.intersect1d(candidate_rows.row_indices, reference_rows.row_indices))
    if predicted_count < (len(candidate_rows) + candidate_rows.exclusions.failed_row_count) / 2:
        raise UserError(
            f"Only {predicted_count:,} rows get a prediction from both runs, too few to compare."
        )
    return np.intersect1d(_get_unseen_indices(candidate_rows), _get_unseen_indices(reference_rows))


def _get_unseen_indices(rows: ScoredRows) -> np.ndarray:
    assert rows.in_training_set is not None
    return rows.row_indices[~rows.in_training_set]


def _validate_same_steps(candidate: LabeledPredictions, reference: LabeledPredictions) -> None:
    """Rejects forecasts from different origins, since longer horizons have larger errors."""
    if not np.array_equal(
        candidate.predictions.get(STEP_KEY, 0), reference.predictions.get(STEP_KEY, 0)
    ):
        raise UserError(
            "The runs cannot be compared: they forecast these rows from different origins.",
            "Train both with one horizon on data that ends alike, and give later rows with --data.",
        )


def _validate_row_count(row_count: int, total_count: int, condition: str) -> None:
    if row_count < MIN_COMPARISON_ROW_COUNT:
        raise UserError(
            f"Too few rows qualify for a comparison: of {total_count:,}, "
            f"only {row_count} {condition} (it needs {MIN_COMPARISON_ROW_COUNT}).",
            "Give rows that neither run trained on with --data FILE.",
        )


def _make_unavailable_metric_error(metric_name: str, available_names: list[str]) -> UserError:
    problem = f"--metric {metric_name}: these rows do not measure it."
    return UserError(problem, suggest_closest_option(metric_name, available_names))


def _compare_target(
    candidate: LabeledPredictions,
    reference: LabeledPredictions,
    metric_name: str,
    tolerance: float,
    line_numbers: np.ndarray,
) -> TargetComparison:
    candidate_metrics = candidate.compute_metrics()
    reference_metrics = reference.compute_metrics()
    if get_requested_quantiles(candidate.predictions) != get_requested_quantiles(
        reference.predictions
    ):
        reference_metrics.pop("pinball", None)  # Losses at different quantiles are not comparable.
    differences = {
        name: value - reference_metrics[name]
        for name, value in candidate_metrics.items()
        if name in reference_metrics
    }
    intervals = compute_difference_intervals(candidate, reference, differences)
    if metric_name not in intervals:
        raise _make_unavailable_metric_error(metric_name, list(intervals))
    min_gain, max_gain = sorted(
        compute_metric_gain(metric_name, endpoint, 0) for endpoint in intervals[metric_name]
    )
    is_worse = bool(max_gain < -tolerance - 1e-12)
    if is_worse:
        allowance = f" and a tolerance of {tolerance:g}" if tolerance else ""
        verdict = f"The candidate's {metric_name} is worse beyond noise{allowance}."
    elif min_gain > 0:
        verdict = f"The candidate's {metric_name} is better beyond noise."
    elif max_gain >= 0:
        verdict = f"The difference in {metric_name} is within noise."
    else:
        verdict = f"The difference in {metric_name} is within the tolerance."
    metrics: dict[str, MetricComparison] = {
        name: {
            "candidate": candidate_metrics[name],
            "reference": reference_metrics[name],
            "difference": difference,
            "interval": intervals.get(name),
        }
        for name, difference in differences.items()
    }
    return TargetComparison(
        metric_name=metric_name,
        is_worse=is_worse,
        verdict=verdict,
        metrics=metrics,
        row_count=len(candidate),
        changes=_summarize_changes(candidate, reference, line_numbers),
    )


def _summarize_changes(
    candidate: LabeledPredictions, reference: LabeledPredictions, line_numbers: np.ndarray
) -> ChangedPredictions:
    task = candidate.task
    improvement = reference.losses - candidate.losses
    changed_indices = np.flatnonzero(task.find_disagreements(candidate, reference))
    candidate_y_pred = task.get_y_pred(candidate.predictions)
    reference_y_pred = task.get_y_pred(reference.predictions)
    examples: list[ChangedPrediction] = [
        {
            "row": int(line_numbers[row]),
            "true": task.format_target(candidate.y_true[row]),
            "reference": task.format_target(reference_y_pred[row]),
            "candidate": task.format_target(candidate_y_pred[row]),
        }
        for row in changed_indices[np.argsort(improvement[changed_indices], kind="stable")][
            :_MAX_EXAMPLE_COUNT
        ]
    ]
    return {
        "rows": len(changed_indices),
        "better": int((improvement[changed_indices] > 0).sum()),
        "worse": int((improvement[changed_indices] < 0).sum()),
        "examples": examples,
    }
