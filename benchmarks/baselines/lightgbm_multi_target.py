"""LightGBM with sample weights: a classifier for `y` and a regressor for `y2`."""

import lightgbm
import pandas as pd

from benchmarks.baselines.lightgbm_regression import predict, train_booster

__all__ = ["fit", "predict"]


def fit(frame: pd.DataFrame) -> dict[str, lightgbm.Booster]:
    """Returns one booster per output column."""
    is_positive = frame.y == "class1"
    return {
        "y_probability_class1": train_booster(frame, is_positive, frame.weight, objective="binary"),
        "y2_prediction": train_booster(frame, frame.y2, frame.weight, objective="l2"),
    }
