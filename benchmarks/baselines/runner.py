"""Runs a baseline: `SCRIPT train DATA [OPTION...]` or `SCRIPT predict INPUT OUTPUT`.

A baseline module defines `fit(frame, ...)`, which returns a model, and `predict(model, frame)`,
which returns a DataFrame with annctl's output column names.
"""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd


def load_model(script: str) -> Any:
    """Loads the pickled result of the script's `fit`."""
    return pickle.loads(Path(f"{script}.pickle").read_bytes())


def load_predictor(script: str) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Returns the script's `predict` function, bound to its saved model."""
    return partial(import_module(f"benchmarks.baselines.{script}").predict, load_model(script))


def train_to_file(script: str, data_path: str, *options: str) -> None:
    """Fits the script's model and pickles it."""
    model = import_module(f"benchmarks.baselines.{script}").fit(pd.read_csv(data_path), *options)
    Path(f"{script}.pickle").write_bytes(pickle.dumps(model))


def predict_to_file(script: str, input_path: str, output_path: str) -> None:
    """Writes the input rows with their predictions, or only the predictions for a forecast."""
    frame = pd.read_csv(input_path)
    predictions = load_predictor(script)(frame)
    output_frame = predictions if "step" in predictions else frame.join(predictions)
    output_frame.to_csv(output_path, index=False)


if __name__ == "__main__":
    name, command, *arguments = sys.argv[1:]
    commands: dict[str, Callable[..., None]] = {"train": train_to_file, "predict": predict_to_file}
    commands[command](name, *arguments)
