"""Compares the minimal config with CatBoost and LightGBM on the holdout public tables.

AutoGluon is included if it is installed.
"""

from pathlib import Path

import numpy as np

from benchmarks.accuracy.tabular_baselines import compare_with_baselines
from benchmarks.measurement import (
    AUTOGLUON_PYTHON,
    BenchmarkOptions,
    print_row,
    read_suite,
    write_public_data,
)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Prints the comparison, and each preset's worst error ratio."""
    write_public_data("public_tables")
    baselines = ["catboost", "lightgbm"]
    if AUTOGLUON_PYTHON.exists() and not options.quick:
        baselines.append("autogluon")
    errors = compare_with_baselines(options, read_suite(Path("holdout").resolve()), baselines)
    best_baseline_errors = np.minimum(errors["catboost"], errors["lightgbm"])
    for preset in options.presets:
        worst_ratio = np.max(errors[preset] / best_baseline_errors)
        print_row(f"{preset} at worst", f"{worst_ratio:.3f}x the better of CatBoost and LightGBM")
