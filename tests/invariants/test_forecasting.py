"""The invariants for forecasts: row accounting, noise, coverage, and checks on too few rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_config
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import annctl
from annctl.config.raw_config import load_config
from annctl.errors import UserError
from annctl.forecasting.dataset import load_series_dataset
from annctl.workflows.check import run_check

SERIES_COUNT, HISTORY_LENGTH, HORIZON = 60, 60, 4
DATA_KEYS = {"target": "y", "time": "time", "group": "series", "horizon": HORIZON}
BASELINE_GATE, LENIENT_GATE = "mase gain over the baseline", "wape"


def make_white_noise(seed, length, first_time=0):
    """Series of independent values, whose levels range from 1e-2 to 1e4."""
    series, step = np.divmod(np.arange(SERIES_COUNT * length), length)
    noise = np.random.default_rng(seed).normal(1, 0.1, len(series))
    values = np.logspace(-2, 4, SERIES_COUNT)[series] * noise
    return pd.DataFrame({"series": series, "time": first_time + step, "y": values})


HISTORY = make_white_noise(0, HISTORY_LENGTH)
LATER_ROWS = make_white_noise(1, 6 * HORIZON, first_time=HISTORY_LENGTH)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("white_noise")
    HISTORY.to_csv(directory / "history.csv", index=False)
    config = {
        "data": {"train": directory / "history.csv", **DATA_KEYS},
        "model": {"auto": "fast"},
        "gates": {"beats_baseline": True, LENIENT_GATE: {"max": 999}},
    }
    return annctl.train(config, out=directory / "run")


def has_passed_gate(result, name):
    [gate] = [gate for gate in result["gates"] if gate["name"] == name]
    return gate["passed"]


def remove_targets(rows, seed, fraction):
    is_missing = np.random.default_rng(seed).random(len(rows)) < fraction
    return rows.assign(y=rows["y"].mask(is_missing))


@hypothesis_settings(max_examples=10)
@given(seed=st.integers(0, 999), missing_fraction=st.sampled_from([0, 0.1]))
def test_each_training_row_is_in_a_split_or_counted(seed, missing_fraction):
    rows = remove_targets(HISTORY.sample(frac=0.9, random_state=seed), seed, missing_fraction)
    result = run_check(load_config(make_config(rows, DATA_KEYS)), build=False).dataset
    assert sum(result.split_sizes.values()) == rows["y"].notna().sum()
    assert sum(result.excluded_row_counts.values()) == rows["y"].isna().sum()


@pytest.mark.slow
@hypothesis_settings(max_examples=10)
@given(seed=st.integers(0, 999), history_count=st.integers(0, 200), new_count=st.integers(0, 30))
def test_each_evaluated_row_is_scored_or_counted(model, seed, history_count, new_count):
    new_series = HISTORY[:new_count].assign(series=SERIES_COUNT)
    parts = [LATER_ROWS[:200], HISTORY.sample(history_count, random_state=seed), new_series]
    rows = remove_targets(pd.concat(parts), seed, 0.1)
    result = model.evaluate(rows)
    assert result["rows"] + sum(result["left_out"].values()) == len(rows)


@hypothesis_settings(max_examples=10)
@given(seed=st.integers(0, 999))
def test_backtests_train_on_no_step_that_they_score(seed):
    lengths = np.random.default_rng(seed).integers(5, 2 * HISTORY_LENGTH, SERIES_COUNT)
    rows = HISTORY[HISTORY["time"] < lengths[HISTORY["series"]]]
    dataset = load_series_dataset(load_config(make_config(rows, DATA_KEYS)))
    for backtest in (dataset.validation_backtest, dataset.test_backtest):
        assert backtest.training_panel.ticks.max() <= backtest.origins.ticks.min()
    assert (
        dataset.validation_backtest.panel.ticks.max() <= dataset.test_backtest.origins.ticks.min()
    )


@pytest.mark.slow
def test_white_noise_does_not_beat_the_baseline(model):
    assert not has_passed_gate(model.evaluate(), BASELINE_GATE)
    assert not has_passed_gate(model.evaluate(LATER_ROWS), BASELINE_GATE)


@pytest.mark.slow
@pytest.mark.parametrize("series_ids", [range(20), range(40, 60)], ids=["small", "large"])
def test_prediction_intervals_have_their_coverage_at_each_scale(model, series_ids):
    result = model.evaluate(LATER_ROWS[LATER_ROWS["series"].isin(series_ids)])
    assert result["metrics"]["coverage"] == pytest.approx(0.9, abs=0.05)


@pytest.mark.slow
@hypothesis_settings(max_examples=10)
@given(labeled_count=st.integers(1, 60), unlabeled_count=st.integers(0, 60))
def test_a_gate_needs_most_rows_to_be_labeled(model, labeled_count, unlabeled_count):
    unlabeled_rows = LATER_ROWS[len(LATER_ROWS) - unlabeled_count :].assign(y=np.nan)
    result = model.evaluate(pd.concat([LATER_ROWS[:labeled_count], unlabeled_rows]))
    assert has_passed_gate(result, LENIENT_GATE) == (labeled_count >= unlabeled_count)


@pytest.mark.slow
def test_training_rows_pass_no_gate(model):
    with pytest.raises(UserError, match="follow the training data"):
        model.evaluate(HISTORY)
