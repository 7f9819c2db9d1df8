"""neuralforecast's NHITS: `DIRECTORY HORIZON FREQUENCY`.

Uses an input window of two horizons and a robust scaler. Writes the forecasts to nhits.csv.
"""

import sys

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import NHITS

directory, horizon, frequency = sys.argv[1], int(sys.argv[2]), sys.argv[3]
column_names = {"series": "unique_id", "date": "ds", "value": "y"}
history = pd.read_csv(f"{directory}/train.csv.gz", parse_dates=["date"]).rename(
    columns=column_names
)
model = NHITS(
    h=horizon,
    input_size=2 * horizon,
    scaler_type="robust",
    start_padding_enabled=True,
    enable_progress_bar=False,
    logger=False,
)
forecaster = NeuralForecast([model], freq=frequency)
forecaster.fit(history)
output_names = {library_name: name for name, library_name in column_names.items()} | {
    "NHITS": "prediction"
}
forecaster.predict().rename(columns=output_names).to_csv("nhits.csv", index=False)
