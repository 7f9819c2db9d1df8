"""Scaling of time and memory. `--shapes` selects "streaming", "rows" or "columns"."""

from pathlib import Path

import pandas as pd

from benchmarks.data.synthetic import MLP_LAYERS, write_table
from benchmarks.measurement import (
    ROOT,
    BenchmarkOptions,
    build_annctl_command,
    measure_command,
    print_row,
    run_annctl,
    write_config,
)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Runs each selected case."""
    cases = {
        "streaming": _measure_streaming,
        "rows": _measure_row_scaling,
        "columns": _measure_column_scaling,
    }
    for measure in options.filter_selected(cases).values():
        measure()


def _measure_streaming() -> None:
    network = {
        "model": {"layers": [*MLP_LAYERS, "Dense"]},
        "fit": {"epochs": 2, "batch_size": 512},
        "baselines": False,
    }
    data = {"train": write_table("t.csv", 20_000_000), "target": "y"}
    config = write_config(data=data, **network)
    for mode, command_prefix in (
        ("streamed", []),
        ("held in memory", ["env", "ANNCTL_IN_MEMORY_MB=100000"]),
    ):
        measurement = measure_command(
            [*command_prefix, *build_annctl_command("train", config, "--json")]
        )
        accuracy = measurement.result["metrics"]["accuracy"]
        print_row(f"train, 20,000,000 rows {mode}", measurement, f"accuracy {accuracy:.4f}")


def _measure_row_scaling() -> None:
    run_annctl("train", ROOT / "configs/people.yaml")
    people = pd.read_csv(ROOT / "datasets/people/train.csv")
    csv_text = people.sample(1_000_000, replace=True, random_state=0).to_csv(index=False)
    header, rows = csv_text.split("\n", 1)
    for millions in (1, 10):
        Path("t.csv").write_text(f"{header}\n{rows * millions}")
        command = build_annctl_command("predict", "--input", "t.csv", "--output", "o.csv")
        print_row(f"predict, {millions}M rows of the people example", measure_command(command))


def _measure_column_scaling() -> None:
    for column_count in (2000, 5000, 20_000):
        data = {"train": write_table("t.csv", 1000, numeric_count=column_count - 5), "target": "y"}
        config = write_config(data=data, fit={"epochs": 1})
        print_row(
            f"one epoch on 1,000 rows of {column_count:,} columns", run_annctl("train", config)
        )
