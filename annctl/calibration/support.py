"""Infers the support (the range of possible values) of a target from its training values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from annctl.features.ops import Array

_MIN_ROW_COUNT = 30  # Fewer could all be positive by chance.
_POINT_MASS_FRACTION, _MIN_BOUNDARY_ROWS = 0.02, 20
_MIN_POINT_MASS_ROWS = 10
_MIN_DENSITY_RATIO = 2  # between the values at a limit and the adjacent values
_FRACTION_CAP, _PERCENT_CAP = 1.0, 100.0
_CAP_BAND_FRACTION = 0.01  # of the distance from the minimum to the cap
_NEAR_LIMIT_FRACTION = 0.05  # of the distance from the median to the limit


@dataclass(frozen=True)
class Support:
    """The lower and upper limits of a target; None where it is unbounded."""

    low: float | None = None
    high: float | None = None

    @classmethod
    def from_values(cls, values: np.ndarray, is_percentage: bool = False) -> Self:
        """Infers a lower limit of 0 for non-negative values, and an upper limit if evident.

        The upper limit is 100 for a column with the unit %, and 1 or 100 if the density peaks
        there.
        """
        if len(values) < _MIN_ROW_COUNT or values.min() < 0:
            return cls()
        if is_percentage and values.max() <= _PERCENT_CAP:
            return cls(0.0, _PERCENT_CAP)
        for cap in (_FRACTION_CAP, _PERCENT_CAP):
            band_width = _CAP_BAND_FRACTION * (cap - values.min())
            if values.max() <= cap and _has_density_peak(cap - values, band_width):
                return cls(0.0, cap)
        return cls(0.0)

    def narrow_to_point_masses(self, values: np.ndarray) -> Self:
        """Makes the minimum or maximum of `values` a limit if they are censored there."""
        low, high = float(values.min()), float(values.max())
        return type(self)(
            low if _has_density_peak(values - low, 0) else self.low,
            high if _has_density_peak(high - values, 0) else self.high,
        )

    def drop_violated_limits(self, values: np.ndarray, fallback: Support | None = None) -> Self:
        """Replaces each limit that one of `values` violates by that of `fallback`, or by None."""
        fallback = fallback.drop_violated_limits(values) if fallback else Support()
        violates_low = self.low is not None and np.any(values < self.low)
        violates_high = self.high is not None and np.any(values > self.high)
        return type(self)(
            fallback.low if violates_low else self.low,
            fallback.high if violates_high else self.high,
        )

    def select_unreached_limits(self, values: np.ndarray) -> Self:
        """Returns the limits that none of `values` approaches, and so cannot confirm."""

        def select_limit(limit: float | None) -> float | None:
            if limit is None:
                return None
            distances = np.abs(values - limit)
            is_near = distances.min() <= _NEAR_LIMIT_FRACTION * np.median(distances)
            return None if is_near else limit

        return type(self)(select_limit(self.low), select_limit(self.high))

    @classmethod
    def from_point_masses(cls, values: np.ndarray) -> Self:
        """Returns the extremes of `values` that are point masses, as on a rating scale or a cap."""
        min_count = max(_MIN_BOUNDARY_ROWS, _POINT_MASS_FRACTION * len(values))
        limits = (float(values.min()), float(values.max()))
        return cls(*(limit if np.sum(values == limit) >= min_count else None for limit in limits))

    def rescale(self, center: float, scale: float) -> Self:
        """Returns the support of `(value - center) / scale`."""
        limits = (self.low, self.high)
        return type(self)(
            *(None if limit is None else (limit - center) / scale for limit in limits)
        )

    def to_float32(self) -> Self:
        """Rounds the limits outward to float32, so that a clipped bound covers the limit itself."""
        return type(self)(_round_outward(self.low, -np.inf), _round_outward(self.high, np.inf))

    def clip(self, values: Array, xp: Any) -> Array:
        """Clips `values` to the limits. NaN is preserved."""
        if self.low is not None:
            values = xp.where(values < self.low, xp.zeros_like(values) + self.low, values)
        if self.high is not None:
            values = xp.where(values > self.high, xp.zeros_like(values) + self.high, values)
        return values


def _has_density_peak(distances: np.ndarray, band_width: float) -> bool:
    """Whether far more values lie within `band_width` of a limit than in the adjacent band.

    Args:
        distances: Each value's non-negative distance from the limit.
        band_width: 0 compares the values that equal the limit with the next distinct value.
    """
    outer_distances = distances[distances > band_width]
    peak_count = len(distances) - len(outer_distances)
    if peak_count < max(_MIN_POINT_MASS_ROWS, _POINT_MASS_FRACTION * len(distances)):
        return False
    if (
        not len(outer_distances) or np.ptp(outer_distances) == 0
    ):  # Two distinct values may be rare counts.
        return False
    adjacent_count = np.count_nonzero(outer_distances <= outer_distances.min() + band_width)
    return bool(peak_count >= _MIN_DENSITY_RATIO * adjacent_count)


def _round_outward(limit: float | None, direction: float) -> float | None:
    if limit is None or float(np.float32(limit)) == limit:
        return limit
    return float(np.nextafter(np.float32(limit), np.float32(direction)))
