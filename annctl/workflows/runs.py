"""`annctl runs`."""

import datetime
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from annctl.config.document import KeyPath, format_key
from annctl.errors import UserError
from annctl.evaluation.metric_changes import compute_metric_changes
from annctl.reports.documents import ListedRun, ListedTarget, RunListing
from annctl.runs.lookup import find_run, find_runs, list_runs
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.serialization import serialize_record
from annctl.tasks.targets import get_target_results

log = logging.getLogger(__name__)


def describe_runs(names: list[str]) -> RunListing:
    """Lists the runs under ./runs, lists those of one directory or name, or compares two runs."""
    if len(names) > 2:
        problem = f"Expected at most two arguments, got {len(names)}."
        raise UserError(problem, "Give a directory to list its runs, or two runs to compare.")
    if len(names) == 2:
        return _compare_runs(*map(find_run, names))
    entries = find_runs(names[0]) if names else list_runs()
    return {"runs": [_build_run_entry(directory, record) for directory, record in entries]}


def _compare_runs(first: Run, second: Run) -> RunListing:
    runs = [first, second]
    configs = [run.record.user_config for run in runs]
    if not all(configs):
        old_run = second if first.record.user_config else first
        log.warning(
            f"{old_run.path} does not store its config as written, "
            "so the differences include values that annctl derived."
        )
        configs = [run.record.config for run in runs]
    first_settings, second_settings = map(_get_flat_settings, runs, configs, strict=True)
    differences = {
        key: [first_settings.get(key), second_settings.get(key)]
        for key in first_settings | second_settings
        if first_settings.get(key) != second_settings.get(key)
    }
    metric_changes = compute_metric_changes(first.record.scores, second.record.scores)
    has_same_rows = _have_same_rows(first, second)
    if metric_changes and not has_same_rows:
        log.warning(
            "The runs were scored on different rows. For a paired comparison on newer ones, use "
            f"'annctl evaluate --run {shlex.quote(str(second.path))} "
            f"--against {shlex.quote(str(first.path))} --data FILE'."
        )
    return {
        "runs": [_build_run_entry(run.path, serialize_record(run.record)) for run in runs],
        "differences": differences,
        "metric_changes": metric_changes,
        "same_rows": has_same_rows,
    }


def _have_same_rows(first: Run, second: Run) -> bool:
    """Returns whether both runs were scored on the same rows of the same source."""
    first_source, second_source = (
        (fingerprints := run.record.data.fingerprints).get(
            run.record.evaluation_split, fingerprints["train"]
        )
        for run in (first, second)
    )
    if first_source != second_source:
        return False
    first_rows, second_rows = (ScoredRows.from_run(run).row_indices for run in (first, second))
    return np.array_equal(np.sort(first_rows), np.sort(second_rows))


def _build_run_entry(directory: Path, record: dict[str, Any] | UserError) -> ListedRun:
    if isinstance(record, UserError):
        return {"run": str(directory), "error": record.problem}
    created = datetime.datetime.fromtimestamp(record["created"]).astimezone()
    entry = ListedRun(
        run=str(directory),
        created=created.isoformat(" ", "seconds"),
        name=record["name"],
        gates=record["gates"],
        passed=record["passed"],
    )
    targets = [
        ListedTarget(
            target=target_metrics["target"],
            task=target_metrics["task"],
            metrics=target_metrics["metrics"],
        )
        for target_metrics in get_target_results(record)
    ]
    if len(targets) == 1:
        return {**entry, **targets[0]}
    return {**entry, "targets": {target["target"] or "": target for target in targets}}


def _get_flat_settings(run: Run, config: dict[str, Any]) -> dict[str, Any]:
    """Returns the user's choices: the config, the data's content, plugins and the parent run."""
    record = run.record
    settings = config | {"fingerprints": record.data.fingerprints, "plugins": record.plugin_digests}
    if record.lineage:
        settings["--init-from"] = record.lineage[-1].path
    # An empty section equals an absent one, but `{Adam: {}}` or `{Flatten: {}}` names a component.
    return {
        key: value
        for key, value in flatten_config(
            {name: item for name, item in settings.items() if item != {}}
        )
        if value != []
    }


def flatten_config(value: Any, key: KeyPath = ()) -> Iterator[tuple[str, Any]]:
    """Yields (dotted key, value) for each leaf of a config. A list of scalars is a leaf."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from flatten_config(item, (*key, name))
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from flatten_config(item, (*key, index))
    else:
        yield format_key(key), value
