"""Reads an image directory as a table with the columns `image`, `label` and `subfolder`.

`label` and `subfolder` are the first and second directory in each image's relative path.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from annctl.data.images.spec import IMAGE_SUFFIXES
from annctl.data.table import ReadOptions, Table
from annctl.errors import UserError, format_quoted_list
from annctl.reason_codes import Reason, ReasonCode

IMAGE_COLUMN, LABEL_COLUMN, SUBDIRECTORY_COLUMN = "image", "label", "subfolder"
_HIDDEN_PREFIXES = (".", "__MACOSX")
_SUPPORTED_FORMATS = "JPEG, HEIC, AVIF, PNG, BMP, GIF, WebP or TIFF"
log = logging.getLogger(__name__)


@dataclass
class _DirectoryContents:
    """The relative paths of all files below a directory, by category."""

    images: list[str] = field(default_factory=list)
    non_images: list[str] = field(default_factory=list)
    hidden_files: list[str] = field(default_factory=list)
    non_utf8_paths: list[str] = field(default_factory=list)

    def count_excluded_files(self) -> Counter[Reason]:
        """Returns the number of excluded files, by reason."""
        counts = {
            Reason(ReasonCode.NON_IMAGE_FILE, _summarize_suffixes(self.non_images)): len(
                self.non_images
            ),
            Reason(ReasonCode.HIDDEN_FILE): len(self.hidden_files),
            Reason(ReasonCode.NON_UTF8_FILENAME): len(self.non_utf8_paths),
        }
        return Counter({reason: count for reason, count in counts.items() if count})


def list_image_files(directory: Path) -> list[str]:
    """Returns the relative paths of the images below `directory`."""
    return _scan_directory(directory).images


def read_image_directory(directory: Path, source_name: str, options: ReadOptions) -> Table:
    """Returns one row per image below `directory`. Other files are counted as excluded."""
    contents = _scan_directory(directory)
    if not contents.images:
        raise UserError(
            f"{source_name} is a directory without images ({_SUPPORTED_FORMATS}).",
            f"To read the tables in it as one, use a glob such as {source_name}/*.csv.",
        )
    columns = {IMAGE_COLUMN: contents.images}
    for depth, name in enumerate((LABEL_COLUMN, SUBDIRECTORY_COLUMN)):
        directory_names = [_get_directory_name(path, depth) for path in contents.images]
        if any(directory_names):
            columns[name] = directory_names
    if LABEL_COLUMN in columns and not options.is_inference:
        _validate_class_directories(directory, source_name, contents)
    arrays = {name: pa.chunked_array([values], pa.string()) for name, values in columns.items()}
    line_numbers = np.zeros(len(contents.images), int)
    return Table(
        arrays,
        [source_name],
        line_numbers,
        options,
        base_directory=directory,
        excluded_row_counts=contents.count_excluded_files(),
    )


def _validate_class_directories(
    directory: Path, source_name: str, contents: _DirectoryContents
) -> None:
    """Rejects a class directory that has files but no readable image, and warns of empty ones."""
    from annctl.data.images.decoding import is_readable_image

    images_by_class = _group_by_class(contents.images)
    other_files_by_class = _group_by_class(contents.non_images + contents.non_utf8_paths)
    empty_names = []
    for path in sorted(directory.iterdir()):
        name = path.name
        if name.startswith(_HIDDEN_PREFIXES) or not path.is_dir():
            continue
        files = images_by_class[name] + other_files_by_class[name]
        if not files:
            empty_names.append(name)
        elif not any(is_readable_image(f"{directory}/{image}") for image in images_by_class[name]):
            raise UserError(
                f"{source_name}/{name} would be a class, but none of its files "
                f"({_summarize_suffixes(files)}) is a readable image.",
                f"Save them as {_SUPPORTED_FORMATS}, "
                f"or move the directory out of {source_name} if it is not a class.",
            )
    if empty_names:
        log.warning(
            f"These directories in {source_name} are empty, so they are not classes: "
            f"{format_quoted_list(empty_names)}."
        )


def _scan_directory(directory: Path) -> _DirectoryContents:
    contents = _DirectoryContents()
    for path, is_hidden in _walk_files(directory):
        if is_hidden:
            contents.hidden_files.append(path)
        elif not path.lower().endswith(IMAGE_SUFFIXES):
            contents.non_images.append(path)
        elif path.encode(errors="replace").decode() != path:
            contents.non_utf8_paths.append(path)
        else:
            contents.images.append(path)
    return contents


def _walk_files(directory: Path) -> Iterator[tuple[str, bool]]:
    """Yields `(relative path, is_hidden)` for each file below `directory`, in a fixed order."""

    def raise_unless_hidden(error: OSError) -> None:
        if not _is_hidden(Path(error.filename).relative_to(directory)):
            raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from error

    for parent, subdirectories, filenames in os.walk(
        directory, onerror=raise_unless_hidden, followlinks=True
    ):
        subdirectories[:] = sorted(
            name for name in subdirectories if not _is_symlink_cycle(Path(parent, name))
        )
        relative_parent = Path(parent).relative_to(directory)
        prefix = "".join(f"{component}/" for component in relative_parent.parts)
        is_parent_hidden = _is_hidden(relative_parent)
        for name in sorted(filenames):
            yield prefix + name, is_parent_hidden or name.startswith(".")


def _is_hidden(path: Path) -> bool:
    return any(component.startswith(_HIDDEN_PREFIXES) for component in path.parts)


def _is_symlink_cycle(path: Path) -> bool:
    """Returns whether `path` links to one of its ancestors, whose images would be listed again."""
    return path.is_symlink() and any(map(path.samefile, path.parents))


def _get_directory_name(relative_path: str, depth: int) -> str:
    """Returns the directory at zero-based `depth` in `relative_path`, or "" if there is none."""
    *directories, _filename = relative_path.split("/")
    return directories[depth] if depth < len(directories) else ""


def _group_by_class(relative_paths: list[str]) -> dict[str, list[str]]:
    paths_by_class = defaultdict(list)
    for path in relative_paths:
        paths_by_class[_get_directory_name(path, 0)].append(path)
    return paths_by_class


def _summarize_suffixes(paths: list[str]) -> str:
    """Formats the three most frequent suffixes of `paths` for a message."""
    suffix_counts = Counter(Path(path).suffix.lower() or "no suffix" for path in paths)
    summary = ", ".join(suffix for suffix, _ in suffix_counts.most_common(3))
    summary = summary.encode(errors="replace").decode()
    return f"{summary}, ..." if len(suffix_counts) > 3 else summary
