"""Atomic file writes, checks that outputs overwrite no input or run, and JSON encoding."""

import glob
import json
import math
import mimetypes
import os
import platform
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from annctl.errors import UserError

_RENAME_OUTPUT_HINT = "Choose another name for the output."
# Image suffixes that `mimetypes` does not know on every system.
_UNREGISTERED_IMAGE_SUFFIXES = (".jfif", ".jif", ".pjpeg", ".pjp", ".mpo", ".hif", ".apng")
_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_JOURNAL_SUFFIX = re.compile(r"-(wal|shm|journal)$")
_CONFIG_SCAN_BYTES = 1 << 20
_DATA_SECTION_PATTERN = re.compile(rb"""data["']?\s*:\s*[\r\n{#]""")


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds."""
    validate_local_path(path)
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file.", "Give the path of a file to write.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(path.parent, path.name[-40:])
    try:
        yield temporary_path
        flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def validate_local_path(output_path: Path) -> None:
    """Rejects a URL: as a path, `s3://bucket/name` would create a local directory named `s3:`."""
    if re.match(r"\w\w+:/", output_path.as_posix()):
        hint = "Write it to a local path, then upload it."
        raise UserError(
            f"An output must be a local path, not a {output_path.parts[0]}// URL.", hint
        )


def make_temporary_path(directory: Path, suffix: str = "") -> Path:
    """Returns a unique hidden path in `directory`, without creating it.

    The name contains a hash of the host name and the process ID. Temporary paths of this host's
    terminated processes are deleted.
    """
    prefix = f".partial-{zlib.crc32(platform.node().encode()):08x}-"
    for stale_path in directory.glob(f"{prefix}*"):
        import psutil

        owner_pid = stale_path.name.removeprefix(prefix).partition("-")[0]
        if not owner_pid.isdecimal() or psutil.pid_exists(int(owner_pid)):
            continue
        with suppress(OSError):
            if stale_path.is_dir():
                shutil.rmtree(stale_path)
            else:
                stale_path.unlink()
    return directory / f"{prefix}{os.getpid()}-{os.urandom(4).hex()}{suffix}"


def write_text_atomically(path: Path, text: str) -> None:
    """Writes `text` to a UTF-8 file atomically."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def flush_to_disk(path: Path) -> None:
    """Blocks until the file's content is on persistent storage."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def validate_output_paths(
    output_paths: Iterable[Path | None],
    input_paths: Iterable[Path | str | None],
    config_output_path: Path | None = None,
) -> None:
    """Raises a `UserError` if an output would overwrite another output or a protected file.

    Args:
        output_paths: The files that the command writes. None entries are ignored.
        input_paths: The files, directories and globs that it reads. None entries are ignored.
        config_output_path: The entry of `output_paths` that is itself a config, if any.
    """
    destinations = [output for output in output_paths if output]
    sources = [Path(source) for source in input_paths if source]
    for output in destinations:
        validate_output_path(output, sources, writes_config=output == config_output_path)
    for first, second in combinations(destinations, 2):
        if is_same_file(first, second):
            raise UserError(
                f"Two outputs would be written to {second}, and one would be overwritten.",
                "Give each output a different path.",
            )


def validate_output_path(
    output_path: Path, input_paths: Iterable[Path], writes_config: bool = False
) -> None:
    """Rejects an output that is an input, a file of any run, an image, a database or a config.

    Args:
        output_path: The file to write. Symbolic links are followed.
        input_paths: The files, directories and globs that the command reads.
        writes_config: Whether the output may replace a config that is not in `input_paths`.
    """
    output_path = Path(output_path)
    validate_local_path(output_path)
    if run_directory := _find_containing_run(output_path):
        problem = f"{output_path} is part of the run {run_directory}, and would be overwritten."
        raise UserError(problem, _RENAME_OUTPUT_HINT)
    # A table can refer to images anywhere and no output is an image, so every image is protected.
    if output_path.is_file() and (
        _has_image_suffix(output_path) or _has_image_suffix(_resolve_symlinks(output_path))
    ):
        raise UserError(
            f"{output_path} is an image, and would be overwritten.", _RENAME_OUTPUT_HINT
        )
    if any(_source_contains_file(Path(source), output_path) for source in input_paths):
        raise UserError(
            f"{output_path} is an input too, and would be overwritten.", _RENAME_OUTPUT_HINT
        )
    # A run stores neither its config's path nor the value of a `${NAME}` in a database URL, so
    # these two file types are recognized by their content.
    if _is_sqlite_file(output_path):
        raise UserError(
            f"{output_path} is a SQLite database, and would be overwritten.", _RENAME_OUTPUT_HINT
        )
    if not writes_config and _is_config_file(output_path):
        raise UserError(
            f"{output_path} is a config, and would be overwritten.", _RENAME_OUTPUT_HINT
        )


def is_same_file(first: Path, second: Path) -> bool:
    """Returns whether two paths refer to the same file, which need not exist yet."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return _resolve_symlinks(first) == _resolve_symlinks(second)


def to_json(value: Any, indent: int | None = None) -> str:
    """Encodes `value` as strict JSON, with null for NaN and infinities."""
    return json.dumps(to_json_compatible(value), indent=indent, allow_nan=False)


def to_json_compatible(value: Any) -> Any:
    """Recursively converts tuples, paths, NumPy values and non-finite floats to JSON types."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return to_json_compatible(value.tolist())
    return value


def _find_containing_run(path: Path) -> Path | None:
    """Returns the directory of the run that `path` is a file of, or None."""
    # The unresolved path's parents are checked too, since a run's files may be links into a cache.
    for directory in dict.fromkeys([*path.absolute().parents, *_resolve_symlinks(path).parents]):
        if any(is_same_file(path, run_file) for run_file in _list_run_files(directory)):
            return directory
    return None


def _list_run_files(directory: Path) -> list[Path]:
    """Returns the files of the run in `directory`, or an empty list if it is not a run."""
    record_path = directory / "run.json"
    if not record_path.is_file():
        return []
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(record_path.read_bytes())
        if "format" in content:
            return [record_path, *(directory / name for name in content["files"])]
    # A corrupt run.json lists no files, but the models in its directory may be the only copies.
    if (directory / "model.keras").exists():
        return list(directory.rglob("*"))
    return []


def _source_contains_file(source: Path, output: Path) -> bool:
    """Returns whether reading `source`, a file, directory or glob, would read the file `output`."""
    if is_same_file(source, output):
        return True
    if not output.is_file():
        return False
    if source.is_dir():
        # Only images are read from an image directory, so predictions may be written into it.
        if any(map(_has_image_suffix, source.rglob("*"))):
            return False
        return any(is_same_file(path, output) for path in source.rglob("*"))
    if source.exists():
        return False
    matches = map(Path, glob.iglob(str(source), recursive=True))  # noqa: PTH207
    return any(_source_contains_file(match, output) for match in matches if match.exists())


def _is_sqlite_file(path: Path) -> bool:
    """Whether `path` is a SQLite database, or a journal that holds a database's transactions."""
    database = Path(_SQLITE_JOURNAL_SUFFIX.sub("", str(_resolve_symlinks(path))))
    return any(
        _read_prefix(file, len(_SQLITE_HEADER)) == _SQLITE_HEADER for file in (path, database)
    )


def _is_config_file(path: Path) -> bool:
    """Whether `path` is a non-empty YAML file, or has a `data` section under any other suffix."""
    content = _read_prefix(path, _CONFIG_SCAN_BYTES)
    if content and {path.suffix.lower(), _resolve_symlinks(path).suffix.lower()} & {
        ".yaml",
        ".yml",
    }:
        return True
    if not _DATA_SECTION_PATTERN.search(content):
        return False
    import yaml

    try:
        document = yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        return False
    data_section = document.get("data") if isinstance(document, dict) else None
    return isinstance(data_section, dict) and bool(data_section.keys() & {"train", "target"})


def _read_prefix(path: Path, byte_count: int) -> bytes:
    """Up to `byte_count` bytes of a regular file; none if `path` is anything else."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(byte_count)


def _has_image_suffix(path: Path) -> bool:
    media_type = mimetypes.guess_type(f"file{path.suffix}", strict=False)[0] or ""
    return media_type.startswith("image/") or path.suffix.lower() in _UNREGISTERED_IMAGE_SUFFIXES


def _resolve_symlinks(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, this tolerates symlink loops.
