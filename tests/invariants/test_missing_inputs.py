"""Regression prediction intervals cover rows with missing or unseen inputs."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import predict_with_saved_model, train_on_dataframe

import annctl
from annctl.inference.predictor import Predictor
from annctl.inference.rows import predict_rows
from annctl.runs.run import Run
from annctl.workflows.export import run_export

LINEAR_CONFIG = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.03}}},
    "fit": {"epochs": 15, "validation_split": 0.3},
}
NETWORKS = {"listed layers": LINEAR_CONFIG, "auto": {"model": {"auto": "fast", "trees": True}}}
CITY_EFFECTS = {"p": 0, "q": 5, "r": 10, "s": 20, "t": 25, "u": 40}
FILLER_WORDS = ["the", "flat", "room", "view", "near", "park", "street", "old", "big", "with"]
ABLATIONS = {
    "missing number": {"size": np.nan},
    "missing category": {"city": ""},
    "unseen category": {"city": "elsewhere"},
    "missing date": {"day": None},
    "missing text": {"review": ""},
    "number that training often lacked": {"floor": np.nan},
    "correlated numbers": {"size": np.nan, "size_copy": np.nan},
    "several": {"size": np.nan, "city": "elsewhere", "day": None, "review": ""},
}


def make_rows(row_count, seed):
    """`noise` and `junk` have no effect. A missing `garage` means none, which lowers the price."""
    rng = np.random.default_rng(seed)
    size, floor, noise, garage = rng.normal(size=(4, row_count))
    city, days = rng.choice(list(CITY_EFFECTS), row_count), rng.integers(0, 200, row_count)
    is_praised, has_garage = rng.random((2, row_count)) < [[0.5], [0.7]]
    price = 200 + 10 * size + 6 * floor + days / 8 + 12 * is_praised + 8 * has_garage
    price += pd.Series(city).map(CITY_EFFECTS) + rng.normal(0, 2, row_count)
    words = rng.choice(FILLER_WORDS, (row_count, 8))
    columns = {
        "size": size,
        "size_copy": size + rng.normal(0, 0.05, row_count),
        "floor": floor,
        "noise": noise,
        "garage": np.where(has_garage, garage, np.nan),
        "city": city,
        "junk": rng.choice(["a", "b", "c"], row_count),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        "review": pd.Series(map(" ".join, words)) + np.where(is_praised, " lovely", " damp"),
        "price": price,
    }
    return pd.DataFrame(columns).round(dict.fromkeys(("size", "size_copy", "price"), 3))


def measure_interval(predictions, targets):
    """Returns the coverage and the mean width of the prediction intervals."""
    lower, upper = predictions.prediction_lower, predictions.prediction_upper
    return targets.between(lower, upper).mean(), (upper - lower).mean()


@pytest.fixture(
    scope="module", params=["listed layers", pytest.param("auto", marks=pytest.mark.slow)]
)
def model(request, tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("missing_inputs"), make_rows(2000, 0)
    rows.loc[::8, "floor"] = np.nan
    rows.to_csv(directory / "train.csv", index=False)
    config = {
        "data": {"train": directory / "train.csv", "target": "price"},
        "preprocessing": {"review": "text"},
        "decision": {"quantiles": [0.2, 0.8]},
        "baselines": False,
    }
    return annctl.train(config | NETWORKS[request.param], out=directory / "run")


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_interval_and_quantiles_keep_their_coverage_under_ablation(model, ablation):
    rows = make_rows(3000, 1)
    predictions = model.predict(rows.assign(**ABLATIONS[ablation]))
    coverage, width = measure_interval(predictions, rows.price)
    assert coverage >= 0.85
    errors = rows.price - predictions.prediction
    assert width < 1.6 * np.ptp(np.quantile(errors, [0.05, 0.95]))
    assert (rows.price < predictions["quantile_0.2"]).mean() < 0.27
    assert (rows.price > predictions["quantile_0.8"]).mean() < 0.27


def test_an_irrelevant_input_adds_no_width(model):
    rows = make_rows(3000, 1)
    _, complete_width = measure_interval(model.predict(rows), rows.price)
    ablated = model.predict(rows.assign(noise=np.nan, junk="unseen"))
    coverage, width = measure_interval(ablated, rows.price)
    assert coverage >= 0.85
    assert width < 1.15 * complete_width


def test_complete_rows_and_informative_missing_values_have_nominal_coverage(model):
    rows = make_rows(5000, 1)
    for _, group in rows.groupby(rows.garage.isna()):
        coverage, width = measure_interval(model.predict(group), group.price)
        assert 0.85 <= coverage < 0.99
        assert width < 16  # The noise alone needs 6.6, and a missing `floor` 21.


@pytest.mark.parametrize("column", ["size", "floor", "city", "day"])
def test_an_omitted_column_keeps_its_prediction_and_widens_the_interval(model, column):
    predictor = Predictor(Run.open(model.path))
    row = json.loads(make_rows(20, 1).dropna().iloc[0].to_json(date_format="iso"))
    del row[column]
    [omitted] = predict_rows(predictor, [row], "rows")
    [explicit] = predict_rows(predictor, [row | omitted["filled"]], "rows")
    assert omitted["prediction"] == explicit["prediction"]
    assert omitted["upper"] - omitted["lower"] > 1.5 * (explicit["upper"] - explicit["lower"])


def test_the_saved_model_widens_the_same_rows(model):
    rows = pd.concat(
        [make_rows(3, 2).assign(**overrides) for overrides in ({}, *ABLATIONS.values())]
    )
    rows["day"] = pd.to_datetime(rows.day)
    seconds = (rows.day - pd.Timestamp(0)).dt.total_seconds()
    raw = rows.assign(day=seconds).drop(columns="price").to_dict("list")
    actual, expected = predict_with_saved_model(model.path, **raw), model.predict(rows)
    assert actual["lower"] == pytest.approx(expected.prediction_lower.to_numpy(), abs=0.05)
    assert actual["upper"] == pytest.approx(expected.prediction_upper.to_numpy(), abs=0.05)


@pytest.mark.slow
def test_onnx_client_following_the_io_spec_gets_the_wider_interval(tmp_path):
    rows = make_rows(1000, 0)[["size", "city", "price"]].assign(
        size=lambda frame: frame["size"] + 9
    )
    model = train_on_dataframe(rows, preprocessing={"size": "log"}, **LINEAR_CONFIG)
    run_export(Run.open(model.path), "onnx", tmp_path / "model.onnx")
    size, city = json.loads((tmp_path / "model.onnx.json").read_text())["columns"]
    sizes = (np.log([9, size["fill"], 9, 9]) - size["center"]) / size["scale"]
    cities = [city["ids"]["p"], city["ids"]["p"], city["blank"], city["unknown"]]
    model_inputs = np.column_stack([sizes, cities]).astype(np.float32)
    [actual] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"prepared": model_inputs}
    )
    explicit = pd.DataFrame({"size": [9, None, 9, 9], "city": ["p", "p", None, "elsewhere"]})
    assert actual == pytest.approx(model.predict(explicit).to_numpy(), abs=0.05)
    widths = actual[:, 2] - actual[:, 1]
    assert widths[1:].min() > 1.1 * widths[0]


@pytest.mark.slow
def test_multihot_ordinal_and_embedded_columns_are_covered():
    def make_categorical_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        has_extra = rng.random((row_count, 4)) < 0.5
        has_extra[:, 3] |= ~has_extra.any(axis=1)
        grade, shop = rng.integers(0, 6, row_count), rng.integers(0, 30, row_count)
        extras = ["|".join(np.array(["lift", "pool", "yard", "attic"])[row]) for row in has_extra]
        y = has_extra @ [9, 6, 3, 0] + 3 * grade + 7 * np.sin(shop) + rng.normal(size=row_count)
        columns = {"extras": extras, "grade": np.array(list("abcdef"))[grade]}
        return pd.DataFrame(columns | {"shop": [f"shop {index}" for index in shop], "y": y})

    preprocessing = {"extras": "multihot", "grade": "ordinal", "shop": "embedding"}
    model = train_on_dataframe(
        make_categorical_rows(2000, 0), preprocessing=preprocessing, **LINEAR_CONFIG
    )
    rows, predictor = make_categorical_rows(1000, 1), Predictor(Run.open(model.path))
    for column in preprocessing:
        for value in (None, "unseen"):
            predictions = model.predict(rows.assign(**{column: value}))
            assert measure_interval(predictions, rows.y)[0] >= 0.85, (column, value)
        records = rows.drop(columns=column).to_dict("records")
        omitted = pd.DataFrame(predict_rows(predictor, records, "rows"))
        assert rows.y.between(omitted.lower, omitted.upper).mean() >= 0.85, column


@pytest.mark.slow
def test_a_wide_table_is_covered_whichever_columns_are_missing():
    def make_wide_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(row_count, 120))
        x[:, 60:] += 2 * rng.normal(size=(row_count, 1))  # a block of correlated weak inputs
        y = 5 * x[:, 0] + 0.05 * x[:, 60:].sum(axis=1) + rng.normal(size=row_count)
        return pd.DataFrame(x.round(3)).add_prefix("x").assign(y=y)

    optimizer = {"optimizer": {"Adam": {"learning_rate": 0.003}}}
    model, rows = (
        train_on_dataframe(make_wide_rows(4000, 0), **LINEAR_CONFIG | {"compile": optimizer}),
        make_wide_rows(2000, 1),
    )
    for missing in (slice(1), slice(1, 60), slice(60, 90), slice(60, 120), slice(119)):
        predictions = model.predict(rows.assign(**dict.fromkeys(rows.columns[missing], np.nan)))
        coverage, width = measure_interval(predictions, rows.y)
        assert coverage >= 0.85, missing
        assert width < 1.5 * 3.29 * (rows.y - predictions.prediction).std(), missing
