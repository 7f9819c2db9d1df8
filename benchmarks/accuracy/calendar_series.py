"""Daily and hourly series with real dates: MASE, pinball loss and coverage by kind of series.

`--tables` is the directory of datasets, whose peers.json has the MASE of Chronos-2, ETS and Theta.
`--shapes` selects dataset names. With "chronos" among them, Chronos-2 is run and scored too.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy.forecasts import compute_coverage, score_forecasts, train_and_forecast
from benchmarks.accuracy.tables import compute_geometric_mean
from benchmarks.measurement import CHRONOS_PYTHON, BenchmarkOptions, print_row, run_baseline

_BASELINES = ("chronos_2", "ets", "theta")
_COLUMNS = {"target": "value", "time": "date", "group": "series"}
_QUANTILE_LEVEL = 0.9
_SPARSE_ZERO_FRACTION = 0.75


def run_benchmark(options: BenchmarkOptions) -> None:
    """Prints the measures of each dataset, and the mean MASE ratio of those that are not sparse."""
    ratios = []
    for name, (directory, spec) in options.filter_selected(options.load_suite()).items():
        spec = spec | _COLUMNS
        history = pd.read_csv(directory / "train.csv.gz")
        data = _COLUMNS | {"train": directory / "train.csv.gz", "horizon": spec["horizon"]}
        seconds, *_ = train_and_forecast(data, decision={"quantiles": [_QUANTILE_LEVEL]})
        mase = _print_measures(name, "annctl.csv", directory, spec, history)
        peers = json.loads((directory.parent / "peers.json").read_text())
        ratio = mase / min(peers[baseline][name]["error"] for baseline in _BASELINES)
        print_row("", f"{ratio:.3f}x the best stored peer", f"{seconds:.1f} s")
        if not _is_sparse(history):
            ratios.append(ratio)
        if "chronos" in options.shapes:
            run_baseline("chronos_2", directory, spec["horizon"], python=CHRONOS_PYTHON)
            _print_measures("  Chronos-2", "chronos_2.csv", directory, spec, history)
    if ratios:
        print_row("not sparse", f"{compute_geometric_mean(ratios):.3f}x the best stored peer")


def _is_sparse(history: pd.DataFrame) -> bool:
    return (history["value"] == 0).mean() >= _SPARSE_ZERO_FRACTION


def _print_measures(
    label: str, forecast_path: str, directory: Path, spec: dict[str, Any], history: pd.DataFrame
) -> float:
    """Prints the measures of one forecast file, and returns its MASE."""
    rows = score_forecasts(forecast_path, directory, spec)
    values = history.groupby("series")["value"]
    volumes = values.mean()
    busiest_rows = rows[rows["series"].map(volumes) >= volumes.quantile(0.9)]
    mase = rows["scaled_error"].mean()
    cells = [
        f"MASE {mase:.3f}",
        f"coverage {compute_coverage(rows, spec):.1%}",
        f"on the busiest tenth {compute_coverage(busiest_rows, spec):.1%}",
    ]
    if _is_sparse(history):
        quantile_column = f"quantile_{_QUANTILE_LEVEL}"
        percentiles = rows["series"].map(values.quantile(_QUANTILE_LEVEL))
        loss, baseline_loss = (
            _compute_pinball_loss(rows["value"] - quantiles)
            for quantiles in (rows[quantile_column], percentiles)
        )
        is_below = busiest_rows["value"] <= busiest_rows[quantile_column]
        cells += [
            f"pinball loss {loss / baseline_loss:.3f}x each series' percentile",
            f"{quantile_column} covers {is_below.mean():.1%} of the busiest tenth",
            f"total {rows['prediction'].sum() / rows['value'].sum():.2f}x the actual one",
        ]
    print_row(label, *cells)
    return mase


def _compute_pinball_loss(errors: pd.Series) -> float:
    return np.maximum(_QUANTILE_LEVEL * errors, (_QUANTILE_LEVEL - 1) * errors).mean()
