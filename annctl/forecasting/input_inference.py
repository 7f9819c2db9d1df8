"""Infers a forecast's frequency, seasonal periods, window length and covariate roles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from annctl.config.schema import Config
from annctl.config.values import get_component_name
from annctl.data.categorical_array import CategoricalArray
from annctl.data.clock import Clock
from annctl.data.frequency import Frequency
from annctl.data.frequency_inference import FrequencyInferrer
from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.columns.named_columns import NamedColumns
from annctl.dataset.windows import Origins, Timeline
from annctl.errors import quote_value
from annctl.features.datetime import CYCLE_SECONDS, DatetimeFeature
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.clock_inference import infer_clock
from annctl.forecasting.event_inference import find_usual_covariates, infer_calendar_lags
from annctl.forecasting.generated_covariates import create_holiday_calendars, fit_holiday_feature
from annctl.forecasting.panel import Panel

_MAX_SEASONS_PER_WINDOW = 10
_TARGET_WINDOW_LENGTH = 700
_MAX_SEASON_LENGTH = 1440
_SPARSE_WINDOW_LENGTH = 182  # A shorter one has too few sales to estimate their rate.
_MIN_WINDOW_LENGTH = 24
_MIN_SEASONS_WITHOUT_CALENDAR = 4
# Limits of the autocorrelation search for a seasonal period.
_SEARCH_STEP_COUNT = 1100
_SEARCH_SERIES_COUNT = 200
_MAX_SEARCH_LAG = 366


@dataclass(frozen=True)
class SeriesInputInferrer:
    """Infers a forecast's inputs from the training columns. Each row has a time and a series."""

    config: Config
    named_columns: NamedColumns
    columns: Mapping[str, ParsedColumn]
    column_timezone: str | None = None  # The zone of the time column's Arrow type.

    def infer_initial_inputs(
        self, preprocessor: Preprocessor, configured_future_covariates: list[str]
    ) -> SeriesPreprocessor:
        """Returns the inputs that reading a panel needs, with placeholder window and seasons."""
        horizon, target = self.config.data.horizon or 1, self.named_columns.targets[0]
        covariates = [name for name in preprocessor.features_by_column if name != target]
        configured_future_covariates = [
            name for name in configured_future_covariates if name in covariates
        ]
        is_observed = ~self.columns[target].is_missing()
        key_formats = {
            name: self.columns[name].column_format
            for name in (self._time_column, self.named_columns.group)
            if name
        }
        holidays = create_holiday_calendars(
            self.config, self._frequency, self._local_times, self.columns[target].values
        )
        holiday_features = [
            fit_holiday_feature(self.config, calendar, self._local_times) for calendar in holidays
        ]
        if taken_names := {calendar.column for calendar in holidays} & self.columns.keys():
            problem = f"it generates {quote_value(min(taken_names))}, which the data already has."
            raise self.config.make_error(("data", "holidays"), problem, "Rename that column.")
        return SeriesPreprocessor(
            [*preprocessor.features, *holiday_features, *self._make_calendar_features()],
            preprocessor.column_formats | key_formats,
            window=horizon,
            horizon=horizon,
            target=target,
            time=self._time_column,
            group=self.named_columns.group,
            frequency=self._frequency,
            clock=self._clock,
            holidays=holidays,
            fills_gaps_with_zeros=self.config.data.fill_gaps == "zero",
            seasonal_periods=[],
            future_covariates=configured_future_covariates,
            static_covariates=[
                name
                for name in covariates
                if name not in configured_future_covariates and self._is_static(name)
            ],
            nullable_covariates=[
                name
                for name in configured_future_covariates
                if self.columns[name][is_observed].is_missing().any()
            ],
        )

    def complete_inputs(self, inputs: SeriesPreprocessor, panel: Panel) -> SeriesPreprocessor:
        """Returns `inputs` with the seasonal periods, window and scales inferred from `panel`."""
        seasons = (self._configured_frequency or self._frequency).seasonal_periods
        if self._frequency.unit == "numbers" and not self._configured_frequency:
            seasons = _infer_seasonal_periods(panel)
        series_length, configured_window = (
            int(np.quantile(panel.lengths, 0.75)),
            self.config.data.window,
        )
        max_season_length = min(
            series_length / 1.5, _MAX_SEASON_LENGTH, (configured_window or math.inf) / 1.5
        )
        seasons = [season for season in seasons if season <= max_season_length]
        inputs = replace(inputs, seasonal_periods=seasons)
        errors, observed = panel.compute_naive_errors(inputs.naive_lag), panel.observed
        totals = np.bincount(observed.series, np.abs(observed.values), len(errors))
        mean_magnitudes = totals / np.maximum(
            np.bincount(observed.series, minlength=len(errors)), 1
        )
        if not (has_scale := errors > 0).any():
            errors, has_scale = 0.1 * mean_magnitudes, mean_magnitudes > 0
        window = _choose_window_length(inputs.horizon, max(seasons, default=1), series_length)
        if np.mean(observed.values == 0) > 0.5:
            window = max(window, min(_SPARSE_WINDOW_LENGTH, series_length))
        inputs = replace(
            inputs,
            usual_covariates=find_usual_covariates(inputs, observed),
            window=configured_window or window,
            typical_scale=float(np.median(errors[has_scale])),
            typical_relative_scale=float(np.median(errors[has_scale] / mean_magnitudes[has_scale])),
            fallback_scale=float(np.quantile(errors[has_scale], 0.05)),
        )
        return replace(inputs, calendar_lags=infer_calendar_lags(inputs, observed))

    def needs_calendar(self, inputs: SeriesPreprocessor) -> bool:
        """Returns whether the network should get calendar features.

        A `Forecaster` without future covariates gets none if the seasons in its window cover every
        calendar cycle, since it would only overfit to the dates.
        """
        layer_names = list(map(get_component_name, self.config.model.layers or []))
        if (
            inputs.future_covariates
            or inputs.holidays
            or inputs.calendar_lags
            or (layer_names and "Forecaster" not in layer_names)
        ):
            return True
        season = max(inputs.seasonal_periods, default=1)
        covered_seconds = 1.1 * season * inputs.frequency.step_seconds
        cycle_seconds = (
            CYCLE_SECONDS[cycle] for date in self._make_calendar_features() for cycle in date.cycles
        )
        return (
            max(cycle_seconds, default=0) > covered_seconds
            or inputs.window < _MIN_SEASONS_WITHOUT_CALENDAR * season
        )

    @property
    def _time_column(self) -> str:
        return self.named_columns.time or ""

    @cached_property
    def _configured_frequency(self) -> Frequency | None:
        setting = self.config.data.frequency
        frequency = Frequency.from_string(setting) if setting else None
        if setting and not frequency:
            hint = "Write hourly, daily, business days, weekly, monthly, yearly or '15 minutes'."
            problem = f"{quote_value(setting)} is not a frequency."
            raise self.config.make_error(("data", "frequency"), problem, hint)
        return frequency

    @cached_property
    def _timeline(self) -> Timeline:
        group = self.columns[self.named_columns.group] if self.named_columns.group else None
        return Timeline.from_columns(self.columns[self._time_column], group)

    @cached_property
    def _consecutive_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The earlier and the later index of each pair of consecutive rows of a series."""
        return self._timeline.find_consecutive_rows()

    @cached_property
    def _clock(self) -> Clock:
        if not self._timeline.has_dates:
            if self.config.data.timezone:
                problem = f"{quote_value(self._time_column)} holds numbers, which have no zone."
                raise self.config.make_error(("data", "timezone"), problem, "Remove it.")
            return Clock()
        column = self.columns[self._time_column]
        return infer_clock(self.config, column, self._timeline.series, self.column_timezone)

    @cached_property
    def _times(self) -> np.ndarray:
        """Each row's time on `_clock`."""
        return self._clock.read_times(self.columns[self._time_column])

    @cached_property
    def _local_times(self) -> np.ndarray:
        """Each row's wall-clock time."""
        return self._clock.to_local_times(self._times)

    @cached_property
    def _frequency(self) -> Frequency:
        """The time grid. For numeric times, `data.frequency` only sets the seasonal periods."""
        has_dates, distinct_times = self._timeline.has_dates, np.unique(self._times)
        earlier, later = (self._times[rows] for rows in self._consecutive_rows)
        is_later = later > earlier
        inferrer = FrequencyInferrer(distinct_times, earlier[is_later], later[is_later])
        key_format = self.columns[self._time_column].column_format.key_format
        if key_format and key_format.calendar:
            return inferrer.infer_for_calendar(key_format.calendar)
        if has_dates and self._configured_frequency:
            return inferrer.fit_configured(self._configured_frequency)
        if not is_later.any():
            problem = f"no series has two different values of {quote_value(self._time_column)}."
            hint = "Give a row for each series and step, and check data.time and data.group."
            raise self.config.make_error(("data", "time"), problem, hint)
        return inferrer.infer_for_dates() if has_dates else inferrer.infer_for_numbers()

    def _make_calendar_features(self) -> list[DatetimeFeature]:
        """Returns a date feature with the cycles that recur often enough to differ from a trend."""
        times, frequency = self._local_times, self._frequency
        column_config = self.named_columns.column_configs.get(self._time_column)
        if frequency.unit == "numbers" or (column_config and column_config.type == "drop"):
            return []
        cycles = [
            name
            for name, period in CYCLE_SECONDS.items()
            if 1.9 * frequency.step_seconds < period <= np.ptp(times) / 1.5
        ]
        return (
            [DatetimeFeature(self._time_column, "date", float(times.max()), 1.0, cycles, False)]
            if cycles
            else []
        )

    def _is_static(self, name: str) -> bool:
        values = self.columns[name].values
        values = values.codes if isinstance(values, CategoricalArray) else values
        earlier, later = self._consecutive_rows
        return np.array_equal(values[earlier], values[later], equal_nan=True)


def _choose_window_length(horizon: int, season: int, series_length: int) -> int:
    """Returns a length with enough seasons to average out noise, limited by `series_length`."""
    season_count = int(np.clip(_TARGET_WINDOW_LENGTH // season, 3, _MAX_SEASONS_PER_WINDOW))
    required_length = max(season_count * season, 3 * horizon, _MIN_WINDOW_LENGTH)
    return max(min(required_length, series_length), horizon, season + 1, 2)


def _infer_seasonal_periods(panel: Panel) -> list[int]:
    """Returns the shortest lag with a clear autocorrelation of first differences, if any."""
    ends, step_count = panel.ends, min(_SEARCH_STEP_COUNT, int(panel.lengths.max()))
    ends = ends[:: max(1, len(ends) // _SEARCH_SERIES_COUNT)]
    values = panel.get_values(
        panel.index.get_rows(Origins(ends.series, ends.ticks - step_count + 1), step_count)
    )
    differences = np.ma.masked_invalid(np.diff(values))
    differences = (
        (differences - differences.mean(axis=1)[:, None]) / differences.std(axis=1)[:, None]
    ).filled(0)
    value_count, lags = (
        np.count_nonzero(differences),
        np.arange(1, min(step_count // 2, _MAX_SEARCH_LAG)),
    )
    if not value_count or not len(lags):
        return []
    autocorrelation = np.array(
        [(differences[:, lag:] * differences[:, :-lag]).sum() / value_count for lag in lags]
    )
    # A smooth series correlates at short lags, so a season must follow a negative correlation.
    autocorrelation[np.minimum.accumulate(autocorrelation) >= 0] = 0
    if autocorrelation.max() < max(0.1, 4.5 / math.sqrt(value_count)):
        return []
    best_lag = lags[autocorrelation.argmax()]
    return [int(lags[(best_lag % lags == 0) & (autocorrelation >= 0.7 * autocorrelation.max())][0])]
