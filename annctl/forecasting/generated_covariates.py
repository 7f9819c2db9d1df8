"""The future covariates that follow from a step's time: holidays and calendar features."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from annctl.data.categorical_array import sort_categories
from annctl.data.column_format import ColumnFormat, ParsedColumn
from annctl.data.frequency import DAY, WEEK, Frequency
from annctl.data.holidays import HolidayCalendar
from annctl.errors import quote_value
from annctl.features.categorical import NO_CATEGORY, CategoricalFeature
from annctl.features.series.preprocessor import SeriesPreprocessor

if TYPE_CHECKING:  # An exported service has no PyYAML, which the schema imports.
    from annctl.config.schema import Config

_CATEGORY_FORMAT = ColumnFormat("category", aliases={})
_MIN_FACTORIZED_COUNT = 1000  # From this many rows, each distinct time is transformed once.
_DATE_FORMAT = ColumnFormat("date")


def get_generated_formats(inputs: SeriesPreprocessor) -> dict[str, ColumnFormat]:
    """Returns the formats of the generated columns, as the SavedModel takes them."""
    return dict.fromkeys(inputs.holiday_columns, _CATEGORY_FORMAT) | {inputs.time: _DATE_FORMAT}


def generate_columns(
    inputs: SeriesPreprocessor, local_times: np.ndarray
) -> dict[str, ParsedColumn]:
    """Returns the holiday columns and the time column of steps at `local_times`, of shape (n,)."""
    columns = {inputs.time: ParsedColumn(_DATE_FORMAT, local_times)}
    for calendar in inputs.holidays:
        feature = inputs.features_by_column[calendar.column]
        assert isinstance(feature, CategoricalFeature)
        names = calendar.get_names(local_times, feature.categories)
        columns[calendar.column] = ParsedColumn(_CATEGORY_FORMAT, names)
    return columns


def compute_generated_covariates(inputs: SeriesPreprocessor, local_times: np.ndarray) -> np.ndarray:
    """Returns the trailing future covariates, of shape (n, width), at n `local_times`."""
    preprocessor = inputs.generated_preprocessor
    if not preprocessor.features or not len(local_times):
        return np.zeros((len(local_times), *preprocessor.shape), np.float32)
    if len(local_times) < _MIN_FACTORIZED_COUNT:
        return preprocessor.transform_columns(generate_columns(inputs, local_times))
    codes, distinct_times = pd.factorize(local_times)
    return preprocessor.transform_columns(generate_columns(inputs, distinct_times)).take(codes, 0)


def create_holiday_calendars(
    config: Config, frequency: Frequency, local_times: np.ndarray, values: np.ndarray
) -> list[HolidayCalendar]:
    """Returns a calendar for each code of `data.holidays`.

    Args:
        config: The run's config.
        frequency: The time grid.
        local_times: The time of each training row, of shape (rows,).
        values: The target, of shape (rows,). It shows whether a weekly date starts or ends a week.
    """
    calendars = list(map(HolidayCalendar, dict.fromkeys(config.data.holidays)))
    if calendars and (frequency.unit == "numbers" or frequency.step_seconds > 1.1 * WEEK):
        problem = f"holidays need dates at most a week apart, but the series are {frequency}."
        raise config.make_error(("data", "holidays"), problem, "Remove data.holidays.")
    if not calendars or frequency.step_seconds <= DAY:
        return calendars
    day_count = round(frequency.step_seconds / DAY)
    totals = pd.Series(values).groupby(local_times).mean().dropna()
    deviations = totals - totals.rolling(5, center=True, min_periods=1).median()

    def compute_explained_variance(calendar: HolidayCalendar) -> float:
        codes = calendar.get_names(deviations.index.to_numpy()).codes
        return float(deviations.groupby(codes).transform("mean").var())

    spans = [tuple(range(start, start + day_count)) for start in (0, 1 - day_count)]
    return [
        max((replace(calendar, day_offsets=span) for span in spans), key=compute_explained_variance)
        for calendar in calendars
    ]


def fit_holiday_feature(
    config: Config, calendar: HolidayCalendar, local_times: np.ndarray
) -> CategoricalFeature:
    """Returns a one-hot feature of all holidays from the first of `local_times` to the last."""
    days = np.arange(local_times.min() // DAY, local_times.max() // DAY + 1)
    names = HolidayCalendar(calendar.code).get_names(days * DAY).names
    if not names:
        problem = f"no holiday of {quote_value(calendar.code)} lies within the training data."
        hint = "Give a longer history, or remove it from data.holidays."
        raise config.make_error(("data", "holidays"), problem, hint)
    return CategoricalFeature(calendar.column, "onehot", sort_categories(names), 0, NO_CATEGORY)
