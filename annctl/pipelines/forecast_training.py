"""The forecast pipeline's steps that need TensorFlow.

One network is trained three times from the same initial weights: up to the validation steps, whose
errors calibrate it; up to the test steps, on which it is scored; and on all steps, to be saved.
Without `fit.refit`, the last training is skipped.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from annctl.calibration.forecast_intervals import ForecastCalibrationSet
from annctl.data.parsing.columns import ColumnFormat
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.evaluation.slices import get_input_counts
from annctl.export.models import write_models
from annctl.features.input_issues import InputIssueCounter
from annctl.forecasting.backtest import Backtest
from annctl.forecasting.dataset import SeriesDataset
from annctl.forecasting.export import ForecastParityCheckData, build_forecast_functions
from annctl.forecasting.model import ForecastModel
from annctl.forecasting.scoring import BacktestForecasts, LaterRowScorer
from annctl.forecasting.trainer import ForecastTrainer
from annctl.network.backend import use_cpu
from annctl.network.inference_model import InferenceModel, PredictFunction
from annctl.network.summary import describe_layers
from annctl.pipelines.base import TrainingOutput
from annctl.pipelines.forecast_data import ForecastData
from annctl.runs.job import TrainingJob
from annctl.runs.record import DataRecord, LayerSummary, RefitRecord, format_sources
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.scores import Scores
from annctl.tasks.forecasting import ForecastTask
from annctl.tasks.targets import Targets
from annctl.training.checkpoint import Checkpoint
from annctl.training.distribute import choose_devices
from annctl.training.observer import TrainingObserver
from annctl.training.trainer import TrainingResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _BacktestResult:
    """The result of the three trainings.

    Attributes:
        task: The task, calibrated on all held-out steps.
        training_result: Result of the training that callbacks monitored, or else of the last one.
        scored_rows: Forecasts of the test steps; None if `data.test` replaces that backtest.
        refit: The training on all steps, unless `fit.refit` is false.
    """

    task: ForecastTask
    training_result: TrainingResult
    scored_rows: ScoredRows | None
    refit: RefitRecord | None


@dataclass
class _ProgressOnlyObserver(TrainingObserver):
    """Forwards progress but no epoch logs, so that a run has one learning curve."""

    observer: TrainingObserver

    def on_progress(self, epochs_done: float, epoch_count: int, loss: float) -> None:
        self.observer.on_progress(epochs_done, epoch_count, loss)

    def on_trained(self) -> None:
        self.observer.on_trained()


def describe_network(data: ForecastData) -> list[LayerSummary]:
    """Implements `ForecastPipeline.describe_network`."""
    dataset = data.dataset
    trainer = ForecastTrainer(data.plan, dataset.inputs, dataset.panel, choose_devices("cpu"))
    return describe_layers(trainer.network)


def train(
    job: TrainingJob,
    data: ForecastData,
    directory: Path,
    observer: TrainingObserver,
    checkpoint: Checkpoint,
) -> TrainingOutput | None:
    """Implements `ForecastPipeline.train`."""
    dataset = data.dataset
    devices = choose_devices(data.plan.device, job.config.fit.deterministic)
    checkpoint.is_writer = devices.is_chief
    with devices.scope():
        trainer = ForecastTrainer(data.plan, dataset.inputs, dataset.panel, devices)
        layers = describe_layers(trainer.network)
        observer.on_network(layers, devices.name)
        result = _train_and_backtest(data, trainer, observer, checkpoint)
    if not devices.is_chief:
        return None
    targets = Targets((replace(data.plan.targets.items[0], task=result.task),))
    with use_cpu():
        graph = _save_model(directory, dataset, trainer.build_inference_model(targets))
    scored_rows, split_sizes = result.scored_rows, dataset.split_sizes
    if scored_rows is None:
        scored_rows = _score_test_source(data, ForecastModel(dataset.inputs, result.task, graph))
        split_sizes |= {"test": len(scored_rows)}
    return TrainingOutput(
        graph=graph,
        targets=targets,
        training_result=result.training_result,
        layers=layers,
        device=devices.name,
        data_record=DataRecord(
            fingerprints=job.fingerprints,
            sources=format_sources(job.config.data),
            slice_columns=dataset.slices,
            legacy_encoding=dataset.source.legacy_encoding,
        ),
        split_sizes=split_sizes,
        excluded_row_counts=dataset.exclusions.row_counts,
        scored_rows=scored_rows,
        scored_split="test",
        baselines=[{}],  # The naive baselines need no training, and are part of `scored_rows`.
        extra_scores=Scores(panel=dataset.summarize_panel()),
        refit=result.refit,
    )


def _train_and_backtest(
    data: ForecastData, trainer: ForecastTrainer, observer: TrainingObserver, checkpoint: Checkpoint
) -> _BacktestResult:
    """Runs the trainings. Callbacks monitor the first, whose best epoch the others train up to."""
    dataset, fit_config = data.dataset, data.plan.config.fit
    [target] = data.plan.targets.items
    task = target.task
    assert isinstance(task, ForecastTask)
    model = ForecastModel(dataset.inputs, task, trainer.graph)
    has_callbacks = bool(fit_config.early_stopping or fit_config.callbacks)
    calibration_sets: list[ForecastCalibrationSet] = []
    results: list[TrainingResult] = []
    last_backtest = None
    if not dataset.config.should_refit:
        last_backtest = dataset.test_backtest or dataset.validation_backtest

    def train_up_to(backtest: Backtest | None) -> TrainingResult:
        panel = backtest.training_panel if backtest else dataset.panel
        reports_epochs = not results if has_callbacks else backtest is last_backtest
        stage_observer = observer if reports_epochs else _ProgressOnlyObserver(observer)
        if results:
            return trainer.train(panel, stage_observer, results[0].best_epoch)
        validation = backtest if backtest is dataset.validation_backtest else None
        epochs = fit_config.epochs or 0
        return trainer.train(
            panel, stage_observer, epochs, validation, checkpoint, use_callbacks=True
        )

    scored_rows = None
    if dataset.validation_backtest:
        log.info("Training up to the validation steps")
        results.append(train_up_to(dataset.validation_backtest))
        calibration_sets.append(
            BacktestForecasts.from_backtest(model, dataset.validation_backtest).calibration_set
        )
    if dataset.test_backtest:
        log.info("Training up to the test steps")
        results.append(train_up_to(dataset.test_backtest))
        forecasts = BacktestForecasts.from_backtest(model, dataset.test_backtest)
        calibrated_task = _calibrate(dataset, task, calibration_sets)
        scored_rows = _score_backtest(dataset, forecasts, calibrated_task)
        calibration_sets.append(forecasts.calibration_set)
    refit = None
    if dataset.config.should_refit:
        log.info("Training on all steps")
        results.append(train_up_to(None))
        refit = RefitRecord(
            row_count=sum(dataset.split_sizes.values()),
            epoch_count=len(results[-1].history),
            seconds=results[-1].seconds,
            is_scored=scored_rows is None,
        )
    reported = results[0] if has_callbacks else results[-1]
    reported = replace(reported, seconds=sum(result.seconds for result in results))
    task = _calibrate(dataset, task, calibration_sets)
    return _BacktestResult(task, reported, scored_rows, refit)


def _calibrate(
    dataset: SeriesDataset, task: ForecastTask, calibration_sets: list[ForecastCalibrationSet]
) -> ForecastTask:
    """A warm start with too few new steps for full backtests keeps its parent's calibration."""
    parent = dataset.parent
    if parent and dataset.has_shortened_backtests and (inherited := parent.find_calibration(task)):
        return replace(task, calibration=inherited)
    return task.calibrate(calibration_sets)


def _score_backtest(
    dataset: SeriesDataset, forecasts: BacktestForecasts, task: ForecastTask
) -> ScoredRows:
    """Converts the test steps' forecasts to scored rows, with counts of their unusual inputs."""
    inputs = dataset.inputs
    rows = forecasts.to_scored_rows(task, inputs.group, dataset.source.slices)
    issue_counter = InputIssueCounter(inputs.table_preprocessor, dataset.preprocessing.summaries)
    issue_counter.add_chunk(
        {
            name: dataset.source.load_column(name)[rows.row_indices]
            for name in inputs.table_preprocessor.features_by_column
        }
    )
    return replace(rows, input_issue_counts=get_input_counts(issue_counter))


def _score_test_source(data: ForecastData, model: ForecastModel) -> ScoredRows:
    """Forecasts the rows of `data.test` with the saved model."""
    dataset = data.dataset
    expected_columns = [dataset.inputs.target, *dataset.inputs.column_formats]
    settings = data.plan.config.to_dict()["data"]
    options = ReadOptions.from_config(settings, expected_columns, is_inference=True)
    options = replace(options, legacy_encoding=dataset.source.legacy_encoding)
    ends = dataset.series_ends
    slice_formats = dict.fromkeys(dataset.slices, ColumnFormat("category"))
    scorer = LaterRowScorer(model, ends, slice_formats, dataset.preprocessing.summaries)
    return scorer.score(read_table(dataset.config.data.test, options), dataset.panel)


def _save_model(directory: Path, dataset: SeriesDataset, model: InferenceModel) -> PredictFunction:
    """Writes the model files and the end of each series, and returns the exported graph."""
    missing_markers = dataset.config.data.missing
    parity_data = ForecastParityCheckData.from_panel(
        model, dataset.panel, ReadOptions(missing=missing_markers)
    )
    dataset.series_ends.save(directory)
    return write_models(directory, model, parity_data, missing_markers, build_forecast_functions)
