"""Collects the warnings that the HTML report shows beside a target's metrics."""

from collections.abc import Iterator

from annctl.evaluation.diagnostics.error_slices import ErrorSlice
from annctl.evaluation.diagnostics.target_details import TargetDetails
from annctl.evaluation.results import EvaluationResult, TargetEvaluation
from annctl.forecasting.attribution import FUTURE_COVARIATE_ROLE
from annctl.reports.html.formatting import (
    describe_row_group,
    format_approximate,
    format_count,
    format_per_hundred,
    is_measured,
    join_with_and,
    quote_name,
)
from annctl.tasks.targets import Target

_MIN_RELIABLE_ROW_COUNT, _MIN_RELIABLE_POSITIVE_COUNT = 100, 30
_MAJORITY_FRACTION = 0.5
# Each metric's value for a model without predictive power.
_CHANCE_LEVELS = (("roc_auc", 0.5), ("r2", 0.0))


def collect_warnings(
    target: Target,
    evaluation: TargetEvaluation,
    details: TargetDetails,
    result: EvaluationResult,
    seen_row_count: int,
) -> Iterator[str]:
    """Yields one sentence for each warning, the most serious first.

    Args:
        target: The target, with its decision rule.
        evaluation: The target's metrics.
        details: The target's diagnostics.
        result: The evaluation of all targets.
        seen_row_count: Number of the evaluated rows that the run was trained on.
    """
    metrics, row_count = evaluation.metrics, evaluation.row_count
    if not metrics:
        return
    if result.scored_split == "train":
        yield "The network has seen these rows, so this says nothing about new ones."
    elif seen_row_count:
        yield f"It was trained on {seen_row_count:,} of these rows, which flatters the figures."
    elif result.scored_split == "validation":
        yield "These rows helped to choose the model, so new ones may do a little worse."
    if any(_is_significantly_below(evaluation, name, level) for name, level in _CHANCE_LEVELS):
        yield "On these rows it does worse than guessing."
    elif any(
        _is_not_significantly_above(evaluation, name, level) for name, level in _CHANCE_LEVELS
    ):
        yield "These rows do not show that it does any better than guessing."
    if row_count < _MIN_RELIABLE_ROW_COUNT:
        yield f"It was measured on only {format_count(row_count, 'row')}, so every figure is rough."
    if evaluation.task.positive_class and details.threshold_sweep:
        yield from _collect_binary_warnings(
            evaluation, details.threshold_sweep.positives, bool(result.weight_column)
        )
    interval = evaluation.confidence_intervals.get("coverage")
    if interval and is_measured(interval[1]) and interval[1] < (target.decision.coverage or 0):
        yield "Its prediction interval is too narrow: it holds fewer true values than intended."
    roles = details.input_importance["roles"] if details.input_importance else {}
    if future_covariates := [name for name, role in roles.items() if role == FUTURE_COVARIATE_ROLE]:
        names = join_with_and(future_covariates)
        yield f"It was given the true future of {names}. Plans that change will add errors."
    for error_slice in (details.error_slices or [])[:1]:
        condition = describe_row_group(error_slice.condition)
        yield f"It is weakest where {condition}: {describe_slice_error(error_slice, evaluation)}."


def describe_slice_error(error_slice: ErrorSlice, evaluation: TargetEvaluation) -> str:
    """Compares a slice's error with that of the other rows, and names any dominant direction."""
    errors = error_slice.mean_error, error_slice.complement_error
    if "mae" in evaluation.metrics:
        comparison = "off by {} on average, against {}".format(*map(format_approximate, errors))
        bias_phrases = "too low", "too high"
    elif evaluation.confusion_matrix:
        comparison = "wrong for {} of 100, against {}".format(*map(format_per_hundred, errors))
        bias_phrases = "misses", "false alarms"
    else:
        comparison = "{} wrong labels a row, against {}".format(*map(format_approximate, errors))
        bias_phrases = "missed labels", "needless labels"
    if abs(error_slice.relative_bias) < _MAJORITY_FRACTION:
        return f"{comparison} elsewhere"
    return f"{comparison} elsewhere (mostly {bias_phrases[error_slice.relative_bias > 0]})"


def _is_not_significantly_above(evaluation: TargetEvaluation, metric: str, level: float) -> bool:
    """Returns whether a metric's confidence interval extends down to `level`."""
    interval = evaluation.confidence_intervals.get(metric)
    return interval is not None and is_measured(interval[0]) and interval[0] <= level


def _is_significantly_below(evaluation: TargetEvaluation, metric: str, level: float) -> bool:
    """Returns whether a metric's whole confidence interval is below `level`."""
    interval = evaluation.confidence_intervals.get(metric)
    return interval is not None and is_measured(interval[1]) and interval[1] < level


def _collect_binary_warnings(
    evaluation: TargetEvaluation, positive_count: float, is_weighted: bool
) -> Iterator[str]:
    metrics = evaluation.metrics
    positive_class = quote_name(evaluation.task.positive_class)
    if (
        0 < positive_count < _MIN_RELIABLE_POSITIVE_COUNT <= evaluation.row_count
        and not is_weighted
    ):
        yield f"Only {positive_count:.0f} rows here are {positive_class}, so recall is rough."
    if positive_count and is_measured(metrics["recall"]) and metrics["recall"] < _MAJORITY_FRACTION:
        yield f"It misses most rows that are {positive_class}. A lower threshold catches more."
    if is_measured(metrics["precision"]) and 0 < metrics["precision"] < _MAJORITY_FRACTION:
        yield "Most of its flags are false alarms, so a flag is a reason to look and not a verdict."
