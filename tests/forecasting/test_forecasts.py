"""End-to-end forecasting: training, evaluation, CLI, server, SavedModel and report."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    predict_with_saved_model,
    read_run_json,
    run_cli,
    run_cli_json,
    train_on_dataframe,
)
from workflows.test_serve import start_server

import annctl
from annctl.errors import UserError
from annctl.evaluation.target_metrics import TargetRows
from annctl.forecasting.examples import select_series_examples
from annctl.inference.predictor import Predictor
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows

SHOP_COUNT = 60
MONTH_COUNT = 66
HORIZON = 6
DATA_CONFIG = {"target": "sold", "time": "month", "group": "shop", "horizon": HORIZON}
PREDICTION_COLUMNS = ["prediction", "prediction_lower", "prediction_upper"]


def to_long_format(values, **columns):
    shop_count, month_count = values.shape
    keys = {
        "shop": np.repeat([f"shop {index}" for index in range(shop_count)], month_count),
        "month": np.tile(pd.date_range("2018-01-01", periods=month_count, freq="MS"), shop_count),
    }
    covariates = {
        name: np.broadcast_to(column_values, values.shape).ravel()
        for name, column_values in columns.items()
    }
    return pd.DataFrame(keys | covariates | {"sold": values.ravel()})


def make_sales():
    """Returns seasonal random walks at scales from 1e-3 to 1e6, with a 50% promotion uplift."""
    rng = np.random.default_rng(0)
    shape = (SHOP_COUNT, MONTH_COUNT)
    promotion = rng.random(shape) < 0.2
    season = 1 + 0.3 * np.sin(
        2 * np.pi * np.arange(MONTH_COUNT) / 12 + rng.uniform(0, 6, (SHOP_COUNT, 1))
    )
    random_walk = np.exp(rng.normal(0, 0.03, shape).cumsum(axis=1) + rng.normal(0, 0.02, shape))
    sold = np.logspace(-3, 6, SHOP_COUNT)[:, None] * season * random_walk * (1 + 0.5 * promotion)
    return to_long_format(
        sold,
        promotion=np.where(promotion, "yes", "no"),
        weather=rng.normal(size=shape).round(2),
        region=rng.choice(["east", "west"], (SHOP_COUNT, 1)),
    )


def split_by_time(frame, step_count=HORIZON):
    is_future = frame["month"].isin(frame["month"].unique()[-step_count:])
    return frame[~is_future], frame[is_future]


HISTORY, FUTURE = split_by_time(make_sales())
FUTURE_COVARIATES = FUTURE[["shop", "month", "promotion"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forecast")
    HISTORY.to_csv(directory / "sales.csv", index=False)
    config = {
        "data": {"train": str(directory / "sales.csv"), **DATA_CONFIG, "known": ["promotion"]},
        "model": {"auto": "fast"},
        "decision": {"quantiles": [0.25, 0.5, 0.75]},
        "gates": {
            "beats_baseline": True,
            "mase": [{"max": 0.8}, {"max": 1, "slice": "step"}],
            "coverage": {"min": 0.8},
            "wape": {"max": 0.5, "slice": "shop"},
        },
    }
    return annctl.train(config, out=directory / "run")


@pytest.fixture(scope="module")
def forecasts(model):
    return model.forecast(future=FUTURE_COVARIATES)


def test_forecasts_capture_the_promotion_effect_at_every_scale(forecasts):
    rows = FUTURE.merge(forecasts, on=["shop", "month"], validate="one_to_one")
    assert len(rows) == len(forecasts) == SHOP_COUNT * HORIZON
    assert rows["step"].tolist() == list(range(1, HORIZON + 1)) * SHOP_COUNT
    errors = (rows["prediction"] / rows["sold"] - 1).abs()
    for row_mask in (rows["promotion"] == "yes", rows["sold"] < 1, rows["sold"] > 1000):
        assert errors[row_mask].mean() < 0.08


def test_prediction_intervals_are_calibrated_ordered_and_widen_with_the_step(forecasts):
    rows = FUTURE.merge(forecasts, on=["shop", "month"])
    is_covered = rows["sold"].between(rows["prediction_lower"], rows["prediction_upper"])
    assert 0.82 < is_covered.mean() < 0.97
    assert 0.62 < (rows["sold"] < rows["quantile_0.75"]).mean() < 0.88
    quantile_columns = ["prediction_lower", "quantile_0.25", "quantile_0.5", "quantile_0.75"]
    assert (np.diff(rows[[*quantile_columns, "prediction_upper"]]) >= 0).all()
    width = (rows["prediction_upper"] - rows["prediction_lower"]) / rows["prediction"]
    assert width.groupby(rows["step"]).mean().is_monotonic_increasing


def test_backtest_reports_metrics_and_gates_by_step_and_by_series(model):
    result = run_cli_json("evaluate", "--run", model.path)
    assert model.passed
    assert len(result["gates"]) == 3 + HORIZON + 50
    assert result["metrics"]["mase"] < 0.5 * result["baselines"]["seasonal_naive"]["mase"]
    steps = result["metrics"]["by_step"]
    assert [step_metrics["step"] for step_metrics in steps] == list(range(1, HORIZON + 1))
    assert steps[0]["mase"] < steps[-1]["mase"]
    assert steps[0]["rows"] >= 3 * SHOP_COUNT
    assert len(result["slices"]["shop"]["groups"]) == SHOP_COUNT
    assert sum(read_run_json(model)["rows"].values()) == len(HISTORY)


def test_new_rows_are_evaluated_with_the_training_history(model, forecasts):
    rows = FUTURE.merge(forecasts, on=["shop", "month"])
    scale = HISTORY.groupby("shop")["sold"].diff(12).abs().groupby(HISTORY["shop"]).mean()
    errors = (rows["prediction"] - rows["sold"]).abs()
    for frame in (FUTURE, pd.concat([FUTURE, HISTORY])):
        result = model.evaluate(frame)
        assert result["rows"] + sum(result["left_out"].values()) == len(frame)
        assert result["metrics"]["mase"] == pytest.approx((errors / rows["shop"].map(scale)).mean())
        assert result["metrics"]["wape"] == pytest.approx(errors.sum() / rows["sold"].sum())
    with pytest.raises(UserError, match="follow the training data"):
        model.evaluate(HISTORY)
    assert not model.evaluate(FUTURE.assign(sold=FUTURE["sold"] * 2))["passed"]


def test_history_is_read_from_the_current_training_file_and_not_stored_in_the_run(model):
    source = model.path.parent / "sales.csv"
    expected = model.evaluate(FUTURE)["metrics"]
    earlier, latest = split_by_time(FUTURE, 4)
    original = source.read_bytes()
    try:
        pd.concat([HISTORY, earlier]).to_csv(source, index=False)
        result = model.evaluate(latest)
        assert result["rows"] == len(latest)
        assert not result["left_out"]
        with pytest.raises(UserError, match="not given on 2023-07-01"):
            model.forecast(future=FUTURE_COVARIATES)
        source.unlink()
        with pytest.raises(UserError, match="--input"):
            model.forecast(future=FUTURE_COVARIATES)
        assert model.evaluate(make_sales())["metrics"] == pytest.approx(expected)
        assert model.report().exists()
    finally:
        source.write_bytes(original)


def test_forecast_depends_only_on_the_history_of_its_series(model, forecasts):
    shop_history = HISTORY[HISTORY["shop"] == "shop 41"]
    expected = forecasts[forecasts["shop"] == "shop 41"]
    unobserved_future = FUTURE[FUTURE["shop"] == "shop 41"].assign(sold=np.nan, weather=99.0)
    leaking = FUTURE.assign(sold=0.0, weather=99.0)
    for actual in (
        model.forecast(shop_history.sample(frac=1, random_state=0), leaking),
        model.forecast(pd.concat([shop_history, unobserved_future]).assign(shop="never seen")),
    ):
        np.testing.assert_allclose(
            actual[PREDICTION_COLUMNS], expected[PREDICTION_COLUMNS], rtol=1e-5
        )


@pytest.mark.parametrize("row_count", [1, 2, 5, 14])
def test_short_unseen_series_has_a_plausible_forecast(model, row_count):
    shop_history = (
        make_sales().query("shop == 'shop 30'").assign(shop="new").tail(row_count + HORIZON)
    )
    actual = model.forecast(*split_by_time(shop_history))
    assert (
        (actual["prediction"] / shop_history["sold"].to_numpy()[row_count:]).between(0.4, 2.5).all()
    )
    assert (actual["prediction_lower"] >= 0).all()


def test_isolated_outlier_is_masked_and_reported_but_a_seasonal_peak_is_not(model, caplog):
    shop_history = HISTORY[HISTORY["shop"] == "shop 30"]
    expected = model.forecast(shop_history, FUTURE_COVARIATES)["prediction"]
    with_outlier = shop_history.assign(
        sold=shop_history["sold"].mask(shop_history["month"] == "2022-09-01", 1e6)
    )
    np.testing.assert_allclose(
        model.forecast(with_outlier, FUTURE_COVARIATES)["prediction"], expected, rtol=0.1
    )
    assert "masked: 2022-09-01 for shop 'shop 30'" in caplog.text
    with_peaks = shop_history.assign(
        sold=shop_history["sold"] * np.where(shop_history["month"].dt.month == 3, 30, 1)
    )
    assert model.forecast(with_peaks, FUTURE_COVARIATES)["prediction"][2] > 15 * expected[2]


def test_negative_series_is_not_clipped_to_the_training_range(model):
    shop_history = HISTORY[HISTORY["shop"] == "shop 30"]
    assert (
        model.forecast(shop_history.assign(sold=shop_history["sold"] - 1000), FUTURE_COVARIATES)[
            "prediction"
        ]
        < -900
    ).all()


def test_missing_future_covariate_error_names_the_series_and_the_date(model):
    is_removed = (FUTURE_COVARIATES["shop"] == "shop 7") & (
        FUTURE_COVARIATES["month"] == "2023-03-01"
    )
    for future in (
        FUTURE_COVARIATES[~is_removed],
        FUTURE_COVARIATES.assign(promotion=FUTURE_COVARIATES["promotion"].mask(is_removed)),
    ):
        with pytest.raises(
            UserError, match="'promotion' is not given on 2023-03-01 for shop 'shop 7'"
        ):
            model.forecast(future=future)
    assert "--future" in run_cli("forecast", "--run", model.path, code=2).stderr
    with pytest.raises(UserError, match="annctl forecast"):
        model.predict(FUTURE)


def test_cli_and_server_match_the_python_api(model, forecasts):
    FUTURE_COVARIATES.to_csv("plan.csv", index=False)
    stdout = run_cli("forecast", "--run", model.path, "--future", "plan.csv").stdout
    actual = pd.read_csv(io.StringIO(stdout), parse_dates=["month"])
    pd.testing.assert_frame_equal(actual, forecasts, check_dtype=False)
    run_cli("forecast", "--run", model.path, "--future", "plan.csv", "--output", "plan.csv", code=2)

    def to_shop_records(frame):
        return json.loads(
            frame[frame["shop"] == "shop 0"].to_json(
                orient="records", date_format="iso", double_precision=15
            )
        )

    with start_server(model.path) as send_request:
        status, response = send_request(
            "/forecast",
            {"history": to_shop_records(HISTORY), "future": to_shop_records(FUTURE_COVARIATES)},
        )
        assert send_request("/forecast", {"history": to_shop_records(HISTORY)})[0] == 422
        assert (
            send_request(
                "/forecast",
                {"histroy": to_shop_records(HISTORY), "future": to_shop_records(FUTURE_COVARIATES)},
            )[0]
            == 422
        )
    served = pd.DataFrame(response["forecasts"])
    assert status == 200
    assert served["month"][0] == "2023-01-01"
    np.testing.assert_allclose(
        served[PREDICTION_COLUMNS], forecasts[PREDICTION_COLUMNS][:HORIZON], rtol=1e-4
    )


def test_saved_model_accepts_raw_windows_with_gaps(model):
    window = read_run_json(model)["forecast"]["window"]
    rows = make_sales().query("shop == 'shop 50'").tail(window + HORIZON).reset_index(drop=True)
    rows.loc[[0, 1, window - 3], "sold"] = np.nan
    past = rows[:window]
    actual = predict_with_saved_model(
        model,
        sold=[past["sold"], past["sold"] * np.nan],
        weather=[past["weather"]] * 2,
        promotion=[rows["promotion"]] * 2,
        month=[rows["month"].to_numpy().astype("datetime64[s]").astype(float)] * 2,
        region=rows["region"][:2],
    )
    expected = model.forecast(past.dropna(), rows[window:])
    for column_name, output_name in zip(
        PREDICTION_COLUMNS, ("prediction", "lower", "upper"), strict=True
    ):
        np.testing.assert_allclose(actual[output_name][0], expected[column_name], rtol=1e-4)
    assert np.isnan(actual["prediction"][1]).all()


def test_report_shows_typical_and_worst_series_with_their_history(model):
    run = Run.open(model.path)
    examples = select_series_examples(
        run, TargetRows.split_by_target(ScoredRows.from_run(run), Predictor(run))[0]
    )
    assert [example.kind for example in examples] == ["typical"] * 3 + ["worst"] * 3
    assert examples[3].mase > 1.5 * examples[0].mase
    sold = HISTORY.set_index(["shop", "month"])["sold"][examples[3].name]
    times = pd.to_datetime(np.r_[examples[3].history_times, examples[3].times], unit="s")
    np.testing.assert_allclose(sold[times], np.r_[examples[3].history, examples[3].y_true])
    assert examples[3].name in model.report().read_text()


@pytest.mark.slow
def test_random_intermittent_demand_is_forecast_at_its_mean_and_fails_the_baseline_gate():
    rng = np.random.default_rng(0)
    demand = (rng.random((40, 60)) < 0.2) * 10
    frame = to_long_format(np.vstack([demand, demand]))
    model = train_on_dataframe(
        frame, DATA_CONFIG, model={"auto": "fast"}, gates={"beats_baseline": True}
    )
    assert not model.passed
    actual = model.forecast()
    assert actual["prediction"].mean() == pytest.approx(2, rel=0.2)
    assert actual["prediction_lower"].between(0, 0.5).mean() > 0.9


@pytest.mark.parametrize(
    "layers",
    [
        [{"Conv1D": {"filters": 8, "kernel_size": 3}}, "Flatten", "Dense"],
        pytest.param([{"LSTM": {"units": 24}}, {"Dense": {"units": 6}}], marks=pytest.mark.slow),
        pytest.param([{"GRU": {"units": 24, "dropout": 0.1}}, "Dense"], marks=pytest.mark.slow),
    ],
    ids=lambda layers: next(iter(layers[0])),
)
def test_user_defined_layers_forecast_every_step_and_are_scored_on_the_test_file(layers):
    history, test_rows = split_by_time(
        make_sales()[["shop", "month", "promotion", "sold"]], 2 * HORIZON
    )
    test_rows.to_csv("later.csv", index=False)
    data = DATA_CONFIG | {"known": "promotion", "window": 14, "test": "later.csv"}
    fit = {"epochs": 12, "early_stopping": 3}
    model = train_on_dataframe(history, data, model={"layers": layers}, fit=fit)
    run_json = read_run_json(model)
    assert run_json["rows"]["test"] == len(test_rows)
    assert "val_loss" in run_json["history"][0]
    assert run_json["metrics"]["mase"] < 0.85 * run_json["baselines"]["seasonal_naive"]["mase"]
    assert 0.8 < run_json["metrics"]["coverage"] < 0.98
    assert model.forecast(future=test_rows)["month"].min() == test_rows["month"].min()
