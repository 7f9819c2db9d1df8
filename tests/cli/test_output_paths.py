"""No output overwrites a run or an input, and an error replaces stale CI reports."""

import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import ROOT, make_labeled_dataframe, read_run_json, run_cli, write_config_file

from annctl.data.images.spec import IMAGE_SUFFIXES
from annctl.errors import UserError
from annctl.files import to_json, validate_output_path, validate_output_paths
from annctl.reports.ci import format_junit_report
from annctl.runs.scores import GateResult, Scores

PASSING_REPORTS = {
    "j.xml": format_junit_report("train", Scores()),
    "s.md": "## annctl train: passed\n",
}


@pytest.fixture
def run():
    """A stored run that was trained on parts/*.csv."""
    shutil.copytree(ROOT / "tests/runs/format_1_ensemble", "run")
    Path("parts").mkdir()
    shutil.copy(ROOT / "tests/runs/format_1_ensemble.csv", "parts/a.csv")
    shutil.copy("parts/a.csv", "new.csv")
    run_json = read_run_json("run")
    run_json["config"]["data"]["train"] = [str(Path("parts/*.csv").absolute())]
    Path("run/run.json").write_text(to_json(run_json))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --run run --summary run/run.json",
        "evaluate --run run --junit link",
        "evaluate --run run --summary parts/a.csv",
        "drift --run run --data n*.csv --junit new.csv",
        "report --run run --output run/saved_model/saved_model.pb",
        "export --run run --format litert --output run/run",
        "predict --run run --input new.csv --output parts/a.csv",
        "train config.yaml --out fresh --summary fresh/run.json",
        "train config.yaml --set fit.callbacks=[{CSVLogger:{filename:data.csv}}]",
    ],
)
def test_commands_reject_protected_output_paths_and_modify_no_file(run, command):
    write_config_file(make_labeled_dataframe("amount", 30).rename(columns={"x": "epoch"}))
    Path("link").symlink_to("run/model.keras")
    original_files = read_all_files()
    arguments = [word.replace(":", ": ") for word in command.split()]
    assert "would be overwritten" in run_cli(*arguments, code=2).stderr
    assert read_all_files() == original_files


def test_github_step_summary_path_is_validated_as_an_output(run):
    original_files = read_all_files()
    run_cli("evaluate", "--run", "run", env={"GITHUB_STEP_SUMMARY": "run/run.json"}, code=2)
    assert read_all_files() == original_files


def test_only_data_and_run_files_are_protected_in_input_directories(run):
    for name in ("photos/cat/1.JPG", "photos/cat/2.jfif", "photos/answers.csv", "run/report.html"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("x")
    Path("shortcut").symlink_to("run/saved_model")
    inputs = [Path("photos"), Path("parts")]
    for name in ("photos/cat/1.JPG", "photos/cat/2.jfif", "parts/a.csv", "shortcut/saved_model.pb"):
        with pytest.raises(UserError, match="would be overwritten"):
            validate_output_path(Path(name), inputs)
    for name in ("photos/answers.csv", "run/report.html", "parts/notes.md", "new.csv"):
        validate_output_path(Path(name), inputs)
    Path("run/run.json").write_text("{")
    with pytest.raises(UserError, match="part of the run"):
        validate_output_path(Path("run/model.keras"), [])


def test_every_image_suffix_is_protected():
    for suffix in IMAGE_SUFFIXES:
        Path(f"photo{suffix}").touch()
        with pytest.raises(UserError, match="is an image"):
            validate_output_path(Path(f"photo{suffix}"), [])


def test_two_outputs_cannot_resolve_to_the_same_new_file():
    Path("link").symlink_to("out")
    with pytest.raises(UserError, match="Two outputs"):
        validate_output_paths([Path("out"), None, Path("link")], [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train broken.yaml", "broken.yaml"),
        ("evaluate --no-such-option", "no-such-option"),
        ("drift --run run --data absent.csv", "absent.csv does not exist"),
    ],
)
def test_error_replaces_stale_ci_reports(run, command, cause):
    Path("broken.yaml").write_text("data: [")
    for name, text in PASSING_REPORTS.items():
        Path(name).write_text(text)
    run_cli(*command.split(), "--junit", "j.xml", "--summary=s.md", code=2)
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert suite.get("errors") == "1"
    assert cause in suite.find("testcase/error").get("message")
    heading, _, message = Path("s.md").read_text().partition("\n")
    assert heading.endswith("ERROR")
    assert cause in message


def test_error_report_does_not_overwrite_data_of_an_unparsable_config(run):
    Path("broken.yaml").write_text("data: {train: new.csv")
    original_files = read_all_files()
    run_cli("train", "broken.yaml", "--summary", "new.csv", "--junit", "run/run.json", code=2)
    run_cli("train", "broken.yaml", "--out", "fresh", "--junit", "fresh/gates.xml", code=2)
    assert read_all_files() == original_files


def test_junit_cases_have_unique_names_and_failure_reasons():
    gate = GateResult("accuracy", value=0.9, bound="min", limit=0.5, margin=0.4, passed=True)
    failed_gate = replace(gate, bound="max", limit=1, passed=False, reason="Too few rows.")
    xml = format_junit_report(
        "train", Scores(gates=[gate, failed_gate, gate, replace(gate, name="f1")])
    )
    suite = ElementTree.fromstring(xml).find("testsuite")
    assert [case.get("name") for case in suite] == [
        "accuracy (at least 0.5)",
        "accuracy (at most 1)",
        "accuracy (at least 0.5) #2",
        "f1",
    ]
    assert suite.find("testcase/failure").get("message").startswith("Too few rows.")
