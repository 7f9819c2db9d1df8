"""Typed results serialize to the documented JSON keys, in a stable order."""

import json
from dataclasses import dataclass

import pytest
from helpers import ROOT

from annctl.files import to_json_compatible
from annctl.runs.run import Run
from annctl.serialization import declare_keys, declare_layout, inline_key, omit_null_keys, serialize
from annctl.workflows.evaluate import run_evaluation

STORED_RUNS = ROOT / "tests" / "runs" / "format_2"
RUN_KEYS = ["run", "rows", "left_out", "weight", "scored_on"]
TARGET_KEYS = [
    *("task", "target", "classes", "positive", "threshold", "scored_rows"),
    *("metrics", "intervals", "unseen", "baselines", "slices"),
]
CLASS_REPORT_KEYS = ["classification_report", "confusion_matrix"]


def evaluate_stored_run(name):
    return serialize(run_evaluation(Run.open(STORED_RUNS / name)))


def test_subclass_inherits_inlined_and_omitted_keys():
    @dataclass
    class Base:
        first: int
        nested: dict
        optional: int | None

    @dataclass
    class Derived(Base):
        last: int | None

    declare_keys(Base, first="a", nested="n", optional="o")
    declare_keys(Derived, last="z")
    declare_layout(Base, inline_key("n"), omit_null_keys("o"))
    assert list(serialize(Derived(1, {"b": 2}, None, None))) == ["a", "b", "z"]
    assert list(serialize(Derived(1, {"b": 2}, 0, None))) == ["a", "b", "o", "z"]


def test_single_target_is_inlined():
    expected_keys = [*RUN_KEYS, *TARGET_KEYS, "gates", "passed", *CLASS_REPORT_KEYS]
    assert list(evaluate_stored_run("binary")) == expected_keys


def test_several_targets_are_nested_by_column():
    result = evaluate_stored_run("several")
    assert list(result) == [*RUN_KEYS, "targets", "gates", "passed"]
    for column, target_result in result["targets"].items():
        assert list(target_result) == [*TARGET_KEYS, *CLASS_REPORT_KEYS]
        assert target_result["target"] == column


@pytest.mark.parametrize("name", ["anomaly", "binary", "forecast", "multilabel", "several"])
def test_scores_serialize_to_the_stored_keys_in_their_order(name):
    stored = json.loads((STORED_RUNS / name / "run.json").read_text())
    scores = to_json_compatible(serialize(Run.open(STORED_RUNS / name).record.scores))
    expected_items = [(key, value) for key, value in stored.items() if key in scores]
    assert list(scores.items()) == expected_items
