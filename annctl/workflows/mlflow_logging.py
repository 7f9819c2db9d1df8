"""The steps of `train --mlflow` that import MLflow."""

import logging
import os
import re
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric

from annctl.files import to_json
from annctl.reports.config_file import format_yaml
from annctl.reports.results import TrainingSummary
from annctl.runs.run import Run
from annctl.serialization import serialize
from annctl.workflows.report import write_report
from annctl.workflows.runs import flatten_config

_MAX_NAME_LENGTH, _MAX_VALUE_LENGTH = 250, 6000
log = logging.getLogger(__name__)


def validate_experiment() -> None:
    """Raises unless the store responds and the configured experiment can take a new run."""
    client = mlflow.MlflowClient()
    if experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        experiment = client.get_experiment(experiment_id)
    elif experiment_name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        experiment = client.get_experiment_by_name(experiment_name)  # None until its first run
    else:
        experiment = next(iter(client.search_experiments(max_results=1)), None)
    if experiment and experiment.lifecycle_stage != "active":
        raise ValueError(f"the experiment '{experiment.name}' is deleted. Restore it first.")


def log_run(run: Run) -> str:
    """Logs the config, metrics, gate results and report, and returns the MLflow run's id."""
    record, timestamp_ms = run.record, int(1000 * time.time())
    parent_run = mlflow.active_run()
    experiment_id = parent_run.info.experiment_id if parent_run else None
    with mlflow.start_run(
        run_name=record.name, experiment_id=experiment_id, nested=bool(parent_run)
    ) as mlflow_run:
        settings = flatten_config(record.config)
        mlflow.log_params(
            {_sanitize_name(key): str(value)[:_MAX_VALUE_LENGTH] for key, value in settings}
        )
        mlflow.set_tags(_build_tags(run))
        metrics = [
            Metric(_sanitize_name(name), value, timestamp_ms, step)
            for name, value, step in _generate_metrics(run)
        ]
        mlflow.MlflowClient().log_batch(mlflow_run.info.run_id, metrics)
        with tempfile.TemporaryDirectory(prefix="annctl-") as directory:
            _write_artifacts(run, Path(directory))
            mlflow.log_artifacts(directory)
    log.info(f"Logged to MLflow as run {mlflow_run.info.run_id}.")
    return mlflow_run.info.run_id


def _generate_metrics(run: Run) -> Iterator[tuple[str, float, int]]:
    """Yields (name, value, step) for each metric. The step of a learning curve is the epoch."""
    record = run.record
    values: dict[str, Any] = {"seconds": record.total_seconds, "gates_passed": int(record.passed)}
    for prefix, target_metrics in zip(
        run.targets.prefixes, record.scores.targets.values(), strict=True
    ):
        values |= {prefix + name: value for name, value in target_metrics.metrics.items()}
        for baseline, metrics in target_metrics.baselines.items():
            baseline_values = {
                f"baselines/{baseline}/{prefix}{name}": value for name, value in metrics.items()
            }
            values |= baseline_values
    yield from ((name, value, 0) for name, value in values.items() if value is not None)
    for logs in record.history:
        for name, value in logs.items():
            if name != "epoch" and value is not None:
                yield f"epochs/{name}", value, int(logs["epoch"])


def _build_tags(run: Run) -> dict[str, str]:
    record = run.record
    tags = {
        "annctl.run": str(run.path.resolve()),
        "annctl.version": record.versions["annctl"],
        "annctl.scored_on": record.evaluation_split,
        "annctl.passed": str(record.passed).lower(),
    }
    for gate in record.scores.gates:
        name = _sanitize_name(f"gates/{gate.name}")
        has_failed = tags.get(name) == "failed" or not gate.passed  # It may have two bounds.
        tags[name] = "failed" if has_failed else "passed"
    return tags


def _write_artifacts(run: Run, directory: Path) -> None:
    (directory / "config.yaml").write_text(format_yaml(run.record.config), encoding="utf-8")
    result = serialize(TrainingSummary.from_run(run))
    del result["run"], result["skipped"]  # These describe the command, and not the run.
    (directory / "result.json").write_text(to_json(result, indent=1))
    write_report(run, directory / "report.html", None)


def _sanitize_name(name: str) -> str:
    """Converts a name, which may contain a user's column name, to one that MLflow accepts."""
    dotted_name = re.sub(r"\[(\d+)\]", r".\1", name)
    sanitized = re.sub(r"[^\w\-. /]|(?<![^/])\.+(?![^/])|(?<![^/])/|/$", "_", dotted_name)
    if sanitized == dotted_name and len(sanitized) <= _MAX_NAME_LENGTH:
        return sanitized
    # The checksum distinguishes names that differ only in replaced or truncated characters.
    return f"{sanitized[: _MAX_NAME_LENGTH - 10]}_{zlib.crc32(name.encode()):08x}"
