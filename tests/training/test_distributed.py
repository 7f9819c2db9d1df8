"""Distributed training matches single-process training."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from helpers import ANNCTL_EXECUTABLE, make_labeled_dataframe, write_config_file

import annctl

# Neither the batch size of 37 nor the last batch divides evenly between two replicas.
NETWORK_CONFIG = {
    "model": {"layers": [{"Dense": {"units": 8, "activation": "tanh"}}, "Dense"]},
    "compile": {"optimizer": {"SGD": {"learning_rate": 0.01, "momentum": 0.5}}, "metrics": ["mae"]},
}
TWO_CPU_SCRIPT = """
from annctl.network.backend import tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
import annctl
annctl.train("config.yaml", out="two", device="cpu")
"""


def assert_matches_single_process(run_directory, frame):
    assert json.loads(Path(run_directory, "run.json").read_text())["device"].startswith("2 ")
    expected = annctl.train("config.yaml").predict(frame)
    pd.testing.assert_frame_equal(
        annctl.load(run_directory).predict(frame), expected, atol=1e-3, rtol=0
    )


def start_workers(*arguments):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    return [
        subprocess.Popen(
            [ANNCTL_EXECUTABLE, "train", "config.yaml", "--out", "two", *arguments],
            env=os.environ
            | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                )
            }
            | {"ANNCTL_WORKER_TIMEOUT": "20"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index in range(2)
    ]


@pytest.mark.slow
def test_two_devices_match_a_single_device():
    frame = make_labeled_dataframe("amount")
    write_config_file(frame, **NETWORK_CONFIG, fit={"epochs": 3, "batch_size": 37})
    subprocess.run([sys.executable, "-c", TWO_CPU_SCRIPT], check=True)
    assert_matches_single_process("two", frame)


@pytest.mark.slow
def test_killed_worker_is_reported_and_resume_matches_a_single_process():
    frame = make_labeled_dataframe("amount")
    write_config_file(frame, **NETWORK_CONFIG, fit={"epochs": 150, "batch_size": 37})
    workers = start_workers()
    try:
        deadline = time.monotonic() + 120
        while (
            not list(Path().glob(".checkpoint-*"))
            and time.monotonic() < deadline
            and workers[0].poll() is None
        ):
            time.sleep(0.02)
        workers[1].kill()
        output = workers[0].communicate(timeout=120)[0]
        assert workers[0].returncode == 3, output
        assert "--resume" in output, output
        assert not Path("two").exists()
        workers = start_workers("--resume")
        output = [worker.communicate(timeout=180)[0] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0], output
    finally:
        for worker in workers:
            worker.kill()
    assert ["Saved to" in text for text in output] == [True, False]
    assert_matches_single_process("two", frame)
