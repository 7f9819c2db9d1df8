"""Slices of an evaluation file have the same groups as in training."""

import numpy as np
import pytest
from helpers import (
    ROOT,
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    read_run_json,
    train_on_dataframe,
)

from annctl.data.quirks import CellQuirk
from annctl.data.readers.sources import read_table
from annctl.evaluation.labeled_rows import predict_labeled_rows
from annctl.inference.predictor import Predictor
from annctl.runs.run import Run


def test_boolean_column_has_two_groups_in_training_and_evaluation_files():
    frame = make_labeled_dataframe("amount", 200)
    frame.insert(0, "member", np.resize(["true", "false", "1", "0"], len(frame)))
    model = train_on_dataframe(frame, slices=["member"], **SMALL_MODEL_CONFIG)
    for result in (read_run_json(model), model.evaluate(frame)):
        assert set(result["slices"]["member"]["groups"]) == {"false", "true"}

    run = Run.open(model.path)
    chunks = []
    for spellings in (["true", "false", ""], ["1", "0", ""], ["TRUE", "FALSE", ""]):
        frame.assign(member=np.resize(spellings, len(frame))).to_csv("chunk.csv", index=False)
        chunks.append(read_table(["chunk.csv"], run.read_options))
    groups = predict_labeled_rows(Predictor(run), chunks).slice_values["member"]
    assert sorted(map(str.lower, set(groups))) == ["(missing)", "false", "true"]


@pytest.mark.parametrize("name", ["format_1", "format_1_window", "format_1_ensemble"])
def test_every_column_format_of_a_format_1_run_has_every_quirk(name):
    run_record = Run.open(ROOT / "tests" / "runs" / name).record
    data = run_record.data
    column_formats = [
        *run_record.preprocessor.column_formats.values(),
        *data.content_formats.values(),
        *data.order_formats.values(),
    ]
    column_formats += [
        data.group_format,
        *(task.column_format for task in run_record.targets.tasks),
    ]
    assert {column_format.quirks for column_format in column_formats} == {tuple(CellQuirk)}
