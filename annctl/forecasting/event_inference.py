"""Finds the recurring events of a panel: rare covariate values, and days of the month and year."""

import math
from dataclasses import replace

import numpy as np

from annctl.data.frequency import DAY
from annctl.dataset.windows import Origins
from annctl.features.series.calendar_lags import BASELINE_WEEKS, CalendarLags
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.lag_table import LagTable
from annctl.forecasting.panel import Panel

_MAX_EVENT_FRACTION = 0.2
_MAX_REFERENCE_COUNT = 5
_MAX_TESTED_SERIES_COUNT = 200
_MIN_Z_SCORE = 2.0
_HOUR = DAY / 24


def find_usual_covariates(inputs: SeriesPreprocessor, panel: Panel) -> list[list[float]]:
    """Returns [index, value] of each future covariate that has one value in most rows."""
    calendar_width = sum(inputs.features_by_column[name].width for name in inputs.calendar_columns)
    columns = panel.future_covariates.T[: panel.future_covariates.shape[1] - calendar_width]
    medians = [float(np.median(column)) for column in columns]
    return [
        [index, median]
        for index, median in enumerate(medians)
        if 0 < np.mean(columns[index] != median) <= _MAX_EVENT_FRACTION
    ]


def infer_calendar_lags(inputs: SeriesPreprocessor, panel: Panel) -> CalendarLags | None:
    """Returns the reference days that the history of hourly to daily series reaches.

    Those of earlier months are used only if they predict the anomalies, since most series have no
    monthly cycle and each reference day slows prediction.
    """
    frequency = inputs.frequency
    if not inputs.calendar_columns or not _HOUR <= frequency.step_seconds <= DAY:
        return None
    ends = panel.ends[:: 1 + len(panel.ends) // _MAX_TESTED_SERIES_COUNT]
    times = panel.get_local_times(ends.series[:1], ends.ticks[:1] + np.arange(9 * 24))
    days = (times // DAY).astype(int)
    steps_by_weekday = np.bincount(
        (days[(days > days[0]) & (days <= days[0] + 7)] + 3) % 7, None, 7
    )
    steps_per_day = steps_by_weekday.sum() / 7
    day_count = np.quantile(panel.lengths, 0.75) / steps_per_day
    # A reference day's baseline must end before the origin.
    min_lag_days = 7 * (math.ceil(inputs.horizon / steps_per_day / 7) + BASELINE_WEEKS)

    def select_references(min_days: float, mean_days: float) -> list[int]:
        counts = range(math.ceil(min_lag_days / min_days), int(day_count / mean_days - 0.1) + 1)
        return list(counts[:_MAX_REFERENCE_COUNT])

    lags = CalendarLags(steps_by_weekday.tolist(), [], select_references(28, 30.5))
    if not (lags.months and _has_monthly_cycle(replace(inputs, calendar_lags=lags), panel, ends)):
        lags = replace(lags, months=[])
    lags = replace(lags, years=select_references(357, 365.25))
    return lags if lags.years or lags.months else None


def _has_monthly_cycle(inputs: SeriesPreprocessor, panel: Panel, ends: Origins) -> bool:
    """Tests whether the monthly anomalies correlate with the changes from one week earlier."""
    assert inputs.calendar_lags
    week = sum(inputs.calendar_lags.steps_by_weekday)
    length = min(int(panel.lengths.max()), 156 * week)
    inputs = replace(inputs, window=length, horizon=0)
    anomalies = LagTable.from_origins(panel, ends, inputs).gather(ends, inputs)[:, :, -1]
    starts = Origins(ends.series, ends.ticks - length + 1)
    values = np.abs(panel.get_values(panel.index.get_rows(starts, length)))
    later, earlier = values[:, week:], values[:, :-week]
    products = (later - earlier) / (later + earlier + 1e-300) * anomalies[:, week:]
    # Each series has the same weight, so that sparse ones do not add most of the variance.
    products /= np.sqrt(np.nansum(products**2, axis=1, keepdims=True)) + 1e-12
    # The series and the hours of one day are not independent, so each week is one observation.
    totals = np.add.reduceat(np.nansum(products, axis=0), np.arange(0, length - week, week))
    return bool(totals.sum() > _MIN_Z_SCORE * np.sqrt(np.sum(totals**2)))
