"""Runs a run's SavedModel on one GPU, in float32, for `predict --device gpu`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from annctl.export.saved_model import load_saved_graph
from annctl.runs.run import SAVED_MODEL_DIRECTORY, Run
from annctl.training.distribute import choose_single_gpu


def load_gpu_graph(run: Run) -> Callable[[Any], np.ndarray]:
    """Returns a replacement for `Predictor.graph`, given that TensorFlow can use a GPU."""
    devices = choose_single_gpu()
    with devices.scope():
        graph = load_saved_graph(run.get_verified_path(SAVED_MODEL_DIRECTORY))

    def predict(model_inputs: Any) -> np.ndarray:
        with devices.scope():
            return graph(model_inputs)

    return predict
