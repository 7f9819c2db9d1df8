"""Each class of `keras.layers` either works in a config, or is rejected with its reason."""

import inspect
import re
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset

from annctl.config import allowlist
from annctl.config.raw_config import load_config
from annctl.errors import UserError
from annctl.network.backend import keras, tf
from annctl.network.builder import build_network
from annctl.network.nesting import iterate_nested_layers
from annctl.network.plan import resolve_training_plan

KERAS_CLASSES = {name: cls for name, cls in vars(keras.layers).items() if inspect.isclass(cls)}
REJECTION_REASONS = allowlist.FORBIDDEN_REASONS | allowlist.UNSUPPORTED_REASONS
COLUMN_COUNT = 48
SHAPES_BY_RANK = {1: [48], 2: [16, 3], 3: [4, 4, 3], 4: [2, 4, 2, 3], 5: [2, 2, 2, 2, 3]}
# Values of required arguments, by name. Any other one is 2.
ARGUMENT_VALUES = {
    "activation": "relu",
    "axes": 1,
    "cell": {"GRUCell": 2},
    "cells": [{"GRUCell": 2}, {"LSTMCell": 2}],
    "dims": [2, 1],
    "equation": "abc,cd->abd",
    "layer": {"Dense": 2},
    "layers": [{"Dense": 2}],
    "output_shape": [16, 2],
    "scale": 0.5,
    "target_shape": [3, 16],
    **dict.fromkeys(("factor", "height_factor", "width_factor", "rate", "stddev"), 0.1),
}
ARGUMENTS_BY_LAYER = {
    "Bidirectional": {"layer": {"GRU": 2}},
    "Cropping3D": {"cropping": [[0, 0], [1, 1], [0, 0]]},
    "Discretization": {"bin_boundaries": [0.5]},
    "GroupNormalization": {"groups": 3},
    "Input": {"shape": [16, 3]},
    "InputLayer": {"shape": [16, 3]},
    "MelSpectrogram": {"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 4},
    "RandomPosterization": {"factor": 4},
    "STFTSpectrogram": {"frame_length": 8},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": [2, 2]},
}
IMAGE_LAYER_PATTERN = r"Rand.*|AugMix|AutoContrast|CenterCrop|.*Equalization|Resizing|Solarization"


def test_each_keras_class_is_allowed_or_has_a_rejection_reason():
    allowed_names = allowlist.KERAS_LAYERS - {"Input"}  # `Input` is a function.
    assert allowed_names == KERAS_CLASSES.keys() - REJECTION_REASONS.keys()


def test_first_arguments_match_the_keras_signatures():
    for name in allowlist.KERAS_LAYERS:
        parameters = inspect.signature(getattr(keras.layers, name)).parameters
        first = next(item for item in parameters if item != "input_dim")
        assert allowlist.FIRST_ARGUMENTS[name] == first.removeprefix("kwargs"), name


def test_layer_groups_match_the_keras_classes():
    def select_names(predicate):
        return {name for name in allowlist.KERAS_LAYERS - {"Input"} if predicate(name)}

    def get_call_arguments(name):
        return inspect.signature(KERAS_CLASSES[name].call).parameters

    merge_class = keras.layers.Add.__base__
    merging_layers = select_names(lambda name: issubclass(KERAS_CLASSES[name], merge_class))
    assert merging_layers == set(allowlist.MERGING_LAYERS)
    cells = select_names(lambda name: "states" in get_call_arguments(name))
    assert cells == set(allowlist.RECURRENT_CELLS)
    attention_layers = select_names(lambda name: "use_causal_mask" in get_call_arguments(name))
    assert attention_layers == set(allowlist.ATTENTION_LAYERS)


@pytest.mark.parametrize("name", sorted(KERAS_CLASSES.keys() & REJECTION_REASONS.keys()))
def test_rejected_layer_gives_its_reason(name):
    with pytest.raises(UserError, match=re.escape(REJECTION_REASONS[name])):
        load_config({"data": {"train": "a.csv"}, "model": {"layers": [name]}})


def get_input_rank(name):
    if match := re.search(r"(\d)D", name):
        return int(match[1]) + 1 + name.startswith("ConvLSTM")
    if name in ("RepeatVector", "MelSpectrogram", "Dot", "CategoryEncoding"):
        return 1
    return 3 if re.fullmatch(IMAGE_LAYER_PATTERN, name) else 2


def make_layer_list(name):
    """Returns the layers of a network that uses the Keras layer `name`."""
    parameters = inspect.signature(getattr(keras.layers, name)).parameters.values()
    arguments = {
        parameter.name: ARGUMENT_VALUES.get(parameter.name, 2)
        for parameter in parameters
        if parameter.default is parameter.empty and parameter.name != "kwargs"
    }
    layers = [{name: arguments | ARGUMENTS_BY_LAYER.get(name, {})}]
    if name in allowlist.MERGING_LAYERS:
        layers = [{"Parallel": {"branches": [[], ["ReLU"]], "merge": layers[0]}}]
    elif name in allowlist.RECURRENT_CELLS:
        layers = [{"RNN": {"cell": layers[0]}}]
    elif name in ("CategoryEncoding", "Embedding", "ReversibleEmbedding"):
        layers.insert(0, {"Discretization": [0.5]})
    return [{"Reshape": SHAPES_BY_RANK[get_input_rank(name)]}, *layers, "Flatten", "Dense"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    values = np.random.default_rng(0).random((40, COLUMN_COUNT + 1))
    with chdir(tmp_path_factory.mktemp("keras_layers")):
        return make_dataset(pd.DataFrame(values).add_prefix("c"), model={"layers": ["Dense"]})


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(allowlist.KERAS_LAYERS))
def test_allowed_layer_builds_and_has_gradients(name, dataset):
    content = dataset.config.to_dict() | {"model": {"layers": make_layer_list(name)}}
    plan = resolve_training_plan(dataset, load_config(content))
    network = build_network(plan, dataset.preprocessor)
    inputs = np.random.default_rng(0).random((2, COLUMN_COUNT))
    with tf.GradientTape() as tape:
        outputs = network(inputs, training=True)
    assert outputs.shape == network(inputs, training=False).shape == (2, 1)
    assert np.isfinite(outputs).all()
    assert all(item is not None for item in tape.gradient(outputs, network.trainable_weights))
    if name not in ("Input", "InputLayer", "Pipeline"):
        layers = [
            inner
            for layer in iterate_nested_layers(network.layers)
            for inner in (layer, getattr(layer, "layer", None), getattr(layer, "cell", None))
        ]
        assert any(isinstance(layer, KERAS_CLASSES[name]) for layer in layers)
