"""Loading of time series, without training: frequency, windows, roles, validation and splits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_config, run_cli_json

from annctl.config.raw_config import load_config
from annctl.dataset.windows import Origins
from annctl.errors import UserError
from annctl.forecasting.dataset import load_series_dataset
from annctl.forecasting.plan import resolve_forecast_plan
from annctl.forecasting.window_sampler import WindowSampler


def make_series(times, names="a", seed=0):
    rng = np.random.default_rng(seed)
    frames = [pd.DataFrame({"shop": name, "time": times}) for name in names]
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(sold=rng.normal(100, 5, len(frame)).round(2))


def make_series_dataset(frame, data=None, **sections):
    data_config = {"target": "sold", "time": "time", "group": "shop", "horizon": 5} | (data or {})
    return load_series_dataset(load_config(make_config(frame, data_config, **sections)))


def get_next_times(dataset, step_count):
    panel = dataset.panel
    ticks = panel.ticks[-1] + np.arange(1, step_count + 1)
    return dataset.inputs.frequency.to_times(ticks, panel.times[-1:])


@pytest.mark.parametrize(
    ("frequency", "row_count"), [("MS", 30), ("ME", 30), ("B", 600), ("W-WED", 120)]
)
def test_future_steps_have_calendar_features_without_input_rows(frequency, row_count):
    dataset = make_series_dataset(
        make_series(pd.date_range("2020-01-01", periods=row_count, freq=frequency), "ab")
    )
    panel = dataset.panel
    inputs = dataset.inputs
    assert inputs.calendar_columns
    assert not inputs.future_covariates
    history = panel[panel.ticks <= panel.ticks.max() - inputs.horizon]
    forecast, backtested = (
        source.gather_windows(history.ends, inputs).scale(inputs).inputs
        for source in (history, panel)
    )
    np.testing.assert_allclose(forecast, backtested, atol=1e-6)


def make_months(step_count, start="2015-01-01"):
    return pd.date_range(start, periods=step_count, freq="MS")


@pytest.mark.parametrize(
    ("frequency", "row_count", "expected_name", "expected_seasons"),
    [
        ("15min", 500, "every 15 minutes", [96]),
        ("h", 600, "hourly", [24, 168]),
        ("bh", 300, "hourly, 40 steps a week", [8, 40]),
        ("D", 60, "daily", [7]),
        ("B", 60, "business days", [5]),
        ("W-WED", 120, "weekly", [52]),
        ("28D", 40, "every 4 weeks", [13]),
        ("MS", 40, "monthly", [12]),
        ("ME", 38, "monthly", [12]),
        ("QE", 22, "quarterly", [4]),
        ("QS-FEB", 22, "quarterly", [4]),
        ("YS", 20, "yearly", []),
    ],
)
def test_frequency_is_inferred_and_extended_like_pandas(
    frequency, row_count, expected_name, expected_seasons
):
    times = pd.date_range("1965-01-01", periods=row_count + 30, freq=frequency)
    dataset = make_series_dataset(
        make_series(times[:row_count]).drop([3, 4, 11]).sample(frac=1, random_state=0)
    )
    metadata = dataset.summarize_panel()
    assert metadata["frequency"] == expected_name
    assert metadata["seasons"] == expected_seasons
    assert metadata["gaps"] == 3
    assert list(pd.to_datetime(get_next_times(dataset, 30), unit="s")) == list(times[row_count:])


def test_daylight_saving_time_and_per_series_weekdays_create_no_gaps():
    local_times = pd.date_range("2023-01-01", periods=400, tz="Europe/London")
    assert make_series_dataset(make_series(local_times)).summarize_panel()["gaps"] == 0
    mondays, fridays = (
        pd.date_range("2023", periods=30, freq=f"W-{day}") for day in ("MON", "FRI")
    )
    dataset = make_series_dataset(pd.concat([make_series(mondays, "a"), make_series(fridays, "b")]))
    assert dataset.summarize_panel()["gaps"] == 0
    assert pd.to_datetime(get_next_times(dataset, 1), unit="s").day_name()[0] == "Friday"


def test_seasonality_of_integer_steps_is_detected_but_not_in_noise():
    frame = make_series(np.arange(0, 1000, 5))
    assert make_series_dataset(frame).summarize_panel()["seasons"] == []
    assert make_series_dataset(frame, {"frequency": "monthly"}).summarize_panel()["seasons"] == [12]
    frame["sold"] += 30 * np.sin(2 * np.pi * np.arange(200) / 9)
    dataset = make_series_dataset(frame)
    assert dataset.summarize_panel()["seasons"] == [9]
    assert get_next_times(dataset, 2).tolist() == [1000, 1005]


def test_gaps_preserve_their_index_and_windows_contain_one_series():
    frame = make_series(make_months(30), "ab").assign(sold=np.arange(60.0))
    frame.loc[33, "sold"] = np.nan
    dataset = make_series_dataset(frame.drop(31), {"window": 7})
    panel = dataset.panel
    windows = panel.gather_windows(Origins(np.array([1]), panel.ticks[[4]]), dataset.inputs)
    np.testing.assert_array_equal(windows.history, [[np.nan, np.nan, 30, np.nan, 32, np.nan, 34]])
    assert windows.future.tolist() == [[35, 36, 37, 38, 39]]
    description = dataset.describe()
    assert description.panel["gaps"] == 2
    assert (
        sum(description.split_sizes.values()) + sum(description.excluded_row_counts.values()) == 59
    )


def test_columns_are_assigned_to_future_past_and_static_covariates():
    frame = make_series(make_months(40), "abc")
    rng = np.random.default_rng(0)
    frame["region"] = frame["shop"].map({"a": "east", "b": "east", "c": "west"})
    frame["price"], frame["visitors"] = rng.random((2, len(frame))).round(3)
    metadata = make_series_dataset(frame, {"known": "Price"}).summarize_panel()
    assert metadata["known"] == ["price"]
    assert metadata["past"] == ["visitors"]
    assert metadata["fixed"] == ["region"]


def test_training_times_of_all_series_precede_the_backtest():
    frames = [
        make_series(make_months(40 + 3 * index), [f"shop {index}"], index) for index in range(8)
    ]
    dataset = make_series_dataset(pd.concat(frames))
    assert dataset.validation_backtest.cutoff_tick < dataset.test_backtest.cutoff_tick
    for backtest in (dataset.validation_backtest, dataset.test_backtest):
        rng = np.random.default_rng(0)
        sampler = WindowSampler(backtest.training_panel, dataset.inputs)
        row_indices = sampler.gather_augmented_windows(
            sampler.sample_origins(5000, rng), rng
        ).future_rows
        training_ticks = backtest.training_panel.ticks[row_indices[row_indices >= 0]]
        assert training_ticks.max() == backtest.cutoff_tick == backtest.origins.ticks.min()
    assert dataset.validation_backtest.panel.ticks.max() == dataset.test_backtest.cutoff_tick
    assert "series are not in the backtest" in " ".join(dataset.describe().data_warnings)


def make_modified_series(row_index, **cells):
    frame = make_series(pd.date_range("2024-01-01", periods=60).astype(str), "ab")
    frame.loc[row_index, list(cells)] = list(cells.values())
    return frame


@pytest.mark.parametrize(
    ("frame", "data", "message"),
    [
        (make_modified_series(65, time="2024-01-05"), {}, "2024-01-05 for shop 'b' more than once"),
        (
            make_modified_series(0, sold=1),
            {"group": None},
            "names a series as data.group",
        ),
        (
            make_modified_series(5, time="2024-01-06 11:00"),
            {},
            "2024-01-06 11:00:00 for shop 'a', which is not",
        ),
        (
            make_modified_series(0, sold=1),
            {"frequency": "B"},
            "2024-01-06 for shop 'a', which is not a distinct step",
        ),
        (make_modified_series(5, time=None), {}, "1 rows of data.train have no 'time'"),
        (make_modified_series(5, shop=None), {}, "have no 'shop' \\(the first is row 6\\)"),
        (make_modified_series(0, sold=1), {"frequency": "often"}, "'often' is not a frequency"),
        (make_modified_series(0, sold=1), {"known": "sold"}, "is the target"),
        (make_modified_series(0, sold=1), {"known": "price"}, "no column 'price'"),
        (
            make_modified_series(0, sold=1).assign(price=3),
            {"known": "price"},
            "'price' cannot be used: constant",
        ),
        (make_modified_series(0, sold=1), {"time": None}, "needs each row's time"),
        (make_modified_series(0, sold=1), {"window": 4}, "at least as long as the horizon"),
        (
            make_modified_series(0, sold=1),
            {"horizon": None, "known": "shop"},
            "this is for a forecast",
        ),
        (make_series(make_months(30)), {"horizon": 24}, "a horizon of at most 20"),
        (make_series(make_months(40)), {"frequency": "daily"}, "at least 28 steps apart"),
        (make_series(make_months(4)), {}, "too few to split into"),
        (make_series(make_months(40)).assign(step="a"), {"group": "step"}, "Rename the column"),
    ],
)
def test_invalid_series_data_or_config_is_rejected(frame, data, message):
    with pytest.raises(UserError, match=message):
        make_series_dataset(frame, data)


@pytest.mark.parametrize(
    ("output_layer", "message"),
    [({"units": 1}, "units: 5"), ({"activation": "relu"}, "cannot reach every value")],
)
def test_output_layer_must_cover_the_horizon_and_the_target_range(output_layer, message):
    layers = [{"GRU": {"units": 4}}, {"Dense": output_layer}]
    with pytest.raises(UserError, match=message):
        resolve_forecast_plan(
            make_series_dataset(make_series(make_months(40)), model={"layers": layers})
        )


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"gates": {"mase": {"max": 1, "target": "sales"}}}, "'sales' is not a target"),
        ({"model": {"trees": True}}, "model.trees: a forecast cannot use this"),
    ],
)
def test_inapplicable_config_key_is_rejected(sections, message):
    with pytest.raises(UserError, match=message):
        resolve_forecast_plan(make_series_dataset(make_series(make_months(40)), **sections))


def test_gate_is_rejected_if_the_backtest_is_shorter_than_the_horizon():
    assert (
        make_series_dataset(make_series(make_months(20)), {"horizon": 12}).test_backtest.max_step
        == 10
    )
    with pytest.raises(UserError, match="reaches only step 10"):
        make_series_dataset(
            make_series(make_months(20)), {"horizon": 12}, gates={"mase": {"max": 9}}
        )


def test_init_infers_the_time_and_group_columns():
    make_series(make_months(40), "abc").assign(price=np.arange(120) % 7).to_csv(
        "sales.csv", index=False
    )
    result = run_cli_json(
        "init", "sales.csv", "--target", "sold", "--horizon", 6, "--known", "price"
    )
    data = yaml.safe_load(Path("config.yaml").read_text())["data"]
    assert [data[key] for key in ("time", "group", "horizon")] == ["time", "shop", 6]
    assert load_series_dataset(load_config("config.yaml")).summarize_panel() == result["forecast"]
    assert result["forecast"]["known"] == ["price"]
