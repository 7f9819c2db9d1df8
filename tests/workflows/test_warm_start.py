"""`train --init-from`, from real and stored runs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PEOPLE_DIRECTORY,
    make_config,
    make_labeled_dataframe,
    read_run_json,
    run_cli_json,
    write_config_file,
)
from warm_start_helpers import STORED_RUNS_DIRECTORY

import annctl
from annctl.config.raw_config import load_config
from annctl.network.loading import load_inference_model
from annctl.pipelines.registry import get_config_pipeline
from annctl.reports.terminal.inspection import print_inspection
from annctl.runs.job import TrainingJob
from annctl.runs.run import Run
from annctl.training.observer import TrainingObserver
from annctl.workflows.inspect import run_inspection
from annctl.workflows.train import run_training

DENSE_CONFIG = {
    "model": {"layers": [{"Dense": {"units": 8, "activation": "tanh"}}, "Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.02}}},
    "fit": {"epochs": 25},
}


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_directory": Path("old")}, "would modify old"),
        ({"output_directory": Path("link")}, "would modify old"),
        ({"output_directory": Path("old/saved_model/new")}, "would modify old"),
        ({"fold_count": 3}, "--folds would score"),
        ({"resume": True, "init_from": None}, "(?s)nothing to resume.*--init-from RUN"),
    ],
)
def test_unsafe_options_are_refused_and_leave_the_parent_unchanged(options, message):
    shutil.copytree(STORED_RUNS_DIRECTORY / "format_3" / "exposure", "old")
    Path("link").symlink_to("old")
    files = read_files("old")
    config = load_config(make_config(make_labeled_dataframe("amount")))
    with pytest.raises(annctl.UserError, match=message):
        run_training(TrainingJob(config, **{"init_from": "old"} | options), TrainingObserver())
    assert read_files("old") == files


@pytest.mark.slow
def test_lineage_is_recorded_and_counts_for_evaluation_and_skipping(capsys):
    old_rows, new_rows = (make_labeled_dataframe("amount", 300, seed) for seed in (0, 1))
    new_rows.loc[:80, ["kind", "amount"]] = new_rows.assign(
        kind="d", amount=lambda rows: 80 + 10 * rows.x
    )
    parent = annctl.train(make_config(old_rows, **DENSE_CONFIG))
    files = read_files(parent)
    config = write_config_file(new_rows, name="model", **DENSE_CONFIG)
    command = ["train", config, "--init-from", "model", "--skip-unchanged"]
    result = run_cli_json(*command)
    assert read_files(parent) == files
    child = annctl.load(result["run"])
    new_kind = pd.DataFrame({"x": [0], "noise": [0], "kind": ["d"]})
    assert child.predict(new_kind).prediction[0] == pytest.approx(80, abs=2)
    print_inspection(run_inspection(Run.open(Path(child)), {}))
    assert Path(parent).name in capsys.readouterr().out

    def find_identical_run(init_from):
        return TrainingJob(load_config(config), init_from=init_from).find_identical_run()

    assert find_identical_run("model").path.samefile(child)
    assert find_identical_run(str(Path(parent))).path.samefile(child)
    assert find_identical_run(None) is None
    assert find_identical_run(str(Path(child))) is None

    # The child never read the parent's rows, but its weights were trained on them.
    assert child.evaluate(old_rows)["unseen"]["rows"] == read_run_json(parent)["rows"]["test"]
    old_rows.to_csv("old.csv", index=False)
    arguments = ["--data", "old.csv", "--against", Path(child)]
    assert run_cli_json("evaluate", *arguments)["comparison"]["rows"] == 60


@pytest.mark.slow
def test_auto_continues_a_format_1_ensemble_with_trees():
    parent = STORED_RUNS_DIRECTORY / "format_1_ensemble"
    rows = pd.read_csv(parent.with_suffix(".csv")).sample(300, replace=True, random_state=0)
    rows = rows.assign(y=rows.prediction, x=rows.x + np.arange(300) / 1e4)
    rows = rows[["x", "kind", "shop", "day", "note", "y"]]
    config = make_config(rows, model={"trees": ["shallow"]}, fit={"epochs": 1})
    record = read_run_json(annctl.train(config, init_from=parent))
    assert record["config"]["model"]["layers"][0]["TableEmbedding"]["units"] == 8
    assert record["history"][0]["val_loss"] < 0.3


@pytest.mark.slow
def test_a_format_1_run_trains_for_more_epochs():
    parent = STORED_RUNS_DIRECTORY / "format_1"
    config = read_run_json(parent)["config"]
    config["data"] |= {"train": str(PEOPLE_DIRECTORY / "train.csv")}
    config["data"]["test"] = str(PEOPLE_DIRECTORY / "test.csv")
    config |= {"fit": {"epochs": 0}, "baselines": False, "gates": {}}
    model = annctl.train(config, init_from=parent)
    assert model.metrics == pytest.approx(read_run_json(parent)["metrics"], abs=1e-5)


@pytest.mark.slow
def test_stored_encoders_are_fine_tuned_without_their_sources():
    parent = STORED_RUNS_DIRECTORY / "format_3" / "encoders"
    shutil.copytree(parent.parent / "images", "images")
    rows = pd.read_csv(parent.with_suffix(".rows.csv")).sample(60, replace=True, random_state=0)
    rows["note"] += [" room" * (1 + index % 6) + " stay" * (index // 6) for index in range(60)]
    sections = {key: read_run_json(parent)["config"][key] for key in ("model", "preprocessing")}
    fit = {"epochs": 1, "validation_split": 0, "fine_tune": {"epochs": 1, "layers": 1}}
    model = annctl.train(make_config(rows, fit=fit, **sections), init_from=parent)
    assert read_run_json(model)["pretrained_models"] == read_run_json(parent)["pretrained_models"]
    kernels = [
        load_inference_model(Run.open(Path(run)))
        .network.layers[0]
        .encoders[0]
        .layers[0]
        .backbone.blocks[-1]
        .get_weights()[0]
        for run in (model, parent)
    ]
    assert 0 < np.abs(kernels[0] - kernels[1]).max() < 0.01


def make_panel(step_count, regions):
    """Returns monthly series with a static, a future and a past covariate."""
    rng, frames = np.random.default_rng(0), []
    for index, region in enumerate(regions):
        steps = np.arange(step_count)
        offers = rng.choice(["none", "sale", *["gift"] * (region == "east")], step_count)
        columns = {
            "month": pd.date_range("2020", periods=step_count, freq="MS"),
            "branch": f"branch {index}",
            "region": region,
            "offer": offers,
            "visits": rng.normal(size=step_count).round(2),
            "sold": 100 + 20 * np.sin(steps * np.pi / 6) + rng.normal(size=step_count).round(1),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames)


FORECAST_DATA = {"time": "month", "group": "branch", "horizon": 3}


def test_a_forecast_holds_out_only_steps_after_its_parents():
    def load_dataset(step_count, **sections):
        frame = make_panel(step_count, ["north"] * 4)[["month", "branch", "sold"]]
        config = load_config(make_config(frame, FORECAST_DATA, **sections))
        job = TrainingJob(config, init_from=str(STORED_RUNS_DIRECTORY / "format_2" / "forecast"))
        return get_config_pipeline(config).load(job).dataset

    dataset = load_dataset(48)  # The parent has 40 steps of 10 series.
    assert dataset.split_sizes == {"train": 4 * 40, "validation": 4 * 4, "test": 4 * 4}
    assert len(dataset.series_ends.names) == 10
    with pytest.raises(annctl.UserError, match="has 0 steps after those"):
        load_dataset(40)
    with pytest.raises(annctl.UserError, match=r"takes 3 steps after .* found 2"):
        load_dataset(42)
    with pytest.raises(annctl.UserError, match="at least 3 for gates"):
        load_dataset(42, gates={"mase": {"max": 1}})


@pytest.mark.slow
def test_a_forecast_with_new_categories_starts_with_its_parents_forecasts():
    data = FORECAST_DATA | {"known": ["offer"]}
    model = {"layers": [{"Forecaster": {"units": 8, "members": 2}}]}
    old_rows, new_rows = make_panel(40, ["north", "south"] * 2), make_panel(42, ["north", "east"])
    parent = annctl.train(make_config(old_rows, data, model=model, fit={"epochs": 3}))
    child = annctl.train(make_config(new_rows, data, fit={"epochs": 0}), init_from=parent)
    assert read_run_json(child)["parameters"] > read_run_json(parent)["parameters"]
    history = old_rows.assign(sold=old_rows.sold.mask(old_rows.month > "2023-01-15"))
    pd.testing.assert_frame_equal(child.forecast(history), parent.forecast(history), rtol=1e-4)


@pytest.mark.slow
def test_a_format_2_forecast_is_continued():
    parent = STORED_RUNS_DIRECTORY / "format_2" / "forecast"
    frame = make_panel(48, ["north"] * 4)[["month", "branch", "sold"]]
    model = annctl.train(make_config(frame, FORECAST_DATA, fit={"epochs": 1}), init_from=parent)
    assert model.metrics["mae"] < 3
    assert (model.forecast().eval("prediction_upper - prediction_lower") > 0).all()
