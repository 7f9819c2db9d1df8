"""Reads the result of a read-only SQL query from PostgreSQL or SQLite in chunks."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from annctl.config.postgres_url import PostgresUrl, encode_variable, normalize_encoding
from annctl.config.sources import SQLITE_PREFIX, VARIABLE_PATTERN, QuerySource, check_database
from annctl.data.readers.records import build_table_from_columns
from annctl.data.readers.sql_statement import make_query_error
from annctl.data.table import ReadOptions, Table, parse_header_names
from annctl.errors import UserError, require_extra

_CELLS_PER_CHUNK = 500_000


def read_query(query: QuerySource, options: ReadOptions) -> Iterator[Table]:
    """Yields the query's rows in chunks. An empty result yields one empty chunk."""
    url, secrets = _expand_variables(query), []
    if url.startswith(SQLITE_PREFIX):
        path = Path(url.removeprefix(SQLITE_PREFIX))
        tables = _read_sqlite(path, query, options)
    else:
        require_extra("postgres", "adbc_driver_postgresql")
        from annctl.data.readers.postgres import read_postgres

        server_url = PostgresUrl.parse_url(url)
        secrets = server_url.get_secrets()
        tables = read_postgres(server_url, query, options)
    first_row_number = 1
    try:
        for table in tables:
            table.line_numbers = np.arange(first_row_number, first_row_number + len(table))
            first_row_number += len(table)
            yield table
    except UserError as error:
        # A driver's message can quote the URL, so it is masked and its traceback is suppressed.
        raise UserError(_mask_secrets(error.problem, secrets), error.hint) from None


def _expand_variables(query: QuerySource) -> str:
    """Returns the database URL with each `${NAME}` replaced by that environment variable."""
    url, index = "", 0
    for variable in VARIABLE_PATTERN.finditer(query.database):
        if variable[1] not in os.environ:
            problem = f"{query}: the environment has no variable {variable[1]}."
            raise UserError(problem, "Set it, or write its value in the URL.")
        url += query.database[index : variable.start()]
        index = variable.end()
        url += encode_variable(os.environ[variable[1]], url, query.database[index:])
    url += query.database[index:]
    try:
        check_database(url)
    except ValueError as error:
        raise UserError(f"{query}: {error}.") from None
    return url


def _mask_secrets(message: str, secrets: list[str]) -> str:
    for secret in secrets:
        for variant in (secret, unquote(secret), normalize_encoding(secret)):
            message = re.sub(rf"(?<!\w){re.escape(variant)}(?!\w)", "***", message)
    return message


def _read_sqlite(path: Path, query: QuerySource, options: ReadOptions) -> Iterator[Table]:
    """Reads with `sqlite3`, because an Arrow driver cannot represent SQLite's per-cell types."""
    if not path.is_file():
        hint = "sqlite:///FILE is relative to the config, and sqlite:////FILE is absolute."
        raise UserError(f"{query}: there is no such file.", hint)
    uri = f"{path.resolve().as_uri()}?mode=ro"
    try:
        # A prefetching thread may fetch the chunks.
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH would create a file.
            cursor = connection.execute(query.query)
            if cursor.description is None:
                raise UserError(f"{query}: the query returns no columns.", "Write a SELECT.")
            names = parse_header_names([column[0] for column in cursor.description], str(query))
            rows_per_chunk = max(1000, _CELLS_PER_CHUNK // len(names))
            rows = cursor.fetchmany(rows_per_chunk)
            while True:
                columns = list(zip(*rows, strict=True)) or [()] * len(names)
                table = build_table_from_columns(
                    dict(zip(names, columns, strict=True)), str(query), options
                )
                table.base_directory = path.parent
                yield table
                if not (rows := cursor.fetchmany(rows_per_chunk)):
                    return
    except sqlite3.Error as error:
        raise make_query_error(query, str(error)) from error
