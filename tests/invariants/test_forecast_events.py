"""Invariants 4 and 6 for forecasts: coverage for each kind of step, and rules that yield to data.

One model is trained on daily series with a rare promotion and a monthly spike, beside sparse ones.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import predict_with_saved_model, read_run_json

import annctl

pytestmark = pytest.mark.slow

DATES = pd.date_range("2021-01-01", periods=900)
HISTORY_LENGTH, HORIZON, SERIES_COUNT = 600, 7, 12
LEVEL, PROMOTION_FACTOR, SPIKE_FACTOR = 100, 10, 2
OUTPUT_NAMES = {"prediction": "prediction", "prediction_lower": "lower"}


def make_sales():
    """Regular series 0 to 11, each with a spike on its own day of the month, and 12 sparse ones."""
    rng, shape = np.random.default_rng(0), (SERIES_COUNT, len(DATES))
    promotion = rng.random(shape) < 0.015
    is_spike = DATES.day.to_numpy() == 1 + 2 * np.arange(SERIES_COUNT)[:, None]
    means = LEVEL * PROMOTION_FACTOR**promotion * SPIKE_FACTOR**is_spike
    demand_rates = np.linspace(0.03, 0.6, SERIES_COUNT)[:, None]
    demand = (rng.random(shape) < demand_rates) * rng.lognormal(1, 0.5, shape)
    demand[0, 5] = -2  # A return.
    columns = {
        "series": np.repeat(np.arange(2 * SERIES_COUNT), len(DATES)),
        "date": np.tile(DATES, 2 * SERIES_COUNT),
        "promotion": np.vstack([promotion, np.zeros(shape)]).ravel(),
        "expected": np.vstack([means, np.zeros(shape)]).ravel(),
        "sold": np.vstack([means * rng.lognormal(0, 0.05, shape), demand]).ravel(),
    }
    return pd.DataFrame(columns)


SALES = make_sales()
TABLE = SALES.drop(columns="expected")
REGULAR = TABLE[TABLE["series"] < SERIES_COUNT]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("events")
    TABLE[TABLE["date"] < DATES[HISTORY_LENGTH]].to_csv(directory / "sales.csv", index=False)
    keys = {"target": "sold", "time": "date", "group": "series", "known": ["promotion"]}
    config = {
        "data": {"train": directory / "sales.csv", "horizon": HORIZON, **keys},
        "decision": {"quantiles": [0.5, 0.9]},
    }
    return annctl.train(config, out=directory / "run")


def forecast_from(model, table, origin_index):
    """Returns the forecasts of the steps from `origin_index`, with the rows of `SALES`."""
    is_history = table["date"] < DATES[origin_index]
    future = table[table["date"].isin(DATES[origin_index : origin_index + HORIZON])]
    return model.forecast(table[is_history], future).merge(SALES, on=["series", "date"])


@pytest.fixture(scope="module")
def rows(model):
    origin_indices = range(HISTORY_LENGTH, len(DATES) - HORIZON, HORIZON)
    return pd.concat([forecast_from(model, TABLE, index) for index in origin_indices])


def compute_coverage(rows, factor=1):
    values = factor * rows["sold"]
    return values.between(rows["prediction_lower"], rows["prediction_upper"]).mean()


@pytest.mark.parametrize("factor", [1, SPIKE_FACTOR, PROMOTION_FACTOR])
def test_ordinary_and_event_days_are_forecast_and_covered(rows, factor):
    selected = rows[rows["expected"] == LEVEL * factor]
    assert (selected["prediction"] / selected["expected"] - 1).abs().mean() < 0.1
    assert 0.8 < compute_coverage(selected) < 0.99


def test_quantiles_of_sparse_series_rest_at_zero_and_cover_the_busiest(rows):
    quietest = rows[rows["series"] == SERIES_COUNT]
    busiest = rows[rows["series"] >= 2 * SERIES_COUNT - 3]
    assert (quietest["quantile_0.5"] == 0).all()
    assert (quietest["quantile_0.9"] == 0).mean() > 0.8
    assert (busiest["sold"] <= busiest["quantile_0.9"]).mean() == pytest.approx(0.9, abs=0.04)


def test_totals_of_sparse_series_add_up(rows):
    sparse = rows[rows["series"] >= SERIES_COUNT]
    assert sparse["prediction"].sum() == pytest.approx(sparse["sold"].sum(), rel=0.1)


def test_return_in_one_series_gives_no_other_a_negative_bound(rows):
    assert rows["prediction_lower"].min() == 0


def test_coverage_is_reported_by_kind_of_series_and_of_step(model):
    result = model.evaluate(TABLE[TABLE["date"] >= DATES[HISTORY_LENGTH]])
    series_kinds, step_kinds = (
        result["slices"][name]["groups"] for name in ("kind of series", "kind of step")
    )
    assert set(series_kinds) == {"regular", "intermittent", "busiest tenth"}
    later_promotions = TABLE["promotion"][TABLE["date"] >= DATES[HISTORY_LENGTH]]
    assert step_kinds["event"]["rows"] == later_promotions.sum()
    assert step_kinds["event"]["coverage"] > 0.8
    assert result["metrics"]["mase"] < result["baselines"]["last_year"]["mase"]


@pytest.mark.parametrize("factor", [3, 1 / 3, 0])
def test_level_shift_in_a_later_history_is_followed(model, factor):
    is_shifted = REGULAR["date"] >= DATES[HISTORY_LENGTH - 10]
    table = REGULAR.assign(sold=REGULAR["sold"] * np.where(is_shifted, factor, 1))
    shifted = forecast_from(model, table, HISTORY_LENGTH)
    ratios = shifted["prediction"] / shifted["expected"]
    assert ratios.median() == pytest.approx(factor, rel=0.1, abs=0.01)
    assert compute_coverage(shifted, factor) > 0.75


def test_mistyped_last_value_and_prelaunch_zeros_are_masked_and_counted(model, caplog):
    table = REGULAR.assign(sold=SALES["sold"] / SALES["expected"] * LEVEL, promotion=0.0)
    table.loc[(table["series"] == 0) & (table["date"] == DATES[HISTORY_LENGTH - 1]), "sold"] *= 1000
    table.loc[(table["series"] == 1) & (table["date"] < DATES[HISTORY_LENGTH - 20]), "sold"] = 0
    predictions = forecast_from(model, table, HISTORY_LENGTH).query("series < 2")["prediction"]
    np.testing.assert_allclose(predictions, LEVEL, rtol=0.1)
    assert "masked: 2022-08-23 for series '0'" in caplog.text
    assert "In 1 series, 50 zeros before a launch are masked" in caplog.text


def test_saved_model_computes_calendar_lags_from_a_history_of_any_length(model):
    window, table = read_run_json(model)["forecast"]["window"], TABLE[TABLE["series"] == 0]
    origin_index = DATES.get_loc("2022-11-28")
    steps = table[origin_index - window : origin_index + HORIZON]
    for history_length in (origin_index, window):
        history = table[origin_index - history_length : origin_index]
        actual = predict_with_saved_model(
            model,
            sold=[history["sold"]],
            promotion=[steps["promotion"]],
            date=[steps["date"].to_numpy().astype("datetime64[s]").astype(float)],
        )
        expected = model.forecast(history, steps[window:])
        for column_name, output_name in OUTPUT_NAMES.items():
            np.testing.assert_allclose(actual[output_name][0], expected[column_name], rtol=1e-3)
