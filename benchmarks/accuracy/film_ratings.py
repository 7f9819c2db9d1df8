"""Test RMSE on MovieLens ratings: configs/matrix_factorization.yaml against a bias-only model.

`--data` may name a directory that already has the files of data/public_ratings.py.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import annctl
from benchmarks.measurement import ROOT, BenchmarkOptions, print_row, write_public_data

_ID_COLUMNS = ["user", "film"]


def run_benchmark(options: BenchmarkOptions) -> None:
    """Trains both models on the training file, and scores their predictions for the test file."""
    if not options.data:
        write_public_data("public_ratings")
    train_path, test_path = ((options.data or Path()) / name for name in ("train.csv", "test.csv"))
    train, test = pd.read_csv(train_path), pd.read_csv(test_path)
    bias_model = GridSearchCV(
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()),
        {"ridge__alpha": [1, 2, 4, 8, 16]},
    ).fit(train[_ID_COLUMNS], train.rating)
    predictions = {
        "mean": np.full(len(test), train.rating.mean()),
        "user and film biases": bias_model.predict(test[_ID_COLUMNS]).clip(0.5, 5),
    }
    for seed in range(options.seed_count):
        overrides = [f"data.train={train_path}", f"data.test={test_path}", f"seed={seed}"]
        config_path = ROOT / "configs/matrix_factorization.yaml"
        model = annctl.train(config_path, overrides=[*overrides, "baselines=false"])
        predictions[f"matrix factorization, seed {seed}"] = model.predict(test).prediction
    for name, values in predictions.items():
        print_row(name, float(root_mean_squared_error(test.rating, values)))
