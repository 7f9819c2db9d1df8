"""`fit.refit`: the error and the coverage on the period after the training rows, and the time.

It needs `--tables` with hotel_rates and storms. `--shapes` selects cases by name, such as 2017-04.
"""

from typing import Any, NamedTuple

import pandas as pd

from benchmarks.measurement import BenchmarkOptions, print_row, run_annctl, write_config


class _Case(NamedTuple):
    """A table whose rows before `start` are trained on, and those from then until `end` scored."""

    table: str
    target: str
    time: str
    start: Any
    end: Any


_CASES = [
    *(
        _Case("hotel_rates", "avg_price_per_room", "arrival_date", f"2017-0{n}", f"2017-0{n + 1}")
        for n in range(2, 9)
    ),
    *(_Case("storms", "pressure", "year", year, year + 3) for year in (1995, 2005, 2015)),
]
# "all rows" trains on as many rows as a refit, but has no evaluation and no later validation rows.
_OVERRIDES = {
    "no refit": ["fit.refit=false"],
    "refit": [],
    "all rows": ["data.test_split=0", "fit.validation_split=0"],
}


def run_benchmark(options: BenchmarkOptions) -> None:
    """Trains each case in three ways, and scores each saved model on the next period."""
    suite = options.load_suite()
    for case in _CASES:
        name = f"{case.table} {case.start}"
        if case.table not in suite or not options.is_selected(name):
            continue
        directory, _ = suite[case.table]
        rows = pd.concat(pd.read_csv(directory / f"{split}.csv.gz") for split in ("train", "test"))
        rows[rows[case.time] < case.start].to_csv("history.csv", index=False)
        rows[rows[case.time].between(case.start, case.end, "left")].to_csv("next.csv", index=False)
        config = write_config(
            data={"train": "history.csv", "target": case.target, "time": case.time}
        )
        errors, seconds = {}, {}
        for variant, overrides in _OVERRIDES.items():
            settings = [f"--set={override}" for override in overrides]
            seconds[variant] = run_annctl("train", config, "--out", "run", *settings).seconds
            evaluation = run_annctl("evaluate", "--run", "run", "--data", "next.csv", "--json")
            metrics = evaluation.result["metrics"]
            errors[variant] = metrics["mae"]
            print_row(
                f"{name}, {variant}",
                f"MAE {metrics['mae']:.4g}",
                f"coverage {metrics['coverage']:.3f}",
                f"interval score {metrics['interval_score']:.4g}",
                f"{seconds[variant]:.1f} s",
            )
        print_row(
            name,
            f"{errors['refit'] / errors['all rows']:.3f}x the MAE of all rows",
            f"{seconds['refit'] / seconds['no refit']:.2f}x the time of no refit",
        )
