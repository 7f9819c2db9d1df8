"""Blocks and attention: equality with Keras' functional API, inferred sizes, and errors."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_dataset

from annctl.errors import UserError
from annctl.network.backend import keras
from annctl.network.builder import build_network
from annctl.network.inference_model import InputAssembler
from annctl.network.nesting import iterate_nested_layers
from annctl.network.plan import resolve_training_plan

WIDE_AND_DEEP = """
- Parallel:
    merge: Add
    branches:
      - {columns: [kind, x], layers: [Dense]}
      - columns: [user_id, kind, x]
        layers: [Embedding: 4, Dense: 8, Dense]
"""


def make_frame(row_count=120):
    rng = np.random.default_rng(0)
    words = [f"w{index}" for index in range(30)]
    return pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "kind": rng.choice(["a", "b", "c"], row_count),
            "user_id": rng.integers(300, 310, row_count),
            "item": rng.integers(6, size=row_count),
            "note": [" ".join(rng.choice(words, rng.integers(3, 9))) for _ in range(row_count)],
            "y": rng.normal(size=row_count),
        }
    )


def build(layers, columns=("x", "kind", "user_id", "item"), precision=None, **sections):
    """Returns the dataset, plan and network for the YAML `layers`."""
    model = {"layers": yaml.safe_load(layers)}
    dataset = make_dataset(make_frame()[[*columns, "y"]], model=model, **sections)
    plan = resolve_training_plan(dataset)
    return dataset, plan, build_network(plan, dataset.preprocessor, precision)


def get_network_input(dataset):
    preprocessed = dataset.preprocessor.transform_columns(
        {name: dataset.train.get_column(name) for name in dataset.preprocessor.column_types}
    )
    return np.asarray(InputAssembler(dataset.preprocessor)(preprocessed))


def list_layers(network, layer_class):
    return [item for item in iterate_nested_layers(network.layers) if isinstance(item, layer_class)]


def test_branch_columns_determine_types_vocabularies_and_dropped_columns():
    dataset, plan, network = build(WIDE_AND_DEEP)
    column_types = {"kind": "embedding", "user_id": "embedding", "x": "standard"}
    assert dataset.preprocessor.column_types == column_types
    assert str(dataset.preprocessing.drop_reasons["item"]) == "in the columns of no branch"
    # The wide branch takes 3 categories and the unknown one as one-hot inputs, and `x`.
    shapes = [(5, 1), (1,), (11, 4), (4, 4), (9, 8), (8,), (8, 1), (1,)]
    assert [weight.shape for weight in network.weights] == shapes
    resolved = plan.config.to_dict()
    _, _, rebuilt = build(
        yaml.safe_dump(resolved["model"]["layers"]), preprocessing=resolved["preprocessing"]
    )
    assert [weight.shape for weight in rebuilt.weights] == shapes


def test_nested_blocks_survive_saving():
    dataset, _, network = build(
        """
        - Parallel:
            - {columns: note, layers: [Embedding: 4, PositionEmbedding,
                Residual: [MultiHeadAttention: {num_heads: 2, key_dim: 2, use_causal_mask: true}],
                GlobalAveragePooling1D]}
            - {columns: [item], layers: [Embedding: 3]}
            - {columns: [x, kind]}
        - Repeat: {count: 2, layers: [Residual: [Dense: 6, Dropout: 0.5]]}
        - Dense
        """,
        columns=("x", "kind", "item", "note"),
    )
    network.save("model.keras")
    inputs = get_network_input(dataset)
    np.testing.assert_array_equal(keras.saving.load_model("model.keras")(inputs), network(inputs))
    first, projection, second, _ = list_layers(network, keras.layers.Dense)
    assert first.kernel.shape == projection.kernel.shape == (4 + 3 + 4, 6)
    assert second.kernel.shape == (6, 6)
    assert not np.array_equal(network(inputs, training=True), network(inputs))


def test_mixed_precision_keeps_ids_and_outputs_in_float32():
    _, _, network = build(WIDE_AND_DEEP, precision="bfloat16")
    dtypes = [layer.compute_dtype for layer in list_layers(network, keras.layers.Dense)]
    assert dtypes == ["float32", "bfloat16", "float32"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            "[Repeat: {count: 2, layers: [Parallel: "
            "{merge: Add, branches: [[Dense: 8], [Dense: 4]]}]}, Dense]",
            r"layers\[0\].Repeat.layers\[0\].Parallel.merge: .* shapes \(8,\) and \(4,\)",
        ),
        (
            "[Dense: 8, Residual: [Reshape: [2, 4]], Flatten, Dense]",
            r"model.layers\[1\]: .* shape \(8,\) .* shape \(2, 4\)",
        ),
        (
            "[Dense: 8, Residual: [Reshape: [3, 4]], Dense]",
            r"(?s)layers\[1\].Residual.layers\[0\]: .* shape \(8,\).*\(3, 4\)",
        ),
        ("[Parallel: {merge: {Concatenate: 0}, branches: [[], []]}, Dense]", "different rows"),
        ("[Dense: 8, MultiHeadAttention: {num_heads: 1, key_dim: 2}, Dense]", r"received \(8,\)"),
        ("[Residual: [MaxPooling2D], Dense]", r"(?s)shape \(\d+,\).*\(height, width, channels\)"),
        ("[Reshape: [-1, 1], GRU: {units: 2, return_state: true}, Dense]", "several outputs"),
        ("[Parallel: [columns: y], Dense]", "'y' is data.target"),
        ("[Parallel: [columns: knd], Dense]", r"(?s)branches\[0\].columns.*'kind'"),
        ("[Parallel: [{columns: x, layers: [Embedding: 2]}], Dense]", "Embedding needs"),
        ("[Parallel: [[Dense], [Dense: 2]]]", "units"),
    ],
)
def test_build_errors_name_the_nested_key(layers, message):
    with pytest.raises(UserError, match=message):
        build(layers)


def test_bin_boundaries_of_a_branch_are_in_the_columns_units():
    dataset, _, network = build(
        """
        - Parallel:
            - {columns: [item], layers: [Discretization: [2.5], Embedding: 2, Flatten]}
            - {columns: [x]}
        - Dense
        """
    )
    selector, discretization = network.layers[0].branches[0].layers[:2]
    bins = discretization(selector(get_network_input(dataset)))
    np.testing.assert_array_equal(bins[:, 0], dataset.train.get_column("item").values > 2.5)


def test_sum_of_probabilities_is_not_taken_for_a_logit():
    branches = [[{"Dense": {"activation": "sigmoid"}}]] * 2
    model = {"layers": [{"Parallel": {"branches": branches, "merge": "Add"}}]}
    frame = make_frame().assign(y=["no", "yes"] * 60)[["x", "y"]]
    with pytest.raises(UserError, match="'Add of sigmoid' does not give probabilities"):
        resolve_training_plan(make_dataset(frame, model=model))


def test_position_wise_layers_keep_the_padding_mask_after_saving():
    _, _, network = build(
        """
        - Embedding: {output_dim: 4, mask_zero: true}
        - Residual: [RMSNormalization, SwiGLU: 4]
        - TimeDistributed: {layer: {Dense: 4}}
        - Conv1D: {filters: 4, kernel_size: 1}
        - GlobalAveragePooling1D
        - Dense
        """,
        columns=["note"],
    )
    network.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    ids = np.zeros((1, *network.input_shape[1:]), np.float32)
    ids[0, -2:] = [3, 4]
    embeddings = loaded.layers[0].embeddings
    embeddings.assign(np.vstack([np.arange(4), embeddings.numpy()[1:]]))  # The padding's vector.
    np.testing.assert_allclose(loaded(ids), network(ids), atol=1e-6)


def test_sigmoid_head_beside_a_linear_one_is_not_taken_for_a_logit():
    heads = [[{"Dense": {"units": 1, "activation": "sigmoid"}}], [{"Dense": 1}]]
    frame = make_frame().assign(answer=["no", "yes"] * 60)[["x", "answer", "y"]]
    dataset = make_dataset(
        frame, {"target": ["answer", "y"]}, model={"layers": [{"Parallel": heads}]}
    )
    with pytest.raises(UserError, match="'Concatenate of linear and sigmoid' does not suit"):
        resolve_training_plan(dataset)
