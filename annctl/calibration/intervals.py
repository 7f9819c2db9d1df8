"""Computes prediction intervals and quantiles from a predicted mean and any learned quantiles."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from annctl.calibration.target_transform import AsinhTransform
from annctl.config.quantile_levels import get_interval_levels
from annctl.features.ops import Array

_MIN_WIDTH = 1e-3


class UncalibratedQuantiles(NamedTuple):
    """Per-row values on the transformed target scale, before conformal correction."""

    mean: Array  # [rows, 1]
    quantiles: Array  # [rows, bounds]
    scale: Array  # the unit of the corrections, [rows, 1]


@dataclass(frozen=True)
class ConformalQuantiles:
    """Conformally calibrated interval bounds and quantiles, in ascending order of level.

    Each starts at its learned quantile, or at the mean if there is none. A correction that is
    piecewise linear in the mean is then added, so that coverage holds for both small and large
    predictions.
    """

    quantile_levels: dict[str, float] = field(default_factory=dict)  # keyed by output name
    target_transform: AsinhTransform = field(default_factory=AsinhTransform)
    learned_levels: list[float] = field(default_factory=list)  # levels of the network's quantiles
    coverage: float = 0.9
    shrinkage_to_mean: float = 0.0  # 0 centers the learned quantiles on their median, 1 on the mean
    width_exponent: float = 1.0  # exponent applied to the learned interval's width
    median_width: float = 1.0
    knots: list[float] = field(default_factory=list)
    corrections: list[list[float]] = field(default_factory=list)  # [knots, bounds]

    def compute_uncalibrated(self, mean: Array, quantiles: Array, xp: Any) -> UncalibratedQuantiles:
        """Returns the quantiles before correction.

        Args:
            mean: Predicted means of shape (rows, 1).
            quantiles: The network's quantiles, with one column per entry of `learned_levels`.
            xp: The array namespace.
        """
        transformed_mean = self.target_transform.transform(mean, xp)
        if not self.learned_levels:
            return UncalibratedQuantiles(
                transformed_mean,
                xp.concatenate([transformed_mean] * len(self.quantile_levels), axis=1),
                xp.ones_like(transformed_mean),
            )
        lower, upper = get_interval_levels(self.coverage).values()
        width = self.get_learned_quantile(quantiles, upper) - self.get_learned_quantile(
            quantiles, lower
        )
        width = xp.maximum(width, _MIN_WIDTH)
        median = self.get_learned_quantile(quantiles, 0.5)
        selected = [
            self.get_learned_quantile(quantiles, level) for level in self.quantile_levels.values()
        ]
        from_median = xp.concatenate(selected, axis=1) - median
        # LiteRT's converter fails on a product with 0.
        if self.width_exponent != 1:
            width_factor = xp.exp((self.width_exponent - 1) * xp.log(width / self.median_width))
            from_median = width_factor * from_median
            width = width_factor * width
        if self.shrinkage_to_mean:
            median = median + self.shrinkage_to_mean * (transformed_mean - median)
        return UncalibratedQuantiles(transformed_mean, median + from_median, width)

    def get_learned_quantile(self, quantiles: Array, level: float) -> Array:
        """Returns the learned quantile at `level`, of shape (rows, 1)."""
        index = self.learned_levels.index(level)
        return quantiles[:, index : index + 1]

    def apply_corrections(self, uncalibrated: UncalibratedQuantiles, xp: Any) -> Array:
        """Returns the calibrated quantiles on the transformed scale, of shape (rows, bounds)."""
        knots = np.array(self.knots, np.float32)
        corrections = np.array(self.corrections, np.float32)
        correction = corrections[0]
        if len(knots) > 1:
            segment_fractions = xp.clip((uncalibrated.mean - knots[:-1]) / np.diff(knots), 0, 1)
            correction = xp.matmul(segment_fractions, np.diff(corrections, axis=0)) + correction
        return uncalibrated.quantiles + uncalibrated.scale * correction

    def predict_quantiles(
        self, mean: Array, quantiles: Array, xp: Any, widen: Callable[[Array], Array] | None = None
    ) -> Array:
        """Returns the calibrated quantiles on the scale of `mean`, of shape (rows, bounds).

        Args:
            widen: Adjusts the quantiles' distances from the mean, on the transformed scale.
        """
        uncalibrated = self.compute_uncalibrated(mean, quantiles, xp)
        transformed = self.apply_corrections(uncalibrated, xp)
        return self.target_transform.inverse_transform(
            uncalibrated.mean + widen(transformed - uncalibrated.mean) if widen else transformed, xp
        )

    def enforce_monotonicity(self, bounds: Array, mean: Array, xp: Any) -> dict[str, Array]:
        """Returns non-crossing (rows, 1) quantiles by name, with the mean inside the interval."""
        ordered, previous = {}, bounds[:, :1]
        for index, name in enumerate(self.quantile_levels):
            ordered[name] = previous = xp.maximum(previous, bounds[:, index : index + 1])
        if "lower" in ordered:
            ordered["lower"] = xp.minimum(ordered["lower"], mean)
            ordered["upper"] = xp.maximum(ordered["upper"], mean)
        return ordered
