"""Computes the scales, ticks and pixel coordinates that chart.svg draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Point = tuple[float, float]
AxisLimits = tuple[float, float]
AxisFormat = Literal["number", "integer", "percent", "date"]

# The edges of the plot area, in the pixels of chart.svg's view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 346, 10, 200
_WIDTH, _HALF_CHARACTER_WIDTH = 360, 4
_MAX_LINE_POINTS = 400
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s")
_SI_PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3}


@dataclass(frozen=True)
class Axis:
    """Maps the data range from `low` to `high` linearly to the pixels from `start` to `end`."""

    title: str
    low: float
    high: float
    start: int
    end: int
    tick_format: AxisFormat

    def to_pixel(self, value: float) -> float:
        """Converts a data value to a pixel coordinate."""
        fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """(pixel, label) pairs for about five round values."""
        if self.tick_format == "date":
            ticks = [
                (self.to_pixel(seconds), label)
                for seconds, label in _compute_date_ticks(self.low, self.high)
            ]
            return [
                (pixel, label)
                for pixel, label in ticks
                if pixel + _HALF_CHARACTER_WIDTH * len(label) <= _WIDTH
            ]
        approximate_step = (self.high - self.low) / 5.5
        power = 10 ** math.floor(math.log10(approximate_step))
        step = next(
            power * factor for factor in (1, 2, 5, 10) if power * factor >= approximate_step * 0.999
        )
        if self.tick_format == "integer":
            step = max(step, 1)
        first_multiple = math.ceil(self.low / step - 1e-9)
        last_multiple = math.floor(self.high / step + 1e-9)
        values = [multiple * step for multiple in range(first_multiple, last_multiple + 1)]
        if self.tick_format == "percent":
            return [(self.to_pixel(value), f"{_format_tick(100 * value)}%") for value in values]
        return [(self.to_pixel(value), _format_tick(value)) for value in values]


@dataclass(frozen=True)
class Chart:
    """A line or scatter chart, in pixel coordinates."""

    title: str
    caption: str
    x: Axis
    y: Axis
    series: dict[str, list[Point]]
    is_scatter: bool
    guide: Sequence[Point]  # The end points of a dashed reference line.
    band: Sequence[Point] = ()  # The outline of a shaded interval.


@dataclass(frozen=True)
class Bar:
    """One bar, with its name, its formatted value and its fraction of the full width."""

    name: str
    value_text: str
    fraction: float


@dataclass(frozen=True)
class BarChart:
    """A bar chart. It is rendered as a table, which wraps long user labels better than SVG."""

    title: str
    caption: str
    bars: list[Bar]


ReportFigure = Chart | BarChart


def build_chart(
    title: str,
    caption: str,
    axis_titles: tuple[str, str],
    series: dict[str, Any],
    *,
    y_limits: AxisLimits | None = None,
    tick_formats: tuple[AxisFormat, AxisFormat] = ("number", "number"),
    band: tuple[Any, Any, Any] | None = None,
    is_scatter: bool = False,
    diagonal: bool = False,
    guide_x: float | None = None,
    guide_y: float | None = None,
) -> Chart:
    """Converts data series to a `Chart` in pixel coordinates.

    Args:
        title: The chart's heading.
        caption: The text below the chart.
        axis_titles: The titles of the x and the y axis.
        series: The (x values, y values) of each series, by name. "" has no legend entry.
        y_limits: The range of the y axis. By default, it fits the data.
        tick_formats: The label formats of the x and the y axis.
        band: The (x values, lower y values, upper y values) of an interval to shade.
        is_scatter: Whether to draw points instead of lines.
        diagonal: Whether to give both axes the same range and draw the line y = x.
        guide_x: Position of a vertical reference line.
        guide_y: Position of a horizontal reference line. It takes precedence over `guide_x`.
    """
    xs = [value for coordinates, _ in series.values() for value in coordinates]
    ys = [value for _, coordinates in series.values() for value in coordinates]
    outline = []
    if band is not None:
        band_xs, lower, upper = band
        outline = [*zip(band_xs, lower, strict=True), *[*zip(band_xs, upper, strict=True)][::-1]]
        ys += [value for _, value in outline]
    x_limits = compute_axis_limits(xs, guide_x)
    if diagonal:
        x_limits = y_limits = compute_axis_limits(xs + ys)
    x_axis = Axis(axis_titles[0], *x_limits, _LEFT, _RIGHT, tick_formats[0])
    y_axis = Axis(
        axis_titles[1],
        *(y_limits or compute_axis_limits(ys, guide_y)),
        _BOTTOM,
        _TOP,
        tick_formats[1],
    )
    pixel_series = {}
    for name, values in series.items():
        points = [
            (x_axis.to_pixel(x_value), y_axis.to_pixel(y_value))
            for x_value, y_value in zip(*values, strict=True)
        ]
        pixel_series[name] = points if is_scatter else _subsample_points(points)
    guide: list[Point] = []
    if guide_y is not None:
        guide = [(_LEFT, y_axis.to_pixel(guide_y)), (_RIGHT, y_axis.to_pixel(guide_y))]
    elif guide_x is not None:
        guide = [(x_axis.to_pixel(guide_x), _BOTTOM), (x_axis.to_pixel(guide_x), _TOP)]
    elif diagonal:
        guide = [(_LEFT, _BOTTOM), (_RIGHT, _TOP)]
    pixel_outline = [
        (x_axis.to_pixel(x_value), y_axis.to_pixel(y_value)) for x_value, y_value in outline
    ]
    return Chart(title, caption, x_axis, y_axis, pixel_series, is_scatter, guide, pixel_outline)


def compute_axis_limits(values: Any, guide: float | None = None) -> AxisLimits:
    """Returns a range that contains `values` and `guide`, with a margin of 3%."""
    all_values = values if guide is None else [*values, guide]
    low, high = float(np.min(all_values)), float(np.max(all_values))
    margin = 0.03 * (high - low) or max(abs(low) * 0.03, 1e-9)
    return low - margin, high + margin


def _compute_date_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Returns (Unix seconds, label) pairs for a few round times between `low` and `high`."""
    limits = np.array([low, high]).astype("datetime64[s]")
    for unit in _TIME_UNITS:
        first, last = limits.astype(f"datetime64[{unit}]").astype(np.int64)
        if last - first >= 2:
            break
    max_tick_count = 5 if unit == "Y" else 3
    offsets = np.arange(first + 1, last + 1, math.ceil((last - first) / max_tick_count) or 1)
    timestamps = offsets.astype(f"datetime64[{unit}]")
    seconds = timestamps.astype("datetime64[s]").astype(float)
    labels = np.datetime_as_string(timestamps, "m" if unit == "h" else None)
    return [
        (position, label.rpartition("T")[2])
        for position, label in zip(seconds, labels, strict=True)
    ]


def _subsample_points(points: list[Point]) -> list[Point]:
    stride = 1 + len(points) // _MAX_LINE_POINTS
    return [*points[:-1:stride], points[-1]]


def _format_tick(value: float) -> str:
    for suffix, size in _SI_PREFIXES.items():
        if abs(value) >= 10 * size:
            return f"{value / size:.6g}{suffix}"
    return f"{round(value, 12) + 0:.6g}"  # Adding 0 turns -0.0 into 0.0.
