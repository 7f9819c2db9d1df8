"""Compares the minimal config with CatBoost on a million synthetic rows."""

from pathlib import Path

from benchmarks.accuracy.tabular_baselines import compare_with_baselines
from benchmarks.data import synthetic
from benchmarks.measurement import BenchmarkOptions


def run_benchmark(options: BenchmarkOptions) -> None:
    """Writes the table and trains both models on it."""
    for seed, (split, row_count) in enumerate({"train": 1_000_000, "test": 100_000}.items()):
        compression = {"method": "gzip", "compresslevel": 1}
        synthetic.make_table(row_count, seed=seed).to_csv(
            f"{split}.csv.gz", index=False, compression=compression
        )
    compare_with_baselines(
        options, {"million": (Path.cwd(), {"target": "y", "task": "binary"})}, ["catboost"]
    )
