"""The pipeline that forecasts several steps of each time series."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from annctl.data.frequency import DAY
from annctl.data.parsing.key_columns import join_series_name
from annctl.data.table import Table, concatenate_tables
from annctl.errors import UserError
from annctl.features.ops import ArrayOps
from annctl.features.series.scaling import ScaledWindows
from annctl.forecasting.horizon import Horizon
from annctl.forecasting.output_table import build_forecast_table
from annctl.forecasting.predictor import ForecastPredictor, ForecastResult, HistoryUnavailableError
from annctl.forecasting.scoring import LaterRowScorer
from annctl.forecasting.series_ends import SeriesEnds
from annctl.inference.predictor import Predictor
from annctl.pipelines.base import GraphExport, InferredConfig, Pipeline, TrainingOutput
from annctl.runs.run import SAVED_MODEL_DIRECTORY, Run
from annctl.runs.scored_rows import ScoredRows

if TYPE_CHECKING:
    from annctl.config.raw_config import RawConfig
    from annctl.pipelines.diagnostics import Diagnostics
    from annctl.pipelines.forecast_data import ForecastData
    from annctl.runs.job import TrainingJob
    from annctl.runs.record import LayerSummary
    from annctl.training.checkpoint import Checkpoint
    from annctl.training.observer import TrainingObserver

log = logging.getLogger(__name__)


class ForecastPipeline(Pipeline["ForecastData", ForecastResult]):
    """Forecasting with `data.horizon`. A scored row is one step of one forecast."""

    prediction_command = "forecast"

    def infer_config(self, draft: RawConfig) -> InferredConfig:
        """Infers the time and group columns, and each covariate's preprocessing."""
        from annctl.pipelines import forecast_data

        return forecast_data.infer_config(draft)

    def load(self, job: TrainingJob) -> ForecastData:
        """Builds the panel, and holds out its latest steps for the backtests."""
        from annctl.pipelines import forecast_data

        return forecast_data.load_data(job)

    def describe_network(self, data: ForecastData) -> list[LayerSummary]:
        """Builds the network on the CPU."""
        from annctl.pipelines import forecast_training

        return forecast_training.describe_network(data)

    def train(
        self,
        job: TrainingJob,
        data: ForecastData,
        directory: Path,
        observer: TrainingObserver,
        checkpoint: Checkpoint,
    ) -> TrainingOutput | None:
        """Trains once for each backtest, and then on all steps."""
        from annctl.pipelines import forecast_training

        return forecast_training.train(job, data, directory, observer, checkpoint)

    def evaluate(self, predictor: Predictor, tables: Iterable[Table]) -> ScoredRows:
        """Forecasts the rows that follow the training data, one horizon at a time."""
        run, forecaster, history = predictor.run, ForecastPredictor(predictor), None
        table = concatenate_tables(list(tables))
        try:
            history = forecaster.training_panel
        except HistoryUnavailableError as error:
            fallback = f"Only the earlier rows of {table.display_name} serve as history."
            log.warning(f"{error.problem} {fallback}")
        record = run.record
        slice_formats = dict.fromkeys(record.data.slice_columns, record.data.group_format)
        scorer = LaterRowScorer(
            forecaster.model, SeriesEnds.load(run), slice_formats, record.summaries
        )
        return scorer.score(table, history)

    def predict(
        self, predictor: Predictor, table: Table | None, future: Table | None = None
    ) -> ForecastResult:
        """Continues each series.

        Args:
            predictor: The run's predictor.
            table: The history, or None for the training data.
            future: Values of the future covariates over the horizon.
        """
        forecasts = ForecastPredictor(predictor).forecast(table, future)
        for warning in forecasts.warnings:
            log.warning(warning)
        return forecasts

    def export(self, run: Run, graph_format: str, output: Path) -> GraphExport:
        """Always raises: the graph lacks the window scaling and calibration of the SavedModel."""
        hint = f"Use {run.path / SAVED_MODEL_DIRECTORY}, or --format service."
        raise UserError(f"A forecast cannot be exported as {graph_format}.", hint)

    def infer_output_schema(self, predictor: Predictor) -> pa.Schema:
        """Forecasts one window of zeros."""
        model = ForecastPredictor(predictor).model
        inputs, task = model.inputs, model.task
        window = np.zeros((1, *inputs.shape), np.float32)
        scaled = ScaledWindows(window, np.zeros((1, 1)), np.ones((1, 1)))
        predictions = task.compute_predictions(
            task.compute_components(model.graph(window), scaled, ArrayOps()), ArrayOps()
        )
        step_size = DAY if inputs.frequency.unit == "months" else inputs.frequency.step_size
        times = np.full((1, inputs.horizon), float(step_size))
        horizon, timezone = Horizon(times, times, times), inputs.clock.timezone
        names = np.array([join_series_name(inputs.group_columns)])
        schema = build_forecast_table(inputs, task, names, horizon, timezone, predictions).schema
        # The history decides whether series names are strings or integers.
        for index, name in enumerate(inputs.group_columns):
            schema = schema.set(index, pa.field(name, pa.null()))
        return schema

    def get_diagnostics(self) -> Diagnostics:
        """Returns `ForecastDiagnostics`."""
        from annctl.pipelines.forecast_diagnostics import ForecastDiagnostics

        return ForecastDiagnostics()
