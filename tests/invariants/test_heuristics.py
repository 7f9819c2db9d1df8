"""Heuristics that drop or retype a column defer to the data and never leak the target."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import SMALL_MODEL_CONFIG, make_dataset, train_on_dataframe
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.workflows.init import run_init

TASKS = ["binary", "multiclass", "regression", "multilabel"]
ROW_COUNT = 400
SEEDS = st.integers(0, 999)


def make_table(rng, signal, task, noise=0.5, **columns):
    """A table whose target `y` depends on `signal` alone. `x` and `kind` are noise."""
    row_count = len(signal)
    score = (signal - signal.mean()) / (signal.std() or 1) + rng.normal(0, noise, row_count)
    targets = {
        "binary": np.where(score > 0, "yes", "no"),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(score, [-0.5, 0.5])],
        "regression": score.round(4),
        "multilabel": np.array(["a", "a|b", "b", "b|c"])[np.digitize(score, [-0.7, 0, 0.7])],
    }
    x, kind = rng.normal(size=row_count).round(4), rng.choice(list("abc"), row_count)
    return pd.DataFrame({"x": x, "kind": kind, **columns, "y": targets[task]})


def infer_types(frame, task, data_config=None, **sections):
    return make_dataset(
        frame, {"target": "y", "task": task, **(data_config or {})}, **sections
    ).preprocessor.column_types


@pytest.mark.parametrize("task", TASKS)
@hypothesis_settings(max_examples=6)
@given(
    seed=SEEDS,
    name=st.sampled_from(["day", "position", "week_id"]),
    signal_function=st.sampled_from([lambda t: t, np.square, lambda t: np.sin(t / 20)]),
    shuffled=st.booleans(),
)
def test_a_counter_that_predicts_the_target_is_kept(task, seed, name, signal_function, shuffled):
    rng, counter = np.random.default_rng(seed), np.arange(ROW_COUNT)
    counter = rng.permutation(counter) if shuffled else counter
    assert name in infer_types(
        make_table(rng, signal_function(counter), task, **{name: counter}), task
    )


@pytest.mark.parametrize("task", TASKS)
@hypothesis_settings(max_examples=8)
@given(
    seed=SEEDS,
    name=st.sampled_from(["Id", "Unnamed: 0", "sample"]),
    sort_by=st.sampled_from([[], ["y"], ["cause"], ["kind", "y"]]),
    ascending=st.booleans(),
)
def test_the_index_of_a_sorted_file_is_dropped(task, seed, name, sort_by, ascending):
    rng = np.random.default_rng(seed)
    cause = rng.normal(size=ROW_COUNT).round(4)
    frame = make_table(rng, cause, task, cause=cause).sort_values(sort_by, ascending=ascending)
    assert name not in infer_types(frame.assign(**{name: np.arange(ROW_COUNT)}), task)


@pytest.mark.parametrize("name", ["day", "position"])
@pytest.mark.parametrize("noise", [0, 0.5, 1, 2, 5])
def test_a_nearly_exact_trend_is_not_mistaken_for_sorting(name, noise):
    rng, counter = np.random.default_rng(0), np.arange(ROW_COUNT)
    frame = make_table(rng, counter, "regression", **{name: counter, "month": counter // 30})
    frame["y"] = 3 * counter + rng.normal(0, noise, ROW_COUNT)
    assert name in infer_types(frame, "regression")


@pytest.mark.parametrize("task", TASKS)
def test_targets_of_test_rows_select_no_feature(task):
    rng, day = np.random.default_rng(0), np.arange(ROW_COUNT)
    user = rng.integers(60, size=ROW_COUNT)
    frame = make_table(rng, day + 100 * rng.normal(size=60)[user], task, day=day, user=user)
    assert "day" in infer_types(frame, task)
    # The latest 80% are test rows, and only their targets keep the signal.
    frame["timestamp"] = rng.normal(size=ROW_COUNT).round(6)
    is_training = frame.timestamp <= frame.timestamp.quantile(0.2)
    frame.loc[is_training, "y"] = rng.permutation(frame.y[is_training])
    types = infer_types(frame, task, {"time": "timestamp", "test_split": 0.8})
    assert types["user"] == "robust"
    assert "day" not in types


@pytest.mark.parametrize("task", TASKS)
@hypothesis_settings(max_examples=3)
@given(seed=SEEDS, sparse=st.booleans())
def test_repeated_integers_are_categorical_only_if_not_ordinal(task, seed, sparse):
    rng = np.random.default_rng(seed)
    user, age, day_id, count, shop_id = rng.integers(150, size=(5, 3000))
    signal = rng.normal(size=150)[user] + age / 50 + day_id / 50
    user = rng.choice(10**6, 150, replace=False)[user] if sparse else user
    columns = {"user": user, "age": age, "day_id": day_id, "count": count, "shopId": shop_id}
    types = infer_types(make_table(rng, signal, task, **columns), task)
    assert {name for name in columns if types[name] == "embedding"} == {"user", "shopId"}


@pytest.mark.parametrize("task", TASKS)
def test_predictive_columns_with_identifier_names_are_kept(task):
    rng = np.random.default_rng(0)
    index = rng.choice(10**5, ROW_COUNT, replace=False)
    assert "Index" in infer_types(make_table(rng, index, task, Index=index), task)
    is_guest = np.arange(ROW_COUNT) % 6 == 0
    customer = np.where(is_guest, "guest", [f"C{number}" for number in index])
    for signal, expected in ((is_guest, True), (np.zeros(ROW_COUNT), False)):
        frame = make_table(rng, signal, task, customer_id=customer)
        assert ("customer_id" in infer_types(frame, task)) == expected


def make_ratings(row_count=1500):
    rng, day = np.random.default_rng(0), np.arange(row_count)
    user = rng.integers(100, size=row_count)
    signal = rng.normal(size=100)[user] + day / 500
    return make_table(rng, signal, "regression", 0.2, Id=day + 1, day=day, user=user)


def test_init_writes_what_train_infers_also_for_a_streamed_table(monkeypatch):
    inferred = make_dataset(make_ratings())
    run_init(Path("data.csv"), ["y"], Path("config.yaml"), [])
    preprocessing = yaml.safe_load(Path("config.yaml").read_text())["preprocessing"]
    assert preprocessing["Id"] == "drop"
    assert preprocessing["day"] == "robust"
    assert preprocessing["user"] == "embedding"
    configured = load_dataset(load_config(Path("config.yaml")))
    assert configured.preprocessor == inferred.preprocessor
    assert configured.test.row_indices.tolist() == inferred.test.row_indices.tolist()
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", "0.001")
    monkeypatch.setattr("annctl.data.readers.delimited.BLOCK_BYTES", 20_000)
    streamed = make_dataset(make_ratings())
    assert streamed.train.source.on_disk
    assert (
        streamed.preprocessor.features_by_column["user"]
        == inferred.preprocessor.features_by_column["user"]
    )


def test_a_test_file_needs_only_the_selected_columns():
    frame = make_ratings().assign(sample=np.random.default_rng(1).permutation(1500))
    frame[1400:].drop(columns=["Id", "sample"]).to_csv("test.csv", index=False)
    loaded_dataset = make_dataset(frame, {"target": "y", "test": "test.csv"})
    assert set(loaded_dataset.preprocessing.drop_reasons) == {"Id", "sample"}
    assert (
        not loaded_dataset.preprocessor.features_by_column["user"]
        .find_unknown_rows(loaded_dataset.test.get_column("user").values)
        .any()
    )


@pytest.mark.slow
def test_python_logs_dropped_and_kept_columns(caplog):
    frame = make_ratings(400).assign(y=lambda rows: 3 * rows.day)
    sections = SMALL_MODEL_CONFIG | {"compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}}}
    with caplog.at_level(logging.WARNING, "annctl"):
        model = train_on_dataframe(
            frame, preprocessing={"x": "drop"}, **sections | {"fit": {"epochs": 10}}
        )
    assert model.metrics["r2"] > 0.95
    assert "Dropped 'Id': an identifier" in caplog.text
    assert "'day' looks like a row identifier, but predicts the target" in caplog.text
    assert "Dropped 'x'" not in caplog.text
