"""A single-entry cache that avoids a second pass over the same array."""

import weakref
from typing import Any

import numpy as np


class LastResultCache:
    """Caches the result for the most recent array, by identity."""

    def __init__(self) -> None:
        self._entry: tuple[Any, np.ndarray] | None = None  # One tuple, so updates are atomic.

    def put(self, key: np.ndarray, result: np.ndarray) -> None:
        """Stores `result` for the array `key`, replacing any earlier entry."""
        self._entry = weakref.ref(key), result

    def get(self, key: np.ndarray) -> np.ndarray | None:
        """Returns the stored result if `key` is the same object, else None."""
        entry = self._entry
        return entry[1] if entry and entry[0]() is key else None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastResultCache, ()  # A copy starts empty, since a weak reference cannot be pickled.
