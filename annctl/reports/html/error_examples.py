"""Formats the rows with the largest errors for the HTML report."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from annctl.evaluation.diagnostics.largest_errors import ErrorExample
from annctl.reports.formatting import (
    describe_explained_output,
    format_number,
    format_percent,
    format_percentage_points,
    format_signed_number,
    format_value,
    truncate_text,
)
from annctl.reports.heat_map import overlay_heat_map
from annctl.reports.html.formatting import quote_name
from annctl.reports.tables import format_prediction

_MAX_ATTRIBUTIONS = 3
_MAX_TEXT_LENGTH = 300
_IMAGE_HEIGHT = 160


@dataclass(frozen=True)
class FormattedErrorExample:
    """One row with a large error, formatted for the template.

    Attributes:
        location: The row's file name and line.
        heading: The true value and the prediction.
        output_sentence: Compares the explained output with its base value.
        attributions: (feature or word, formatted SHAP value) pairs, the largest first.
        texts: The row's text inputs.
        images: (alt text, pixels) pairs of the row's images and their heat maps.
    """

    location: str
    heading: str
    output_sentence: str
    attributions: list[tuple[str, str]]
    texts: list[str]
    images: list[tuple[str, np.ndarray]]


def format_error_example(example: ErrorExample) -> FormattedErrorExample:
    """Formats a row's true value, its prediction and its top feature attributions."""
    explanation = example.explanation
    format_output, format_effect = (
        (format_number, format_signed_number)
        if explanation["class"] is None
        else (format_percent, format_percentage_points)
    )
    word_effects = explanation.get("words", {})
    heat_maps = explanation.get("heat_maps", {})
    effects = [
        (_format_column_with_value(name, example.values), effect)
        for name, effect in explanation["contributions"].items()
        if name not in word_effects and name not in heat_maps
    ]
    effects += [
        (quote_name(word), effect)
        for column_words in word_effects.values()
        for word, effect in column_words.items()
    ]
    effects += [(name, explanation["contributions"][name]) for name in heat_maps if effects]
    top_effects = sorted(effects, key=lambda pair: -abs(pair[1]))[:_MAX_ATTRIBUTIONS]
    images = []
    for name, pixels in example.images.items():
        images.append((name, pixels))
        images.append(
            (f"Heat map of {name}", overlay_heat_map(pixels, heat_maps[name], _IMAGE_HEIGHT))
        )
    prediction = _format_target_value(explanation["prediction"])
    heading = (
        prediction
        if example.y_true is None
        else f"{_format_target_value(example.y_true)}, taken for {prediction}"
    )
    output_phrase = (
        f"The {describe_explained_output(explanation)} is {format_output(explanation['output'])}"
    )
    unit = "" if explanation["class"] is None else " points"
    return FormattedErrorExample(
        PurePath(example.location).name,
        heading,
        f"{output_phrase}, where {format_output(explanation['base'])} is typical.",
        [(label, format_effect(effect) + unit) for label, effect in top_effects if effect],
        [truncate_text(example.values[name] or "", _MAX_TEXT_LENGTH) for name in word_effects],
        images,
    )


def _format_target_value(value: str | float) -> str:
    return quote_name(format_prediction(value)) if isinstance(value, str) else format_number(value)


def _format_column_with_value(column: str, values: dict[str, str | float | None]) -> str:
    if column not in values:
        return column
    return f"{column} is {'missing' if values[column] is None else format_value(values[column])}"
