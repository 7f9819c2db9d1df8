"""Formats numbers and text for the terminal, Markdown and HTML reports."""

import math
import re
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_VALUE_LENGTH = 24


def escape_control_characters(text: object) -> str:
    """Escapes control and bidirectional formatting characters, except for line feeds."""
    return _CONTROL_CHARACTERS.sub(
        lambda match: match[0].encode("unicode_escape").decode(), str(text)
    )


def escape_to_single_line(text: object) -> str:
    """Escapes control characters, including line feeds."""
    return escape_control_characters(text).replace("\n", "\\n")


def format_number(value: Any) -> str:
    """Formats a number with three or four significant digits, and None or NaN as "n/a".

    Integers and values from 1,000 to 1e15 keep every integer digit. Strings pass through.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "n/a"
    if isinstance(value, bool | str):
        return str(value)
    magnitude = abs(value)
    if isinstance(value, int) or 1000 <= magnitude < 1e15:
        return f"{value:,.0f}"
    if 100 <= magnitude < 1000:
        return f"{value:.1f}"
    if 0.01 <= magnitude < 100 or magnitude == 0:
        return f"{value:.3f}"
    return f"{value:.3g}"


def format_row_count(row_count: float) -> str:
    """Formats a row count, or a sum of sample weights, which may be fractional."""
    return f"{row_count:,.0f}" if row_count % 1 == 0 or row_count >= 1000 else f"{row_count:.4g}"


def format_signed_number(value: float) -> str:
    """Formats a number with an explicit sign, unless it is 0."""
    return f"+{format_number(value)}" if value > 0 else format_number(value)


def format_percent(fraction: float) -> str:
    """Formats a fraction as a percentage with one decimal, or with more below 0.1%."""
    if 0 < fraction < 1e-5:
        return "almost 0%"
    return f"{100 * fraction:.2g}%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def format_value(value: object) -> str:
    """Formats a cell value. A float gets six significant digits, or all its integer digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1e6 <= abs(value) < 1e21 else f"{value:.6g}"


def format_percentage_points(difference: float) -> str:
    """Formats a difference between probabilities in signed percentage points, without a unit."""
    format_spec = ".1f" if abs(difference) >= 0.01 else ".2f"
    return f"{100 * difference:+{format_spec}}" if difference else "0"


def truncate_text(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    """Truncates `text` to `max_length` characters, including a trailing ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def describe_explained_output(explanation: dict[str, Any]) -> str:
    """Names the model output that one target's explanation is about."""
    if explanation["class"] is not None:
        return f"probability of '{explanation['class']}'"
    return "score" if isinstance(explanation.get("prediction"), str) else "prediction"
