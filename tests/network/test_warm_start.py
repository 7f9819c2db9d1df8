"""A warm-started network computes what its parent does, whatever its inputs have gained."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from warm_start_helpers import make_child_dataset, make_parent

import annctl
from annctl.network.builder import build_network
from annctl.network.copies import copy_weights
from annctl.network.inference_model import InputAssembler
from annctl.network.plan import resolve_training_plan
from annctl.network.warm_start.initializer import ParentNetwork
from annctl.network.warm_start.weights import transfer_weights

HIDDEN = {"Dense": {"units": 5, "activation": "tanh"}}
ALL_COLUMNS = ["kind", "x", "extras", "shop", "note", "size"]
TABULAR_COLUMNS = ["kind", "x", "extras", "size"]
ENCODED = {"shop": "embedding", "note": {"type": "text", "length": 6}}
BRANCHES = [
    {"columns": ["size", "kind"], "layers": [{"Residual": {"layers": [HIDDEN]}}]},
    {"columns": ["shop"], "layers": [{"Embedding": {"output_dim": 3}}]},
    {"columns": ["x", "extras"], "layers": ["BatchNormalization"]},
]
WINDOW = {"time": "day", "window": 3}
# Case name -> (feature columns, `data` section, `preprocessing` section, layers).
CASES = {
    "auto": (ALL_COLUMNS, {}, {"shop": "embedding", "note": "text"}, None),
    "normalized": (TABULAR_COLUMNS, {}, {}, ["Normalization", "BatchNormalization", HIDDEN]),
    "encoders": (ALL_COLUMNS, {}, ENCODED, [HIDDEN]),
    "blocks": (
        [*TABULAR_COLUMNS, "shop"],
        {},
        {},
        [{"Parallel": {"branches": BRANCHES}}, {"Repeat": {"count": 2, "layers": [HIDDEN]}}],
    ),
    "recurrent": (["kind", "x", "day"], WINDOW, {}, [{"GRU": {"units": 3}}]),
    "flattened window": (["kind", "x", "day"], WINDOW, {}, ["Flatten", HIDDEN]),
}


def make_rows(is_extended, row_count=120):
    """Extended rows have new values in every vocabulary, some of which sort first."""
    rng = np.random.default_rng(is_extended)

    def sample(old_values, new_values, shape=row_count):
        return rng.choice([*old_values, *new_values * is_extended], shape)

    words = sample(["good", "bad", "room", "stay"], ["awful", "zany"], (row_count, 6))
    extras = sample(["pool", "wifi", "gym"], ["bar"], (row_count, 2))
    columns = {
        "kind": sample("bd", ["a", "c"]),
        "x": rng.normal(size=row_count).round(3),
        "extras": ["|".join(dict.fromkeys(values)) for values in extras],
        "shop": sample(["s2", "s3"], ["s1"]),
        "note": list(map(" ".join, words)),
        "size": sample(["big", "small"], ["medium"]),
        "day": pd.date_range(f"{2020 + is_extended}", periods=row_count),
        "y": rng.normal(size=row_count).round(3),
    }
    return pd.DataFrame(columns)


def build_from_dataset(dataset):
    return build_network(resolve_training_plan(dataset), dataset.preprocessor)


def start_from_random_weights(frames, data=None, sections=({}, {})):
    """Returns the dataset and network of a parent with random weights, and those of its child."""
    dataset = make_dataset(frames[0], data, **sections[0])
    network, rng = build_from_dataset(dataset), np.random.default_rng(0)
    for weight in network.weights:
        if weight.name != "columns":
            weight.assign(rng.uniform(0.1, 0.5, weight.shape) * rng.choice([1, -1], weight.shape))
        if "variance" in weight.name:
            weight.assign(np.abs(weight.numpy()))
    copy_weights(network, network)
    parent = make_parent(dataset)
    child_dataset = make_child_dataset(parent, frames[1], data, **sections[1])
    child_network = build_from_dataset(child_dataset)
    targets = resolve_training_plan(child_dataset).targets
    ParentNetwork(parent, network).initialize(child_network, child_dataset.preprocessor, targets)
    return (dataset, network), (child_dataset, child_network)


def compute_outputs(split, dataset, network):
    preprocessor = dataset.preprocessor
    return np.asarray(network(InputAssembler(preprocessor)(split.preprocess(preprocessor)[:])))


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case != "auto")) for case in CASES]
)
def test_outputs_on_the_parents_rows_are_unchanged(case):
    columns, data, preprocessing, layers = CASES[case]
    sections = {"preprocessing": preprocessing}
    sections |= {"model": {"layers": [*layers, "Dense"]}} if layers else {}
    frames = [make_rows(is_extended)[[*columns, "y"]] for is_extended in (False, True)]
    parent, child = start_from_random_weights(frames, data, [sections] * 2)
    assert child[1].count_params() > parent[1].count_params()
    rows = parent[0].train
    expected = compute_outputs(rows, *parent)
    assert expected.std(axis=0).min() > 1e-4
    np.testing.assert_allclose(compute_outputs(rows, *child), expected, rtol=1e-4, atol=1e-5)


def test_discretization_keeps_the_parents_adapted_boundaries():
    sections = {"model": {"layers": [{"Discretization": {"num_bins": 3}}, "Dense"]}}
    dataset = make_dataset(make_rows(False)[["x", "y"]], **sections)
    network, child_network = build_from_dataset(dataset), build_from_dataset(dataset)
    network.layers[0].bin_boundaries = [-0.5, 0.25]
    transfer_weights(network, child_network, np.array([False]), has_new_output=False)
    x = np.array([[-1.0], [0.0], [1.0]])
    np.testing.assert_array_equal(child_network(x), network(x))


@pytest.mark.slow
def test_an_autoencoder_keeps_its_outputs_for_the_known_inputs():
    frames = [make_rows(is_extended)[["kind", "x"]] for is_extended in (False, True)]
    parent, child = start_from_random_weights(frames, {"task": "anomaly", "target": None})
    actual, expected = (compute_outputs(parent[0].train, *model) for model in (child, parent))
    np.testing.assert_allclose(actual[:, [0, 1, 4]], expected, rtol=1e-4, atol=1e-5)


def test_new_classes_get_a_new_last_layer():
    frames = [make_rows(is_extended)[["x", "size"]] for is_extended in (False, True)]
    (_, parent_network), (dataset, network) = start_from_random_weights(frames)
    assert dataset.tasks[0].classes == ["big", "medium", "small"]
    np.testing.assert_array_equal(network.layers[-3].kernel, parent_network.layers[-3].kernel)
    assert network.output_shape == (None, 3)
    assert not network.layers[-2].bias.numpy().any()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [HIDDEN, {"Repeat": {"count": 2, "layers": [{"Dense": 4}]}}, "Dense"],
            r"layer 2 \(repeat_1\) contains Dense\(units=4\), where the run has Dense\(units=3\)",
        ),
        ([{"Dense": 5}, "Dense"], r"layer 1 \(dense_1\) is Dense\(units=5\), where .*tanh"),
        (None, r"layer 1 \(tableembedding_1\) is TableEmbedding"),
    ],
)
def test_another_architecture_is_refused_at_its_first_different_layer(layers, message):
    parent_layers = [HIDDEN, {"Repeat": {"count": 2, "layers": [{"Dense": 3}]}}, "Dense"]
    sections = [{"model": {"layers": item}} for item in (parent_layers, layers)]
    with pytest.raises(annctl.UserError, match=message):
        start_from_random_weights([make_rows(False)[["x", "y"]]] * 2, sections=sections)
