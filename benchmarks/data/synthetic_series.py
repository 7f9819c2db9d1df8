"""Synthetic time series of types that the forecasting competitions lack.

The last rows of each series are its test period.
"""

import numpy as np
import pandas as pd


def _sample_autocorrelated_noise(
    rng: np.random.Generator, step_count: int, autocorrelation: float
) -> np.ndarray:
    """Returns exponentially smoothed Gaussian noise with unit standard deviation."""
    shocks = pd.Series(rng.normal(size=step_count))
    smooth = shocks.ewm(alpha=1 - autocorrelation).mean().to_numpy()
    return smooth / smooth[step_count // 10 :].std()


def make_hourly_load(seed: int, day_count: int = 800) -> pd.DataFrame:
    """Returns an hourly load driven by the working week, heating and afternoon cooling."""
    rng = np.random.default_rng(seed)
    time = pd.date_range("2021-01-01", periods=24 * day_count, freq="h")
    hour, annual_phase = time.hour.to_numpy(), 2 * np.pi * time.dayofyear.to_numpy() / 365
    daytime = np.exp(-(((hour - 14) / 5) ** 2))
    temperature = (
        12
        - 10 * np.cos(annual_phase)
        + 6 * daytime
        + 4 * _sample_autocorrelated_noise(rng, len(time), 0.985)
    )
    smoothed_temperature = pd.Series(temperature).ewm(alpha=0.5).mean().to_numpy()
    weather_load = 9 * np.maximum(14 - smoothed_temperature, 0) + 18 * np.maximum(
        smoothed_temperature - 21, 0
    ) * (0.5 + daytime)
    activity_load = np.where(time.dayofweek < 5, 220, 90) * daytime + 60 * np.exp(
        -(((hour - 19) / 2) ** 2)
    )
    level = np.linspace(1, 1.1, len(time)) + 0.02 * _sample_autocorrelated_noise(
        rng, len(time), 0.995
    )
    value = (500 + activity_load + weather_load) * level + rng.normal(0, 10, len(time))
    return pd.DataFrame({"time": time, "temperature": temperature.round(1), "value": value})


def make_promotion_sales(seed: int, series_count: int = 60, day_count: int = 500) -> pd.DataFrame:
    """Returns daily sales with a per-product scale and promotion uplift."""
    rng, products = np.random.default_rng(seed), []
    time = pd.date_range("2022-01-01", periods=day_count)
    for product in range(series_count):
        promotion = np.repeat(rng.random(day_count) < 0.15, 3)[:day_count].astype(int)
        weekly_profile = np.exp(rng.normal(0, 0.1, 7) + np.array([0, 0, 0, 0, 0.2, 0.4, -0.3]))
        level = np.exp(
            rng.normal(4, 1.3) + 0.2 * _sample_autocorrelated_noise(rng, day_count, 0.98)
        )
        rate = level * weekly_profile[time.dayofweek] * (1 + rng.uniform(0.2, 1.2) * promotion)
        sales = rng.poisson(rate * rng.lognormal(0, 0.08, day_count))
        columns = {"series": product, "time": time, "promotion": promotion, "value": sales}
        products.append(pd.DataFrame(columns))
    return pd.concat(products, ignore_index=True)


def make_intermittent_demand(
    seed: int, series_count: int = 500, week_count: int = 90
) -> pd.DataFrame:
    """Returns weekly demand in which most values are zero."""
    rng = np.random.default_rng(seed)
    demand_probability = rng.uniform(0.05, 0.5, (series_count, 1))
    size = rng.lognormal(1, 1, (series_count, 1))
    demand = (rng.random((series_count, week_count)) < demand_probability) * (
        1 + rng.poisson(size, (series_count, week_count))
    )
    return _to_long_format(demand, pd.date_range("2022-01-03", periods=week_count, freq="W-MON"))


def make_monthly_series(seed: int, series_count: int, month_count: int = 30) -> pd.DataFrame:
    """Returns short monthly series with a per-series scale, trend and seasonal amplitude."""
    rng, month = np.random.default_rng(seed), np.arange(month_count)
    size, trend, strength = (rng.normal(size=(series_count, 1)) for _ in range(3))
    season = (0.2 + 0.05 * strength) * np.sin(2 * np.pi * month / 12)
    log_values = (
        5 + size + 0.01 * trend * month + season + rng.normal(0, 0.08, (series_count, month_count))
    )
    return _to_long_format(
        np.exp(log_values).round(2), pd.date_range("2021-01-01", periods=month_count, freq="MS")
    )


def _to_long_format(values: np.ndarray, time: pd.DatetimeIndex) -> pd.DataFrame:
    series_ids = np.repeat(np.arange(len(values)), len(time))
    columns = {"series": series_ids, "time": np.tile(time, len(values)), "value": values.ravel()}
    return pd.DataFrame(columns)
