"""The Python API on pandas, Polars and Arrow data."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import SMALL_MODEL_CONFIG, make_config, make_dataframe, make_labeled_dataframe

import annctl
from annctl.api.frames import to_frame
from annctl.config.raw_config import RawConfig, load_config
from annctl.config.sources import DataFrameSource
from annctl.data.readers.records import build_table_from_dataframe
from annctl.data.readers.sources import compute_data_fingerprint
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset

ROWS = make_dataframe()[["x", "kind", "answer", "level"]].rename(columns={"level": "<b>level"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = {"data": {"target": ["answer", "<b>level"]}, "baselines": False, **SMALL_MODEL_CONFIG}
    rows = ROWS.copy()
    trained = annctl.train(config, data=rows, out=tmp_path_factory.mktemp("frames") / "run")
    rows.loc[:, "x"] = 0.0  # Mutating the DataFrame must not affect the model.
    return trained


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.set_index(rows.index[::-1]).astype({"kind": "category"}),
        pl.from_pandas,
        lambda rows: pl.from_pandas(rows).cast({"kind": pl.Categorical}).lazy(),
        lambda rows: pa.table(rows).to_reader(),
        lambda rows: rows.to_dict("list"),
    ],
    ids=["pandas", "polars", "lazy polars", "stream", "dict"],
)
def test_dataframe_and_file_give_equal_datasets(convert):
    rows = make_labeled_dataframe("answer")
    raw_config = RawConfig.read({"data": {"target": "answer"}, **SMALL_MODEL_CONFIG})
    source = DataFrameSource(to_frame(convert(rows)))
    raw_config.set_value(("data", "train"), source, "data=")
    actual = load_dataset(raw_config.validate())
    expected = load_dataset(load_config(make_config(rows, **SMALL_MODEL_CONFIG)))
    np.testing.assert_array_equal(actual.preprocessed_train.x[:], expected.preprocessed_train.x[:])
    changed = rows.assign(kind=rows.kind.replace("a", "d"))
    assert compute_data_fingerprint([source]) != compute_data_fingerprint(
        [DataFrameSource(to_frame(convert(changed)))]
    )


def test_take_supports_polars_list_struct_and_categorical_columns():
    frame = pl.DataFrame({"tags": [["a"], ["b", "c"]], "record": [{"a": ["x"]}, None]})
    frame = frame.with_columns(kind=pl.Series(["u", "v"], dtype=pl.Categorical))
    selected = build_table_from_dataframe(to_frame(frame), ReadOptions()).take(np.array([1, 0]))
    assert pa.table(selected.columns).to_pylist() == frame.reverse().to_dicts()


def test_predictions_are_independent_of_the_dataframe_type(model):
    expected = model.predict(ROWS)
    pd.testing.assert_frame_equal(model.predict(pl.from_pandas(ROWS)), expected)
    for row in (ROWS.iloc[0], ROWS.iloc[0].to_dict()):
        pd.testing.assert_frame_equal(model.predict(row), expected[:1], atol=1e-6)


def test_predict_proba_is_indexed_by_target_and_class(model, people):
    probabilities = model.predict_proba(ROWS[5:9])
    assert list(probabilities["answer"]) == ["no", "yes"]
    assert probabilities["answer", "yes"].equals(model.predict(ROWS[5:9])["answer_probability_yes"])
    single_target_model = annctl.load(people["run"])
    row = single_target_model.predict_proba(
        {"age": 32, "state": "ME", "income": 61000, "politics": "liberal"}
    )
    assert list(row) == single_target_model.classes
    assert row.to_numpy().sum() == pytest.approx(1)


def test_report_uses_the_training_dataframe_only_on_the_original_model(model, caplog):
    assert "depend on is left out" not in model.report("own.html").read_text()
    reopened = annctl.load(model)
    assert "keeps no copy" in reopened.report("later.html").read_text()
    assert "depend on is left out" not in reopened.report("given.html", ROWS).read_text()


def test_html_repr_shows_metrics_and_escapes_column_names(model):
    markup = model._repr_html_()
    assert f"<td>{model.metrics['answer']['accuracy']:.3f}</td>" in markup
    assert "&lt;b&gt;level" in markup
    assert "<b>level" not in markup


def test_pickle_restores_a_model_after_its_run_directory_is_deleted(model):
    shutil.copytree(model, "copy")
    content = pickle.dumps(annctl.load("copy"))
    assert pickle.loads(content).path == Path("copy").resolve()
    shutil.rmtree("copy")
    restored = pickle.loads(content)
    pd.testing.assert_frame_equal(restored.predict(ROWS), model.predict(ROWS))
    assert restored.evaluate()["targets"]["answer"]["metrics"] == model.metrics["answer"]


def test_package_dir_lists_the_public_api():
    assert {"train", "load", "Model", "Classifier", "Regressor"} <= set(dir(annctl))
