"""Converts the forecasts of a backtest or of a later file to scored rows."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from annctl.calibration.forecast_intervals import ForecastCalibrationSet, ForecastComponents
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_columns
from annctl.data.table import Table
from annctl.dataset.exclusions import MISSING_TARGET, RowExclusions
from annctl.dataset.windows import Origins
from annctl.errors import UserError
from annctl.evaluation.slices import get_group_names, get_input_counts
from annctl.features.input_issues import InputIssueCounter
from annctl.features.ops import ArrayOps
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.summary import ColumnSummary
from annctl.forecasting.backtest import Backtest, choose_evaluation_origins
from annctl.forecasting.gaps import format_filled_steps, label_absent_series
from annctl.forecasting.model import ForecastChunk, ForecastModel
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import REPEATED_HOUR, PanelReader
from annctl.forecasting.series_ends import SeriesEnds
from annctl.reason_codes import Reason, ReasonCode
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.forecasting import (
    SERIES_KIND_KEY,
    STEP_KEY,
    STEP_KIND_KEY,
    ForecastTask,
    get_kind_slices,
)

_MIN_SERIES_FOR_GROUPING = 30
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BacktestForecasts:
    """A model's forecasts from some origins, with the actual values and the naive baselines.

    Attributes:
        panel: The history and the actual values.
        origins: The forecast origins.
        calibration_set: The forecasts and actual values, of shape (origins, horizon).
        row_indices: The panel's row of each step, of shape (origins, horizon), or `NO_ROW`.
        seasonal_naive: The seasonal naive forecast, of shape (origins, horizon).
        last_value: The naive forecast, of shape (origins,).
        inputs: The model's preprocessor.
    """

    panel: Panel
    origins: Origins
    calibration_set: ForecastCalibrationSet
    row_indices: np.ndarray
    seasonal_naive: np.ndarray
    last_value: np.ndarray
    inputs: SeriesPreprocessor

    @classmethod
    def from_origins(
        cls, model: ForecastModel, panel: Panel, origins: Origins
    ) -> BacktestForecasts:
        """Forecasts `panel` from `origins`."""
        inputs = model.inputs
        chunk_arrays = [
            _extract_arrays(chunk, inputs.naive_lag)
            for chunk in model.predict_chunks(panel, origins)
        ]
        arrays = map(np.concatenate, zip(*chunk_arrays, strict=True))
        *components, y_true, scale, rows, seasonal_naive, last_value = arrays
        scored_rows = np.unique(rows[~np.isnan(y_true)])
        effective_counts = (
            len(scored_rows) / inputs.horizon,
            len(np.unique(panel.ticks[scored_rows])) / inputs.horizon,
        )
        calibration_set = ForecastCalibrationSet(
            ForecastComponents(*components), y_true, scale, *effective_counts
        )
        return cls(panel, origins, calibration_set, rows, seasonal_naive, last_value, inputs)

    @classmethod
    def from_backtest(cls, model: ForecastModel, backtest: Backtest) -> BacktestForecasts:
        """Forecasts the held-out steps with a model that was trained up to the cutoff."""
        return cls.from_origins(model, backtest.panel, backtest.origins)

    def to_scored_rows(
        self, task: ForecastTask, group: str | None, slices: Mapping[str, ParsedColumn]
    ) -> ScoredRows:
        """Returns one row per observed step. `slices` are columns of the panel's source table."""
        # False for a row of the history alone.
        is_in_table = self.panel.source_rows[self.row_indices] >= 0
        origin, step = np.nonzero(~np.isnan(self.calibration_set.y_true) & is_in_table)
        panel, y_true = self.panel, self.calibration_set.y_true[origin, step]
        rows, series = self.row_indices[origin, step], self.origins.series[origin]
        history = self._get_history()
        scale = history.compute_naive_errors(self.inputs.naive_lag)[series]
        predictions = [
            values[origin, step]
            for values in task.compute_predictions(
                self.calibration_set.components, ArrayOps()
            ).values()
        ]
        context = [
            scale,
            self.origins.ticks[origin],
            step + 1,
            self.seasonal_naive[origin, step],
            self.last_value[origin],
            _predict_best_constant(history, series, y_true, scale, task),
        ]
        context += self._predict_last_year(origin, step)
        source_rows = panel.source_rows[rows]
        groups = {STEP_KEY: np.arange(1, task.horizon + 1).astype("U4")[step]}
        groups |= {group: panel.names[series]} if group else {}
        components = self.calibration_set.components
        labels = {
            SERIES_KIND_KEY: _label_series(history, series, components.is_intermittent[origin, 0]),
            STEP_KIND_KEY: np.array(["ordinary", "event"])[
                (components.is_event[origin, step] > 0) * 1
            ],
        }
        groups |= {name: labels[name] for name in get_kind_slices(self.inputs)}
        for name, column in slices.items():
            groups.setdefault(name, get_group_names(column.values[source_rows]))
        return ScoredRows(
            np.column_stack(predictions + context),
            [y_true],
            source_rows,
            groups,
            in_training_set=np.zeros(len(y_true), bool),
            group_ids=self._compute_group_ids(series, panel.ticks[rows], task.horizon),
        )

    def _predict_last_year(self, origin: np.ndarray, step: np.ndarray) -> list[np.ndarray]:
        """Returns the values of a year earlier, if those are another baseline and mostly exist.

        For days and hours a year is 52 weeks. A missing value gives the seasonal naive forecast.
        """
        year = self.inputs.frequency.steps_per_year
        if not year or year == self.inputs.naive_lag:
            return []
        origins = self.origins[origin]
        earlier = Origins(origins.series, origins.ticks + step % year + 1 - year)
        values = self.panel.get_values(self.panel.index.get_rows(earlier, 1))[:, 0]
        is_missing = np.isnan(values)
        if not len(values) or is_missing.mean() > 0.5:
            return []
        return [np.where(is_missing, self.seasonal_naive[origin, step], values)]

    def _get_history(self) -> Panel:
        """Returns the observed rows of each series up to its first origin."""
        observed, reversed_origins = self.panel.observed, self.origins[::-1]
        first_ticks = observed.scatter_by_series(
            reversed_origins.series, reversed_origins.ticks.astype(float), -np.inf
        )
        return observed[observed.ticks <= first_ticks[observed.series]]

    def _compute_group_ids(self, series: np.ndarray, ticks: np.ndarray, horizon: int) -> np.ndarray:
        """Returns IDs that rows with correlated errors share.

        A group is a series with its duplicates, or a block of time if there are few series.
        """
        observed = self.panel.observed
        totals = np.bincount(observed.series, observed.values)[series]
        if len(np.unique(totals)) >= _MIN_SERIES_FOR_GROUPING:
            return totals
        return (ticks - ticks.min()) // max(1, min(horizon, np.ptp(ticks) // 4))


@dataclass(frozen=True)
class LaterRowScorer:
    """Scores rows that follow the training data, forecasting one horizon at a time.

    Attributes:
        model: The trained model.
        training_ends: The last training step of each series.
        slice_formats: How to parse each column that the metrics are sliced by.
        summaries: Each input column's distribution in the training data.
    """

    model: ForecastModel
    training_ends: SeriesEnds
    slice_formats: Mapping[str, ColumnFormat]
    summaries: dict[str, ColumnSummary]

    def score(self, table: Table, history: Panel | None) -> ScoredRows:
        """Forecasts the rows of `table`, and counts those that cannot be scored.

        Args:
            table: Labeled rows. Those up to their series' last training step are only history.
            history: The training data, or None if it can no longer be read.
        """
        inputs = self.model.inputs
        columns = parse_columns(table, inputs.column_formats)
        table_panel = PanelReader(inputs, columns, table.display_name).read(history)
        observed = table_panel.observed
        panel = observed if history is None else history.merge_later(observed)
        origins, first_ticks = choose_evaluation_origins(
            panel, self.training_ends.find_origins(panel), inputs
        )
        origins = origins[panel.has_history(origins, inputs.window)]
        if not len(origins):
            problem = f"No row of {table.display_name} can be forecast from the rows before it."
            raise UserError(problem, "Give rows that follow the training data, or new series.")
        slice_formats = {
            name: column_format
            for name, column_format in self.slice_formats.items()
            if name not in (STEP_KEY, inputs.group, *get_kind_slices(inputs))
        }
        forecasts = BacktestForecasts.from_origins(self.model, panel, origins)
        rows = forecasts.to_scored_rows(
            self.model.task, inputs.group, parse_columns(table, slice_formats)
        )
        rows = rows[np.argsort(rows.row_indices)]

        is_later = observed.ticks > first_ticks[observed.series]
        later_row_count = int(is_later.sum())
        excluded_row_counts = {
            **table.excluded_row_counts,
            MISSING_TARGET: len(table_panel) - len(observed),
            Reason(ReasonCode.HISTORY_ROW): int((~is_later & ~observed.is_filled).sum()),
            REPEATED_HOUR: table_panel.repeated_row_count,
        }
        failed_row_counts = {Reason(ReasonCode.EMPTY_WINDOW): later_row_count - len(rows)}
        exclusions = (
            RowExclusions().with_exclusions(excluded_row_counts).with_failures(failed_row_counts)
        )
        exclusions.log_warnings(len(rows), table.display_name)
        if table_panel.filled_step_count:
            log.warning(format_filled_steps(inputs, table_panel, table.display_name))
            rows = label_absent_series(inputs, rows, table_panel, slice_formats)
        issue_counter = InputIssueCounter(inputs.table_preprocessor, self.summaries)
        issue_counter.add_chunk(columns)
        for warning in issue_counter.format_messages():
            log.warning(warning)
        return replace(
            rows, input_issue_counts=get_input_counts(issue_counter), exclusions=exclusions
        )


def _label_series(history: Panel, series: np.ndarray, is_intermittent: np.ndarray) -> np.ndarray:
    """Returns the kind of each of `series`: among the busiest tenth, intermittent or regular."""
    volumes = pd.Series(np.abs(history.values)).groupby(history.series).mean()
    is_busy = np.isin(series, volumes.nlargest(math.ceil(len(volumes) / 10)).index)
    kinds = np.array(["regular", "intermittent", "busiest tenth"])
    return kinds[np.where(is_busy, 2, is_intermittent > 0)]


def _extract_arrays(chunk: ForecastChunk, season: int) -> tuple[np.ndarray, ...]:
    """Returns a chunk's forecast components, actual values, scaling and naive forecasts."""
    windows, scaled = chunk.windows, chunk.scaled
    history, horizon = windows.history, windows.future.shape[1]
    last_value = _get_last_observed(history)
    padded = np.pad(history, [(0, 0), (-history.shape[1] % season, 0)], constant_values=np.nan)
    by_phase = _get_last_observed(padded.reshape(len(history), -1, season))[
        :, np.arange(horizon) % season
    ]
    seasonal_naive = np.where(np.isnan(by_phase), last_value[:, None], by_phase)
    context = (
        windows.future,
        scaled.scale,
        windows.future_rows,
        seasonal_naive,
        last_value,
    )
    return *chunk.components, *context


def _get_last_observed(values: np.ndarray) -> np.ndarray:
    """Returns the last value along axis 1 that is not NaN."""
    reversed_values = values[:, ::-1]
    indices = (~np.isnan(reversed_values)).argmax(axis=1, keepdims=True)
    return np.take_along_axis(reversed_values, indices, axis=1)[:, 0]


def _predict_best_constant(
    history: Panel, series: np.ndarray, y_true: np.ndarray, scale: np.ndarray, task: ForecastTask
) -> np.ndarray:
    """Returns the baseline with the lowest error: the per-series or overall mean or median."""
    values = pd.Series(history.values)
    by_series = values.groupby(history.series).agg(["mean", "median"]).reindex(series)
    overall = [np.full(len(y_true), value) for value in values.agg(["mean", "median"])]

    def compute_error(y_pred: np.ndarray) -> float:
        if task.is_intermittent:
            return np.mean((y_pred - y_true) ** 2)
        return np.mean(np.abs(y_pred - y_true) / np.where(scale > 0, scale, np.inf))

    return min([*by_series.to_numpy().T, *overall], key=compute_error)
