"""Compares `train --init-from` with a full retraining, after a table has grown by 10%."""

import json

from benchmarks.data import synthetic
from benchmarks.measurement import BenchmarkOptions, print_row, run_annctl, write_config

_ROW_COUNT, _NEW_ROW_COUNT, _TEST_ROW_COUNT = 125_000, 12_500, 100_000


def run_benchmark(options: BenchmarkOptions) -> None:
    """Trains the default model three times, and scores each on rows that none has seen."""
    rows = synthetic.make_table(_ROW_COUNT + _NEW_ROW_COUNT)
    rows[:_ROW_COUNT].to_csv("earlier.csv", index=False)
    rows.to_csv("grown.csv", index=False)
    synthetic.make_table(_TEST_ROW_COUNT, seed=1).to_csv("test.csv", index=False)
    config = write_config(data={"target": "y"}, baselines=False)
    arguments_by_run = {
        "parent": ["--data", "earlier.csv"],
        "full": ["--data", "grown.csv"],
        "warm": ["--data", "grown.csv", "--init-from", "parent"],
    }
    results = {}
    print_row("run", "log loss", "training seconds", "command seconds")
    for name, arguments in arguments_by_run.items():
        training = run_annctl("train", config, *arguments, "--out", name, "--json")
        evaluation = run_annctl("evaluate", "--run", name, "--data", "test.csv", "--json")
        results[name] = (
            json.loads(evaluation.stdout)["metrics"]["log_loss"],
            json.loads(training.stdout)["training_seconds"],
            training.seconds,
        )
        print_row(name, *results[name])
    pairs = zip(results["warm"], results["full"], strict=True)
    print_row("warm / full", *(warm / full for warm, full in pairs))
