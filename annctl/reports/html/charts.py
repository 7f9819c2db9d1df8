"""Builds the HTML report's charts of learning curves, errors and classification metrics."""

from collections.abc import Iterator

import numpy as np

from annctl.evaluation.diagnostics.target_details import TargetDetails
from annctl.evaluation.results import TargetEvaluation
from annctl.evaluation.target_metrics import get_supported_class_metrics
from annctl.reports.html.formatting import format_count
from annctl.reports.html.layout import (
    AxisFormat,
    Bar,
    BarChart,
    Chart,
    ReportFigure,
    build_chart,
    compute_axis_limits,
)
from annctl.reports.tables import JsonResult, format_interval

_PERCENT_AXES: tuple[AxisFormat, AxisFormat] = ("percent", "percent")
_MIN_RELATIVE_RECALL = 0.03
_MAX_CLASSES = 12
_ERROR_PERCENTILE_COUNT = 96  # The highest percentiles would dominate the axis.
_TRADE_OFF_TITLE = "Trade-off by threshold"


def build_learning_curves(history: list[dict[str, float]], best_epoch: int) -> Iterator[Chart]:
    """Yields a chart of the training and validation loss, unless there was only one epoch."""
    if len(history) < 2:
        return
    series = {}
    for name, key in (("training", "loss"), ("validation", "val_loss")):
        if epoch_logs := [logs for logs in history if logs.get(key) is not None]:
            series[name] = (
                [logs["epoch"] for logs in epoch_logs],
                [logs[key] for logs in epoch_logs],
            )
    caption = f"The dashed line marks the best epoch, {best_epoch}, whose weights are used."
    yield build_chart(
        "Learning curves",
        caption,
        ("epoch", "loss"),
        series,
        tick_formats=("integer", "number"),
        guide_x=best_epoch,
    )


def build_overview_charts(
    evaluation: TargetEvaluation, details: TargetDetails, nominal_coverage: float | None
) -> Iterator[ReportFigure]:
    """Yields the charts of a target that need no statistical background.

    Args:
        evaluation: The target's metrics.
        details: The target's diagnostics.
        nominal_coverage: The coverage that its prediction interval is calibrated to, if any.
    """
    curves = details.curves
    if "residual" in curves:
        yield _build_prediction_scatter(curves)
    if details.error_percentiles:
        yield _build_error_distribution(details.error_percentiles)
    if coverage_bins := curves.get("coverage_by_size"):
        yield _build_coverage_chart(coverage_bins, nominal_coverage or 0)
    if "scores" in curves:
        yield _build_anomaly_score_chart(curves)
    if evaluation.classification_report and not evaluation.task.positive_class:
        yield from _build_per_class_charts(evaluation)


def build_diagnostic_charts(curves: JsonResult) -> Iterator[Chart]:
    """Yields the residual, ROC, precision-recall, threshold and calibration charts that apply."""
    if "residual" in curves:
        yield _build_residual_chart(curves)
    if "ranking" in curves:
        yield from _build_ranking_charts(curves)
        yield (
            _build_review_chart(curves["review"])
            if curves.get("review")
            else _build_threshold_chart(curves)
        )
    if calibration := curves.get("calibration"):
        yield _build_calibration_chart(calibration)


def _build_per_class_charts(evaluation: TargetEvaluation) -> Iterator[BarChart]:
    noun = "class" if evaluation.confusion_matrix else "label"
    scores_by_class = get_supported_class_metrics(evaluation)
    top_classes = sorted(scores_by_class, key=lambda name: -scores_by_class[name]["support"])[
        :_MAX_CLASSES
    ]
    truncation_note = (
        f" These are the {len(top_classes)} most frequent."
        if len(top_classes) < len(scores_by_class)
        else ""
    )
    for metric, title, caption in (
        ("recall", "Recall", f"Of the rows that have a {noun}, the share that it is given to."),
        ("precision", "Precision", f"Of the rows that are given a {noun}, the share that have it."),
    ):
        bars = [
            Bar(name, f"{scores_by_class[name][metric]:.0%}", scores_by_class[name][metric])
            for name in top_classes
        ]
        yield BarChart(f"{title} by {noun}", caption + truncation_note, bars)


def _build_prediction_scatter(curves: JsonResult) -> Chart:
    caption = "Each dot is a row. A perfect model would put them all on the dashed line."
    values, outlier_note = _remove_outliers(curves["true"], curves["predicted"])
    axis_titles, series, caption = ("true", "predicted"), {"": values}, caption + outlier_note
    return build_chart(
        "Predicted against true", caption, axis_titles, series, is_scatter=True, diagonal=True
    )


def _build_error_distribution(percentiles: list[float]) -> Chart:
    errors = percentiles[:_ERROR_PERCENTILE_COUNT]
    caption = "The share of the predictions that are off by no more than each error."
    axis_titles = ("error", "predictions within it")
    series = {"": (errors, np.arange(len(errors)) / 100)}
    return build_chart(
        "Distribution of absolute errors",
        caption,
        axis_titles,
        series,
        tick_formats=("number", "percent"),
    )


def _build_coverage_chart(coverage_bins: list[JsonResult], nominal_coverage: float) -> BarChart:
    bars = [
        Bar(
            format_interval([entry["from"], entry["to"]]),
            f"{entry['coverage']:.0%}",
            entry["coverage"],
        )
        for entry in coverage_bins
    ]
    caption = f"How often the interval held the true value. The goal is {nominal_coverage:.0%}."
    return BarChart("Prediction interval coverage by predicted value", caption, bars)


def _build_residual_chart(curves: JsonResult) -> Chart:
    caption = "A curve or a funnel here is a pattern that the network has missed."
    axis_titles = "predicted", "true minus predicted"
    values, outlier_note = _remove_outliers(curves["predicted"], curves["residual"])
    return build_chart(
        "Residuals", caption + outlier_note, axis_titles, {"": values}, is_scatter=True, guide_y=0
    )


def _remove_outliers(*coordinates: np.ndarray) -> tuple[np.ndarray, str]:
    """Removes points that lie more than one 2%-98% quantile range outside that range.

    Returns:
        The remaining points, of shape (axes, points), and a caption note on any removed ones.
    """
    positions = np.array(coordinates)
    low, high = np.quantile(positions, [0.02, 0.98], axis=1, keepdims=True)
    margin = np.where(high > low, high - low, np.inf)
    is_inlier = ((positions >= low - margin) & (positions <= high + margin)).all(axis=0)
    outlier_count = int((~is_inlier).sum())
    return positions[
        :, is_inlier
    ], f" Beyond the edges: {format_count(outlier_count, 'dot')}." if outlier_count else ""


def _build_anomaly_score_chart(curves: JsonResult) -> Chart:
    caption = "The rows from the most ordinary up. The dashed line is the threshold."
    scores = curves["scores"]
    fractions = np.linspace(0, 1, len(scores))
    series = {"": (fractions[:-1], scores[:-1])}
    axis_titles = "fraction of rows", "score"
    return build_chart(
        "Anomaly scores",
        caption,
        axis_titles,
        series,
        tick_formats=("percent", "number"),
        guide_y=curves.get("threshold"),
    )


def _build_ranking_charts(curves: JsonResult) -> Iterator[Chart]:
    """Yields the ROC curve and the precision-recall curve."""
    ranking = curves["ranking"]
    pooling_note = f" All {curves['pooled']} are pooled." if "pooled" in curves else ""
    caption = "Nearer the top left is better; the dashed line is guessing." + pooling_note
    series = {"": ([0, *ranking["false_alarms"]], [0, *ranking["recall"]])}
    axis_titles = "false positive rate", "recall"
    yield build_chart(
        "ROC curve", caption, axis_titles, series, tick_formats=_PERCENT_AXES, diagonal=True
    )
    caption = "Nearer the top right is better; the dashed line is guessing." + pooling_note
    # The precision of the few highest-ranked rows is noisy, and would dominate the axis.
    is_stable = ranking["recall"] >= _MIN_RELATIVE_RECALL * ranking["recall"][-1]
    series = {"": (ranking["recall"][is_stable], ranking["precision"][is_stable])}
    axis_titles, prevalence = ("recall", "precision"), ranking["precision"][-1]
    y_limits = compute_axis_limits(series[""][1], 0)
    yield build_chart(
        "Precision and recall",
        caption,
        axis_titles,
        series,
        y_limits=y_limits,
        tick_formats=_PERCENT_AXES,
        guide_y=prevalence,
    )


def _build_review_chart(review: JsonResult) -> Chart:
    caption = "What is left when less confident rows go to review."
    series = {
        "rows kept": (review["threshold"], review["share"]),
        "their accuracy": (review["threshold"], review["precision"]),
    }
    return build_chart(
        _TRADE_OFF_TITLE,
        caption,
        ("minimum confidence", "fraction"),
        series,
        tick_formats=_PERCENT_AXES,
    )


def _build_threshold_chart(curves: JsonResult) -> Chart:
    ranking, threshold = curves["ranking"], curves.get("threshold")
    series = {name: (ranking["threshold"], ranking[name]) for name in ("precision", "recall", "f1")}
    caption = "The dashed line is the threshold in use."
    if threshold is None:
        caption = "All labels are pooled here, whatever their own thresholds."
    axis_titles = "threshold", "fraction"
    return build_chart(
        _TRADE_OFF_TITLE,
        caption,
        axis_titles,
        series,
        tick_formats=("number", "percent"),
        guide_x=threshold,
    )


def _build_calibration_chart(calibration: JsonResult) -> Chart:
    caption = "On the dashed line, a stated probability comes true just that often."
    axis_titles = "predicted probability", "observed frequency"
    series = {"": (calibration["said"], calibration["happened"])}
    return build_chart(
        "Calibration",
        caption,
        axis_titles,
        series,
        tick_formats=_PERCENT_AXES,
        is_scatter=True,
        diagonal=True,
    )
