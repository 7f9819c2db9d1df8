"""Linear extrapolation of regression predictions beyond the training range."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from annctl.features.ops import Array

# In widths of the training range. Further out a value may be an entry error, so the trend ends.
MAX_EXTRAPOLATION_DISTANCE = 2.5
DECAY_END_DISTANCE = 6.0  # where a trend with `decays` has returned to 0
_MAX_DISTANCE = 1e12  # keeps the interval finite in float32


class ExtrapolationOffset(NamedTuple):
    """The effect of out-of-range inputs on each row's predictions, each of shape (rows, 1)."""

    shift: Array
    extrapolation_std: Array  # added to a bound per unit of its z-score
    remainder: Array = 0.0  # of the continued line, beyond where `shift` levels off


@dataclass(frozen=True)
class LinearExtrapolation:
    """One entry per end of each numeric column's range. Distances are in range widths."""

    input_indices: list[int] = field(default_factory=list)  # in a preprocessed row
    range_limits: list[float] = field(default_factory=list)
    range_widths: list[float] = field(default_factory=list)  # negative at a low end
    slopes: list[float] = field(default_factory=list)  # outward; 0 where no trend is supported
    std_coefficients: list[float] = field(default_factory=list)
    # True only in runs of format 2, whose offset decays to 0 and whose inputs are not clipped.
    decays: bool = True

    def shrink(self, slope_factor: float, std_factor: float) -> Self:
        """Returns a copy with the slopes and standard deviations multiplied by these factors."""
        slopes = [slope_factor * slope for slope in self.slopes]
        return replace(
            self,
            slopes=slopes,
            std_coefficients=[std_factor * std for std in self.std_coefficients],
        )

    def compute_offset(self, preprocessed: Array, xp: Any) -> ExtrapolationOffset:
        """Returns each row's offset, which is 0 within the training range."""
        range_limits, widths, slopes, std_coefficients = (
            np.array(values, np.float32)
            for values in (self.range_limits, self.range_widths, self.slopes, self.std_coefficients)
        )
        excess = (
            xp.take(preprocessed, np.array(self.input_indices, np.int32), axis=1) - range_limits
        ) / widths
        distance = xp.clip(excess, 0, MAX_EXTRAPOLATION_DISTANCE)
        if self.decays:
            decay_factor = xp.clip(
                (DECAY_END_DISTANCE - excess) / (DECAY_END_DISTANCE - MAX_EXTRAPOLATION_DISTANCE),
                0,
                1,
            )
            shift = xp.matmul(distance * decay_factor, slopes[:, None])
            return ExtrapolationOffset(
                shift, xp.matmul(xp.sqrt(distance), std_coefficients[:, None])
            )
        excess = xp.clip(excess, 0, _MAX_DISTANCE)
        # The square root makes the uncertainty rise steeply at the edge of the training range.
        std = xp.matmul(xp.sqrt(excess), std_coefficients[:, None])
        remainder = xp.matmul(excess - distance, slopes[:, None])
        return ExtrapolationOffset(xp.matmul(distance, slopes[:, None]), std, remainder)

    def get_input_ranges(self) -> dict[int, tuple[float, float]]:
        """Returns the range that each network input is clipped to, by index in a preprocessed row.

        The network is then constant outside the range, so it cannot add to the trend or oppose it.
        """
        ranges = zip(self.range_limits[::2], self.range_limits[1::2], strict=True)
        return {} if self.decays else dict(zip(self.input_indices[::2], ranges, strict=True))
