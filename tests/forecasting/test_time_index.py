"""Calendars, time zones, holidays and zero-filled gaps of a forecast, without training."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_config

from annctl.api.frames import to_table
from annctl.config.raw_config import load_config
from annctl.data.parsing.columns import parse_columns
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.forecasting.dataset import load_series_dataset
from annctl.forecasting.horizon import compute_horizon
from annctl.forecasting.panel_reader import PanelReader
from annctl.serialization import deserialize, serialize


def make_frame(times):
    return pd.DataFrame(
        {"time": times, "sold": np.random.default_rng(0).normal(100, 5, len(times))}
    )


def load_dataset(frame, **data):
    config = make_config(frame, {"target": "sold", "time": "time", "horizon": 4} | data)
    return load_series_dataset(load_config(config))


def read_panel(dataset, frame):
    inputs = deserialize(type(dataset.inputs), serialize(dataset.inputs))
    table = to_table(frame, ReadOptions(is_inference=True))
    return PanelReader(inputs, parse_columns(table, inputs.column_formats), "history").read()


def get_next_times(panel, count):
    times = pd.to_datetime(compute_horizon(panel, count).instants[0], unit="s")
    timezone = panel.clock.timezone
    return list(times.tz_localize("UTC").tz_convert(timezone) if timezone else times)


def make_dates(frequency, count=90, **arguments):
    return pd.date_range("2016-01-01", periods=count, freq=frequency, **arguments)


def make_fiscal_periods(week_counts, day_offset=0):
    """Returns the period ends of a retail calendar, whose years 2017 and 2023 have 53 weeks."""
    year_ends = pd.date_range("2015", "2026", freq=pd.offsets.FY5253(weekday=5, startingMonth=1))
    weeks = np.cumsum([0, *week_counts])
    days = [end + pd.Timedelta(weeks=week) for end in year_ends for week in weeks[weeks < 52]]
    return pd.DatetimeIndex(days) + pd.Timedelta(days=day_offset)


def roll_back_weekends(dates):
    return pd.DatetimeIndex([pd.offsets.BDay().rollback(date) for date in dates])


CALENDARS = {
    **{
        alias: make_dates(alias)
        for alias in ("BME", "BMS", "BQE", "QS-OCT", "WOM-3FRI", "LWOM-THU", "SMS", "SMS-16", "SME")
    },
    "15th": make_dates("MS") + pd.Timedelta(days=14),
    "30th": pd.DatetimeIndex([month + pd.DateOffset(day=30) for month in make_dates("MS")]),
    "third business day": pd.DatetimeIndex([d + pd.offsets.BDay(2) for d in make_dates("BMS")]),
    "payroll": roll_back_weekends(make_dates("SME")),
    "payday on the 1st": roll_back_weekends(make_dates("MS")),
    "4-4-5": pd.Timestamp("2016-01-02") + pd.to_timedelta(np.cumsum([28, 28, 35] * 30), "D"),
    "4-5-4 with 53 weeks": make_fiscal_periods([4, 5, 4] * 4),
    "5-4-4 period starts": make_fiscal_periods([5, 4, 4] * 4, day_offset=1),
    "53rd week in the first quarter": make_dates("REQ-L-SEP-SAT-1"),
    "13 periods": make_fiscal_periods([4] * 13),
    "weeks from 1 January": pd.DatetimeIndex(
        [year + pd.Timedelta(weeks=week) for year in make_dates("YS", 4) for week in range(52)]
    ),
    "biweekly": make_dates("2W-FRI"),
    "Berlin months": make_dates("MS", tz="Europe/Berlin"),
    "Sydney days": make_dates("D", 290, tz="Australia/Sydney"),
    "6 elapsed hours": make_dates("6h", 1230, tz="Europe/Berlin"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendar_is_continued_despite_gaps(name):
    times, future_count = CALENDARS[name], 40 if "53" in name else 30
    dataset = load_dataset(make_frame(times[:-future_count].astype(str)).drop([5, 17]))
    assert dataset.panel.gap_count == 2
    assert get_next_times(dataset.panel, future_count) == list(times[-future_count:])


def test_last_business_day_moved_by_a_holiday_does_not_move_later_ones():
    times = make_dates("BME", 99).astype(str).tolist()
    assert times[-1] == "2024-03-29"  # Good Friday.
    panel = load_dataset(make_frame([*times[:-1], "2024-03-28"])).panel
    assert get_next_times(panel, 2) == list(pd.to_datetime(["2024-04-30", "2024-05-31"]))


def test_monthly_dates_that_vary_are_not_several_steps_a_month():
    days = pd.to_timedelta(np.random.default_rng(0).integers(14, 16, 90), "D")
    summary = load_dataset(make_frame(make_dates("MS") + days)).summarize_panel()
    assert (summary["frequency"], summary["gaps"]) == ("monthly", 0)


def test_later_history_keeps_its_own_day_of_the_month():
    dataset = load_dataset(make_frame(make_dates("MS", 40)))
    panel = read_panel(dataset, make_frame(make_dates("ME", 38)))
    assert get_next_times(panel, 2) == list(make_dates("ME", 40)[-2:])


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_hours_follow_the_wall_clock_through_both_clock_changes(timezone):
    times = pd.date_range("2023-03-01", "2023-11-20", freq="h", tz=timezone)
    frame = make_frame(times.astype(str)).assign(sold=times.hour + 1.0)
    dataset = load_dataset(frame)
    panel, description = dataset.panel, dataset.describe()
    assert description.panel["timezone"] == timezone
    assert (panel.values == panel.ticks % 24 + 1).all()
    assert description.panel["gaps"] == 0
    assert (description.row_count, *description.excluded_row_counts.values()) == (len(times) - 1, 1)
    for index in np.flatnonzero(np.diff(times.hour) % 24 != 1) - 5:
        for history in (times[:index].tz_convert("UTC"), times[:index].tz_localize(None)):
            panel = read_panel(dataset, make_frame(history.astype(str)))
            assert get_next_times(panel, 24) == list(times[index : index + 24])
            hours = (panel.ticks[-1] + compute_horizon(panel, 24).steps[0]) % 24
            assert hours.tolist() == times.hour[index : index + 24].tolist()


def test_repeated_hour_without_a_zone_is_averaged_and_other_duplicates_are_rejected():
    times = pd.date_range("2023-11-01", periods=600, freq="15min", tz="America/Chicago")
    frame = make_frame(times.tz_localize(None))
    panel = load_dataset(frame).panel
    np.testing.assert_allclose(panel.values, frame.groupby("time")["sold"].mean())
    assert (panel.repeated_row_count, panel.clock.timezone) == (4, None)
    with pytest.raises(UserError, match="2023-11-05 01:00:00 more than once"):
        load_dataset(frame, timezone="Europe/Berlin")
    with pytest.raises(UserError, match="more than once"):
        load_dataset(pd.concat([frame, frame[20:21]]))


def test_local_midnights_exported_in_utc_get_their_zone():
    times = make_dates("MS", 46, tz="Europe/Berlin")
    panel = load_dataset(make_frame(times[:40].tz_convert("UTC").astype(str))).panel
    assert get_next_times(panel, 6) == list(times[40:])


def test_fixed_offset_is_replaced_by_the_zone_that_a_later_history_shows():
    times = pd.date_range("2023-10-01", "2023-11-05", freq="h", tz="Europe/Berlin")
    dataset = load_dataset(make_frame(times[:200].astype(str)))
    assert "set data.timezone" in " ".join(dataset.describe().data_warnings)
    assert read_panel(dataset, make_frame(times.astype(str))).clock.timezone == "Europe/Berlin"


def test_series_in_different_zones_keep_their_own_wall_clocks():
    frames = [
        make_frame(make_dates("D", 200, tz=zone).astype(str)).assign(shop=zone)
        for zone in ("Asia/Tokyo", "America/Denver")
    ]
    panel = load_dataset(pd.concat(frames), group="shop").panel
    assert (compute_horizon(panel, 1).instants == pd.Timestamp("2016-07-19").timestamp()).all()


def get_holidays_ahead(dataset):
    inputs, panel = dataset.inputs, dataset.panel
    ids = panel.gather_windows(panel.ends, inputs).covariates.future[0, inputs.window :, 0]
    categories = inputs.features_by_column[inputs.holiday_columns[0]].categories
    return {step: categories[int(id_)] for step, id_ in enumerate(ids, 1) if id_ >= 0}


def test_holidays_are_generated_for_the_horizon_in_local_time(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    times = pd.date_range("2021-01-01", "2023-12-22", tz="Europe/Berlin")
    dataset = load_dataset(make_frame(times), holidays="DE-BY", horizon=16)
    assert get_holidays_ahead(dataset) == {
        3: "Christmas Day",
        4: "Second Day of Christmas",
        10: "New Year's Day",
        15: "Epiphany",
    }
    assert dataset.summarize_panel()["known"] == dataset.summarize_panel()["past"] == []


@pytest.mark.parametrize("label", ["start_time", "end_time"])
def test_weekly_holidays_follow_the_weeks_that_the_target_shows(label):
    weeks = pd.period_range("2019-01-01", "2023-12-10", freq="W")
    frame = make_frame(getattr(weeks, label).normalize())
    christmas_weeks = pd.PeriodIndex([f"{year}-12-25" for year in range(2019, 2023)], freq="W")
    frame.loc[weeks.isin(christmas_weeks), "sold"] *= 3
    assert get_holidays_ahead(load_dataset(frame, holidays="US"))[3] == "Christmas Day"


def make_sales_log(rate=0.3):
    index = pd.MultiIndex.from_product([list("abc"), make_dates("D", 200)], names=["item", "time"])
    sales = pd.Series(np.random.default_rng(0).poisson(rate, len(index)), index, name="sold")
    sales.iloc[[0, 200, 400, 599]] = 1
    sales.iloc[390:400] = 0
    return sales.reset_index()


@pytest.mark.parametrize("rate", [0.02, 0.3, 2])
def test_zero_filled_log_equals_the_complete_table(rate):
    table = make_sales_log(rate)
    log = table[table["sold"] > 0]
    expected = load_dataset(table, group="item", holidays="US")
    actual = load_dataset(log, group="item", holidays="US", fill_gaps="zero")
    for name in ("series", "ticks", "values", "future_covariates"):
        np.testing.assert_array_equal(getattr(actual.panel, name), getattr(expected.panel, name))
    assert actual.preprocessing.tasks == expected.preprocessing.tasks
    description = actual.describe()
    assert (description.row_count, description.panel["filled"]) == (len(log), 600 - len(log))


def test_absent_rows_require_fill_gaps_only_where_they_may_be_zeros():
    table = make_sales_log()
    with pytest.raises(UserError, match=r"data.fill_gaps.*may mean 0"):
        load_dataset(table[table["sold"] > 0], group="item")
    assert load_dataset(table[table["sold"] > 0], group="item", fill_gaps="mask").panel.gap_count
    assert load_dataset(table.sample(frac=0.8, random_state=0), group="item").panel.gap_count
    assert load_dataset(
        make_frame(make_dates("D")).sample(frac=0.85, random_state=0)
    ).panel.gap_count


@pytest.mark.parametrize(
    ("times", "data", "message"),
    [
        (make_dates("D"), {"timezone": "Berlin"}, "Did you mean 'Europe/Berlin'"),
        (make_dates("D"), {"timezone": "../etc"}, "not an IANA time zone"),
        (np.arange(90), {"timezone": "UTC"}, "holds numbers"),
        (make_dates("D"), {"holidays": "US-ZZ"}, "no country or subdivision 'US-ZZ'"),
        (make_dates("MS"), {"holidays": "US"}, "at most a week apart"),
        (make_dates("D"), {"holidays": "US", "horizon": None}, "this is for a forecast"),
        (
            [f"{day:%F}T12:00+0{day.day % 3}:00" for day in make_dates("D")],
            {},
            "match no single time zone",
        ),
    ],
)
def test_invalid_calendar_setting_is_rejected(times, data, message):
    with pytest.raises(UserError) as error:
        load_dataset(make_frame(times), **data)
    assert message in f"{error.value.problem} {error.value.hint}"


@pytest.mark.parametrize("timezone", ["Australia/Adelaide", "America/St_Johns"])
def test_zone_with_a_half_hour_offset_follows_the_wall_clock(timezone):
    times = pd.date_range("2023-09-20", "2023-11-10", freq="h", tz=timezone)
    panel = load_dataset(make_frame(times)).panel
    assert len(set(panel.ticks[panel.clock.to_local_times(panel.times) % 86_400 == 0] % 24)) == 1
