"""`make test-gpu`: each Keras layer trains on a GPU, with and without XLA, and twice the same."""

import os

import numpy as np
import pytest

from annctl.config import allowlist
from annctl.config.raw_config import load_config
from annctl.network.backend import keras
from annctl.network.plan import resolve_training_plan
from annctl.training import trainer
from annctl.training.distribute import choose_devices
from annctl.training.model_training import train_model
from annctl.training.observer import TrainingObserver
from tests.network.test_keras_layers import COLUMN_COUNT, dataset, make_layer_list  # noqa: F401

DEVICE = os.environ.get("ANNCTL_TEST_DEVICE", "gpu")
NAMES_WITHOUT_ALIASES = {
    getattr(keras.layers, name): name for name in sorted(allowlist.KERAS_LAYERS)
}


@pytest.mark.parametrize("use_xla", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize(
    "name", sorted(set(NAMES_WITHOUT_ALIASES.values()) - {"Input", "InputLayer"})
)
def test_layer_trains_repeatably(name, use_xla, dataset, monkeypatch):  # noqa: F811
    monkeypatch.setattr(trainer, "should_use_xla", lambda **_: use_xla)
    # The first layer's gradient passes through the tested layer.
    layers = [{"Dense": {"units": COLUMN_COUNT, "activation": "sigmoid"}}, *make_layer_list(name)]
    fit = {"epochs": 2, "batch_size": 64}
    config = load_config(dataset.config.to_dict() | {"model": {"layers": layers}, "fit": fit})
    plan = resolve_training_plan(dataset, config, DEVICE)
    first, second = (
        train_model(dataset, plan, choose_devices(DEVICE), TrainingObserver()).model.network
        for _ in range(2)
    )
    for actual, expected in zip(second.get_weights(), first.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
