"""Multi-label targets: task inference, parsing of label lists, and training."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL_MODEL_CONFIG, make_dataset, train_on_dataframe

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError

LABEL_LISTS = [["a"], ["b", "a"], [], ["c", "b"], ["a", "c"], ["b"]]
EXPECTED_MULTI_HOT = [[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 1], [0, 1, 0]]


def make_target_frame(cells, repeat_count=10):
    return pd.DataFrame(
        {"x": np.arange(len(cells) * repeat_count) ** 0.5, "y": cells * repeat_count}
    )


def infer_task(cells, repeat_count=10, **data):
    return make_dataset(make_target_frame(cells, repeat_count), data).tasks[0]


@pytest.mark.parametrize("separator", ["|", ";", ",", ", "])
@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "dog", "cat+dog"],
        ["a+b", "a+c", "b+c", "b+d", "c+d", "a+d"],
        ["a+b+c", "b+d", "c+a", "d+a+b"],
        ["1", "1+2", "2+3+10", "3", "1+3+10"],
    ],
)
def test_multilabel_task_and_separator_are_inferred(cells, separator):
    task = infer_task([cell.replace("+", separator) for cell in cells])
    assert task.name == "multilabel"
    assert task.separator == separator.strip()
    assert set(task.classes) == set("+".join(cells).split("+"))


def test_label_that_always_occurs_last_is_inferred():
    assert infer_task(["bug", "idea", "bug|urgent", "idea|urgent"]).classes == [
        "bug",
        "idea",
        "urgent",
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["Portland, ME", "Salem, ME", "Portland, OR", "Salem, OR", "London"],
        ["Seattle, Washington", "Spokane, Washington", "Washington, DC", "Austin, Texas"],
        ["Yes", "No", "Yes, often", "No, never"],
        ["Home", "Home|Garden", "Home|Garden|Tools", "Toys|Dolls", "Toys"],
        ["red|small", "red|large", "blue|small", "blue|large"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
        ["[none]", "cat", "dog"],
    ],
)
def test_compound_class_names_are_multiclass(cells):
    task = infer_task(cells)
    assert task.name == "multiclass"
    assert set(task.classes) == set(cells)


def test_single_list_cell_does_not_imply_multilabel():
    assert infer_task(["A", "B", "C"] * 30 + ["A|B"], repeat_count=1).name == "multiclass"


def test_decimal_comma_is_numeric_unless_task_is_multilabel():
    cells = ["1", "1,2", "2,3", "3", "1,20", "4,5"]
    assert infer_task(cells).name == "regression"
    assert infer_task(cells, task="multilabel").classes == ["1", "2", "3", "4", "5", "20"]


@pytest.mark.parametrize(
    "format_cell",
    [
        " | ".join,
        lambda labels: "|".join([*labels, *map(str.upper, labels[1:]), ""]),
        str,
        json.dumps,
        lambda labels: str(np.array(labels)),
        lambda labels: str(tuple(labels)),
        lambda labels: str(set(labels)),
        lambda labels: "{" + ",".join(labels) + "}",
    ],
)
def test_all_list_formats_give_the_same_encoding(format_cell):
    loaded_dataset = make_dataset(
        make_target_frame([format_cell(labels) for labels in LABEL_LISTS]), {"test_split": 0}
    )
    assert loaded_dataset.tasks[0].classes == ["a", "b", "c"]
    assert (
        loaded_dataset.train.y_true_by_target[0][
            np.argsort(loaded_dataset.train.row_indices)
        ].tolist()
        == EXPECTED_MULTI_HOT * 10
    )


@pytest.mark.parametrize("format_cell", [str, json.dumps])
def test_quoted_label_is_not_split(format_cell):
    labels = ["Food, Drink", "a|b", "kid's", 'the "end"', "é 👍"]
    task = infer_task([format_cell(labels[:2]), format_cell(labels[1:])])
    assert task.classes == sorted(labels, key=str.lower)
    assert task.separator == ";"


def test_brackets_are_preserved_in_a_label_that_is_not_a_list():
    assert infer_task(["[bug]", "[ui]", "[bug]|[ui]"]).classes == ["[bug]", "[ui]"]


def test_na_is_a_label_only_if_it_occurs_in_a_list():
    assert infer_task(["EU", "NA", "EU|NA"]).classes == ["EU", "NA"]
    assert infer_task(["EU", "UK", "EU|UK", "NA", "none"]).classes == ["EU", "UK"]


def test_separator_is_inferred_from_label_combinations():
    space_separated = ["python pandas", "python", "pandas sql", "sql python"]
    assert infer_task(space_separated, task="multilabel").classes == ["pandas", "python", "sql"]
    assert infer_task(["New York", "San Jose"], task="multilabel").classes == [
        "New York",
        "San Jose",
    ]
    assert infer_task(["a,b", "b,c|d", "c|d,a", "b,a"]).classes == ["a", "b", "c|d"]


@pytest.mark.parametrize(
    ("cells", "data", "message"),
    [
        (["a", "b", "a|b", "b;a"], {}, "'b;a' separates labels with ';'"),
        (["a", "b", "a|b"], {"tag_separator": ","}, r"'a\|b' separates labels with '\|'"),
        (['[{"id": 1}, {"id": 2}]', '[{"id": 2}]'], {}, "not a plain list"),
        (["['a', 'b']", "['a']", "['b', 'lo"], {}, "not a plain list"),
        (["[0, 1, 1]", "[1, 0, 0]"], {"task": "multilabel"}, "a 0 or 1 for each label"),
        (["['a,b']", "['c']"], {"tag_separator": ","}, "which contains the separator"),
        (["", ""], {"task": "multilabel"}, "no label in any row"),
    ],
)
def test_ambiguous_or_malformed_cells_are_rejected(cells, data, message):
    with pytest.raises(UserError, match=message):
        infer_task(cells, **data)


def test_continuous_target_is_rejected_as_multilabel():
    with pytest.raises(UserError, match="most occur only once"):
        infer_task(list(np.arange(100) / 7), repeat_count=1, task="multilabel")


def test_oversized_label_matrix_is_rejected():
    with pytest.raises(UserError, match="2,000 labels in 202,000 rows"):
        infer_task([f"t{label}" for label in range(2000)], repeat_count=101, task="multilabel")


def test_singleton_labels_are_in_the_training_split():
    frame = make_target_frame(["a", "b", "a|b", ""], repeat_count=25)
    frame.loc[:19, "y"] = [f"a|rare{row}" for row in range(20)]
    assert min(make_dataset(frame).tasks[0].class_priors) > 0


def test_test_file_may_use_another_list_format_and_unknown_labels_are_counted(caplog):
    make_target_frame([str(labels) for labels in LABEL_LISTS * 2] + ["['A', 'new']"], 1).to_csv(
        "test.csv", index=False
    )
    frame = make_target_frame(["|".join(labels) for labels in LABEL_LISTS])
    with caplog.at_level(logging.WARNING):
        test = make_dataset(frame, {"test": "test.csv"}).test
    assert test.y_true_by_target[0].tolist() == [
        *EXPECTED_MULTI_HOT,
        *EXPECTED_MULTI_HOT,
        [1, 0, 0],
    ]
    assert "1 of 18 labels ('new') are new to the run" in caplog.text
    make_target_frame(["a;b", "b"]).to_csv("test.csv", index=False)
    with pytest.raises(UserError, match="new to the run"):
        make_dataset(frame, {"test": "test.csv"})


@pytest.mark.parametrize("path", ["lists.parquet", "lists.jsonl"])
def test_typed_lists_are_multilabel_targets_and_rejected_as_onehot_features(path):
    frame = make_target_frame([*LABEL_LISTS, None]).assign(other=np.arange(70) % 3)
    frame.to_parquet("lists.parquet")
    frame.to_json("lists.jsonl", orient="records", lines=True)
    config = {"data": {"train": path, "target": "Y", "test_split": 0}}
    loaded_dataset = load_dataset(load_config(config))
    assert loaded_dataset.tasks[0].classes == ["a", "b", "c"]
    assert (
        loaded_dataset.train.y_true_by_target[0][
            np.argsort(loaded_dataset.train.row_indices)
        ].tolist()
        == [*EXPECTED_MULTI_HOT, [0, 0, 0]] * 10
    )
    with pytest.raises(UserError, match="is a list or an object"):
        onehot_config = {
            "data": {"train": path, "target": "other"},
            "preprocessing": {"y": "onehot"},
        }
        load_dataset(load_config(onehot_config))


def make_keyword_rows(row_count, label_count, seed):
    """Each label adds one keyword to a random text. `price` is linear in `size`."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(row_count):
        label_indices = np.flatnonzero(
            rng.random(label_count) < 0.4 / (2 + np.arange(label_count)) ** 0.6
        )
        words = [f"word{word}" for word in rng.integers(300, size=10)]
        words += [f"key{label}" for label in label_indices]
        size = rng.normal()
        text, labels = " ".join(rng.permutation(words)), [f"t{label}" for label in label_indices]
        rows.append({"text": text, "size": size, "price": 50 + 10 * size, "tags": labels})
    return pd.DataFrame(rows)


@pytest.mark.slow
def test_auto_learns_label_keywords_jointly_with_a_regression_target():
    frame, test_rows = make_keyword_rows(500, 30, seed=0), make_keyword_rows(300, 30, seed=1)
    data = {"target": ["price", "tags"], "test_split": 0}
    model = train_on_dataframe(frame, data, model={"auto": "fast"})
    predictions = model.predict(test_rows)
    is_correct = predictions["tags_prediction"] == test_rows["tags"].map(
        lambda labels: "|".join(sorted(labels))
    )
    assert is_correct.mean() > 0.9
    assert (predictions["price_prediction"] - test_rows["price"]).std() < 3


def test_integer_labels_are_not_parsed_as_decimals():
    frame = pd.DataFrame({"x": np.arange(120) % 7, "y": ["1", "2", "3", "1,2", "2,3", ""] * 20})
    with pytest.raises(UserError, match="may be labels or a decimal number"):
        make_dataset(frame)
    for data_config in ({"task": "multilabel"}, {"tag_separator": ","}):
        assert make_dataset(frame, data_config).tasks[0].classes == ["1", "2", "3"]
    ratings = frame.assign(y=["1", "1,5", "2", "2,5", "4,5", "5"] * 20)
    assert make_dataset(ratings).tasks[0].name == "regression"


def test_entirely_empty_target_column_is_not_scored():
    frame = pd.DataFrame({"x": np.arange(120) / 7, "y": ["a", "b", "a|b", ""] * 30})
    model = train_on_dataframe(frame, **SMALL_MODEL_CONFIG, gates={"log_loss": {"max": 9}})
    result = model.evaluate(frame.assign(x=frame.x + 0.01, y=""))
    assert result["metrics"] == {}
    assert result["passed"] is False


OPTIONS = ["Email", "Friends, family or colleagues", "Online (forums, blogs)", "Radio"]


@pytest.mark.parametrize("separator", [", ", ","])
@pytest.mark.parametrize("data", [{}, {"task": "multilabel"}, {"tag_separator": ","}])
@pytest.mark.parametrize(
    "options", [OPTIONS, ["Arts, Crafts, and Hobbies", "Books", "Sport", "Yes", "Yes, often"]]
)
def test_labels_that_contain_commas_are_not_split(options, data, separator):
    rng = np.random.default_rng(0)
    is_selected = rng.random((200, len(options))) < 0.4
    cells = [separator.join(rng.permutation(np.array(options)[row])) for row in is_selected]
    loaded_dataset = make_dataset(
        make_target_frame(cells, repeat_count=1), data | {"test_split": 0}
    )
    assert loaded_dataset.tasks[0].classes == options
    assert np.array_equal(
        loaded_dataset.train.y_true_by_target[0], is_selected[loaded_dataset.train.row_indices]
    )


def test_a_label_that_only_occurs_after_another_stays_separate():
    cells = ["python", "python, pandas", "sql", "python, pandas, sql", "sql, python"]
    assert infer_task(cells).classes == ["pandas", "python", "sql"]


def test_empty_cell_is_unlabeled_only_among_several_targets(caplog):
    frame = make_target_frame(["a", "a|b", "b", "[]", "none", "", "NA"]).assign(z=np.arange(70) / 3)
    for targets, empty_value in ((["y", "z"], np.nan), (["y"], 0)):
        loaded_dataset = make_dataset(frame, {"target": targets, "test_split": 0})
        actual = loaded_dataset.train.y_true_by_target[0][
            np.argsort(loaded_dataset.train.row_indices)
        ][:7]
        expected = [[1, 0], [1, 1], [0, 1], [0, 0], [0, 0], [empty_value] * 2, [empty_value] * 2]
        np.testing.assert_array_equal(actual, expected)
    assert "unlabeled" not in caplog.text
    make_dataset(frame.replace({"[]": "", "none": ""}), {"target": ["y", "z"]})
    assert "'y' is empty in 40 rows, which count as unlabeled" in caplog.text


@pytest.mark.slow
def test_unlabeled_rows_do_not_lower_a_labels_probability():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    is_labeled = rng.random(500) < 0.4
    labels = np.where(is_labeled, np.where(x > 0, "always|high", "always"), "")
    frame = pd.DataFrame({"x": x, "price": 3 * x, "y": labels})
    data = {"target": ["price", "y"], "task": {"y": "multilabel"}}
    model = train_on_dataframe(frame, data, model={"auto": "fast"}, baselines=True)
    predictions = model.predict(frame)
    assert predictions.y_probability_always.mean() > 0.95
    assert (predictions.y_prediction == np.where(x > 0, "always|high", "always")).mean() > 0.9
    assert model.evaluate(frame)["targets"]["y"]["scored_rows"] == is_labeled.sum()
