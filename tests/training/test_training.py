"""The training loop, Keras options, callbacks and error reporting."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CONFIGS_DIRECTORY,
    SMALL_MODEL_CONFIG,
    make_config,
    make_labeled_dataframe,
    predict_with_saved_model,
    read_run_json,
    run_cli_json,
    train_on_dataframe,
    write_config_file,
)

import annctl
from annctl.network.backend import keras, tf
from annctl.training import samples
from annctl.training.loop import CompiledLoop
from annctl.training.pooling import fuse_max_pooling
from annctl.training.samples import Samples


def make_model_config(*layers):
    return {"layers": list(layers)}


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_compiled_loop_matches_keras_fit_weights_and_metrics(xla):
    def build_model():
        keras.utils.set_random_seed(1)
        dense = keras.layers.Dense
        model = keras.Sequential(
            [
                keras.Input((3,)),
                dense(5, "relu", kernel_regularizer="l2"),
                keras.layers.BatchNormalization(),
                dense(1),
            ]
        )
        model.compile("adam", "mse", metrics=["mae"], jit_compile=False)
        return model

    x, y, weight = (
        np.random.default_rng(0).random(shape, np.float32) for shape in ((50, 3), (50, 1), 50)
    )
    candidate, reference, training_samples = build_model(), build_model(), Samples(x, y, weight)
    loop = CompiledLoop(
        candidate, lambda batch, _: (batch["x"], batch["y"], batch["weight"]), training_samples, xla
    )
    for epoch in range(3):
        *_, (progress, logs) = loop.train_epoch(training_samples, 16, np.random.default_rng(epoch))
        order = np.random.default_rng(epoch).permutation(50)
        history = reference.fit(
            x[order], y[order], sample_weight=weight[order], batch_size=16, shuffle=False, verbose=0
        )
    assert progress == 1
    assert logs == pytest.approx(
        {name: values[0] for name, values in history.history.items()}, rel=1e-3
    )
    for actual, expected in zip(candidate.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("activation", "is_fused"), [("relu", True), ("tanh", True), ("gelu", False)]
)
def test_pooling_before_activation_preserves_outputs_and_gradients(activation, is_fused):
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(
        4, 3, activation=activation, bias_initializer="normal", kernel_regularizer="l2"
    )
    layers = [convolution, keras.layers.MaxPool2D(3, 2, "same"), keras.layers.Flatten()]
    x, results = np.random.default_rng(0).normal(size=(5, 9, 8, 2)), []
    for stack in (layers, fuse_max_pooling(layers)):
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x) ** 2) + sum(model.losses)
        results.append([loss, *tape.gradient(loss, model.trainable_weights)])
    assert len(stack) == 3 - is_fused
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_chunks_contain_every_row_once(monkeypatch):
    monkeypatch.setattr(samples, "_CHUNK_BYTES", 200)
    chunks = list(
        Samples(np.zeros((103, 2), np.float32), np.arange(103)).iterate_chunks(
            8, np.random.default_rng(0)
        )
    )
    assert len(chunks) == 5
    assert sorted(np.concatenate([chunk["y"] for chunk in chunks])) == list(range(103))


def test_result_depends_on_the_seed_and_not_on_row_order():
    frame = make_labeled_dataframe("answer")
    network = {
        "model": make_model_config({"Dense": {"units": 8}}, {"Dropout": {"rate": 0.5}}, "Dense"),
        "fit": {"epochs": 2},
    }
    first, reordered, other_seed = (
        train_on_dataframe(rows, seed=seed, **network).predict(frame)
        for rows, seed in ((frame, 0), (frame[::-1], 0), (frame, 1))
    )
    pd.testing.assert_frame_equal(first, reordered, check_exact=True)
    assert not first.equals(other_seed)


@pytest.mark.slow
def test_people_example_passes_its_gate_with_ten_seeds():
    runs = [
        annctl.train(CONFIGS_DIRECTORY / "people.yaml", overrides=[f"seed={n}", "baselines=false"])
        for n in range(10)
    ]
    assert all(run.passed for run in runs)


@pytest.mark.parametrize(
    ("target", "output_layer", "compile_config"),
    [
        (
            "answer",
            {"units": 1},
            {
                "loss": {"BinaryCrossentropy": {"from_logits": True}},
                "metrics": ["accuracy", "precision"],
            },
        ),
        (
            "answer",
            {"units": 2, "activation": "softmax"},
            {"loss": "categorical_crossentropy", "metrics": ["auc"]},
        ),
        ("answer", {"units": 1}, {"loss": "hinge"}),
        ("level", {"units": 3}, {"metrics": ["accuracy"], "mixed_precision": "bfloat16"}),
        (
            "amount",
            {"units": 1, "use_bias": "yes"},
            {"loss": {"Huber": {"delta": 2}}, "metrics": ["rmse"]},
        ),
    ],
)
def test_output_layer_loss_and_keras_argument_combinations_train(
    target, output_layer, compile_config
):
    frame = make_labeled_dataframe(target, 600)
    hidden_layer = {
        "units": 8,
        "kernel_initializer": {"RandomNormal": {"stddev": 0.3}},
        "kernel_regularizer": {"L2": 1e-4},
    }
    schedule = {
        "ExponentialDecay": {"initial_learning_rate": 0.03, "decay_steps": 100, "decay_rate": 0.5}
    }
    model = train_on_dataframe(
        frame,
        model=make_model_config(
            "Normalization",
            {"Dense": hidden_layer},
            {"SwiGLU": {"units": 8}},
            {"Dense": output_layer},
        ),
        compile={"optimizer": {"AdamW": {"learning_rate": schedule}}, **compile_config},
        fit={"epochs": 8},
    )
    assert model.metrics.get("accuracy", model.metrics.get("r2")) > 0.8
    if model.classes:
        np.testing.assert_allclose(
            model.predict(frame).filter(like="probability").sum(axis=1), 1, atol=1e-5
        )
    assert read_run_json(model)["history"][-1].get("val_accuracy", 1) > 0.8


def test_early_stopping_restores_the_best_epoch_even_if_not_triggered():
    unstable_config = {
        "model": make_model_config("Dense"),
        "compile": {"optimizer": {"SGD": {"learning_rate": 0.6}}},
    }
    frame = make_labeled_dataframe("amount")
    model = train_on_dataframe(
        frame,
        **unstable_config,
        fit={"epochs": 12, "early_stopping": {"patience": 99}, "batch_size": 64},
    )
    history, best_epoch = read_run_json(model)["history"], read_run_json(model)["kept_epoch"]
    assert best_epoch == 1 + np.argmin([logs["val_loss"] for logs in history]) < len(history) == 12
    assert (
        train_on_dataframe(
            frame, **unstable_config, fit={"epochs": best_epoch, "batch_size": 64}
        ).metrics
        == model.metrics
    )


def test_configured_keras_callbacks_are_called():
    plateau = {"ReduceLROnPlateau": {"patience": 0, "min_delta": 9}}
    fit = {"epochs": 3, "callbacks": [plateau, {"CSVLogger": {"filename": "log.csv"}}]}
    train_on_dataframe(make_labeled_dataframe("amount"), model=make_model_config("Dense"), fit=fit)
    assert pd.read_csv("log.csv").learning_rate[2] == pytest.approx(1e-4)


def test_time_limit_stops_training():
    fit = {"epochs": 10**7, "time_limit": 1}
    model = train_on_dataframe(
        make_labeled_dataframe("amount"), model=make_model_config("Dense"), fit=fit
    )
    assert 0 < len(read_run_json(model)["history"]) < 10**5


def test_class_weights_and_threshold_goals_increase_recall():
    frame = make_labeled_dataframe("answer", 1000)
    linear = {
        "model": make_model_config("Dense"),
        "compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}},
    }
    unweighted = train_on_dataframe(frame, **linear, fit={"epochs": 5})
    weighted = train_on_dataframe(frame, **linear, fit={"epochs": 5, "class_weight": {"yes": 20}})
    assert weighted.metrics["recall"] > unweighted.metrics["recall"] + 0.1
    decision = {"threshold": {"min_recall": 0.97}, "calibrate": True, "review_below": 0.7}
    high_recall = train_on_dataframe(frame, **linear, fit={"epochs": 5}, decision=decision)
    assert high_recall.metrics["recall"] > 0.9 > unweighted.metrics["recall"]
    expected, exported = (
        high_recall.predict(frame),
        predict_with_saved_model(high_recall, x=frame.x, noise=frame.noise, kind=frame.kind),
    )
    assert list(exported["prediction"].astype(str)) == list(expected.prediction)
    assert list(exported["needs_review"]) == list(expected.needs_review)


def test_a_diverging_loss_leaves_no_run():
    with pytest.raises(annctl.AnnctlError, match=r"NaN or infinite in epoch \d") as raised:
        train_on_dataframe(
            make_labeled_dataframe("amount"),
            model=make_model_config("Dense"),
            compile={"optimizer": {"SGD": {"learning_rate": 1e6}}},
        )
    assert raised.value.exit_code == 3
    assert not [path for path in Path("runs").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"model": make_model_config({"Dense": {"unit": 3}}, "Dense")},
            "model.layers[0].Dense.unit: Dense has no such argument.\n  Did you mean 'units'?",
        ),
        (
            {"model": make_model_config({"Dense": {"units": 3, "activation": "rellu"}}, "Dense")},
            "Did you mean 'relu'?",
        ),
        (
            {"model": make_model_config({"Dense": {"units": 3, "use_bias": "never"}}, "Dense")},
            "expected true or false",
        ),
        (
            {"model": make_model_config({"Dropout": {"rate": 2}}, "Dense")},
            "Keras refuses this Dropout",
        ),
        (
            {"model": make_model_config({"Conv2D": {"filters": 2, "kernel_size": 3}}, "Dense")},
            "Keras refuses this Conv2D",
        ),
        ({"model": make_model_config({"Dense": {"units": 10**12}}, "Dense")}, "GB of memory"),
        (
            {"compile": {"metrics": [{"CosineSimilarity": {"axis": 5}}]}},
            "Keras refuses this loss or metric",
        ),
        ({"gates": {"expect": {"row": {"xx": 1}, "min": 0}}}, "there is no column 'xx'"),
        ({"compile": {"optimizer": "adan"}}, "is not a Keras optimizer"),
        ({"fit": {"early_stopping": {"monitor": "val_los"}}}, "Did you mean 'val_loss'?"),
        ({"fit": {"callbacks": [{"CSVLogger": {"filename": "data.csv"}}]}}, "would be overwritten"),
    ],
)
def test_invalid_keras_config_gives_a_specific_error(sections, message):
    with pytest.raises(annctl.UserError, match=re.escape(message)):
        annctl.train(make_config(make_labeled_dataframe("amount"), **SMALL_MODEL_CONFIG | sections))


@pytest.mark.slow
def test_csv_log_belongs_to_the_final_run_and_not_to_a_fold():
    fit = {"epochs": 2, "callbacks": [{"CSVLogger": {"filename": "log.csv"}}]}
    config = write_config_file(
        make_labeled_dataframe("amount"), model=make_model_config("Dense"), fit=fit
    )
    history = run_cli_json("train", config, "--folds", 2, "--repeats", 2)["history"]
    assert list(pd.read_csv("log.csv").loss) == pytest.approx([logs["loss"] for logs in history])


def test_softmax_without_units_defaults_to_the_class_count():
    model = train_on_dataframe(
        make_labeled_dataframe("answer"),
        model=make_model_config({"Dense": {"activation": "softmax"}}),
        fit={"epochs": 1},
    )
    assert read_run_json(model)["layers"][-1]["shape"] == [2]
