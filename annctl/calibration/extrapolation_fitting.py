"""Fits the slopes that extrapolate a regression target beyond the training range."""

from typing import NamedTuple

import numpy as np

from annctl.calibration.extrapolation import ExtrapolationOffset, LinearExtrapolation
from annctl.features.base import ModelInputSpec
from annctl.features.preprocessor import Preprocessor

_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 20_000, 1 << 23
_MAX_INPUT_COUNT = 200
_MIN_ROW_COUNT = 40
_L2_PENALTY = 0.01  # per row; correlated columns then share their slope
_OUTER_FRACTION, _HOLDOUT_FRACTION = 0.5, 0.1
_SIGNIFICANT_Z_SCORE = 2.0
_BIN_COUNT = 8
_STD_PER_SLOPE, _STD_PER_EFFECT = 0.25, 0.5
_MIN_STD_FACTOR = 0.02


class _Slope(NamedTuple):
    value: float
    standard_error: float

    @property
    def is_significant(self) -> bool:
        return abs(self.value) > _SIGNIFICANT_Z_SCORE * self.standard_error


def fit_linear_extrapolation(
    x: np.ndarray, preprocessor: Preprocessor, y_true: np.ndarray, sample_weight: np.ndarray
) -> LinearExtrapolation | None:
    """Fits a slope at both ends of each numeric input's range.

    Args:
        x: Preprocessed training rows, of shape (rows, values).
        preprocessor: Describes the columns of `x`.
        y_true: Scaled targets of shape (rows,).
        sample_weight: Weights of shape (rows,).

    Returns:
        The extrapolation; None if rows are too few or no numeric input varies.
    """
    input_specs = [spec for _, spec in preprocessor.input_specs if spec.role in ("number", "flag")]
    if len(x) < _MIN_ROW_COUNT or not any(spec.role == "number" for spec in input_specs):
        return None
    row_slice = slice(min(_MAX_ROW_COUNT, max(1000, _MAX_VALUE_COUNT // len(input_specs))))
    sample_weight = sample_weight[row_slice] / sample_weight[row_slice].mean()
    input_specs, design = _select_correlated_inputs(
        input_specs, x[row_slice], y_true[row_slice], sample_weight
    )
    effects, residual = _fit_linear_effects(design, y_true[row_slice], sample_weight)
    entries = []
    for spec, input_effect in zip(input_specs, effects.T, strict=True):
        low = float(x[:, spec.source_index].min())
        high = float(x[:, spec.source_index].max())
        if spec.role != "number" or low == high:
            continue
        values = x[row_slice, spec.source_index].astype(float)
        partial_residuals = input_effect + residual
        effect = _compute_effect_size(values, partial_residuals, sample_weight)
        for limit, width in ((low, low - high), (high, high - low)):
            slope = _fit_validated_slope((values - limit) / width, partial_residuals, sample_weight)
            std = _STD_PER_SLOPE * abs(slope) + _STD_PER_EFFECT * effect
            entries.append((spec.source_index, limit, width, slope, std))
    if not entries:
        return None
    indices, range_limits, widths, slopes, errors = map(list, zip(*entries, strict=True))
    return LinearExtrapolation(indices, range_limits, widths, slopes, errors, decays=False)


def shrink_on_validation(
    extrapolation: LinearExtrapolation,
    offset: ExtrapolationOffset,
    errors: np.ndarray,
    sample_weight: np.ndarray,
) -> LinearExtrapolation:
    """Shrinks `extrapolation` to what the validation `errors` confirm.

    It is unchanged unless enough validation rows are out of range, as under a temporal split.
    """
    shift, std = offset.shift[:, 0], offset.extrapolation_std[:, 0]
    if np.count_nonzero(std) < _MIN_ROW_COUNT:
        return extrapolation
    slope_factor = np.clip(
        sample_weight @ (shift * errors) / (sample_weight @ shift**2 + 1e-30), 0, 1
    )
    error_slope = _fit_slope(std, np.abs(errors - slope_factor * shift), sample_weight)
    std_factor = np.clip(error_slope.value + error_slope.standard_error, _MIN_STD_FACTOR, 1)
    return extrapolation.shrink(float(slope_factor), float(std_factor))


def _select_correlated_inputs(
    input_specs: list[ModelInputSpec], x: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray
) -> tuple[list[ModelInputSpec], np.ndarray]:
    """Returns the inputs most correlated with the target, and their standardized values."""
    columns = (
        x[:, spec.source_index]
        if spec.one_hot_value is None
        else x[:, spec.source_index] == spec.one_hot_value
        for spec in input_specs
    )
    design = np.array(list(columns), float).T
    design -= sample_weight @ design / len(design)
    design /= np.sqrt(sample_weight @ design**2 / len(design)) + 1e-12
    selected_indices = np.sort(
        np.argsort(-np.abs((sample_weight * y_true) @ design))[:_MAX_INPUT_COUNT]
    )
    return [input_specs[index] for index in selected_indices], design[:, selected_indices]


def _fit_linear_effects(
    design: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (rows, inputs) terms of a ridge regression, and its residuals."""
    centered = y_true - np.average(y_true, weights=sample_weight)
    weighted = design.T * sample_weight
    gram = weighted @ design + _L2_PENALTY * len(design) * np.eye(design.shape[1])
    effects = design * np.linalg.solve(gram, weighted @ centered)
    return effects, centered - effects.sum(axis=1)


def _fit_validated_slope(
    distances: np.ndarray, partial_residuals: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Returns the slope in a column's outer half if the outermost rows confirm it, else 0."""
    outer, outermost = np.quantile(distances, [1 - _OUTER_FRACTION, 1 - _HOLDOUT_FRACTION])
    is_holdout = distances >= outermost
    if not is_holdout.all():
        outer = min(outer, np.quantile(distances[~is_holdout], 0.5))
    is_fitting = (distances >= outer) & ~is_holdout
    inner_slope = _fit_slope(
        distances[is_fitting], partial_residuals[is_fitting], sample_weight[is_fitting]
    )
    if not inner_slope.is_significant:
        return 0.0
    # Extrapolate to the held-out rows from the nearest fitting rows, as for new data.
    is_near_edge = distances >= np.quantile(distances[is_fitting], 0.75)
    edge_slope = _fit_slope(
        distances[is_near_edge], partial_residuals[is_near_edge], sample_weight[is_near_edge]
    )
    if not edge_slope.is_significant or edge_slope.value * inner_slope.value <= 0:
        return 0.0
    return float(np.sign(edge_slope.value) * min(abs(edge_slope.value), 2 * abs(inner_slope.value)))


def _fit_slope(x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> _Slope:
    """Fits a weighted slope, with White's heteroscedasticity-consistent standard error."""
    if len(x) < 4 or np.ptp(x) == 0:
        return _Slope(0.0, np.inf)
    x = x - np.average(x, weights=sample_weight)
    y = y - np.average(y, weights=sample_weight)
    sum_of_squares = sample_weight @ x**2
    value = sample_weight @ (x * y) / sum_of_squares
    return _Slope(value, np.linalg.norm(sample_weight * x * (y - value * x)) / sum_of_squares)


def _compute_effect_size(
    values: np.ndarray, partial_residuals: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Returns the standard deviation of a column's binned, possibly nonlinear, effect."""
    bins = np.searchsorted(np.quantile(values, np.arange(1, _BIN_COUNT) / _BIN_COUNT), values)
    totals = np.bincount(bins, sample_weight)
    means = np.bincount(bins, sample_weight * partial_residuals) / np.maximum(totals, 1e-30)
    return float(np.sqrt(np.average(means**2, weights=totals)))
