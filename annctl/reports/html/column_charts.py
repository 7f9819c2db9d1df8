"""Builds the permutation importance and partial dependence charts."""

from collections.abc import Iterator

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.explain.partial_dependence import PartialDependence, to_json_values
from annctl.explain.permutation_importance import PermutationImportance
from annctl.features.quality_checks import is_date_format
from annctl.reports.formatting import format_number, format_percent, format_value
from annctl.reports.html.formatting import quote_name
from annctl.reports.html.layout import Bar, BarChart, ReportFigure, build_chart, compute_axis_limits

_MAX_COLUMNS = 12
_MAX_CATEGORIES = 10


def build_importance_bars(importance: PermutationImportance) -> list[Bar]:
    """Builds a bar for each significant feature, labeled with its relative loss increase."""
    significant = list(importance.significant_features.items())[:_MAX_COLUMNS]
    loss = importance.baseline_loss or 1e-30
    return [
        Bar(name, _format_loss_increase(loss_increase / loss), loss_increase / significant[0][1])
        for name, loss_increase in significant
    ]


def build_dependence_charts(
    dependences: list[PartialDependence], target_index: int
) -> Iterator[ReportFigure]:
    """Yields a line chart for each numeric column, and a bar chart for each categorical one.

    Charts of the same output share their scale, so that effect sizes are comparable.
    """
    for dependence in dependences:
        metadata = dependence.explained_output.get_metadata()[target_index]
        outputs = dependence.outputs[:, target_index]
        same_output = [
            other
            for other in dependences
            if other.explained_output.class_indices[target_index]
            == dependence.explained_output.class_indices[target_index]
        ]
        shared_outputs = np.concatenate([other.outputs[:, target_index] for other in same_output])
        is_probability = metadata["class"] is not None
        output_name = (
            f"probability of {quote_name(metadata['class'])}"
            if is_probability
            else metadata["target"]
        )
        format_output = format_percent if is_probability else format_number
        subject = output_name if is_probability else "prediction"
        output_range = f"{format_output(outputs.min())} to {format_output(outputs.max())}"
        caption = f"The {subject} runs from {output_range}."
        if isinstance(dependence.grid.values, CategoricalArray) or len(outputs) <= 2:
            lowest = min(0, shared_outputs.min())
            fractions = (outputs - lowest) / (shared_outputs.max() - lowest or 1)
            labels = map(format_value, to_json_values(dependence.grid))
            bars = list(map(Bar, labels, map(format_output, outputs), fractions, strict=True))
            yield BarChart(dependence.column_name, caption, _select_extreme_bars(bars))
            continue
        yield build_chart(
            dependence.column_name,
            caption,
            (dependence.column_name, "probability" if is_probability else output_name),
            {"": (dependence.grid.values, outputs)},
            y_limits=compute_axis_limits(shared_outputs, 0 if is_probability else None),
            tick_formats=(
                "date" if is_date_format(dependence.grid.column_format) else "number",
                "percent" if is_probability else "number",
            ),
        )


def _select_extreme_bars(bars: list[Bar]) -> list[Bar]:
    """Sorts bars by descending length. If there are too many, keeps those at both ends."""
    ranked = sorted(bars, key=lambda bar: -bar.fraction)
    if len(ranked) <= _MAX_CATEGORIES:
        return ranked
    half = _MAX_CATEGORIES // 2
    return [*ranked[:half], Bar("…", "", 0), *ranked[-half:]]


def _format_loss_increase(fraction: float) -> str:
    if fraction >= 1:
        return f"× {1 + fraction:,.1f}"
    return f"+{fraction:.0%}" if fraction >= 0.1 else f"+{100 * fraction:.2g}%"
