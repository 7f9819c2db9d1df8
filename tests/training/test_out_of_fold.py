"""Evaluating only each row's held-out members matches evaluating the full ensemble."""

import numpy as np
import pytest
from helpers import make_labeled_dataframe, train_on_dataframe

from annctl.network.backend import keras, tf
from annctl.network.layers import PackedDense, TableEmbedding
from annctl.training import stage
from annctl.training.out_of_fold import compute_out_of_fold_outputs

MEMBER_COUNT, ROW_COUNT = 4, 37


def make_embedding_layers():
    shared_options = {"members": MEMBER_COUNT, "shortcut": 2}
    columns = {"numbers": 1, "flags": 1, "categories": [5], "texts": [[3, 5]], "vectors": [2]}
    embedding = TableEmbedding(**columns, units=6, shortcut_spans=[[0, 2, 0.5]], **shared_options)
    return [embedding, PackedDense(2, ends_shortcut=True, **shared_options)]


def make_dense_layers():
    return [
        keras.layers.Rescaling(0.5),
        PackedDense(6, MEMBER_COUNT),
        keras.layers.ReLU(),
        PackedDense(2, MEMBER_COUNT),
    ]


def make_per_member_input_layers():
    return [keras.layers.Reshape((MEMBER_COUNT, 2)), PackedDense(2, MEMBER_COUNT)]


@pytest.mark.parametrize(
    "make_layers", [make_embedding_layers, make_dense_layers, make_per_member_input_layers]
)
@pytest.mark.parametrize("fold_count", [2, 3, 6])
def test_out_of_fold_outputs_match_the_full_ensemble(make_layers, fold_count):
    rng = np.random.default_rng(0)
    ensemble = keras.Sequential([keras.Input((8,)), *make_layers()])
    for weight in ensemble.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    x = rng.integers(5, size=(ROW_COUNT, 8)).astype(np.float32)
    fold_ids = rng.integers(min(fold_count, MEMBER_COUNT), size=ROW_COUNT, dtype=np.int32)
    fold_ids[:20] = 0  # Unequal fold sizes.
    actual = compute_out_of_fold_outputs(ensemble.layers, tf.constant(x), fold_ids, fold_count)
    member_indices = fold_ids[:, None] + fold_count * np.arange(max(1, MEMBER_COUNT // fold_count))
    expected = np.asarray(ensemble(x))[np.arange(ROW_COUNT)[:, None], member_indices]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_regression_validation_loss_matches_keras_test_step(monkeypatch):
    loss_pairs = []

    def record_losses(self, samples, loss):
        model = self.build_model()
        model.compile(loss=loss)
        expected = model.test_step(
            self.make_batch(next(samples.iterate_chunks(1)), training=False)
        )["loss"]
        loss_pairs.append((original_method(self, samples, loss), float(expected)))
        return loss_pairs[-1][0]

    original_method = stage.TrainingStage.compute_loss_from_scores
    monkeypatch.setattr(stage.TrainingStage, "compute_loss_from_scores", record_losses)
    frame = make_labeled_dataframe("amount", row_count=100)
    frame.insert(0, "weight", np.arange(100) % 5 + 1)
    train_on_dataframe(frame, {"weight": "weight"}, fit={"epochs": 1}, model={"auto": "fast"})
    [(actual, expected)] = loss_pairs
    assert actual == pytest.approx(expected, rel=1e-5)
