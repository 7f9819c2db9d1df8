"""End-to-end behavior of the CLI commands: results, exit codes and terminal output."""

import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ANNCTL_EXECUTABLE,
    CONFIGS_DIRECTORY,
    PEOPLE_DIRECTORY,
    SMALL_MODEL_CONFIG,
    make_dataframe,
    make_labeled_dataframe,
    read_run_json,
    run_cli,
    run_cli_json,
    train_on_dataframe,
    write_config_file,
)
from sklearn.metrics import classification_report, confusion_matrix

import annctl


@pytest.fixture
def run(people):
    return shutil.copytree(people["run"], "runs/people/moved")


def test_train_reports_the_reference_example(people):
    assert people["task"] == "binary"
    assert people["parameters"] == 433
    assert people["passed"] is True
    assert people["rows"] == {"train": 160, "validation": 40, "test": 40}
    assert people["features"] == {
        "age": "minmax",
        "state": "onehot",
        "income": "minmax",
        "politics": "onehot",
    }
    assert people["metrics"]["accuracy"] > people["baselines"]["majority"]["accuracy"]
    assert set(people["baselines"]) == {"majority", "linear", "boosting"}


def test_evaluate_matches_scikit_learn_on_predict_output(run, people):
    run_cli("predict", "--input", PEOPLE_DIRECTORY / "test.csv", "--output", "out.csv")
    predictions = pd.read_csv("out.csv")
    evaluation_json = run_cli_json("evaluate")
    assert (
        evaluation_json["confusion_matrix"]
        == confusion_matrix(predictions.sector, predictions.prediction).tolist()
    )
    assert evaluation_json["classification_report"] == classification_report(
        predictions.sector, predictions.prediction, output_dict=True
    )
    assert (
        evaluation_json["metrics"]
        == people["metrics"]
        == run_cli_json("evaluate", "--data", PEOPLE_DIRECTORY / "test.csv")["metrics"]
    )
    assert (
        annctl.load().evaluate(pd.read_csv(PEOPLE_DIRECTORY / "test.csv"))["metrics"]
        == evaluation_json["metrics"]
    )
    assert run_cli_json("evaluate", "--threshold", 0, code=1)["metrics"]["recall"] == 1
    assert "true \\ predicted" in run_cli("evaluate").stdout


def test_predict_flags_impute_missing_values_and_report_outliers(run):
    prediction = run_cli_json("predict", "--age=3200", "--STATE", " me ")
    assert set(prediction["filled"]) == {"income", "politics"}
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)
    assert "'age' is far outside" in prediction["notes"][0]
    assert "--politics" in run_cli("predict", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict", "Give either one row"),
        ("predict --agee 3", "Did you mean 'age'?"),
        ("predict --state MEE", "Did you mean 'ME'?"),
        ("predict --age -high", "'-high' is not a number"),
        ("predict --age", "needs a value"),
        ("predict --age 3 --strict", "no value for 'state'"),
        ("predict --age 3 --run nobody", "no run 'nobody'"),
        ("evaluate --threshold 2", "out of range"),
        ("train missing.yaml", "No such file"),
        ("train", "Missing argument"),
        ("fly", "No such command"),
    ],
)
def test_usage_errors_exit_2_with_one_json_document(run, arguments, message):
    assert message in run_cli_json(*arguments.split(), code=2)["error"]


def test_predict_preserves_the_input_file_and_its_columns(run):
    rows = pd.read_csv(PEOPLE_DIRECTORY / "test.csv").assign(prediction="mine", note="=1+1")
    rows.loc[:2, "state"], rows.loc[5, "age"] = "TX", np.nan
    rows.to_csv("in.csv", index=False)
    stderr = run_cli("predict", "--input", "in.csv", "--output", "./in.csv", code=2).stderr
    assert "would be overwritten" in stderr
    result = run_cli_json("predict", "--input", "in.csv", "--output", "out.csv")
    assert result["rows"] == 40
    assert result["unknown"] == {"state": 3}
    assert result["missing"] == {"age": 1}
    output = pd.read_csv("out.csv")
    assert set(output.prediction) == {"mine"}
    assert set(output.note) == {"'=1+1"}
    assert list(output.annctl_prediction) == list(annctl.load().predict(rows).prediction)
    rows.drop(columns=["age", "state"]).to_csv("in.csv", index=False)
    assert "no column 'age', 'state'" in run_cli("predict", "--input", "in.csv", code=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "evaluate",
        "predict --age 3",
        "report",
        f"drift --data {PEOPLE_DIRECTORY}/test.csv",
        f"check {CONFIGS_DIRECTORY}/people.yaml",
        f"init {PEOPLE_DIRECTORY}/train.csv --target sector",
        "runs",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_non_training_commands_do_not_import_tensorflow(run, arguments):
    script = "import sys; from annctl.cli.main import _run_command\n"
    script += "code = _run_command(sys.argv[1:], False)\n"
    script += "sys.exit(code or 'tensorflow' in sys.modules or 'keras' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script, *arguments.split()], check=True, capture_output=True
    )


@pytest.mark.slow
def test_init_writes_a_config_that_trains_unmodified():
    special_names = {"NO": "x", "a: b #c": "noise", "007": "kind"}
    frame = make_dataframe().rename(columns={old: new for new, old in special_names.items()})[
        [*special_names, "answer"]
    ]
    frame.assign(id=range(300), answer=frame.answer.map({"yes": "04101", "no": "NO"})).to_csv(
        "my data.csv", index=False
    )
    run_cli("init", "my data.csv", "--target", "ANSWER", "--output", "sub/c.yaml")
    assert "identifier" in Path("sub/c.yaml").read_text()
    run_json = read_run_json(annctl.train("sub/c.yaml"))
    assert list(run_json["features"]) == list(special_names)
    assert run_json["positive"] == "04101"
    stderr = run_cli(
        "init", "my data.csv", "--target", "answer", "--output", "sub/c.yaml", code=2
    ).stderr
    assert "will not be overwritten" in stderr


@pytest.mark.slow
def test_check_builds_the_model_only_with_build_flag():
    config = write_config_file(
        make_labeled_dataframe("amount"), model={"layers": [{"Dense": {"unit": 3}}, "Dense"]}
    )
    assert run_cli_json("check", config)["rows"] == 300
    assert "Did you mean 'units'?" in run_cli("check", config, "--build", code=2).stderr


@pytest.mark.slow
def test_train_on_unavailable_gpu_exits_2_with_install_hint():
    result = run_cli(
        "train",
        CONFIGS_DIRECTORY / "people.yaml",
        "--device",
        "gpu",
        code=2,
        env={"CUDA_VISIBLE_DEVICES": "-1"},
    )
    assert ".[gpu]" in result.stderr


@pytest.mark.slow
def test_tty_output_has_progress_bar_no_library_logs_and_respects_no_color():
    frame = make_labeled_dataframe("answer").replace("yes", "\x1b[31m[bold]")
    leader, follower = pty.openpty()
    environment = os.environ | {"NO_COLOR": "1", "TERM": "xterm", "KERAS_BACKEND": "jax"}
    process = subprocess.Popen(
        [
            ANNCTL_EXECUTABLE,
            "train",
            write_config_file(frame, {"encoding": "utf-8"}, **SMALL_MODEL_CONFIG),
        ],
        stdout=follower,
        stderr=follower,
        env=environment,
    )
    os.close(follower)
    output = b""
    with suppress(OSError):  # Linux raises EIO at the end of a pty's output.
        while chunk := os.read(leader, 1 << 16):
            output += chunk
    assert process.wait() == 0
    assert b"left" in output
    assert b"\\x1b[31m[bold]" in output
    assert not any(
        fragment in output for fragment in (b"\x1b[3", b"oneDNN", b"XNNPACK", b"WARNING")
    )


@pytest.mark.slow
def test_runs_lists_newest_first_and_shows_config_differences(run):
    second_model = annctl.train(
        CONFIGS_DIRECTORY / "people.yaml", overrides=["fit.epochs=1", "baselines=false"]
    )
    assert not second_model.passed
    entries = run_cli_json("runs")["runs"]
    assert [Path(entry["run"]).name for entry in entries] == [second_model.path.name, "moved"]
    assert run_cli_json("runs", run, second_model.path)["differences"] == {
        "fit.epochs": [50, 1],
        "baselines": [True, False],
    }
    assert run_cli_json("predict", "--age", 3)["run"] == run
    assert (
        json.loads(run_cli("evaluate", "--run", "people", "--json", code=1).stdout)["passed"]
        is False
    )


def test_evaluate_warns_about_rows_in_the_training_set(people):
    pd.concat(
        [
            pd.read_csv(PEOPLE_DIRECTORY / "train.csv")[:7],
            pd.read_csv(PEOPLE_DIRECTORY / "test.csv"),
        ]
    ).to_csv("mix.csv", sep=";")
    notes = [
        run_cli_json("evaluate", "--run", people["run"], "--data", file)["notes"]
        for file in ("mix.csv", PEOPLE_DIRECTORY / "test.csv")
    ]
    assert notes == [["The run trained on 7 of these 47 rows, so the metrics are optimistic."], []]


@pytest.mark.parametrize(
    ("rare_categories", "exit_code", "message"),
    [([], 2, "Did you mean 'Maine'?"), (["Guam"], 0, "unknown category")],
)
def test_misspelled_embedded_category_is_rejected_only_if_vocabulary_is_complete(
    rare_categories, exit_code, message
):
    frame = pd.DataFrame({"state": ["Maine", "Ohio"] * 20 + rare_categories}).assign(
        y=lambda rows: range(len(rows))
    )
    layers = [{"Embedding": {"output_dim": 2}}, "Flatten", "Dense"]
    train_on_dataframe(
        frame,
        {"test_split": 0},
        preprocessing={"state": "embedding"},
        model={"layers": layers},
        fit={"epochs": 1, "validation_split": 0},
    )
    assert message in run_cli("predict", "--state", "Mane", code=exit_code).stderr
