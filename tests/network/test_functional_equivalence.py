"""The example networks with blocks equal the same networks in Keras' functional API."""

import numpy as np
import pytest
from helpers import CONFIGS_DIRECTORY

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.network.backend import keras
from annctl.network.builder import build_network
from annctl.network.nesting import iterate_nested_layers, list_sublayers
from annctl.network.plan import resolve_training_plan
from benchmarks.baselines.keras_networks import BUILDERS
from benchmarks.speed.networks import assemble_network_input, build_functional_model, convert_inputs

_FUNCTIONAL_CLASS_NAMES = {"PositionEmbedding": "Embedding", "SelfAttention": "MultiHeadAttention"}


def build_example(name, *overrides):
    """Returns the example's network with random weights, and its input for 16 rows."""
    dataset = load_dataset(load_config(CONFIGS_DIRECTORY / f"{name}.yaml", overrides))
    network = build_network(resolve_training_plan(dataset), dataset.preprocessor)
    rng = np.random.default_rng(0)
    for weight in network.weights:
        weight.assign(weight + rng.normal(0, 0.05, weight.shape))
    return network, assemble_network_input(dataset, dataset.test)[:16]


def copy_weights_by_class(network, functional_model):
    """Pairs the layers of each class in the order of their creation."""

    def get_class_name(layer):
        return _FUNCTIONAL_CLASS_NAMES.get(type(layer).__name__, type(layer).__name__)

    def get_creation_key(layer):
        suffix = layer.name.rpartition("_")[2]  # Keras numbers the layers of each class.
        return get_class_name(layer), int(suffix) if suffix.isdecimal() else 0

    layers = iterate_nested_layers(network.layers)
    sources = [layer for layer in layers if layer.weights and not list_sublayers(layer)]
    targets = [layer for layer in functional_model.layers if layer.weights]
    for source, target in zip(
        sorted(sources, key=get_class_name), sorted(targets, key=get_creation_key), strict=True
    ):
        target.set_weights(source.get_weights())


@pytest.mark.parametrize("name", [name for name in BUILDERS if not name.startswith("plugins/")])
def test_example_equals_functional_model(name):
    network, inputs = build_example(name)
    functional_model = build_functional_model(name, network)
    copy_weights_by_class(network, functional_model)
    expected = np.asarray(functional_model(convert_inputs(name, inputs), training=False))
    assert expected.std(axis=0).min() > 1e-4
    np.testing.assert_allclose(network(inputs, training=False), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(sum(network.losses), sum(functional_model.losses), rtol=1e-5)


@pytest.mark.parametrize("pooling", ["GlobalAveragePooling1D", "GlobalMaxPooling1D"])
def test_padding_does_not_change_the_transformer_output(pooling):
    network, inputs = build_example(
        "transformer", f"model.layers[3]={pooling}", "model.layers[0]={Embedding: 32}"
    )
    tokens = inputs[0][inputs[0] > 0]
    padding_count = inputs.shape[1] - len(tokens)
    assert padding_count >= 2
    rows = [np.pad(tokens, (count, padding_count - count)) for count in (0, 1, padding_count)]
    unpadded = keras.ops.convert_to_tensor(tokens[None])
    for layer in network.layers:
        unpadded = layer(unpadded)
    outputs = np.asarray(network(np.stack([*rows, np.zeros(inputs.shape[1])])))
    np.testing.assert_allclose(outputs[:3], np.repeat(unpadded, 3, axis=0), atol=1e-5, rtol=0)
    assert np.isfinite(outputs[3]).all()  # An empty text.
