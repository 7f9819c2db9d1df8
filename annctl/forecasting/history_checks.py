"""Warnings and errors about the history and the future covariates of a forecast."""

from collections.abc import Iterator, Mapping

import numpy as np

from annctl.data.column_format import list_source_columns
from annctl.dataset.windows import Origins
from annctl.errors import UserError, format_quoted_list, quote_value
from annctl.features.datetime import format_iso_date
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.summary import ColumnSummary
from annctl.forecasting.gaps import format_filled_steps
from annctl.forecasting.generated_covariates import generate_columns
from annctl.forecasting.horizon import Horizon
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import (
    format_series_time,
    format_time,
)

_YEAR_1_TIMESTAMP, _YEAR_10000_TIMESTAMP = -62_135_596_800, 253_402_300_800  # Unix seconds


def check_history(inputs: SeriesPreprocessor, panel: Panel) -> Iterator[str]:
    """Yields warnings about gaps, and about series that are short or end early."""
    observed, ends = panel.observed, panel.ends

    def format_series(mask: np.ndarray) -> str:
        names = format_quoted_list(panel.names[ends.series[mask]].tolist(), 3)
        return f"{mask.sum():,} of {len(ends):,} series ({names})"

    if panel.gap_count:
        yield f"{panel.gap_count:,} steps inside the history have no value, and are masked."
    if panel.filled_step_count:
        yield format_filled_steps(inputs, panel, "the history")
    if (ends_early := ends.ticks < ends.ticks.max()).any():
        last_time = format_time(inputs, observed.times.max())
        yield (
            f"{format_series(ends_early)} end before {last_time}, "
            "and are forecast from their own ends."
        )
    min_length = min(inputs.window, max(4, inputs.naive_lag))
    if (is_short := observed.last_rows - observed.first_rows + 1 < min_length).any():
        yield (
            f"{format_series(is_short)} have fewer than {min_length} values, "
            "so their forecasts are unreliable."
        )


def check_holidays(
    inputs: SeriesPreprocessor,
    panel: Panel,
    horizon: Horizon,
    summaries: Mapping[str, ColumnSummary],
) -> Iterator[str]:
    """Yields a warning for each calendar with a holiday ahead that no training row had."""
    if not inputs.holidays:
        return
    times = panel.clock.to_local_times(np.unique(horizon.times))
    columns = generate_columns(inputs, times)
    for calendar in inputs.holidays:
        trained_names = summaries[calendar.column].categories
        is_new = [name not in trained_names for name in columns[calendar.column].values.names]
        if (is_new_step := np.array([*is_new, False])[columns[calendar.column].values.codes]).any():
            date = format_iso_date(times[is_new_step.argmax()])
            yield (
                f"{date} is a holiday in {calendar.code} that no training row had, "
                "so its effect is not forecast."
            )


def validate_time_range(inputs: SeriesPreprocessor, panel: Panel, times: np.ndarray) -> None:
    """Rejects `times`, of shape (series, horizon), that no Python datetime can represent."""
    is_out_of_range = (times[:, 0] < _YEAR_1_TIMESTAMP) | (times[:, -1] >= _YEAR_10000_TIMESTAMP)
    if inputs.frequency.unit == "numbers" or not is_out_of_range.any():
        return
    index, observed = is_out_of_range.argmax(), panel.observed
    series_name = panel.names[panel.ends.series[index]]
    location = format_series_time(inputs, series_name, observed.times[observed.last_rows[index]])
    raise UserError(
        f"The history ends on {location}, so a horizon of {inputs.horizon} steps "
        "is outside the supported dates, 0001-01-01 to 9999-12-31.",
        f"Correct {quote_value(inputs.time)} in that row, or remove the row.",
    )


def require_future_covariates(inputs: SeriesPreprocessor, panel: Panel, horizon: Horizon) -> None:
    """Raises for the first step of `horizon` that lacks a future covariate."""
    ends = panel.ends
    if not inputs.future_covariates:
        return
    rows = panel.index.get_rows(Origins(ends.series, ends.ticks + 1), horizon.steps.max())
    rows = np.take_along_axis(rows, horizon.steps - 1, axis=1)
    is_missing = panel.is_future_covariate_missing[rows] | (rows < 0)[:, :, None]
    if not is_missing.any():
        return
    series, step, column = np.unravel_index(is_missing.argmax(), is_missing.shape)
    location = format_series_time(
        inputs, panel.names[ends.series[series]], float(horizon.times[series, step])
    )
    count_text = f"{is_missing.sum():,} of {is_missing.size:,} future values are missing"
    time_columns = list_source_columns({inputs.time: inputs.column_formats[inputs.time]})
    required_columns = format_quoted_list(
        [*inputs.group_columns, *time_columns, *inputs.future_covariates], 10
    )
    raise UserError(
        f"{quote_value(inputs.future_covariates[column])} is not given on "
        f"{location} ({count_text}).",
        f"Give a row for each series and step, with {required_columns}, "
        "as the future (--future FILE).",
    )
