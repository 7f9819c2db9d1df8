"""Runs store reason codes, whereas results show messages."""

import json

import pytest
from helpers import ROOT

from annctl.dataset.exclusions import MISSING_TARGET, RowExclusions
from annctl.reason_codes import Reason, ReasonCode
from annctl.reports.results import TrainingSummary
from annctl.runs.compat.migration import migrate_record
from annctl.runs.run import Run
from annctl.runs.serialization import deserialize_record, serialize_record
from annctl.serialization import deserialize, serialize

STORED_RUNS = ROOT / "tests" / "runs"


def get_training_json(record):
    return serialize(TrainingSummary.from_run(Run(STORED_RUNS, record)))


@pytest.mark.parametrize("code", ReasonCode)
def test_every_code_has_a_message_and_round_trips(code):
    reason = Reason(code, "a:b")
    assert str(reason)
    assert deserialize(Reason, serialize(reason)) == reason


def test_format_1_message_is_migrated_to_a_code():
    record = Run.open(STORED_RUNS / "format_1_window").record
    assert serialize_record(record)["dropped"] == {"shop": "group_column"}
    assert get_training_json(record)["dropped"] == {"shop": "data.group"}


def test_format_2_message_is_migrated_to_a_code():
    record = Run.open(STORED_RUNS / "format_2" / "window").record
    assert serialize_record(record)["left_out"] == {"window_warm_up:4": 40}
    assert get_training_json(record)["left_out"] == {"fewer than 4 earlier rows": 40}


@pytest.mark.parametrize(
    ("message", "expected_code"),
    [
        ("they have no target", ReasonCode.MISSING_TARGET),
        ("the network must not learn the class 'a: {b}'", ReasonCode.ANOMALY_CLASS),
        ("files that are not read as photos (.txt, ...)", ReasonCode.NON_IMAGE_FILE),
        ("a message: of no release", ReasonCode.UNRECOGNIZED),
    ],
)
def test_migration_preserves_the_message_of_an_excluded_test_row(message, expected_code):
    stored = json.loads((STORED_RUNS / "format_2" / "binary" / "run.json").read_text())
    stored["test_account"] = {"left_out": {message: 3}, "unanswered": 1}
    record = deserialize_record(migrate_record(stored, format_version=2))
    assert [reason.code for reason in record.test_exclusions.row_counts] == [expected_code]
    assert record.test_exclusions.failed_row_count == 1
    assert get_training_json(record)["test_left_out"] == {message: 3}


def test_with_exclusions_does_not_mutate_the_original():
    original = RowExclusions().with_exclusions({MISSING_TARGET: 2})
    assert original.with_exclusions({MISSING_TARGET: 3}).unlabeled_row_count == 5
    assert original.unlabeled_row_count == 2


def test_warm_up_rows_are_not_failures():
    row_counts = {Reason(ReasonCode.WINDOW_WARM_UP, "4"): 4, Reason(ReasonCode.GAP_IN_WINDOW): 3}
    assert RowExclusions().with_failures(row_counts) == RowExclusions(
        row_counts, failed_row_count=3
    )
