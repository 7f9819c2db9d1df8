"""LightGBM on lags, calendar features and future covariates.

Arguments: TRAIN TEST HORIZON SEASON [COVARIATE...]

One model predicts every step from features available at the forecast origin. The test period is
forecast one horizon at a time, as annctl does for `data.test`.
"""

import json
import sys
import time
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

train_file, test_file = sys.argv[1:3]
horizon, season, covariate_names = int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:]
train, test = pd.read_parquet(train_file), pd.read_parquet(test_file)
start_time = time.perf_counter()
table = pd.concat([train, test])
if "series" not in table:
    table["series"] = 0
values = table.pivot(index="series", columns="time", values="value")
times, values = values.columns, values.to_numpy(float)
covariates = [
    table.pivot(index="series", columns="time", values=name).to_numpy() for name in covariate_names
]
train_step_count = train["time"].nunique()
cumulative_sums = np.cumsum(values, axis=1)


def build_examples(
    series: np.ndarray, origin: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Returns the features, the target and the recent level by which both are scaled."""
    target_index = origin + step
    totals = cumulative_sums[series, origin]
    level = (totals - cumulative_sums[series, origin - 4 * season]) / (4 * season) + 1e-9
    last_season = (totals - cumulative_sums[series, origin - season]) / season
    same_phase = target_index - season * np.ceil(step / season).astype(int)
    lags = [origin - offset for offset in range(3)]
    lags += [same_phase - season * offset for offset in range(7)]
    features = [values[series, lag] / level for lag in lags] + [last_season / level, level, step]
    features += [field[target_index] for field in (times.hour, times.dayofweek, times.dayofyear)]
    for covariate in covariates:
        features += [
            covariate[series, lag]
            for lag in (target_index, target_index - 1, target_index - 2, origin, same_phase)
        ]
    return np.column_stack(features), values[series, target_index] / level, level


def sample_examples(example_count: int, start: int, end: int) -> tuple[Any, Any]:
    """Samples features and targets with forecast origins in [`start`, `end`)."""
    origins = rng.integers(start, end, example_count)
    steps = rng.integers(1, horizon + 1, example_count)
    features, target, _ = build_examples(
        rng.integers(len(values), size=example_count), origins, steps
    )
    return features, target


rng, split_index = np.random.default_rng(0), int(0.9 * train_step_count) - horizon
model = lightgbm.LGBMRegressor(objective="l1", n_estimators=2000, learning_rate=0.05, verbose=-1)
early_stopping = lightgbm.early_stopping(50, verbose=False)
eval_set = [sample_examples(10_000, split_index + horizon, train_step_count - horizon)]
model.fit(
    *sample_examples(100_000, 8 * season, split_index),
    eval_set=eval_set,
    callbacks=[early_stopping],
)
model.set_params(n_estimators=model.best_iteration_)
model.fit(*sample_examples(100_000, 8 * season, train_step_count - horizon))

series, test_offset = np.divmod(np.arange(len(test)), len(times) - train_step_count)
x, y_true, level = build_examples(
    series, train_step_count - 1 + test_offset // horizon * horizon, test_offset % horizon + 1
)
errors = np.abs(model.predict(x) - y_true) * level
naive_errors = np.abs(
    values[:, season:train_step_count] - values[:, : train_step_count - season]
).mean(axis=1)
mase = np.mean(errors / naive_errors[series])
print(json.dumps({"mase": mase, "seconds": time.perf_counter() - start_time}))
