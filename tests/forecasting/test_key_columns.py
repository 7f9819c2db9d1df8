"""Series and times that are spread over several columns or written as numbered periods."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_config

from annctl.api.frames import to_table
from annctl.config.raw_config import load_config
from annctl.data.parsing.columns import parse_columns
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.forecasting.dataset import load_series_dataset
from annctl.forecasting.horizon import compute_horizon
from annctl.forecasting.output_table import build_key_columns
from annctl.forecasting.panel_reader import PanelReader
from annctl.serialization import deserialize, serialize
from annctl.workflows.init import run_init

HORIZON = 5
MONTHS = pd.date_range("2015-01-01", periods=50, freq="MS")
WEEKS = pd.date_range("2019-01-07", "2021-01-18", freq="W-MON").isocalendar().astype(int)
HOURS = pd.date_range("2023-12-25", "2024-01-01 02:00", freq="h")
HALF_HOURS = pd.date_range("2023-12-28", "2024-01-01 01:00", freq="30min")
DAYS = pd.date_range("2023-12-01", "2024-03-02")
YEARS = np.arange(1980, 2003)
FISCAL_MONTHS = pd.date_range("2015-04-01", periods=48 + HORIZON, freq="MS")
FISCAL_YEARS = FISCAL_MONTHS.year - (FISCAL_MONTHS.month < 4)


def make_periods(count, first=1):
    years, periods = np.divmod(np.arange(5 * count + 2), count)
    return 2017 + years, periods + first


def format_periods(template, count):
    return [template.format(*pair) for pair in zip(*make_periods(count), strict=True)]


def add_target(columns):
    frame = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
    return frame.assign(sold=np.random.default_rng(0).normal(100, 5, len(frame)).round(1))


def init_dataset(frame, tmp_path, *overrides):
    frame.to_csv(tmp_path / "data.csv", index=False)
    output = tmp_path / "config.yaml"
    run_init(tmp_path / "data.csv", ["sold"], output, [f"data.horizon={HORIZON}", *overrides])
    return load_series_dataset(load_config(output)), yaml.safe_load(output.read_text())["data"]


def forecast_keys(dataset, history):
    inputs = deserialize(type(dataset.inputs), serialize(dataset.inputs))
    table = to_table(history, ReadOptions(is_inference=True))
    panel = PanelReader(inputs, parse_columns(table, inputs.column_formats), "history").read()
    columns = build_key_columns(inputs, panel.names, compute_horizon(panel, HORIZON), None)
    return pd.DataFrame({name: cells.to_pylist() for name, cells in columns.items()}).astype(str)


TIME_COLUMNS = {
    "year and month": {"year": MONTHS.year, "month": MONTHS.month},
    "month name first": {"Month": MONTHS.strftime("%b"), "Year": MONTHS.year},
    "quarter labels": {
        "fiscal_year": [f"FY{year % 100}" for year in make_periods(4)[0]],
        "quarter": [f"Q{period}" for period in make_periods(4)[1]],
    },
    "fiscal year with calendar months": {
        "fiscal_year": MONTHS.year + (MONTHS.month >= 10),
        "month": MONTHS.month,
    },
    "whole fiscal years with month names": {
        "year": [f"{year}/{(year + 1) % 100}" for year in FISCAL_YEARS],
        "month": FISCAL_MONTHS.strftime("%b"),
    },
    "date, hour and minute": {
        "date": HALF_HOURS.strftime("%F"),
        "hour": HALF_HOURS.hour,
        "minute": HALF_HOURS.minute,
    },
    "ISO weeks": {"year": WEEKS.year, "week": WEEKS.week},
    "52 weeks": dict(zip(["year", "week"], make_periods(52), strict=True)),
    "weeks from 0": dict(zip(["year", "week"], make_periods(53, first=0), strict=True)),
    "13 periods": dict(zip(["year", "period"], make_periods(13), strict=True)),
    "day first": {"day": DAYS.day, "month": DAYS.month, "year": DAYS.year},
    "date and hour ending": {"date": HOURS.strftime("%F"), "hour": HOURS.hour + 1},
    "date and time": {"date": HOURS.strftime("%F"), "time": HOURS.strftime("%T")},
    "compact hours": {"t": HOURS.strftime("%Y%m%d%H")},
    "compact weeks": {"t": WEEKS.year * 100 + WEEKS.week},
    "compact quarters": {"t": format_periods("{}{}", 4)},
    "labeled periods": {"t": format_periods("{}-P{:02}", 13)},
    "half years": {"t": [f"{year} H{half}" for year in YEARS for half in (1, 2)]},
    "fiscal years": {"t": [f"{year}/{(year + 1) % 100:02}" for year in YEARS]},
    "fiscal years like months": {"t": [f"{year}-{year - 1999:02}" for year in range(2000, 2016)]},
    "long fiscal years": {"t": [f"FY{year}-{year + 1}" for year in YEARS]},
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_init_finds_the_time_and_the_forecast_continues_its_cells(name, tmp_path):
    frame = add_target(TIME_COLUMNS[name])
    dataset, _ = init_dataset(frame[:-HORIZON], tmp_path)
    assert (dataset.panel.gap_count, dataset.inputs.past_covariates) == (0, [])
    expected = frame[-HORIZON:].drop(columns="sold").astype(str)
    assert forecast_keys(dataset, frame[:-HORIZON]).to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize(("first_month", "month_count"), [(1, 48), (1, 45), (7, 45)])
def test_year_start_is_found_in_shuffled_rows(first_month, month_count, tmp_path):
    years = MONTHS.year + (MONTHS.month >= first_month)
    frame = add_target({"year": years, "month": MONTHS.month})[:month_count]
    dataset, _ = init_dataset(frame.sample(frac=1, random_state=0), tmp_path)
    assert dataset.panel.values.tolist() == frame["sold"].tolist()


@pytest.mark.parametrize("date_format", ["%b-%y", "%B %Y"])
def test_month_name_before_a_year_is_not_a_fiscal_year_label(date_format, tmp_path):
    frame = add_target({"t": MONTHS.strftime(date_format)})[:-HORIZON]
    dataset, _ = init_dataset(frame, tmp_path)
    assert forecast_keys(dataset, frame)["t"].tolist() == list(MONTHS[-HORIZON:].astype(str))


def test_init_does_not_take_the_month_of_a_week_for_the_group(tmp_path):
    weeks = pd.MultiIndex.from_product([YEARS[:3], range(1, 13), range(1, 5)])
    frame = add_target(weeks.to_frame(name=["year", "month", "week"]))
    with pytest.raises(UserError, match="'year', 'month', 'week' do not form a time"):
        init_dataset(frame, tmp_path)


def test_large_integer_times_are_continued_exactly(tmp_path):
    frame = add_target({"t": HOURS.as_unit("ms").asi8})
    dataset, _ = init_dataset(frame[:-HORIZON], tmp_path, "data.time=t")
    expected = frame["t"][-HORIZON:].astype(str).tolist()
    assert forecast_keys(dataset, frame[:-HORIZON])["t"].tolist() == expected


@pytest.mark.parametrize(("times", "date_format"), [(MONTHS, "%Y%m"), (DAYS, "%Y%m%d")])
def test_compact_dates_are_dates(times, date_format, tmp_path):
    frame = add_target({"t": times.strftime(date_format).astype(int)})[:-HORIZON]
    dataset, _ = init_dataset(frame, tmp_path)
    for history in (frame, frame.assign(t=times[:-HORIZON])):
        assert forecast_keys(dataset, history)["t"].tolist() == list(times[-HORIZON:].astype(str))


def make_log():
    stores, items = ["a|b", "a", "007"], ["c", "b|c", "\\"]
    index = pd.MultiIndex.from_product([stores, items, DAYS], names=["store", "item", "day"])
    frame = index.to_frame(index=False)
    return frame.assign(sold=np.random.default_rng(0).poisson(0.5, len(frame))).query("sold > 0")


def test_init_settles_the_group_columns_and_the_gaps_of_a_sales_log(tmp_path):
    log = make_log()
    dataset, settings = init_dataset(log, tmp_path)
    assert (settings["group"], settings["fill_gaps"]) == (["store", "item"], "zero")
    keys = forecast_keys(dataset, log)
    assert set(zip(keys["store"], keys["item"], strict=True)) == set(
        log.groupby(["store", "item"]).groups
    )
    assert keys["day"].min() == "2024-03-03"

    table = to_table(log[log["store"] == "007"].assign(store=7), ReadOptions(is_inference=True))
    reader = PanelReader(dataset.inputs, parse_columns(table, dataset.inputs.column_formats), "")
    assert len(reader.read(dataset.panel).names) == 9


def test_several_key_columns_split_a_table():
    frame = make_log().assign(
        year=lambda log: log["day"].dt.year, month=lambda log: log["day"].dt.month
    )
    dataset = load_dataset(
        load_config(
            make_config(frame, {"target": "sold", "task": "regression", "group": ["store", "item"]})
        )
    )
    train, test = (
        set(frame.iloc[split.row_indices].groupby(["store", "item"]).groups)
        for split in (dataset.train, dataset.test)
    )
    assert test
    assert train.isdisjoint(test)
    dataset = load_dataset(
        load_config(
            make_config(frame, {"target": "sold", "task": "regression", "time": ["year", "month"]})
        )
    )
    assert (
        frame["day"].iloc[dataset.train.row_indices].max()
        < frame["day"].iloc[dataset.test.row_indices].min()
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"year": MONTHS.year, "quarter": MONTHS.quarter, "month": MONTHS.month}, "form a time"),
        ({"year": [*MONTHS.year[1:], None], "month": MONTHS.month}, "have no 'year \\+ month'"),
        ({"year": MONTHS.year, "month": None}, "'year \\+ month'"),
        ({"year": MONTHS.year, "month": [*MONTHS.month[1:], "all"]}, "'all' is not a valid period"),
        ({"year": DAYS.year, "month": 2, "day": DAYS.day}, "is not a valid day of 2023"),
    ],
)
def test_invalid_time_columns_are_rejected(columns, message):
    frame = pd.DataFrame(columns).assign(sold=lambda frame: np.arange(len(frame)) % 7 + 0.5)
    config = make_config(frame, {"target": "sold", "time": list(columns), "horizon": 2})
    with pytest.raises(UserError, match=message):
        load_series_dataset(load_config(config))
