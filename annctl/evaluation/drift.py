"""Tests features and predictions for drift between the training data and new rows.

A column has drifted if the fraction of rows in one of its sets (see `drift_sets.py`) differs from
the reference significantly, under a likelihood-ratio test with a Bonferroni correction, and by at
least a minimum shift. With `data.time`, that shift is measured from the range that the fraction
had over time, so rows that resemble any period of the training data have not drifted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.evaluation.drift_reference import DriftReference, PeriodCounts
from annctl.evaluation.drift_sets import FeatureSets, PredictedValues, PredictionSets
from annctl.evaluation.results import ColumnDrift
from annctl.features.capabilities import VocabularyFeature

MAX_FALSE_POSITIVE_RATE = 0.01  # Upper bound over all columns together.
DEFAULT_MIN_SHIFT = 0.05
DriftByColumn = dict[str, ColumnDrift]


@dataclass
class DriftDetector:
    """Counts new rows chunk by chunk, and compares them with `reference`.

    Attributes:
        feature_sets: The features to check.
        reference: The counts of the training data.
        min_shift: The smallest change of a set's fraction that counts as drift.
        feature_counts: The new rows' counts, by column.
        prediction_counts: The new rows' counts, by output column.
    """

    feature_sets: Sequence[FeatureSets]
    reference: DriftReference
    min_shift: float = DEFAULT_MIN_SHIFT
    feature_counts: dict[str, np.ndarray] = field(default_factory=dict)
    prediction_counts: dict[str, np.ndarray] = field(default_factory=dict)

    def add_chunk(self, columns: Mapping[str, ParsedColumn], unreadable_count: int = 0) -> None:
        """Counts one chunk, and `unreadable_count` more rows as missing in each image column."""
        for sets in self.feature_sets:
            name = sets.feature.column
            counts = sets.count_rows(columns[name], unreadable_count)
            self.feature_counts[name] = self.feature_counts.get(name, 0) + counts

    def add_predictions(self, predictions: Mapping[str, PredictedValues]) -> None:
        """Counts one chunk's predictions, given by output column."""
        for name, values in predictions.items():
            counts = PredictionSets(self.reference.prediction_summaries[name]).count_rows(values)
            self.prediction_counts[name] = self.prediction_counts.get(name, 0) + counts

    def compute_drift(self) -> tuple[DriftByColumn, DriftByColumn]:
        """Returns the result of each feature, and of each output column."""
        reference = self.reference
        all_counts = [*self.feature_counts.values(), *self.prediction_counts.values()]
        test_count = sum(len(counts) - 1 for counts in all_counts)
        critical_value = np.log(2 * max(test_count, 1) / MAX_FALSE_POSITIVE_RATE)
        feature_results = {
            (name := sets.feature.column): self._test_sets(
                sets.names,
                reference.feature_counts[name],
                self.feature_counts[name],
                critical_value,
                _estimate_unknown_fraction(sets),
            )
            for sets in self.feature_sets
        }
        prediction_results = {
            name: self._test_sets(
                PredictionSets(reference.prediction_summaries[name]).names,
                reference.prediction_counts[name],
                counts,
                critical_value,
            )
            for name, counts in self.prediction_counts.items()
        }
        return feature_results, prediction_results

    def _test_sets(
        self,
        set_names: list[str],
        period_counts: PeriodCounts,
        new_counts: np.ndarray,
        critical_value: float,
        unknown_fraction: float | None = None,
    ) -> ColumnDrift:
        """Tests one column. With `unknown_fraction`, its last set is the unknown categories."""
        counts = np.array(period_counts)
        train_count, new_count = counts[:, -1].sum(), new_counts[-1]
        train_fractions = counts[:, :-1].sum(axis=0) / train_count
        new_fractions = new_counts[:-1] / new_count
        lower, upper = _compute_fraction_range(counts, new_count / self.reference.row_count)
        if unknown_fraction is not None:  # Fewer unknown rows are no drift.
            lower[-1], upper[-1] = 0, max(upper[-1], unknown_fraction)
            train_fractions[-1] = min(max(train_fractions[-1], unknown_fraction), new_fractions[-1])
        pooled = (train_count * train_fractions + new_count * new_fractions) / (
            train_count + new_count
        )
        log_likelihood_ratio = train_count * _compute_kl_divergence(
            train_fractions, pooled
        ) + new_count * _compute_kl_divergence(new_fractions, pooled)
        shifts = np.maximum(lower - new_fractions, new_fractions - upper)
        is_drifted = (log_likelihood_ratio > critical_value) & (shifts >= self.min_shift)
        index = int(np.argmax(np.abs(new_fractions - train_fractions) + is_drifted))
        result = ColumnDrift(
            drifted=bool(is_drifted.any()),
            rows=set_names[index],
            then=train_fractions[index],
            now=new_fractions[index],
        )
        if len(counts) > 1 and lower[index] < upper[index]:
            result["range"] = [lower[index], upper[index]]
        return result


def _estimate_unknown_fraction(sets: FeatureSets) -> float | None:
    """Returns the expected fraction of unknown categories in new rows, which training rows lack."""
    if not isinstance(sets.feature, VocabularyFeature):
        return None
    return sets.feature.estimate_unknown_count(sets.summary) / sum(sets.summary.counts)


def _compute_fraction_range(counts: np.ndarray, size_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns each set's lowest and highest fraction in a sliding window over the periods.

    Args:
        counts: Shape (periods, sets + 1), with the row counts last.
        size_ratio: The window's fraction of all periods. It has at least one.
    """
    window_length = int(np.clip(size_ratio * len(counts), 1, len(counts)))
    sums = np.lib.stride_tricks.sliding_window_view(counts, window_length, axis=0).sum(axis=-1)
    fractions = sums[:, :-1] / np.maximum(sums[:, -1:], 1)
    return fractions.min(axis=0), fractions.max(axis=0)


def _compute_kl_divergence(probability: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Returns the elementwise Kullback-Leibler divergence between Bernoulli distributions."""
    epsilon = 1e-15
    actual = np.array([probability, 1 - probability])
    expected = np.array([reference, 1 - reference])
    return (actual * np.log((actual + epsilon) / (expected + epsilon))).sum(axis=0)
