"""Computes a run's forecasts from a history and the future covariates."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from annctl.data.parsing.columns import ParsedColumn, parse_columns
from annctl.data.readers.sources import read_table
from annctl.data.table import Table
from annctl.errors import UserError, quote_value
from annctl.features.input_issues import InputIssueCounter
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.history_checks import (
    check_history,
    check_holidays,
    require_future_covariates,
    validate_time_range,
)
from annctl.forecasting.horizon import Horizon, compute_horizon
from annctl.forecasting.model import ForecastModel, StepForecasts
from annctl.forecasting.output_table import build_forecast_table
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import (
    REPEATED_HOUR,
    PanelReader,
    format_series_time,
)
from annctl.inference.predictor import Predictor
from annctl.output_spec import PredictionArrays
from annctl.reason_codes import Reason, ReasonCode
from annctl.runs.run import Run
from annctl.runs.servers import require_known_servers
from annctl.tasks.forecasting import ForecastTask

NO_HISTORY = Reason(ReasonCode.NO_HISTORY)
OUTSIDE_HORIZON = Reason(ReasonCode.OUTSIDE_HORIZON)


class HistoryUnavailableError(UserError):
    """The training data is needed as the history, but cannot be read."""


@dataclass
class ForecastResult:
    """The forecasts of a panel.

    Attributes:
        table: One row for each series and step.
        time_range: The first and the last time, on the run's clock.
        series_count: Number of series that were forecast.
        gap_count: Number of unobserved steps inside the history.
        filled_step_count: Number of steps without a row that count as 0.
        excluded_row_counts: Number of input rows that were not used, by reason.
        warnings: Messages about the input.
    """

    table: pa.Table
    time_range: tuple[float, float]
    series_count: int
    gap_count: int
    filled_step_count: int
    excluded_row_counts: dict[Reason, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class PreparedForecast(NamedTuple):
    """The validated input of a forecast, with the fields of its result that are already known."""

    panel: Panel  # Includes the future covariates.
    horizon: Horizon
    gap_count: int
    filled_step_count: int
    excluded_row_counts: dict[Reason, int]
    warnings: list[str]


def get_series_inputs(run: Run) -> SeriesPreprocessor:
    """Returns the inputs of a forecasting run, and raises `UserError` for any other run."""
    if not isinstance(run.preprocessor, SeriesPreprocessor):
        hint = "Train with data.horizon and data.time, or use 'predict'."
        raise UserError(f"{run.path} was not trained to forecast.", hint)
    return run.preprocessor


def _format_masking(
    inputs: SeriesPreprocessor, panel: Panel, forecasts: StepForecasts
) -> Iterator[str]:
    """Yields a warning for each kind of masked value."""
    outliers = [
        format_series_time(inputs, panel.names[panel.series[row]], panel.times[row])
        for row in forecasts.outlier_rows
    ]
    if outliers:
        examples = "; ".join(outliers[:3]) + "; ..." * (len(outliers) > 3)
        summary = f"In {len(outliers):,} series, one value is an extreme outlier and is masked"
        yield f"{summary}: {examples}."
    if series_count := np.count_nonzero(forecasts.prelaunch_counts):
        zero_count = int(forecasts.prelaunch_counts.sum())
        yield f"In {series_count:,} series, {zero_count:,} zeros before a launch are masked."


class ForecastPredictor:
    """Forecasts with a run's graph. An instance reads the training source at most once."""

    def __init__(self, predictor: Predictor) -> None:
        self.run, self.inputs = predictor.run, get_series_inputs(predictor.run)
        [task] = predictor.targets.tasks
        assert isinstance(task, ForecastTask)
        self.model = ForecastModel(self.inputs, task, lambda prepared: predictor.graph(prepared))

    @cached_property
    def training_panel(self) -> Panel:
        """The training data, read again from its source, since a run stores no copy."""
        try:
            require_known_servers(self.run.get_sources("train"))
            table = read_table(self.run.get_sources("train"), self.run.training_read_options)
        except UserError as error:
            problem = f"The history is the training data, which cannot be read. {error.problem}"
            raise HistoryUnavailableError(
                problem, "Give the history, as with --input FILE."
            ) from error
        return self._read_panel(table)[0]

    def forecast(
        self,
        history: Table | None = None,
        future: Table | None = None,
        max_row_count: float = np.inf,
    ) -> ForecastResult:
        """Forecasts each series from its last observed value. See `prepare_forecast`."""
        prepared = self.prepare_forecast(history, future, max_row_count)
        [forecasts] = self.model.predict_panels([prepared.panel])
        return self.build_result(prepared, forecasts)

    def prepare_forecast(
        self, history: Table | None, future: Table | None, max_row_count: float
    ) -> PreparedForecast:
        """Reads and validates the input of a forecast.

        Args:
            history: Defaults to the training data. Rows after the last observed value of a series
                may give future covariates.
            future: Values of the future covariates over the horizon.
            max_row_count: Raises `UserError` if the result would have more rows.
        """
        panel, warnings = (
            (self.training_panel, []) if history is None else self._read_panel(history)
        )
        tables = [table for table in (history, future) if table is not None]
        excluded_row_counts = dict(
            sum((table.excluded_row_counts for table in tables), Counter[Reason]())
        )
        if not len(panel.ends):
            raise UserError(f"No row of the history has a {quote_value(self.inputs.target)}.")
        if len(panel.ends) * self.inputs.horizon > max_row_count:
            raise UserError(
                f"The forecasts would exceed {max_row_count:,} rows.", "Give fewer series."
            )
        if len(panel.ends) < len(panel.names):
            excluded_row_counts[NO_HISTORY] = int((~np.isin(panel.series, panel.ends.series)).sum())
        excluded_row_counts[REPEATED_HOUR] = panel.repeated_row_count
        gap_count, filled_step_count = panel.gap_count, panel.filled_step_count
        horizon = compute_horizon(panel, self.inputs.horizon)
        validate_time_range(self.inputs, panel, horizon.times)
        warnings += [
            *check_history(self.inputs, panel),
            *check_holidays(self.inputs, panel, horizon, self.run.record.summaries),
        ]
        if future is not None:
            panel, excluded_row_counts[OUTSIDE_HORIZON], input_warnings = self._merge_future(
                panel, future, horizon
            )
            excluded_row_counts[REPEATED_HOUR] += panel.repeated_row_count
            warnings += input_warnings
        excluded_row_counts = {
            reason: row_count for reason, row_count in excluded_row_counts.items() if row_count
        }
        warnings += [
            f"{row_count:,} rows are not used: {reason}."
            for reason, row_count in excluded_row_counts.items()
        ]
        require_future_covariates(self.inputs, panel, horizon)
        return PreparedForecast(
            panel, horizon, gap_count, filled_step_count, excluded_row_counts, warnings
        )

    def build_result(self, prepared: PreparedForecast, forecasts: StepForecasts) -> ForecastResult:
        """Returns the result of `prepared`, given the `forecasts` from the ends of its panel."""
        panel, horizon = prepared.panel, prepared.horizon
        return ForecastResult(
            self._build_table(panel, horizon, forecasts.predictions),
            (horizon.times.min(), horizon.times.max()),
            len(panel.ends),
            prepared.gap_count,
            prepared.filled_step_count,
            prepared.excluded_row_counts,
            [*prepared.warnings, *_format_masking(self.inputs, panel, forecasts)],
        )

    def _read_panel(self, history: Table) -> tuple[Panel, list[str]]:
        """Returns the panel of `history`, and warnings about its covariates."""
        columns = parse_columns(history, self.inputs.column_formats)
        panel = PanelReader(self.inputs, columns, history.display_name).read()
        warnings = self._check_covariates(
            columns, panel.observed.source_rows[~panel.observed.is_filled]
        )
        return panel, warnings

    def _merge_future(
        self, panel: Panel, future: Table, horizon: Horizon
    ) -> tuple[Panel, int, list[str]]:
        """Adds the future covariates of `future`, whose other columns are never read.

        Returns:
            The merged panel, the number of rows outside the horizon, and warnings about the input.
        """
        inputs = self.inputs
        if not inputs.future_covariates:
            problem = (
                f"This run has no future covariates, so {future.display_name} would change nothing."
            )
            raise UserError(problem, "Name them as data.known, and train again.")
        names = filter(None, [inputs.time, inputs.group, *inputs.future_covariates])
        columns = parse_columns(future, {name: inputs.column_formats[name] for name in names})
        future_panel, ends = (
            PanelReader(inputs, columns, future.display_name).read(panel),
            panel.ends,
        )
        last_ticks = future_panel.scatter_by_series(ends.series, ends.ticks.astype(float), np.nan)
        steps = future_panel.ticks - last_ticks[future_panel.series]
        last_steps = future_panel.scatter_by_series(ends.series, horizon.steps[:, -1], 0)
        horizon_rows = future_panel[(steps >= 1) & (steps <= last_steps[future_panel.series])]
        input_warnings = self._check_covariates(columns, horizon_rows.source_rows)
        return (
            panel.merge_later(horizon_rows),
            len(future_panel) - len(horizon_rows),
            input_warnings,
        )

    def _check_covariates(self, columns: Mapping[str, ParsedColumn], rows: np.ndarray) -> list[str]:
        """Returns warnings about unusual covariates. The target has no fixed range."""
        non_covariates = (self.inputs.target, self.inputs.time)
        features = [
            feature
            for feature in self.inputs.features
            if feature.column in columns.keys() - non_covariates
        ]
        if not features:
            return []
        issue_counter = InputIssueCounter(Preprocessor(features, {}), self.run.record.summaries)
        issue_counter.add_chunk(
            {feature.column: columns[feature.column][rows] for feature in features}
        )
        return issue_counter.format_messages()

    def _build_table(
        self, panel: Panel, horizon: Horizon, predictions: PredictionArrays
    ) -> pa.Table:
        inputs, ends, task = self.inputs, panel.ends, self.model.task
        if (horizon.steps[:, -1] != inputs.horizon).any():
            # After a skipped hour, the last steps lie beyond the network's horizon. They are
            # forecast from a later origin, for which the steps in between are masked.
            shifts = np.maximum(horizon.steps[:, -1:] - inputs.horizon, 0)
            later_origins = replace(ends, ticks=ends.ticks + shifts[:, 0])
            later = self.model.predict_steps(panel, later_origins).predictions
            is_beyond = horizon.steps > inputs.horizon
            indices = horizon.steps - 1 + is_beyond * (inputs.horizon - shifts)
            predictions = {
                name: np.take_along_axis(np.hstack([values, later[name]]), indices, axis=1)
                for name, values in predictions.items()
            }
        if (
            is_non_finite := ~np.isfinite(predictions["upper"] - predictions["lower"]).all(axis=1)
        ).any():
            name = quote_value(str(panel.names[ends.series[is_non_finite.argmax()]]))
            raise UserError(f"The values of {name} are too extreme for the network.")
        names, timezone = panel.names[ends.series], panel.clock.timezone
        return build_forecast_table(inputs, task, names, horizon, timezone, predictions)
