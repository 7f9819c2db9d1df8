"""Finds slices of the data on which a model's error is significantly higher.

Among hundreds of slices, some have a high error by chance. A max-statistic permutation test
corrects for that: a slice must score above the worst slice of nearly every permutation.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn
from annctl.explain.partial_dependence import to_json_values

SliceBound = str | float | None

MIN_SLICE_ROW_COUNT = 20  # Per slice, so that a slice reveals nothing about a single row.
_SIGNIFICANCE_LEVEL = 0.05  # Family-wise error rate, if errors are independent of all columns.
_PERMUTATION_COUNT = 199
_QUANTILE_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
_MAX_CATEGORY_COUNT = 30
_MAX_SLICE_COUNT = 4
_MIN_ERROR_RATIO = 1.2  # Of a slice's mean error to that of the other rows.
_MAX_OVERLAP_FRACTION = 0.6


@dataclass(frozen=True)
class SliceCondition:
    """Selects rows by `category`, by the range `low` to `high`, or else by a missing value."""

    column: str
    category: str | None = None
    low: SliceBound = None
    high: SliceBound = None


@dataclass(frozen=True)
class ErrorSlice:
    """A slice with a significantly higher error.

    Attributes:
        condition: Selects the slice's rows.
        row_count: Number of rows in the slice.
        mean_error: Weighted mean error in the slice.
        complement_error: Weighted mean error of the other rows.
        relative_bias: From -1, if all predictions are too low, to 1, if all are too high.
    """

    condition: SliceCondition
    row_count: int
    mean_error: float
    complement_error: float
    relative_bias: float


def find_error_slices(
    columns: Mapping[str, ParsedColumn],
    errors: np.ndarray,
    signed_errors: np.ndarray,
    sample_weights: np.ndarray,
    is_sequential: bool = False,
) -> list[ErrorSlice]:
    """Returns the most significant slices, at most one per column and with little overlap.

    Args:
        columns: The columns to slice by.
        errors: Each row's non-negative error, of shape (rows,).
        signed_errors: Like `errors`, but negative where the prediction is too low.
        sample_weights: Shape (rows,).
        is_sequential: Whether the errors of neighboring rows are correlated.
    """
    row_count = len(errors)
    # Winsorize, so that a few outliers do not dominate the statistic.
    clipped_errors = np.minimum(errors, np.quantile(errors, 0.99) or np.inf)
    centered_errors = sample_weights * (
        clipped_errors - np.average(clipped_errors, weights=sample_weights)
    )
    permuted_errors = np.stack(
        [centered_errors, *_permute_errors(centered_errors, is_sequential)],
        axis=1,
        dtype=np.float32,
    )
    null_maxima, worst_slices = np.zeros(_PERMUTATION_COUNT), []
    for name, column in columns.items():
        candidates = [
            (condition, mask)
            for condition, mask in _generate_slices(name, column)
            if _is_large_enough(mask)
        ]
        if not candidates:
            continue
        membership = np.array([mask for _, mask in candidates], np.float32)
        sizes = membership.sum(axis=1, keepdims=True)
        scores = membership @ permuted_errors / np.sqrt(sizes * (1 - sizes / row_count))
        null_maxima = np.maximum(null_maxima, scores[:, 1:].max(axis=0))
        worst_slices.append((scores[:, 0].max(), *candidates[scores[:, 0].argmax()]))
    critical_value = np.quantile(null_maxima, 1 - _SIGNIFICANCE_LEVEL, method="higher") * (1 + 1e-5)
    error_slices, is_covered = [], np.zeros(row_count, bool)
    for score, condition, mask in sorted(worst_slices, key=lambda entry: -entry[0]):
        slice_error = np.average(errors[mask], weights=sample_weights[mask])
        complement_error = np.average(errors[~mask], weights=sample_weights[~mask])
        is_new = is_covered[mask].mean() < _MAX_OVERLAP_FRACTION
        if score > critical_value and slice_error > _MIN_ERROR_RATIO * complement_error and is_new:
            relative_bias = float(
                np.average(signed_errors[mask], weights=sample_weights[mask]) / slice_error
            )
            error_slices.append(
                ErrorSlice(
                    condition,
                    int(mask.sum()),
                    float(slice_error),
                    float(complement_error),
                    relative_bias,
                )
            )
            is_covered |= mask
    return error_slices[:_MAX_SLICE_COUNT]


def _permute_errors(errors: np.ndarray, is_sequential: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    if is_sequential:  # Circular shifts preserve the autocorrelation.
        return [
            np.roll(errors, shift) for shift in rng.integers(1, len(errors), _PERMUTATION_COUNT)
        ]
    return [rng.permutation(errors) for _ in range(_PERMUTATION_COUNT)]


def _is_large_enough(mask: np.ndarray) -> bool:
    return MIN_SLICE_ROW_COUNT <= int(mask.sum()) <= len(mask) - MIN_SLICE_ROW_COUNT


def _generate_slices(
    name: str, column: ParsedColumn
) -> Iterator[tuple[SliceCondition, np.ndarray]]:
    """Yields candidate slices and their row masks.

    They are the missing values, and either the most frequent categories or the ranges below,
    above and between the quantiles.
    """
    values, is_missing = column.values, column.is_missing()
    yield SliceCondition(name), is_missing
    if isinstance(values, CategoricalArray):
        for code in np.argsort(-values.count_rows(), kind="stable")[:_MAX_CATEGORY_COUNT]:
            yield SliceCondition(name, values.names[code]), values.codes == code
        return
    distinct = np.unique(values[~is_missing])
    if len(distinct) < 2:
        return
    cut_points = np.unique(np.quantile(values[~is_missing], _QUANTILE_LEVELS, method="lower"))
    cut_points = (
        cut_points[cut_points < distinct[-1]] if cut_points[0] < distinct[-1] else distinct[-2:-1]
    )
    next_values = distinct[np.searchsorted(distinct, cut_points) + 1]
    highs = to_json_values(ParsedColumn(column.column_format, cut_points))
    lows = to_json_values(ParsedColumn(column.column_format, next_values))
    for index, cut_point in enumerate(cut_points):
        yield SliceCondition(name, high=highs[index]), values <= cut_point
        yield SliceCondition(name, low=lows[index]), values > cut_point
        if index:
            between = (values > cut_points[index - 1]) & (values <= cut_point)
            yield SliceCondition(name, low=lows[index - 1], high=highs[index]), between
