"""Builds the HTML report's charts for a forecasting run."""

from collections.abc import Iterator

import numpy as np

from annctl.evaluation.diagnostics.target_details import SeriesExample
from annctl.metrics.registry import Metrics
from annctl.reports.html.layout import Bar, Chart, build_chart, compute_axis_limits
from annctl.reports.tables import JsonResult

_TITLE_BY_EXAMPLE_KIND = {"typical": "A typical forecast", "worst": "One of the worst"}


def build_series_charts(examples: list[SeriesExample], target_column: str) -> Iterator[Chart]:
    """Yields a chart of each example's history, forecast, prediction interval and true values."""
    for example in examples:
        times = np.r_[example.history_times, example.times]
        values = np.r_[example.history, example.y_true]
        # The forecast starts at the last observed value, so that a single step is a line too.
        forecast_times = np.r_[example.history_times[-1:], example.times]
        last_value = example.history[-1:]
        prediction, lower, upper = (
            np.r_[last_value, forecast]
            for forecast in (example.prediction, example.lower, example.upper)
        )
        yield build_chart(
            f"{_TITLE_BY_EXAMPLE_KIND[example.kind]}: {example.name}",
            "The forecast was made at the dashed line, and the shading is its prediction interval.",
            ("", target_column),
            {"what happened": (times, values), "forecast": (forecast_times, prediction)},
            tick_formats=("date" if example.has_dates else "integer", "number"),
            band=(forecast_times, lower, upper),
            guide_x=forecast_times[0],
        )


def build_step_charts(
    step_metrics: list[Metrics], nominal_coverage: float | None
) -> Iterator[Chart]:
    """Yields charts of the mean absolute error and the interval coverage by forecast step."""
    if len(step_metrics) < 2:
        return
    steps, errors = ([step[name] for step in step_metrics] for name in ("step", "mae"))
    yield build_chart(
        "Error by step",
        "The average error at each distance into the future.",
        ("steps ahead", "average error"),
        {"": (steps, errors)},
        y_limits=compute_axis_limits(errors, 0),
        tick_formats=("integer", "number"),
    )
    yield build_chart(
        "Prediction interval coverage by step",
        "How often the interval held the true value. The dashed line is the goal.",
        ("steps ahead", "coverage"),
        {"": (steps, [step["coverage"] for step in step_metrics])},
        y_limits=compute_axis_limits(
            [0.5, 1, *(step["coverage"] for step in step_metrics)], nominal_coverage
        ),
        tick_formats=("integer", "percent"),
        guide_y=nominal_coverage,
    )


def build_attribution_bars(attributions: JsonResult) -> list[Bar]:
    """Builds a bar for each input's fraction of the forecast attribution."""
    max_fraction = max(attributions["shares"].values()) or 1
    return [
        Bar(f"{name} ({attributions['roles'][name]})", f"{fraction:.0%}", fraction / max_fraction)
        for name, fraction in attributions["shares"].items()
    ]
