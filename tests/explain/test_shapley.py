"""Sampled Shapley values against the exact definition, and synthetic background data."""

from itertools import combinations
from math import comb

import numpy as np
import pytest

from annctl.explain.shapley import MaskedModel, compute_shapley_values
from annctl.features.summary import ColumnSummary


def compute_exact_shapley_values(model, row, background):
    feature_count = len(row)
    subsets = [
        coalition
        for size in range(feature_count + 1)
        for coalition in combinations(range(feature_count), size)
    ]
    coalition_values = {
        coalition: model(np.where(np.isin(range(feature_count), coalition), row, background)).mean()
        for coalition in subsets
    }
    values = np.zeros(feature_count)
    for subset in subsets:
        for feature in set(range(feature_count)) - set(subset):
            gain = coalition_values[tuple(sorted([*subset, feature]))] - coalition_values[subset]
            values[feature] += gain / (feature_count * comb(feature_count - 1, len(subset)))
    return values


def make_masked_model(model, row, background, batch_sizes):
    def evaluate_coalitions(background_indices, mask):
        batch_sizes.append(len(mask))
        return model(np.where(mask, row, background[background_indices]))[:, None]

    return MaskedModel(
        evaluate_coalitions, model(background)[:, None], model(row[None]), background != row, 500
    )


def make_network(feature_count, rng):
    """Returns a model with strong feature interactions that ignores its last feature."""
    hidden_weights = rng.normal(size=(feature_count - 1, 16))
    output_weights = rng.normal(size=16)
    return lambda rows: (
        1 / (1 + np.exp(-np.tanh(rows[:, :-1] @ hidden_weights / 2) @ output_weights))
    )


@pytest.mark.parametrize("feature_count", [2, 3, 5, 8, 12])
@pytest.mark.parametrize("background_size", [1, 40])
def test_values_are_near_exact_additive_and_zero_for_unused_feature(feature_count, background_size):
    rng = np.random.default_rng(feature_count)
    model = make_network(feature_count, rng)
    for _ in range(3):
        row, *background = rng.integers(-2, 3, (1 + background_size, feature_count)).astype(float)
        background = np.array(background)
        values = compute_shapley_values(
            make_masked_model(model, row, background, []), np.inf
        ).values[:, 0]
        exact = compute_exact_shapley_values(model, row, background)
        assert np.abs(values - exact).max() <= 0.05 * np.abs(exact).max() + 1e-12
        assert values.sum() == pytest.approx(model(row[None])[0] - model(background).mean())
        assert abs(values[-1]) < 1e-12


def test_budget_is_respected_and_reported_error_is_calibrated():
    rng = np.random.default_rng(0)
    model = make_network(10, rng)
    background = rng.normal(size=(30, 10))
    error_ratios = []
    for row in rng.normal(size=(12, 10)):
        batch_sizes = []
        estimate = compute_shapley_values(
            make_masked_model(model, row, background, batch_sizes), max_evaluations=2000
        )
        assert sum(batch_sizes) <= 2000
        exact = compute_exact_shapley_values(model, row, background)
        error_ratios.append(
            np.abs(estimate.values[:, 0] - exact).max() / estimate.standard_error[0]
        )
    assert 0.7 < np.mean(error_ratios) < 2.2  # as for the largest of ten normal errors


def test_pairwise_interactions_are_exact_after_one_antithetic_permutation_pair():
    rng = np.random.default_rng(0)
    batch_sizes = []
    row, *background = rng.normal(size=(33, 9))

    def predict_outputs(rows):
        return rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2]) * rows[:, 3] + rows.sum(axis=1)

    estimate = compute_shapley_values(
        make_masked_model(predict_outputs, row, np.array(background), batch_sizes),
        max_evaluations=1,
    )
    assert estimate.values[:, 0] == pytest.approx(
        compute_exact_shapley_values(predict_outputs, row, np.array(background))
    )
    assert sum(batch_sizes) == 32 * 2 * 8


@pytest.mark.parametrize(
    "sample_values",
    [
        lambda rng: rng.lognormal(size=5000),
        lambda rng: np.append(rng.normal(size=5000), 1e9),
        lambda rng: rng.exponential(size=5000) * (rng.random(5000) < 0.3),
        lambda rng: rng.poisson(2, 5000).astype(float),
        lambda rng: np.where(rng.random(5000) < 0.25, np.nan, rng.integers(2, size=5000)),
    ],
    ids=["skewed", "outlier", "mostly zero", "counts", "binary with missing values"],
)
def test_values_sampled_from_a_summary_match_the_column_distribution(sample_values):
    values = sample_values(np.random.default_rng(0))
    sampled = ColumnSummary.from_values(values).estimate_quantiles((np.arange(64) + 0.5) / 64)
    inliers = values[values < 1e8]
    assert np.nanmean(sampled) == pytest.approx(inliers.mean(), abs=0.06 * inliers.std())
    for predicate in (np.isnan, lambda value: value == 0, lambda value: value % 1 == 0):
        assert predicate(sampled).mean() == pytest.approx(predicate(values).mean(), abs=0.05)
