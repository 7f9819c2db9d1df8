"""A refitted run, from `train` to `evaluate`, `--against` and `report`."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_config, read_run_json, run_cli, run_cli_json

import annctl
from annctl.errors import UserError
from annctl.evaluation.comparison import ReferenceRun
from annctl.runs.run import Run
from annctl.workflows.evaluate import run_evaluation

pytestmark = pytest.mark.slow

LINEAR_MODEL = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.02}}},
    "fit": {"epochs": 20},
}


def make_sales(row_count=1400):
    """Returns rows in time order. The shop `new` opens at row 850."""
    rng = np.random.default_rng(0)
    shops = [rng.choice(["a", "b", "new"][: 2 + (row >= 850)]) for row in range(row_count)]
    frame = pd.DataFrame({"day": range(row_count), "shop": shops, "x": rng.normal(size=row_count)})
    effects = frame.shop.map({"a": 0, "b": 5, "new": 30})
    return frame.assign(sales=100 + 10 * frame.x + effects + rng.normal(size=row_count)).round(3)


SALES = make_sales()
HISTORY, LATER = SALES[:1000], SALES[1000:]


def train_on_sales(name, rows=HISTORY, data=None, **sections):
    rows.to_csv(f"{name}.csv", index=False)
    data = {"train": f"{name}.csv", "time": "day", **(data or {})}
    return annctl.train(make_config(rows, data, **sections), out=name)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same config with and without a refit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("refit"))
        sections = LINEAR_MODEL | {"gates": {"mae": {"max": 3}}}
        train_on_sales("refitted", **sections)
        train_on_sales("held_out", **sections | {"fit": {"epochs": 20, "refit": False}})
        return [annctl.load(Path(name).resolve()) for name in ("refitted", "held_out")]


def test_metrics_and_gates_are_those_of_the_held_out_model(runs):
    refitted, held_out = runs
    assert refitted.metrics == pytest.approx(held_out.metrics, rel=1e-4)
    assert not refitted.passed
    result, expected = refitted.evaluate(), held_out.evaluate()
    assert result["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)
    assert result["baselines"]["mean"] == expected["baselines"]["mean"]
    assert result["refit"] | {"seconds": 0} == {
        "rows": 1000,
        "epochs": 20,
        "seconds": 0,
        "scored_model": "held_out",
    }
    assert "refit" not in expected
    output = run_cli("evaluate", "--run", refitted.path, code=1).stdout
    assert "Metrics and gates are those of the held-out evaluation" in " ".join(output.split())


def test_the_saved_model_knows_the_newest_rows(runs):
    refitted, held_out = (model.evaluate(LATER) for model in runs)
    assert refitted["metrics"]["mae"] < 1.2 < 5 < held_out["metrics"]["mae"]
    assert 0.85 <= refitted["metrics"]["coverage"] < 0.98
    assert refitted["passed"]


def test_its_training_rows_pass_no_gate(runs):
    result = runs[0].evaluate(HISTORY[800:])
    assert result["metrics"]["mae"] < 3
    assert not result["passed"]
    assert runs[0].evaluate(SALES[800:])["unseen"]["rows"] == len(LATER)


def test_a_comparison_never_uses_rows_that_a_model_trained_on(runs):
    refitted, held_out = (Run.open(model.path) for model in runs)
    for candidate, reference in ((refitted, held_out), (held_out, refitted)):
        comparison = run_evaluation(candidate, reference=ReferenceRun(reference)).comparison
        assert (comparison.row_count, comparison.held_out_runs) == (200, [str(refitted.path)])
        assert comparison.targets["sales"].metrics["mae"]["difference"] == pytest.approx(
            0, abs=1e-3
        )
    SALES.to_csv("all.csv", index=False)
    comparison = run_evaluation(held_out, "all.csv", reference=ReferenceRun(refitted)).comparison
    assert (comparison.row_count, comparison.held_out_runs) == (len(LATER), None)
    assert comparison.is_worse
    HISTORY.to_csv("history.csv", index=False)
    with pytest.raises(UserError, match="only 0 are new to both runs"):
        run_evaluation(held_out, "history.csv", reference=ReferenceRun(refitted))


def test_the_report_says_which_model_it_shows(runs):
    page = runs[0].report().read_text()
    assert "on 1,000 rows" in page
    assert "Metrics and gates are those of the held-out evaluation" in page
    assert "on rows that it was trained on" in page
    assert "held-out evaluation" not in runs[0].report(frame=LATER).read_text()


def test_auto_refits_its_trees_and_is_scored_on_a_test_file():
    LATER.to_csv("later.csv", index=False)
    config = make_config(HISTORY, {"time": "day", "test": "later.csv"})
    config |= {"model": {"auto": "fast", "trees": True}, "baselines": True}
    Path("config.yaml").write_text(yaml.safe_dump(config))
    result = run_cli_json("train", "config.yaml", "--out", "run")
    assert (result["refit"]["rows"], result["refit"]["scored_model"]) == (1000, "refitted")
    assert result["refit"]["epochs"] == result["kept_epoch"]
    assert result["metrics"] == pytest.approx(annctl.load("run").evaluate(LATER)["metrics"])
    assert max(result["metrics"]["mae"], result["baselines"]["linear"]["mae"]) < 2
    assert not list(Path().glob(".checkpoint*"))


def test_layers_of_a_fixed_input_shape_keep_the_first_preprocessing(caplog):
    layers = [{"Reshape": {"target_shape": [3, 1]}}, "Flatten", "Dense"]
    sections = {"model": {"layers": layers}, "fit": {"epochs": 1}, "preprocessing": {"day": "drop"}}
    model = train_on_sales("run", **sections)
    assert "The refit keeps the first preprocessing" in caplog.text
    assert read_run_json(model.path)["refit"]["rows"] == 1000


def test_a_forecast_without_a_refit_stores_the_scored_model(caplog):
    caplog.set_level(logging.INFO, "annctl")
    rows = pd.DataFrame({"day": pd.date_range("2024", periods=120), "y": np.arange(120) % 7 + 0.5})
    sections = {
        "model": {"layers": ["Flatten", {"Dense": 3}]},
        "fit": {"epochs": 1, "refit": False},
    }
    model = train_on_sales("run", rows, {"horizon": 3}, **sections)
    assert "Training up to the test steps" in caplog.text
    assert "Training on all steps" not in caplog.text
    assert "refit" not in model.evaluate()
    assert model.forecast().day[0] == pd.Timestamp("2024-04-30")
