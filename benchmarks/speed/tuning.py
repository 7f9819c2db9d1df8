"""Hyperparameter search throughput, in trials per minute."""

from benchmarks.data.synthetic import write_table
from benchmarks.measurement import (
    BenchmarkOptions,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)

_TRIAL_COUNT, _EPOCHS = 16, 20


def run_benchmark(options: BenchmarkOptions) -> None:
    """Times `annctl tune` against Optuna with a tuned Keras `fit`."""
    hidden_layer = {"Dense": {"units": {"range": [8, 128], "log": True}, "activation": "relu"}}
    config = write_config(
        data={"train": write_table("t.csv", 5000), "target": "y"},
        model={"layers": [hidden_layer, {"Dense": {"units": 1, "activation": "sigmoid"}}]},
        compile={"optimizer": {"Adam": {"learning_rate": {"range": [1e-4, 0.1], "log": True}}}},
        fit={"epochs": _EPOCHS},
    )
    tuning = run_annctl("tune", config, "--trials", _TRIAL_COUNT, "--json")
    baseline = run_baseline("optuna_fit", "t.csv", _TRIAL_COUNT, _EPOCHS)
    for name, measurement, best_value in (
        ("annctl tune", tuning, tuning.result["best"]["value"]),
        ("Optuna with Keras fit", baseline, baseline.result),
    ):
        print_row(
            name,
            measurement,
            f"{60 * _TRIAL_COUNT / measurement.seconds:.0f} trials a minute",
            best_value,
        )
