"""Marks imputed values in a preprocessed row, so that the graph can widen a prediction interval.

A marker is the imputed value plus a few float32 rounding steps. The row therefore keeps its width,
and the network gets the exact imputed value once the marker is removed.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from annctl.features.ops import Array

_RELATIVE_OFFSET = 2.0**-20
_MAX_ID_OFFSET = 0.25  # A cast to int32 must still give the id.
_RELATIVE_TOLERANCE = 2.0**-30  # exact equality in float32, except near 0


class ImputationMarker(NamedTuple):
    """A feature's first preprocessed value when it is imputed, with and without the mark."""

    marked: float
    unmarked: float


def mark_value(value: float) -> float:
    """`value`, moved away from 0 by at least eight float32 rounding steps."""
    offset = _RELATIVE_OFFSET * max(1.0, abs(value))
    return float(np.float32(value + (offset if value >= 0 else -offset)))


def mark_id(category_id: int) -> float:
    """`mark_value` for an integer that must survive truncation."""
    return min(mark_value(category_id), category_id + _MAX_ID_OFFSET)


def match_values(actual: Array, expected: np.ndarray, xp: Any) -> Array:
    """1 where `actual` equals the float32 `expected`, else 0.

    LiteRT vectorises this arithmetic, but not a comparison.
    """
    steepness = (1 / (_RELATIVE_TOLERANCE * np.maximum(1, np.abs(expected)))).astype(np.float32)
    return xp.clip(2 - xp.abs(actual - expected) * steepness, 0, 1)
