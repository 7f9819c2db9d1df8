"""Data sources: a path, an object store URL, a database query or a DataFrame."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from annctl.config.postgres_url import PostgresUrl
from annctl.errors import UserError

SPLIT_NAMES = ("train", "validation", "test")  # The keys of `data` that hold sources.
SQLITE_PREFIX = "sqlite:///"
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_DATABASE_URL = re.compile(r"postgres(ql)?://|sqlite:///|\$\{\w+\}")
_URL = re.compile(r"([A-Za-z][\w+]+):/+(.*)", re.DOTALL)
_OBJECT_CREDENTIALS = re.compile(r"[^:/]*:.*@", re.DOTALL)  # A bucket name has no colon.
_OBJECT_STORES = {"s3": "s3", "gs": "gs", "gcs": "gs"}


@dataclass(frozen=True, eq=False, repr=False)
class QuerySource:
    """A SQL query and the URL of its database."""

    database: str
    query: str

    def __str__(self) -> str:
        """Returns the database URL without any literal password."""
        if self.database.startswith(SQLITE_PREFIX):
            return self.database
        try:
            return PostgresUrl.parse_url(self.database).remove_secrets().format_url()
        except ValueError:  # Any part of it could be the password.
            return "the database URL"

    def __repr__(self) -> str:
        return f"Query({str(self)!r}, {self.query!r})"

    @property
    def file(self) -> Path | None:
        """The file of a SQLite database, unless its path contains an environment variable."""
        if not self.database.startswith(SQLITE_PREFIX) or VARIABLE_PATTERN.search(self.database):
            return None
        return Path(self.database.removeprefix(SQLITE_PREFIX))

    def replace_file(self, path: str) -> Self:
        """Returns the same query on the SQLite file `path`."""
        return replace(self, database=SQLITE_PREFIX + path)


@dataclass(frozen=True, eq=False, repr=False)
class DataFrameSource:
    """A DataFrame passed through the Python API. In a stored run, `dataframe` is None."""

    dataframe: Any = None

    def __str__(self) -> str:
        return "a DataFrame"


Source = str | Path | QuerySource | DataFrameSource


def check_database(url: str) -> None:
    """Raises ValueError unless `url` is a database URL, without quoting it or its password."""
    if not _DATABASE_URL.match(url):
        raise ValueError("expected postgresql://USER@HOST/NAME or sqlite:///FILE")
    if not url.startswith(SQLITE_PREFIX):
        PostgresUrl.parse_url(url)


def get_object_url(source: Source) -> str | None:
    """Returns the object store URL of `source`, or None. Restores a `//` that `Path` collapsed."""
    if not isinstance(source, str | Path) or not (url := _URL.fullmatch(os.fspath(source))):
        return None
    scheme, rest = url[1].lower(), url[2]
    if scheme not in _OBJECT_STORES:
        raise UserError(
            f"A {scheme}:// URL is not a file, nor an s3:// or gs:// object.",
            "A database also needs a query: {database: URL, query: SQL} in a config, "
            "or --sql on the command line.",
        )
    if _OBJECT_CREDENTIALS.match(rest):
        raise UserError(
            f"The {scheme}:// URL holds a secret, which would be stored with the run.",
            "Give it in the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
        )
    return f"{_OBJECT_STORES[scheme]}://{rest}"


def get_local_path(source: Source | None) -> Path | None:
    """Returns the local file, directory or glob that `source` is read from, or None."""
    if isinstance(source, QuerySource):
        return source.file
    if source is None or isinstance(source, DataFrameSource) or get_object_url(source):
        return None
    return Path(source)


def serialize_source(source: Source) -> str | dict[str, str]:
    """Returns `source` as it is stored in a run, without passwords or data."""
    if isinstance(source, QuerySource):
        return {"database": str(source), "query": source.query}
    if isinstance(source, DataFrameSource):
        return {"frame": "given in Python"}
    return str(source)


def deserialize_source(stored: str | dict[str, str]) -> Source:
    """Inverts `serialize_source`."""
    if isinstance(stored, str):
        return stored
    return (
        DataFrameSource() if "frame" in stored else QuerySource(stored["database"], stored["query"])
    )


def deserialize_all_sources(data_section: Mapping[str, Any]) -> list[Source]:
    """Returns the sources of every split of a serialized `data` section."""
    return [
        deserialize_source(stored) for name in SPLIT_NAMES for stored in data_section.get(name, ())
    ]
