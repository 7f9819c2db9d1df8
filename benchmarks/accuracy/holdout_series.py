"""Compares forecasts of the public series with ETS, Theta, their mean and, if installed, NHITS."""

from collections import defaultdict
from pathlib import Path

from benchmarks.accuracy.forecasts import (
    compute_coverage,
    run_nhits,
    score_forecasts,
    train_and_forecast,
)
from benchmarks.accuracy.tables import compute_geometric_mean
from benchmarks.measurement import (
    LIGHT_PYTHON,
    PEERS_PYTHON,
    BenchmarkOptions,
    print_row,
    read_suite,
    run_baseline,
    write_public_data,
)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Prints the errors and times per dataset, then annctl's mean error ratio to each baseline."""
    ratios = defaultdict(list)
    write_public_data("public_series")
    for name, (directory, spec) in options.filter_selected(read_suite(Path.cwd())).items():
        keys = {key: spec[key] for key in ("target", "time", "group", "horizon")}
        seconds, *_ = train_and_forecast({"train": directory / "train.csv.gz", **keys})
        rows = score_forecasts("annctl.csv", directory, spec)
        error, interval_coverage = rows.scaled_error.mean(), compute_coverage(rows, spec)
        print_row(
            name, f"MASE {error:.3f}", f"coverage {interval_coverage:.1%}", f"{seconds:.1f} s"
        )

        arguments = (directory, spec["horizon"], spec["season"], spec["frequency"])
        classical = run_baseline("ets_theta", *arguments, python=LIGHT_PYTHON)
        measurements = dict.fromkeys(("ets", "theta", "ets_and_theta"), classical)
        if PEERS_PYTHON.exists() and not options.quick:
            measurements["nhits"] = run_nhits(directory, spec)
        for baseline, measurement in measurements.items():
            baseline_error = score_forecasts(f"{baseline}.csv", directory, spec).scaled_error.mean()
            ratios[baseline].append(error / baseline_error)
            print_row(f"  {baseline}", f"MASE {baseline_error:.3f}", f"{measurement.seconds:.1f} s")
    print_row(
        "annctl",
        *(
            f"{compute_geometric_mean(values):.3f}x {baseline}"
            for baseline, values in ratios.items()
        ),
    )
