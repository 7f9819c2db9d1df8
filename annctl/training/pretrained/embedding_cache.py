"""A disk cache of a frozen model's embeddings, shared by runs and trials. It is safe to delete."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np

_MAX_BYTES_PER_MODEL = 1 << 31  # The oldest embeddings are evicted first.
_STORAGE_ERRORS = (OSError, sqlite3.Error)  # Such as a read-only home directory or a full disk.


def compute_cache_key(row: np.ndarray) -> bytes:
    """Returns the cache key of one model input."""
    return blake2b(np.ascontiguousarray(row).data, digest_size=16).digest()


@dataclass(frozen=True)
class EmbeddingCache:
    """An SQLite file of one model's embeddings, keyed by input. Storage errors are ignored."""

    name: str

    @classmethod
    def from_weights(cls, weights: list[Any], *settings: object) -> Self:
        """Returns the cache named by a hash of `weights` and the `settings` that affect outputs.

        A model whose weights change under the same repository name thus gets a new cache.
        """
        checksums = [zlib.crc32(np.ascontiguousarray(weight.numpy()).data) for weight in weights]
        return cls(blake2b(repr([checksums, settings]).encode(), digest_size=10).hexdigest())

    def read_embeddings(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """Returns the embeddings of those `keys` that are cached."""
        embeddings = {}
        with suppress(*_STORAGE_ERRORS), self._open_database() as database:
            for key in keys:
                for [blob] in database.execute("SELECT vector FROM vectors WHERE key = ?", [key]):
                    embeddings[key] = np.frombuffer(blob, np.float32)
        return embeddings

    def write_embeddings(self, embeddings: dict[bytes, np.ndarray]) -> None:
        """Stores one or more embeddings, and evicts the oldest beyond the size limit."""
        records = [(key, embedding.tobytes()) for key, embedding in embeddings.items()]
        with suppress(*_STORAGE_ERRORS), self._open_database() as database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", records)
            eviction = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"
            database.execute(eviction, [_MAX_BYTES_PER_MODEL // len(records[0][1])])

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        from huggingface_hub import cached_assets_path

        path = cached_assets_path("annctl", "vectors") / f"{self.name}.sqlite"
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB)")
            yield database
