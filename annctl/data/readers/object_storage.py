"""Lists and downloads objects in S3 and Google Cloud Storage through Arrow's file systems."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pyarrow as pa
from pyarrow import fs

from annctl.data.readers import parquet
from annctl.errors import UserError
from annctl.files import make_temporary_path

_GCS_RETRY_SECONDS = 15  # Arrow's default is 15 minutes.
_CHECKSUM_KEYS = ("ETag", "crc32c", "md5Hash")
_MAX_CONCURRENT_LISTINGS = 16
# Arrow reports S3's x-amz-bucket-region header only in the message of its error.
_BUCKET_REGION = re.compile(r"the bucket is located in '([\w-]+)'\.$")
_HINTS = {
    "s3": "Check the name, the network, and AWS's credentials, AWS_REGION and AWS_ENDPOINT_URL.",
    "gs": "Check the name, the network and GOOGLE_APPLICATION_CREDENTIALS.",
}


@dataclass(frozen=True)
class RemoteObject:
    """An object in S3 or Google Cloud Storage.

    Attributes:
        filesystem: The Arrow file system that accesses the object.
        scheme: `s3` or `gs`.
        path: `bucket/key`.
    """

    filesystem: fs.FileSystem
    scheme: str
    path: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def fetch_fingerprint(self) -> bytes:
        """Returns the size and server-side checksums, which identify it without a download."""
        with _translate_errors(str(self)), self.filesystem.open_input_file(self.path) as file:
            metadata = file.metadata()
            return repr([file.size(), *map(metadata.get, _CHECKSUM_KEYS)]).encode()

    @contextmanager
    def download_temporarily(self) -> Iterator[Path]:
        """Yields a temporary private copy, because most formats are read more than once."""
        directory = make_temporary_path(Path(tempfile.gettempdir()))
        directory.mkdir(mode=0o700)
        download_path = directory / ("object" + "".join(Path(self.path).suffixes[-2:]))
        try:
            with _translate_errors(str(self)):
                stream = self.filesystem.open_input_stream(self.path, compression=None)
                with stream, download_path.open("wb") as file:
                    shutil.copyfileobj(stream, file, 1 << 24)
            yield download_path
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def list_objects(url: str) -> list[RemoteObject]:
    """Resolves `url` to one object, the matches of a glob, or the Parquet files of a directory."""
    scheme = url.partition(":")[0]
    with _translate_errors(url):
        try:
            filesystem, paths = _find_paths(url)
        except OSError as error:
            if not (redirect := _BUCKET_REGION.search(str(error))):
                raise
            filesystem, paths = _find_paths(url, bucket_region=redirect[1])
    if not paths:
        hint = "Name a table, a glob such as 2026-*.csv, or a directory of Parquet files."
        raise UserError(f"{url} does not exist, or contains no table.", hint)
    return [RemoteObject(filesystem, scheme, path) for path in sorted(paths)]


def _find_paths(url: str, bucket_region: str | None = None) -> tuple[fs.FileSystem, list[str]]:
    filesystem, path = _open_filesystem(url, bucket_region)
    if filesystem.get_file_info(path).is_file:
        return filesystem, [path]
    if glob.has_magic(path):
        return filesystem, _expand_glob(filesystem, path)
    return filesystem, _list_parquet_objects(filesystem, path, url)


def _open_filesystem(url: str, bucket_region: str | None) -> tuple[fs.FileSystem, str]:
    """Returns the file system for `url`, and the path within it.

    Only the bucket is parsed as a URL, so that a key may contain spaces, `%` and `#`.
    """
    base_url, query_string = url, ""
    if match := re.fullmatch(r"(.*)\?(\w+=[^?]*)", url):
        base_url, query_string = match.groups()
    scheme, _, path = base_url.partition("://")
    bucket, _, key = path.partition("/")
    parameters = {}
    if scheme == "gs":
        parameters["retry_limit_seconds"] = str(_GCS_RETRY_SECONDS)
    elif region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        parameters["region"] = region
    parameters |= parse_qsl(query_string)
    if bucket_region:
        parameters["region"] = bucket_region
    filesystem, root = fs.FileSystem.from_uri(f"{scheme}://{bucket}?{urlencode(parameters)}")
    return filesystem, f"{root.rstrip('/')}/{key}".rstrip("/")


def _list_files_recursively(filesystem: fs.FileSystem, directory: str) -> list[str]:
    selector = fs.FileSelector(directory, allow_not_found=True, recursive=True)
    return [entry.path for entry in filesystem.get_file_info(selector) if entry.is_file]


def _expand_glob(filesystem: fs.FileSystem, pattern: str) -> list[str]:
    """Returns the files that match `pattern`, except metadata files.

    It lists one directory level per component, and recursively only from a `**` on.
    """
    components = pattern.split("/")
    prefix_length = next(index for index, name in enumerate(components) if glob.has_magic(name))
    paths = ["/".join(components[:prefix_length])]
    with ThreadPoolExecutor(_MAX_CONCURRENT_LISTINGS) as executor:
        for index, component in enumerate(components[prefix_length:], prefix_length):
            if component == "**":
                listings = executor.map(partial(_list_files_recursively, filesystem), paths)
                paths = [path for listing in listings for path in listing]
                break
            is_last = index == len(components) - 1
            file_type = fs.FileType.File if is_last else fs.FileType.Directory
            listings = executor.map(partial(_list_matches, filesystem, component, file_type), paths)
            paths = [path for listing in listings for path in listing]
    matches = [path for path in paths if _match_components(path.split("/"), components)]
    return [path for path in matches if not _is_metadata_path(path.split("/")[prefix_length:])]


def _list_matches(
    filesystem: fs.FileSystem, name_pattern: str, file_type: fs.FileType, directory: str
) -> list[str]:
    """Returns the direct children of `directory` that have `file_type` and match `name_pattern`."""
    entries = filesystem.get_file_info(fs.FileSelector(directory, allow_not_found=True))
    return [
        entry.path
        for entry in entries
        if entry.type == file_type and fnmatchcase(entry.base_name, name_pattern)
    ]


def _match_components(components: list[str], patterns: list[str]) -> bool:
    """Matches a path as a local glob does: `*` within one component, `**` across any number."""
    if not components or not patterns:
        return not components and not patterns
    if patterns[0] == "**":
        return any(
            _match_components(components[start:], patterns[1:])
            for start in range(len(components) + 1)
        )
    return fnmatchcase(components[0], patterns[0]) and _match_components(
        components[1:], patterns[1:]
    )


def _list_parquet_objects(filesystem: fs.FileSystem, directory: str, url: str) -> list[str]:
    relative_components = {
        path: path[len(directory) + 1 :].split("/")
        for path in _list_files_recursively(filesystem, directory)
    }
    if any(
        components[0] == parquet.DELTA_LOG_DIRECTORY for components in relative_components.values()
    ):
        raise parquet.make_delta_table_error(url)
    paths = (path for path in relative_components if path.lower().endswith(parquet.SUFFIXES))
    return [path for path in paths if not _is_metadata_path(relative_components[path])]


def _is_metadata_path(components: list[str]) -> bool:
    return any(parquet.is_metadata_name(name) and "=" not in name for name in components)


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    """Re-raises I/O and Arrow errors as a `UserError` with a hint for the scheme of `url`."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        problem = f"{url} cannot be read: {str(error).rstrip('. ')}."
        raise UserError(problem, _HINTS[url.partition(":")[0]]) from error
