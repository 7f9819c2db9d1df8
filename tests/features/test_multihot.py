"""Multi-hot features: type inference, encoding, and the interfaces that accept lists."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_MODEL_CONFIG, make_dataset, predict_with_saved_model, train_on_dataframe
from starlette.testclient import TestClient

from annctl.config.raw_config import load_config
from annctl.data.parsing.columns import parse_columns
from annctl.data.readers.records import build_table_from_columns
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.evaluation.drift import DriftDetector
from annctl.evaluation.drift_reference import DriftReference
from annctl.evaluation.drift_sets import FeatureSets
from annctl.features.ops import ArrayOps
from annctl.inference.predictor import Predictor
from annctl.inference.rows import predict_rows
from annctl.runs.run import Run
from annctl.serving.app import make_app

VALUES = ["Air con", "Café", "garden", "lift", "parking", "pets", "pool", "wifi"]
CITIES = ["Portland, OR", "Portland, ME", "Salem, OR", "Seattle, Washington", "Washington, DC"]
NAMES = ["James", "Thomas", "Lee", "Taylor", "Morgan", "Scott", "Ryan", "Kelly", "Allen", "Dean"]


def sample_lists(values=VALUES, row_count=300, frequency=0.35, seed=0):
    """Random subsets of `values` in random order, and their multi-hot matrix."""
    rng = np.random.default_rng(seed)
    is_listed = rng.random((row_count, len(values))) < frequency
    return [rng.permutation(np.array(values)[row]).tolist() for row in is_listed], is_listed


def sample_tuples(values, length, row_count=300, replace=False):
    rng = np.random.default_rng(0)
    return [rng.choice(values, length, replace=replace).tolist() for _ in range(row_count)]


def make_frame(cells):
    x, y = np.random.default_rng(1).normal(size=(2, len(cells))).round(3)
    return pd.DataFrame({"extras": cells, "x": x, "y": y})


def infer_type(cells, data=None):
    return make_dataset(make_frame(cells), data).preprocessor.column_types.get("extras")


def read_cells(loaded_dataset, cells):
    table = build_table_from_columns(
        {"extras": cells}, "rows", ReadOptions(missing=["n.k."], is_inference=True)
    )
    return parse_columns(table, {"extras": loaded_dataset.preprocessor.column_formats["extras"]})[
        "extras"
    ]


def assert_encoded(loaded_dataset, vocabulary, is_listed):
    feature = loaded_dataset.preprocessor.features_by_column["extras"]
    assert feature.type == "multihot"
    assert feature.vocabulary == vocabulary
    actual = loaded_dataset.train.preprocess(loaded_dataset.preprocessor)[:][
        :, loaded_dataset.preprocessor.indices_by_column["extras"]
    ]
    assert np.array_equal(actual, is_listed[loaded_dataset.train.row_indices])


@pytest.mark.parametrize(
    "format_cell",
    [
        "|".join,
        " ; ".join,
        ",".join,
        lambda values: ", ".join(sorted(values)) or "none",
        lambda values: "|".join([*values, *map(str.upper, values[2:]), ""]),
        lambda values: "|;"[len(values) == 2].join(values),
        json.dumps,
        str,
        lambda values: str(np.array(values)),
        lambda values: "{" + ",".join(values) + "}",
    ],
)
def test_each_list_format_is_inferred_and_encoded(format_cell):
    lists, is_listed = sample_lists()
    assert_encoded(make_dataset(make_frame(list(map(format_cell, lists)))), VALUES, is_listed)


@pytest.mark.parametrize("source", ["lists.parquet", "lists.jsonl"])
def test_typed_lists_are_encoded_and_hashed(source):
    lists, is_listed = sample_lists()
    frame = make_frame([values or None for values in lists])
    frame.to_parquet("lists.parquet")
    frame.to_json("lists.jsonl", orient="records", lines=True)
    loaded_dataset = load_dataset(load_config({"data": {"train": source, "target": "y"}}))
    assert_encoded(loaded_dataset, VALUES, is_listed)
    assert "extras" in loaded_dataset.roles.used_columns


def test_streamed_table_is_encoded(monkeypatch):
    lists, is_listed = sample_lists()
    frame = make_frame(list(map("|".join, lists)))
    frame[:150].to_csv("1.csv", index=False)
    frame[150:].to_csv("2.csv", index=False)
    monkeypatch.setenv("ANNCTL_IN_MEMORY_MB", "0.001")
    loaded_dataset = load_dataset(
        load_config({"data": {"train": ["1.csv", "2.csv"], "target": "y"}})
    )
    assert loaded_dataset.train.source.on_disk
    assert_encoded(loaded_dataset, VALUES, is_listed)


def test_nearly_unique_combinations_are_not_identifiers():
    values = [f"skill {index:02}" for index in range(40)]
    lists, is_listed = sample_lists(values, frequency=0.2)
    assert_encoded(make_dataset(make_frame(list(map(";".join, lists)))), values, is_listed)


def test_values_that_contain_commas_are_not_split():
    values = ["Email", "Friends, family or colleagues", "Online (forums, blogs)", "Radio"]
    lists, is_listed = sample_lists(values)
    assert_encoded(make_dataset(make_frame(list(map(", ".join, lists)))), values, is_listed)


@pytest.mark.parametrize(("code_count", "max_length"), [(6, 2), (5, 5), (14, 2)])
def test_integer_codes_are_not_decimals(code_count, max_length):
    codes = [str(code) for code in range(1, code_count + 1)]
    lists = [sorted(values[:max_length], key=int) for values in sample_lists(codes)[0]]
    is_listed = np.array([[code in values for code in codes] for values in lists])
    assert_encoded(make_dataset(make_frame(list(map(",".join, lists)))), codes, is_listed)


def test_ambiguous_codes_are_rejected_unless_the_type_is_configured():
    cells = ["1", "2", "3", "4", "5", "6", "1,2", "2,4", "3,6"] * 20
    with pytest.raises(UserError, match=r"'extras': '1,2' may be several values or a decimal"):
        infer_type(cells)
    frame = make_frame(cells).assign(x=np.arange(180) % 7, y=np.arange(180) % 17)
    assert make_dataset(frame, {"decimal": ","}).preprocessor.column_types["extras"] == "robust"
    multihot_dataset = make_dataset(frame, preprocessing={"extras": "multihot"})
    assert multihot_dataset.preprocessor.features_by_column["extras"].vocabulary == list("123456")


@pytest.mark.parametrize(
    "lists", [sample_tuples(VALUES, 3), list(map(sorted, sample_tuples(VALUES, 2)))]
)
def test_a_fixed_number_of_choices_is_multihot(lists):
    assert infer_type(list(map("|".join, lists))) == "multihot"
    codes = [",".join(str(VALUES.index(value) + 1) for value in values) for values in lists]
    assert infer_type(codes) == "multihot"


@pytest.mark.parametrize(
    "cells",
    [
        CITIES * 40,
        [f"{'Flat 2, ' * (row % 2)}{row % 9} Elm St, {CITIES[row % 3]}" for row in range(200)],
        list(map(", ".join, sample_tuples(NAMES, 2))),
        list(map("|".join, sample_tuples(["LHR", "JFK", "SFO", "CDG"], 2))),
        list(map(";".join, sample_tuples(VALUES[:5], 5))),
        list(map(str, sample_tuples([0, 1, 2], 5, replace=True))),
        [str([round(row % 13 / 7, 1), row % 3 + 5.5]) for row in range(200)],
        [",".join(f"{row:b}") for row in range(2, 200)],
        ["[0, 10]", "[10, 20]", "[20, 30]", "[30, 40]"] * 40,
        ["Home", "Home|Garden", "Home|Garden|Tools", "Toys|Dolls", "Toys"] * 40,
        ["Yes", "No", "Yes, often", "No, never"] * 40,
        ["[none]", "[low]", "[high]"] * 40,
        ["(500)", "(20)", "(1,200)"] * 40,
        [f"Well, order {row} came late, sadly, and cost {row % 7} more" for row in range(200)],
        [f"{value / 10:g}".replace(".", ",") for value in range(10, 99)] * 3,
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"] * 20,
        ["1", "1,2", "1,4", "1,6", "2", "2,4", "3", "3,5"] * 20,
        ["250", "500", "1", "2", "1,250", "1,500", "2,250", "2,500"] * 20,
    ],
    ids=lambda cells: cells[1],
)
def test_single_values_with_separators_are_not_multihot(cells):
    assert infer_type(cells) != "multihot"


def test_options_set_the_separator_and_limit_the_vocabulary():
    cells = ["a / b", "a / c|d", "a", "b / c|d / e", "b"] * 20
    options = {"type": "multihot", "separator": "/", "max_tokens": 3}
    loaded_dataset = make_dataset(make_frame(cells), preprocessing={"extras": options})
    assert loaded_dataset.preprocessor.features_by_column["extras"].vocabulary == ["a", "b", "c|d"]


def test_row_hashes_do_not_depend_on_the_feature_type():
    frame = make_frame(list(map("|".join, sample_lists()[0])))
    inferred, one_hot = make_dataset(frame), make_dataset(frame, preprocessing={"extras": "onehot"})
    assert inferred.preprocessor.column_types["extras"] == "multihot"
    assert inferred.roles.hashed_formats["extras"].value_type == "category"
    assert np.array_equal(inferred.train.source.hashes, one_hot.train.source.hashes)


@pytest.mark.parametrize("format_cell", [", ".join, json.dumps])
def test_tensorflow_and_numpy_encodings_match(format_cell):
    from annctl.export.tf_preprocessing.ops import GraphOps
    from annctl.network.backend import tf

    values = ["1", "2", "École", "İzmir or Évry", "kid's", "Online (a, b)", 'say "hi"', "x.y", "👍"]
    frame = make_frame(list(map(format_cell, sample_lists(values)[0])))
    loaded_dataset = make_dataset(frame[["extras", "x"]], {"task": "anomaly", "target": None})
    feature = loaded_dataset.preprocessor.features_by_column["extras"]
    cells = ["", " ", "n.k.", "NA", "?", "[]", "set()", ",", "[1 2]", "[1.0, None]", "(1,)", "xzy"]
    cells += ["{x.y,1}", "[1", '[""]', '["1",null]', "online (A, B) ,2;new", "2\n", " ÉCOLE | 1"]
    for cell_format in (", ".join, json.dumps, str, lambda values: str(np.array(values))):
        cells += map(cell_format, sample_lists(values, row_count=20, seed=1)[0])
    expected = feature.transform(read_cells(loaded_dataset, cells).values, ArrayOps())
    actual = feature.transform(tf.constant(cells), GraphOps(["n.k."])).numpy()
    assert dict(zip(cells, actual.tolist(), strict=True)) == dict(
        zip(cells, expected.tolist(), strict=True)
    )
    assert expected[cells.index("xzy")].tolist() == [0] * len(values) + [1]


def test_drift_compares_each_values_frequency_and_ignores_order():
    loaded_dataset = make_dataset(make_frame(list(map("|".join, sample_lists(row_count=1000)[0]))))

    def check_drift(lists):
        feature = loaded_dataset.preprocessor.features_by_column["extras"]
        feature_sets = [FeatureSets(feature, loaded_dataset.preprocessing.summaries["extras"])]
        check = DriftDetector(feature_sets, DriftReference.from_summaries(feature_sets))
        check.add_chunk({"extras": read_cells(loaded_dataset, list(map("; ".join, lists)))})
        return check.compute_drift()[0]["extras"]

    new_lists = sample_lists(row_count=1000, seed=1)[0]
    assert not check_drift(map(sorted, new_lists))["drifted"]
    finding = check_drift([value for value in values if value != "pool"] for values in new_lists)
    assert finding["drifted"]
    assert finding["rows"] == "'pool'"
    assert finding["now"] == 0
    assert check_drift([*values, "sauna"] for values in new_lists)["rows"] == "unknown to the run"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lists, is_listed = sample_lists(row_count=500)
    frame = make_frame(list(map("|".join, lists))).assign(y=is_listed @ np.arange(8) * 10.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("multihot"))
        optimizer = {"optimizer": {"Adam": {"learning_rate": 0.03}}}
        yield train_on_dataframe(
            frame, model={"layers": ["Dense"]}, compile=optimizer, fit={"epochs": 30}
        )


def test_every_interface_predicts_the_sum_of_the_values(model):
    expected = pytest.approx((6 + 7) * 10.5, abs=1)
    cells = [["wifi", "pool"], "Pool | wifi", "pool,wifi", '["pool", "wifi", "pool"]']
    rows = [{"extras": cell, "x": 0.0} for cell in cells]
    client = TestClient(make_app(Run.open(model.path), 1 << 20))
    for batch in (rows, rows[:1]):
        responses = client.post("/predict", json={"rows": batch}).json()["predictions"]
        assert [response["prediction"] for response in responses] == [expected] * len(batch)
        assert model.predict(batch).prediction.tolist() == [expected] * len(batch)
    outputs = predict_with_saved_model(model.path, extras=cells[1:], x=[0, 0, 0])
    assert outputs["prediction"].tolist() == [expected] * 3
    for row in ({"extras": [["wifi"]]}, {"extras": {"wifi": 1}}, {"x": [1]}):
        assert client.post("/predict", json={"rows": [row]}).status_code == 422


def test_unknown_values_are_ignored_and_counted(model):
    from annctl.workflows.predict_file import predict_file

    predictor = Predictor(Run.open(model.path))
    make_frame(["wifi", "sauna|wifi", "sauna|bar", "", "none"]).assign(x=0).to_csv("rows.csv")
    result = predict_file(predictor, Path("rows.csv"), Path("predictions.csv"))
    assert result["unknown"] == {"extras": 2}
    assert result["missing"] == {"extras": 1}
    predictions = pd.read_csv("predictions.csv").prediction
    assert predictions.tolist() == pytest.approx([73.5, 73.5, 0, 0, 0], abs=1)
    with pytest.raises(UserError, match=r"'wfi' is not a known value of 'extras'"):
        predict_rows(predictor, [{"extras": "pool|wfi"}], "flags", is_manual_entry=True)


def test_partial_dependence_gives_each_values_effect(model):
    result = model.explain(column="extras")
    outputs = dict(zip(result["values"], result["outputs"], strict=True))
    expected = {"[]": 0} | {value: 10.5 * index for index, value in enumerate(VALUES)}
    assert outputs == pytest.approx(expected, abs=1)


@pytest.mark.slow
def test_auto_generalizes_to_unseen_combinations():
    lists, is_listed = sample_lists(row_count=600)
    frame = make_frame(list(map("|".join, lists))).assign(y=is_listed @ np.arange(8) * 10.5)
    assert train_on_dataframe(frame).metrics["r2"] > 0.98


@pytest.mark.slow
def test_multihot_is_supported_by_windows_and_rejected_by_forecasts():
    frame = make_frame(list(map("|".join, sample_lists()[0])))
    frame.insert(0, "day", pd.date_range("2024", periods=len(frame)))
    model = train_on_dataframe(
        frame, {"time": "day", "window": 3}, model="auto", fit=SMALL_MODEL_CONFIG["fit"]
    )
    assert Run.open(model.path).preprocessor.column_types["extras"] == "multihot"
    assert model.predict(frame).prediction[3:].notna().all()
    with pytest.raises(UserError, match="does not support 'multihot'"):
        train_on_dataframe(
            frame, {"time": "day", "horizon": 3}, preprocessing={"extras": "multihot"}
        )
