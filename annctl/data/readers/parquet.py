"""Reads Parquet files and Hive partitions (directories named `column=value`)."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from annctl.data.arrow_types import normalize_array_layout
from annctl.data.table import ReadOptions, Table, parse_header_names
from annctl.errors import UserError

SUFFIXES = (".parquet", ".pq", ".parq")
DELTA_LOG_DIRECTORY = "_delta_log"
_CELLS_PER_CHUNK = 4_000_000


def read_parquet(path: Path, source_name: str, options: ReadOptions) -> Iterator[Table]:
    """Yields a Parquet file's rows in chunks. A file without rows yields one empty chunk."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    names = parse_header_names(file.schema_arrow.names, source_name)
    if not names:
        raise UserError(f"{source_name} is empty.")
    rows_per_chunk = max(1000, _CELLS_PER_CHUNK // len(names))
    batches = file.iter_batches(rows_per_chunk) if file.metadata.num_rows else [file.read()]
    first_row_number = 1
    for batch in batches:
        columns = dict(
            zip(names, map(normalize_array_layout, pa.table(batch).columns), strict=True)
        )
        row_numbers = np.arange(first_row_number, first_row_number + len(batch))
        yield Table(columns, [source_name], row_numbers, options, base_directory=path.parent)
        first_row_number += len(batch)


def list_parquet_files(directory: Path) -> list[Path]:
    """Returns the sorted Parquet files below `directory`, except the writer's metadata files."""
    if (directory / DELTA_LOG_DIRECTORY).is_dir():
        raise make_delta_table_error(str(directory))
    paths = []
    for parent, subdirectories, filenames in os.walk(directory, followlinks=True):
        subdirectories[:] = [
            name for name in subdirectories if "=" in name or not is_metadata_name(name)
        ]
        parquet_names = (name for name in filenames if name.lower().endswith(SUFFIXES))
        paths += [Path(parent, name) for name in parquet_names if not is_metadata_name(name)]
    return sorted(paths)


def make_delta_table_error(directory: str) -> UserError:
    """Builds the error for a Delta table, whose current rows only its transaction log defines."""
    return UserError(
        f"{directory} is a Delta table, whose files also contain rows that "
        "were deleted or replaced.",
        "Export its current rows as Parquet.",
    )


def is_metadata_name(name: str) -> bool:
    """Returns whether Arrow and Spark ignore a file or directory name, such as `_SUCCESS`."""
    return name.startswith(("_", "."))


def get_partition_directories(path: Path) -> list[str]:
    """Returns the consecutive `column=value` directories directly above a file, outermost first."""
    ancestor_names = reversed(path.absolute().parent.parts)
    return list(takewhile(lambda name: "=" in name[1:], ancestor_names))[::-1]


def parse_partition_values(path: Path) -> dict[str, str | None]:
    """Returns a file's partition values by column name, as strings to preserve leading zeros."""
    directories = get_partition_directories(path)
    if not directories:
        return {}
    import pyarrow.dataset

    names = dict.fromkeys(unquote(directory.partition("=")[0]) for directory in directories)
    partitioning = pyarrow.dataset.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    values = pyarrow.dataset.get_partition_keys(partitioning.parse("/".join(directories) + "/"))
    return {name: values.get(name) for name in names}


def add_partition_columns(table: Table, partition: dict[str, str | None]) -> Table:
    """Returns `table` with a constant column for each key of `partition` that it lacks."""
    new_columns = {
        name: pa.chunked_array([pa.repeat(pa.scalar(value, pa.string()), len(table))])
        for name, value in partition.items()
        if table.find_column(name) is None
    }
    return replace(table, columns={**table.columns, **new_columns}) if new_columns else table
