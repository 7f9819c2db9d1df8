"""Shared helpers: CLI invocation, synthetic data, configs and access to a run's files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import annctl
from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset

ROOT = Path(__file__).parent.parent
CONFIGS_DIRECTORY = ROOT / "configs"
PEOPLE_DIRECTORY = ROOT / "datasets" / "people"
BIN_DIRECTORY = Path(sys.executable).parent
ANNCTL_EXECUTABLE = str(BIN_DIRECTORY / "annctl")
SMALL_MODEL_CONFIG = {
    "model": {"layers": [{"Dense": {"units": 8, "activation": "tanh"}}, "Dense"]},
    "fit": {"epochs": 2},
}


def run_cli(*arguments, code=0, env=None, has_traceback=False, **options):
    """Runs the annctl executable, and asserts exit code `code` and, by default, no traceback."""
    process = subprocess.run(
        [ANNCTL_EXECUTABLE, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        **options,
    )
    assert process.returncode == code, process.stdout + process.stderr
    assert ("Traceback" in process.stderr) == has_traceback
    return process


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def make_dataframe(row_count=300, seed=0):
    """Returns rows in which `x` and `kind` determine the targets `amount`, `answer`, `level`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"x": rng.normal(size=row_count).round(4), "noise": rng.normal(size=row_count).round(4)}
    )
    frame["kind"] = rng.choice(["a", "b", "c"], row_count)
    frame["amount"] = (
        100 + 10 * frame.x + 8 * (frame.kind == "a") + rng.normal(size=row_count)
    ).round(2)
    frame["answer"] = np.where(frame.amount + rng.normal(0, 4, row_count) > 108, "yes", "no")
    frame["level"] = pd.cut(frame.amount, [0, 97, 108, 999], labels=["low", "mid", "high"]).astype(
        str
    )
    return frame


def make_labeled_dataframe(target, row_count=300, seed=0):
    return make_dataframe(row_count, seed)[["x", "noise", "kind", target]]


def make_config(frame, data=None, **sections):
    """Writes `frame` to data.csv and returns a config with its last column as the target."""
    frame.to_csv("data.csv", index=False)
    return {
        "data": {"train": "data.csv", "target": frame.columns[-1], **(data or {})},
        "baselines": False,
        **sections,
    }


def write_config_file(frame, data=None, **sections):
    Path("config.yaml").write_text(
        yaml.safe_dump(make_config(frame, data, **sections), sort_keys=False)
    )
    return "config.yaml"


def train_on_dataframe(frame, data=None, **sections):
    return annctl.train(make_config(frame, data, **sections))


def make_dataset(frame, data=None, **sections):
    return load_dataset(load_config(make_config(frame, data, **sections)))


def read_run_json(run):
    return json.loads((Path(run) / "run.json").read_text())


def predict_with_saved_model(run, **columns):
    """Returns the outputs of a run's SavedModel for one batch of raw column values."""
    from annctl.export.saved_model import run_saved_model

    inputs = json.loads((Path(run) / "signature.json").read_text())["inputs"]
    dtypes = {"float64": float, "string": object}
    batch = {
        inputs[name]["name"]: np.array(values, dtypes[inputs[name]["dtype"]])
        for name, values in columns.items()
    }
    return run_saved_model(Path(run) / "saved_model", [batch])[0]
