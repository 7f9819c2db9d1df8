"""Widens a row's prediction interval and quantiles for its missing inputs."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from annctl.features.imputation import match_values
from annctl.features.ops import Array

_MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class IntervalWidening:
    """One entry per missing pattern. Values are on the transformed target scale.

    A pattern moves every bound by its bias, and the biases of several patterns add up.

    It also adds `offset * abs(offset)` to the signed square of a bound's distance from the
    prediction, as an independent error adds to a variance. The offsets of several patterns add up,
    which is exact for perfectly correlated errors. That sum is capped by the sum of `max_squares`,
    which suits independent errors, times the variance inflation that their correlation causes.
    """

    indices: list[list[int]] = field(default_factory=list)  # in a preprocessed row
    values: list[list[float]] = field(default_factory=list)  # at those indices
    biases: list[float] = field(default_factory=list)
    offsets: list[list[float]] = field(default_factory=list)  # [patterns, bounds]
    max_squares: list[list[float]] = field(default_factory=list)  # [patterns, bounds]
    # The variance of the change in the prediction, and a low-rank factor of its covariance.
    variances: list[float] = field(default_factory=list)
    loadings: list[list[float]] = field(default_factory=list)  # [patterns, rank]
    ceilings: list[float] = field(default_factory=list)  # the most that each bound's square grows

    def match_patterns(self, preprocessed: Array, xp: Any) -> Array:
        """Returns a (rows, patterns) matrix with 1 where a row has a missing pattern, else 0."""

        def get_group_key(index: int) -> tuple[int, bool]:
            """Returns the pattern's length, and whether a slice can replace a gather."""
            return len(self.indices[index]), self.indices[index] == [index]

        matches = []
        for (length, is_slice), members in groupby(range(len(self.indices)), get_group_key):
            group = list(members)
            indices = np.array([self.indices[index] for index in group], np.int32).ravel()
            expected = np.array([self.values[index] for index in group], np.float32).ravel()
            if is_slice:
                actual = preprocessed[:, group[0] : group[-1] + 1]
            else:
                actual = xp.take(preprocessed, indices, axis=1)
            match = match_values(actual, expected, xp)
            if length > 1:
                match = xp.min(xp.reshape(match, (-1, len(group), length)), axis=2)
            matches.append(match)
        return xp.concatenate(matches, axis=1) if len(matches) > 1 else matches[0]

    def widen(self, matches: Array, distances: Array, xp: Any) -> Array:
        """Returns the widened `distances`.

        Args:
            matches: The result of `match_patterns`.
            distances: Each bound minus the prediction, as [rows, bounds].
        """
        loadings = np.array(self.loadings)
        variances = np.array(self.variances)
        unexplained = variances - np.sum(loadings**2, axis=1)
        columns = [variances, unexplained, self.biases, self.offsets, self.max_squares, loadings]
        sums = xp.matmul(matches, np.column_stack(columns).astype(np.float32))
        middle, end = (3 + count * len(self.offsets[0]) for count in (1, 2))
        total_variance = sums[:, 1:2] + xp.sum(xp.square(sums[:, end:]), axis=1, keepdims=True)
        inflation = xp.maximum(total_variance / xp.maximum(sums[:, :1], _MIN_VARIANCE), 1.0)
        limit = xp.minimum(sums[:, middle:end] * inflation, np.array(self.ceilings, np.float32))
        added = xp.maximum(xp.minimum(compute_signed_square(sums[:, 3:middle], xp), limit), -limit)
        return sums[:, 2:3] + compute_signed_root(compute_signed_square(distances, xp) + added, xp)


def compute_signed_square(values: Array, xp: Any = np) -> Array:
    """Returns the squares of `values`, preserving their signs."""
    return values * xp.abs(values)


def compute_signed_root(values: Array, xp: Any = np) -> Array:
    """Inverts `compute_signed_square`."""
    return xp.sign(values) * xp.sqrt(xp.abs(values))
