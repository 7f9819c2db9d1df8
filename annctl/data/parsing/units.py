"""Infers and validates a number column's unit: one currency, and either 45% or 0.45."""

import numpy as np
import pyarrow as pa

from annctl.data.arrow_types import to_string_array
from annctl.data.column_format import ColumnFormat
from annctl.data.parsing.durations import SECONDS_UNIT, infer_duration_unit
from annctl.data.parsing.numbers import NumberParser
from annctl.data.table import SMALL_TABLE_ROW_COUNT, Table
from annctl.errors import format_quoted_list, quote_value

PERCENT = "%"
_FRACTION_UNIT = "fraction"  # The unit of values in [-1, 1], for which 45% may mean 0.45.
_MAX_MAGNITUDE_RATIO = 3  # Plausible ratio of an inference value to the reference magnitude.


def infer_unit(parser: NumberParser) -> str:
    """Returns the unit of a training column, or an empty string if it has none."""
    if pa.types.is_duration(parser.cells.type):
        return SECONDS_UNIT
    if parser.unit_masks:
        return max(parser.unit_masks, key=lambda unit: parser.unit_masks[unit].sum())
    if parser.plain_values is None:
        return infer_duration_unit(to_string_array(parser.cells), accept_times_of_day=True) or ""
    exceeds_one = (np.abs(parser.plain_values[:100]) > 1).any() or (
        np.abs(parser.plain_values) > 1
    ).any()
    return "" if exceeds_one else _FRACTION_UNIT


def compute_reference_magnitude(values: np.ndarray) -> float | None:
    """Returns the 95th percentile of a sample of non-zero magnitudes, to 2 significant digits."""
    magnitudes = np.abs(values[:: 1 + len(values) // SMALL_TABLE_ROW_COUNT])
    magnitudes = magnitudes[magnitudes > 0]
    return float(f"{np.quantile(magnitudes, 0.95):.2g}") if len(magnitudes) else None


def validate_units(
    table: Table,
    column_name: str,
    unit_masks: dict[str, np.ndarray],
    column_format: ColumnFormat,
    values: np.ndarray,
) -> None:
    """Rejects cells that are not in the column's unit.

    Args:
        table: The source table.
        column_name: The column's name in `table`.
        unit_masks: A row mask for each currency or `%` in the column.
        column_format: The column's format, with its unit and reference magnitude.
        values: The parsed values.
    """
    expected_unit = column_format.unit
    if expected_unit in ("", _FRACTION_UNIT, None):
        if PERCENT in unit_masks:
            _validate_percentages(
                table, column_name, np.where(unit_masks[PERCENT], values, 0), column_format
            )
        expected_unit = next(iter(unit_masks), "")
    if unexpected_units := [unit for unit in unit_masks if unit != expected_unit]:
        all_units = format_quoted_list([expected_unit, *unexpected_units])
        problem = f"is not in {quote_value(expected_unit)}: {all_units} are different units."
        hint = "Convert the column to one unit."
        if not table.options.is_inference:
            hint += " Or split it into a value and a unit column, or list it as 'drop'."
        raise table.make_cells_error(
            column_name, np.flatnonzero(unit_masks[unexpected_units[0]]), problem, hint
        )
    if column_format.unit == PERCENT:
        _validate_unitless_values(
            table, column_name, np.where(unit_masks.get(PERCENT, False), 0, values), column_format
        )


def _validate_percentages(
    table: Table, name: str, percentages: np.ndarray, column_format: ColumnFormat
) -> None:
    """Rejects percentages in a column trained without `%`, where 45% may have been 45 or 0.45."""
    magnitudes = np.abs(percentages)
    reference = 1 if column_format.unit == _FRACTION_UNIT else column_format.reference_magnitude
    if reference is None:
        return
    is_ambiguous = magnitudes > (_MAX_MAGNITUDE_RATIO * reference if reference > 1 else 0)
    if _exceeds_ambiguity_limit(table, is_ambiguous, magnitudes):
        problem = f"is a percentage, but training had plain numbers up to about {reference:g}."
        hint = "Write it without the sign, as training had it: 45% may be 0.45."
        if table.separator is None and not table.options.has_independent_rows:
            hint += " In a workbook, give the cells the format General."
        raise table.make_cell_error(name, int(is_ambiguous.argmax()), problem, hint)


def _validate_unitless_values(
    table: Table, name: str, unitless_values: np.ndarray, column_format: ColumnFormat
) -> None:
    """Rejects likely fractions in a percentage column: 45 is 45%, but 0.45 may be 45% or 0.45%."""
    magnitudes = np.abs(unitless_values)
    reference = column_format.reference_magnitude or 100
    max_fraction = min(_MAX_MAGNITUDE_RATIO * reference, max(100, 1.5 * reference)) / 100
    is_ambiguous = (magnitudes > 0) & (magnitudes <= max_fraction)
    if _exceeds_ambiguity_limit(table, is_ambiguous, magnitudes):
        row_index = int(is_ambiguous.argmax())
        source = "training's cells had" if table.options.is_inference else "other cells have"
        problem = f"may be a fraction or a percentage, as {source} a '%'."
        magnitude = magnitudes[row_index]
        hint = f"Give every cell the sign, as in {100 * magnitude:g}% or {magnitude:g}%."
        raise table.make_cell_error(name, row_index, problem, hint)


def _exceeds_ambiguity_limit(
    table: Table, is_ambiguous: np.ndarray, magnitudes: np.ndarray
) -> bool:
    """Returns whether too many rows are ambiguous to be the tail of the training distribution."""
    if table.options.has_independent_rows:
        return bool(is_ambiguous.any())
    return bool(2 * is_ambiguous.sum() > (magnitudes > 0).sum())
