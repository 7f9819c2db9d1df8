"""`--plugin` through the commands, and runs whose plugin is deleted or edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CONFIGS_DIRECTORY,
    ROOT,
    make_labeled_dataframe,
    predict_with_saved_model,
    read_run_json,
    run_cli,
    run_cli_json,
    write_config_file,
)

import annctl
from annctl.errors import UserError
from annctl.network.plugins import load_plugins
from annctl.runs.run import Run
from annctl.workflows.export import run_export
from annctl.workflows.inspect import run_inspection

pytestmark = pytest.mark.slow
EXAMPLE_PLUGIN = CONFIGS_DIRECTORY / "plugins" / "my_code.py"
EXAMPLE_CONFIG = CONFIGS_DIRECTORY / "plugins" / "rent_ceiling.yaml"
EVERY_KIND = """
import keras
import sklearn.metrics
import tensorflow as tf
from keras import ops

register = keras.saving.register_keras_serializable(package="mine")

@register
def snake(x):
    return x + ops.sin(x) ** 2

@register
class Bessel(keras.layers.Layer):  # LiteRT has no such operation.
    def __init__(self, use_activation=False, options=None, **kwargs):
        super().__init__(**kwargs)
        self.offset = options["offset"]

    def call(self, x):
        return tf.math.bessel_i0e(ops.abs(x) + self.offset)

@register
class Shrink(keras.regularizers.Regularizer):
    def __init__(self, strength):
        self.strength = strength

    def __call__(self, weights):
        return self.strength * ops.sum(ops.abs(weights))

    def get_config(self):
        return {"strength": self.strength}

@register
def tenths(shape, dtype=None):
    return ops.full(shape, 0.1, dtype)

@register
def at_most_zero(weights):
    return ops.minimum(weights, 0)

@register
class SignSGD(keras.optimizers.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * ops.sign(gradient))

@register
def harmonic(step, rate):
    return rate / (1 + step)

@register
class Squares(keras.losses.Loss):
    def call(self, y_true, y_pred):
        return ops.square(y_true - y_pred)

class Announce(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        print("announced", epoch)
        logs["rate"] = self.model.optimizer.learning_rate
"""


@pytest.fixture(scope="module")
def example_run(tmp_path_factory):
    """The example's run, trained with a copy of its plugin that is then deleted."""
    directory = tmp_path_factory.mktemp("plugin")
    plugin = Path(shutil.copy(EXAMPLE_PLUGIN, directory))
    run_cli("train", EXAMPLE_CONFIG, "--plugin", plugin, "--out", directory / "run")
    plugin.unlink()
    return directory / "run"


def test_example_predicts_its_quantile_after_the_plugin_is_deleted(example_run):
    flats = ROOT / "datasets" / "flats" / "flats.csv"
    run_cli("predict", "--run", example_run, "--input", flats, "--output", "out.csv")
    rows = pd.read_csv("out.csv").dropna(subset="rent")
    assert 0.84 < np.mean(rows.rent < rows.prediction) < 0.96
    first = rows[["area", "district", "floor"]][:1]
    saved = predict_with_saved_model(example_run, **first.to_dict("list"))
    assert saved["prediction"] == pytest.approx(rows.prediction[:1], rel=1e-4)
    model = annctl.load(example_run)
    assert len(model.explain(first))
    assert model.evaluate(pd.read_csv(flats))
    model.report("report.html")
    digest = read_run_json(example_run)["plugins"]["my_code.py"]
    assert f"Plugin my_code.py, SHA-256 {digest[:16]}" in Path("report.html").read_text()


def test_export_and_inspect_ask_for_the_plugin(example_run):
    run, expected = Run.open(example_run), r"(?s)code of 'FeatureGate'.*--plugin.*'my_code.py'"
    with pytest.raises(UserError, match=expected):
        run_inspection(run, {})
    with pytest.raises(UserError, match=expected):
        run_export(run, "onnx", Path("model.onnx"))
    load_plugins([str(EXAMPLE_PLUGIN)])
    assert run_inspection(run, {}).network.layers[0]["type"] == "FeatureGate"
    run_export(run, "onnx", Path("model.onnx"))


def test_export_refuses_edited_code_that_changes_the_predictions(example_run, caplog):
    Path("my_code.py").write_text(EXAMPLE_PLUGIN.read_text().replace("ops.sigmoid", "ops.tanh"))
    load_plugins(["my_code.py"])
    with pytest.raises(UserError, match="predictions differ from the run's"):
        run_export(Run.open(example_run), "onnx", Path("model.onnx"))
    assert "another version of my_code.py" in caplog.text
    assert not Path("model.onnx").exists()


def test_every_kind_of_object_trains_and_predicts_without_litert():
    Path("every_kind.py").write_text(EVERY_KIND)
    dense = {"units": 4, "activation": "snake", "kernel_regularizer": {"Shrink": 0.01}}
    dense |= {"bias_initializer": "tenths", "bias_constraint": "at_most_zero"}
    bessel = {"use_activation": True, "options": {"offset": 1.0}}
    config = write_config_file(
        make_labeled_dataframe("amount", 100),
        model={"layers": [{"Residual": [{"Dense": dense}, {"Bessel": bessel}]}, "Dense"]},
        compile={
            "loss": "Squares",
            "optimizer": {"SignSGD": {"learning_rate": {"harmonic": {"rate": 0.3}}}},
        },
        fit={"epochs": 2, "batch_size": 100, "callbacks": "Announce"},
    )
    env = {"ANNCTL_PLUGINS": "every_kind"}
    process = run_cli("train", config, "--out", "run", "--folds", 2, "--json", env=env)
    result = json.loads(process.stdout)
    assert process.stderr.count("announced 1") == 3
    assert [logs["rate"] for logs in result["history"]] == pytest.approx([0.3 / 2, 0.3 / 3])
    assert "LiteRT cannot run" in result["notes"][0]
    prediction = annctl.load("run").predict(pd.read_csv("data.csv")[:1])
    load_plugins(["every_kind"])
    row = pd.read_csv("data.csv").iloc[0].drop("amount").astype(str).to_dict()
    inspection = run_inspection(Run.open(Path("run")), row)
    assert inspection.prediction["prediction"] == pytest.approx(prediction.prediction[0])
    assert inspection.network.layers[0]["weights"]["dense_1/bias"].max() <= 0


def test_exception_in_a_layer_shows_the_users_traceback():
    source = EXAMPLE_PLUGIN.read_text().replace("* self.limit *", "* self.limt *")
    Path("my_code.py").write_text(source)
    result = run_cli_json(
        "check", EXAMPLE_CONFIG, "--build", "--plugin", "my_code.py", code=2, has_traceback=True
    )
    assert 'my_code.py", line 21, in call\n' in result["error"]
    assert "'FeatureGate' object has no attribute 'limt'" in result["error"]
    assert "site-packages" not in result["error"]
