"""The preprocessed values by which the graph detects a missing, omitted or unseen input."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from annctl.data.parsing.columns import parse_columns
from annctl.data.readers.records import build_table_from_records
from annctl.data.table import ReadOptions
from annctl.features.capabilities import VocabularyFeature
from annctl.features.imputation import match_values
from annctl.features.ops import Array
from annctl.features.preprocessor import Preprocessor
from annctl.features.summary import ColumnSummary

_UNSEEN_CATEGORY = "a category that training never saw"


@dataclass(frozen=True)
class MissingPattern:
    """One column's preprocessed values in a row that lacks that column's information."""

    indices: tuple[int, ...]  # In a preprocessed row.
    values: tuple[float, ...]
    key_length: int  # how many of the first values identify the pattern
    category_count: int = 0  # of the training rows, if the pattern is that of an unseen category

    @classmethod
    def combine(cls, patterns: Iterable[Self]) -> Self:
        """The pattern of a row that has all of `patterns`, which are of different columns."""
        values = {
            index: value
            for pattern in patterns
            for index, value in zip(pattern.indices, pattern.values, strict=True)
        }
        return cls(tuple(values), tuple(values.values()), len(values))

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """Returns a copy of the preprocessed `inputs` in which every row has this pattern."""
        ablated = np.array(inputs, np.float32)
        ablated[:, list(self.indices)] = self.values
        return ablated


def find_missing_patterns(
    preprocessor: Preprocessor, summaries: Mapping[str, ColumnSummary]
) -> list[MissingPattern]:
    """Finds each column's patterns by transforming a missing, an imputed and an unseen value.

    Images and exposures have none, since a row without them gets no prediction. Nor do windows.
    """
    features = [feature for feature in preprocessor.features if feature.get_input_specs()]
    if preprocessor.window or not features:
        return []
    names = [feature.column for feature in features]
    category_counts = {
        feature.column: summaries[feature.column].distinct_count
        for feature in features
        if isinstance(feature, VocabularyFeature)
    }
    missing_row = dict.fromkeys(names)
    imputed_row = {
        feature.column: feature.default_value if feature.imputation_marker else None
        for feature in features
    }
    unseen_row = missing_row | dict.fromkeys(category_counts, _UNSEEN_CATEGORY)
    options = ReadOptions(is_inference=True, has_independent_rows=True)
    table = build_table_from_records(
        [missing_row, imputed_row, unseen_row], "missing patterns", options
    )
    subset = replace(preprocessor, features=features)
    transformed = subset.transform_columns(
        parse_columns(table, {name: preprocessor.column_formats[name] for name in names})
    )
    patterns = []
    for feature in features:
        missing, imputed, unseen = map(
            tuple, transformed[:, subset.indices_by_column[feature.column]].tolist()
        )
        marker, indices = (
            feature.imputation_marker,
            tuple(preprocessor.indices_by_column[feature.column]),
        )
        # Later entries replace earlier ones that have the same values.
        counts = {missing: 0, unseen: category_counts.get(feature.column, 0)}
        if marker and all(values[0] != marker.marked for values in counts):
            counts[(marker.marked, *imputed[1:])] = 0
        for values, category_count in counts.items():
            key_length = 1 if marker and values[0] == marker.marked else len(values)
            patterns.append(MissingPattern(indices, values, key_length, category_count))
    return patterns


class MarkerRemover:
    """Replaces each imputation marker in preprocessed rows by the imputed value."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        markers = {
            preprocessor.indices_by_column[feature.column][0]: marker
            for feature in preprocessor.features
            if (marker := feature.imputation_marker)
        }
        self._has_markers = bool(markers)
        if markers:
            # Elsewhere, 0 is replaced by 0.
            table = np.zeros((preprocessor.shape[-1], 2), np.float32)
            table[list(markers)] = list(markers.values())
            self._marked, self._offsets = table[:, 0].copy(), table[:, 0] - table[:, 1]

    def __call__(self, inputs: Array, xp: Any) -> Array:
        """Returns float32 `inputs` of shape (rows, width) without markers, leaving them intact."""
        if not self._has_markers:
            return inputs
        return inputs - match_values(inputs, self._marked, xp) * self._offsets
