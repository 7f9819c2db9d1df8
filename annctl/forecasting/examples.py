"""Selects example forecasts, with their history and actual values, for a report to plot."""

import numpy as np

from annctl.evaluation.diagnostics.target_details import SeriesExample
from annctl.evaluation.target_metrics import TargetRows
from annctl.forecasting.predictor import ForecastPredictor
from annctl.inference.predictor import Predictor
from annctl.runs.run import Run

_TYPICAL_EXAMPLE_COUNT = 3
_WORST_EXAMPLE_COUNT = 3
# The plotted history is the longer of these two.
_HISTORY_HORIZON_COUNT = 4
_HISTORY_SEASON_COUNT = 3


def select_series_examples(run: Run, scored: TargetRows) -> list[SeriesExample]:
    """Returns the forecasts with the median and the largest MASE.

    With enough series, each example is from a different one.
    """
    forecaster, rows = ForecastPredictor(Predictor(run)), scored.predictions
    inputs, predictions, history = (
        forecaster.inputs,
        rows.predictions,
        forecaster.training_panel.observed,
    )
    names = (
        scored.scored_rows.slice_values[inputs.group]
        if inputs.group
        else np.full(len(rows), inputs.target)
    )
    names, series = np.unique(names, return_inverse=True)
    # Only the earliest origin is certain to have its whole history in the training data.
    first_origins = np.full(len(names), np.inf)
    np.minimum.at(first_origins, series, predictions["origin"])
    last_training_tick = history.ticks.max()
    is_eligible = predictions["origin"] == first_origins[series]
    if len(names) < _TYPICAL_EXAMPLE_COUNT + _WORST_EXAMPLE_COUNT:
        is_eligible |= predictions["origin"] <= last_training_tick
    pairs = np.column_stack([series, predictions["origin"]])[is_eligible]
    forecasts, forecast_by_row = np.unique(pairs, axis=0, return_inverse=True)
    scale = np.where(predictions["naive_error"] > 0, predictions["naive_error"], np.inf)
    errors = np.abs(rows.y_true - predictions["prediction"]) / scale
    mase = np.bincount(forecast_by_row, errors[is_eligible]) / np.bincount(forecast_by_row)
    order = np.argsort(mase, kind="stable")
    first_typical_rank = max(0, (len(order) - _TYPICAL_EXAMPLE_COUNT) // 2)
    kinds = dict.fromkeys(
        order[first_typical_rank : first_typical_rank + _TYPICAL_EXAMPLE_COUNT].tolist(), "typical"
    )
    kinds |= {
        index: "worst"
        for index in order[::-1][:_WORST_EXAMPLE_COUNT].tolist()
        if index not in kinds
    }
    history_length = max(
        _HISTORY_HORIZON_COUNT * inputs.horizon, _HISTORY_SEASON_COUNT * inputs.naive_lag
    )

    def build_example(index: int, kind: str) -> SeriesExample:
        name, origin = str(names[int(forecasts[index, 0])]), int(forecasts[index, 1])
        forecast_rows = rows[np.flatnonzero(is_eligible)[forecast_by_row == index]]
        forecast_rows = forecast_rows[np.argsort(forecast_rows.predictions["step"])]
        is_same_series = np.isin(history.series, np.flatnonzero(history.names == name))
        past = history[
            is_same_series & (history.ticks <= origin) & (history.ticks > origin - history_length)
        ]
        anchor = (past if len(past) else history).times[-1:]
        times = inputs.frequency.to_times(
            origin + forecast_rows.predictions["step"].astype(int), anchor
        )
        has_dates = inputs.frequency.unit != "numbers"
        bands = (forecast_rows.predictions[key] for key in ("prediction", "lower", "upper"))
        return SeriesExample(
            name,
            kind,
            float(mase[index]),
            has_dates,
            past.times,
            past.values,
            times,
            forecast_rows.y_true,
            *bands,
        )

    return [build_example(index, kind) for index, kind in kinds.items()]
