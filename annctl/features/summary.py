"""A histogram of a column's training values, for detecting outliers and drift."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from annctl.data.categorical_array import CategoricalArray, build_category_index

_BIN_COUNT = 20
_MAX_CATEGORY_COUNT = 30
_EDGE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ColumnSummary:
    """Row counts in quantile bins, or in the most frequent categories.

    Attributes:
        counts: Rows in each bin. The last bin counts missing values.
        edges: Inclusive upper edges of the numeric bins, except the highest bin's.
        categories: The most frequent categories. All others share one bin.
        minimum: The smallest numeric value.
        maximum: The largest numeric value.
        distinct_count: Number of distinct values.
        singleton_row_count: Rows whose category occurs once.
        doubleton_row_count: Rows whose category occurs twice.
    """

    counts: list[int]
    edges: list[float] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    minimum: float | None = None
    maximum: float | None = None
    distinct_count: int = 0
    singleton_row_count: int = 0
    doubleton_row_count: int = 0

    @classmethod
    def from_values(cls, values: np.ndarray | CategoricalArray) -> Self:
        """Summarizes categories, or numbers with NaN for missing values."""
        return (
            cls._from_categories(values)
            if isinstance(values, CategoricalArray)
            else cls._from_numbers(values)
        )

    def count_by_bin(self, values: np.ndarray | CategoricalArray) -> np.ndarray:
        """Returns the number of `values` in each bin."""
        if isinstance(values, CategoricalArray):
            other_index = len(self.categories)
            bins = values.map_to_indices(
                build_category_index(self.categories),
                unknown_index=other_index,
                missing_index=other_index + 1,
            )
            return np.bincount(bins, minlength=other_index + 2)
        bins = np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        return np.bincount(bins, minlength=len(self.edges) + 2)

    @property
    def missing_fraction(self) -> float:
        """The fraction of rows with a missing value."""
        return self.counts[-1] / sum(self.counts)

    @cached_property
    def outlier_bounds(self) -> tuple[float, float]:
        """The training range, extended by its own width on each side."""
        if self.minimum is None or self.maximum is None:
            return -np.inf, np.inf
        return 2 * self.minimum - self.maximum, 2 * self.maximum - self.minimum

    def locate_quantiles(self, quantile_levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each level's bin index, and its relative position (0 to 1) in that bin."""
        counts = np.array(self.counts)
        cumulative_counts, ranks = np.cumsum(counts), quantile_levels * counts.sum()
        bins = np.searchsorted(cumulative_counts, ranks, side="right")
        return bins, 1 - (cumulative_counts[bins] - ranks) / counts[bins]

    def estimate_quantiles(self, quantile_levels: np.ndarray) -> np.ndarray:
        """Estimates a numeric column's quantiles. Missing values rank last, and give NaN."""
        if self.minimum is None or self.maximum is None:
            return np.full(len(quantile_levels), np.nan)
        edges = [edge / (1 + np.sign(edge) * _EDGE_TOLERANCE) for edge in self.edges]
        bounds = np.array(
            [self.minimum, *(float(f"{edge:.15g}") for edge in edges), self.maximum, np.nan]
        )
        bins, bin_positions = self.locate_quantiles(quantile_levels)
        lower, upper, widths = bounds[bins], bounds[bins + 1], np.diff(bounds)
        if self.distinct_count <= np.count_nonzero(self.counts[:-1]):
            return upper
        # A bin exceeds its quota of rows only if many of them equal its upper edge.
        rows_per_bin = sum(self.counts[:-1]) / _BIN_COUNT
        fractions = np.minimum(
            1, bin_positions * np.maximum(1, np.take(self.counts, bins) / rows_per_bin)
        )
        values = lower + fractions * (upper - lower)
        # The extremes may be outliers, so the outer bins decay at their neighbors' rate.
        last_bin = len(edges)
        if last_bin > 1:
            log_fractions = np.log2(np.maximum([fractions, 1 - bin_positions], 1e-9))
            values = np.where(
                bins == 0, np.maximum(values, upper + widths[1] * log_fractions[0]), values
            )
            tail = lower - widths[last_bin - 1] * log_fractions[1]
            values = np.where(bins == last_bin, np.minimum(values, tail), values)
        if (bounds[:-1] % 1).any() or np.abs(bounds[:-1]).max() > 2**53:
            return values
        step = np.gcd.reduce(bounds[:-1].astype(np.int64))  # such as 1, or a day's seconds
        return np.ceil(values / step) * step

    @classmethod
    def _from_categories(cls, labels: CategoricalArray) -> Self:
        counts = labels.count_rows()
        # A rare category may rank high by chance, which would later appear as drift.
        frequent_codes = np.flatnonzero(counts >= 5).tolist()
        frequent_codes.sort(key=lambda code: (-counts[code], labels.keys[code]))
        summary = cls(
            counts=[],
            categories=[labels.names[code] for code in frequent_codes[:_MAX_CATEGORY_COUNT]],
            distinct_count=int(np.count_nonzero(counts)),
            singleton_row_count=int((counts == 1).sum()),
            doubleton_row_count=2 * int((counts == 2).sum()),
        )
        return replace(summary, counts=summary.count_by_bin(labels).tolist())

    @classmethod
    def _from_numbers(cls, values: np.ndarray) -> Self:
        present = sort_present_values(values)
        if not len(present):
            return cls([0, len(values)])
        edges = np.unique(present[(np.arange(1, _BIN_COUNT) * len(present)) // _BIN_COUNT])
        # A value equal to an edge stays in its bin despite rounding errors.
        edges = edges + np.abs(edges) * _EDGE_TOLERANCE
        cumulative_counts = np.searchsorted(present, edges, side="right")
        return cls(
            counts=np.diff([0, *cumulative_counts, len(present), len(values)]).tolist(),
            edges=edges.tolist(),
            minimum=float(present[0]),
            maximum=float(present[-1]),
            distinct_count=1 + int(np.count_nonzero(present[1:] != present[:-1])),
        )


def sort_present_values(values: np.ndarray) -> np.ndarray:
    """Returns the non-NaN values in ascending order, without sorting those already sorted."""
    is_missing = np.isnan(values)
    present = values[~is_missing] if is_missing.any() else values
    return np.sort(present) if (present[1:] < present[:-1]).any() else present
