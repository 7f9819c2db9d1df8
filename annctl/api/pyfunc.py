"""The loader that `mlflow.pyfunc.load_model` calls for a model that annctl exported."""

from pathlib import Path
from typing import Any

import pandas as pd

from annctl.api.model import Model
from annctl.runs.run import Run


class PyfuncModel:
    """Adapts a `Model` to MLflow's pyfunc interface."""

    def __init__(self, run: Run) -> None:
        self._model = Model(run)
        self._model.preload()
        self._is_forecast = run.is_forecast

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Returns the columns that `annctl predict` adds, or the rows of `annctl forecast`.

        A forecasting model takes its history, or a dict with "history", "future" or both.
        """
        if not self._is_forecast:
            return self._model.predict(model_input)
        if isinstance(model_input, dict) and model_input.keys() <= {"history", "future"}:
            return self._model.forecast(**model_input)
        return self._model.forecast(model_input)

    def get_raw_model(self) -> Model:
        """Returns the underlying `Model`, which can also explain and evaluate."""
        return self._model


def _load_pyfunc(directory: str) -> PyfuncModel:
    return PyfuncModel(Run.open(Path(directory)))
