"""A warm start keeps its parent's preprocessing, and holds out no row that an ancestor saw."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_MODEL_CONFIG, make_config, make_dataset, make_labeled_dataframe
from warm_start_helpers import make_child_dataset, make_parent

import annctl
from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.dataset.warm_start.holdout import NO_FOLD
from annctl.dataset.warm_start.row_usage import RowUsage, merge_usage
from annctl.network.plan import resolve_training_plan


def make_rows(row_count=400, seed=0, target="amount"):
    return make_labeled_dataframe(target, row_count, seed)


def get_indices(*splits):
    return {int(index) for split in splits for index in split.row_indices}


def test_rows_with_one_key_get_the_strongest_usage_and_lose_conflicting_folds():
    fold_0, fold_1 = RowUsage.FIRST_FOLD, RowUsage.FIRST_FOLD + 1
    keys = np.array([1, 1, 2, 2, 3, 3, 4, 4])
    usage = np.array([0, 1, 2, fold_1, fold_0, fold_1, RowUsage.TRAIN, fold_0])
    assert merge_usage(keys, usage)[::2].tolist() == [1, fold_1, RowUsage.TRAIN, RowUsage.TRAIN]


@pytest.mark.parametrize("is_grouped", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("is_auto", [False, True])
def test_no_generation_holds_out_a_row_that_an_ancestor_trained_on(is_grouped, is_auto):
    """Each generation has another seed and row order, lacks some rows and repeats others."""
    rng, all_rows = np.random.default_rng(0), make_rows(800)
    unit_by_row = np.arange(800) // (4 if is_grouped else 1)
    all_rows.insert(0, "store", [f"s{unit}" for unit in unit_by_row])
    data = {"group": "store"} if is_grouped else {}
    parent, validated_units, folds_by_trained_unit = None, set(), defaultdict(set)
    for generation in range(4):
        row_indices = rng.integers(200 * (generation + 1), size=200 * (generation + 1))
        frame = all_rows.iloc[row_indices].drop(columns=[] if is_grouped else "store")
        frame.insert(0, "batch", rng.choice([f"p{generation}", f"q{generation}"], len(frame)))
        dataset = make_child_dataset(
            parent,
            frame,
            data,
            seed=generation,
            preprocessing={"batch": "drop"},
            **({} if is_auto else SMALL_MODEL_CONFIG),
        )
        units = unit_by_row[row_indices]
        test_units = set(units[dataset.test.row_indices])
        validation_units = set(units[dataset.validation.row_indices])
        assert test_units and not test_units & (validated_units | folds_by_trained_unit.keys())
        assert is_auto or validation_units
        assert not validation_units & folds_by_trained_unit.keys()
        validated_units |= validation_units
        fold_ids = np.full(len(dataset.train), NO_FOLD)
        if is_auto:
            fold_count = resolve_training_plan(dataset).config.fit.ensemble_folds
            fold_ids = dataset.assign_training_folds(fold_count)
            assert (fold_ids != NO_FOLD).mean() > 0.9
        training_units = units[dataset.preprocessed_train.split.row_indices]
        for unit, fold_id in zip(training_units, fold_ids, strict=True):
            folds_by_trained_unit[unit].add(fold_id)
            assert fold_id == NO_FOLD or folds_by_trained_unit[unit] == {fold_id}
        parent = make_parent(dataset)


def test_the_same_rows_keep_their_splits_under_another_seed():
    first = make_dataset(make_rows(), **SMALL_MODEL_CONFIG)
    second = make_child_dataset(make_parent(first), make_rows(), seed=5, **SMALL_MODEL_CONFIG)
    for name, split in first.splits.items():
        assert get_indices(second.splits[name]) == get_indices(split)


def test_rows_are_recognized_in_another_dialect_and_with_other_missing_markers():
    frame = make_rows().assign(x=lambda rows: (rows.x + 5).round(3), noise=-1.0)
    frame.loc[::2, "noise"] = np.arange(200) / 8 + 1000
    first = make_dataset(frame, **SMALL_MODEL_CONFIG)
    parent = make_parent(first)
    config = make_config(frame, {"missing": [-1]}, seed=1, **SMALL_MODEL_CONFIG)
    frame.rename(columns=str.upper).to_csv("data.csv", index=False, sep=";", decimal=",")
    second = load_dataset(load_config(config), parent)
    assert get_indices(second.test) == get_indices(first.test)
    assert second.preprocessor.column_formats["X"] == first.preprocessor.column_formats["x"]
    assert second.train.get_column("X").values.max() < 10


def test_coincidental_duplicates_are_matched_by_count():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(900, 4)), columns=list("abcy"))
    first = make_dataset(frame[:600], **SMALL_MODEL_CONFIG)
    second = make_child_dataset(make_parent(first), frame, seed=1, **SMALL_MODEL_CONFIG)
    assert len(second.test) == pytest.approx(180, abs=3)
    assert not get_indices(second.test, second.validation) & get_indices(first.train)


def test_a_growing_table_stores_each_row_once():
    parent = make_parent(make_dataset(make_rows()))
    grown = pd.concat([make_rows(), make_rows(100, 1)])
    grandparent_rows, _ = make_parent(make_child_dataset(parent, grown)).ancestors
    assert [len(row_set.rows.hashes) for row_set in grandparent_rows.row_sets] == [0]


def test_after_a_refit_only_later_rows_are_held_out():
    frame = make_rows(490)
    frame.insert(0, "day", pd.date_range("2024", periods=98).repeat(5))
    first = make_dataset(frame[:400], {"time": "day"})
    parent = make_parent(first, replace(first.train, row_indices=np.arange(400)))
    second = make_child_dataset(parent, frame, {"time": "day"})
    assert get_indices(second.validation) == set(range(430, 460))
    assert get_indices(second.test) == set(range(460, 490))
    one_day = frame.assign(day=frame.day.clip(upper=frame.day[400]))
    second = make_child_dataset(parent, one_day, {"time": "day"})
    assert len(second.validation) == len(second.test) == 45
    for row_count in (400, 405, 430):
        with pytest.raises(annctl.UserError, match=f"trained on 400 of {row_count} rows"):
            make_child_dataset(parent, frame[:row_count], {"time": "day"})


def test_edited_training_rows_are_recognized_by_their_time(caplog):
    frame = make_rows(490)
    frame.insert(0, "day", pd.date_range("2024", periods=98).repeat(5))
    first = make_dataset(frame[:400], {"time": "day"})
    parent = make_parent(first, replace(first.train, row_indices=np.arange(400)))
    second = make_child_dataset(parent, frame.assign(x=frame.x + 1e-3), {"time": "day"})
    assert get_indices(second.validation, second.test) == set(range(430, 490))
    assert "400 other rows have the data.time of training rows" in caplog.text
    same_day = frame.assign(day=frame.day.clip(upper=frame.day[399]))
    same_day.loc[399, "x"] += 1
    assert len(make_child_dataset(parent, same_day, {"time": "day"}).test) >= 30


def test_another_fold_count_validates_only_on_rows_that_no_member_trained_on():
    first = make_dataset(make_rows())
    second = make_child_dataset(make_parent(first), make_rows(), fit={"ensemble_folds": 3})
    validated_rows = second.preprocessed_train.split[second.assign_training_folds(3) != NO_FOLD]
    assert len(validated_rows) == len(second.test) == 40
    assert get_indices(validated_rows, second.test) == get_indices(first.test)


@pytest.mark.parametrize("split_name", ["test", "validation"])
def test_an_ancestors_training_rows_are_excluded_from_a_held_out_file(split_name):
    first = make_dataset(make_rows(), **SMALL_MODEL_CONFIG)
    parent, trained_rows = make_parent(first), make_rows().iloc[first.train.row_indices[:30]]
    pd.concat([trained_rows, make_rows(50, 2)]).to_csv("held_out.csv", index=False)
    arguments = parent, make_rows(seed=1), {split_name: "held_out.csv"}
    split = make_child_dataset(*arguments, **SMALL_MODEL_CONFIG).splits[split_name]
    assert len(split) == 50
    assert sum(split.examples.exclusions.row_counts.values()) == 30
    trained_rows.to_csv("held_out.csv", index=False)
    with pytest.raises(annctl.UserError, match=f"every row of data.{split_name}"):
        make_child_dataset(*arguments, **SMALL_MODEL_CONFIG)


def test_groups_that_the_parent_did_not_store_need_its_rows():
    frame = make_rows()
    frame.insert(0, "store", np.arange(400) // 2)
    parent = make_parent(make_dataset(frame, preprocessing={"store": "drop"}))
    with pytest.raises(annctl.UserError, match="did not store its values of 'store'"):
        make_child_dataset(parent, frame[::2], {"group": "store"})


def test_scaling_is_kept_and_a_new_column_is_dropped():
    first = make_dataset(make_rows())
    frame = make_rows(seed=1).assign(x=lambda rows: rows.x * 9, amount=lambda rows: rows.amount * 2)
    frame.loc[:50, "kind"] = "a new kind"
    frame.insert(0, "extra", frame.amount + 1)
    second = make_child_dataset(make_parent(first), frame)
    assert second.preprocessor.features[:2] == first.preprocessor.features[:2]
    assert second.preprocessor.features[2].categories == ["a", "b", "c", "a new kind"]
    assert second.tasks[0].scale == first.tasks[0].scale
    assert "--init-from" in str(second.preprocessing.drop_reasons["extra"])


@pytest.mark.parametrize(
    ("labels", "expected_task", "expected_classes"),
    [
        (["no", "yes", "yes", "yes"], "binary", ["no", "yes"]),
        (["no", "maybe"], "multiclass", ["maybe", "no", "yes"]),
        (["0", "1"], "binary", ["0", "1"]),
    ],
)
def test_classes_include_those_of_the_parent(labels, expected_task, expected_classes):
    parent = make_parent(make_dataset(make_rows(target="answer")))
    frame = make_rows(seed=1, target="answer").assign(answer=np.resize(labels, 400))
    [task] = make_child_dataset(parent, frame).tasks
    assert (task.name, task.classes) == (expected_task, expected_classes)


@pytest.mark.parametrize(
    ("columns", "sections", "message"),
    [
        (["x", "kind", "amount"], {}, "inputs are required.*'noise'"),
        (["amount", "noise", "kind", "x"], {}, "expected its data.target, 'amount', found 'x'"),
        (None, {"preprocessing": {"x": "minmax"}}, "type is 'robust', not 'minmax'"),
        (None, {"preprocessing": {"kind": "drop"}}, "type is 'onehot', not 'drop'"),
    ],
)
def test_other_columns_or_preprocessing_are_refused(columns, sections, message):
    frame = make_rows()
    parent = make_parent(make_dataset(frame))
    with pytest.raises(annctl.UserError, match=message):
        make_child_dataset(parent, frame[columns or frame.columns], **sections)
