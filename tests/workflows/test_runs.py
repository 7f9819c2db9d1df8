"""`annctl runs`: listing a directory, and comparing two runs."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, read_run_json

from annctl.errors import UserError
from annctl.reports.terminal.runs import print_runs
from annctl.workflows.runs import describe_runs


def copy_run(path, created, epochs=1, rmse=1.0, user_config=None, fingerprint="0"):
    shutil.copytree(ROOT / "tests/runs/format_3/regression", path)
    record = read_run_json(path) | {"created": created, "user_config": user_config or {}}
    record["config"]["fit"]["epochs"] = epochs
    record["metrics"]["rmse"] = rmse
    record["data"]["fingerprints"]["train"] = fingerprint
    Path(path, "run.json").write_text(json.dumps(record))


def test_directory_is_listed_newest_first_with_unreadable_runs():
    copy_run("models/june", 1)
    copy_run("models/july", 2)
    Path("models/partial").mkdir()
    Path("models/partial/run.json").write_text("{")
    runs = describe_runs(["models"])["runs"]
    assert [(Path(run["run"]).name, "error" in run) for run in runs] == [
        ("partial", True),
        ("july", False),
        ("june", False),
    ]
    with pytest.raises(UserError, match="There is no run 'modles'"):
        describe_runs(["modles"])


def test_comparison_shows_the_written_config_and_the_metric_changes(capsys, caplog):
    copy_run("a", 1, epochs=10, rmse=3.0, user_config={"seed": 0, "data": {"test": []}})
    copy_run("b", 2, epochs=20, rmse=2.5, user_config={"seed": 1})
    result = describe_runs(["a", "b"])
    assert result["differences"] == {"seed": [0, 1]}
    assert result["same_rows"]
    assert not caplog.records
    print_runs(result)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["rmse", "3.000", "2.500", "-0.500"] in lines


def test_comparison_warns_of_other_test_rows_and_of_derived_values(caplog):
    copy_run("a", 1, epochs=10)
    copy_run("b", 2, epochs=20, user_config={"seed": 1}, fingerprint="1")
    result = describe_runs(["a", "b"])
    assert result["differences"] == {"fit.epochs": [10, 20], "fingerprints.train": ["0", "1"]}
    assert "a does not store its config as written" in caplog.text
    assert "scored on different rows" in caplog.text
