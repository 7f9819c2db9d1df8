"""Prints SHAP values and partial dependence as bar charts."""

import sys
from collections.abc import Callable

from rich.text import Text

from annctl.reports.formatting import (
    describe_explained_output,
    escape_to_single_line,
    format_number,
    format_percent,
    format_percentage_points,
    format_signed_number,
    format_value,
    truncate_text,
)
from annctl.reports.tables import JsonResult, format_prediction
from annctl.reports.terminal.console import make_console, print_line, print_table
from annctl.reports.terminal.prediction import print_imputed_values
from annctl.tasks.targets import get_target_results

_MAX_LISTED_COLUMNS, _MAX_LISTED_WORDS = 15, 10
_BAR_WIDTH = 24  # In characters.
# Standard errors above this fraction of the largest SHAP value are printed.
_NOTABLE_RELATIVE_ERROR = 0.025
_POSITIVE_COLOR, _NEGATIVE_COLOR = "red", "blue"


def print_explanation(result: JsonResult) -> None:
    """Prints each target's SHAP values, or its partial dependence on one column."""
    if "shares" in result:
        _print_forecast_attributions(result)
        return
    for explanation in get_target_results(result):
        if "column" in result:
            _print_partial_dependence(result, explanation)
        else:
            _print_shap_values(result, explanation)
    if background := result["background"]:
        subject = (
            "Each prediction is the mean" if "column" in result else "The base value is the mean"
        )
        print_line(escape_to_single_line(f"{subject} over {background['description']}."))
    if "column" in result or len(result["filled"]) > _MAX_LISTED_COLUMNS:
        print_imputed_values(result.get("filled", {}))
    elif result["filled"]:
        print_line("Omitted columns are imputed from the training data.", "yellow")


def _print_shap_values(result: JsonResult, explanation: JsonResult) -> None:
    is_probability = explanation["class"] is not None
    format_output = format_percent if is_probability else format_number
    format_effect = format_percentage_points if is_probability else format_signed_number
    prediction = format_value(format_prediction(explanation["prediction"]))
    print_line(escape_to_single_line(f"{explanation['target'] or 'row'}: {prediction}"), "bold")
    output = format_output(explanation["output"])
    base_value = format_output(explanation["base"])
    print_line(
        escape_to_single_line(
            f"The {describe_explained_output(explanation)} is {output}; the base "
            f"value is {base_value}."
        )
    )
    if explanation["threshold"] not in (None, 0.5):
        print_line(f"The threshold is {format_output(explanation['threshold'])}.")
    print_line()
    effects = list(explanation["contributions"].items())
    rows = [[name, _format_input_value(result, name), effect] for name, effect in effects]
    if len(remaining_effects := effects[_MAX_LISTED_COLUMNS:]) > 1:
        remainder_row = [
            f"{len(remaining_effects):,} other columns",
            "",
            sum(effect for _, effect in remaining_effects),
        ]
        rows = [*rows[:_MAX_LISTED_COLUMNS], remainder_row]
    effect_title = "SHAP value (points)" if is_probability else "SHAP value"
    _print_bar_table(["column", "value", effect_title], rows, format_effect)
    if explanation["standard_error"] > _NOTABLE_RELATIVE_ERROR * abs(effects[0][1]):
        margin_of_error = format_effect(2 * explanation["standard_error"]).lstrip("+")
        print_line(f"These are sampling estimates, each accurate to about {margin_of_error}.\n")
    for column, word_effects in explanation.get("words", {}).items():
        if rows := [
            [truncate_text(word), effect] for word, effect in word_effects.items() if effect
        ]:
            print_line(
                escape_to_single_line(f"The words of '{column}', against an empty text"), "bold"
            )
            _print_bar_table(["word", effect_title], rows[:_MAX_LISTED_WORDS], format_effect)
    for column, patch_effects in explanation.get("heat_maps", {}).items():
        print_line(
            escape_to_single_line(f"The patches of '{column}', against an image of one color"),
            "bold",
        )
        _print_heat_map(patch_effects, format_effect)


def _print_forecast_attributions(result: JsonResult) -> None:
    series_note = f" for '{result['series']}'" if result["series"] else ""
    heading = f"Each input's share in the forecasts of '{result['target']}'{series_note}"
    print_line(escape_to_single_line(heading), "bold")
    rows = [[name, result["roles"][name], fraction] for name, fraction in result["shares"].items()]
    _print_bar_table(["column", "role", "share"], rows, format_percent)
    print_line(f"Windows of {result['background']['description']} are compared with one another.")


def _print_partial_dependence(result: JsonResult, explanation: JsonResult) -> None:
    outputs = explanation["outputs"]
    format_output = format_number if explanation["class"] is None else format_percent
    output_name = describe_explained_output(explanation)
    print_line(
        escape_to_single_line(f"Partial dependence of the {output_name} on '{result['column']}'"),
        "bold",
    )
    low, high = min(0, *outputs), max(outputs)
    if explanation["class"] is None:  # A regression output may vary little relative to its size.
        low = min(outputs) - (high - min(outputs)) / _BAR_WIDTH
    rows = [
        [
            truncate_text(format_value(value)),
            format_output(output),
            _make_bar(0, (output - low) / (high - low or 1), _NEGATIVE_COLOR),
        ]
        for value, output in zip(result["values"], outputs, strict=True)
    ]
    print_table([result["column"], "prediction", ""], rows)


def _print_bar_table(
    header: list[str], effect_rows: list[list], format_effect: Callable[[float], str]
) -> None:
    """Prints rows that end in an effect, each with a bar that extends from a common zero."""
    effects = [effect_row[-1] for effect_row in effect_rows]
    low, high = min(0, *effects), max(0, *effects)
    rows = []
    for *labels, effect in effect_rows:
        start, end = ((endpoint - low) / (high - low or 1) for endpoint in sorted([0, effect]))
        color = _POSITIVE_COLOR if effect > 0 else _NEGATIVE_COLOR
        rows.append([*labels, format_effect(effect), _make_bar(start, end, color)])
    print_table([*header, ""], rows, left_aligned_count=len(header) - 1)


def _make_bar(start: float, end: float, color: str) -> Text:
    """Builds a bar from `start` to `end`, which are fractions of `_BAR_WIDTH`.

    It is padded with dots, so that the cell's alignment cannot shift it.
    """
    block, dot = "█·" if sys.stdout.encoding.lower().startswith("utf") else "#."
    start_index, end_index = round(start * _BAR_WIDTH), round(end * _BAR_WIDTH)
    left_padding = (dot * start_index, "dim")
    right_padding = (dot * (_BAR_WIDTH - end_index), "dim")
    return Text.assemble(left_padding, (block * (end_index - start_index), color), right_padding)


def _print_heat_map(
    patch_effects: list[list[float]], format_effect: Callable[[float], str]
) -> None:
    all_effects = [effect for patch_row in patch_effects for effect in patch_row]
    max_magnitude = max(map(abs, all_effects)) or 1
    cell_width = 1 + max(len(format_effect(effect)) for effect in all_effects)
    for patch_row in patch_effects:
        cells = []
        for effect in patch_row:
            lightness = round(255 - 170 * abs(effect) / max_magnitude)
            color = (
                f"rgb(255,{lightness},{lightness})"
                if effect > 0
                else f"rgb({lightness},{lightness},255)"
            )
            cells.append((f"{format_effect(effect):>{cell_width}}", f"black on {color}"))
        make_console().print(Text.assemble(*cells))
    print_line()


def _format_input_value(result: JsonResult, column: str) -> str:
    row = result["row"]
    if column not in row:
        return ""
    text = "(missing)" if row[column] is None else truncate_text(format_value(row[column]))
    return f"{text} (imputed)" if column in result["filled"] else text
