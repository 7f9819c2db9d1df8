"""One data source as typed columns, in memory or on disk."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from annctl.config.schema import Config
from annctl.data.content import parse_hashed_columns
from annctl.data.disk import SpilledColumn
from annctl.data.hashing import hash_rows
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_columns
from annctl.data.readers.sources import Sources, read_chunks
from annctl.data.table import ReadOptions, Table, concatenate_tables
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.sample_weights import validate_exposures, validate_weights
from annctl.errors import UserError
from annctl.reason_codes import Reason

log = logging.getLogger(__name__)

ChunkObserver = Callable[[Table, Mapping[str, ParsedColumn]], None]


@dataclass(frozen=True)
class SourceColumns:
    """The parsed columns of a source, and a hash of each row.

    Attributes:
        columns: The features, targets and keys.
        slices: The columns that metrics are sliced by, as categories.
        hashed_formats: How the hashed columns were parsed.
        hashes: Row hashes over all hashed columns, of shape (rows,).
        used_hashes: Row hashes over the columns that the network is trained on.
        excluded_row_counts: Number of rows that the reader excluded, by reason.
        legacy_encoding: The encoding of the source's files that are not Unicode.
        on_disk: Whether the columns are stored in temporary files.
    """

    columns: dict[str, ParsedColumn]
    slices: dict[str, ParsedColumn]
    hashed_formats: dict[str, ColumnFormat]
    hashes: np.ndarray
    used_hashes: np.ndarray
    excluded_row_counts: Counter[Reason]
    legacy_encoding: str | None = None
    on_disk: bool = False

    def __len__(self) -> int:
        return len(self.hashes)

    def load_column(self, name: str) -> ParsedColumn:
        """Returns all rows of the column `name`, in memory."""
        return self.columns[name][:]

    def update_formats(self, roles: ColumnRoles) -> ColumnRoles:
        """Returns a copy of `roles` with the column formats that parsing this source resolved."""
        column_formats = {name: column.column_format for name, column in self.columns.items()}
        return replace(roles, column_formats=column_formats, hashed_formats=self.hashed_formats)


def get_memory_limit_bytes() -> int:
    """Returns the table size above which a source is streamed through temporary files."""
    return int(float(os.environ.get("ANNCTL_IN_MEMORY_MB", "400")) * 2**20)


def get_training_read_options(config: Config) -> ReadOptions:
    """Returns the options for `data.train`, whose header should have the configured columns."""
    expected_columns = [*config.data.targets, *config.preprocessing]
    return ReadOptions.from_config(config.data.model_dump(), expected_columns)


def open_source(sources: Sources, options: ReadOptions) -> tuple[Table, Iterator[Table]]:
    """Returns the first rows up to the memory limit (usually all), and the remaining chunks."""
    chunks, head_chunks, byte_count = read_chunks(sources, options), [], 0
    for chunk in chunks:
        head_chunks.append(chunk)
        byte_count += chunk.nbytes
        if byte_count > get_memory_limit_bytes():
            break
    table = concatenate_tables(head_chunks)
    if not len(table):
        raise UserError(f"{table.display_name} has a header but no rows.")
    return table, chunks


def read_source(
    chunks: Iterator[Table], roles: ColumnRoles, on_chunk: ChunkObserver | None = None
) -> SourceColumns:
    """Parses `chunks`. A single chunk stays in memory, and several are spilled to disk.

    `on_chunk` receives each chunk with its parsed columns.
    """
    parsed_chunks = _parse_chunks(chunks, roles, on_chunk)
    first_chunks = deque(islice(parsed_chunks, 2))
    if len(first_chunks) == 1:
        return first_chunks[0]
    return _spill_to_disk(chain((first_chunks.popleft() for _ in range(2)), parsed_chunks))


def _parse_chunks(
    chunks: Iterator[Table], roles: ColumnRoles, on_chunk: ChunkObserver | None
) -> Iterator[SourceColumns]:
    for table in chunks:
        parsed_chunk = _parse_chunk(table, roles)
        if on_chunk:
            on_chunk(table, parsed_chunk.columns)
        roles = parsed_chunk.update_formats(roles)
        del table  # Frees the raw text before the next chunk is read.
        yield parsed_chunk


def _parse_chunk(table: Table, roles: ColumnRoles) -> SourceColumns:
    columns, named = parse_columns(table, roles.column_formats), roles.named_columns
    if named.weight:
        missing_target_masks = (columns[target].is_missing() for target in named.targets)
        validate_weights(table, named.weight, columns[named.weight], missing_target_masks)
    if roles.exposure:
        validate_exposures(
            table, roles.exposure, columns[roles.exposure], columns[named.targets[0]]
        )
    hashed_columns = parse_hashed_columns(table, roles.hashed_formats, columns)
    hashed_formats = {
        name: hashed_columns[name].column_format
        if hashed_columns[name].column_format.value_type == column_format.value_type
        else column_format
        for name, column_format in roles.hashed_formats.items()
    }
    hashes = used_hashes = hash_rows(hashed_columns)
    if len(roles.used_columns) < len(hashed_columns):
        used_hashes = hash_rows({name: hashed_columns[name] for name in roles.used_columns})
    slices = parse_columns(table, dict.fromkeys(named.slices, ColumnFormat("category")))
    return SourceColumns(
        columns,
        slices,
        hashed_formats,
        hashes,
        used_hashes,
        table.excluded_row_counts,
        table.options.legacy_encoding,
    )


def _spill_to_disk(chunks: Iterator[SourceColumns]) -> SourceColumns:
    log.info("The table is large, so it is streamed through temporary files.")
    columns: dict[str, SpilledColumn] = {}
    slices: dict[str, SpilledColumn] = {}
    hashes, used_hashes, excluded_row_counts = [], [], Counter[Reason]()
    for chunk in chunks:
        hashes.append(chunk.hashes)
        if chunk.used_hashes is not chunk.hashes:
            used_hashes.append(chunk.used_hashes)
        excluded_row_counts += chunk.excluded_row_counts
        _append_columns(columns, chunk.columns)
        _append_columns(slices, chunk.slices)
    all_hashes = np.concatenate(hashes)
    return SourceColumns(
        {name: spilled.to_column() for name, spilled in columns.items()},
        {name: spilled.to_column() for name, spilled in slices.items()},
        chunk.hashed_formats,
        all_hashes,
        np.concatenate(used_hashes) if used_hashes else all_hashes,
        excluded_row_counts,
        chunk.legacy_encoding,
        on_disk=True,
    )


def _append_columns(spilled: dict[str, SpilledColumn], chunk: dict[str, ParsedColumn]) -> None:
    for name, column in chunk.items():
        if name not in spilled:
            spilled[name] = SpilledColumn(column)
        spilled[name].append(column)
