"""Forecasts as a table, with a row for each series and step."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from annctl.data.frequency import DAY
from annctl.data.key_format import KeyFormat
from annctl.data.parsing.key_columns import split_series_name
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.horizon import Horizon
from annctl.names import normalize_column_name
from annctl.output_spec import PredictionArrays
from annctl.tasks.forecasting import STEP_KEY, ForecastTask

_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")


def build_forecast_table(
    inputs: SeriesPreprocessor,
    task: ForecastTask,
    series_names: np.ndarray,
    horizon: Horizon,
    timezone: str | None,
    predictions: PredictionArrays,
) -> pa.Table:
    """Builds a table with one row for each series and step.

    An output column whose name collides with the group or time column gets the prefix `annctl_`.

    Args:
        inputs: Gives the key columns and the horizon.
        task: Names the prediction columns.
        series_names: Shape (series,).
        horizon: The time of each row.
        timezone: The zone in which to write the times.
        predictions: Arrays of shape (series, horizon), by name.
    """
    keys = build_key_columns(inputs, series_names, horizon, timezone)
    steps = np.arange(horizon.times.size) % inputs.horizon
    blocks = task.to_columns({name: values.ravel() for name, values in predictions.items()})
    output_columns = {STEP_KEY: steps + 1} | {block.names[0]: block.values for block in blocks}
    key_names = set(map(normalize_column_name, keys))
    renamed = {
        name: f"annctl_{name}"
        for name in output_columns
        if normalize_column_name(name) in key_names
    }
    return pa.table(
        keys | {renamed.get(name, name): values for name, values in output_columns.items()}
    )


def build_key_columns(
    inputs: SeriesPreprocessor, series_names: np.ndarray, horizon: Horizon, timezone: str | None
) -> dict[str, pa.Array]:
    """Returns the group and time columns of `build_forecast_table`."""
    series = np.arange(len(series_names)).repeat(inputs.horizon)
    keys = {
        name: _convert_labels(labels, series)
        for name, labels in _split_series_names(inputs, series_names).items()
    }
    if key_format := inputs.time_key_format:
        keys |= _format_time_columns(key_format, inputs.clock.to_local_times(horizon.times.ravel()))
    else:
        keys[inputs.time] = _convert_times(inputs, horizon.instants.ravel(), timezone)
    return keys


def _split_series_names(inputs: SeriesPreprocessor, names: np.ndarray) -> dict[str, Sequence[str]]:
    """Returns each series' value in each group column."""
    if len(inputs.group_columns) < 2:
        return dict.fromkeys(inputs.group_columns, names.tolist())
    columns = zip(*map(split_series_name, names.tolist()), strict=True)
    return dict(zip(inputs.group_columns, columns, strict=True))


def _format_time_columns(key_format: KeyFormat, local_times: np.ndarray) -> dict[str, pa.Array]:
    """Returns the time's columns, written as in the training data."""
    codes, times = pd.factorize(local_times)
    rows = map(key_format.format_cells, times.astype("datetime64[s]").tolist())
    columns = zip(key_format.columns, zip(*rows, strict=True), strict=True)
    arrays = {name: _convert_labels(labels, codes) for name, labels in columns}
    if key_format.fields[0] == "date":
        arrays[key_format.columns[0]] = arrays[key_format.columns[0]].cast(pa.date32())
    return arrays


def _convert_times(inputs: SeriesPreprocessor, times: np.ndarray, timezone: str | None) -> pa.Array:
    """Converts UTC or zoneless `times` to the coarsest Arrow type that represents them exactly."""
    is_integer = not (times % 1).any()
    if inputs.frequency.unit == "numbers":
        return pa.array(times.astype(np.int64) if is_integer else times)
    timestamps = np.round(times * 1e6).astype("datetime64[us]")
    if timezone:
        return pa.array(timestamps).cast(pa.timestamp("s" if is_integer else "us", timezone))
    if inputs.frequency.step_seconds >= DAY and not (times % DAY).any():
        return pa.array(timestamps.astype("datetime64[D]"))
    return pa.array(timestamps.astype("datetime64[s]") if is_integer else timestamps)


def _convert_labels(labels: Sequence[str], indices: np.ndarray) -> pa.Array:
    """Returns the labels at `indices`, as integers if that is lossless, to join to their source."""
    if all(map(_INTEGER_PATTERN.fullmatch, labels)):
        return pa.array(np.fromiter(map(int, labels), np.int64)[indices])
    return pa.array(labels, pa.string()).take(indices)
