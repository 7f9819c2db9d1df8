"""Reads any supported data source, entirely or in chunks. The extension selects a file's format."""

import glob
import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from annctl.config.sources import (
    DataFrameSource,
    QuerySource,
    Source,
    get_local_path,
    get_object_url,
)
from annctl.data.hashing import compute_image_digest
from annctl.data.layout.header import EMPTY_ROW_REASON
from annctl.data.layout.non_data_rows import SourceChunk
from annctl.data.readers import parquet
from annctl.data.readers.database import read_query
from annctl.data.readers.delimited import BLOCK_BYTES, read_delimited
from annctl.data.readers.encodings import detect_encoding
from annctl.data.readers.image_directory import list_image_files, read_image_directory
from annctl.data.readers.records import build_table_from_dataframe, build_table_from_records
from annctl.data.readers.snapshot import QuerySnapshot, compute_table_digest
from annctl.data.readers.text_files import get_compression_codec, read_text_blocks
from annctl.data.table import ReadOptions, Table, concatenate_tables
from annctl.errors import UserError, suggest_closest_option
from annctl.names import normalize_column_name

if TYPE_CHECKING:
    from annctl.data.readers.object_storage import RemoteObject

Sources = Sequence[Source]
_snapshots: WeakKeyDictionary[QuerySource, QuerySnapshot] = WeakKeyDictionary()
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_table(sources: Sources, options: ReadOptions) -> Table:
    """Reads the data rows of all `sources` into one table."""
    table = concatenate_tables(
        [chunk.drop_non_data_rows() for chunk in read_source_chunks(sources, options)]
    )
    if not len(table):
        raise UserError(f"{table.display_name} has a header but no rows.")
    return table


def read_chunks(sources: Sources, options: ReadOptions) -> Iterator[Table]:
    """Yields the data rows of `sources` in chunks, each with its own excluded row counts."""
    return map(SourceChunk.drop_non_data_rows, read_source_chunks(sources, options))


def read_source_chunks(sources: Sources, options: ReadOptions) -> Iterator[SourceChunk]:
    """Yields all rows of `sources` in chunks, with empty rows, totals and remarks only marked."""
    resolved_sources = _resolve_sources(sources)
    for source in resolved_sources:
        if isinstance(source, QuerySource):
            yield from map(SourceChunk, _read_query_or_snapshot(source, options))
        elif isinstance(source, DataFrameSource):
            yield SourceChunk(_read_frame_source(source, options))
        else:
            is_single_file = len(resolved_sources) == 1 and str(source) == _get_name(sources[0])
            for chunk in _read_file(source, options, is_single_file):
                yield chunk
                if not options.is_inference:  # All training files share one `legacy_encoding`.
                    options = chunk.table.options


def expand_local_paths(sources: Sources) -> list[Path]:
    """Expands local paths, globs and Parquet directories to unique files and image directories."""
    paths = []
    for source in filter(None, map(get_local_path, sources)):
        matches = [source] if source.exists() else _expand_glob(source)
        for match in matches:
            parquet_paths = parquet.list_parquet_files(match) if match.is_dir() else []
            paths += parquet_paths if parquet_paths and not list_image_files(match) else [match]
    return list(dict.fromkeys(paths))


def compute_data_fingerprint(sources: Sources, image_tail_bytes: int | None = None) -> str:
    """Returns a SHA-256 hex digest that depends on the data's content but not on its location.

    A query is executed now and its result is cached, so that later reads return the same rows.

    Args:
        sources: The data sources.
        image_tail_bytes: If set, only this many trailing bytes of each image are hashed, and the
            partition directories of local files are ignored.
    """
    digest = hashlib.sha256()
    for source in _resolve_sources(sources):
        if isinstance(source, QuerySource):
            _snapshots[source] = QuerySnapshot(read_query(source, ReadOptions()))
            digest.update(_snapshots[source].digest)
        elif isinstance(source, DataFrameSource):
            digest.update(compute_table_digest(_read_frame_source(source, ReadOptions())))
        elif not isinstance(source, Path):
            digest.update(source.fetch_fingerprint() + _encode_partition_path(Path(source.path)))
        elif source.is_dir():
            for name in list_image_files(source):
                digest.update(
                    os.fsencode(name) + compute_image_digest(f"{source}/{name}", image_tail_bytes)
                )
        elif source.is_file():
            with source.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            if image_tail_bytes is None:
                digest.update(_encode_partition_path(source))
    return digest.hexdigest()


def get_format_suffix(path: Path) -> str:
    """Returns the lowercase extension without any compression suffix: `.csv` for `a.CSV.gz`."""
    uncompressed_path = path.with_suffix("") if get_compression_codec(path) else path
    return uncompressed_path.suffix.lower()


def is_delimited_text(source: Source) -> bool:
    """Returns whether `source` names delimited text files, whose cells have no types."""
    if not isinstance(source, str | Path):
        return False
    typed_suffixes = (*_WORKBOOK_SUFFIXES, *_JSON_LINES_SUFFIXES, *parquet.SUFFIXES)
    return all(
        get_format_suffix(path) not in typed_suffixes and not path.is_dir()
        for path in expand_local_paths([source]) or [Path(source)]
    )


def format_path(path: Path) -> str:
    """Formats `path` for a message, relative to the working directory if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_source(source: Source) -> str:
    """Formats a path, URL, query or DataFrame source for a message."""
    is_local = isinstance(source, str | Path) and not get_object_url(source)
    return format_path(Path(str(source))) if is_local else _get_name(source)


def _get_name(source: Source) -> str:
    if isinstance(source, QuerySource | DataFrameSource):
        return str(source)
    return get_object_url(source) or str(Path(source))


def _resolve_sources(sources: Sources) -> list[Path | RemoteObject | QuerySource | DataFrameSource]:
    """Expands the globs, directories and URLs in `sources`, and removes duplicates."""
    resolved: dict[object, Path | RemoteObject | QuerySource | DataFrameSource] = {}
    for source in sources:
        if isinstance(source, QuerySource | DataFrameSource):
            resolved[source] = source
        elif url := get_object_url(source):
            from annctl.data.readers.object_storage import list_objects

            resolved |= {str(stored_object): stored_object for stored_object in list_objects(url)}
        else:
            resolved |= {path: path for path in expand_local_paths([source])}
    return list(resolved.values())


def _read_query_or_snapshot(query: QuerySource, options: ReadOptions) -> Iterator[Table]:
    if query in _snapshots:
        return _snapshots[query].read_tables(options)
    return read_query(query, options)


def _read_frame_source(frame: DataFrameSource, options: ReadOptions) -> Table:
    if frame.dataframe is None:
        problem = "The run was trained on a DataFrame, and keeps no copy of its rows."
        raise UserError(problem, "Pass the data explicitly.")
    return build_table_from_dataframe(frame.dataframe, options)


def _encode_partition_path(path: Path) -> bytes:
    return os.fsencode("/".join(parquet.get_partition_directories(path)))


def _read_file(
    file: Path | RemoteObject, options: ReadOptions, is_single_file: bool
) -> Iterator[SourceChunk]:
    """Reads a local path or a remote object, and adds its Hive partition columns.

    Args:
        file: A file, an image directory or an object.
        options: The read options.
        is_single_file: Whether `file` is the only source and was named directly. It may then be in
            a `key=value` directory for other reasons, so only expected columns are added.
    """
    local_file: AbstractContextManager[Path]
    if isinstance(file, Path):
        original_path, source_name, local_file = file, format_path(file), nullcontext(file)
    else:
        original_path, source_name, local_file = (
            Path(file.path),
            str(file),
            file.download_temporarily(),
        )
    try:
        with local_file as path:
            partition = parquet.parse_partition_values(original_path) if path.is_file() else {}
            if is_single_file:
                expected_keys = set(map(normalize_column_name, options.expected_columns))
                partition = {
                    key: partition[key]
                    for key in partition
                    if normalize_column_name(key) in expected_keys
                }
            for chunk in _read_local_path(path, source_name, options):
                yield replace(chunk, table=parquet.add_partition_columns(chunk.table, partition))
    except (OSError, pa.ArrowException) as error:
        error_code = getattr(error, "errno", None)
        reason = os.strerror(error_code) if error_code else error
        raise UserError(f"{source_name} cannot be read: {reason}") from error


def _expand_glob(pattern: Path) -> list[Path]:
    """Returns the sorted matches. Markers such as `_SUCCESS` are omitted if others match."""
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if matches:
        markers = [
            path for path in matches if parquet.is_metadata_name(path.name) and not path.suffix
        ]
        return [path for path in matches if "=" in path.name or path not in markers] or matches
    hint = "Paths in a config are relative to the config."
    if pattern.parent.is_dir() and (siblings := [path.name for path in pattern.parent.iterdir()]):
        hint = suggest_closest_option(pattern.name, siblings)
    raise UserError(f"{format_path(pattern)} does not exist.", hint)


def _read_local_path(path: Path, source_name: str, options: ReadOptions) -> Iterator[SourceChunk]:
    """Dispatches to the reader for the format of `path`."""
    suffix = get_format_suffix(path)
    if path.is_dir():
        yield SourceChunk(read_image_directory(path, source_name, options))
    elif not path.is_file():
        raise UserError(
            f"{source_name} is a pipe or a device, which cannot be read twice.",
            "Save it to a file first.",
        )
    elif suffix in _WORKBOOK_SUFFIXES:
        from annctl.data.readers.workbook import read_workbook

        yield read_workbook(path, source_name, options)
    elif suffix in parquet.SUFFIXES:
        yield from map(SourceChunk, parquet.read_parquet(path, source_name, options))
    elif suffix in _JSON_LINES_SUFFIXES:
        yield from map(SourceChunk, _read_json_lines(path, source_name, options))
    else:
        yield from read_delimited(path, source_name, options)


def _read_json_lines(path: Path, source_name: str, options: ReadOptions) -> Iterator[Table]:
    first_line_number = 1
    encoding, options = detect_encoding(path, source_name, options, BLOCK_BYTES)
    for block, _ in read_text_blocks(path, source_name, encoding, BLOCK_BYTES):
        lines = block.splitlines()
        records, line_numbers = [], []
        for line_number, line in enumerate(lines, first_line_number):
            if line.strip():
                records.append(_parse_json_object(line, f"{source_name}:{line_number}"))
                line_numbers.append(line_number)
        table = build_table_from_records(records, source_name, options)
        empty_line_counts = +Counter({EMPTY_ROW_REASON: len(lines) - len(records)})
        yield replace(
            table,
            line_numbers=np.array(line_numbers, int),
            base_directory=path.parent,
            excluded_row_counts=empty_line_counts,
        )
        first_line_number += len(lines)


def _parse_json_object(line: bytearray, location: str) -> dict[str, object]:
    hint = 'JSON Lines has one object on each line, such as {"age": 32}.'
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{location}: this is not valid JSON ({error}).", hint) from error
    if not isinstance(record, dict):
        raise UserError(f"{location}: this is not a JSON object.", hint)
    return record
