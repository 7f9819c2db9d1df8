"""Forecast accuracy on competition datasets, against NHITS and LightGBM, and scaling.

`--tables` is the directory of datasets. `--shapes` selects dataset names, "covariates", "scale" or
"nhits".
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy.tables import compute_geometric_mean
from benchmarks.data import synthetic_series
from benchmarks.measurement import (
    PEERS_PYTHON,
    BenchmarkOptions,
    Measurement,
    Suite,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)

_BASELINES = ("ets", "theta", "nhits", "chronos_bolt_tiny")


def run_benchmark(options: BenchmarkOptions) -> None:
    """Runs the selected cases. NHITS takes minutes per dataset, so it must be named explicitly."""
    if options.tables:
        suite = options.filter_selected(options.load_suite())
        _evaluate_competitions(suite, options.tables, with_nhits="nhits" in options.shapes)
    if options.is_selected("covariates"):
        _compare_with_covariate(
            "hourly load",
            synthetic_series.make_hourly_load(0),
            "temperature",
            24,
            season=24,
            test_step_count=24 * 60,
        )
        _compare_with_covariate(
            "promotions",
            synthetic_series.make_promotion_sales(0),
            "promotion",
            14,
            season=7,
            test_step_count=56,
        )
    if options.is_selected("scale"):
        for series_count in (1000, 10_000, 100_000):
            synthetic_series.make_monthly_series(0, series_count).to_parquet("series.parquet")
            data = {"train": "series.parquet", "target": "value", "time": "time", "group": "series"}
            print_row(f"{series_count:,} series", *train_and_forecast(data | {"horizon": 6})[1:])


def train_and_forecast(data: dict[str, Any], **sections: Any) -> tuple[float, str, str]:
    """Returns the total seconds of `train` and `forecast`, and a summary of each."""
    training = run_annctl("train", write_config(data=data, **sections), "--out", "run")
    forecasting = run_annctl("forecast", "--run", "run", "--output", "annctl.csv")
    return training.seconds + forecasting.seconds, f"train {training}", f"forecast {forecasting}"


def _evaluate_competitions(suite: Suite, tables: Path, with_nhits: bool) -> None:
    baseline_results, ratios = json.loads((tables / "peers.json").read_text()), []
    for name, (directory, spec) in suite.items():
        keys = {key: spec[key] for key in ("target", "time", "group", "horizon")}
        seconds, *summaries = train_and_forecast({"train": directory / "train.csv.gz", **keys})
        rows = score_forecasts("annctl.csv", directory, spec)
        mase, interval_coverage = rows["scaled_error"].mean(), compute_coverage(rows, spec)
        ratios.append(
            mase / min(baseline_results[baseline][name]["error"] for baseline in _BASELINES)
        )
        print_row(
            name,
            f"MASE {mase:.3f}",
            f"{ratios[-1]:.3f}x best",
            f"{interval_coverage:.1%}",
            *summaries,
        )
        if with_nhits:
            baseline_measurement = run_nhits(directory, spec)
            error = score_forecasts("nhits.csv", directory, spec)["scaled_error"].mean()
            print_row(
                "  NHITS",
                f"MASE {error:.3f}",
                baseline_measurement,
                f"{baseline_measurement.seconds / seconds:.1f}x as long",
            )
    if ratios:
        print_row("geometric mean", f"{compute_geometric_mean(ratios):.3f}x the best baseline")


def run_nhits(directory: Path, spec: dict[str, Any]) -> Measurement:
    """Runs the NHITS baseline, which writes nhits.csv."""
    return run_baseline("nhits", directory, spec["horizon"], spec["frequency"], python=PEERS_PYTHON)


def compute_coverage(rows: pd.DataFrame, spec: dict[str, Any]) -> float:
    """Returns the fraction of actual values inside their prediction interval."""
    return rows[spec["target"]].between(rows["prediction_lower"], rows["prediction_upper"]).mean()


def score_forecasts(forecast_path: str, directory: Path, spec: dict[str, Any]) -> pd.DataFrame:
    """Joins forecasts with actual values and adds `scaled_error`, whose mean is the MASE.

    The metric is computed here so that it does not depend on annctl's evaluation code.
    """
    group_column, time_column, target_column = spec["group"], spec["time"], spec["target"]
    files = (directory / "train.csv.gz", directory / "test.csv.gz", forecast_path)
    history, actual, predicted = (pd.read_csv(file, parse_dates=[time_column]) for file in files)
    seasonal_differences = history.groupby(group_column)[target_column].diff(spec["season"]).abs()
    rows = actual.merge(predicted, on=[group_column, time_column], validate="one_to_one")
    assert len(rows) == len(actual) == len(predicted)
    scale = rows[group_column].map(seasonal_differences.groupby(history[group_column]).mean())
    scale = scale.where(scale > 0)  # MASE is undefined for an exactly periodic series.
    return rows.assign(scaled_error=(rows["prediction"] - rows[target_column]).abs() / scale)


def _compare_with_covariate(
    name: str, table: pd.DataFrame, covariate: str, horizon: int, season: int, test_step_count: int
) -> None:
    is_test = table["time"].isin(table["time"].unique()[-test_step_count:])
    table[~is_test].to_parquet("train.parquet")
    table[is_test].to_parquet("test.parquet")
    data = {"train": "train.parquet", "test": "test.parquet", "target": "value", "time": "time"}
    data |= {"group": "series"} if "series" in table else {}
    config = write_config(data=data | {"horizon": horizon, "known": [covariate]})
    measurement = run_annctl("train", config, "--out", "run", "--json")
    metrics = measurement.result["metrics"]
    print_row(name, f"annctl MASE {metrics['mase']:.3f}", f"{metrics['coverage']:.1%}", measurement)
    arguments = ("train.parquet", "test.parquet", horizon, season, covariate)
    baseline_measurement = run_baseline("lightgbm_lags", *arguments, python=PEERS_PYTHON)
    print_row(
        name, f"LightGBM MASE {baseline_measurement.result['mase']:.3f}", baseline_measurement
    )
