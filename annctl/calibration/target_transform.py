"""A monotonic, variance-stabilizing transform for skewed targets. It preserves quantiles."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from annctl.features.ops import Array

_MAX_EXPONENT = 30.0
_MAX_RATIO = 1e12  # Its square fits float32.
_LINEAR_WIDTH_FACTOR = 5.0  # multiplies the range of the values


@dataclass(frozen=True)
class AsinhTransform:
    """A standardized asinh: linear within `linear_width` of `origin`, and logarithmic beyond."""

    origin: float = 0.0
    linear_width: float = 1.0
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def from_values(cls, values: np.ndarray, linear: bool = False) -> Self:
        """Fits the transform, with the minimum of `values` as its origin.

        The linear region ends at the lower quartile of the other values, or covers all if `linear`.
        """
        origin = float(values.min())
        positive_offsets = values[values > origin] - origin
        if not len(positive_offsets):
            return cls(origin)
        linear_width = (
            _LINEAR_WIDTH_FACTOR * positive_offsets.max()
            if linear
            else np.quantile(positive_offsets, 0.25)
        )
        transformed = np.arcsinh((values - origin) / linear_width)
        return cls(origin, float(linear_width), float(transformed.mean()), float(transformed.std()))

    def transform(self, values: Array, xp: Any) -> Array:
        """Transforms `values`. Uses log and sqrt because LiteRT has no asinh."""
        ratios = (values - self.origin) / self.linear_width
        magnitudes = xp.minimum(xp.abs(ratios), _MAX_RATIO)
        transformed = xp.sign(ratios) * xp.log(magnitudes + xp.sqrt(magnitudes * magnitudes + 1))
        return (transformed - self.center) / self.scale

    def inverse_transform(self, transformed: Array, xp: Any) -> Array:
        """Inverts `transform`."""
        exponents = transformed * self.scale + self.center
        exponents = xp.clip(exponents, -_MAX_EXPONENT, _MAX_EXPONENT)
        return self.origin + (xp.exp(exponents) - xp.exp(-exponents)) * (self.linear_width / 2)
