"""Hashes parsed rows, independently of the file's dialect, column order and row order.

Runs store these hashes, so a change here requires a new run format.
"""

import hashlib
import io
import os
from collections.abc import Iterable, Mapping

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn
from annctl.names import normalize_column_name

_HASH_CHUNK_SIZE = 1 << 15  # Rows. Chunks that fit in the CPU cache hash twice as fast.


def combine_hashes(values: np.ndarray, salt: int | np.ndarray = 0) -> np.ndarray:
    """Combines 64-bit `values` with `salt`, using the SplitMix64 finalizer."""
    salts = np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)
    mixed = values + salts * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def hash_bytes(items: Iterable[bytes]) -> np.ndarray:
    """Returns the 64-bit BLAKE2b hash of each item."""
    digests = (hashlib.blake2b(item, digest_size=8).digest() for item in items)
    return np.frombuffer(b"".join(digests), "<u8")


def compute_image_digest(image: str | bytes, tail_byte_count: int | None = None) -> bytes:
    """Returns the SHA-256 digest of an image file's size and content; empty if it is unreadable.

    Args:
        image: A path, or the content of the file.
        tail_byte_count: Limits the hashed content to this many final bytes. None hashes all of it.
    """
    try:
        # For small images, constructing a Path takes longer than reading the file.
        with io.BytesIO(image) if isinstance(image, bytes) else open(image, "rb") as file:  # noqa: PTH123
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - (tail_byte_count or size)))
            digest = hashlib.sha256(b"%d" % size)
            while block := file.read(1 << 20):
                digest.update(block)
            return digest.digest()
    except OSError:
        return b""


def hash_cells(column: ParsedColumn, image_tail_byte_count: int | None = None) -> np.ndarray:
    """Returns a uint64 hash of each parsed value, which is independent of its original notation."""
    values = column.values
    if isinstance(values, CategoricalArray):
        return hash_bytes(key.encode() for key in [*values.keys, ""])[values.codes]
    if column.column_format.value_type == "image":
        return hash_bytes(compute_image_digest(source, image_tail_byte_count) for source in values)
    if values.dtype == object:
        return hash_bytes(" ".join(text.lower().split()).encode() for text in values)
    bits = (values + 0.0).view(np.uint64)  # Adding 0.0 converts -0.0 to 0.0.
    bits[np.isnan(values)] = np.uint64(0x7FF8 << 48)
    # Programs differ in the last digits that they write, so the lowest bits are rounded away.
    bits += np.uint64(1 << 11)
    bits >>= np.uint64(12)
    return bits


def hash_rows(
    columns: Mapping[str, ParsedColumn], image_tail_byte_count: int | None = None
) -> np.ndarray:
    """Returns a uint64 hash of each row, in which each cell is salted with its column's name."""
    row_hashes = np.zeros(len(next(iter(columns.values())).values), np.uint64)
    for name, column in columns.items():
        salt = hash_bytes([normalize_column_name(name).encode()]) | np.uint64(1)
        is_numeric = isinstance(column.values, np.ndarray) and column.values.dtype != object
        column_hashes = None if is_numeric else hash_cells(column, image_tail_byte_count)
        for start in range(0, len(row_hashes), _HASH_CHUNK_SIZE):
            row_slice = slice(start, start + _HASH_CHUNK_SIZE)
            cell_hashes = (
                hash_cells(column[row_slice]) if column_hashes is None else column_hashes[row_slice]
            )
            salted = cell_hashes * salt
            salted ^= salted >> np.uint64(32)
            row_hashes[row_slice] += salted * np.uint64(0xBF58476D1CE4E5B9)
    return combine_hashes(row_hashes)
