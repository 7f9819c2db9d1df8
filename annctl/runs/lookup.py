"""Finds runs under ./runs by directory, by name or by creation time."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from annctl.errors import UserError, suggest_closest_option
from annctl.runs.run import RECORD_FILE, Run, read_run_json

RUNS_DIRECTORY = Path("runs")
RunEntry = tuple[Path, dict[str, Any] | UserError]  # With its run.json content or read error.
log = logging.getLogger(__name__)


def list_run_directories(root: Path = RUNS_DIRECTORY) -> list[Path]:
    """Returns the run directories under `root`, excluding hidden staging directories."""
    record_paths = [*root.glob(f"*/{RECORD_FILE}"), *root.glob(f"*/*/{RECORD_FILE}")]
    return [
        path.parent
        for path in record_paths
        if not any(part[0] == "." for part in path.relative_to(root).parts)
    ]


def list_runs(root: Path = RUNS_DIRECTORY) -> list[RunEntry]:
    """Returns the runs under `root`, newest first."""
    return _read_entries(list_run_directories(root))


def list_candidate_directories(name_or_path: str | None) -> list[Path]:
    """Returns the run directories among which `find_runs` selects, without reading them."""
    return _list_directories_at(name_or_path) or list_run_directories()


def find_runs(name_or_path: str | None) -> list[RunEntry]:
    """Returns the runs that `name_or_path` denotes, newest first, or raises if there is none.

    Args:
        name_or_path: A run directory, a parent directory of runs, or the name of runs under
            ./runs. None denotes all of those.
    """
    if directories := _list_directories_at(name_or_path):
        return _read_entries(directories)
    if name_or_path is not None:
        return _filter_runs_by_name(list_runs(), name_or_path)
    if runs := list_runs():
        return runs
    raise UserError(
        f"There is no run under ./{RUNS_DIRECTORY}.",
        "Train one with 'annctl train CONFIG', or give --run DIR.",
    )


def find_run(name_or_path: str | os.PathLike[str] | None = None, must_pass: bool = False) -> Run:
    """Opens the latest of `find_runs(name_or_path)`.

    With `must_pass`, runs that failed their gates are skipped, unless `name_or_path` is their
    directory.
    """
    name = None if name_or_path is None else os.fspath(name_or_path)
    if name is not None and (Path(name) / RECORD_FILE).exists():
        return Run.open(Path(name))
    runs = find_runs(name)
    for directory, record in runs:
        if isinstance(record, UserError):
            raise record  # Falling back to an older model would pass unnoticed.
        if record["passed"] or not must_pass:
            return Run.open(directory)
        log.warning(f"Skipping {directory}, which failed its gates.")
    raise UserError(
        "Every such run failed its gates.",
        f"To use one anyway, give its directory: --run {shlex.quote(str(runs[0][0]))}",
    )


def _list_directories_at(path: str | None) -> list[Path]:
    """Returns `path` if it is a run directory, and otherwise those under it."""
    if path is None:
        return []
    return [Path(path)] if (Path(path) / RECORD_FILE).exists() else list_run_directories(Path(path))


def _read_entries(directories: list[Path]) -> list[RunEntry]:
    entries: list[tuple[float, Path, dict[str, Any] | UserError]] = []
    for directory in directories:
        try:
            record = read_run_json(directory)
            entries.append((record["created"], directory, record))
        except UserError as error:
            entries.append(((directory / RECORD_FILE).stat().st_mtime, directory, error))
    entries.sort(key=lambda entry: entry[:2], reverse=True)
    return [(directory, record) for _, directory, record in entries]


def _filter_runs_by_name(runs: list[tuple[Path, Any]], name: str) -> list[tuple[Path, Any]]:
    def get_names(directory: Path, record: Any) -> set[str]:
        return {directory.parts[1]} | ({record["name"]} if isinstance(record, dict) else set())

    if matching_runs := [run for run in runs if name in get_names(*run)]:
        return matching_runs
    if Path(name).exists():
        read_run_json(Path(name))
    known_names = sorted(set().union(*(get_names(*run) for run in runs)))
    raise UserError(
        f"There is no run '{name}'.",
        suggest_closest_option(name, known_names) if known_names else "Give a run's directory.",
    )
