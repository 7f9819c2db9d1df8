"""The keys of run.json are declared, and do not depend on any identifier."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import get_args

import pytest
from helpers import ROOT

from annctl.data.quirks import LayoutQuirk
from annctl.files import to_json
from annctl.reason_codes import Reason
from annctl.runs.record import RunRecord
from annctl.runs.run import read_run_json
from annctl.runs.serialization import deserialize_record, serialize_record
from annctl.serialization import declare_keys, deserialize, get_keys, serialize
from annctl.tasks.targets import Target, Targets

STORED_RUNS = ROOT / "tests" / "runs"
RUN_DIRECTORIES = sorted(path.parent for path in STORED_RUNS.rglob("run.json"))
# A codec converts these, and must be extended when they gain a field.
FIELD_COUNTS_OF_CODECS = {Targets: 1, Target: 3, Reason: 2}


class Color(Enum):
    RED = "r"


@dataclass(frozen=True)
class Leaf:
    color: Color


@dataclass(frozen=True)
class Node:
    leaves: tuple[Leaf, ...]


@dataclass(frozen=True)
class Tree(Node):
    optional_leaf: Leaf | None = None
    counts: dict[Color, int] = field(default_factory=dict)


declare_keys(Leaf, color="c")
declare_keys(Node, leaves="l")
declare_keys(Tree, optional_leaf="o", counts="n")


def collect_dataclasses(annotation, collected):
    """Adds the dataclasses that an annotation can hold, including subclasses, to `collected`."""
    children = list(get_args(annotation))
    if is_dataclass(annotation) and annotation not in collected:
        collected.append(annotation)
        children += [field.type for field in fields(annotation)] + annotation.__subclasses__()
    for child in children:
        collect_dataclasses(child, collected)
    return collected


def assert_contains(actual, expected, path):
    """`actual` may add keys, for fields that are newer than the stored run."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("cls", collect_dataclasses(RunRecord, []), ids=lambda cls: cls.__name__)
def test_every_stored_field_has_a_key(cls):
    key_count = FIELD_COUNTS_OF_CODECS.get(cls) or len(get_keys(cls))
    assert key_count == len(fields(cls))


@pytest.mark.parametrize("run_directory", RUN_DIRECTORIES, ids=lambda path: path.name)
def test_stored_run_is_written_back_with_the_same_keys_and_values(run_directory):
    stored = json.loads(to_json(read_run_json(run_directory)))
    del stored["format"]
    record = deserialize_record(stored)
    written = json.loads(to_json(serialize_record(record)))
    assert_contains(written, stored, "run")
    assert deserialize_record(written) == record


@pytest.mark.parametrize(
    ("name", "expected"), [("format_1", tuple(LayoutQuirk)), ("format_2/binary", ())]
)
def test_only_a_format_1_run_has_layout_quirks(name, expected):
    assert deserialize_record(read_run_json(STORED_RUNS / name)).data.layout_quirks == expected


@pytest.mark.parametrize(("name", "expected"), [("binary", True), ("forecast", False)])
def test_only_a_tabular_run_stores_how_its_rows_are_hashed(name, expected):
    record = deserialize_record(read_run_json(STORED_RUNS / "format_2" / name))
    assert ("repeats_by_chance" in serialize_record(record)["data"]) == expected


def test_unknown_key_does_not_become_a_score():
    stored = read_run_json(STORED_RUNS / "format_2" / "binary")
    record = deserialize_record(stored | {"reviewed_by": "me"})
    assert record.scores == deserialize_record(stored).scores
    assert "reviewed_by" not in serialize_record(record)


def test_nested_values_round_trip_under_their_declared_keys():
    tree = Tree((Leaf(Color.RED),), Leaf(Color.RED), {Color.RED: 2})
    data = {"l": [{"c": "r"}], "o": {"c": "r"}, "n": {"r": 2}}
    assert serialize(tree) == data
    assert deserialize(Tree, data) == tree


def test_absent_key_gives_the_default():
    assert deserialize(Tree, {"l": []}) == Tree(())


def test_unknown_nested_key_is_rejected():
    with pytest.raises(KeyError, match="leaves"):
        deserialize(Tree, {"leaves": []})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"first": "a"}, "second"),
        ({"first": "a", "second": "b", "third": "c"}, "third"),
        ({"first": "a", "second": "a"}, "distinct"),
    ],
)
def test_keys_that_do_not_match_the_fields_are_rejected(keys, message):
    @dataclass
    class Pair:
        first: int
        second: int

    declare_keys(Pair, **keys)
    with pytest.raises(LookupError, match=message):
        serialize(Pair(1, 2))
