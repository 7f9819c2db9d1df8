"""`annctl train`."""

import logging
import time
from dataclasses import replace

from annctl.config.plugins import compute_plugin_digests
from annctl.errors import UserError
from annctl.evaluation.diagnostics.encoders import suggest_pretrained_encoder
from annctl.evaluation.diagnostics.training import diagnose_training
from annctl.evaluation.drift_reference import save_drift_reference
from annctl.evaluation.evaluator import evaluate_metrics_and_gates
from annctl.files import validate_output_paths
from annctl.inference.predictor import Predictor
from annctl.pipelines.base import TrainingData, TrainingOutput
from annctl.pipelines.registry import get_config_pipeline
from annctl.reports.results import TrainingSummary
from annctl.runs.job import TrainingJob
from annctl.runs.paths import list_input_paths, list_log_paths, validate_no_run_file_collision
from annctl.runs.record import RunRecord
from annctl.runs.run import KERAS_MODEL_FILE, Run
from annctl.runs.scores import Scores
from annctl.runs.store import check_replaceable, commit_run, create_staging_directory
from annctl.training.checkpoint import Checkpoint
from annctl.training.gpus import hide_gpus
from annctl.training.observer import TrainingObserver

log = logging.getLogger(__name__)


def run_training(job: TrainingJob, observer: TrainingObserver) -> TrainingSummary | None:
    """Trains, scores and stores a run. Errors in the data are raised before TensorFlow is imported.

    Returns:
        The summary of the run, or None on a worker that is not the chief.
    """
    start_time = time.monotonic()
    if job.skip_unchanged and (earlier_run := job.find_identical_run()):
        return TrainingSummary.from_run(earlier_run, skipped=True)
    _validate_output_paths(job)
    _validate_warm_start(job)
    _ = job.key  # Computed before reading, so a file edited meanwhile never counts as unchanged.

    pipeline = get_config_pipeline(job.config)
    data = pipeline.load(job)
    if job.owns_process and data.plan.device == "cpu":
        hide_gpus()
    checkpoint = _create_checkpoint(job, data.compute_content_digest())
    observer.on_data(data.description)
    for warning in data.description.data_warnings:
        log.warning(warning)

    with create_staging_directory(job.parent_directory) as directory:
        output = pipeline.train(job, data, directory, observer, checkpoint)
        if output is None:
            return None
        output.scored_rows.save(directory)
        record = _build_record(job, output.refit_data or data, output)
        scores = _compute_scores(job, Run(directory, record), output)
        save_drift_reference(Run(directory, record), job.config.data.train)
        record = replace(record, scores=scores, total_seconds=time.monotonic() - start_time)
        run = commit_run(directory, record, job.output_directory)
    checkpoint.delete_files()
    return TrainingSummary.from_run(run, skipped=False)


def _validate_output_paths(job: TrainingJob) -> None:
    validate_output_paths(list_log_paths(job.config), list_input_paths(job.config))
    validate_no_run_file_collision(job.output_directory, list_log_paths(job.config))
    if job.output_directory:
        check_replaceable(job.output_directory)


def _validate_warm_start(job: TrainingJob) -> None:
    """Raises `UserError` if the job would modify its parent run, or cannot start from it."""
    if not (parent := job.parent_run):
        return
    run, data = parent.run, job.config.data
    destination = job.output_directory or job.parent_directory
    if destination.resolve().is_relative_to(run.path.resolve()):
        problem = (
            f"The output directory {destination} would modify {run.path}, the run of --init-from."
        )
        raise UserError(problem, "Choose another --out.")
    validate_no_run_file_collision(run.path, list_log_paths(job.config))
    run.get_verified_path(KERAS_MODEL_FILE)
    if job.fold_count:
        problem = "--folds would score the model on rows that this run was trained on."
        raise parent.make_error(problem, "Leave out --folds.")
    if run.is_forecast != bool(data.horizon):
        expected = run.record.config["data"].get("horizon", "unset")
        raise parent.make_error(f"expected data.horizon to be {expected}, as it was.")
    if not run.is_forecast and run.preprocessor.window != data.window:
        expected = run.preprocessor.window or "unset"
        raise parent.make_error(f"expected data.window to be {expected}, as it was.")


def _create_checkpoint(job: TrainingJob, content_digest: int) -> Checkpoint:
    """Names the checkpoint after the job and its data. With `--resume`, the file must exist."""
    prefix = (
        f".checkpoint-{job.output_directory.resolve().name}-"
        if job.output_directory
        else ".checkpoint-"
    )
    path = job.parent_directory / f"{prefix}{job.key}-{content_digest % 2**32:08x}.npz"
    if job.resume and not path.exists():
        cause = "does not exist"
        if any(job.parent_directory.glob(f"{prefix}*")):
            cause = "was made with another config, or other data, plugins or versions"
        problem = f"There is nothing to resume: a checkpoint in {job.parent_directory} {cause}."
        hint = "Train without --resume. To continue a finished run, give it as --init-from RUN."
        raise UserError(problem, hint)
    return Checkpoint(path, job.resume)


def _build_record(job: TrainingJob, data: TrainingData, output: TrainingOutput) -> RunRecord:
    """Builds the run's record, except for the scores, which are computed from it."""
    config = data.plan.config
    return RunRecord(
        name=config.name,
        job_key=job.key,
        seed=config.seed,
        versions=job.versions,
        config=config.to_dict(),
        user_config=job.config.to_dict(),
        data=output.data_record,
        preprocessor=data.preprocessing.preprocessor,
        summaries=data.preprocessing.summaries,
        targets=output.targets,
        dropped_columns=data.preprocessing.drop_reasons,
        row_counts=output.split_sizes,
        excluded_row_counts=output.excluded_row_counts,
        test_exclusions=output.scored_rows.exclusions,
        evaluation_split=output.scored_split,
        input_issue_counts=output.scored_rows.input_issue_counts,
        layers=output.layers,
        history=output.training_result.history,
        best_epoch=output.training_result.best_epoch,
        training_seconds=output.training_result.seconds,
        device=output.device,
        refit=output.refit,
        data_warnings=data.description.data_warnings,
        lineage=job.lineage,
        pretrained_models=job.describe_pretrained_models(data.preprocessing.preprocessor),
        plugin_digests=compute_plugin_digests(),
    )


def _compute_scores(job: TrainingJob, run: Run, output: TrainingOutput) -> Scores:
    """Computes the metrics, gate results and diagnostics of a run that is not yet stored."""
    record, predictor = run.record, Predictor(run)
    predictor.graph = output.graph
    scores = evaluate_metrics_and_gates(predictor, output.scored_rows)
    for target_metrics, baselines in zip(scores.targets.values(), output.baselines, strict=True):
        target_metrics.baselines.update(baselines)
    diagnostics = diagnose_training(scores, run.targets, record.history, record.best_epoch)
    diagnostics += suggest_pretrained_encoder(job.config, record, scores)
    return replace(
        output.extra_scores,
        targets=scores.targets,
        gates=scores.gates,
        passed=scores.passed,
        advice=diagnostics,
    )
