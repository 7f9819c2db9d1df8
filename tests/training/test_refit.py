"""What a refit takes over from the first training: epochs, schedules, calibration, thresholds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from checkpoints import write_text_checkpoint
from helpers import make_dataset, make_labeled_dataframe
from training_helpers import fit_dataframe

from annctl.calibration.target_transform import AsinhTransform
from annctl.calibration.temporal_bias import measure_temporal_bias
from annctl.data.parsing.columns import parse_columns
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.dataset.refit import build_refit_dataset, select_refit_rows
from annctl.network.backend import keras
from annctl.network.plan import resolve_training_plan
from annctl.network.refit_plan import resolve_refit_plan
from annctl.training.boosting.background import _build_boosting_job
from annctl.training.boosting.fitting import fit_trees
from annctl.training.boosting.job import TreeVariant
from annctl.training.checkpoint import Checkpoint
from annctl.training.distribute import choose_devices
from annctl.training.observer import TrainingObserver
from annctl.training.pretrained.embedding_cache import EmbeddingCache
from annctl.training.refit import refit_model

TIME = {"time": "day"}
LINEAR_MODEL = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.03}}},
    "fit": {"epochs": 15},
}


def add_days(frame):
    return frame.assign(day=np.arange(len(frame)))[["day", *frame]]


def refit_first_model(dataset, first_model, observer=None, checkpoint=None):
    refit_dataset = build_refit_dataset(dataset, select_refit_rows(dataset))
    plan = resolve_refit_plan(resolve_training_plan(dataset), refit_dataset)
    observer = observer or TrainingObserver()
    return refit_model(
        first_model, refit_dataset, plan, choose_devices("cpu"), observer, checkpoint
    )


def predict_later_rows(model, frame):
    """Returns the first target's prediction arrays for `frame`."""
    frame.to_csv("later.csv", index=False)
    preprocessor, table = model.model.inputs, read_table(["later.csv"], ReadOptions())
    x = preprocessor.transform_columns(parse_columns(table, preprocessor.column_formats))
    row_count = len(frame)
    [rows] = model.model.targets.build_predictions(
        model.graph(x), [np.zeros(row_count)], np.ones(row_count)
    )
    return rows.predictions


@pytest.mark.parametrize(
    ("data", "fit", "expected_count"),
    [
        (TIME, {}, 300),
        (TIME, {"refit": False}, None),
        ({}, {}, None),
        ({}, {"refit": True}, 300),
        (TIME | {"test": "data.csv"}, {}, 300),
        (TIME | {"test_split": 0}, {"validation_split": 0}, None),
        (TIME, {"epochs": 0}, None),
    ],
)
def test_refit_rows(data, fit, expected_count):
    rows = select_refit_rows(
        make_dataset(add_days(make_labeled_dataframe("amount")), data, fit=fit)
    )
    assert (rows and len(rows)) == expected_count


@pytest.mark.parametrize(("fit", "batch_size"), [({"batch_size": 40}, 40), ({}, 250)])
def test_the_plan_keeps_its_hyperparameters_and_its_schedule_spans_the_epochs(fit, batch_size):
    frame = add_days(make_labeled_dataframe("amount", 1000))
    frame.loc[900:, "kind"] = "new"
    dataset = make_dataset(frame, TIME, fit=fit)
    first = resolve_training_plan(dataset)
    plan = resolve_refit_plan(first, build_refit_dataset(dataset, select_refit_rows(dataset)))
    first_layer, layer = (item.config.model.layers[0]["TableEmbedding"] for item in (first, plan))
    assert layer == first_layer | {"flags": first_layer["flags"] + 1}
    assert plan.config.fit == first.config.fit.model_copy(update={"batch_size": batch_size})
    schedule = plan.config.compile.optimizer["PackedMuon"]["learning_rate"]["CosineDecay"]
    step_count = schedule["warmup_steps"] + schedule["decay_steps"]
    assert step_count == pytest.approx(plan.config.fit.epochs * 1000 / batch_size, abs=1)


def test_a_time_column_that_only_predicts_the_newest_rows_becomes_a_feature():
    frame = add_days(make_labeled_dataframe("amount", 1000))
    frame.loc[850:, "amount"] += 20
    dataset = make_dataset(frame, TIME)
    assert "day" not in dataset.preprocessor.column_types
    assert (
        "day" in build_refit_dataset(dataset, select_refit_rows(dataset)).preprocessor.column_types
    )


def test_an_autoencoder_widens_for_a_new_category_and_skips_labeled_anomalies():
    frame = add_days(make_labeled_dataframe("answer"))
    frame.loc[280:, "kind"] = "new"
    dataset = make_dataset(frame, TIME | {"task": "anomaly", "positive": "yes"})
    rows = select_refit_rows(dataset)
    assert rows.row_indices.tolist() == frame.index[frame.answer == "no"].tolist()
    first = resolve_training_plan(dataset)
    plan = resolve_refit_plan(first, build_refit_dataset(dataset, rows))
    assert plan.targets.units == first.targets.units + 1


@pytest.mark.parametrize("amplitude", [0, 1])
def test_temporal_bias_is_measured_only_where_it_exists(amplitude):
    times, transform = np.arange(2000), AsinhTransform(linear_width=1e3, scale=1e-3)
    expected = amplitude * np.repeat([1, -1, 0, 2], 500)
    y_true = expected + np.random.default_rng(0).normal(size=2000)
    bias = measure_temporal_bias(y_true, np.zeros(2000), np.ones(2000), times, transform)
    np.testing.assert_allclose(bias.by_row, expected, atol=0.1)
    assert (bias.design_effect > 100) if amplitude else (bias.design_effect < 3)


class InterruptingObserver(TrainingObserver):
    def on_epoch(self, epoch, epoch_count, logs):
        assert "val_loss" not in logs
        if epoch == 2:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_callbacks_repeat_their_decisions_and_an_interrupted_refit_resumes(tmp_path, monkeypatch):
    learning_rates = []

    def record_learning_rate(callback, epoch, logs=None):
        learning_rates.append(float(callback.model.optimizer.learning_rate))

    monkeypatch.setattr(keras.callbacks.ReduceLROnPlateau, "on_epoch_begin", record_learning_rate)
    plateau = {"monitor": "val_loss", "patience": 1, "min_delta": 0.02, "factor": 0.5}
    fit = {"epochs": 40, "early_stopping": 3, "callbacks": [{"ReduceLROnPlateau": plateau}]}
    frame = add_days(make_labeled_dataframe("answer"))
    dataset, first = fit_dataframe(frame, TIME, **LINEAR_MODEL | {"fit": fit})
    model = refit_first_model(dataset, first)
    history, best_epoch = model.training_result.history, first.training_result.best_epoch
    assert len(history) == best_epoch < len(first.training_result.history)
    expected_rates = learning_rates[:best_epoch]
    assert learning_rates[-best_epoch:] == expected_rates
    assert len(set(expected_rates)) > 1
    path = tmp_path / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        refit_first_model(dataset, first, InterruptingObserver(), Checkpoint(path, resume=False))
    resumed = refit_first_model(dataset, first, checkpoint=Checkpoint(path, resume=True))
    np.testing.assert_array_equal(
        *(item.model.network.get_weights()[0] for item in (model, resumed))
    )


@pytest.mark.slow
@pytest.mark.parametrize("calibrate", [True, False])
def test_a_changed_base_rate_is_not_corrected_twice(calibrate):
    rng = np.random.default_rng(0)
    x, is_late = rng.normal(size=5000), np.arange(5000) >= 1900
    probabilities = 1 / (1 + np.exp(-(1.5 * x + np.where(is_late, 0, -2.5))))
    frame = pd.DataFrame({"x": x, "y": np.where(rng.random(5000) < probabilities, "yes", "no")})
    decision = {"calibrate": calibrate, "threshold": {"min_precision": 0.8}}
    frame = add_days(frame)
    dataset, first = fit_dataframe(
        frame[:3000], TIME, preprocessing={"day": "drop"}, decision=decision, **LINEAR_MODEL
    )
    model, is_positive = refit_first_model(dataset, first), (frame.y[3000:] == "yes").to_numpy()
    scores = predict_later_rows(model, frame[3000:])["probabilities"][:, 1]
    is_flagged = scores >= model.model.targets.items[0].decision.threshold
    assert is_positive[is_flagged].mean() == pytest.approx(0.8, abs=0.05)
    if calibrate:
        assert scores.mean() == pytest.approx(is_positive.mean(), abs=0.05)


@pytest.mark.slow
def test_a_class_of_only_the_newest_rows_is_learned():
    rng = np.random.default_rng(0)
    classes = np.where(
        np.arange(1500) < 700, rng.integers(2, size=1500), rng.integers(3, size=1500)
    )
    x = rng.normal(0, 0.25, (1500, 3)) + np.eye(3)[classes]
    frame = add_days(pd.DataFrame(x, columns=list("uvw")).assign(y=np.array(list("abc"))[classes]))
    sections = LINEAR_MODEL | {"fit": {"epochs": 15, "early_stopping": 3}}
    dataset, first = fit_dataframe(
        frame[:1000], TIME, preprocessing={"day": "drop"}, decision={"calibrate": True}, **sections
    )
    probabilities = predict_later_rows(refit_first_model(dataset, first), frame[1000:])
    assert probabilities["probabilities"][np.arange(500), classes[1000:]].mean() > 0.95


@pytest.mark.slow
def test_an_anomaly_threshold_keeps_its_false_alarm_rate():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4000, 1)) + rng.normal(0, 0.3, (4000, 4))
    # The later rows' wider range changes the scaling, and so the size of the errors.
    values += np.where(np.arange(4000) < 1600, 0, 3 * rng.normal(size=4000))[:, None]
    frame = add_days(pd.DataFrame(values, columns=list("abcd")))
    sections = LINEAR_MODEL | {"model": {"layers": [{"Dense": {"units": 1}}, "Dense"]}}
    sections |= {"preprocessing": {"day": "drop"}, "decision": {"false_alarms": 0.1}}
    data = TIME | {"task": "anomaly", "target": None}
    dataset, first = fit_dataframe(frame[:2000], data, **sections)
    model = refit_first_model(dataset, first)
    assert model.model.targets.items[0].decision == first.model.targets.items[0].decision
    assert predict_later_rows(model, frame[2000:])["anomaly"].mean() == pytest.approx(0.1, abs=0.05)


@pytest.mark.slow
def test_intervals_of_counts_with_an_exposure_hold_on_later_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2500), "years": rng.uniform(1, 5, 2500)})
    rate = np.exp(2 + 0.5 * frame.x + np.arange(2500) / 2500)
    frame = add_days(frame.assign(claims=rng.poisson(rate * frame.years)))
    data, sections = TIME | {"exposure": "years"}, {"preprocessing": {"day": "standard"}}
    dataset, first = fit_dataframe(frame[:2000], data, **sections, **LINEAR_MODEL)
    predictions = predict_later_rows(refit_first_model(dataset, first), frame[2000:])
    assert (
        0.85
        <= frame.claims[2000:].between(predictions["lower"], predictions["upper"]).mean()
        < 0.98
    )


def test_trees_train_on_all_rows_for_the_given_rounds():
    dataset = make_dataset(add_days(make_labeled_dataframe("amount")), TIME)
    refit_dataset = build_refit_dataset(dataset, select_refit_rows(dataset))
    plan = resolve_refit_plan(resolve_training_plan(dataset), refit_dataset)
    job, _ = _build_boosting_job(refit_dataset, plan, {0: [TreeVariant("shallow", 7)]})
    [trees] = fit_trees(job)[0]
    assert (len(job.x), trees.tree_count, len(trees.validation_scores)) == (300, 7, 0)


@pytest.mark.slow
def test_fine_tuning_is_repeated_only_if_it_was_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(EmbeddingCache, "write_embeddings", lambda *_: None)
    write_text_checkpoint(tmp_path / "encoder")
    frame = make_labeled_dataframe("answer", 100)
    frame["kind"] = [f"the room was {kind} {row}" for row, kind in enumerate(frame.kind)]
    dataset, first = fit_dataframe(
        add_days(frame),
        TIME,
        model={"layers": ["Dense"]},
        preprocessing={"kind": {"type": "text", "encoder": str(tmp_path / "encoder")}},
        fit={"epochs": 2, "fine_tune": {"epochs": 1, "layers": 1}},
    )
    for best_epoch in (2, 3):
        first = replace(
            first, training_result=replace(first.training_result, best_epoch=best_epoch)
        )
        result = refit_first_model(dataset, first).training_result
        assert (len(result.history), result.best_epoch) == (best_epoch, best_epoch)


def test_rows_that_validation_shares_with_the_test_file_are_not_trained_on():
    frame = add_days(make_labeled_dataframe("amount", 400))
    frame[300:].to_csv("validation.csv", index=False)
    frame[340:].to_csv("test.csv", index=False)
    dataset = make_dataset(frame[:300], TIME | {"validation": "validation.csv", "test": "test.csv"})
    assert select_refit_rows(dataset).row_indices.tolist() == list(range(340))


@pytest.mark.slow
def test_an_interval_widens_for_noise_that_only_the_test_rows_show():
    rng = np.random.default_rng(0)
    x, noise_scale = rng.normal(size=3500), np.where(np.arange(3500) < 2000, 1, 3)
    frame = add_days(pd.DataFrame({"x": x, "y": 5 * x + rng.normal(0, noise_scale)}))
    sections = LINEAR_MODEL | {"preprocessing": {"day": "drop"}}
    dataset, first = fit_dataframe(frame[:2500], TIME, **sections)
    predictions = predict_later_rows(refit_first_model(dataset, first), frame[2500:])
    is_covered = frame.y[2500:].between(predictions["lower"], predictions["upper"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.05)
