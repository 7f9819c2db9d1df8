"""Compares a documentation page's expected output with the actual output.

A `...` line in the page matches any number of lines. Words must match exactly. Numbers have a
tolerance for the effect of another processor's rounding on training. Timestamps, durations, bar
charts and horizontal rules are ignored.
"""

import re
from difflib import SequenceMatcher

ELLIPSIS = "..."
_TIME_PATTERN = re.compile(r"\d{8}-\d{6}(-\d+)?|in [\d.]+ s\b")
_GRAPHICS_PATTERN = re.compile(r"[─·▁▂▃▄▅▆▇█]+")
# Digits inside a name or a date, as in `f1`, `quantile_0.1` and `2025-01-01`, are part of a word.
_NUMBER_PATTERN = re.compile(r"(?<![\w.-])([+-]?(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?%?)(?![\w-])")
_PERCENTAGE_PATTERN = re.compile(r".*%|[+-]\d+\.\d\d?")  # For example, 81.2% or +5.4.
_ABSOLUTE_TOLERANCE = 0.03
_RELATIVE_TOLERANCE = 0.1
_INTERVAL_TOLERANCE_FACTOR = 3


def extract_excerpt(expected: list[str], actual: list[str]) -> list[str]:
    """Returns the `actual` lines that correspond to `expected`, with the same ellipses."""
    if ELLIPSIS not in expected:
        return actual
    segments = _split_at_ellipses(expected)
    lines = []
    start = 0
    for segment_index, segment in enumerate(segments):
        if segment:
            if segment_index > 0:
                start = _find_most_similar_line(segment[0], actual, start, preferred_index=start)
            end = len(actual)
            if segment_index < len(segments) - 1:
                end = 1 + _find_most_similar_line(
                    segment[-1], actual, start, start + len(segment) - 1
                )
            lines += actual[start:end]
            start = end
        lines.append(ELLIPSIS)
    return lines[:-1]


def matches_output(expected: list[str], actual: list[str], exact: bool = False) -> bool:
    """Returns whether the lines match; numbers have a tolerance unless `exact` is set."""
    if len(expected) != len(actual):
        return False
    for expected_line, actual_line in zip(expected, actual, strict=True):
        expected_words, expected_numbers = _parse_line(expected_line)
        actual_words, actual_numbers = _parse_line(actual_line)
        if expected_words != actual_words:
            return False
        factors = _get_tolerance_factors(expected_words)
        is_close = not exact and all(
            map(_is_close, expected_numbers, actual_numbers, factors, strict=True)
        )
        if expected_numbers != actual_numbers and not is_close:
            return False
    return True


def _split_at_ellipses(expected: list[str]) -> list[list[str]]:
    segments: list[list[str]] = [[]]
    for line in expected:
        if line == ELLIPSIS:
            segments.append([])
        else:
            segments[-1].append(line)
    return segments


def _find_most_similar_line(line: str, actual: list[str], start: int, preferred_index: int) -> int:
    """Returns the index of the line most similar to `line`; `preferred_index` breaks ties."""
    words = _parse_line(line)[0]

    def compute_similarity(index: int) -> tuple[float, int]:
        ratio = SequenceMatcher(None, words, _parse_line(actual[index])[0]).ratio()
        return ratio, -abs(index - preferred_index)

    return max(range(start, len(actual)), key=compute_similarity, default=start)


def _parse_line(line: str) -> tuple[str, list[str]]:
    """Returns the text of `line` with a placeholder for each number, and the numbers."""
    line = _GRAPHICS_PATTERN.sub("", _TIME_PATTERN.sub("TIME", line))
    return " ".join(_NUMBER_PATTERN.sub("№", line).split()), _NUMBER_PATTERN.findall(line)


def _get_tolerance_factors(words: str) -> list[int]:
    """Returns a factor per number; it is larger for interval bounds, which are bootstrapped."""
    marked = words.replace("№ to №", "≈ to ≈")
    return [_INTERVAL_TOLERANCE_FACTOR if mark == "≈" else 1 for mark in re.findall("[№≈]", marked)]


def _is_close(expected: str, actual: str, tolerance_factor: int) -> bool:
    expected_value, actual_value = (
        float(text.replace(",", "").rstrip("%")) for text in (expected, actual)
    )
    difference = abs(expected_value - actual_value) / tolerance_factor
    if _PERCENTAGE_PATTERN.fullmatch(expected):
        return difference <= 100 * _ABSOLUTE_TOLERANCE
    if abs(expected_value) <= 1:
        return difference <= _ABSOLUTE_TOLERANCE
    return difference <= _RELATIVE_TOLERANCE * abs(expected_value)
