"""Caches a query's result, so that the fingerprint and the training rows share one execution."""

import hashlib
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from annctl.data.arrow_types import to_primitive_array
from annctl.data.table import ReadOptions, Table


class QuerySnapshot:
    """Stores tables in an unlinked temporary file, which is freed even if the process is killed.

    Attributes:
        digest: SHA-256 digest of the tables' content.
    """

    def __init__(self, tables: Iterable[Table]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self._offsets = []
        digest = hashlib.sha256()
        for table in tables:
            self._offsets.append(self._file.tell())
            pickle.dump(table, self._file)
            digest.update(compute_table_digest(table))
        self.digest = digest.digest()

    def read_tables(self, options: ReadOptions) -> Iterator[Table]:
        """Yields the stored tables, with their read options replaced by `options`."""
        for offset in self._offsets:
            self._file.seek(offset)
            yield replace(pickle.load(self._file), options=options)


def compute_table_digest(table: Table) -> bytes:
    """Returns a SHA-256 digest of the table's column names, types and values."""
    digest = hashlib.sha256()
    for name, cells in table.columns.items():
        digest.update(f"{name}:{cells.type}".encode())
        values = to_primitive_array(cells) if pa.types.is_dictionary(cells.type) else cells
        for batch in pa.table({name: values}).to_batches():
            digest.update(batch.serialize())
    return digest.digest()
