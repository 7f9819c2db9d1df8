"""Formats numbers and names for the HTML report's plain-language sentences."""

import math
from typing import TypeGuard

from annctl.evaluation.diagnostics.error_slices import SliceCondition
from annctl.reports.formatting import format_value


def is_measured(value: float | None) -> TypeGuard[float]:
    """Returns whether a metric is defined. An undefined one is NaN, or None once it is stored."""
    return value is not None and math.isfinite(value)


def quote_name(name: object) -> str:
    """Puts a user's name in typographic quotes."""
    return f"“{name}”"


def format_per_hundred(fraction: float) -> str:
    """Formats `100 * fraction`, which is never rounded to exactly 0 or 100."""
    count = 100 * fraction
    if 0 < count < 1:
        return f"{count:.1g}" if count >= 0.001 else "almost 0"
    return f"{math.floor(10 * count) / 10:g}" if 99 < count < 100 else f"{count:.0f}"


def format_approximate(value: float) -> str:
    """Formats a number with three significant digits, without an exponent where practical."""
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.3g}"
    decimals = 2 - math.floor(math.log10(abs(value)))
    text = f"{round(value, decimals):,.{max(0, decimals)}f}"
    return text.rstrip("0").rstrip(".") if decimals > 0 else text


def format_count(count: float, noun: str) -> str:
    """Formats a count, which may be fractional, with its singular or plural noun."""
    text = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
    return f"1 {noun}" if text == "1" else f"{text} {noun}s"


def join_with_and(items: list[str]) -> str:
    """Joins items as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def describe_row_group(group: SliceCondition) -> str:
    """Describes the condition that defines a group of rows, such as "age is at least 40"."""
    low, high = (
        None if bound is None else format_value(bound) for bound in (group.low, group.high)
    )
    if group.category is not None:
        return f"{group.column} is {quote_name(group.category)}"
    if low is None:
        return f"{group.column} is " + ("missing" if high is None else f"at most {high}")
    if high is None:
        return f"{group.column} is at least {low}"
    return f"{group.column} is " + (low if low == high else f"from {low} to {high}")
