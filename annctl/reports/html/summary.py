"""Writes the report's plain-language summary: what is predicted, how well, and the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from annctl.dataset.summaries import PanelSummary
from annctl.evaluation.diagnostics.target_details import TargetDetails
from annctl.evaluation.diagnostics.training import (
    NAIVE_BASELINE_DESCRIPTIONS,
    TRAINED_BASELINE_DESCRIPTIONS,
)
from annctl.evaluation.results import TargetEvaluation
from annctl.evaluation.target_metrics import get_supported_class_metrics
from annctl.metrics.registry import Metrics
from annctl.reports.formatting import format_percent
from annctl.reports.html.formatting import (
    format_approximate,
    format_count,
    format_per_hundred,
    is_measured,
    join_with_and,
    quote_name,
)
from annctl.reports.tables import build_top_confusions_table
from annctl.tasks.targets import Target

_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class PlainSummary:
    """One target's results in plain language.

    Attributes:
        title: The target's heading.
        task_description: What the model predicts.
        key_figures: (formatted value, what it measures) pairs.
        performance_sentences: How well the model does.
        baseline_sentences: How well each baseline does.
    """

    title: str
    task_description: str
    key_figures: list[tuple[str, str]]
    performance_sentences: list[str]
    baseline_sentences: list[str]


def summarize_target(
    target: Target, evaluation: TargetEvaluation, details: TargetDetails, panel: PanelSummary | None
) -> PlainSummary:
    """Summarizes a target according to its task. `panel` is None unless the run forecasts."""
    metrics, column = evaluation.metrics, evaluation.task.column
    if not metrics:
        return PlainSummary(
            f"Predicting {column}", "", [], ["These rows do not show its value."], []
        )
    if panel:
        return _summarize_forecast(target, evaluation, details, panel)
    if "mae" in metrics:
        return _summarize_regression(target, evaluation, details)
    if evaluation.confusion_matrix and evaluation.task.positive_class:
        return _summarize_binary(
            evaluation, evaluation.confusion_matrix, evaluation.task.positive_class
        )
    if evaluation.confusion_matrix:
        return _summarize_multiclass(evaluation, evaluation.confusion_matrix)
    if evaluation.classification_report:
        return _summarize_multilabel(evaluation)
    return _summarize_unlabeled_anomalies(evaluation)


def _summarize_binary(
    evaluation: TargetEvaluation, matrix: list[list[float]], positive_class: str
) -> PlainSummary:
    metrics, classes = evaluation.metrics, evaluation.task.classes or []
    positive, index = quote_name(positive_class), classes.index(positive_class)
    true_positives, false_positives = matrix[index][index], matrix[1 - index][index]
    positives, total = sum(matrix[index]), sum(map(sum, matrix))
    prevalence = positives / total

    title = f"Predicting whether {evaluation.task.column} is {positive}"
    if "flagged_share" in metrics:
        description = _describe_anomaly_detection(evaluation)
    else:
        threshold = format_percent(_get_threshold(evaluation))
        description = f"It gives each row's probability of {positive}, "
        description += f"and flags it from {threshold} up."
    description += f" Here, {format_per_hundred(prevalence)} of 100 rows are {positive}."
    flagged_rate = format_per_hundred((true_positives + false_positives) / total)
    figures = [(f"{flagged_rate} of 100", "rows are flagged")]
    if not positives:
        sentence = f"No row here is {positive}, so nothing shows how many it would catch."
        return PlainSummary(title, description, figures, [sentence], [])

    recall = format_per_hundred(true_positives / positives)
    interval_note = _format_confidence_interval(evaluation, "recall")
    figures.insert(0, (f"{recall} of 100", f"rows that are {positive} are caught (recall)"))
    recall_sentence = f"Of 100 rows that are {positive}, it catches {recall}{interval_note}"
    baselines = []
    if true_positives:
        precision = format_per_hundred(metrics["precision"])
        figures.insert(1, (f"{precision} of 100", "flags are right (precision)"))
        recall_sentence += f", and raises {_describe_false_alarms(metrics['precision'])}"
        baselines.append(
            f"Flagging as many rows at random would catch {flagged_rate} of 100, "
            f"with {_describe_false_alarms(prevalence)}."
        )
    baselines.append(
        f"Always answering {quote_name(classes[1 - index])} is right for "
        f"{format_per_hundred(1 - prevalence)} of 100, and catches none."
    )
    for name, scores in _select_baselines(evaluation, "recall", "precision", excluded="majority"):
        sentence = f"{name} catches {format_per_hundred(scores['recall'])} of 100"
        if scores["precision"]:
            sentence += f", with {_describe_false_alarms(scores['precision'])}"
        baselines.append(f"{sentence}.")
    accuracy = format_per_hundred(metrics["accuracy"])
    sentences = [f"{recall_sentence}.", f"In all, it is right for {accuracy} of 100 rows."]
    return PlainSummary(title, description, figures, sentences, baselines)


def _summarize_multiclass(evaluation: TargetEvaluation, matrix: list[list[float]]) -> PlainSummary:
    metrics, classes = evaluation.metrics, evaluation.task.classes or []
    accuracy = format_per_hundred(metrics["accuracy"])
    interval_note = _format_confidence_interval(evaluation, "accuracy")
    sentences = [f"It is right for {accuracy} of 100 rows{interval_note}."]
    sentences += _describe_best_and_worst_class(evaluation)
    if confusions := build_top_confusions_table(classes, matrix, 1)[1]:
        [[true_class, predicted_class, _]] = confusions
        confusion = f"{quote_name(true_class)} for {quote_name(predicted_class)}"
        sentences.append(f"Its most frequent mistake is to take {confusion}.")
    if is_measured(confident_accuracy := metrics.get("confident_accuracy")):
        sentences.append(
            f"It sends {format_per_hundred(metrics['review_share'])} of 100 rows to review, "
            f"and is right for {format_per_hundred(confident_accuracy)} of 100 others."
        )
    macro_recall = format_per_hundred(metrics["balanced_accuracy"])
    figures = [
        (f"{accuracy} of 100", "predictions are right (accuracy)"),
        (f"{macro_recall} of 100", "rows of the average class are found (macro recall)"),
    ]
    baselines = [
        f"{name} is right for {format_per_hundred(scores['accuracy'])} of 100."
        for name, scores in _select_baselines(evaluation, "accuracy")
    ]
    title = f"Predicting {evaluation.task.column}"
    description = f"It gives each row one of {len(classes):,} classes: {_format_names(classes)}."
    return PlainSummary(title, description, figures, sentences, baselines)


def _summarize_multilabel(evaluation: TargetEvaluation) -> PlainSummary:
    metrics, labels = evaluation.metrics, evaluation.task.classes or []
    exact_match_rate = format_per_hundred(metrics["accuracy"])
    interval_note = _format_confidence_interval(evaluation, "accuracy")
    figures = [(f"{exact_match_rate} of 100", "rows get exactly their labels")]
    sentences = [f"Of 100 rows, {exact_match_rate} get exactly their labels{interval_note}."]
    if is_measured(metrics["recall"]) and is_measured(metrics["precision"]):
        recall = format_per_hundred(metrics["recall"])
        precision = format_per_hundred(metrics["precision"])
        figures[:0] = [
            (f"{recall} of 100", "true labels are found (recall)"),
            (f"{precision} of 100", "given labels are right (precision)"),
        ]
        sentences.insert(0, f"For the average label, it {_describe_recall_and_precision(metrics)}.")
    sentences += _describe_best_and_worst_class(evaluation)
    baselines = [
        f"{name} {_describe_recall_and_precision(scores)}."
        for name, scores in _select_baselines(evaluation, "recall", "precision")
    ]
    title = f"Predicting the labels in {evaluation.task.column}"
    label_list = _format_names(labels)
    description = f"It gives each row any number of {len(labels):,} labels: {label_list}."
    return PlainSummary(title, description, figures, sentences, baselines)


def _summarize_regression(
    target: Target, evaluation: TargetEvaluation, details: TargetDetails
) -> PlainSummary:
    metrics, column = evaluation.metrics, evaluation.task.column
    assert details.error_percentiles is not None
    mean_error = format_approximate(metrics["mae"])
    median_error = format_approximate(details.error_percentiles[50])
    p90_error = format_approximate(details.error_percentiles[90])
    description = f"It estimates {column} for each row."
    figures = [
        (mean_error, "is the average error (MAE)"),
        (f"± {p90_error}", "holds 9 of 10 errors"),
    ]
    sentences = [
        f"On average it is off by {mean_error}. Half of its estimates are within {median_error} "
        f"of the true value, and 9 of 10 are within {p90_error}."
    ]
    if is_measured(coverage := metrics.get("coverage")):
        coverage_rate = format_per_hundred(coverage)
        interval_note = _format_confidence_interval(evaluation, "coverage")
        description += _describe_prediction_interval(target)
        figures.append((f"{coverage_rate} of 100", "true values lie in its prediction interval"))
        sentences.append(f"Its interval holds {coverage_rate} of 100 true values{interval_note}.")
    baselines = [
        f"{name} is off by {format_approximate(scores['mae'])} on average."
        for name, scores in _select_baselines(evaluation, "mae")
    ]
    return PlainSummary(f"Estimating {column}", description, figures, sentences, baselines)


def _summarize_forecast(
    target: Target, evaluation: TargetEvaluation, details: TargetDetails, panel: PanelSummary
) -> PlainSummary:
    column, horizon = evaluation.task.column, format_count(panel["horizon"], "step")
    series_note = f", for each of {panel['series']:,} series" if panel["series"] > 1 else ""
    frequency = panel["frequency"]
    description = f"It forecasts {column} up to {horizon} ahead ({frequency}){series_note}."
    # Large series dominate the MAE, so the ratio of the scale-free MASE is given too.
    model_mase = evaluation.metrics["mase"]
    baselines = []
    for name, scores in _select_baselines(evaluation, "mae"):
        sentence = f"{name} is off by {format_approximate(scores['mae'])} on average"
        if series_note and is_measured(model_mase) and model_mase and is_measured(scores["mase"]):
            mase_ratio = scores["mase"] / model_mase
            sentence += f" ({mase_ratio:.2f} times as much, if every series counts alike)"
        baselines.append(f"{sentence}.")
    return replace(
        _summarize_regression(target, evaluation, details),
        title=f"Forecasting {column}",
        task_description=description + _describe_prediction_interval(target),
        baseline_sentences=baselines,
    )


def _summarize_unlabeled_anomalies(evaluation: TargetEvaluation) -> PlainSummary:
    flagged_rate = format_per_hundred(evaluation.metrics["flagged_share"])
    interval_note = _format_confidence_interval(evaluation, "flagged_share")
    figures = [(f"{flagged_rate} of 100", "rows are flagged")]
    sentence = (
        f"It flags {flagged_rate} of 100 rows{interval_note}. They have no labels, "
        "so nothing shows how many real faults it catches."
    )
    description = _describe_anomaly_detection(evaluation)
    return PlainSummary("Finding unusual rows", description, figures, [sentence], [])


def _get_threshold(evaluation: TargetEvaluation) -> float:
    """Returns the threshold of a binary or anomaly task. That of a probability defaults to 0.5."""
    assert not isinstance(evaluation.threshold, list)
    return 0.5 if evaluation.threshold is None else evaluation.threshold


def _describe_anomaly_detection(evaluation: TargetEvaluation) -> str:
    threshold = format_approximate(_get_threshold(evaluation))
    return f"It scores how unusual each row is, and flags it above {threshold}."


def _describe_prediction_interval(target: Target) -> str:
    nominal_coverage = format_per_hundred(target.decision.coverage or 0)
    return (
        " It adds a prediction interval: a range that is meant to hold "
        f"{nominal_coverage} of 100 true values."
    )


def _select_baselines(
    evaluation: TargetEvaluation, *required_metrics: str, excluded: str = ""
) -> Iterator[tuple[str, Metrics]]:
    """Yields the capitalized description and the metrics of each baseline that has them all."""
    for name, metrics in evaluation.baselines.items():
        if name != excluded and all(
            is_measured(metrics.get(metric)) for metric in required_metrics
        ):
            description = (NAIVE_BASELINE_DESCRIPTIONS | TRAINED_BASELINE_DESCRIPTIONS).get(
                name, name
            )
            yield description[0].upper() + description[1:], metrics


def _format_confidence_interval(evaluation: TargetEvaluation, metric: str) -> str:
    interval = evaluation.confidence_intervals.get(metric)
    if not interval or not all(map(is_measured, interval)):
        return ""
    return " (95% confidence interval: {} to {})".format(*map(format_per_hundred, interval))


def _describe_false_alarms(precision: float) -> str:
    """Describes the ratio of false positives to true positives that `precision` implies."""
    if precision == 1:
        return "no false alarm"
    if precision > 0.6:
        odds = round(precision / (1 - precision), 1)
        return f"1 false alarm for every {format_approximate(odds)} catches"
    return f"{format_count(1 / precision - 1, 'false alarm')} for each"


def _describe_recall_and_precision(metrics: Metrics) -> str:
    recall = format_per_hundred(metrics["recall"])
    precision = format_per_hundred(metrics["precision"])
    return f"finds {recall} of 100 true labels, and {precision} of 100 that it gives are right"


def _describe_best_and_worst_class(evaluation: TargetEvaluation) -> list[str]:
    recalls = {
        name: entry["recall"] for name, entry in get_supported_class_metrics(evaluation).items()
    }
    if len(set(recalls.values())) < 2:
        return []
    best, worst = (select(recalls, key=recalls.__getitem__) for select in (max, min))
    return [
        f"It does best on {quote_name(best)}, "
        f"finding {format_per_hundred(recalls[best])} of 100 such rows, "
        f"and worst on {quote_name(worst)}, finding {format_per_hundred(recalls[worst])}."
    ]


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    if omitted_count <= 1:
        return join_with_and(list(map(quote_name, names)))
    return join_with_and([*map(quote_name, names[:_MAX_LISTED_NAMES]), f"{omitted_count:,} others"])
