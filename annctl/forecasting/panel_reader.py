"""Builds a panel from parsed columns, and rejects rows without a unique series and step."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from annctl.data.categorical_array import CategoricalArray, build_category_index, sort_categories
from annctl.data.frequency import HOUR
from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.windows import MAX_TICK_SPAN
from annctl.errors import UserError, quote_value
from annctl.features.datetime import format_iso_date
from annctl.features.series.preprocessor import Covariates, SeriesPreprocessor
from annctl.forecasting.gaps import fill_gaps_with_zeros
from annctl.forecasting.generated_covariates import compute_generated_covariates
from annctl.forecasting.panel import Panel
from annctl.reason_codes import Reason, ReasonCode

REPEATED_HOUR = Reason(ReasonCode.REPEATED_HOUR)
_MIN_STEPS_TO_CHECK_FREQUENCY = 4
_LEADING_ZEROS = re.compile(r"(?<![^|])0+(?=\d+(\||$))")


def format_time(inputs: SeriesPreprocessor, time: float) -> str:
    """Formats `time` as a local ISO date, or as a number if the series have no dates."""
    if inputs.frequency.unit == "numbers":
        return f"{time:.15g}"
    local_times, key_format = inputs.clock.to_local_times(np.array([time])), inputs.time_key_format
    if key_format and key_format.has_nominal_dates:
        return " ".join(key_format.format_cells(local_times.astype("datetime64[s]").item()))
    return format_iso_date(local_times[0])


def format_series_time(inputs: SeriesPreprocessor, series_name: str, time: float) -> str:
    """Formats a time with its series, if there is a `data.group`, for a message."""
    time_text = format_time(inputs, time)
    return (
        f"{time_text} for {inputs.group} {quote_value(str(series_name))}"
        if inputs.group
        else time_text
    )


def build_series_index(names: list[str]) -> dict[str, int]:
    """Maps the key of each series name, and its unambiguous variants, to the name's index."""
    index_by_key = build_category_index(names)
    # Spreadsheets and pandas drop leading zeros, from each of several group columns.
    variants = [
        (_LEADING_ZEROS.sub("", key), index) for key, index in index_by_key.items() if "|" in key
    ]
    counts = Counter(variant for variant, _ in variants)
    return {variant: index for variant, index in variants if counts[variant] == 1} | index_by_key


def require_keys(
    columns: Mapping[str, ParsedColumn], key_columns: list[str | None], origin: str
) -> None:
    """Raises if a value is missing in any of `key_columns`. `origin` names the source."""
    for name in filter(None, key_columns):
        if (is_missing := columns[name].is_missing()).any():
            summary = f"{is_missing.sum():,} rows of {origin} have no {quote_value(name)}"
            problem = (
                f"{summary} (the first is row {is_missing.argmax() + 1:,}), but it is required."
            )
            raise UserError(problem, "Fill them in or remove them.")


@dataclass(frozen=True)
class PanelReader:
    """Builds a panel from one table. The target and the past and static covariates are optional."""

    inputs: SeriesPreprocessor
    columns: Mapping[str, ParsedColumn]
    origin: str

    def read(self, earlier: Panel | None = None) -> Panel:
        """Returns the panel. The series of `earlier` keep their indices and grid alignment."""
        inputs = self.inputs
        require_keys(self.columns, [inputs.time, inputs.group], self.origin)
        names, series = self._index_series([] if earlier is None else earlier.names.tolist())
        time_column, target = self.columns[inputs.time], self.columns.get(inputs.target)
        clock = inputs.clock if earlier is None else earlier.clock
        clock = clock if target is None else clock.refine(time_column)
        times = clock.read_times(time_column)
        rows = _sort_rows(series, times)
        series, times = series[rows], times[rows]
        anchors = np.full(len(names), times.min(initial=0.0))
        np.maximum.at(anchors, series, times)
        if earlier is not None:
            anchors[earlier.series[earlier.last_rows]] = earlier.times[earlier.last_rows]
        ticks, is_off_grid = inputs.frequency.to_ticks(times, anchors, series)
        panel = Panel(
            np.array(names, str),
            inputs.frequency,
            clock,
            series,
            ticks,
            times,
            np.full(len(times), np.nan) if target is None else np.asarray(target.values)[rows],
            *self._preprocess_covariates(rows, clock.to_local_times(times)),
            is_future_covariate_missing=self._find_missing_future_covariates(len(times))[rows],
            source_rows=rows,
            is_filled=np.zeros(len(times), bool),
        )
        is_duplicate = _find_repeats(series, times)
        if is_duplicate.any() and self._are_repeated_hours(panel, is_duplicate):
            panel, is_off_grid = (
                _average_duplicates(panel, is_duplicate),
                is_off_grid[~is_duplicate],
            )
            is_duplicate = is_duplicate[~is_duplicate]
        self._validate_ticks(panel, is_off_grid, is_duplicate)
        if earlier is None:
            self._validate_frequency(panel.observed)
        if inputs.fills_gaps_with_zeros:
            return fill_gaps_with_zeros(panel, inputs, earlier)
        return panel

    def _are_repeated_hours(self, panel: Panel, is_duplicate: np.ndarray) -> bool:
        """Returns whether each duplicate is the second of two rows in a repeated hour."""
        rows, column = np.flatnonzero(is_duplicate), self.columns[self.inputs.time]
        frequency = panel.frequency
        if frequency.unit == "numbers" or frequency.step_seconds > HOUR or 1 in np.diff(rows):
            return False
        if column.utc_offsets is None:
            return panel.clock.are_repeated(panel.times[rows])
        first, second = (column.values[panel.source_rows[index]] for index in (rows - 1, rows))
        return bool((first != second).all())

    def _index_series(self, earlier_names: list[str]) -> tuple[list[str], np.ndarray]:
        """Returns `earlier_names` followed by the new series names, and each row's series index."""
        if not self.inputs.group:
            return [self.inputs.target], np.zeros(len(self.columns[self.inputs.time].values), int)
        labels = self.columns[self.inputs.group].values
        index_by_key = build_series_index(earlier_names) if earlier_names else {}
        keys = dict(zip(labels.names, labels.keys, strict=True))
        new_names = sort_categories([name for name, key in keys.items() if key not in index_by_key])
        index_by_key.update(zip(map(keys.__getitem__, new_names), count(len(earlier_names))))
        return earlier_names + new_names, labels.map_to_indices(
            index_by_key, unknown_index=0, missing_index=0
        )

    def _preprocess_covariates(self, rows: np.ndarray, local_times: np.ndarray) -> Covariates:
        """Returns the future, past and static covariates of `rows`, with 0 for absent columns."""
        inputs = self.inputs
        _, past, static = inputs.covariate_preprocessors
        given_future = inputs.given_future_preprocessor
        blocks = [
            preprocessor.transform_columns(self.columns).take(rows, axis=0)
            if preprocessor.features
            and preprocessor.features_by_column.keys() <= self.columns.keys()
            else np.zeros((len(rows), *preprocessor.shape), np.float32)
            for preprocessor in (given_future, past, static)
        ]
        generated = compute_generated_covariates(inputs, local_times)
        blocks[0] = np.hstack([blocks[0], generated]) if given_future.features else generated
        return Covariates(*blocks)

    def _find_missing_future_covariates(self, row_count: int) -> np.ndarray:
        """Returns a mask of shape (rows, future covariate columns).

        An empty category is not missing if the training data had it too, as a holiday column does.
        """
        is_missing = np.zeros((row_count, len(self.inputs.future_covariates)), bool)
        for index, name in enumerate(self.inputs.future_covariates):
            column = self.columns[name]
            if not (
                isinstance(column.values, CategoricalArray)
                and name in self.inputs.nullable_covariates
            ):
                is_missing[:, index] = column.is_missing()
        return is_missing

    def _validate_frequency(self, panel: Panel) -> None:
        """Raises for a coarser frequency, since weekly totals would pass as days with gaps."""
        tick_deltas = (panel.ticks[1:] - panel.ticks[:-1])[panel.series[1:] == panel.series[:-1]]
        if len(tick_deltas) < _MIN_STEPS_TO_CHECK_FREQUENCY or tick_deltas.min() == 1:
            return
        # A sparse log need not have rows on adjacent steps.
        if not self.inputs.fills_gaps_with_zeros or np.ptp(tick_deltas) < tick_deltas.min() / 2:
            summary = f"The rows of {self.origin} lie at least {tick_deltas.min():,} steps apart"
            problem = f"{summary}, so they are not {self.inputs.frequency}."
            raise UserError(problem, "Give a row for each step, or train at their frequency.")

    def _validate_ticks(
        self, panel: Panel, is_off_grid: np.ndarray, is_duplicate: np.ndarray
    ) -> None:
        """Raises for duplicate times, times off the grid, and a span above `MAX_TICK_SPAN`."""
        inputs = self.inputs

        def format_first(mask: np.ndarray) -> str:
            row = mask.argmax()
            return format_series_time(inputs, panel.names[panel.series[row]], panel.times[row])

        aggregate_hint = "Keep one row for each step, for instance by adding them up"
        if is_duplicate.any():
            count_text = f"{is_duplicate.sum():,} rows repeat a time"
            group_hint = "or list every column that names a series as data.group"
            problem = (
                f"{self.origin} has {format_first(is_duplicate)} more than once ({count_text})."
            )
            raise UserError(problem, f"{aggregate_hint}, {group_hint}.")
        is_off_grid |= _find_repeats(panel.series, panel.ticks)
        if is_off_grid.any():
            summary = f"{self.origin} has {format_first(is_off_grid)}, which is not a distinct step"
            problem = (
                f"{summary} in a series that is {inputs.frequency} ({is_off_grid.sum():,} rows)."
            )
            raise UserError(problem, f"{aggregate_hint}, or train with another data.frequency.")
        if len(panel) and int(panel.ticks.max()) - int(panel.ticks.min()) > MAX_TICK_SPAN:
            problem = f"{self.origin} spans more steps ({inputs.frequency}) than can be counted."
            raise UserError(problem, f"Check the first and last {quote_value(inputs.time)}.")


def _sort_rows(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns the row indices in order of series and time."""
    # Most exports are sorted by time within each series, for which a stable sort by series is fast.
    rows = np.argsort(series.astype(np.min_scalar_type(series.max(initial=0))), kind="stable")
    sorted_series, sorted_times = series[rows], times[rows]
    is_unsorted = (sorted_times[1:] < sorted_times[:-1]) & (sorted_series[1:] == sorted_series[:-1])
    return np.lexsort((times, series)) if is_unsorted.any() else rows


def _find_repeats(series: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows that have the series and the value of the row before them."""
    is_repeat = np.zeros(len(series), bool)
    is_repeat[1:] = (series[1:] == series[:-1]) & (values[1:] == values[:-1])
    return is_repeat


def _average_duplicates(panel: Panel, is_duplicate: np.ndarray) -> Panel:
    """Removes each duplicate row, and averages its value with that of the row before it."""
    rows, values = np.flatnonzero(is_duplicate), panel.values.copy()
    pairs = values[rows - 1], values[rows]
    values[rows - 1] = (np.fmin(*pairs) + np.fmax(*pairs)) / 2  # A missing value is ignored.
    return replace(panel, values=values, repeated_row_count=len(rows))[~is_duplicate]
