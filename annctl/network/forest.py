"""Decision trees as a set of paths, which a graph can evaluate for a whole batch at once.

A split condition compares one feature with a threshold. A decision path is the sequence of
(condition, outcome) pairs from a tree's root to one of its nodes. A row that matches a path gets
the path's values added to its scores. Trees with a common prefix share those paths.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class CategoryEncoding(NamedTuple):
    """A numeric feature that is looked up by category id."""

    column: int  # Index in the network's input.
    table: tuple[float, ...]  # One value per category id.


class SplitCondition(NamedTuple):
    """The condition `feature > threshold`, for an input column or a category encoding."""

    feature: int
    threshold: float


DecisionPath = tuple[tuple[SplitCondition, bool], ...]


@dataclass(frozen=True)
class Forest:
    """Decision paths and their values. Every prefix of a path is present, including `()`."""

    # The features are this many leading network inputs, then the category encodings.
    column_count: int
    category_encodings: list[CategoryEncoding]
    values_by_path: dict[DecisionPath, np.ndarray]

    def scale_and_pad(self, blend_weight: float, start_unit: int, unit_count: int) -> Self:
        """Returns a copy times `blend_weight`, placed at `start_unit` of `unit_count` outputs."""
        values = blend_weight * np.array(list(self.values_by_path.values()))
        values = np.pad(values, [(0, 0), (start_unit, unit_count - start_unit - values.shape[1])])
        return type(self)(
            self.column_count,
            self.category_encodings,
            dict(zip(self.values_by_path, values, strict=True)),
        )

    @classmethod
    def merge(cls, forests: Iterable[Self]) -> Self:
        """Returns the forest whose scores are the sum of the scores of `forests`."""
        encoding_indices: dict[CategoryEncoding, int] = {}
        values_by_path: dict[DecisionPath, np.ndarray] = {}
        for forest in forests:
            column_count = forest.column_count
            indices = [
                encoding_indices.setdefault(encoding, len(encoding_indices))
                for encoding in forest.category_encodings
            ]
            features = [*range(column_count), *(column_count + index for index in indices)]
            for path, values in forest.values_by_path.items():
                reindexed_path = tuple(
                    (SplitCondition(features[condition.feature], condition.threshold), is_above)
                    for condition, is_above in path
                )
                values_by_path[reindexed_path] = values_by_path.get(reindexed_path, 0) + values
        return cls(column_count, list(encoding_indices), values_by_path)

    def group_paths_by_depth(self) -> list[list[DecisionPath]]:
        """Returns the sorted paths of depth 0, of depth 1, and so on."""
        levels: list[list[DecisionPath]] = [
            [] for _ in range(1 + max(map(len, self.values_by_path)))
        ]
        for path in sorted(self.values_by_path):
            levels[len(path)].append(path)
        return levels

    def list_split_conditions(self) -> list[SplitCondition]:
        """Returns the distinct split conditions, sorted."""
        return sorted({path[-1][0] for path in self.values_by_path if path})
