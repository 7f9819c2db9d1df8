"""Trained regression models: prediction intervals, quantiles, exposure and extrapolation."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    make_dataset,
    predict_with_saved_model,
    read_run_json,
    run_cli,
    train_on_dataframe,
)
from scipy import stats

import annctl
from annctl.errors import UserError
from annctl.evaluation.baselines.runner import _should_train_baselines
from annctl.network.plan import resolve_training_plan
from annctl.runs.run import Run
from annctl.workflows.drift import run_drift
from annctl.workflows.export import run_export

QUANTILE_LEVELS = [0.1, 0.5, 0.9]
QUANTILE_COLUMNS = [f"quantile_{level}" for level in QUANTILE_LEVELS]
OUTPUT_COLUMNS = ["prediction", "prediction_lower", "prediction_upper", *QUANTILE_COLUMNS]


def make_apartments(row_count, seed):
    """The price is proportional to the size; its noise is four times as large at an auction."""
    rng = np.random.default_rng(seed)
    size, is_auction = rng.uniform(20, 120, row_count).round(1), rng.random(row_count) < 0.5
    noise_scale = np.where(is_auction, 0.4, 0.1)
    price = 1000 * size * np.exp(noise_scale * rng.normal(size=row_count) - noise_scale**2 / 2)
    columns = {"size": size, "sale": np.where(is_auction, "auction", "agent")}
    return pd.DataFrame(
        columns | {"views": rng.lognormal(3, 2, row_count), "price": price.round(2)}
    )


def make_policies(row_count, seed):
    rng = np.random.default_rng(seed)
    age, years = rng.uniform(18, 80, row_count).round(), rng.uniform(0.1, 10, row_count).round(2)
    return pd.DataFrame({"age": age, "years": years, "claims": rng.poisson(20 / age * years)})


def train_and_load(directory, frame, data=None, **sections):
    frame.to_csv(directory / "train.csv", index=False)
    data = {"train": directory / "train.csv", "target": frame.columns[-1], **(data or {})}
    model = annctl.train({"data": data, "baselines": False, **sections}, out=directory / "run")
    return annctl.load(model.path)


def is_covered(predictions, y_true):
    return y_true.between(predictions.prediction_lower, predictions.prediction_upper)


def compute_coverage_by_quintile(predictions, y_true):
    return (
        is_covered(predictions, y_true)
        .groupby(pd.qcut(predictions.prediction, 5), observed=True)
        .mean()
    )


@pytest.fixture(scope="module")
def price_model(tmp_path_factory):
    return train_and_load(
        tmp_path_factory.mktemp("prices"),
        make_apartments(3000, 0),
        preprocessing={"views": "log"},
        decision={"quantiles": [0.9, 0.1, 0.5]},
        compile={"metrics": ["mae"]},
        gates={"wape": {"max": 0.25}, "interval_score": {"max": 1}},
    )


@pytest.fixture(scope="module")
def claims_model(tmp_path_factory):
    rows = make_policies(3000, 0)
    rows.loc[:9, ["years", "claims"]] = 0
    return train_and_load(tmp_path_factory.mktemp("claims"), rows, {"exposure": "years"})


def test_interval_has_nominal_coverage_per_quintile_and_row_specific_width(price_model):
    rows = make_apartments(20_000, 1)
    predictions = price_model.predict(rows)
    assert compute_coverage_by_quintile(predictions, rows.price).between(0.86, 0.95).all()
    assert is_covered(predictions, rows.price).groupby(rows.sale).mean().between(0.86, 0.95).all()
    widths = (predictions.prediction_upper - predictions.prediction_lower).groupby(rows.sale).mean()
    assert widths["auction"] > 3 * widths["agent"]
    assert predictions.prediction.sum() == pytest.approx(rows.price.sum(), rel=0.02)


def test_quantiles_are_calibrated_and_do_not_cross(price_model):
    rows = make_apartments(20_000, 1)
    predictions = price_model.predict(rows)
    assert [(rows.price < predictions[name]).mean() for name in QUANTILE_COLUMNS] == pytest.approx(
        QUANTILE_LEVELS, abs=0.03
    )
    extrapolated = price_model.predict(rows.assign(size=np.linspace(-500, 900, len(rows))))
    ordered = extrapolated[["prediction_lower", *QUANTILE_COLUMNS, "prediction_upper"]].to_numpy()
    assert np.diff(ordered).min() >= 0
    assert ordered.min() == 0 <= extrapolated.prediction.min()


def test_extrapolation_widens_the_interval_and_saturates(price_model):
    rows = pd.DataFrame({"size": [120, 200, 300, 1e9], "sale": "agent", "views": 20})
    predictions = price_model.predict(rows)
    assert list(predictions.prediction) == pytest.approx([120e3, 200e3, 300e3, 370e3], rel=0.15)
    widths = (predictions.prediction_upper - predictions.prediction_lower).to_numpy()
    assert 1.5 * widths[0] < widths[1] < widths[2] < widths[3]
    unrelated = price_model.predict(rows[:1].assign(views=[1e9]))
    assert unrelated.prediction[0] == pytest.approx(predictions.prediction[0], rel=0.1)


def test_wape_and_interval_score_can_be_gated(price_model):
    assert [gate["passed"] for gate in read_run_json(price_model)["gates"]] == [True, False]


@pytest.mark.slow
def test_saved_model_and_onnx_match_predict(price_model, tmp_path):
    rows = make_apartments(50, 2).assign(size=np.linspace(0, 400, 50))
    expected = price_model.predict(rows)[OUTPUT_COLUMNS].to_numpy()
    exported = predict_with_saved_model(
        price_model.path, **rows.drop(columns="price").to_dict("list")
    )
    names = ["prediction", "lower", "upper", *QUANTILE_COLUMNS]
    assert np.column_stack([exported[name] for name in names]) == pytest.approx(expected, abs=5)

    run_export(Run.open(price_model.path), "onnx", tmp_path / "prices.onnx")
    io_spec = json.loads((tmp_path / "prices.onnx.json").read_text())
    model_inputs = np.zeros((len(rows), 3), np.float32)
    for column in io_spec["columns"]:
        values = rows[column["column"]]
        if column["kind"] == "category":
            values = values.map(column["ids"])
        else:
            values = np.log(values) if "floor" in column else values
            values = (values - column["center"]) / column["scale"]
        model_inputs[:, column["positions"][0]] = values
    session = onnxruntime.InferenceSession(tmp_path / "prices.onnx")
    assert io_spec["output"]["answers"] == names
    assert session.run(None, {"prepared": model_inputs})[0] == pytest.approx(expected, abs=5)


@pytest.mark.slow
def test_prediction_is_proportional_to_exposure(claims_model):
    years = np.array([0, 1, 3, 1000])
    predictions = claims_model.predict(pd.DataFrame({"age": 40, "years": years}))
    assert list(predictions.prediction) == pytest.approx(predictions.prediction[1] * years)
    assert predictions.prediction[1] == pytest.approx(0.5, rel=0.15)
    assert read_run_json(claims_model)["left_out"] == {"zero_exposure": 10}


@pytest.mark.slow
def test_count_intervals_have_integer_bounds_and_nominal_coverage(claims_model):
    rows = make_policies(20_000, 1)
    predictions, mean = claims_model.predict(rows), 20 / rows.age * rows.years
    true_coverage = stats.poisson.cdf(predictions.prediction_upper, mean)
    true_coverage -= stats.poisson.cdf(np.ceil(predictions.prediction_lower) - 1, mean)
    assert 0.89 < true_coverage.mean() < 0.95
    assert np.quantile(true_coverage, 0.02) > 0.75
    assert not (predictions.prediction_lower % 1).any()


@pytest.mark.slow
def test_mean_baseline_is_scaled_by_exposure(claims_model):
    rows = make_policies(5000, 2)
    result, rate = (
        claims_model.evaluate(rows),
        read_run_json(claims_model)["heads"][0]["task"]["mean"],
    )
    assert result["baselines"]["mean"]["mae"] == pytest.approx(
        abs(rows.claims - rate * rows.years).mean(), rel=1e-4
    )
    assert result["metrics"]["deviance"] < 0.8 * result["baselines"]["mean"]["deviance"]


@pytest.mark.slow
def test_missing_or_negative_exposure_gives_no_prediction(claims_model):
    pd.DataFrame({"age": 40, "years": [1, None, -2]}).to_csv("new.csv", index=False)
    run_cli("predict", "--run", claims_model.path, "--input", "new.csv", "--output", "out.csv")
    predictions = pd.read_csv("out.csv")
    assert list(predictions.prediction.isna()) == [False, True, True]
    assert "exposure 'years' is blank or negative" in predictions.error[1]
    assert np.isnan(
        predict_with_saved_model(claims_model.path, age=[40, 40], years=[np.nan, -2])["prediction"]
    ).all()


@pytest.mark.slow
def test_evaluation_excludes_rows_with_zero_exposure(claims_model):
    rows = make_policies(100, 1)
    rows.loc[:9, "years"] = 0
    result = claims_model.evaluate(rows)
    assert result["left_out"] == {"their exposure is 0": 10}
    assert result["metrics"] == claims_model.evaluate(rows[10:])["metrics"]


@pytest.mark.slow
def test_missing_exposure_is_reported_as_drift(claims_model):
    rows = make_policies(300, 1)
    rows.loc[::3, "years"] = np.nan
    rows.to_csv("new.csv", index=False)
    result = run_drift(Run.open(claims_model.path), "new.csv")
    assert result.row_count == 300
    assert result.drifted_columns == ["years"]


def test_interval_covers_point_masses_at_both_bounds():
    rows = make_apartments(6000, 0)[["size", "price"]]
    rows["price"] = (rows.price / 1e4).clip(3.3, 9.7)  # Neither bound is exact in float32.
    sections = {"model": {"layers": ["Dense"]}, "decision": {"extrapolate": True}}
    optimizer = {"Adam": {"learning_rate": 0.02}}
    model = train_on_dataframe(
        rows[:2000], compile={"optimizer": optimizer}, fit={"epochs": 5}, **sections
    )
    test_rows = rows[2000:].query("21 < size < 119").reset_index(drop=True)
    predictions = model.predict(test_rows)
    assert is_covered(predictions, test_rows.price)[test_rows.price.isin([3.3, 9.7])].mean() > 0.8
    assert predictions.stack().between(3.3 - 1e-5, 9.7 + 1e-5).all()


def test_quantile_outputs_do_not_count_toward_the_baseline_cost_limit():
    rows = pd.DataFrame(np.random.default_rng(0).random((4000, 101)).round(3)).add_prefix("x")
    wide_dataset = make_dataset(
        rows, baselines=True, decision={"quantiles": [n / 100 for n in range(1, 100)]}
    )
    assert _should_train_baselines(wide_dataset, resolve_training_plan(wide_dataset))


@pytest.mark.parametrize("loss", ["gamma", {"tweedie": {"power": 1.2}}], ids=["gamma", "tweedie"])
def test_user_defined_layers_get_a_log_link_and_scale_dependent_intervals(loss):
    model = train_on_dataframe(
        make_apartments(2000, 0)[["size", "price"]],
        preprocessing={"size": "log"},
        model={"layers": ["Dense"]},
        compile={"loss": loss, "optimizer": {"Adam": {"learning_rate": 0.01}}},
        fit={"epochs": 10, "validation_split": 0.5},
    )
    rows = make_apartments(20_000, 1)
    predictions = model.predict(rows)
    assert list(predictions.prediction[:50]) == pytest.approx(1000 * rows["size"][:50], rel=0.08)
    assert compute_coverage_by_quintile(predictions, rows.price).between(0.85, 0.95).all()


@pytest.mark.parametrize(
    ("column_overrides", "data", "sections", "message"),
    [
        ({}, {}, {"compile": {"loss": "gamma"}}, "gamma needs a target above 0"),
        ({"claims": [-1, 2.5] * 50}, {}, {"compile": {"loss": "poisson"}}, "goes down to -1"),
        ({}, {}, {"compile": {"loss": {"tweedie": {"power": 3}}}}, "from 1 to 2"),
        ({"years": [1, None] * 50}, {"exposure": "years"}, {}, "csv:3.*is not a valid exposure"),
        ({}, {"exposure": "yaers"}, {}, "no column 'yaers'"),
        ({}, {"exposure": "years", "weight": "years"}, {}, "another role"),
        ({"claims": ["a", "b"] * 50}, {"exposure": "years"}, {}, "needs regression"),
        ({"claims": ["a", "b"] * 50}, {}, {"decision": {"quantiles": 0.5}}, "needs regression"),
        ({}, {}, {"decision": {"quantiles": [10, 90]}}, "less than 1"),
        ({"age": [-1, 2] * 50}, {}, {"preprocessing": {"age": "log"}}, "from 0 up"),
        ({}, {"task": "regression"}, {"gates": {"deviance": {"max": 1}}}, "not a deviance"),
    ],
)
def test_invalid_regression_config_is_rejected(column_overrides, data, sections, message):
    with pytest.raises(UserError, match=message):
        resolve_training_plan(
            make_dataset(make_policies(100, 0).assign(**column_overrides), data, **sections)
        )
