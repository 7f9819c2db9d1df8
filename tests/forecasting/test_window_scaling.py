"""Window scaling, calendar lags and quantile calibration, without a training."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_config

from annctl.calibration.forecast_intervals import (
    ForecastCalibration,
    ForecastCalibrationSet,
    ForecastComponents,
)
from annctl.config.raw_config import load_config
from annctl.dataset.windows import Origins
from annctl.features.ops import ArrayOps
from annctl.forecasting.dataset import load_series_dataset
from annctl.forecasting.plan import resolve_forecast_plan

DATES = pd.date_range("2017-01-01", "2023-12-31")
NOISE = np.random.default_rng(0).normal(1, 0.01, len(DATES))


def load_dataset(values, dates=DATES, horizon=14, **covariates):
    frame = pd.DataFrame({"date": dates, "sold": values, **covariates})
    data = {"target": "sold", "time": "date", "horizon": horizon, "known": list(covariates)}
    return load_series_dataset(load_config(make_config(frame, data)))


def gather_windows(dataset, row_index=-1):
    panel = dataset.panel
    origins = Origins(panel.series[[row_index]], panel.ticks[[row_index]])
    return panel.gather_windows(origins, dataset.inputs)


def scale_last_window(dataset):
    return gather_windows(dataset).scale(dataset.inputs)


@pytest.mark.parametrize(
    ("channel_name", "is_event"),
    [
        ("same date", lambda dates: (dates.month == 11) & (dates.day == 28)),
        ("same day of the month", lambda dates: dates.is_month_end),
        (
            "same weekday of the month",
            lambda dates: (
                (dates.month == 11) & (dates.day_of_week == 3) & ((dates.day - 1) // 7 == 3)
            ),
        ),
    ],
)
def test_calendar_lag_has_the_anomaly_of_a_recurring_day(channel_name, is_event):
    dataset = load_dataset(100 * NOISE * 2.0 ** is_event(DATES))
    origin_index = DATES.get_loc("2023-11-20")
    lags = gather_windows(dataset, origin_index).calendar_lags[0, -14:]
    anomalies = lags[:, dataset.inputs.lag_channel_names.index(channel_name)]
    expected = np.log(2) * is_event(DATES[origin_index + 1 : origin_index + 15])
    assert expected.sum() > 0
    np.testing.assert_allclose(anomalies, expected, atol=0.07)


@pytest.mark.parametrize("dates", [DATES, DATES[DATES.day_of_week < 5]], ids=["daily", "business"])
@pytest.mark.parametrize("horizon", [1, 15, 45, 360])
def test_calendar_lags_do_not_depend_on_values_after_the_origin(dates, horizon):
    values, origin_index = 100 * NOISE[: len(dates)] * 2.0 ** (dates.day < 4), len(dates) - 400
    changed_values = values * np.where(np.arange(len(dates)) > origin_index, 1.5, 1)
    expected, actual = (
        gather_windows(load_dataset(column, dates, horizon), origin_index).calendar_lags
        for column in (values, changed_values)
    )
    assert np.abs(expected).max() > 0.5
    np.testing.assert_array_equal(actual, expected)


def test_monthly_lags_are_omitted_without_a_monthly_cycle():
    assert load_dataset(100 * NOISE).inputs.calendar_lags.months == []


@pytest.mark.parametrize("row_index", [-1, -10])
@pytest.mark.parametrize("is_explained", [False, True])
def test_spike_is_masked_unless_a_covariate_explains_it(row_index, is_explained):
    values, price = 100 * NOISE, 5 * NOISE[::-1]
    values[row_index] *= 10
    price[row_index] /= 1 + is_explained
    spike_mask = scale_last_window(load_dataset(values, price=price)).spike_mask[0]
    assert spike_mask.sum() == spike_mask[row_index] == (not is_explained)


@pytest.mark.parametrize(
    ("is_zero", "is_intermittent", "prelaunch_count"),
    [
        (NOISE < 1, True, 0),
        (DATES.day_of_week > 3, False, 0),
        (DATES[-21] >= DATES, False, 162),
        (DATES[-41] < DATES, False, 0),
    ],
    ids=["random", "closed days", "launch", "discontinued"],
)
def test_only_unpredictable_zeros_are_intermittent(is_zero, is_intermittent, prelaunch_count):
    scaled = scale_last_window(load_dataset(100 * NOISE * ~is_zero))
    assert scaled.is_intermittent.item() == is_intermittent
    assert scaled.prelaunch_count.item() == prelaunch_count


@pytest.mark.parametrize(
    ("values", "expected_limit"),
    [
        (np.where(np.arange(len(DATES)) == 9, -2, NOISE), 0),
        (NOISE - 0.2 + np.sin(2 * np.pi * np.arange(len(DATES)) / 365), None),
    ],
    ids=["one return", "negative in winter"],
)
def test_lower_limit_yields_to_values_that_turn_negative(values, expected_limit):
    [task] = resolve_forecast_plan(load_dataset(values)).targets.tasks
    assert task.support.low == expected_limit


def test_each_kind_of_step_is_calibrated_to_its_own_coverage():
    rng, shape = np.random.default_rng(0), (3000, 4)
    kinds = np.repeat(np.arange(3), 1000)[:, None]
    y_true, zeros = rng.normal(size=shape) * 3.0**kinds, np.zeros(shape)
    flags = zeros[:, :1]
    spreads = np.ones((shape[0], 2, shape[1]))
    components = ForecastComponents(
        zeros, zeros, zeros, spreads, zeros + (kinds == 1), flags + (kinds == 2), *[flags] * 3
    )
    calibration_set = ForecastCalibrationSet(components, y_true, flags + 1, 3000, 100)
    calibration = ForecastCalibration.from_prior([0.05, 0.95], True).calibrate(
        calibration_set, True
    )
    lower, upper = calibration.predict_quantiles(components, ArrayOps()).values()
    coverages = ((lower <= y_true) & (y_true <= upper)).reshape(3, -1).mean(axis=1)
    np.testing.assert_allclose(coverages, 0.9, atol=0.025)
