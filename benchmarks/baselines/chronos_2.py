"""The pretrained Chronos-2, without training: `DIRECTORY HORIZON`.

Reads the last 2,048 steps of each series. Writes the forecasts to chronos_2.csv, with annctl's
column names.
"""

import sys

import pandas as pd
from chronos import Chronos2Pipeline

directory, horizon = sys.argv[1], int(sys.argv[2])
history = pd.read_csv(f"{directory}/train.csv.gz", parse_dates=["date"])
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
forecasts = pipeline.predict_df(
    history,
    id_column="series",
    timestamp_column="date",
    target="value",
    prediction_length=horizon,
    quantile_levels=[0.05, 0.9, 0.95],
    context_length=2048,
)
column_names = {
    "predictions": "prediction",
    "0.05": "prediction_lower",
    "0.95": "prediction_upper",
    "0.9": "quantile_0.9",
}
forecasts.rename(columns=column_names).to_csv("chronos_2.csv", index=False)
