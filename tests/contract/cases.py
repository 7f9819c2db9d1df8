"""Adapters that give the contract suite one way to call a tabular model and a forecast.

For both, `rows` are unseen labeled rows, and each gets exactly one prediction. A forecast's rows
are the next `HORIZON` steps of each series, and their columns are future covariates.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import predict_with_saved_model, run_cli

import annctl

SERIES_COUNT, HORIZON = 20, 5
KEY_COLUMNS = ["series", "time"]


def add_series_keys(rows, first_time=0):
    """Arranges `rows` as `SERIES_COUNT` consecutive series of equal length."""
    series, step = np.divmod(np.arange(len(rows)), len(rows) // SERIES_COUNT)
    return rows.assign(series=[f"s{index:02}" for index in series], time=first_time + step)


@dataclass(frozen=True)
class TabularCase:
    model: annctl.Model
    training_rows: pd.DataFrame
    rows: pd.DataFrame
    features: list[str]

    sample_size = 1  # Rows whose predictions may depend on each other.
    key_columns = ()
    file_arguments = ("predict", "--input")

    def get_expected_kinds(self):
        return {kind: kind for kind in self.features}

    def predict(self, rows):
        return self.model.predict(rows)

    def make_extreme_rows(self):
        return self.rows[:3].assign(number=[np.nan, 1e9, -1e9], category=["", "never seen", "?"])

    def make_unscorable(self, rows, mask):
        return rows.assign(weight=rows["weight"].mask(mask, 0))

    def predict_file(self, path):
        command, option = self.file_arguments
        run_cli(command, "--run", self.model.path, option, path, "--output", "predictions.parquet")
        return pd.read_parquet("predictions.parquet")

    def predict_with_saved_model(self):
        return predict_with_saved_model(self.model, **self.encode_features(self.rows))

    def encode_features(self, rows):
        """Converts each feature to the values that the SavedModel takes."""
        values = {name: rows[name].tolist() for name in self.features}
        inputs = json.loads((self.model.path / "signature.json").read_text())["inputs"]
        if inputs["date"]["dtype"] == "float64":
            values["date"] = [pd.Timestamp(date).timestamp() for date in values["date"]]
        else:
            values["date"] = [date.isoformat() for date in values["date"]]
        if "image" in values:
            values["image"] = [Path(path).read_bytes() for path in values["image"]]
        return values


class ForecastCase(TabularCase):
    sample_size = HORIZON
    key_columns = tuple(KEY_COLUMNS)
    file_arguments = ("forecast", "--future")

    def get_expected_kinds(self):
        return super().get_expected_kinds() | {"forecast": "number"}

    def predict(self, rows):
        """Forecasts only the series in `rows`, and returns the steps in the order of `rows`."""
        history = pd.concat([self.training_rows, self._make_extreme_history()])
        forecasts = self.model.forecast(history[history["series"].isin(rows["series"])], rows)
        return rows[KEY_COLUMNS].merge(forecasts, validate="one_to_one")

    def make_extreme_rows(self):
        numbers, categories = [0, 1e9, -1e9, 0, 0], ["never seen"] * HORIZON
        return self.rows[:HORIZON].assign(series="extreme", number=numbers, category=categories)

    def make_unscorable(self, rows, mask):
        return rows.assign(forecast=rows["forecast"].mask(mask))

    def predict_with_saved_model(self):
        window = json.loads((self.model.path / "run.json").read_text())["forecast"]["window"]
        history = self.training_rows.groupby("series").tail(window)
        steps = pd.concat([history, self.rows]).sort_values(KEY_COLUMNS)
        windows = {
            name: np.array(values, object).reshape(SERIES_COUNT, -1)
            for name, values in self.encode_features(steps).items()
        }
        windows["forecast"] = history["forecast"].to_numpy().reshape(SERIES_COUNT, -1)
        return {
            name: values.ravel()
            for name, values in predict_with_saved_model(self.model, **windows).items()
        }

    def _make_extreme_history(self):
        history = self.training_rows[self.training_rows["series"] == "s00"]
        return history.assign(series="extreme", number=np.nan, forecast=history["forecast"] * 1e9)
