"""Fits the interval widening for missing inputs, by Mondrian conformal prediction.

Each missing pattern is applied to a sample of the validation rows, and the bounds are calibrated on
the result. Rows in which the pattern really occurs take precedence, since missingness can be
informative.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from annctl.calibration.conformal import (
    ConformalCalibrationSet,
    Residuals,
    calibrate_quantiles,
    compute_residuals,
)
from annctl.calibration.intervals import ConformalQuantiles
from annctl.calibration.temperature import compute_conformal_quantile, compute_effective_sample_size
from annctl.calibration.widening import IntervalWidening, compute_signed_root, compute_signed_square
from annctl.features.missing_patterns import MissingPattern

# From patterns and row indices to those rows with each pattern in turn.
AblationFunction = Callable[
    [Sequence[MissingPattern], np.ndarray], Iterable[ConformalCalibrationSet]
]

_MAX_CALIBRATED_PATTERNS = 24  # The others are screened on fewer rows, and assumed to be normal.
_CALIBRATION_ROW_BUDGET, _CALIBRATION_ROW_RANGE = 10_000, (500, 2000)
_SCREENING_ROW_BUDGET, _SCREENING_ROW_RANGE = 4000, (12, 100)
_MAX_RANK = 8
_MAX_JOINT_CORRECTION = 2.0
_CEILING_FACTOR = 1.5  # Some inputs can cost more than all, where the errors of all cancel.
_MIN_OBSERVED_ROWS, _MIN_ROWS_TO_CONFIRM = 20, 50
_COVERAGE_TOLERANCE = 0.02
_SIGNIFICANT_Z_SCORE = 2.0
_MARGIN_Z_SCORE = 0.5  # The outermost bounds allow for the sampling error of few held-out rows.
_MIN_COMPLETE_ROWS = 200


@dataclass(frozen=True)
class AblationData:
    """Validation rows, with the missing patterns and the function that applies them."""

    rows: ConformalCalibrationSet
    preprocessed: np.ndarray  # [rows, values], without any pixels
    patterns: list[MissingPattern]
    ablate: AblationFunction


class _Costs(NamedTuple):
    biases: np.ndarray  # [patterns]
    squares: np.ndarray  # the signed square to add to each bound, as [patterns, bounds]


def fit_bounds_with_widening(
    uncalibrated: ConformalQuantiles, data: AblationData
) -> tuple[ConformalQuantiles | None, IntervalWidening | None]:
    """Returns the quantiles of complete rows and their widening; None if rows are too few."""
    bounds = calibrate_quantiles(uncalibrated, data.rows)
    if bounds is None or "lower" not in bounds.quantile_levels or not data.patterns:
        return bounds, None
    # Patterns of one length are matched together.
    patterns = sorted(data.patterns, key=lambda pattern: (pattern.key_length, pattern.indices))
    data = replace(data, patterns=patterns)
    widening = IntervalWidening(
        [list(pattern.indices[: pattern.key_length]) for pattern in patterns],
        [list(pattern.values[: pattern.key_length]) for pattern in patterns],
    )
    matches = widening.match_patterns(data.preprocessed, np) > 0.5
    complete = _select_complete_rows(compute_residuals(bounds, data.rows), matches)
    if len(complete) < len(matches):
        bounds = calibrate_quantiles(uncalibrated, data.rows.select(complete)) or bounds
    shuffled = np.random.default_rng(0).permutation(complete)
    pattern_count = min(len(patterns), _MAX_CALIBRATED_PATTERNS)
    sample = shuffled[: np.clip(_CALIBRATION_ROW_BUDGET // pattern_count, *_CALIBRATION_ROW_RANGE)]
    costs, changes = _measure_ablations(bounds, data, matches, sample)
    # A network can be undefined for a missing input, as a masked mean is for an empty text. Such a
    # row gets an error in place of a prediction, so there is no interval to widen.
    is_defined = np.isfinite(changes).all(axis=1)
    if not is_defined.all():
        defined_patterns = list(compress(patterns, is_defined))
        return fit_bounds_with_widening(uncalibrated, replace(data, patterns=defined_patterns))
    widening = _set_costs(_set_covariance(widening, changes), costs, bounds)
    joint_squares, correction = _measure_joint_ablation(bounds, data, widening, sample)
    widening = _set_costs(widening, costs, bounds, joint_squares, correction)
    residuals = compute_residuals(bounds, data.rows)
    costs = _correct_on_observed_rows(widening, residuals, matches, complete)
    return bounds, _set_costs(widening, costs, bounds, joint_squares, correction)


def _select_complete_rows(residuals: Residuals, matches: np.ndarray) -> np.ndarray:
    """Returns the indices of rows with no pattern whose errors would widen every interval."""
    is_complete = np.ones(len(matches), bool)
    for mask in matches.T[matches.sum(axis=0) >= _MIN_OBSERVED_ROWS]:
        signs = _test_calibration(residuals.select(mask))
        if signs[0] > 0 or signs[-1] < 0:
            is_complete &= ~mask
    has_enough = is_complete.sum() >= min(_MIN_COMPLETE_ROWS, len(matches) / 2)
    return np.flatnonzero(is_complete) if has_enough else np.arange(len(matches))


def _measure_ablations(
    bounds: ConformalQuantiles, data: AblationData, matches: np.ndarray, sample: np.ndarray
) -> tuple[_Costs, np.ndarray]:
    """Returns the costs, and the (patterns, rows) changes in the sampled rows' predictions."""

    def compute_changes(ablated: ConformalCalibrationSet, indices: np.ndarray) -> np.ndarray:
        before = bounds.target_transform.transform(data.rows.mean[indices, 0], np)
        after = ablated.mean[:, 0] + data.rows.y_true[indices] - ablated.y_true  # with any trend
        return bounds.target_transform.transform(after, np) - before

    pattern_count, changes = len(data.patterns), []
    selected = np.arange(pattern_count)
    costs = _Costs(np.zeros(pattern_count), np.zeros((pattern_count, len(bounds.quantile_levels))))
    if is_screened := pattern_count > _MAX_CALIBRATED_PATTERNS:
        indices = sample[: np.clip(_SCREENING_ROW_BUDGET // pattern_count, *_SCREENING_ROW_RANGE)]
        changes = [compute_changes(rows, indices) for rows in data.ablate(data.patterns, indices)]
        squares = np.outer(np.var(changes, axis=1), compute_signed_square(_get_z_scores(bounds)))
        costs = _Costs(-np.mean(changes, axis=1), squares)
        selected = np.argsort(-np.mean(np.square(changes), axis=1))[:_MAX_CALIBRATED_PATTERNS]
    original = compute_residuals(bounds, data.rows.select(sample))
    patterns = [data.patterns[index] for index in selected]
    for index, pattern, rows in zip(selected, patterns, data.ablate(patterns, sample), strict=True):
        if not is_screened:
            changes.append(compute_changes(rows, sample))
        if (is_changed := ~matches[sample, index]).any():
            ablated = compute_residuals(bounds, rows).select(is_changed)
            categories = data.preprocessed[sample[is_changed], pattern.indices[0]]
            costs.biases[index], costs.squares[index] = _calibrate_pattern(
                pattern, original.select(is_changed), ablated, categories
            )
    return costs, np.array(changes)


def _measure_joint_ablation(
    bounds: ConformalQuantiles, data: AblationData, widening: IntervalWidening, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Removes every input at once.

    Returns:
        For each bound, the square that this adds, and the factor by which `widening` falls short.
    """
    by_column = {pattern.indices: index for index, pattern in enumerate(data.patterns)}
    combined = MissingPattern.combine(data.patterns[index] for index in by_column.values())
    [ablated] = data.ablate([combined], sample)
    after, before = (
        compute_residuals(bounds, variant) for variant in (ablated, data.rows.select(sample))
    )
    matches = np.isin(np.arange(len(data.patterns)), list(by_column.values()))[None]
    [bias] = matches @ np.array(widening.biases)
    measured = np.abs(_calibrate_squares(after, bias) - _calibrate_squares(before))
    [expected] = (
        widening.widen(matches, np.zeros((1, len(bounds.quantile_levels))), np) - bias
    ) ** 2
    return measured, np.clip(measured / np.maximum(expected, 1e-30), 1, _MAX_JOINT_CORRECTION)


def _calibrate_pattern(
    pattern: MissingPattern, original: Residuals, ablated: Residuals, categories: np.ndarray
) -> tuple[float, np.ndarray]:
    """Returns the bias and the signed square to add to each bound; 0 for an ignored input."""
    bias = _compute_bias(ablated) - _compute_bias(original)

    def compute_difference(sample_weight: np.ndarray) -> np.ndarray:
        after, before = (
            replace(variant, sample_weight=sample_weight) for variant in (ablated, original)
        )
        return _calibrate_squares(after, bias) - _calibrate_squares(before)

    squares = compute_difference(original.sample_weight)
    if pattern.category_count < 2:
        return bias, squares
    # A new category is one more draw from the categories, however few rows some of them have.
    _, codes, counts = np.unique(categories, return_inverse=True, return_counts=True)
    balanced = compute_difference(
        original.sample_weight / np.maximum(counts[codes], _MIN_OBSERVED_ROWS)
    )
    # Such a draw varies more about the mean of k others than those do, by (k + 1) / (k - 1).
    inflation = (pattern.category_count + 1) / (pattern.category_count - 1)
    return bias, inflation * np.where(np.abs(balanced) > np.abs(squares), balanced, squares)


def _correct_on_observed_rows(
    widening: IntervalWidening, residuals: Residuals, matches: np.ndarray, complete: np.ndarray
) -> _Costs:
    """Returns the costs, refitted wherever rows that really have a pattern contradict them."""
    biases = np.array(widening.biases)
    offsets = np.array(widening.offsets)
    widened = replace(residuals, bounds=widening.widen(matches, residuals.bounds, np))
    recalibrated = []
    for index in np.flatnonzero(matches.sum(axis=0) >= _MIN_OBSERVED_ROWS):
        observed = residuals.select(matches[:, index])
        if (
            compute_effective_sample_size(observed.sample_weight) >= _MIN_ROWS_TO_CONFIRM
            and _compute_excess_coverage(observed) >= -_COVERAGE_TOLERANCE
            and not _test_calibration(observed).any()
        ):
            biases[index], offsets[index] = 0, 0
        elif _is_contradicted(widened.select(matches[:, index])):
            biases[index] = _compute_bias(observed) - _compute_bias(residuals.select(complete))
            offsets[index] = compute_signed_root(_calibrate_squares(observed, biases[index]))
            recalibrated.append(index)
    # Jointly missing columns have each measured their joint cost, which they now share.
    sizes = np.abs(biases) + np.abs(offsets).mean(axis=1)
    total_sizes = matches @ sizes
    for index in recalibrated:
        fraction = sizes[index] / max(total_sizes[matches[:, index]].mean(), 1e-30)
        biases[index], offsets[index] = fraction * biases[index], fraction * offsets[index]
    return _Costs(biases, compute_signed_square(offsets))


def _compute_bias(residuals: Residuals) -> float:
    """Returns the mean distance of the targets from the center of their bounds."""
    distances = residuals.targets - residuals.bounds.mean(axis=1)
    return float(np.average(distances, weights=residuals.sample_weight))


def _is_contradicted(residuals: Residuals) -> bool:
    """Whether the coverage, or the level of any one bound, differs significantly from nominal."""
    expected = residuals.levels[-1] - residuals.levels[0]
    standard_error = (
        expected * (1 - expected) / compute_effective_sample_size(residuals.sample_weight)
    ) ** 0.5
    z_score = _compute_excess_coverage(residuals) / standard_error
    return abs(z_score) > _SIGNIFICANT_Z_SCORE or bool(_test_calibration(residuals).any())


def _calibrate_squares(residuals: Residuals, bias: float = 0.0) -> np.ndarray:
    """Returns the signed square to add to each bound so that it reaches its quantile level."""
    scores = compute_signed_square(residuals.targets - bias)[:, None] - compute_signed_square(
        residuals.bounds
    )
    squares, levels = [], np.array(residuals.levels)
    margin = _MARGIN_Z_SCORE * _compute_standard_errors(residuals)[0]
    levels[[0, -1]] = np.clip([levels[0] - margin, levels[-1] + margin], 0, 1)
    for bound_scores, level in zip(scores.T, levels, strict=True):
        sign = 1 if level >= 0.5 else -1
        quantile = compute_conformal_quantile(
            sign * bound_scores, residuals.sample_weight, max(level, 1 - level)
        )
        squares.append(sign * (np.max(sign * bound_scores) if quantile is None else quantile))
    return np.array(squares)


def _test_calibration(residuals: Residuals) -> np.ndarray:
    """Returns 1 or -1 per bound if significantly too many or few targets lie below it, else 0."""
    levels = np.array(residuals.levels)
    is_below = residuals.targets[:, None] < residuals.bounds
    errors = np.average(is_below, axis=0, weights=residuals.sample_weight) - levels
    thresholds = _SIGNIFICANT_Z_SCORE * _compute_standard_errors(residuals)
    return np.sign(errors) * (np.abs(errors) > thresholds)


def _compute_standard_errors(residuals: Residuals) -> np.ndarray:
    """Returns the standard error of the fraction of targets below each bound."""
    levels = np.array(residuals.levels)
    return np.sqrt(levels * (1 - levels) / compute_effective_sample_size(residuals.sample_weight))


def _compute_excess_coverage(residuals: Residuals) -> float:
    """Returns the coverage of the outermost bounds minus their nominal coverage."""
    lower, upper = residuals.bounds[:, 0], residuals.bounds[:, -1]
    is_inside = (lower <= residuals.targets) & (residuals.targets <= upper)
    coverage = np.average(is_inside, weights=residuals.sample_weight)
    return float(coverage - (residuals.levels[-1] - residuals.levels[0]))


def _set_covariance(widening: IntervalWidening, changes: np.ndarray) -> IntervalWidening:
    """`changes` holds each pattern's change of some rows' predictions, as [patterns, rows]."""
    changes = changes - changes.mean(axis=1, keepdims=True)
    vectors, singular_values, _ = np.linalg.svd(changes / changes.shape[1] ** 0.5, False)
    loadings = (vectors * singular_values)[:, :_MAX_RANK]
    variances = np.mean(changes**2, axis=1)
    return replace(widening, variances=variances.tolist(), loadings=loadings.tolist())


def _set_costs(
    widening: IntervalWidening,
    costs: _Costs,
    bounds: ConformalQuantiles,
    joint_squares: np.ndarray | float = 1e30,
    correction: np.ndarray | float = 1.0,
) -> IntervalWidening:
    """Stores `costs`. An interval is never narrowed.

    `joint_squares` and `correction` are the results of `_measure_joint_ablation`.
    """
    sides = np.array([{"lower": -1, "upper": 1}.get(name, 0) for name in bounds.quantile_levels])
    squares = np.where(costs.squares * sides < 0, 0, costs.squares)
    # A sum of errors is nearer to normal than each, so its tails may be wider than theirs.
    normal_squares = np.outer(widening.variances, _get_z_scores(bounds) ** 2)
    max_squares = correction * np.maximum(np.abs(squares), normal_squares * (squares != 0))
    ceilings = _CEILING_FACTOR * np.maximum(joint_squares, np.abs(squares).max(axis=0))
    return replace(
        widening,
        biases=costs.biases.tolist(),
        offsets=compute_signed_root(squares).tolist(),
        max_squares=max_squares.tolist(),
        ceilings=ceilings.tolist(),
    )


def _get_z_scores(bounds: ConformalQuantiles) -> np.ndarray:
    return np.array([NormalDist().inv_cdf(level) for level in bounds.quantile_levels.values()])
