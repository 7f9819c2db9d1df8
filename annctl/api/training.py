"""`annctl.train`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from annctl.api.frames import to_frame
from annctl.api.model import Model
from annctl.config.raw_config import RawConfig
from annctl.config.sources import DataFrameSource
from annctl.config.values import ensure_list
from annctl.dataset.columns.roles import CONFIGURED_DROP_REASONS
from annctl.dataset.summaries import DatasetDescription
from annctl.errors import UserError, format_quoted_list
from annctl.network.internals import release_traced_graphs
from annctl.runs.job import TrainingJob
from annctl.runs.lookup import find_run
from annctl.runs.run import Run
from annctl.training.observer import TrainingObserver
from annctl.workflows.tracking import check_mlflow, log_to_mlflow
from annctl.workflows.train import run_training

log = logging.getLogger(__name__)


class _DroppedColumnLogger(TrainingObserver):
    def on_data(self, description: DatasetDescription) -> None:
        """Logs the columns that were dropped although the config did not ask for it."""
        configured_messages = set(map(str, CONFIGURED_DROP_REASONS))
        columns_by_reason: dict[str, list[str]] = {}
        for column, reason in description.dropped_columns.items():
            if reason not in configured_messages:
                columns_by_reason.setdefault(reason, []).append(column)
        for reason, columns in columns_by_reason.items():
            log.warning(f"Dropped {format_quoted_list(columns, 20)}: {reason}.")


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    data: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    out: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    device: str = "auto",
    mlflow: bool = False,
) -> Model:
    """Trains, evaluates and stores a run, as `annctl train` does.

    Args:
        config: The path of a YAML config, or its content as a dict.
        data: A DataFrame or a path that replaces `data.train`.
        validation: A DataFrame or a path that replaces `data.validation`.
        test: A DataFrame or a path that replaces `data.test`.
        out: The run directory. By default, a new one under runs/NAME.
        init_from: For a warm start, a `Model`, or a run's directory or name.
        overrides: "KEY=VALUE" strings, as for `--set`.
        device: "auto", "cpu" or "gpu".
        mlflow: Whether to log the run to MLflow.

    Returns:
        The trained model. A failed gate does not raise, but sets its `passed` to False.
    """
    if not isinstance(config, str | os.PathLike | Mapping):
        hint = 'For a DataFrame, write train({"data": {"target": COLUMN}}, data=frame).'
        raise UserError(
            f"The config must be a path or a dict, not a {type(config).__name__}.", hint
        )
    if mlflow:
        check_mlflow()
    raw_config, frames = RawConfig.read(config, overrides), {}
    for split, rows in {"train": data, "validation": validation, "test": test}.items():
        argument = "data=" if split == "train" else f"{split}="
        if rows is None:
            continue
        if all(isinstance(item, str | os.PathLike) for item in ensure_list(rows)):
            raw_config.set_value(("data", split), rows, argument)
        else:
            frames[split] = _snapshot_frame(rows)
            raw_config.set_value(("data", split), frames[split], argument)
    job = TrainingJob(
        raw_config.validate(),
        None if out is None else Path(out),
        device,
        init_from=None if init_from is None else os.fspath(init_from),
    )
    run = replace(train_without_progress(job), frames=frames)
    if mlflow:
        log_to_mlflow(run)
    return Model(run)


def train_without_progress(job: TrainingJob) -> Run:
    """Trains a job without printing progress, and opens the stored run."""
    with release_traced_graphs():  # A search may train hundreds of times in one process.
        result = run_training(job, _DroppedColumnLogger())
    if result is None:
        problem = "Among several workers, only the chief has the run."
        raise UserError(problem, "Use 'annctl train' on the others.")
    return find_run(result.run, must_pass=True)


def _snapshot_frame(rows: Any) -> DataFrameSource:
    """Takes a shallow copy, which pandas' copy-on-write isolates from the caller's later edits."""
    frame = to_frame(rows)
    return DataFrameSource(frame.copy(deep=False) if isinstance(frame, pd.DataFrame) else frame)
