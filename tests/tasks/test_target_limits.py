"""A regression target's limits: inferred ones, `decision.bounds`, and the note on a clipped row."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_config, make_dataset, run_cli, train_on_dataframe
from starlette.testclient import TestClient

import annctl
from annctl.calibration.support import Support
from annctl.config.raw_config import load_config
from annctl.errors import UserError
from annctl.network.plan import resolve_training_plan
from annctl.runs.run import Run
from annctl.serving.app import make_app

LINEAR_CONFIG = {
    "model": {"layers": ["Dense"]},
    "compile": {"optimizer": {"Adam": {"learning_rate": 0.05}}},
    "fit": {"epochs": 15},
}


def make_balances(row_count=400):
    """The balance falls from 10,000 to 4,000, and would reach 0 in month 100."""
    rng = np.random.default_rng(0)
    month = rng.uniform(0, 60, row_count).round(1)
    balance = 10_000 - 100 * month + rng.normal(0, 50, row_count)
    return pd.DataFrame({"month": month, "balance": balance.round(2)})


@pytest.fixture(scope="module")
def balance_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("balance")
    make_balances().to_csv(directory / "train.csv", index=False)
    data = {"train": directory / "train.csv", "target": "balance"}
    config = {"data": data, "baselines": False, "decision": {"extrapolate": True}, **LINEAR_CONFIG}
    return annctl.train(config, out=directory / "run")


def test_predict_flags_rows_clipped_at_an_inferred_lower_bound(balance_model, caplog):
    predictions = balance_model.predict(pd.DataFrame({"month": [30, 80, 120]}))
    assert list(predictions.prediction) == pytest.approx([7000, 2000, 0], abs=200)
    assert list(predictions.prediction_note.notna()) == [False, False, True]
    assert "decision.bounds" in predictions.prediction_note[2]
    assert predictions.prediction_upper[2] > 0
    assert "In 1 of 3 rows" in caplog.text
    assert "prediction_note" not in balance_model.predict(pd.DataFrame({"month": [30, 80]}))


def test_cli_reports_clipped_rows(balance_model):
    row_result = run_cli("predict", "--run", balance_model.path, "--month", 120, "--json")
    assert "decision.bounds" in yaml.safe_load(row_result.stdout)["notes"][-1]
    assert "decision.bounds" in row_result.stderr
    pd.DataFrame({"month": [30, 120], "note": "x"}).to_csv("new.csv", index=False)
    arguments = ("--input", "new.csv", "--output", "out.csv", "--json")
    file_result = run_cli("predict", "--run", balance_model.path, *arguments)
    assert yaml.safe_load(file_result.stdout)["clipped"] == {"balance": 1}
    assert "In 1 of 2 rows" in file_result.stderr
    assert list(pd.read_csv("out.csv").prediction_note.notna()) == [False, True]


def test_server_reports_clipped_rows(balance_model):
    with TestClient(make_app(Run.open(balance_model.path), 1 << 20)) as client:
        response = client.post("/predict", json={"rows": [{"month": 30}, {"month": 110}]})
    within_range, clipped = response.json()["predictions"]
    assert within_range["notes"] == []
    assert "decision.bounds" in clipped["notes"][-1]


@pytest.mark.slow
def test_both_suggested_bounds_settings_work(balance_model):
    rows = pd.DataFrame({"month": [120]})
    note = balance_model.predict(rows).prediction_note[0]
    for setting, expected in zip(re.findall(r"\[.*?\]", note), (-2000, 0), strict=True):
        decision = {"extrapolate": True, "bounds": yaml.safe_load(setting)}
        predictions = train_on_dataframe(
            make_balances(), decision=decision, **LINEAR_CONFIG
        ).predict(rows)
        assert predictions.prediction[0] == pytest.approx(expected, abs=300)
        assert "prediction_note" not in predictions


@pytest.mark.slow
def test_bounds_by_target_clip_each_target_and_its_interval():
    rows = make_balances().assign(paid=lambda frame: 10_500 - frame.balance)
    decision = {"bounds": {"balance": [3500.1, None], "paid": [None, 7000.7]}, "quantiles": [0.5]}
    model = train_on_dataframe(
        rows, {"target": ["balance", "paid"]}, decision=decision, **LINEAR_CONFIG
    )
    predictions = model.predict(pd.DataFrame({"month": [200, -200]}))
    assert (
        predictions.filter(like="balance").min(axis=None)
        == 3500.1
        == predictions.balance_prediction[0]
    )
    assert (
        predictions.filter(like="paid").max(axis=None) == 7000.7 == predictions.paid_prediction[0]
    )
    assert predictions.paid_prediction[1] < -10_000


@pytest.mark.slow
def test_bounds_clip_a_forecast_even_if_its_history_violates_them():
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    level = 1000 + 10 * np.arange(60) + np.random.default_rng(0).normal(0, 3, 60)
    history = pd.DataFrame({"month": months, "level": level.round(1)})
    data, decision = {"time": "month", "horizon": 6}, {"bounds": [None, 1610]}
    model = train_on_dataframe(history, data, decision=decision, fit={"epochs": 1})
    assert model.forecast().prediction_upper.max() == 1610
    assert model.forecast(history.assign(level=level + 500)).prediction.max() == 1610


@pytest.mark.parametrize(
    ("bounds", "data", "message"),
    [
        ([5000, None], {}, r"outside \[5000, null\] in \d+ of 400 rows.*use \[null, null\]"),
        ([0, 9000], {}, r"use \[0, null\]"),
        ([3, 3], {}, "MIN below MAX"),
        ([0], {}, r"expected \[MIN, MAX\]"),
        ([0, None], {"target": ["balance", "paid"]}, 'such as {"balance": '),
        ({"blance": [0, None]}, {}, "'blance' is not a regression target"),
        ([0, 20_000], {"exposure": "paid"}, "must be 0 or null"),
        ([0, 1], {"target": "overdue"}, "needs regression"),
    ],
)
def test_invalid_bounds_are_rejected(bounds, data, message):
    rows = make_balances().assign(paid=np.linspace(1, 9, 400), overdue=["yes", "no"] * 200)
    with pytest.raises(UserError, match=f"(?s)decision.bounds.*{message}"):
        resolve_training_plan(
            make_dataset(rows, {"target": "balance"} | data, decision={"bounds": bounds})
        )


@pytest.mark.parametrize(
    ("cells", "bounds", "expected"),
    [
        (np.linspace(0.1, 0.9, 200).round(3), None, Support(0)),
        ([f"{value:.1f}%" for value in np.linspace(10, 90, 200)], None, Support(0, 100)),
        ([f"{value:.1f}%" for value in np.linspace(10, 190, 200)], None, Support(0)),
        (np.linspace(1, 9, 200).clip(2, 7.5).round(3), None, Support(2, 7.5)),
        (np.linspace(1, 9, 200).clip(2, 7.5).round(3), [None, 8], Support(None, 8)),
    ],
    ids=["weights", "percentages", "growth rates", "censored", "configured"],
)
def test_configured_bounds_override_inferred_bounds(cells, bounds, expected):
    rows = pd.DataFrame({"x": np.random.default_rng(0).random(200), "y": cells})
    [task] = make_dataset(rows, decision={"bounds": bounds}).tasks
    assert task.support == expected


def test_null_bounds_are_preserved_in_the_resolved_config():
    config = load_config(make_config(make_balances(), decision={"bounds": [None, 20_000]}))
    assert config.replace_values(decision={"coverage": 0.8}).decision.bounds == [None, 20_000]
