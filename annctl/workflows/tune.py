"""`annctl tune`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from annctl.config.raw_config import RawConfig
from annctl.config.schema import Config
from annctl.config.search import make_default_ranges, parse_search_ranges
from annctl.config.values import get_component_arguments
from annctl.dataset.dataset import Dataset
from annctl.dataset.loading import adapt_dataset, load_dataset
from annctl.errors import require_extra
from annctl.files import validate_output_paths, write_text_atomically
from annctl.network.plan import resolve_training_plan
from annctl.reports.config_file import format_yaml
from annctl.runs.job import TrainingJob
from annctl.runs.paths import list_input_paths, list_log_paths
from annctl.tuning.objective import Objective
from annctl.tuning.results import TuningResult
from annctl.tuning.trial import TuningObjective

_AUTO_SECTIONS = ("model", "compile", "fit", "decision")


def run_tuning(
    raw_config: RawConfig,
    config_path: Path,
    trial_count: int,
    output: Path | None,
    ray_address: str | None,
    device: str,
) -> TuningResult:
    """Runs the remaining trials of a hyperparameter search, and writes the best config.

    Args:
        raw_config: The config, which may contain search ranges.
        config_path: The file that it was read from.
        trial_count: Total number of trials, including those of an interrupted search.
        output: Where to write the best config. By default, CONFIG.tuned.yaml.
        ray_address: The Ray cluster to run on, or None for this process.
        device: "auto", "cpu" or "gpu".
    """
    if ray_address:
        require_extra("ray", "ray", "optuna")
    else:
        require_extra("tune", "optuna")
    from annctl.tuning.study import Study

    job = TrainingJob(raw_config.validate())
    output = output or config_path.with_name(f"{config_path.stem}.tuned.yaml")
    inputs = [config_path, *list_input_paths(job.config)]
    validate_output_paths([output, *list_log_paths(job.config)], inputs, config_output_path=output)
    create_objective = _create_forecast_objective if job.config.data.horizon else _create_objective
    objective = create_objective(raw_config, job, device)
    study = Study(job, objective, trial_count)
    if study.remaining_trial_count and ray_address:
        from annctl.tuning.cluster import run_study_on_cluster

        run_study_on_cluster(study, ray_address)
    elif study.remaining_trial_count:
        study.run_locally()
    outcome = study.summarize_trials()
    score = f"validation {objective.metric} {outcome['best']['value']:.4g}"
    heading = f"# The best of {len(outcome['trials'])} trials: {score}.\n"
    write_text_atomically(
        output, heading + format_yaml(study.build_best_config().relocate_content(output))
    )
    return {**outcome, "config": str(output)}


def _create_forecast_objective(raw_config: RawConfig, job: TrainingJob, device: str) -> Objective:
    """Like `_create_objective`, for a config with `data.horizon`."""
    from annctl.forecasting.dataset import load_series_dataset
    from annctl.forecasting.plan import resolve_forecast_plan
    from annctl.tuning.forecast_trial import ForecastObjective

    dataset = load_series_dataset(job.config)
    if not dataset.validation_backtest or job.config.fit.epochs == 0:
        hint = "Give a longer history or a shorter horizon, and set fit.epochs above 0."
        raise job.config.make_error(("fit",), "trials need epochs and validation steps.", hint)
    if not (ranges := parse_search_ranges(raw_config)):
        resolved_config = resolve_forecast_plan(dataset).config
        _set_resolved_sections(raw_config, resolved_config.to_dict())
        ranges = make_default_ranges(resolved_config)
    return ForecastObjective(raw_config, ranges, dataset, device)


def _set_resolved_sections(raw_config: RawConfig, settings: dict[str, Any]) -> None:
    for section in _AUTO_SECTIONS:
        raw_config.set_value((section,), settings[section], "tune")


def _create_objective(raw_config: RawConfig, job: TrainingJob, device: str) -> Objective:
    """Uses the config's search ranges, or else default ranges around the resolved config."""
    dataset = load_dataset(job.config)
    if not dataset.has_validation or job.config.fit.epochs == 0:
        hint = "Set fit.validation_split above 0."
        raise job.config.make_error(("fit",), "trials need epochs and validation rows.", hint)
    dataset = replace(dataset, test=dataset.test[:0])
    if ranges := parse_search_ranges(raw_config):
        return TuningObjective(raw_config, ranges, dataset, device)
    resolved_config = resolve_training_plan(dataset).config
    _expand_auto_settings(raw_config, resolved_config, dataset)
    return TuningObjective(
        raw_config,
        make_default_ranges(resolved_config),
        adapt_dataset(dataset, raw_config.validate()),
        device,
    )


def _expand_auto_settings(raw_config: RawConfig, resolved_config: Config, dataset: Dataset) -> None:
    """Writes the settings that `auto` chose into `raw_config`, so that trials can vary them."""
    settings = resolved_config.to_dict()
    if resolved_config.data.is_anomaly_detection:
        # The output width equals the input width, and only `auto` adds missing-value indicators.
        get_component_arguments(settings["model"]["layers"][-1]).pop("units", None)
    _set_resolved_sections(raw_config, settings)
    for image_feature in (
        dataset.preprocessor.image_features
    ):  # The preset chose the image size, and is dropped with `auto`.
        raw_config.set_value(
            ("preprocessing", image_feature.column), image_feature.get_config(), "tune"
        )
