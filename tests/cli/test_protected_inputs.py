"""No output overwrites a database, a config, a pretrained model or relocated training data."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import ROOT, read_run_json, run_cli

from annctl.errors import UserError
from annctl.files import validate_output_paths
from annctl.runs.run import Run
from annctl.workflows.export import run_export
from annctl.workflows.report import write_report

CONFIG = {"data": {"train": {"database": "${DB}", "query": "SELECT * FROM t"}, "target": "y"}}


@pytest.fixture
def run():
    """A run that was trained in another directory, on a database and on data/rows.csv."""
    shutil.copytree(ROOT / "tests/runs/format_2/binary", "runs/shop/1")
    for name in ("data/rows.csv", "encoder/config.json", "encoder/diagram.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("original")
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.execute("CREATE TABLE t (y)")
    Path("shop.db-wal").write_text("transactions")
    Path("config.yaml").write_text("fit: {epochs: 3}\n")
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("link.html").symlink_to("shop.db")
    Path("hard-link.html").hardlink_to("config.json")
    run_json = read_run_json("runs/shop/1")
    original_path = str(Path("original/data/rows.csv").absolute())
    run_json["config"]["data"] |= {"train": [CONFIG["data"]["train"]], "test": [original_path]}
    run_json["data"]["sources"] = {"train": ["${DB}"], "test": ["data/rows.csv"]}
    encoder = {"type": "text", "encoder": str(Path("encoder").absolute())}
    run_json["config"]["preprocessing"]["note"] = encoder
    Path("runs/shop/1/run.json").write_text(json.dumps(run_json))
    return Run.open(Path("runs/shop/1").absolute())


@pytest.mark.parametrize(
    "name",
    [
        *("shop.db", "shop.db-wal", "link.html", "data/../shop.db"),
        *("config.yaml", "config.json", "hard-link.html"),
        *("encoder/config.json", "data/rows.csv"),
    ],
)
def test_run_input_is_not_overwritten(run, name, monkeypatch):
    monkeypatch.chdir("encoder")
    output = Path("..", name)
    content = output.read_bytes()
    with pytest.raises(UserError, match="would be overwritten"):
        write_report(run, output, None)
    with pytest.raises(UserError, match="would be overwritten"):
        run_export(run, "litert", output)
    assert output.read_bytes() == content


@pytest.mark.parametrize(
    "command",
    [
        "report --output shop.db",
        "evaluate --junit shop.db",
        "drift --data data/rows.csv --summary config.yaml",
        "train config.json --summary shop.db",
    ],
)
def test_commands_protect_a_database_named_by_an_environment_variable(run, command):
    content = Path(command.split()[-1]).read_bytes()
    result = run_cli(*command.split(), env={"DB": "sqlite:///shop.db"}, code=2)
    assert "would be overwritten" in result.stderr
    assert Path(command.split()[-1]).read_bytes() == content


def test_previous_outputs_can_be_overwritten(run):
    Path("report.html").write_text('<script>draw({"data": {"train": 1}})</script>')
    Path("rows.jsonl").write_text('{"data": {"a": 1}}\n')
    validate_output_paths([Path("report.html"), Path("rows.jsonl")], run.input_paths)
    tuned_config = Path("config.yaml")
    validate_output_paths([tuned_config], ["config.json"], config_output_path=tuned_config)
    with pytest.raises(UserError, match="is an input too"):
        validate_output_paths([tuned_config], [tuned_config], config_output_path=tuned_config)
