"""`annctl tune` on a forecast."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import run_cli, run_cli_json

from annctl.config.raw_config import RawConfig
from annctl.config.search import make_default_ranges, parse_search_ranges
from annctl.forecasting.dataset import load_series_dataset
from annctl.forecasting.plan import resolve_forecast_plan
from annctl.tuning.forecast_trial import ForecastObjective

pytest.importorskip("optuna")
_LAYERS = ["Flatten", {"Dense": {"units": 3}}]


def write_config(frame, **sections):
    frame.to_csv("sales.csv", index=False)
    data = {"train": "sales.csv", "target": "sold", "time": "month", "horizon": 3}
    Path("sales.yaml").write_text(yaml.safe_dump({"data": data, **sections}))
    return "sales.yaml"


def make_sales():
    months = pd.date_range("2010-01-01", periods=120, freq="MS")
    noise = np.random.default_rng(0).normal(0, 1, len(months))
    return pd.DataFrame({"month": months, "sold": 100 + 20 * np.sin(months.month) + noise})


@pytest.mark.slow
def test_search_selects_the_better_trial_and_writes_a_valid_config():
    optimizer = {"Adam": {"learning_rate": {"choice": [10.0, 0.003]}}}
    sections = {"model": {"layers": _LAYERS}, "compile": {"optimizer": optimizer}}
    result = run_cli_json("tune", write_config(make_sales(), **sections), "--trials", 4)
    assert result["metric"] == "mase"
    assert list(result["best"]["settings"].values()) == [0.003]
    run_cli("check", result["config"])


@pytest.mark.slow
def test_trial_does_not_depend_on_the_test_steps():
    def evaluate_trial(frame):
        fit = {"epochs": {"choice": [1]}}
        raw_config = RawConfig.read(write_config(frame, model={"layers": _LAYERS}, fit=fit))
        dataset = load_series_dataset(raw_config.validate())
        objective = ForecastObjective(raw_config, parse_search_ranges(raw_config), dataset, "cpu")
        return objective.evaluate_params({"fit.epochs": 0}, print)

    sales = make_sales()
    changed_sales = sales.assign(sold=sales["sold"] + 30 * (sales.index >= 117))
    assert evaluate_trial(changed_sales) == pytest.approx(evaluate_trial(sales), rel=0.05)


def test_default_ranges_include_the_width_of_the_forecaster():
    config = RawConfig.read(write_config(make_sales())).validate()
    ranges = make_default_ranges(resolve_forecast_plan(load_series_dataset(config)).config)
    assert {"units", "weight_decay"} <= {search_range.key[-1] for search_range in ranges}
