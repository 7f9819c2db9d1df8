"""LightGBM 6-step point forecasts from 12 monthly lags, for series of equal length."""

import lightgbm
import numpy as np
import pandas as pd

_LAG_COUNT, _HORIZON = 12, 6


def fit(frame: pd.DataFrame) -> lightgbm.Booster:
    """Trains one model for all steps, on every complete sliding window."""
    values = frame.pivot(index="series", columns="time", values="value").to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view(values, _LAG_COUNT + _HORIZON, axis=1)
    windows = windows.reshape(-1, _LAG_COUNT + _HORIZON)
    features, level = _build_features(windows[:, :_LAG_COUNT])
    dataset = lightgbm.Dataset(features, windows[:, _LAG_COUNT:].ravel() / level)
    return lightgbm.train({"objective": "l1", "verbose": -1}, dataset, 200)


def predict(model: lightgbm.Booster, frame: pd.DataFrame) -> pd.DataFrame:
    """Returns one row per series and step."""
    wide = frame.pivot(index="series", columns="time", values="value")
    features, level = _build_features(wide.to_numpy()[:, -_LAG_COUNT:])
    steps = {"series": wide.index.repeat(_HORIZON), "step": features[:, 0].astype(int) + 1}
    return pd.DataFrame(steps | {"prediction": model.predict(features) * level})


def _build_features(history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features (step, seasonal lag, all lags) and the level that scales them."""
    lags, step = history.repeat(_HORIZON, axis=0), np.tile(np.arange(_HORIZON), len(history))
    level = lags.mean(axis=1)
    lags /= level[:, None]
    return np.column_stack([step, history[:, :_HORIZON].ravel() / level, lags]), level
