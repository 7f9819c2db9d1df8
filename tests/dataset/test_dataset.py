"""Splitting, feature selection, target validation and streaming of tabular datasets."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_MODEL_CONFIG, make_dataframe, make_dataset, make_labeled_dataframe

from annctl.data.readers import delimited
from annctl.dataset.checks import collect_data_warnings
from annctl.errors import UserError
from annctl.network.plan import resolve_training_plan


def get_split_rows(loaded_dataset, frame, split_name="test"):
    return frame.iloc[getattr(loaded_dataset, split_name).row_indices]


def test_split_is_stratified_order_independent_and_stable_under_appends():
    frame = make_labeled_dataframe("level", 1000)
    test_rows = get_split_rows(make_dataset(frame), frame)
    assert len(test_rows) == 200
    assert (test_rows.level.value_counts() - frame.level.value_counts() / 5).abs().max() <= 1
    reordered = frame.sort_values("level")[["kind", "noise", "x", "level"]]
    assert set(get_split_rows(make_dataset(reordered), reordered).index) == set(test_rows.index)
    extended = pd.concat([frame, make_labeled_dataframe("level", 100, seed=1)], ignore_index=True)
    assert (
        len(set(test_rows.index) - set(get_split_rows(make_dataset(extended), extended).index)) < 10
    )
    assert set(get_split_rows(make_dataset(frame, seed=1), frame).index) != set(test_rows.index)
    assert set(
        get_split_rows(make_dataset(frame, preprocessing={"noise": "drop"}), frame).index
    ) == set(test_rows.index)


def test_duplicates_are_in_one_split_unless_they_are_coincidental():
    duplicated = pd.concat([make_labeled_dataframe("answer")] * 2)
    loaded_dataset = make_dataset(duplicated)
    assert not set(get_split_rows(loaded_dataset, duplicated).index) & set(
        get_split_rows(loaded_dataset, duplicated, "train").index
    )
    bits = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 2)), columns=["a", "b"])
    bits["y"] = bits.a ^ bits.b
    loaded_dataset = make_dataset(bits)
    assert len(loaded_dataset.test) == 80
    assert len(get_split_rows(loaded_dataset, bits, "train").drop_duplicates()) == 4


def test_rare_class_is_in_the_training_set_and_tiny_table_is_not_split():
    frame = make_labeled_dataframe("level")
    frame.loc[7, "level"] = "unique"
    assert 7 in make_dataset(frame, **SMALL_MODEL_CONFIG).train.row_indices
    assert (
        make_dataset(make_labeled_dataframe("amount", 10), **SMALL_MODEL_CONFIG).scored_split_name
        == "train"
    )


def test_group_split_is_disjoint_and_time_split_is_chronological():
    frame = make_labeled_dataframe("answer").assign(
        patient=np.arange(300) // 10, day=pd.date_range("2020-01-01", periods=300)
    )
    group_dataset = make_dataset(
        frame, {"target": "answer", "group": "patient"}, **SMALL_MODEL_CONFIG
    )
    patients = [
        set(get_split_rows(group_dataset, frame, split_name).patient)
        for split_name in ("train", "validation", "test")
    ]
    assert all(patients)
    assert sum(map(len, patients)) == 30
    time_dataset = make_dataset(frame, {"target": "answer", "time": "day"})
    assert (
        time_dataset.train.row_indices.max()
        < time_dataset.validation.row_indices.min()
        < time_dataset.validation.row_indices.max()
        < time_dataset.test.row_indices.min()
    )


def test_preprocessing_is_fitted_on_training_rows_only():
    frame = make_labeled_dataframe("amount")
    loaded_dataset = make_dataset(frame, **SMALL_MODEL_CONFIG)
    assert loaded_dataset.preprocessor.features_by_column["x"].center == pytest.approx(
        get_split_rows(loaded_dataset, frame, "train").x.mean()
    )
    assert loaded_dataset.tasks[0].center == pytest.approx(
        get_split_rows(loaded_dataset, frame, "train").amount.mean()
    )


def test_identifiers_are_dropped_and_timestamps_stay_distinct():
    frame = make_labeled_dataframe("answer")
    extra_columns = {
        "n": range(1, 301),
        "code": [f"C-{index}" for index in range(300)],
        "same": 5,
        "stamp": 1_700_000_000 + np.arange(300),
    }
    loaded_dataset = make_dataset(frame.assign(**extra_columns), {"target": "answer"})
    assert set(loaded_dataset.preprocessing.drop_reasons) == {"n", "code", "same"}
    assert len(
        np.unique(
            loaded_dataset.train.preprocess(loaded_dataset.preprocessor)[
                :, loaded_dataset.preprocessor.indices_by_column["stamp"]
            ]
        )
    ) == len(loaded_dataset.train)


@pytest.mark.parametrize(
    ("minority_class", "majority_class", "expected"),
    [
        ("sick", "well", "sick"),
        ("2", "1", "1"),
        ("-1", "1", "1"),
        ("no", "yes", "yes"),
        ("False", "True", "True"),
    ],
)
def test_positive_class_is_inferred(minority_class, majority_class, expected):
    task = make_dataset(
        make_dataframe()[["x"]].assign(y=[minority_class, majority_class, majority_class] * 100)
    ).tasks[0]
    assert task.name == "binary"
    assert sorted(task.classes) == sorted([minority_class, majority_class])
    assert task.positive_class == expected


def test_rows_with_a_missing_target_are_excluded_and_counted(caplog):
    loaded_dataset = make_dataset(
        make_dataframe()[["x"]].assign(y=["yes", "no", "", "NA", "no"] * 60)
    )
    assert len(loaded_dataset.train) + len(loaded_dataset.test) == 180
    assert loaded_dataset.tasks[0].classes == ["no", "yes"]
    assert "120 of 300 rows" in caplog.text


def test_unknown_and_misspelled_labels_are_rejected():
    frame = make_labeled_dataframe("answer")
    frame.assign(answer=frame.answer + ".").to_csv("test.csv", index=False)
    with pytest.raises(
        UserError, match=r"'(yes|no)\.' is not one of the classes seen in training \('no', 'yes'\)"
    ):
        make_dataset(frame, {"test": "test.csv"})
    frame.loc[0, "answer"] = "yes."
    with pytest.raises(UserError, match="spelled in two ways"):
        make_dataset(frame)


@pytest.mark.parametrize(("target", "feature_type"), [("amount", "standard"), ("answer", "onehot")])
def test_target_of_a_multi_target_model_cannot_be_a_feature(target, feature_type):
    frame = make_dataframe()
    data_config = {"target": ["amount", "answer"]}
    with pytest.raises(UserError, match="cannot also be a feature"):
        make_dataset(frame, data_config, preprocessing={target: feature_type})
    data_config["task"] = {"amount": "regression"}
    assert make_dataset(frame, data_config, preprocessing={"amount": "none"}).tasks[0].scale == 1


@pytest.mark.parametrize(
    ("weight", "problem"),
    [(-1, "negative weight"), (None, "not a valid weight"), (1e300, "out of range")],
)
def test_invalid_sample_weight_is_rejected_with_its_line_number(weight, problem):
    frame = make_labeled_dataframe("answer").assign(w=1.0)
    frame.loc[5, "w"] = weight
    with pytest.raises(UserError, match=rf"data.csv:7: .*{problem}"):
        make_dataset(frame, {"target": "answer", "weight": "w"})


def test_data_warnings_report_each_problem():
    frame = make_labeled_dataframe("answer")
    assert (
        collect_data_warnings(make_dataset(frame))
        == collect_data_warnings(make_dataset(make_labeled_dataframe("amount")))
        == []
    )
    frame = frame.assign(
        copy=frame.answer == "yes",
        user_id=np.arange(300) // 5,
        day=pd.date_range("2020", periods=300),
    )
    frame.loc[:20, "x"], frame.loc[:20, "kind"] = -999, " A"
    warning_text = "\n".join(
        collect_data_warnings(make_dataset(frame, {"target": "answer", "test": "data.csv"}))
    )
    for expected in (
        "'copy' alone gives",
        "data.group",
        "data.time",
        "[-999]",
        "merged",
        "300 of 300 test rows",
    ):
        assert expected in warning_text


def test_window_contains_only_earlier_rows_of_the_same_series():
    frame = pd.DataFrame(
        {
            "step": np.tile(np.arange(50), 2),
            "series": np.repeat(["a", "b"], 50),
            "y": np.arange(100) * 1.5,
        }
    )
    frame = frame.sample(frac=1, random_state=0)
    loaded_dataset = make_dataset(frame, {"time": "step", "group": "series", "window": 3})
    assert (
        len(loaded_dataset.train) + len(loaded_dataset.validation) + len(loaded_dataset.test) == 94
    )
    lag_feature = loaded_dataset.preprocessor.features_by_column["y"]
    windows = (
        loaded_dataset.test.preprocess(loaded_dataset.preprocessor)[:][
            ..., loaded_dataset.preprocessor.indices_by_column["y"][0]
        ]
        * lag_feature.scale
        + lag_feature.center
    )
    np.testing.assert_allclose(
        windows, loaded_dataset.test.y_true_by_target[0][:, None] - [4.5, 3, 1.5], atol=1e-3
    )


def test_streaming_and_in_memory_datasets_are_equal(monkeypatch):
    frame = make_labeled_dataframe("level", 5000).sort_values("kind")
    in_memory = make_dataset(frame)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 10_000)
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", "0.02")
    streamed = make_dataset(frame)
    assert streamed.train.source.on_disk
    assert streamed.preprocessor.features == in_memory.preprocessor.features
    assert streamed.preprocessing.summaries == in_memory.preprocessing.summaries
    preprocessed = streamed.preprocessed_train
    np.testing.assert_array_equal(
        preprocessed.x[:],
        replace(in_memory.train, row_indices=preprocessed.split.row_indices).preprocess(
            in_memory.preprocessor
        ),
    )
    assert len(np.unique(preprocessed.x[:100][:, -1])) == 3


@pytest.mark.parametrize(
    ("target", "output_layer", "loss", "message"),
    [
        (
            "answer",
            {"units": 1, "activation": "softmax"},
            None,
            "softmax over 1 unit always gives 1",
        ),
        ("level", {"units": 2, "activation": "softmax"}, None, "'level' has 3 classes"),
        (
            "answer",
            {"units": 1, "activation": "sigmoid"},
            "categorical_crossentropy",
            "Use binary_crossentropy",
        ),
        (
            "level",
            {"units": 3, "activation": "softmax"},
            "binary_crossentropy",
            "Use sparse_categorical",
        ),
        ("answer", {"units": 1}, "binary_crossentropy", "from_logits"),
        (
            "answer",
            {"units": 1, "activation": "sigmoid"},
            {"bce": {"from_logits": True}},
            "raw scores",
        ),
        ("amount", {"units": 1, "activation": "relu"}, "mse", "cannot reach the target"),
        (
            "amount",
            {"units": 1, "activation": "sigmoid"},
            "binary_crossentropy",
            "too many for classes",
        ),
        ("amount", {"units": 1}, "msle", "from 0 up"),
    ],
)
def test_incompatible_output_layer_or_loss_is_rejected(target, output_layer, loss, message):
    with pytest.raises(UserError, match=re.escape(message)):
        resolve_training_plan(
            make_dataset(
                make_labeled_dataframe(target),
                model={"layers": [{"Dense": output_layer}]},
                compile={"loss": loss},
            )
        )
