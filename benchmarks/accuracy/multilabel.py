"""Compares the minimal config with a TF-IDF baseline on real multi-label text datasets.

`--tables` is a directory with suite.json and NAME/{train,test}.csv.gz, with a `text` column and a
label column.
"""

import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.measurement import (
    BenchmarkOptions,
    print_row,
    run_annctl,
    run_baseline,
    write_config,
)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Prints the error, time and memory for each seed and for the baseline."""
    for name, (directory, spec) in options.load_suite().items():
        if spec["task"] != "multilabel":
            continue
        for split in ("train", "test"):
            rows = pd.read_csv(directory / f"{split}.csv.gz").rename(columns={spec["target"]: "y"})
            rows.to_csv(f"{split}.csv", index=False)
        data = {"train": "train.csv", "test": "test.csv", "target": "y"}
        for seed in range(options.seed_count):
            measurement = run_annctl("train", write_config(data=data, seed=seed), "--json")
            print_row(
                f"{name}, seed {seed}", 1 - measurement.result["metrics"]["pr_auc"], measurement
            )
        baseline = run_baseline("runner", "tfidf_multilabel", "train", "train.csv")
        run_baseline("runner", "tfidf_multilabel", "predict", "test.csv", "out.csv")
        print_row(f"{name}, TF-IDF", compute_multilabel_error(pd.read_csv("out.csv")), baseline)


def compute_multilabel_error(rows: pd.DataFrame) -> float:
    """Returns 1 - macro average precision of the probability columns for the labels in `y`."""
    y_true = rows.y.str.get_dummies("|")
    return 1 - average_precision_score(y_true, rows["probability_" + y_true.columns])
