"""LightGBM regression on `y`: a mean model and two quantile models for a 90% interval."""

from typing import Any

import lightgbm
import pandas as pd

_OBJECTIVES: dict[str, dict[str, Any]] = {
    "prediction": {"objective": "l2"},
    "prediction_lower": {"objective": "quantile", "alpha": 0.05},
    "prediction_upper": {"objective": "quantile", "alpha": 0.95},
}


def select_features(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the numeric and categorical feature columns of a synthetic table."""
    columns = frame.filter(regex=r"^[nc]\d")
    return columns.astype({name: "category" for name in columns if name.startswith("c")})


def train_booster(
    frame: pd.DataFrame, target: pd.Series, weight: pd.Series | None = None, **objective: Any
) -> lightgbm.Booster:
    """Trains a booster with early stopping on the first 20% of the rows."""
    dataset = lightgbm.Dataset(select_features(frame), target, weight=weight)
    validation_row_count = len(frame) // 5
    training_set = dataset.subset(range(validation_row_count, len(frame)))
    validation_set = dataset.subset(range(validation_row_count))
    params = {"learning_rate": 0.05, "verbose": -1, **objective}
    early_stopping = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(params, training_set, 1000, [validation_set], callbacks=[early_stopping])


def fit(frame: pd.DataFrame) -> dict[str, lightgbm.Booster]:
    """Returns one booster per output column."""
    return {
        name: train_booster(frame, frame.y, **objective) for name, objective in _OBJECTIVES.items()
    }


def predict(models: dict[str, lightgbm.Booster], frame: pd.DataFrame) -> pd.DataFrame:
    """Returns one column of predictions per booster."""
    columns = select_features(frame)
    return pd.DataFrame(
        {name: model.predict(columns) for name, model in models.items()}, frame.index
    )
