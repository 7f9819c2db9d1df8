"""The cross-validation folds of `train --folds`."""

import pytest
from helpers import make_dataset, make_labeled_dataframe

from annctl.dataset.dataset import Dataset
from annctl.dataset.folds import make_folds
from annctl.errors import UserError


def test_time_series_folds_train_only_on_earlier_rows():
    frame = make_labeled_dataframe("amount").assign(day=range(300))
    loaded_dataset = make_dataset(frame, {"target": "amount", "time": "day"})
    folds = make_folds(loaded_dataset, 3)
    assert len(folds) == 3
    for fold in folds:
        assert fold.train_and_validation.row_indices.max() < fold.held_out.row_indices.min()
        assert fold.held_out.row_indices.max() < loaded_dataset.test.row_indices.min()


def test_more_folds_than_groups_are_rejected():
    frame = make_labeled_dataframe("amount").assign(shop=[f"s{row % 30}" for row in range(300)])
    with pytest.raises(UserError, match="--folds 40: there are too few"):
        make_folds(make_dataset(frame, {"target": "amount", "group": "shop"}), 40)


def test_labeled_anomalies_are_scored_in_every_fold_and_never_trained_on():
    frame = make_labeled_dataframe("answer")
    frame["answer"] = ["fault" if row % 10 == 0 else "normal" for row in range(len(frame))]
    loaded_dataset = make_dataset(frame, {"task": "anomaly", "positive": "fault"})
    anomaly_counts = []
    for fold in make_folds(loaded_dataset, 3):
        split = Dataset.from_splits(loaded_dataset.table, fold.train_and_validation, fold.held_out)
        assert set(frame.answer[[*split.train.row_indices, *split.validation.row_indices]]) == {
            "normal"
        }
        anomaly_counts.append((frame.answer[split.test.row_indices] == "fault").sum())
    assert anomaly_counts == [8, 8, 8]
