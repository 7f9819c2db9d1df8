"""Existing runs survive interruptions and failed writes, and corrupt runs are rejected."""

import json
import resource
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ANNCTL_EXECUTABLE,
    PEOPLE_DIRECTORY,
    SMALL_MODEL_CONFIG,
    make_labeled_dataframe,
    read_run_json,
    run_cli,
    run_cli_json,
    write_config_file,
)

import annctl
from annctl.runs.run import compute_checksum


@pytest.fixture
def existing_run(people):
    return Path(shutil.copytree(people["run"], "out"))


def read_directory_contents(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def start_and_wait_for_file(pattern, *arguments):
    process = subprocess.Popen(
        [ANNCTL_EXECUTABLE, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(Path().glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


@pytest.mark.slow
def test_kill_during_export_preserves_the_run_and_partial_files_are_removed_later(existing_run):
    original_contents, config = (
        read_directory_contents(existing_run),
        write_config_file(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG),
    )
    process = start_and_wait_for_file(".partial-*/model.keras", "train", config, "--out", "out")
    process.kill()
    process.wait()
    assert read_directory_contents(existing_run) == original_contents
    assert annctl.train(config, out="out").task == "regression"
    assert sorted(path.name for path in Path().iterdir()) == ["config.yaml", "data.csv", "out"]


@pytest.mark.slow
def test_resuming_after_ctrl_c_gives_the_uninterrupted_result():
    frame = make_labeled_dataframe("answer")
    network = {"layers": [{"Dense": {"units": 8}}, {"Dropout": {"rate": 0.3}}, "Dense"]}
    config = write_config_file(
        frame, model=network, fit={"epochs": 1200, "early_stopping": {"patience": 5000}}
    )
    process = start_and_wait_for_file(".checkpoint-*", "train", config, "--out", "out")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 3
    assert "--resume" in process.stderr.read()
    assert not Path("out").exists()
    assert (
        "another config"
        in run_cli("train", config, "--out", "out", "--resume", "--seed", 1, code=2).stderr
    )
    assert "Resuming after epoch" in run_cli("train", config, "--out", "out", "--resume").stderr
    assert not list(Path().glob(".*"))
    uninterrupted = annctl.train(config)
    assert read_run_json("out")["history"] == read_run_json(uninterrupted)["history"]
    pd.testing.assert_frame_equal(
        annctl.load("out").predict(frame), uninterrupted.predict(frame), check_exact=True
    )


def test_write_failure_preserves_the_existing_run_and_output_file(existing_run):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    original_contents, config = (
        read_directory_contents(existing_run),
        write_config_file(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG),
    )
    Path("answers.csv").write_text("earlier")
    run_cli("train", config, "--out", "out", code=3, preexec_fn=limit_file_size)
    run_cli(
        "predict",
        "--run",
        "out",
        "--input",
        PEOPLE_DIRECTORY / "train.csv",
        "--output",
        "answers.csv",
        code=3,
        preexec_fn=limit_file_size,
    )
    assert read_directory_contents(existing_run) == original_contents
    assert Path("answers.csv").read_text() == "earlier"
    assert not list(Path().glob(".partial-*"))


@pytest.mark.slow
def test_concurrent_trainings_leave_one_complete_run():
    config = write_config_file(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG)
    processes = [
        subprocess.Popen([ANNCTL_EXECUTABLE, "train", config, "--out", "out"]) for _ in range(2)
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert run_cli_json("evaluate", "--run", "out", "--data", "data.csv")["rows"] == 300
    assert sorted(path.name for path in Path().iterdir()) == ["config.yaml", "data.csv", "out"]


@pytest.mark.slow
def test_out_overwrites_only_a_run_directory_and_only_if_gates_pass(existing_run):
    original_contents, config = (
        read_directory_contents(existing_run),
        write_config_file(
            make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG, gates={"rmse": {"max": 0}}
        ),
    )
    failed_model = annctl.train(config, out="out")
    assert failed_model.path.name.startswith("out.failed-")
    assert read_directory_contents(existing_run) == original_contents
    (existing_run / "thesis.docx").write_text("mine")
    for output_path in ("out", "data.csv", "."):
        assert (
            "will not be replaced" in run_cli("train", config, "--out", output_path, code=2).stderr
        )


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("run.json", '{"format": 1, "na', "is damaged"),
        ("run.json", '{"format": 4}', "Upgrade annctl"),
        ("model.tflite", "cut short", "model.tflite has changed"),
    ],
)
def test_corrupt_or_newer_run_is_rejected(existing_run, file_name, content, message):
    (existing_run / file_name).write_text(content)
    assert message in run_cli("predict", "--run", "out", "--age", 3, code=2).stderr


@pytest.mark.slow
def test_run_containing_code_is_rejected_despite_matching_checksums(existing_run):
    with zipfile.ZipFile(existing_run / "model.keras", "w") as archive:
        archive.writestr(
            "config.json", json.dumps({"config": {"layers": [{"class_name": "Lambda"}]}})
        )
    np.savez(existing_run / "test.npz", output=np.array([{}], object))
    run_json = read_run_json(existing_run)
    run_json["files"] |= {
        name: compute_checksum(existing_run / name) for name in ("model.keras", "test.npz")
    }
    (existing_run / "run.json").write_text(json.dumps(run_json))
    assert "never execute code" in run_cli("inspect", "--run", "out", code=2).stderr
    assert "plain arrays" in run_cli("evaluate", "--run", "out", code=2).stderr
