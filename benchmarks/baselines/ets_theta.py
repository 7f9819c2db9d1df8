"""statsforecast's AutoETS and AutoTheta: `DIRECTORY HORIZON SEASON FREQUENCY`.

Writes the forecasts to ets.csv and theta.csv, and their mean to ets_and_theta.csv.
"""

import sys

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import AutoETS, AutoTheta


def write_forecasts(directory: str, horizon: str, season: str, frequency: str) -> None:
    """Fits one model per series, using all cores."""
    history = pd.read_csv(f"{directory}/train.csv.gz", parse_dates=["date"])
    models = [AutoETS(int(season), alias="ets"), AutoTheta(int(season), alias="theta")]
    column_names = {"id_col": "series", "time_col": "date", "target_col": "value"}
    forecasts = StatsForecast(models, frequency, n_jobs=-1).forecast(
        int(horizon), history, **column_names
    )
    forecasts["ets_and_theta"] = (forecasts.ets + forecasts.theta) / 2
    for name in ("ets", "theta", "ets_and_theta"):
        forecasts[["series", "date"]].assign(prediction=forecasts[name]).to_csv(
            f"{name}.csv", index=False
        )


if __name__ == "__main__":  # statsforecast's worker processes import this module.
    write_forecasts(*sys.argv[1:])
