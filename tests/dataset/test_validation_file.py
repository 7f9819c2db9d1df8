"""`data.validation`: explicit validation rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_config, make_dataset, make_labeled_dataframe
from PIL import Image

from annctl.config.raw_config import load_config
from annctl.dataset.description import describe_dataset
from annctl.dataset.folds import make_folds
from annctl.dataset.loading import load_dataset
from annctl.dataset.refit import build_refit_dataset, select_refit_rows
from annctl.errors import UserError
from annctl.runs.job import TrainingJob

TRAINING_ROWS = make_labeled_dataframe("amount", 200)
VALIDATION_ROWS = make_labeled_dataframe("amount", 50, seed=1).assign(kind=["c", "new"] * 25)


def load_with_validation(validation_rows, training_rows=TRAINING_ROWS, data=None, **sections):
    validation_rows.to_csv("validation.csv", index=False)
    return make_dataset(training_rows, {"validation": "validation.csv", **(data or {})}, **sections)


@pytest.mark.parametrize("memory_limit_mb", ["400", "0.001"])
def test_the_file_is_the_validation_split_and_only_a_refit_trains_on_it(
    memory_limit_mb, monkeypatch
):
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", memory_limit_mb)
    TRAINING_ROWS[:100].to_csv("part_1.csv", index=False)
    TRAINING_ROWS[100:].to_csv("part_2.csv", index=False)
    dataset = load_with_validation(
        VALIDATION_ROWS.iloc[:, ::-1], data={"train": "part_*.csv"}, fit={"refit": True}
    )
    assert dataset.train.source.on_disk == (memory_limit_mb != "400")
    assert [len(split) for split in dataset.splits.values()] == [160, 50, 40]
    assert not dataset.validates_out_of_fold
    assert dataset.validation.y_true_by_target[0].tolist() == VALIDATION_ROWS.amount.tolist()
    assert dataset.validation.get_column("x").values.tolist() == VALIDATION_ROWS.x.tolist()
    kinds = dataset.validation.get_column("kind").values
    assert [kinds.names[code] for code in kinds.codes] == VALIDATION_ROWS.kind.tolist()
    assert dataset.preprocessing.summaries["kind"].distinct_count == 3
    assert not describe_dataset(dataset).data_warnings
    refit_dataset = build_refit_dataset(dataset, select_refit_rows(dataset))
    assert len(refit_dataset.train) == 250
    assert refit_dataset.preprocessing.summaries["kind"].distinct_count == 4


def test_shared_rows_are_reported():
    dataset = load_with_validation(pd.concat([VALIDATION_ROWS, TRAINING_ROWS[:30]]))
    training_count = int((dataset.train.row_indices < 30).sum())
    validation_warning, test_warning = describe_dataset(dataset).data_warnings
    assert validation_warning.startswith(f"{training_count} of 80 validation rows are also train")
    assert test_warning.startswith(f"{30 - training_count} of 40 test rows are also training or")
    assert dataset.in_training_set.tolist() == (dataset.test.row_indices < 30).tolist()


def test_the_file_may_omit_dropped_columns_and_its_excluded_rows_are_counted(caplog):
    training_rows = TRAINING_ROWS.assign(day=range(200), note="n")[["day", "note", *TRAINING_ROWS]]
    validation_rows = VALIDATION_ROWS.assign(amount=VALIDATION_ROWS.amount[3:])
    dataset = load_with_validation(
        validation_rows,
        training_rows,
        {"time": "day"},
        preprocessing={"day": "drop", "note": "drop"},
    )
    description = describe_dataset(dataset)
    assert description.row_count + sum(description.excluded_row_counts.values()) == 250
    assert "3 of 50 rows in data.validation are excluded" in caplog.text
    assert dataset.test.row_indices.tolist() == list(range(160, 200))


def test_every_fold_validates_on_the_file_and_scores_other_rows():
    dataset = load_with_validation(VALIDATION_ROWS)
    folds = make_folds(dataset, 3)
    scored_indices = np.concatenate([fold.held_out.row_indices for fold in folds])
    assert np.sort(scored_indices).tolist() == dataset.train.row_indices.tolist()
    for fold in folds:
        fold_dataset = dataset.from_splits(dataset.table, *fold)
        assert fold_dataset.validation.row_indices.tolist() == list(range(200, 250))
        assert len(fold_dataset.train) + len(fold.held_out) == 160


def test_windows_come_from_the_validation_file():
    series = pd.DataFrame({"step": range(130), "value": np.arange(130) * 1.5})
    dataset = load_with_validation(series[97:], series[:100], {"time": "step", "window": 3})
    window_indices = dataset.validation.examples.window_indices[dataset.validation.row_indices]
    values = dataset.validation.source.load_column("value").values
    assert values[window_indices][0].tolist() == [145.5, 147, 148.5]
    assert dataset.validation.y_true_by_target[0][0] == 150
    assert len(dataset.validation) == 30


def test_image_directories(tmp_path):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (30, 8, 8), np.uint8)
    for index, pixels in enumerate(images):
        directory = tmp_path / ("train" if index < 24 else "validation") / "ab"[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    dataset = load_dataset(load_config({"data": {"train": "train", "validation": "validation"}}))
    [feature] = dataset.preprocessor.image_features
    pixels = dataset.validation.get_column(feature.column).values[..., 0]
    np.testing.assert_array_equal(pixels, images[[24, 26, 28, 25, 27, 29]])


def test_an_unknown_class_is_rejected():
    validation_rows = make_labeled_dataframe("answer", 20).assign(answer="maybe")
    with pytest.raises(UserError, match=r"validation\.csv.*not one of the classes"):
        load_with_validation(validation_rows, make_labeled_dataframe("answer"))


def test_a_changed_file_changes_the_job_key():
    config = load_config(make_config(TRAINING_ROWS, {"validation": "validation.csv"}))
    keys = set()
    for row_count in (50, 49):
        VALIDATION_ROWS[:row_count].to_csv("validation.csv", index=False)
        keys.add(TrainingJob(config).key)
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("data", "fit", "message"),
    [
        ({}, {"validation_split": 0.1}, r"fit\.validation_split: 0\.1 has no effect"),
        ({"time": "x", "horizon": 2}, {}, r"data\.validation: a forecast validates on"),
    ],
)
def test_conflicting_keys_are_rejected(data, fit, message):
    with pytest.raises(UserError, match=message):
        load_with_validation(VALIDATION_ROWS, data=data, fit=fit)
