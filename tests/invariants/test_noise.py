"""Random targets score at chance level, with duplicates, groups, time order, windows or folds."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_config, make_dataset, read_run_json, train_on_dataframe
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import annctl

# Large enough to memorize the training set, so that any leakage raises the test score.
OVERFITTING_CONFIG = {
    "model": {"layers": [{"Dense": {"units": 128, "activation": "relu"}}] * 2 + ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.01}}},
    "fit": {"epochs": 60, "batch_size": 64},
}
TASKS = ["binary", "multiclass", "regression", "multilabel"]
BASELINE_GATES = {"beats_baseline": True}


def make_noise_frame(seed, row_count=240, task="binary", discrete=False):
    rng = np.random.default_rng(seed)
    values = rng.integers(3, size=(row_count, 6)) if discrete else rng.normal(size=(row_count, 6))
    frame = pd.DataFrame(values.round(2), columns=[f"x{index}" for index in range(6)])
    random_targets = {
        "binary": rng.choice(["heads", "tails"], row_count),
        "multiclass": rng.choice(list("abcd"), row_count),
        "regression": rng.lognormal(size=row_count).round(3),
        "multilabel": rng.choice(["", "a", "a", "b", "a|b", "a|c", "a|b|c"], row_count),
    }
    return frame.assign(y=random_targets[task])


def duplicate_rows(frame):
    duplicated = pd.concat([frame, frame], ignore_index=True)
    return duplicated.assign(loaded_at=pd.date_range("2024", periods=len(duplicated), freq="min"))


@hypothesis_settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    task=st.sampled_from(TASKS),
    discrete=st.booleans(),
    key=st.sampled_from([None, "group", "time"]),
)
def test_duplicate_rows_stay_in_one_split(seed, task, discrete, key):
    frame = duplicate_rows(make_noise_frame(seed, task=task, discrete=discrete))
    frame["batch"] = [f"b{row % 37}" for row in range(len(frame))]
    data_config = {"group": {"group": "batch"}, "time": {"time": "loaded_at"}}.get(key, {})
    preprocessing = {"loaded_at": "drop", "batch": "drop"}
    loaded_dataset = make_dataset(
        frame, {"target": "y", **data_config}, preprocessing=preprocessing, **OVERFITTING_CONFIG
    )
    row_ids_by_split = [set(split.row_indices % 240) for split in loaded_dataset.splits.values()]
    assert all(row_ids_by_split)
    assert sum(map(len, row_ids_by_split)) == len(set.union(*row_ids_by_split))


@pytest.mark.parametrize("task", TASKS)
def test_duplicated_random_targets_score_at_chance(task):
    frame, preprocessing = duplicate_rows(make_noise_frame(0, 400, task)), {"loaded_at": "drop"}
    model = train_on_dataframe(
        frame,
        {"target": "y"},
        preprocessing=preprocessing,
        gates=BASELINE_GATES,
        **OVERFITTING_CONFIG,
    )
    assert not model.passed
    assert model.metrics.get("roc_auc", model.metrics.get("r2")) < 0.62


@pytest.mark.slow
def test_random_target_does_not_leak_through_another_target():
    frame = make_noise_frame(0, 600)
    frame["twin"] = frame.y.mask(frame.index % 3 == 0)
    preprocessing = {"loaded_at": "drop"}
    model = train_on_dataframe(
        duplicate_rows(frame),
        {"target": ["y", "twin"]},
        preprocessing=preprocessing,
        gates=BASELINE_GATES,
    )
    assert not any(gate["passed"] for gate in read_run_json(model)["gates"])
    assert max(metrics["roc_auc"] for metrics in model.metrics.values()) < 0.62


@pytest.mark.parametrize("discrete", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_refit_that_memorizes_its_test_rows_scores_at_chance(discrete):
    frame = make_noise_frame(0, 600, discrete=discrete).drop(columns="x5")
    frame = frame.assign(year=2020 + np.arange(600) // 120)
    model = train_on_dataframe(
        frame,
        {"target": "y", "time": "year"},
        preprocessing={"year": "standard"},
        gates={"roc_auc": {"min": 0.7}},
        **OVERFITTING_CONFIG,
    )
    assert read_run_json(model)["data"]["repeats_by_chance"] == discrete
    for result in (model.evaluate(), read_run_json(model)):
        assert result["metrics"]["roc_auc"] < 0.62
        assert not result["passed"]
    result = model.evaluate(frame[480:])
    assert result["metrics"]["roc_auc"] > 0.8
    assert not result["passed"]


def test_panel_with_a_common_end_time_is_split_by_group():
    frame = make_noise_frame(0, 600).assign(store=np.arange(600) // 20, day=np.arange(600) % 20)
    data_config = {"target": "y", "group": "store", "time": "day"}
    model = train_on_dataframe(
        frame, data_config, gates={"accuracy": {"min": 0.7}}, **OVERFITTING_CONFIG
    )
    assert read_run_json(model)["rows"]["test"] == 120
    assert model.passed is False


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        [{"Dense": {"units": 256, "activation": "relu"}}] * 2 + ["PackedDense"],
        [
            {"PackedDense": {"units": 64, "activation": "relu"}},
            {"Dense": {"units": 64}},
            "PackedDense",
        ],
        [{"PackedDense": {"units": 64, "activation": "relu"}}, "PackedDense"],
    ],
    ids=["shared first layers", "shared middle layer", "independent members"],
)
def test_ensemble_interval_is_calibrated_out_of_fold(layers):
    sections = OVERFITTING_CONFIG | {"model": {"layers": [*layers, "EnsembleAverage"]}}
    model = train_on_dataframe(make_noise_frame(0, 400, "regression"), **sections)
    assert model.evaluate(make_noise_frame(1, 3000, "regression"))["metrics"]["coverage"] > 0.83


@pytest.mark.parametrize(
    ("task", "decision"),
    [
        ("binary", {}),
        ("binary", {"threshold": {"cost_ratio": 1.2}}),
        ("binary", {"threshold": "best_f1"}),
        ("multiclass", {}),
        ("regression", {}),
        ("multilabel", {}),
    ],
)
@pytest.mark.parametrize("weighted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_beats_baseline_gate_rarely_passes_on_noise(task, decision, weighted):
    """Each seed gives an independent test set for a network trained on random targets."""
    frame = make_noise_frame(0, task=task).assign(store=np.arange(240) // 5)
    sections = {"model": {"layers": ["Dense"]}, "fit": {"epochs": 30}, "decision": decision}
    data_config = {"target": "y", "group": "store"} | ({"weight": "w"} if weighted else {})
    rng = np.random.default_rng(0)
    model = train_on_dataframe(frame.assign(w=1), data_config, gates=BASELINE_GATES, **sections)
    pass_count = 0
    for seed in range(1, 41):
        new_rows = make_noise_frame(seed, 40, task).assign(store=np.arange(40))
        if seed % 2:  # Four stores, each with ten rows and one label.
            new_rows = new_rows.loc[np.arange(40) // 10].assign(x5=np.arange(40) / 1000)
        pass_count += model.evaluate(new_rows.assign(w=rng.lognormal(0, 1.5, 40)))["passed"]
    assert pass_count <= 3


@pytest.mark.slow
def test_a_window_on_noise_does_not_beat_the_mean():
    frame = make_noise_frame(0, 400, "regression")[["y"]].assign(
        day=pd.date_range("2024", periods=400)
    )
    model = train_on_dataframe(
        frame, {"target": "y", "time": "day", "window": 4}, gates=BASELINE_GATES
    )
    assert model.metrics["rmse"] < read_run_json(model)["baselines"]["last_value"]["rmse"]
    assert not model.passed


def test_duplicate_timestamp_is_rejected_and_a_group_column_is_suggested():
    days = pd.date_range("2024", periods=60).repeat(2)
    frame = pd.DataFrame({"day": days, "shop": ["a", "b"] * 60, "y": np.sqrt(np.arange(120))})
    with pytest.raises(annctl.UserError, match=r"(?s)2024-01-01 comes more.*'shop'.*data.group"):
        annctl.train(make_config(frame, {"time": "day", "window": 4}))
    assert len(make_dataset(frame, {"time": "day", "window": 4, "group": "shop"}).test)


@pytest.mark.slow
def test_warm_starts_on_noise_score_at_chance_and_stay_calibrated():
    """Each generation has more rows, another seed, order and dialect, and one copy of each row."""
    layers = [{"PackedDense": {"units": 128, "activation": "relu", "members": 3}}] * 2
    layers += [{"PackedDense": {"members": 3}}, "EnsembleAverage"]
    sections = OVERFITTING_CONFIG | {"model": {"layers": layers}, "gates": BASELINE_GATES}
    all_rows, parent = make_noise_frame(0, 600, "regression"), None
    for generation, row_count in enumerate((400, 500, 600)):
        frame = duplicate_rows(all_rows[:row_count]).sample(frac=1, random_state=generation)
        preprocessing = {"loaded_at": "drop"}
        config = make_config(
            frame, {"target": "y"}, seed=generation, preprocessing=preprocessing, **sections
        )
        if generation % 2:
            frame.to_csv("data.csv", index=False, sep=";", decimal=",")
        parent = annctl.train(config, init_from=parent)
        assert not parent.passed
        assert parent.metrics["r2"] < 0.05
    history = read_run_json(parent)["history"][-1]
    assert history["loss"] < 0.2 < 0.8 < history["val_loss"]  # It has memorized its rows.
    assert parent.evaluate(make_noise_frame(1, 3000, "regression"))["metrics"]["coverage"] > 0.85
