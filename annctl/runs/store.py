"""Writes a run to a hidden staging directory, and renames it atomically once it is complete."""

import datetime
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from annctl.config.sources import deserialize_all_sources
from annctl.errors import UserError, format_quoted_list
from annctl.files import flush_to_disk, make_temporary_path, to_json
from annctl.runs.lookup import RUNS_DIRECTORY
from annctl.runs.notice import write_notices
from annctl.runs.record import RunRecord
from annctl.runs.run import FORMAT_VERSION, RECORD_FILE, Run, compute_checksum, read_run_json
from annctl.runs.serialization import serialize_record
from annctl.runs.servers import register_servers

_OS_METADATA_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


def get_run_parent_directory(name: str, output_directory: Path | None) -> Path:
    """Returns the directory in which the run directory is created."""
    return output_directory.resolve().parent if output_directory else RUNS_DIRECTORY / name


def check_replaceable(output_directory: Path) -> None:
    """Raises `UserError` unless `output_directory` is absent, empty or contains only a run."""
    if not output_directory.exists() or (
        output_directory.is_dir() and not any(output_directory.iterdir())
    ):
        return
    try:
        run_files = {RECORD_FILE, *read_run_json(output_directory)["files"]}
    except UserError as error:
        problem = (
            f"{output_directory} exists and is not a run that annctl can read, so "
            "it will not be replaced."
        )
        raise UserError(problem, "Choose another --out.") from error
    other_files = (name for name in _list_files(output_directory) if name not in run_files)
    if foreign_files := [name for name in other_files if Path(name).name not in _OS_METADATA_FILES]:
        cause = (
            f"{output_directory} holds files that are not part of its run "
            f"({format_quoted_list(foreign_files, 3)})"
        )
        raise UserError(
            f"{cause}, so it will not be replaced.", "Move them, or choose another --out."
        )


@contextmanager
def create_staging_directory(parent_directory: Path) -> Iterator[Path]:
    """Yields a hidden directory, which is deleted on exit unless `commit_run` has moved it.

    After an error, the parent directories that were created for it are removed if they are empty.
    """
    created_directories = [
        path for path in (parent_directory, *parent_directory.parents) if not path.exists()
    ]
    try:
        parent_directory.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        problem = f"A run cannot be written in {parent_directory}: {error.strerror}."
        raise UserError(problem, "Choose another --out.") from error
    directory = make_temporary_path(parent_directory)
    directory.mkdir(parents=True)  # A concurrent training that failed may have removed the parent.
    try:
        yield directory
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        for path in created_directories:
            with suppress(OSError):
                path.rmdir()
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def commit_run(staging_directory: Path, record: RunRecord, output_directory: Path | None) -> Run:
    """Writes run.json and moves `staging_directory` to its final path.

    Args:
        staging_directory: Contains the run's other files.
        record: The record, to which checksums and the creation time are added.
        output_directory: The final path; None for a timestamped one. A run that failed its gates
            does not replace an existing run, and is stored next to it.
    """
    now = datetime.datetime.now(datetime.UTC)
    register_servers(deserialize_all_sources(record.config["data"]))
    write_notices(staging_directory, record.pretrained_models)
    checksums = {
        name: compute_checksum(staging_directory / name)
        for name in _list_files(staging_directory)
        if name != RECORD_FILE
    }
    record_data = serialize_record(replace(record, created_at=now.timestamp(), checksums=checksums))
    (staging_directory / RECORD_FILE).write_text(
        to_json({"format": FORMAT_VERSION, **record_data}, indent=1)
    )
    for name in [*checksums, RECORD_FILE]:
        flush_to_disk(staging_directory / name)
    timestamp = f"{now:%Y%m%d-%H%M%S}"
    if output_directory is None:
        return Run.open(
            _move_to_unique_path(staging_directory, staging_directory.parent / timestamp)
        )
    destination = output_directory.resolve()
    if not _try_move(staging_directory, destination):
        if not record.passed:
            failed_path = output_directory.with_name(f"{destination.name}.failed-{timestamp}")
            return Run.open(_move_to_unique_path(staging_directory, failed_path))
        _replace_run(staging_directory, destination, timestamp)
    return Run.open(output_directory)


def _replace_run(staging_directory: Path, destination: Path, timestamp: str) -> None:
    """Replaces the run at `destination`. Both runs survive if the process is killed meanwhile."""
    replaced_paths = []
    while not _try_move(staging_directory, destination):
        try:
            check_replaceable(destination)
        except UserError as error:
            new_path = _move_to_unique_path(
                staging_directory, destination.with_name(f"{destination.name}.new-{timestamp}")
            )
            raise UserError(error.problem, f"The new run is in {new_path}.") from error
        with suppress(FileNotFoundError):  # Another training moved it first.
            replaced_paths.append(
                _move_to_unique_path(
                    destination, destination.with_name(f"{destination.name}.replaced-{timestamp}")
                )
            )
    for path in replaced_paths:
        shutil.rmtree(path.rename(staging_directory))


def _move_to_unique_path(source: Path, preferred_path: Path) -> Path:
    numbered_paths = (
        preferred_path.with_name(f"{preferred_path.name}-{number}") for number in count(2)
    )
    return next(path for path in chain([preferred_path], numbered_paths) if _try_move(source, path))


def _try_move(source: Path, destination: Path) -> bool:
    """Renames `source`. Returns False if `destination` exists and is not empty."""
    with suppress(OSError):
        destination.rmdir()  # Succeeds only for an empty directory.
    try:
        source.rename(destination)
    except OSError:
        if destination.exists() and source.exists():
            return False
        raise
    return True


def _list_files(directory: Path) -> list[str]:
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if not path.is_dir()
    )
