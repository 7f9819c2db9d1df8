"""`annctl train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from annctl.cli import ci_reports, options
from annctl.cli.output import print_result


def train(
    config: options.ConfigPath,
    data: options.TrainingData = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run directory. Default: runs/NAME/STAMP.")
    ] = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    seed: options.Seed = None,
    device: options.DeviceChoice = options.Device.auto,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted training.")] = False,
    init_from: Annotated[
        str | None,
        Option(metavar="RUN", help="Warm start: begin with this run's weights and preprocessing."),
    ] = None,
    skip_unchanged: Annotated[
        bool, Option("--skip-unchanged", help="Reuse a run of the same config and data.")
    ] = False,
    folds: Annotated[
        int | None, Option(min=2, max=100, metavar="K", help="Also run K-fold cross-validation.")
    ] = None,
    repeats: Annotated[
        int | None, Option(min=2, max=100, metavar="N", help="Also evaluate N random seeds.")
    ] = None,
    mlflow: Annotated[
        bool, Option("--mlflow", help="Log to the MLflow server that MLFLOW_TRACKING_URI names.")
    ] = False,
    junit: options.Junit = None,
    summary: options.Summary = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Train a network, evaluate it, check its gates and export it."""
    from annctl.reports.ci import get_step_summary_path, write_ci_reports
    from annctl.reports.terminal.training import TerminalProgress, print_training_result
    from annctl.runs.job import TrainingJob
    from annctl.runs.paths import list_input_paths, list_log_paths, validate_no_run_file_collision
    from annctl.runs.run import Run
    from annctl.workflows.tracking import check_mlflow, log_to_mlflow
    from annctl.workflows.train import run_training

    if mlflow:
        check_mlflow()
    options.import_plugins(plugins, as_json)
    validated_config = options.read_raw_config(config, overrides, data, seed).validate()
    inputs = [config, *list_input_paths(validated_config)]
    job = TrainingJob(
        validated_config,
        out,
        device.value,
        resume,
        skip_unchanged,
        folds,
        repeats,
        owns_process=True,
        init_from=init_from,
    )
    outputs = [junit, summary, get_step_summary_path(), *list_log_paths(validated_config)]
    for run_directory in (out, job.parent_run.run.path if job.parent_run else None):
        validate_no_run_file_collision(run_directory, outputs)
    ci_reports.prepare_ci_reports("train", junit, summary, inputs, list_log_paths(validated_config))
    progress = TerminalProgress(is_auto_model=not validated_config.model.layers)
    try:
        result = run_training(job, progress)
    finally:
        progress.on_trained()
    if result is not None:  # In distributed training, only the chief has a result.
        write_ci_reports("train", result, junit, summary)
        if mlflow:
            result = replace(result, mlflow_run_id=log_to_mlflow(Run.open(Path(result.run))))
        print_result(result, as_json, print_training_result)
