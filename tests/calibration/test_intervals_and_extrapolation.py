"""Conformal calibration, target support and extrapolation, on synthetic network outputs."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from hypothesis import given
from hypothesis import strategies as st

from annctl.calibration.conformal import ConformalCalibrationSet, calibrate_quantiles
from annctl.calibration.extrapolation import LinearExtrapolation
from annctl.calibration.extrapolation_fitting import fit_linear_extrapolation, shrink_on_validation
from annctl.calibration.intervals import ConformalQuantiles
from annctl.calibration.support import Support
from annctl.calibration.target_transform import AsinhTransform

INTERVAL_LEVELS = {"lower": 0.05, "upper": 0.95}
TARGET_SAMPLERS = {
    "even": lambda mean, rng: mean + rng.normal(size=len(mean)),
    "skewed": lambda mean, rng: mean * rng.exponential(size=len(mean)),
    "half zeros": lambda mean, rng: (
        mean * rng.gamma(2, size=len(mean)) * (rng.random(len(mean)) < 0.5)
    ),
}


def calibrate_interval(mean, y_true):
    no_quantiles, support = np.zeros((len(mean), 0)), Support.from_values(y_true)
    calibration_set = ConformalCalibrationSet(
        mean[:, None], no_quantiles, y_true, np.ones(len(mean)), support, rounding_step=0
    )
    return calibrate_quantiles(ConformalQuantiles(INTERVAL_LEVELS), calibration_set), support


@pytest.mark.parametrize("distribution", TARGET_SAMPLERS)
def test_point_prediction_interval_has_nominal_coverage_per_quintile(distribution):
    rng = np.random.default_rng(0)
    mean, test_mean = rng.lognormal(size=4000), np.sort(rng.lognormal(size=50_000))
    bounds, support = calibrate_interval(mean, TARGET_SAMPLERS[distribution](mean, rng))
    lower, upper = support.clip(bounds.predict_quantiles(test_mean[:, None], None, np), np).T
    y_true = TARGET_SAMPLERS[distribution](test_mean, rng)
    coverage_by_quintile = ((lower <= y_true) & (y_true <= upper)).reshape(5, -1).mean(axis=1)
    assert coverage_by_quintile == pytest.approx([0.905] * 5, abs=0.03)
    if distribution == "half zeros":
        assert np.mean(lower > 0) < 0.001


def test_too_few_calibration_rows_give_no_interval():
    assert calibrate_interval(np.arange(8.0), np.arange(8.0) + 1)[0] is None


@given(seed=st.integers(0, 1000), exponent=st.floats(-6, 6))
def test_target_transform_round_trips(seed, exponent):
    values = (np.random.default_rng(seed).lognormal(0, 2, 50) - 1) * 10**exponent
    transform = AsinhTransform.from_values(values[:25])
    assert transform.inverse_transform(transform.transform(values, np), np) == pytest.approx(
        values, abs=1e-9 * 10**exponent
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.linspace(3, 9, 200), Support(0)),
        (np.linspace(0.1, 0.9, 200), Support(0)),
        (np.linspace(0, 1, 2000), Support(0)),
        (np.linspace(0, 1, 2000).round(1), Support(0)),
        (np.linspace(0.1, 1.2, 200).clip(max=1), Support(0, 1)),
        (np.linspace(10, 120, 200).clip(max=100), Support(0, 100)),
        (1 / (1 + np.exp(np.linspace(-8, 2, 200))), Support(0, 1)),
        (np.sign(np.arange(200) % 9), Support(0)),
        (np.arange(200) % 2, Support(0)),
        (np.linspace(3, 9, 20), Support()),
        (np.linspace(-0.1, 9, 200), Support()),
    ],
)
def test_support_is_inferred_only_from_sufficient_evidence(values, expected):
    assert Support.from_values(values) == expected


@pytest.mark.parametrize(
    ("target_function", "lower_slope", "upper_slope"),
    [
        (lambda x: 3 * x, -3, 3),
        (lambda x: 3 * np.minimum(x, 0.7), -3, 0),
        (lambda x: 3 * abs(x - 0.5), 3, 3),
        (lambda x: 0 * x, 0, 0),
    ],
    ids=["line", "levels off", "valley", "noise"],
)
def test_extrapolation_slope_matches_the_boundary_rows(target_function, lower_slope, upper_slope):
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    loaded_dataset = make_dataset(
        pd.DataFrame({"x": x, "y": target_function(x) + rng.normal(0, 0.1, 3000)})
    )
    split, model_inputs = (
        loaded_dataset.preprocessed_train.split,
        loaded_dataset.preprocessed_train.x,
    )
    trend = fit_linear_extrapolation(
        model_inputs, loaded_dataset.preprocessor, split.y_true_by_target[0], split.weight
    )
    assert trend.slopes == pytest.approx([lower_slope, upper_slope], abs=0.25)


@pytest.mark.parametrize(("observed_slope", "expected_slope"), [(-1, 0), (0.5, 0.5), (2, 1)])
def test_extrapolation_slope_shrinks_to_the_validation_slope(observed_slope, expected_slope):
    trend, x = LinearExtrapolation([0], [0], [1], [1], [1]), np.linspace(0, 1, 100)
    actual = shrink_on_validation(
        trend, trend.compute_offset(x[:, None], np), observed_slope * x, np.ones(100)
    )
    assert actual.slopes == pytest.approx([expected_slope])
    assert (actual.std_coefficients[0] < 0.1) == (
        observed_slope == expected_slope
    )  # A slope mismatch widens the interval.
