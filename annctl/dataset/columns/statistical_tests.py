"""Cross-validated tests of whether one column predicts a target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_PRIOR_ROW_COUNT = 5  # shrinks the target mean of a rare value towards the overall mean
_COARSE_BIN_COUNT = 8
_KNOT_COUNTS = (2, 8, 32)
_MAX_ONE_HOT_WIDTH = 256
_MAX_DESIGN_WIDTH = 600
_RIDGE_PENALTY = 0.1
_MIN_PROXY_R2 = 0.7
# An overfitted model has a negative gain out of fold, so these z-scores are conservative.
_MIN_Z_SCORE = 2.0
_MIN_GAIN = 1e-3


class ErrorReduction(NamedTuple):
    """A reduction of the out-of-fold squared error."""

    r2: float  # As a fraction of the target's variance.
    is_significant: bool


class EncodingGains(NamedTuple):
    """The gains of three predictors of the target from one column alone."""

    by_value: ErrorReduction  # The target mean of the rows with the same value.
    # The target mean of the next smaller and the next larger value.
    by_neighbors: ErrorReduction
    by_range: ErrorReduction  # The target mean of the value's quantile bin.
    seen_fraction: float  # Held-out rows whose value also occurs in the other folds.


@dataclass(frozen=True)
class CrossValidation:
    """A target and its folds."""

    y: np.ndarray  # Shape (rows, outputs), centered.
    held_out_masks: list[np.ndarray]  # One mask of shape (rows,) per fold.
    # Shape (rows,), from 0. Rows of one group are not independent.
    group_ids: np.ndarray

    def compare_encodings(self, values: np.ndarray) -> EncodingGains:
        """Scores `values`, of shape (rows,) and without NaN, as a category and as a number."""
        distinct_values, codes = np.unique(values, return_inverse=True)
        row_counts = np.bincount(codes)
        bins = ((np.cumsum(row_counts) - row_counts) * _COARSE_BIN_COUNT // len(codes))[codes]
        errors = np.zeros((4, len(codes)))
        is_seen = np.zeros(len(codes), bool)
        for is_held_out in self.held_out_masks:
            y, held_out_codes = self.y - self.y[~is_held_out].mean(axis=0), codes[is_held_out]
            totals = _sum_by_code(y[~is_held_out], codes[~is_held_out], len(distinct_values))
            seen_codes = np.flatnonzero(totals[:, -1])
            padded = np.pad(totals[seen_codes], ((1, 1), (0, 0)))
            below = padded[np.searchsorted(seen_codes, held_out_codes, "left")]
            above = padded[np.searchsorted(seen_codes, held_out_codes, "right") + 1]
            bin_totals = _sum_by_code(y[~is_held_out], bins[~is_held_out], _COARSE_BIN_COUNT)
            errors[0, is_held_out] = np.square(y[is_held_out]).sum(axis=1)
            for index, sums in enumerate(
                (totals[held_out_codes], below + above, bin_totals[bins[is_held_out]]), 1
            ):
                y_pred = sums[:, :-1] / (sums[:, -1:] + _PRIOR_ROW_COUNT)
                errors[index, is_held_out] = np.square(y[is_held_out] - y_pred).sum(axis=1)
            is_seen[is_held_out] = totals[held_out_codes, -1] > 0
        by_value, by_neighbors, by_range = (
            self._measure_gain(errors[0], candidate) for candidate in errors[1:]
        )
        seen_fraction = is_seen.sum() / sum(mask.sum() for mask in self.held_out_masks)
        return EncodingGains(by_value, by_neighbors, by_range, float(seen_fraction))

    def improves_additive_model(
        self, values: np.ndarray, other_columns: Iterable[np.ndarray]
    ) -> bool:
        """Returns whether a numeric column lowers the error of a spline regression on the others.

        The row index of a file that is sorted by another column predicts the target, but fails this
        test.

        Args:
            values: The column, of shape (rows,).
            other_columns: Each of shape (rows,); floats for a number, integer codes for a category.
        """
        position = _standardize(_compute_ranks(values))[:, None]
        scored_bases, has_proxy = [], False
        for other_values in other_columns:
            basis = _expand_column(other_values, _KNOT_COUNTS[1])
            position_r2 = _compute_r2(basis, position)
            if position_r2 > 1 - _MIN_GAIN:  # `values` only repeats this column's order.
                return False
            if position_r2 > _MIN_PROXY_R2:  # It gets the resolution that `values` will get.
                basis, has_proxy = _expand_column(other_values, _KNOT_COUNTS[-1]), True
            scored_bases.append((position_r2 + _compute_r2(basis, self.y), basis))
        design = np.ones((len(values), 1))
        for _, basis in sorted(scored_bases, key=lambda pair: -pair[0]):
            width = design.shape[1] + basis.shape[1]
            if design.shape[1] == 1 or width <= min(_MAX_DESIGN_WIDTH, len(values) / 4):
                design = np.hstack([design, basis])
        extensions = [_expand_column(values, knot_count) for knot_count in _KNOT_COUNTS]
        if not has_proxy:  # A proxy's own interactions would be credited to `values`.
            extensions.append(design * position)
        reference_errors = self._compute_ridge_errors(design)
        candidates = (
            self._compute_ridge_errors(np.hstack([design, extension])) for extension in extensions
        )
        return any(
            self._measure_gain(reference_errors, errors).is_significant for errors in candidates
        )

    def _compute_ridge_errors(self, design: np.ndarray) -> np.ndarray:
        """Returns each row's out-of-fold squared error under ridge regression on `design`."""
        gram = design.T @ design + _RIDGE_PENALTY * np.eye(design.shape[1])
        moments, errors = design.T @ self.y, np.zeros(len(design))
        for is_held_out in self.held_out_masks:
            x, y = design[is_held_out], self.y[is_held_out]
            coefficients = np.linalg.solve(gram - x.T @ x, moments - x.T @ y)
            errors[is_held_out] = np.square(y - x @ coefficients).sum(axis=1)
        return errors

    def _measure_gain(self, reference_errors: np.ndarray, errors: np.ndarray) -> ErrorReduction:
        """Runs a paired z-test on two arrays of squared errors, with one observation per group."""
        is_scored = np.logical_or.reduce(self.held_out_masks)
        group_ids = self.group_ids[is_scored]
        differences = np.bincount(group_ids, (reference_errors - errors)[is_scored])
        differences = differences[np.bincount(group_ids) > 0]
        r2 = differences.sum() / max(np.square(self.y[is_scored]).sum(), 1e-12)
        standard_error = differences.std() / np.sqrt(len(differences))
        is_significant = r2 > _MIN_GAIN and differences.mean() > _MIN_Z_SCORE * standard_error
        return ErrorReduction(float(r2), bool(is_significant))


def is_sorted_by_class(labels: np.ndarray) -> bool:
    """Returns whether `labels`, of shape (rows,), form a few long runs, as after sorting."""
    fractions = np.unique(labels, return_counts=True)[1] / len(labels)
    expected_change_count = len(labels) * (1 - fractions @ fractions)
    return bool(np.count_nonzero(np.diff(labels)) < len(fractions) + 0.1 * expected_change_count)


def is_sorted_by_value(positions: np.ndarray, y: np.ndarray) -> bool:
    """Whether `y` looks like order statistics, rather than a function of `positions` plus noise.

    Both are monotonic, but their increments differ. Those of order statistics are independent and
    about exponential. A smooth function has nearly equal successive increments, and additive noise
    gives them a lag-1 autocorrelation of -0.5.

    Args:
        positions: `[rows]`, strictly ascending.
        y: The numeric target of each position, `[rows]`.
    """
    slopes = np.diff(y) / np.diff(positions)
    reversal_fraction = min((slopes < 0).mean(), (slopes > 0).mean())
    if reversal_fraction > 0.15:  # A file may be sorted within each of several blocks.
        return False
    sums = np.abs(slopes[1:]) + np.abs(slopes[:-1])
    # Two independent exponential variables have a median relative difference of 0.5.
    differences = np.divide(np.abs(np.diff(slopes)), sums, np.ones_like(sums), where=sums > 0)
    ranks = _standardize(_compute_ranks(slopes))
    has_additive_noise = reversal_fraction > 0 and np.mean(ranks[1:] * ranks[:-1]) < -0.3
    return bool(np.median(differences) > 0.25 and not has_additive_noise)


def _sum_by_code(y: np.ndarray, codes: np.ndarray, code_count: int) -> np.ndarray:
    """Returns shape (code_count, outputs + 1): the sum of each output, then the row count."""
    return np.column_stack([np.bincount(codes, weights, code_count) for weights in (*y.T, None)])


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Returns average ranks, scaled to the range from 0 to 1."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[codes] / len(values)


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0)


def _expand_column(values: np.ndarray, knot_count: int) -> np.ndarray:
    """Returns shape (rows, width): one-hot codes, or a number and a spline basis of its ranks."""
    if values.dtype.kind == "i":
        codes, counts = np.unique(values, return_counts=True)
        return (values[:, None] == codes[np.argsort(-counts)[:_MAX_ONE_HOT_WIDTH]]).astype(float)
    is_missing = np.isnan(values)
    if is_missing.all():
        return np.zeros((len(values), 1))
    values = np.where(is_missing, np.nanmedian(values), values)
    ranks = _compute_ranks(values)
    knots = np.unique(np.quantile(ranks, np.linspace(0, 1, knot_count), method="nearest"))
    basis = [np.interp(ranks, knots, unit_vector) for unit_vector in np.eye(len(knots))]
    scaled = _standardize(values / (np.abs(values).max() or 1.0))
    return np.column_stack([*basis, scaled, *([is_missing] if is_missing.any() else [])])


def _compute_r2(design: np.ndarray, y: np.ndarray) -> float:
    """Returns the adjusted R² of a least-squares fit to a centered `y`."""
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    correction = len(y) / max(len(y) - design.shape[1], 1)
    return float(1 - correction * np.square(residuals).sum() / max(np.square(y).sum(), 1e-12))
