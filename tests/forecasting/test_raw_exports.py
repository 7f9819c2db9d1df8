"""One run on an hourly sales log with a time zone, two key columns, holidays and a promotion."""

import holidays
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import predict_with_saved_model, run_cli_json

import annctl
from annctl.export.requirements import list_pinned_requirements
from annctl.runs.run import Run
from annctl.serving.app import make_app

pytestmark = pytest.mark.slow
ZONE, HORIZON, WINDOW = "Europe/Berlin", 6, 24
KEYS = ["store", "item", "time"]
# The horizon spans the skipped hour of Easter Sunday, a holiday in Brandenburg.
END = pd.Timestamp("2024-03-30 23:00", tz=ZONE)


def make_sales():
    times = pd.date_range("2023-12-20", "2024-03-31 12:00", freq="h", tz=ZONE)
    frame = pd.MultiIndex.from_product([[1, 2], ["tea"], times], names=KEYS).to_frame(index=False)
    rng = np.random.default_rng(0)
    sold = rng.poisson(1, len(frame)) + (frame["time"] == END)
    return frame.assign(promotion=rng.integers(2, size=len(frame)), sold=sold)


SALES = make_sales()
LOG = SALES[(SALES["time"] <= END) & (SALES["sold"] > 0)]
FUTURE = SALES[SALES["time"] > END].groupby("store").head(HORIZON)
PLAN = FUTURE.drop(columns="sold")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("log")
    LOG.to_csv(directory / "log.csv", index=False)
    data = {
        "train": str(directory / "log.csv"),
        "target": "sold",
        "time": "time",
        "group": ["store", "item"],
        "horizon": HORIZON,
        "window": WINDOW,
        "known": "promotion",
        "holidays": "DE-BB",
        "fill_gaps": "zero",
        "timezone": ZONE,
    }
    config = {
        "data": data,
        "model": {"layers": ["Flatten", "Dense"]},
        "fit": {"epochs": 1},
        "slices": ["store"],
    }
    return annctl.train(config, out=directory / "run")


def test_every_interface_forecasts_the_hours_across_the_clock_change(model):
    expected = model.forecast(future=PLAN)
    assert expected[KEYS].to_numpy().tolist() == FUTURE[KEYS].to_numpy().tolist()
    assert str(expected["time"].dt.tz) == ZONE

    PLAN.to_csv("plan.csv", index=False)
    result = run_cli_json(
        "forecast", "--run", model.path, "--future", "plan.csv", "--output", "out.csv"
    )
    assert result["filled"] == (SALES["time"] <= END).sum() - len(LOG) - count_leading_zeros()
    assert (result["gaps"], result["left_out"]) == (0, {})

    history = LOG[LOG["time"] > END - pd.Timedelta(days=3)]
    body = {
        name: rows.assign(time=rows["time"].dt.tz_convert("UTC").astype(str)).to_dict("records")
        for name, rows in (("history", history), ("future", PLAN))
    }
    response = (
        TestClient(make_app(Run.open(model.path), 1 << 20)).post("/forecast", json=body).json()
    )
    assert "count as 0" in " ".join(response["notes"])
    for actual in (pd.read_csv("out.csv"), pd.DataFrame(response["forecasts"])):
        assert pd.Timestamp(actual["time"][1]).isoformat() == "2024-03-31T01:00:00+01:00"
        assert pd.Timestamp(actual["time"][2]).isoformat() == "2024-03-31T03:00:00+02:00"
        np.testing.assert_allclose(actual["prediction"], expected["prediction"], atol=1e-5)


def count_leading_zeros():
    return (SALES.groupby("store")["sold"].cumsum() == 0).sum()


def test_evaluation_scores_the_steps_that_a_later_log_omits(model):
    later = SALES[SALES["time"] > END].copy()
    later.loc[later["time"].isin(later["time"].agg(["min", "max"])), "sold"] = 1
    assert (later["sold"] == 0).any()
    assert model.evaluate(later[later["sold"] > 0])["rows"] == len(later)
    later.loc[later["store"] == 1, "sold"] = 0
    result = model.evaluate(later[later["sold"] > 0])
    groups = result["slices"]["store"]["groups"]
    assert {name: group["rows"] for name, group in groups.items()} == {"1": 12, "2": 12}


def test_one_series_is_explained_by_both_of_its_key_columns(model):
    result = model.explain({"item": "Tea", "store": 2})
    assert (result["series"], result["roles"]["holiday_DE_BB"]) == ("2|tea", "known ahead")


def test_saved_model_takes_wall_clock_seconds_and_holiday_names(model):
    end = pd.Timestamp("2024-03-28 21:00", tz=ZONE)  # Before Good Friday.
    series = SALES[SALES["store"] == 1]
    history, future = (
        series[series["time"] <= end].tail(WINDOW),
        series[series["time"] > end].head(HORIZON),
    )
    steps = pd.concat([history, future])
    calendar = holidays.country_holidays("DE", "BB", language="en_US")
    inputs = {
        "sold": history["sold"].to_numpy(float),
        "promotion": steps["promotion"].to_numpy(float),
        "time": steps["time"].dt.tz_localize(None).dt.as_unit("s").astype(int).to_numpy(float),
        "holiday_DE_BB": np.array([calendar.get(day, "") for day in steps["time"].dt.date]),
    }
    expected = model.forecast(history, future.drop(columns="sold"))["prediction"]
    actual = predict_with_saved_model(
        model.path, **{name: values[None] for name, values in inputs.items()}
    )
    np.testing.assert_allclose(actual["prediction"][0], expected, atol=1e-4)


def test_exported_requirements_include_the_holidays_package(model):
    assert f"holidays=={holidays.__version__}" in list_pinned_requirements(Run.open(model.path))
