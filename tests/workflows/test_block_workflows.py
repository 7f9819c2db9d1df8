"""Networks with blocks through training, prediction, exports, explanations and tuning."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import CONFIGS_DIRECTORY, ROOT, make_dataframe, write_config_file
from training_helpers import fit_dataframe

import annctl
from annctl.config.raw_config import RawConfig, load_config
from annctl.export.onnx import convert_to_onnx
from annctl.network.backend import keras
from annctl.network.loading import load_inference_model
from annctl.network.nesting import iterate_nested_layers
from annctl.runs.run import Run
from annctl.training.checkpoint import Checkpoint
from annctl.training.observer import TrainingObserver
from annctl.workflows.tune import run_tuning

pytestmark = pytest.mark.slow

TEXT_AND_TABLE = """
- Parallel:
    - columns: [subject]
      layers:
        - Embedding: 16
        - PositionEmbedding
        - Residual:
            - GroupQueryAttention: {head_dim: 4, num_query_heads: 2, num_key_value_heads: 1}
        - GlobalAveragePooling1D
    - {columns: [seats], layers: [Discretization: {num_bins: 8}, Embedding: 4, Flatten]}
- Dense: {units: 16, activation: relu}
- Dense
"""


def test_attention_and_column_branches_train_and_export():
    frame = pd.read_csv(ROOT / "datasets/tickets/tickets.csv")
    frame.loc[::50, "subject"] = ""
    frame.to_csv("tickets.csv", index=False)
    model = annctl.train(
        {
            "data": {"train": "tickets.csv", "target": "team"},
            "model": {"layers": yaml.safe_load(TEXT_AND_TABLE)},
            "compile": {
                "optimizer": {"Adam": {"learning_rate": 0.02}},
                "mixed_precision": "bfloat16",
            },
            "fit": {"epochs": 8},
            "baselines": False,
        }
    )
    assert model.metrics["accuracy"] > 0.85  # Billing and sales differ only in `seats`.
    assert (model.path / "model.tflite").exists()
    inference_model = load_inference_model(Run.open(model.path))
    rows = np.random.default_rng(0).integers(3, size=(8, *inference_model.inputs.shape))
    _, run_onnx = convert_to_onnx(inference_model)
    np.testing.assert_allclose(run_onnx(rows), inference_model(rows), atol=1e-5)


def test_matrix_factorization_beats_biases_and_accepts_unseen_ids():
    model = annctl.train(
        CONFIGS_DIRECTORY / "matrix_factorization.yaml",
        overrides=["baselines=false", "fit.epochs=40"],
    )
    assert model.metrics["rmse"] < 0.55  # The generator's dot product alone has an SD of 0.62.
    predictions = model.predict(pd.DataFrame({"user": [1, 9999], "film": [9999, 9999]}))
    assert predictions.prediction.between(2, 4.5).all()


def test_tuning_searches_inside_blocks():
    layers = yaml.safe_load(
        """
        - Parallel: [{columns: kind, layers: [Embedding: {range: [2, 6]}]}, {columns: x}]
        - Repeat: {count: {choice: [1, 2]}, layers: [Residual: [Dense: {range: [4, 16]}]]}
        - Dense
        """
    )
    frame = make_dataframe()[["x", "kind", "amount"]]
    config = write_config_file(frame, model={"layers": layers}, fit={"epochs": 1})
    result = run_tuning(RawConfig.read(config), Path(config), 2, None, None, "cpu")
    assert result["trials"][0]["settings"] != result["trials"][1]["settings"]
    repeat = load_config(result["config"]).model.layers[1]["Repeat"]
    units = result["best"]["settings"]["model.layers[1].Repeat.layers[0].Residual[0].Dense"]
    assert repeat["layers"] == [{"Residual": {"layers": [{"Dense": {"units": units}}]}}]


def test_resumed_training_of_blocks_matches_uninterrupted_weights():
    class InterruptingObserver(TrainingObserver):
        def on_epoch(self, epoch, epoch_count, logs):
            raise KeyboardInterrupt

    layers = "[Repeat: {count: 2, layers: [Residual: [Dense: 4, Dropout: 0.3]]}, Dense]"
    sections = {"model": {"layers": yaml.safe_load(layers)}, "fit": {"epochs": 2}}
    frame, path = make_dataframe()[["x", "kind", "amount"]], Path("checkpoint.npz")
    expected = fit_dataframe(frame, **sections)[1].model.network.get_weights()
    with pytest.raises(KeyboardInterrupt):
        fit_dataframe(frame, None, InterruptingObserver(), Checkpoint(path, False), **sections)
    _, resumed = fit_dataframe(frame, None, None, Checkpoint(path, True), **sections)
    np.testing.assert_equal(resumed.model.network.get_weights(), expected)


def test_normalization_inside_a_block_is_adapted():
    frame = make_dataframe()[["x", "noise", "amount"]].assign(x=lambda rows: 100 + rows.x)
    layers = yaml.safe_load(
        "[Parallel: [{columns: x, layers: [Residual: [Normalization]]}], Dense]"
    )
    _, model = fit_dataframe(
        frame, preprocessing={"x": "none"}, model={"layers": layers}, fit={"epochs": 0}
    )
    [normalization] = (
        layer
        for layer in iterate_nested_layers(model.model.network.layers)
        if isinstance(layer, keras.layers.Normalization)
    )
    assert np.asarray(normalization.mean).item() == pytest.approx(100, abs=0.5)
