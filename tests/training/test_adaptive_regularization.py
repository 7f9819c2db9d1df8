"""Adaptive regularization: weight decay and dropout increase when the model overfits."""

import numpy as np
import pytest

from annctl.network.backend import keras, tf
from annctl.network.layers import PackedDense
from annctl.network.optimizers import PackedMuon
from annctl.training.adaptive_regularization import (
    AdaptiveRegularization,
    bind_dropout_to_optimizer,
)


def test_regularization_multiplier_increases_only_on_overfitting_and_is_capped():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(PackedMuon(tightening=2.0), "mse")
    callback, actual = AdaptiveRegularization(), []
    callback.set_model(model)
    for loss, val_loss in [(9, 9), (8, 8), (7, 8.5), (7.5, 8.6), (7, 8.4), (6, 7), (5, 8)]:
        callback.on_epoch_end(0, {"loss": loss, "val_loss": val_loss})
        actual.append(float(model.optimizer.get_regularization_multiplier()))
    assert actual == [1, 1, 2, 2, 4, 4, 5]


def test_regularization_multiplier_increases_weight_decay_and_dropout():
    layer = PackedDense(200, members=2, activation="exponential", dropout=0.1)
    optimizer = PackedMuon(0.1, weight_decay=0.1, tightening=2.0)
    bind_dropout_to_optimizer(keras.Sequential([keras.Input((1,)), layer]), optimizer)
    weight = keras.Variable([1.0], name="weight")
    for expected_dropout, expected_decay in [(0.1, 0.01), (0.3, 0.02)]:
        outputs, initial_weight = layer(tf.zeros((100, 1)), training=True), float(weight[0])
        optimizer.apply([tf.zeros(1)], [weight])
        assert np.mean(outputs == 0) == pytest.approx(expected_dropout, abs=0.01)
        assert np.mean(outputs) == pytest.approx(1, abs=0.02)
        assert 1 - float(weight[0]) / initial_weight == pytest.approx(expected_decay, rel=0.02)
        optimizer.increase_regularization()
