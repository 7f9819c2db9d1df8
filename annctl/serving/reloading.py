"""Follows a run name, a directory or a symbolic link, and hot-swaps the served run."""

import gc
import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from annctl.errors import AnnctlError, UserError, format_quoted_list
from annctl.reason_codes import Reason, ReasonCode
from annctl.runs.lookup import find_run, find_runs, list_candidate_directories
from annctl.runs.run import RECORD_FILE, Run
from annctl.serving.app import RunServer, ServedRun
from annctl.tasks.classification.multiclass import MulticlassTask

_POLL_INTERVAL_SECONDS = 0.5
_STRING_VALUE_TYPES = ("category", "text", "multihot")  # These parse any scalar.
_FileVersions = dict[Path, tuple[int, int, int]]  # Inode, change time and size, by path.
log = logging.getLogger(__name__)


class RunFollower:
    """Keeps `server` on the newest run that passed its gates, is intact and is compatible.

    Args:
        name_or_path: As for `find_run`. None follows the name of the latest run.
        server: The server to load runs into.

    Raises:
        UserError: If there is no such run to start with.
    """

    def __init__(self, name_or_path: str | None, server: RunServer) -> None:
        self._name_or_path = name_or_path
        self._run_name = None if name_or_path else find_run(must_pass=True).record.name
        self._server = server
        self._listed_records: _FileVersions = {}
        self._served_record: _FileVersions = {}
        self._rejected_files: dict[Path, _FileVersions] = {}
        self._logged_problems: set[str] = set()
        errors = self._select_run()
        if not self._served_record:
            raise errors[0]
        self._log_errors(errors)

    def poll_until(self, stop_event: threading.Event) -> None:
        """Calls `poll` at a fixed interval until `stop_event` is set."""
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Selects the run again if any candidate has changed on disk, and frees replaced runs."""
        try:
            if self._has_changes():
                self._log_errors(self._select_run())
        except Exception as error:  # For example, a dangling link. The served run is in memory.
            self._log_errors([_convert_error(self._name_or_path, error)])
        if self._server.release_idle_runs():
            gc.collect()  # An application has reference cycles.

    def _has_changes(self) -> bool:
        return self._stat_records() != self._listed_records or any(
            _stat_files(directory.rglob("*")) != files
            for directory, files in self._rejected_files.items()
        )

    def _stat_records(self) -> _FileVersions:
        directories = list_candidate_directories(self._name_or_path)
        return _stat_files(directory.resolve() / RECORD_FILE for directory in directories)

    def _select_run(self) -> list[AnnctlError]:
        """Serves the newest acceptable run, and returns the error of each newer one."""
        self._listed_records, self._rejected_files, errors = self._stat_records(), {}, []
        for listed_directory, record in find_runs(self._name_or_path):
            if isinstance(record, dict) and self._run_name not in (None, record["name"]):
                continue
            directory = listed_directory.resolve()  # A link may change while the run is loaded.
            record_version = _stat_files([directory / RECORD_FILE])
            if record_version == self._served_record:
                break
            file_versions = _stat_files(directory.rglob("*"))
            try:
                served_run = self._load_run(directory, record)
            except Exception as error:  # A damaged graph can fail in any way.
                errors.append(_convert_error(directory, error))
                self._rejected_files[directory] = file_versions
                if directory / RECORD_FILE in self._served_record:
                    break  # The served run was overwritten, which is not a rollback.
                continue
            # After a concurrent change, the files may be of two runs. The next poll retries.
            if not self._served_record or self._stat_records() == self._listed_records:
                self._activate_run(served_run)
                self._served_record = record_version
            break
        return errors

    def _load_run(self, directory: Path, record: dict[str, Any] | UserError) -> ServedRun:
        if isinstance(record, UserError):
            raise record
        run = Run.open(_shorten_path(directory))
        if not run.record.passed:
            hint = "To serve it anyway, give its directory without --reload."
            raise UserError(f"{run.path} failed its gates.", hint)
        for name in run.record.checksums:
            run.get_verified_path(name)
        if self._served_record:
            run = _adapt_to_clients(run, self._server.current.run)
        return self._server.load_run(run)

    def _activate_run(self, served_run: ServedRun) -> None:
        previous = self._server.current.run if self._served_record else None
        self._server.activate_run(served_run)
        if previous is None:
            return
        log.info(f"Serving {served_run.label}")
        old_columns, new_columns = (
            run.preprocessor.features_by_column for run in (previous, served_run.run)
        )
        if added := [name for name in new_columns if name not in old_columns]:
            log.warning(f"It also reads {format_quoted_list(added)}, imputed where omitted.")
        if removed := [name for name in old_columns if name not in new_columns]:
            log.warning(f"It ignores {format_quoted_list(removed)}, which the previous run read.")

    def _log_errors(self, errors: list[AnnctlError]) -> None:
        for error in errors:
            if error.problem not in self._logged_problems:
                self._server.monitor.record_rejected_run()
                log.warning(f"{error.problem} Serving {self._server.current.label}.")
        self._logged_problems = {error.problem for error in errors}


def _adapt_to_clients(run: Run, previous: Run) -> Run:
    """Returns `run`, extended to accept and ignore the columns that only `previous` accepts.

    Raises:
        UserError: If the requests or the responses of `previous` would not be valid for `run`.
    """
    old_features, new_features = (item.preprocessor.features_by_column for item in (previous, run))
    shared_columns = [name for name in old_features if name in new_features]
    differences = [
        f"it reads '{name}' as {new_type}, not {old_type}"
        for name in shared_columns
        if (new_type := new_features[name].value_type)
        != (old_type := old_features[name].value_type)
        and not (new_type in _STRING_VALUE_TYPES and old_type not in ("image", "multihot"))
    ]
    if _describe_task(run) != _describe_task(previous):
        differences = [f"its task is {_describe_task(run)}, not {_describe_task(previous)}"]
    elif not shared_columns:
        differences = ["it reads none of the served run's columns"]
    if differences:
        raise UserError(f"{run.path} needs a restart of the server: {differences[0]}.")
    accepted_columns = [*old_features, *previous.record.dropped_columns]
    removed_columns = {
        name: Reason(ReasonCode.DROPPED_BY_CONFIG)
        for name in accepted_columns
        if name not in new_features
    }
    dropped_columns = removed_columns | run.record.dropped_columns
    return replace(run, record=replace(run.record, dropped_columns=dropped_columns))


def _describe_task(run: Run) -> str:
    """Describes what determines the routes and the keys of a response."""
    descriptions = []
    for task in run.targets.tasks:
        # A new class can turn a binary task into a multi-class one, with the same response keys.
        name = "classification" if isinstance(task, MulticlassTask) else task.name
        descriptions.append(f"{name} of '{task.column}'" if task.column else name)
    has_window = run.preprocessor.window and not run.is_forecast
    return " and ".join(sorted(descriptions)) + (" with data.window" if has_window else "")


def _convert_error(location: Path | str | None, error: Exception) -> AnnctlError:
    if isinstance(error, AnnctlError):
        return error
    return AnnctlError(f"{location} cannot be loaded ({type(error).__name__}: {error}).")


def _shorten_path(path: Path) -> Path:
    """Returns the absolute `path` relative to the working directory, if it is inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _stat_files(paths: Iterable[Path]) -> _FileVersions:
    versions = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            versions[path] = status.st_ino, status.st_ctime_ns, status.st_size
    return versions
