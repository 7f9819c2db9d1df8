"""Hyperparameter tuning, locally and on a Ray cluster."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import (
    ANNCTL_EXECUTABLE,
    BIN_DIRECTORY,
    CONFIGS_DIRECTORY,
    SMALL_MODEL_CONFIG,
    make_dataframe,
    make_dataset,
    make_labeled_dataframe,
    run_cli,
    run_cli_json,
    write_config_file,
)

import annctl
from annctl.config.raw_config import RawConfig, load_config
from annctl.config.search import parse_search_ranges
from annctl.dataset.loading import adapt_dataset, load_dataset
from annctl.tuning.trial import TuningObjective
from annctl.workflows.check import run_check
from annctl.workflows.tune import run_tuning


def tune_one_trial(config):
    return run_tuning(RawConfig.read(config), Path(config), 1, None, None, "cpu")


@pytest.mark.slow
def test_killed_search_resumes_and_its_best_config_trains():
    command = [
        "tune",
        str(CONFIGS_DIRECTORY / "people_search.yaml"),
        "--trials",
        "10",
        "--output",
        "best.yaml",
    ]
    process = subprocess.Popen([ANNCTL_EXECUTABLE, *command], stderr=subprocess.PIPE, text=True)
    progress_line = next(line for line in process.stderr if line.startswith("Trial 2 of"))
    process.kill()
    process.wait()
    result = run_cli_json(*command)
    trials = result["trials"]
    assert len(trials) == 10
    assert list(trials[0]["settings"].values()) == [16, "relu", 0.001]
    assert f"{trials[1]['value']:.4g}" in progress_line
    assert result["best"]["value"] < trials[0]["value"]
    assert "pruned" in {trial["state"] for trial in trials}
    assert annctl.train(result["config"], overrides=["baselines=false"]).metrics["accuracy"] > 0.75


@pytest.mark.slow
def test_default_search_space_is_independent_of_the_test_rows():
    def run_search(test_rows):
        test_rows.to_csv("test.csv", index=False)
        return run_cli_json(
            "tune", write_config_file(frame, {"test": "test.csv"}, fit={"epochs": 4}), "--trials", 2
        )["trials"]

    frame = make_labeled_dataframe("amount")
    trials = run_search(make_labeled_dataframe("amount", seed=1))
    assert trials == run_search(make_labeled_dataframe("amount", seed=2))
    assert trials[0]["settings"] != trials[1]["settings"]


def test_multi_target_tuning_uses_a_scale_invariant_loss():
    def score_first_trial(frame):
        config = write_config_file(frame, {"target": ["amount", "answer"]}, **sections)
        result = tune_one_trial(config)
        assert result["metric"] == "relative_loss"
        return result["best"]["value"]

    sections = SMALL_MODEL_CONFIG | {"compile": {"optimizer": {"Adam": {"learning_rate": 0.1}}}}
    frame = make_dataframe().drop(columns="level")
    value = score_first_trial(frame)
    assert 0.1 < value < 0.7
    assert score_first_trial(frame.assign(amount=frame.amount * 1000)) == pytest.approx(
        value, abs=0.15
    )


def test_trial_scores_the_blend_of_network_and_trees():
    model = {"auto": "fast", "trees": {"choice": [False, True]}}
    config = write_config_file(make_labeled_dataframe("amount"), model=model, fit={"epochs": 1})
    raw_config = RawConfig.read(config)
    objective = TuningObjective(
        raw_config, parse_search_ranges(raw_config), load_dataset(raw_config.validate()), "cpu"
    )
    network_loss, blended_loss = (
        objective.evaluate_params({"model.trees": choice}, print) for choice in (0, 1)
    )
    assert blended_loss < 0.7 * network_loss


def test_trial_refits_tasks_for_its_configured_loss():
    layers = {"layers": ["Dense"]}
    poisson = make_dataset(
        make_labeled_dataframe("amount"), model=layers, compile={"loss": "poisson"}
    )
    squared = make_dataset(make_labeled_dataframe("amount"), model=layers, compile={"loss": "mse"})
    assert poisson.tasks != squared.tasks == adapt_dataset(poisson, squared.config).tasks


def test_tuned_anomaly_config_builds_on_data_with_missing_values():
    frame = make_dataframe()[["x", "noise"]]
    frame.loc[::5, "noise"] = None
    result = tune_one_trial(
        write_config_file(frame, {"task": "anomaly", "target": None}, fit={"epochs": 1})
    )
    assert run_check(load_config(result["config"]), build=True).parameter_count > 0


@pytest.mark.slow
def test_trials_run_on_a_ray_cluster():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # Without a cluster mode, Ray binds to loopback and does not look for an outward address.
    ray_env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Without this file, Ray asks cloud providers' metadata services where it is,
        # even with usage statistics off.
        Path(temporary_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        ray_env["HOME"] = temporary_directory
        module_directory = Path(temporary_directory, "modules")
        module_directory.mkdir()
        python_path = filter(None, [str(module_directory), os.environ.get("PYTHONPATH")])
        ray_env["PYTHONPATH"] = os.pathsep.join(python_path)
        subprocess.run(
            [BIN_DIRECTORY / "ray", "get-auth-token", "--generate"],
            env=os.environ | ray_env,
            check=True,
            capture_output=True,
        )
        options = (
            f"--node-ip-address 127.0.0.1 --port {port} --num-cpus 2 "
            f"--include-dashboard false --temp-dir {temporary_directory}"
        )
        head_process = subprocess.Popen(
            [
                BIN_DIRECTORY / "ray",
                "start",
                "--head",
                "--block",
                "--disable-usage-stats",
                "--object-store-memory",
                "200000000",
                *options.split(),
            ],
            env=os.environ | ray_env | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            assert any("runtime started" in line for line in head_process.stdout)
            frame = make_dataframe().drop(columns="level")
            sections = SMALL_MODEL_CONFIG | {
                "model": {"layers": ["FeatureGate", {"Dense": 8}, "Dense"]}
            }
            config = write_config_file(frame, {"target": ["amount", "answer"]}, **sections)
            result = run_cli_json(
                "tune",
                config,
                "--plugin",  # The workers receive its source.
                CONFIGS_DIRECTORY / "plugins" / "my_code.py",
                "--trials",
                4,
                "--ray",
                f"127.0.0.1:{port}",
                env=ray_env,
                timeout=300,
            )
            config = write_config_file(frame, {"target": ["amount", "answer"]})  # `auto` has trees.
            (module_directory / "lightgbm.py").write_text("raise OSError('no libgomp')")
            failure = run_cli(
                "tune",
                config,
                "--trials",
                6,
                "--ray",
                f"127.0.0.1:{port}",
                code=3,
                env=ray_env,
                timeout=300,
            )
        finally:
            head_process.terminate()
            time.sleep(1)
            with suppress(ProcessLookupError):
                os.killpg(head_process.pid, signal.SIGKILL)
            head_process.wait()
    assert "LightGBM could not be loaded: OSError: no libgomp" in failure.stderr
    assert "pruned" not in failure.stderr
    assert len(result["trials"]) == 4
    assert result["trials"][0]["state"] == "complete"
    assert "FeatureGate" in Path(result["config"]).read_text()
