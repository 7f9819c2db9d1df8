"""Objects that are registered in this process, in training and in the checks before it."""

import numpy as np
import pytest
from helpers import make_config, make_dataframe, make_labeled_dataframe

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.forecasting.loss import ForecastLoss
from annctl.network.backend import keras, ops, tf
from annctl.network.builder import build_network
from annctl.network.custom_components import wrap_function
from annctl.network.plan import resolve_training_plan
from annctl.output_spec import Head
from annctl.training.checkpoint import Checkpoint, TrainingProgress
from annctl.training.custom_losses import CustomLoss
from annctl.training.distribute import choose_devices
from annctl.training.model_training import train_model
from annctl.training.observer import TrainingObserver
from annctl.workflows.check import run_check

register = keras.saving.register_keras_serializable()
VALUE_HEAD = Head(1, "value", "value")


def pinball(y_true, y_pred, quantile=0.9):
    errors = y_true - y_pred
    return ops.mean(ops.maximum(quantile * errors, (quantile - 1) * errors))


def root_error(y_true, y_pred):
    return ops.sqrt(ops.mean(ops.square(y_true - y_pred)))


def load_sections(target="amount", data=None, **sections):
    return load_config(make_config(make_labeled_dataframe(target, 100), data, **sections))


def train_network(config, checkpoint=None):
    dataset = load_dataset(config)
    plan, devices = resolve_training_plan(dataset), choose_devices("cpu")
    return train_model(dataset, plan, devices, TrainingObserver(), checkpoint)


def test_batch_mean_respects_the_sample_weights_of_each_member():
    loss = CustomLoss(wrap_function("loss", pinball), VALUE_HEAD, needs_row_values=True)
    y_true, y_pred = np.zeros((2, 2, 1)), np.array([[[1.0], [9.0]], [[9.0], [-1.0]]])
    assert float(loss(y_true, y_pred, np.eye(2))) == pytest.approx((0.1 + 0.9) / 4)


def test_loss_of_a_whole_batch_is_refused_only_where_rows_have_weights():
    register(root_error)
    with pytest.raises(UserError, match=r"(?s)compile.loss: .*whole batch.*axis=-1"):
        run_check(load_sections(compile={"loss": "root_error"}), build=True)
    config = load_sections(model={"layers": ["Dense"]}, compile={"loss": "root_error"})
    assert run_check(config, build=True).parameter_count


@pytest.mark.parametrize(
    "function",
    [
        keras.losses.categorical_crossentropy,
        keras.losses.sparse_categorical_crossentropy,
        lambda y, p: -ops.log(ops.take_along_axis(p, ops.cast(y, "int32"), axis=-1)),
        lambda y, p: -ops.mean(ops.log(ops.take_along_axis(p, ops.cast(y, "int32"), axis=-1))),
        lambda y, p: -ops.sum(ops.one_hot(ops.cast(y, "int32"), 3) * ops.log(p), axis=-1),
    ],
)
def test_multiclass_loss_gets_the_label_format_that_it_expects(function):
    head = Head(3, "probability", "one_hot")
    loss = CustomLoss(wrap_function("loss", function), head, needs_row_values=False)
    y_pred = np.array([[0.2, 0.3, 0.5], [0.1, 0.8, 0.1]])
    assert float(loss(np.eye(3)[[2, 1]], y_pred)) == pytest.approx(-np.log(0.4) / 2, rel=1e-4)


def test_custom_loss_does_not_change_the_inferred_task():
    register(pinball)
    frame = make_labeled_dataframe("answer", 100)
    frame["answer"] = (frame.answer == "yes").astype(int)
    dataset = load_dataset(load_config(make_config(frame, compile={"loss": "pinball"})))
    assert dataset.tasks[0].name == "binary"


def test_loss_that_defaults_to_logits_is_refused_after_a_sigmoid():
    @register
    def focal(y_true, y_pred, from_logits=True):
        return keras.losses.binary_focal_crossentropy(y_true, y_pred, from_logits=from_logits)

    with pytest.raises(UserError, match="takes raw scores, but the last layer applies sigmoid"):
        run_check(load_sections("answer", compile={"loss": "focal"}), build=False)


def test_layers_that_would_give_a_wrong_run_are_refused_before_training(caplog):
    @register
    class NumPyTanh(keras.layers.Layer):
        def call(self, inputs):
            return tf.ensure_shape(tf.numpy_function(np.tanh, [inputs], tf.float32), inputs.shape)

    @register
    class Probability(keras.layers.Layer):
        def call(self, inputs):
            return ops.sigmoid(inputs)

    @register
    class Scale(keras.layers.Layer):
        def __init__(self, factor=1.0, **kwargs):
            super().__init__(**kwargs)
            self.factor = factor

        def call(self, inputs):
            return self.factor * inputs

        def get_config(self):
            return super().get_config()

    def check_layers(*layers):
        run_check(load_sections("answer", model={"layers": list(layers)}), build=True)

    with pytest.raises(UserError, match="calls Python, which a saved model cannot do"):
        check_layers("NumPyTanh", "Dense")
    with pytest.raises(UserError, match="Probability gives probabilities"):
        check_layers({"Dense": 1}, "Probability")
    check_layers({"Dense": 1}, {"Scale": 3})
    assert "will not restore Scale (its config lacks factor)" in caplog.text


def test_sublayers_of_a_custom_layer_follow_mixed_precision():
    @register
    class Gate(keras.layers.Layer):
        def build(self, input_shape):
            self.dense = keras.layers.Dense(input_shape[-1])

        def call(self, inputs):
            return inputs * self.dense(inputs)

    dataset = load_dataset(load_sections(model={"layers": ["Gate", {"Dense": 1}]}))
    network = build_network(resolve_training_plan(dataset), dataset.preprocessor, "bfloat16")
    assert network.layers[0].dense.compute_dtype == "bfloat16"
    assert keras.config.dtype_policy().name == "float32"


class Recorder(keras.callbacks.Callback):
    """Records each hook, counts the batches, and stops the training."""

    calls = None

    def __init__(self, stop_batch_count=None):
        super().__init__()
        self.stop_batch_count = stop_batch_count
        self.batch_count = 0

    def get_config(self):
        return {}

    def on_train_batch_begin(self, batch, logs=None):
        self.calls.append(("batch", batch, int(self.model.optimizer.iterations)))

    def on_batch_end(self, batch, logs=None):
        assert logs["loss"] > 0
        self.batch_count += 1
        self.model.stop_training = self.batch_count == self.stop_batch_count

    def on_test_batch_end(self, batch, logs=None):
        self.calls.append(("test batch", batch))

    def on_epoch_end(self, epoch, logs=None):
        self.calls.append(("epoch", epoch, "val_loss" in logs))
        logs["batches"] = np.float32(self.batch_count)

    def on_train_end(self, logs=None):
        self.calls.append(("end", self.params["steps"]))


def test_callback_gets_each_hook_that_it_defines(monkeypatch):
    register(Recorder)
    monkeypatch.setattr(Recorder, "calls", [])
    fit = {"epochs": 9, "batch_size": 40, "validation_split": 0.2, "validation_freq": 2}
    fit["callbacks"] = {"Recorder": {"stop_batch_count": 5}}
    fit["early_stopping"] = {"monitor": "batches", "mode": "max"}
    history = train_network(
        load_sections(model={"layers": "Dense"}, fit=fit)
    ).training_result.history
    assert Recorder.calls == [
        *[("batch", 0, 0), ("batch", 1, 1), ("epoch", 0, False)],
        *[("batch", 0, 2), ("batch", 1, 3), ("test batch", 0), ("epoch", 1, True)],
        *[("batch", 0, 4), ("test batch", 0), ("epoch", 2, True), ("end", 2)],
    ]
    assert [logs["batches"] for logs in history] == [2, 4, 5]


def test_checkpoint_restores_the_plain_attributes_of_a_callback(tmp_path):
    register(Recorder)
    saved, restored = Recorder(), Recorder()
    saved.batch_count, saved.losses, saved.array = 7, [np.float32(0.5)], np.zeros(2)
    checkpoint = Checkpoint(tmp_path / "checkpoint.npz", resume=True)
    checkpoint.save(TrainingProgress(), [], [saved])
    checkpoint.restore([], [restored])
    assert (restored.batch_count, restored.losses) == (7, [0.5])


def test_forecast_loss_passes_the_targets_and_forecasts_in_that_order():
    loss = ForecastLoss(1, [], CustomLoss(wrap_function("loss", pinball), VALUE_HEAD, True))
    assert float(loss(np.array([[3.0, 1.0, 0.0]]), np.array([[1.0]]))) == pytest.approx(0.9 * 2)


@pytest.mark.slow
def test_default_ensemble_learns_the_quantile_of_a_custom_loss_under_xla():
    """The metric cannot be compiled by XLA, which the ensemble would otherwise use."""
    register(pinball)

    @register
    def is_below(y_true, y_pred):
        values = tf.numpy_function(np.less, [y_true, y_pred], tf.bool)
        return tf.cast(tf.ensure_shape(values, y_true.shape), tf.float32)

    frame = make_labeled_dataframe("amount", 1000)
    frame["amount"] += np.random.default_rng(1).normal(0, 5, len(frame))
    config = load_config(make_config(frame, compile={"loss": "pinball", "metrics": "is_below"}))
    model = train_network(config)
    [validation] = model.validation_predictions
    assert 0.84 < model.training_result.history[-1]["val_is_below"] < 0.94
    assert 0.84 < np.mean(validation.y_true < validation.predictions["prediction"]) < 0.94


@pytest.mark.slow
def test_custom_metric_serves_each_of_several_targets():
    @register
    class Largest(keras.metrics.Metric):
        def __init__(self, name="largest"):
            super().__init__(name=name)
            self.value = self.add_variable((), "zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            assert y_true.shape[1:] == y_pred.shape[1:] == sample_weight[:, None].shape[1:] == (1,)
            self.value.assign(ops.maximum(self.value, ops.max(y_pred)))

        def result(self):
            return self.value

    frame = make_dataframe(200).drop(columns="level")
    sections = {"compile": {"metrics": "Largest"}, "fit": {"epochs": 20}, "model": {"trees": False}}
    config = load_config(make_config(frame, {"target": ["amount", "answer"]}, **sections))
    logs = train_network(config).training_result.history[-1]
    assert 0.5 < logs["val_answer_largest"] <= 1 < logs["val_amount_largest"]
