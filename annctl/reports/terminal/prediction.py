"""Prints the prediction for one row, and the input columns of a run."""

import shlex
from itertools import count, takewhile

from annctl.inference.rows import get_unit_hint
from annctl.metrics.regression import get_requested_quantiles
from annctl.reports.formatting import (
    escape_to_single_line,
    format_number,
    format_percent,
    format_signed_number,
    format_value,
)
from annctl.reports.tables import JsonResult, format_prediction
from annctl.reports.terminal.console import print_line, print_table
from annctl.runs.run import Run
from annctl.tasks.regression.task import RegressionTask
from annctl.tasks.targets import Target, Targets, get_target_results

_MAX_LISTED_CLASSES = 10


def print_prediction(result: JsonResult, targets: Targets) -> None:
    """Prints each target's prediction and top attributions, and the imputed values."""
    predictions = get_target_results(result)
    for target, prefix, prediction in zip(targets, targets.prefixes, predictions, strict=True):
        _print_target_prediction(prediction, target)
        _print_top_attributions(result, prefix)
    print_imputed_values(result["filled"])
    has_unwidened_interval = any(
        "lower" in prediction
        and not (isinstance(target.task, RegressionTask) and target.task.widens_for_missing_inputs)
        for target, prediction in zip(targets, predictions, strict=True)
    )
    if result["filled"] and has_unwidened_interval:
        print_line("The prediction interval assumes that those values are right.", "yellow")


def print_imputed_values(imputed_values: JsonResult) -> None:
    """Prints the values that were imputed for omitted columns, if any."""
    if imputed_values:
        assignments = ", ".join(
            f"{name} = {format_value(value)}" for name, value in imputed_values.items()
        )
        print_line(
            f"Imputed from the training data: {escape_to_single_line(assignments)}", "yellow"
        )


def print_column_flags(run: Run) -> None:
    """Prints the flag of each input column, with the values that it accepts."""
    rows = []
    for feature in run.preprocessor.features:
        accepted_values = feature.format_help(run.record.summaries[feature.column])
        if hint := get_unit_hint(run, feature.column):
            accepted_values += f"; {hint}"
        rows.append([shlex.quote(f"--{feature.column}"), accepted_values])
    print_table([f"Columns of {run.path}", "accepts"], rows, left_aligned_count=2)


def _print_target_prediction(prediction: JsonResult, target: Target) -> None:
    decision = target.decision
    predicted_value = format_value(format_prediction(prediction["prediction"]))
    print_line(escape_to_single_line(f"{target.task.column or 'row'}: {predicted_value}"), "bold")
    if "lower" in prediction:
        interval = (
            f"{_format_quantile(prediction['lower'])} to {_format_quantile(prediction['upper'])}"
        )
        print_line(f"{decision.coverage:.0%} prediction interval: {interval}")
    for name in get_requested_quantiles(prediction):
        print_line(f"{name}: {_format_quantile(prediction[name])}")
    if "score" in prediction:
        score, threshold = format_number(prediction["score"]), format_number(decision.threshold)
        print_line(f"score {score}, threshold {threshold}")
        print_table(["column", "contribution"], prediction["contributions"].items())
    ranked_classes = sorted(prediction.get("probabilities", {}).items(), key=lambda pair: -pair[1])
    thresholds = _get_custom_thresholds(target)
    for name, probability in ranked_classes[:_MAX_LISTED_CLASSES]:
        threshold_note = (
            f" (threshold {thresholds[name]:.3g}: chosen from "
            f"{format_percent(thresholds[name])} up)"
            if name in thresholds
            else ""
        )
        print_line(f"  {probability:6.1%}  {escape_to_single_line(name)}{threshold_note}")
    if prediction.get("needs_review"):
        print_line("Needs review: the model's confidence is low.", "yellow")


def _format_quantile(value: float) -> str:
    """Formats a quantile, without decimals if it is an integer, as a count's are."""
    return format_number(int(value) if value % 1 == 0 else value)


def _get_custom_thresholds(target: Target) -> dict[str, float]:
    """Returns the decision thresholds by class, or none if the default of 0.5 applies."""
    task, threshold = target.task, target.decision.threshold
    if isinstance(threshold, list):
        return dict(zip(task.classes, threshold, strict=True))
    if threshold is None or threshold == 0.5:
        return {}
    return dict.fromkeys([task.positive_class] if task.positive_class else task.classes, threshold)


def _print_top_attributions(result: JsonResult, prefix: str) -> None:
    keys = takewhile(result.get, (f"{prefix}reason_{rank}" for rank in count(1)))
    if attributions := [
        f"{result[key]} ({format_signed_number(result[f'{key}_effect'])})" for key in keys
    ]:
        print_line(escape_to_single_line(f"Top feature attributions: {', '.join(attributions)}"))
