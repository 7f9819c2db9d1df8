"""LightGBM regression: `DIRECTORY TARGET`, or `DIRECTORY TARGET EXPOSURE` for Poisson counts.

Without an exposure, conformalized quantile regression (Romano et al., 2019) gives a 90% interval.
20% of the training rows are held out for both calibration and early stopping.
"""

import json
import sys
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics, model_selection

directory, target, *exposure = sys.argv[1:]
train, test = (pd.read_csv(f"{directory}/{split}.csv.gz") for split in ("train", "test"))
for column in train.select_dtypes(exclude="number"):
    dtype = pd.CategoricalDtype(train[column].dropna().unique())
    train[column], test[column] = train[column].astype(dtype), test[column].astype(dtype)
training, validation = model_selection.train_test_split(train, test_size=0.2, random_state=0)
features = [column for column in train if column not in (target, *exposure)]


def build_dataset(rows: pd.DataFrame) -> lightgbm.Dataset:
    """Returns a dataset of rates weighted by exposure, which is equivalent to a log offset."""
    weight = rows[exposure[0]] if exposure else pd.Series(1.0, rows.index)
    return lightgbm.Dataset(rows[features], rows[target] / weight, weight=weight)


def train_booster(**objective: Any) -> lightgbm.Booster:
    """Trains a booster with early stopping on the validation rows."""
    params = {"learning_rate": 0.05, "verbose": -1, **objective}
    early_stopping = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(
        params,
        build_dataset(training),
        1000,
        [build_dataset(validation)],
        callbacks=[early_stopping],
    )


if exposure:
    counts = train_booster(objective="poisson").predict(test[features]) * test[exposure[0]]
    print(json.dumps({"deviance": metrics.mean_poisson_deviance(test[target], counts)}))
    sys.exit()

lower_model, upper_model = (
    train_booster(objective="quantile", alpha=quantile) for quantile in (0.05, 0.95)
)
conformity_scores = np.maximum(
    lower_model.predict(validation[features]) - validation[target],
    validation[target] - upper_model.predict(validation[features]),
)
margin = np.quantile(conformity_scores, 0.9 * (1 + 1 / len(validation)), method="higher")
lower = lower_model.predict(test[features]) - margin
upper = upper_model.predict(test[features]) + margin
miss_distance = np.maximum(lower - test[target], 0) + np.maximum(test[target] - upper, 0)
print(json.dumps({"interval_score": float(np.mean(upper - lower + 20 * miss_distance))}))
