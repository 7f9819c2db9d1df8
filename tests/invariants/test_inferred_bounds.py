"""Inferred target bounds and extrapolation limits must not reduce accuracy."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from training_helpers import fit_dataframe

from annctl.calibration.extrapolation_fitting import fit_linear_extrapolation
from annctl.calibration.support import Support

LINEAR_CONFIG = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}},
    "fit": {"epochs": 15},
}
DISTRIBUTIONS = {
    "uniform": lambda rng, row_count: rng.random(row_count),
    "bell": lambda rng, row_count: rng.beta(4, 4, row_count),
    "right-skewed": lambda rng, row_count: rng.beta(1, 6, row_count),
    "left-skewed": lambda rng, row_count: rng.beta(4, 2, row_count),
}


def predict_column(model, column, values):
    """Returns (prediction, lower, upper) for a model with a single numeric input."""
    feature = model.model.inputs.features_by_column[column]
    model_inputs = (np.array(values, float)[:, None] - feature.center) / feature.scale
    return np.asarray(model.model(model_inputs.astype(np.float32))).T


@settings(derandomize=True)
@given(
    seed=st.integers(0, 1000),
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    row_count=st.integers(30, 3000),
    maximum=st.sampled_from([0.5, 1, 100]),
    step_count=st.sampled_from([10, 100, 10**6]),
)
def test_upper_bound_is_inferred_only_for_censored_values(
    seed, distribution, row_count, maximum, step_count
):
    fractions = DISTRIBUTIONS[distribution](np.random.default_rng(seed), row_count)
    values = (fractions * step_count).round() / step_count * maximum
    assert Support.from_values(values).narrow_to_point_masses(values).high is None
    if row_count >= 200 and step_count > 100:
        censored = values.clip(max=np.quantile(values, 0.8))
        assert Support.from_values(censored).narrow_to_point_masses(censored).high == censored.max()


@pytest.mark.parametrize("seed", range(6))
def test_extrapolation_is_monotonic_and_its_uncertainty_increases(seed):
    rng = np.random.default_rng(seed)
    x, slope = rng.uniform(0, 20, 300), (-1) ** seed * rng.uniform(1, 100)
    loaded_dataset = make_dataset(pd.DataFrame({"x": x, "y": slope * (x + rng.normal(size=300))}))
    split, model_inputs = (
        loaded_dataset.preprocessed_train.split,
        loaded_dataset.preprocessed_train.x,
    )
    trend = fit_linear_extrapolation(
        model_inputs, loaded_dataset.preprocessor, split.y_true_by_target[0], split.weight
    )
    for direction, end in ((-1, model_inputs.min()), (1, model_inputs.max())):
        offset = trend.compute_offset(end + direction * np.geomspace(0.1, 1e6, 50)[:, None], np)
        steps = np.diff(offset.shift[:, 0]) * direction * np.sign(slope)
        assert steps.min() >= 0 < steps[0]
        assert np.diff(offset.extrapolation_std[:, 0]).min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("network", [{}, LINEAR_CONFIG], ids=["auto", "listed layers"])
def test_a_rising_target_is_neither_capped_nor_reversed(network, seed):
    rng = np.random.default_rng(seed)
    length = rng.uniform(5, 50, 600).round(1)
    weight = (0.018 * length + rng.normal(0, 0.01, 600)).round(3)  # below 1 throughout
    rows = pd.DataFrame({"length": length, "weight": weight})
    _, model = fit_dataframe(rows, decision={"extrapolate": True}, **network)
    prediction, lower, upper = predict_column(model, "length", [90, 150, 200, 300, 400, 1000])
    expected = 0.018 * np.array([90, 150, 200, 300, 400, 1000])
    assert prediction[:2] == pytest.approx(expected[:2], rel=0.1)
    assert ((lower <= expected) & (expected <= upper)).all()
    assert np.diff(prediction).min() >= 0
    assert np.diff(upper - lower).min() > 0


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_lower_bound_violated_by_validation_rows_is_not_applied(seed):
    rng = np.random.default_rng(seed)
    used = np.sort(rng.uniform(0, 100, 500)).round(2)
    times = pd.date_range("2020-01-01", periods=500)
    rows = pd.DataFrame({"time": times, "used": used, "stock": 0.0})
    sections = LINEAR_CONFIG | {
        "decision": {"extrapolate": True},
        "preprocessing": {"time": "drop"},
    }
    noise = rng.normal(0, 0.2, 500)
    splits = make_dataset(rows.assign(stock=noise), {"time": "time"}, **sections)
    initial_stock = used[splits.train.row_indices].max() + 1
    rows["stock"] = (initial_stock - used + noise).round(2)
    splits, model = fit_dataframe(rows, {"time": "time"}, **sections)
    assert splits.train.y_true_by_target[0].min() > 0 > splits.validation.y_true_by_target[0].min()
    [predictions] = model.predict_split(splits.test)
    assert predictions.compute_metric("mae") < 0.15 * np.abs(predictions.y_true).mean()
