"""The ids, labels and scores that the user's layers, losses and metrics receive."""

import numpy as np
import pytest
from helpers import make_dataframe, make_dataset

from annctl.errors import UserError
from annctl.network.backend import keras, ops
from annctl.network.builder import build_network
from annctl.network.plan import resolve_training_plan
from annctl.training.losses import make_loss
from annctl.training.metrics import make_metrics

register = keras.saving.register_keras_serializable()


class TokenEmbedding(keras.layers.Layer):
    def __init__(self, vocabulary_size, **kwargs):
        super().__init__(**kwargs)
        self.embedding = keras.layers.Embedding(vocabulary_size, 4)

    def build(self, input_shape):
        self.embedding.build(input_shape)

    def call(self, inputs):
        return self.embedding(inputs)


class Probability(keras.layers.Layer):
    def call(self, inputs):
        return ops.sigmoid(inputs)


def make_plan(columns, layers, **sections):
    frame = make_dataframe(100)
    words = np.random.default_rng(0).integers(30, size=(100, 6))
    frame["note"] = [" ".join(f"word{index}" for index in row) for row in words]
    dataset = make_dataset(frame[columns], model={"layers": layers}, **sections)
    return resolve_training_plan(dataset), dataset.preprocessor


def test_custom_embedding_receives_the_token_ids_in_float32():
    register(TokenEmbedding)
    layers = [{"TokenEmbedding": 400}, "Flatten", "Dense"]
    network = build_network(*make_plan(["note", "amount"], layers), "bfloat16")
    first_layer = network.layers[0]
    table = first_layer.embedding.embeddings.numpy()
    np.testing.assert_array_equal(first_layer(np.array([[301.0]], np.float32))[0, 0], table[301])


def test_custom_embedding_needs_ids_that_fit_its_table():
    register(TokenEmbedding)
    with pytest.raises(UserError, match=r"'note' has 32 ids, more than TokenEmbedding can"):
        make_plan(["note", "amount"], [{"TokenEmbedding": 31}, "Flatten", "Dense"])
    layers = [{"TokenEmbedding": 32}, "Flatten", "Dense"]
    with pytest.raises(UserError, match="List the column under preprocessing"):
        make_plan(["x", "kind", "amount"], layers)
    plan, _ = make_plan(["x", "kind", "amount"], layers, preprocessing={"kind": "embedding"})
    assert plan.layout.encoders["kind"][0].name == "TokenEmbedding"


def test_custom_probabilities_in_a_block_are_not_taken_for_logits():
    register(Probability)
    block = {"Parallel": {"branches": [[{"Dense": 1}, "Probability"]] * 2, "merge": "Average"}}
    with pytest.raises(UserError, match="Probability gives probabilities"):
        build_network(*make_plan(["x", "answer"], [block]))


def test_discretization_stays_unadapted_when_a_plugin_is_loaded():
    register(Probability)
    layers = [{"Discretization": {"num_bins": 4}}, {"Embedding": 2}, "Flatten", "Dense"]
    assert build_network(*make_plan(["x", "amount"], layers)).layers[0].bin_boundaries is None


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("answer", keras.losses.binary_crossentropy),
        ("level", keras.losses.sparse_categorical_crossentropy),
        ("level", keras.losses.categorical_crossentropy),
    ],
)
def test_loss_of_probabilities_is_refused_on_logits(target, function):
    @register
    def entropy(y_true, y_pred, takes_logits):
        return function(y_true, y_pred, from_logits=takes_logits)

    def build_loss(takes_logits):
        loss = {"entropy": {"takes_logits": takes_logits}}
        return make_loss(make_plan(["x", target], ["Dense"], compile={"loss": loss})[0])

    build_loss(takes_logits=True)
    with pytest.raises(UserError, match="takes probabilities, but the last layer has no activ"):
        build_loss(takes_logits=False)


def test_relative_loss_is_refused_until_the_targets_scaling_is_listed():
    @register
    def relative_error(y_true, y_pred):
        return ops.mean(ops.abs(1 - y_pred / y_true), axis=-1)

    arguments, compile_section = (["x", "amount"], ["Dense"]), {"loss": "relative_error"}
    with pytest.raises(UserError, match="List 'amount' as 'none'"):
        make_loss(make_plan(*arguments, compile=compile_section)[0])
    make_loss(make_plan(*arguments, compile=compile_section, preprocessing={"amount": "none"})[0])


@pytest.mark.parametrize("is_sparse", [True, False])
def test_multiclass_metric_gets_the_label_format_that_it_expects(is_sparse):
    @register
    def one_hot_hits(y_true, y_pred):
        return ops.cast(ops.argmax(y_true, -1) == ops.argmax(y_pred, -1), "float32")

    @register
    def index_hits(y_true, y_pred):
        return ops.cast(ops.cast(y_true[:, 0], "int32") == ops.argmax(y_pred, -1), "float32")

    loss = "sparse_categorical_crossentropy" if is_sparse else "categorical_crossentropy"
    plan, _ = make_plan(
        ["x", "level"],
        [{"Dense": {"activation": "softmax"}}],
        compile={"loss": loss, "metrics": ["one_hot_hits", "index_hits"]},
    )
    one_hot, labels = np.eye(3, dtype=np.float32), np.array([2, 2, 1, 1])
    for metric in make_metrics(plan):
        metric.update_state(labels if is_sparse else one_hot[labels], one_hot[[2, 2, 1, 2]])
        assert float(metric.result()) == 0.75
