"""Shapley values of one row against background rows, by antithetic permutation sampling.

A permutation replaces a background row's features with the explained row's, one at a time, and
attributes each change of the output to the feature replaced. Contributions therefore sum to the
total change, and a feature without effect gets zero. Each background row gets its own permutation
and the reverse of it. Such a pair is exact for pairwise interactions, and the remaining error
averages out over the background. Later rounds sample only the features that have not converged.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

TOLERANCE = 0.0125  # Target standard error, as a fraction of the largest absolute value.
_MIN_PERMUTATION_COUNT = 32  # Required for a usable estimate of the standard error.
_MAX_ROUND_GROWTH = 8  # Limits the growth of a feature's round count between convergence checks.
_MAX_EXACT_FEATURE_COUNT = 16
# With three-way interactions, the variance of an antithetic pair's mean is this fraction of the
# pair's squared difference. Pairwise interactions are more common, and add to the difference only.
_VARIANCE_PER_SQUARED_DIFFERENCE = 1 / 12


@dataclass(frozen=True)
class MaskedModel:
    """A model evaluated on coalitions: background rows with some features of the explained row.

    Attributes:
        evaluate_coalitions: Maps background indices of shape (n,) and a mask of shape
            (n, features), True where the explained row's value is used, to shape (n, outputs).
        background_outputs: Shape (background_rows, outputs).
        row_output: Output for the explained row, of shape (outputs,).
        is_different: Shape (background_rows, features). False where the background row equals the
            explained row, so that replacing the feature has no effect.
        batch_size: Maximum number of coalitions per call, which bounds memory.
    """

    evaluate_coalitions: Callable[[np.ndarray, np.ndarray], np.ndarray]
    background_outputs: np.ndarray
    row_output: np.ndarray
    is_different: np.ndarray
    batch_size: int


@dataclass(frozen=True)
class ShapleyValues:
    """Estimated Shapley values.

    Attributes:
        values: Shape (features, outputs).
        standard_error: The maximum over the features, of shape (outputs,).
    """

    values: np.ndarray
    standard_error: np.ndarray


def compute_shapley_values(
    model: MaskedModel, max_evaluations: float, tolerance: float = TOLERANCE
) -> ShapleyValues:
    """Samples permutations until convergence, or enumerates all coalitions if that is cheaper.

    The result is deterministic.

    Args:
        model: The model and rows to explain.
        max_evaluations: Budget of coalitions. At least one round runs, whatever the budget.
        tolerance: Target standard error, as a fraction of the largest absolute value.
    """
    feature_counts = model.is_different.sum(axis=1)
    rng = np.random.default_rng(0)
    round_cost = max(1, 2 * int(np.maximum(feature_counts - 1, 0).sum()))
    exact_cost = math.inf
    if feature_counts.max() <= _MAX_EXACT_FEATURE_COUNT:
        exact_cost = int(np.maximum(2**feature_counts - 2, 0).sum())
    min_round_count = math.ceil(_MIN_PERMUTATION_COUNT / len(feature_counts))
    initial_round_count = int(np.clip(max_evaluations / round_cost, 1, min_round_count))
    accumulator, spent_cost = _ContributionAccumulator(model), 0.0
    required_rounds = np.full(model.is_different.shape[1], initial_round_count)
    while (missing_rounds := required_rounds - accumulator.round_counts).any():
        is_active = missing_rounds > np.arange(missing_rounds.max())[:, None]
        # A coalition is evaluated if the feature added before it or after it is active.
        cumulative_costs = np.cumsum(round_cost * (1 - (1 - is_active.mean(axis=1)) ** 2))
        if exact_cost <= min(cumulative_costs[-1], max_evaluations):
            return ShapleyValues(_compute_exact_values(model), np.zeros(len(model.row_output)))
        affordable_count = initial_round_count
        if spent_cost:
            affordable_count = int(
                np.count_nonzero(spent_cost + cumulative_costs <= max_evaluations)
            )
        if not affordable_count:
            break
        spent_cost += cumulative_costs[affordable_count - 1]
        forward, backward = _sample_antithetic_permutations(
            model, is_active[:affordable_count], rng
        )
        accumulator.add_rounds(forward, backward, is_active[:affordable_count])
        allowed_error = np.maximum(tolerance * np.abs(accumulator.values).max(axis=0), 1e-30)
        variance_ratio = np.nan_to_num(accumulator.variances / allowed_error**2).max(axis=1)
        # A variance estimated from few rounds is noisy, so growth is capped until the next check.
        growth = np.clip(
            variance_ratio, 1, np.where(accumulator.round_counts > 1, _MAX_ROUND_GROWTH, 2)
        )
        required_rounds = np.ceil(accumulator.round_counts * growth).astype(int)
    return ShapleyValues(accumulator.values, np.sqrt(accumulator.variances.max(axis=0)))


class _ContributionAccumulator:
    """Running sums of the contributions. A round is one antithetic pair per background row."""

    def __init__(self, model: MaskedModel) -> None:
        self.round_counts = np.zeros(model.is_different.shape[1], int)  # Per feature.
        self._expected_total = model.row_output - model.background_outputs.mean(axis=0)
        shape = (*model.is_different.shape, len(model.row_output))
        self._sums, self._squared_sums, self._squared_differences = np.zeros((3, *shape))

    def add_rounds(self, forward: np.ndarray, backward: np.ndarray, is_active: np.ndarray) -> None:
        """Accumulates the result of `_sample_antithetic_permutations`."""
        self.round_counts += is_active.sum(axis=0)
        self._sums += ((forward + backward) / 2).sum(axis=0)
        self._squared_sums += (((forward + backward) / 2) ** 2).sum(axis=0)
        self._squared_differences += ((forward - backward) ** 2).sum(axis=0)

    @property
    def variances(self) -> np.ndarray:
        """Variance of each mean contribution, of shape (features, outputs)."""
        round_counts = self.round_counts[:, None]
        squared_deviations = np.maximum(self._squared_sums - self._sums**2 / round_counts, 0).sum(
            axis=0
        )
        single_round_estimate = _VARIANCE_PER_SQUARED_DIFFERENCE * self._squared_differences.sum(
            axis=0
        )
        round_variance = np.where(
            round_counts > 1,
            squared_deviations / np.maximum(round_counts - 1, 1),
            single_round_estimate,
        )
        return round_variance / round_counts / len(self._sums) ** 2

    @property
    def values(self) -> np.ndarray:
        """Mean contributions, with the residual to the total split in proportion to variance."""
        means = self._sums.mean(axis=0) / self.round_counts[:, None]
        variance = self.variances + 1e-12 * means**2
        weights = variance / np.maximum(variance.sum(axis=0), np.finfo(float).tiny)
        return means + weights * (self._expected_total - means.sum(axis=0))


def _sample_antithetic_permutations(
    model: MaskedModel, is_active: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Samples one permutation and its reverse for each round and background row.

    Args:
        model: The model and rows to explain.
        is_active: Shape (rounds, features). The contributions of inactive features are zero.
        rng: Source of the permutations.

    Returns:
        Contributions of shape (2, rounds, background_rows, features, outputs), forward first.
    """
    round_count = len(is_active)
    (background_count, feature_count) = model.is_different.shape
    is_different = np.tile(model.is_different, (round_count, 1))
    feature_counts = is_different.sum(axis=1, keepdims=True)
    ranks = _compute_ranks(rng.random(is_different.shape) + ~is_different)
    ranks = np.concatenate([ranks, np.where(is_different, feature_counts - 1 - ranks, ranks)])
    background_indices = np.tile(np.arange(background_count), 2 * round_count)
    feature_counts = np.tile(feature_counts, (2, 1))
    is_sampled = np.tile(is_different & np.repeat(is_active, background_count, axis=0), (2, 1))

    # Step k is the coalition of a permutation's first k features.
    steps = np.arange(feature_count + 1)
    is_required = np.zeros((len(ranks), feature_count + 1), bool)
    permutation, feature = np.nonzero(is_sampled)
    is_required[permutation, ranks[permutation, feature]] = True
    is_required[permutation, ranks[permutation, feature] + 1] = True
    outputs = np.tile(model.row_output, (len(ranks), len(steps), 1))
    outputs[:, 0] = model.background_outputs[background_indices]
    permutation_indices, step_indices = np.nonzero(
        is_required & (steps > 0) & (steps < feature_counts)
    )
    for start in range(0, len(step_indices), model.batch_size):
        batch = slice(start, start + model.batch_size)
        batch_permutations = permutation_indices[batch]
        batch_steps = step_indices[batch]
        coalitions = ranks[batch_permutations] < batch_steps[:, None].astype(ranks.dtype)
        outputs[batch_permutations, batch_steps] = model.evaluate_coalitions(
            background_indices[batch_permutations], coalitions
        )
    contributions = np.take_along_axis(np.diff(outputs, axis=1), ranks[..., None], axis=1)
    return (contributions * is_sampled[..., None]).reshape(
        2, round_count, background_count, feature_count, -1
    )


def _compute_exact_values(model: MaskedModel) -> np.ndarray:
    """Enumerates all coalitions. Background rows with equally many differences are batched."""
    feature_counts = model.is_different.sum(axis=1)
    ranks = _compute_ranks(~model.is_different)
    total = np.zeros((model.is_different.shape[1], len(model.row_output)))
    for feature_count in np.unique(feature_counts[feature_counts > 0]).tolist():
        background_indices = np.flatnonzero(feature_counts == feature_count)
        subsets = (np.arange(2**feature_count)[:, None] >> np.arange(feature_count + 1)) % 2 == 1
        # Features equal to the background get bit `feature_count`, which is set in no subset.
        bit_indices = np.minimum(ranks[background_indices], feature_count)
        outputs = np.tile(model.row_output, (len(background_indices), len(subsets), 1))
        outputs[:, 0] = model.background_outputs[background_indices]
        # The outputs of the empty and the full subset are already known.
        index_grid = np.indices((len(background_indices), len(subsets)))[:, :, 1:-1]
        row_indices, subset_indices = index_grid.reshape(2, -1)
        for start in range(0, len(row_indices), model.batch_size):
            batch = slice(start, start + model.batch_size)
            batch_rows = row_indices[batch]
            batch_subsets = subset_indices[batch]
            coalitions = subsets[batch_subsets[:, None], bit_indices[batch_rows]]
            outputs[batch_rows, batch_subsets] = model.evaluate_coalitions(
                background_indices[batch_rows], coalitions
            )
        contributions = np.zeros(
            (len(background_indices), feature_count + 1, len(model.row_output))
        )
        subset_counts = [math.comb(feature_count - 1, size) for size in range(feature_count)]
        shapley_weights = 1 / (feature_count * np.array(subset_counts))
        for bit in range(feature_count):
            subsets_without = np.flatnonzero(~subsets[:, bit])
            marginals = outputs[:, subsets_without + 2**bit] - outputs[:, subsets_without]
            contributions[:, bit] = (
                shapley_weights[subsets[subsets_without].sum(axis=1)] @ marginals
            )
        total += np.take_along_axis(contributions, bit_indices[..., None], axis=1).sum(axis=0)
    return total / len(feature_counts)


def _compute_ranks(keys: np.ndarray) -> np.ndarray:
    """Returns each element's rank within its row, breaking ties by index."""
    return keys.argsort(axis=1, kind="stable").argsort(axis=1).astype(np.int32)
