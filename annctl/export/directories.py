"""Writes directory exports atomically. Only an unmodified earlier export is ever replaced."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from annctl.errors import UserError, format_quoted_list
from annctl.files import make_temporary_path, to_json, validate_local_path
from annctl.runs.run import RECORD_FILE, Run, compute_checksum

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MANIFEST_NAME = ".annctl-export.json"  # Maps each exported file to its checksum.
_BYTECODE_CACHE_NAME = "__pycache__"


@contextmanager
def write_directory_atomically(output: Path, run: Run) -> Iterator[Path]:
    """Yields an empty directory, which is renamed to `output` only if the block succeeds.

    Raises:
        UserError: `output` overlaps the run or this package, or contains other files.
    """
    validate_local_path(output)
    destination = output.resolve()
    for protected_path in (run.path, PACKAGE_DIRECTORY):
        resolved_path = protected_path.resolve()
        if destination.is_relative_to(resolved_path) or resolved_path.is_relative_to(destination):
            raise UserError(f"{output} overlaps {protected_path}.", "Choose another --output.")
    _validate_replaceable(output)
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = make_temporary_path(destination.parent)
    staging_directory.mkdir()
    try:
        yield staging_directory
        manifest_path = staging_directory / _MANIFEST_NAME
        manifest_path.write_text(to_json(_compute_checksums(staging_directory), indent=1))
        manifest_path.chmod(staging_directory.stat().st_mode & 0o666)
        _validate_replaceable(output)
        shutil.rmtree(destination, ignore_errors=True)
        staging_directory.rename(destination)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def copy_run(run: Run, output_directory: Path) -> None:
    """Copies only the files that the run's record lists, and verifies their checksums."""
    for name in [RECORD_FILE, *run.record.checksums]:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run.get_verified_path(name), output_directory / name)


def copy_package(output_directory: Path) -> None:
    """Copies annctl's source, so that the export predicts exactly as this version does."""
    ignore = shutil.ignore_patterns(_BYTECODE_CACHE_NAME)
    shutil.copytree(PACKAGE_DIRECTORY, output_directory / PACKAGE_DIRECTORY.name, ignore=ignore)


def _validate_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if not output.is_dir():
        problem = f"{output} is a file, but this export is a directory."
        raise UserError(problem, "Pass a directory to --output.")
    manifest = {}
    with suppress(OSError, ValueError):
        manifest = dict(json.loads((output / _MANIFEST_NAME).read_bytes()))
    for name in _list_files(output):
        if name not in manifest or compute_checksum(output / name) != manifest[name]:
            problem = (
                f"{output} contains a modified or unrelated file: {format_quoted_list([name])}."
            )
            raise UserError(problem, "Choose another --output, or empty this one.")


def _compute_checksums(directory: Path) -> dict[str, str]:
    return {name: compute_checksum(directory / name) for name in _list_files(directory)}


def _list_files(directory: Path) -> Iterator[str]:
    """Yields relative paths of files and symlinks, except the manifest and bytecode caches."""
    for path in directory.rglob("*"):
        relative_path = path.relative_to(directory)
        is_file = path.is_symlink() or not path.is_dir()
        is_ignored = path.name == _MANIFEST_NAME or _BYTECODE_CACHE_NAME in relative_path.parts
        if is_file and not is_ignored:
            yield relative_path.as_posix()
