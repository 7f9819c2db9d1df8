"""Validates the sample weights and exposures of a table."""

from collections.abc import Iterable

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table

MISSING_WEIGHT_HINT = "Give every row a weight. A weight of 0 excludes the row."
_MAX_WEIGHT = 1e100  # Squares of weights must fit float64.
_MIN_WEIGHT = 1 / _MAX_WEIGHT


def validate_weights(
    table: Table, name: str, weights: ParsedColumn, missing_target_masks: Iterable[np.ndarray]
) -> None:
    """Raises a `CellError` for weights that are negative, out of range or missing.

    Args:
        table: The table that `weights` were parsed from.
        name: The column of `data.weight`.
        weights: The parsed column.
        missing_target_masks: One mask per target. A row that is in all of them needs no weight.
    """
    column_name = table.find_column(name) or name
    if (is_negative := weights.values < 0).any():
        hint = "A sample weight (data.weight) must be 0 or more."
        raise table.make_cells_error(
            column_name, np.flatnonzero(is_negative), "is a negative weight.", hint
        )
    is_out_of_range = (weights.values > _MAX_WEIGHT) | (
        (weights.values > 0) & (weights.values < _MIN_WEIGHT)
    )
    if is_out_of_range.any():
        problem = (
            f"is out of range for data.weight: expected 0, or {_MIN_WEIGHT:g} to {_MAX_WEIGHT:g}."
        )
        hint = "Multiply the column by a constant; sample weights are relative."
        raise table.make_cells_error(column_name, np.flatnonzero(is_out_of_range), problem, hint)
    masks = list(missing_target_masks)
    is_unlabeled = np.logical_and.reduce(masks) if masks else np.False_
    if (is_missing := weights.is_missing() & ~is_unlabeled).any():
        raise table.make_cells_error(
            column_name, np.flatnonzero(is_missing), "is not a valid weight.", MISSING_WEIGHT_HINT
        )


def validate_exposures(
    table: Table, name: str, exposures: ParsedColumn, target: ParsedColumn
) -> None:
    """Raises a `CellError` for labeled rows whose exposure is missing or negative."""
    if (is_invalid := ~(exposures.values >= 0) & ~target.is_missing()).any():
        hint = "Give every row an exposure of 0 or more. An exposure of 0 excludes the row."
        raise table.make_cells_error(
            table.find_column(name) or name,
            np.flatnonzero(is_invalid),
            "is not a valid exposure.",
            hint,
        )
