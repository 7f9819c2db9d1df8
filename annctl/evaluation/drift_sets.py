"""The sets of rows whose frequencies are tested for drift, and their counts.

A feature's sets are the rows up to each quantile, each frequent category, the missing values,
unknown categories and, for a multi-hot column, the rows that list each frequent value. A target's
sets are the rows up to each quantile of its predictions, or each frequently predicted class.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from annctl.data.categorical_array import CategoricalArray, normalize_category
from annctl.data.parsing.columns import ParsedColumn
from annctl.errors import quote_value
from annctl.features.base import Feature
from annctl.features.capabilities import VocabularyFeature
from annctl.features.multihot.feature import MultiHotFeature
from annctl.features.ops import ArrayOps
from annctl.features.summary import ColumnSummary
from annctl.tasks.targets import Targets

PredictedValues = np.ndarray | CategoricalArray
# Equal predictions differ by float32 rounding between batch sizes, and must share a bin.
_PREDICTION_EDGE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class FeatureSets:
    """The sets of one feature. A vector of counts has one for each set, then the row count."""

    feature: Feature
    summary: ColumnSummary

    @cached_property
    def names(self) -> list[str]:
        """The name of each set."""
        names = list(self._bin_sets[0])
        if isinstance(self.feature, MultiHotFeature):
            names += self.feature.count_overlapping_sets(None).keys()
        return (
            [*names, "unknown to the run"] if isinstance(self.feature, VocabularyFeature) else names
        )

    def count_rows(self, column: ParsedColumn, unreadable_count: int = 0) -> np.ndarray:
        """Counts `column`, and `unreadable_count` more rows as missing if it holds images."""
        feature = self.feature
        bin_counts = self.summary.count_by_bin(feature.compute_statistic(column))
        bin_counts[-1] += unreadable_count if feature.references_files else 0
        return self._build_counts(bin_counts, column)

    def count_summarized_rows(self) -> np.ndarray:
        """Returns the counts of the rows that the feature was fitted on."""
        return self._build_counts(np.array(self.summary.counts), None)

    @cached_property
    def _bin_sets(self) -> tuple[list[str], np.ndarray]:
        return self.feature.get_drift_sets(self.summary)

    def _build_counts(self, bin_counts: np.ndarray, column: ParsedColumn | None) -> np.ndarray:
        feature, counts = self.feature, list(self._bin_sets[1] @ bin_counts)
        if isinstance(feature, MultiHotFeature):
            counts += feature.count_overlapping_sets(column).values()
        if isinstance(feature, VocabularyFeature):
            counts.append(
                feature.estimate_unknown_count(self.summary)
                if column is None
                else feature.find_issues(column, self.summary)["unknown"].sum()
            )
        return np.array([*counts, bin_counts.sum()], np.int64)


@dataclass(frozen=True)
class PredictionSets:
    """The sets of one target's predictions, with counts as for `FeatureSets`."""

    summary: ColumnSummary

    @classmethod
    def from_values(cls, values: PredictedValues) -> Self:
        """Derives the sets from reference predictions."""
        summary = ColumnSummary.from_values(values)
        edges = np.array(summary.edges)
        margin = _PREDICTION_EDGE_TOLERANCE * np.abs(edges).max(initial=0)
        return cls(replace(summary, edges=(edges + margin).tolist()))

    @property
    def names(self) -> list[str]:
        """The name of each set."""
        if self.summary.edges:
            return [f"up to {edge:.4g}" for edge in self.summary.edges]
        return [*map(quote_value, self.summary.categories), "rare or new"]

    def count_rows(self, values: PredictedValues) -> np.ndarray:
        """Counts the predictions `values`."""
        bin_counts = self.summary.count_by_bin(values)
        set_counts = bin_counts.cumsum() if self.summary.edges else bin_counts
        return np.append(set_counts[: len(self.names)], bin_counts.sum())


def decode_predictions(targets: Targets, output: np.ndarray) -> dict[str, PredictedValues]:
    """Returns each target's predicted numbers or classes, by the name of its output column.

    Probabilities are not compared, since they are more extreme on training rows than on new ones.
    """
    by_target = targets.format_predictions(output, ArrayOps())
    predictions = (np.asarray(arrays["prediction"]) for arrays in by_target)
    return {
        f"{prefix}prediction": values.astype(np.float64)
        if values.dtype.kind == "f"
        else _to_categorical_array(values)
        for prefix, values in zip(targets.prefixes, predictions, strict=True)
    }


def _to_categorical_array(labels: np.ndarray) -> CategoricalArray:
    distinct_labels, codes = np.unique(labels.astype(str), return_inverse=True)
    names = [label or "(none)" for label in distinct_labels.tolist()]
    return CategoricalArray(codes, list(map(normalize_category, names)), names)
