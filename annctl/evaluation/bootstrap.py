"""Confidence intervals of metrics by the Bayesian bootstrap (Rubin, 1981).

A plain bootstrap cannot produce an error that the data lacks, so 20 correct rows of 20 would give
the interval [1, 1]. Each bound is therefore computed with a few adverse pseudo-observations. For
a proportion, this gives the Clopper-Pearson interval.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from annctl.metrics.registry import Metrics, compute_metric_gain
from annctl.tasks.classification.multiclass import MulticlassTask
from annctl.tasks.predictions import LabeledPredictions

SIGNIFICANCE_LEVEL = 0.05  # One-sided, for `compute_improvement_lower_bound`.
_MAX_SAMPLE_SIZE = 4000
_MAX_RANKED_CLASS_COUNT = 50
_MAX_ADJUSTED_CHANGE_COUNT = (
    100  # With more changed predictions, one pseudo-observation is negligible.
)
_INTERVAL_QUANTILES = (0.025, 0.975)
_LOSS_QUANTILES = (0.5, 0.9, 0.99, 0.999)

ConfidenceIntervals = dict[str, list[float]]


@dataclass(frozen=True)
class _BootstrapSample:
    """The rows that get bootstrap weights: all of them, or a stratified sample of a large table.

    Attributes:
        indices: Indices of the sampled rows.
        sampling_weights: Number of rows that each sampled row represents.
        design_effect: Number of rows that carry the information of one independent row.
    """

    indices: np.ndarray
    sampling_weights: np.ndarray
    design_effect: float

    @classmethod
    def from_predictions(
        cls, predictions: LabeledPredictions, is_flagged: np.ndarray | bool = False
    ) -> Self:
        """Samples rows. Those in `is_flagged` form their own strata, so that rare ones remain."""
        if len(predictions) <= _MAX_SAMPLE_SIZE:
            return cls(
                np.arange(len(predictions)),
                np.ones(len(predictions)),
                _estimate_design_effect(predictions),
            )
        strata = 2 * _assign_strata(predictions) + is_flagged
        counts = np.bincount(strata)
        stratum_quota = max(10, _MAX_SAMPLE_SIZE // np.count_nonzero(counts))
        indices = np.flatnonzero(
            np.random.default_rng(0).random(len(predictions)) < stratum_quota / counts[strata]
        )
        sampled_counts = np.bincount(strata[indices], minlength=len(counts))
        return cls(
            indices,
            counts[strata[indices]] / sampled_counts[strata[indices]],
            _estimate_design_effect(predictions),
        )

    def generate_weights(self, replicate_count: int, pseudo_count: int = 0) -> Iterator[np.ndarray]:
        """Yields bootstrap weights for the sampled rows and then `pseudo_count` more rows."""
        rng = np.random.default_rng(0)
        gamma_shapes = np.concatenate(
            [self.sampling_weights / self.design_effect, np.ones(pseudo_count)]
        )
        return (rng.standard_gamma(gamma_shapes) for _ in range(replicate_count))


def compute_confidence_intervals(
    predictions: LabeledPredictions, point_estimates: Metrics
) -> ConfidenceIntervals:
    """Returns a 95% confidence interval for each metric that is defined on `predictions`."""
    if len(predictions) < 2:
        return {}
    sample = _BootstrapSample.from_predictions(predictions)
    names = _get_bootstrap_metric_names(predictions)
    observed = _condense_predictions(predictions)[sample.indices]
    generator = predictions.task.pseudo_observations
    pessimistic = observed.append_pseudo_observations(
        generator.make_extreme_rows(observed, is_wrong=True)
    )
    optimistic = observed.append_pseudo_observations(
        generator.make_extreme_rows(observed, is_wrong=False)
    )
    bootstrap_weights = sample.generate_weights(200, pessimistic.pseudo_row_count)
    replicates = [
        (pessimistic.compute_metrics(names, weights), optimistic.compute_metrics(names, weights))
        for weights in bootstrap_weights
    ]
    endpoints: ConfidenceIntervals = {name: [] for name in names}
    for side_replicates in zip(*replicates, strict=True):
        for name in names:
            endpoints[name] += _compute_endpoints(
                [replicate[name] for replicate in side_replicates]
            )
    return _recenter_intervals(
        point_estimates, observed.compute_metrics(names, sample.sampling_weights), endpoints
    )


def compute_difference_intervals(
    candidate: LabeledPredictions, reference: LabeledPredictions, point_estimates: Metrics
) -> ConfidenceIntervals:
    """Returns a 95% confidence interval for each metric's difference, by a paired bootstrap.

    If few predictions changed, one pseudo-observation of the opposite change is added. Without
    it, a single additional error would be significant.

    Args:
        candidate: The candidate's predictions.
        reference: The reference's predictions for the same rows.
        point_estimates: The candidate's metrics minus the reference's.
    """
    is_changed = candidate.task.find_disagreements(candidate, reference)
    sample = _BootstrapSample.from_predictions(candidate, is_flagged=is_changed)
    names = [name for name in _get_bootstrap_metric_names(candidate) if name in point_estimates]
    candidate = _condense_predictions(candidate)[sample.indices]
    reference = _condense_predictions(reference)[sample.indices]

    def compute_differences(weights: np.ndarray) -> Metrics:
        candidate_metrics = candidate.compute_metrics(names, weights)
        reference_metrics = reference.compute_metrics(names, weights)
        return {name: candidate_metrics[name] - reference_metrics[name] for name in names}

    bootstrap_weights = list(sample.generate_weights(400, pseudo_count=1))
    replicates = [compute_differences(weights[:-1]) for weights in bootstrap_weights]
    endpoints = {
        name: _compute_endpoints([replicate[name] for replicate in replicates]) for name in names
    }
    if 0 < is_changed.sum() <= _MAX_ADJUSTED_CHANGE_COUNT:
        change_weights = is_changed[sample.indices] / is_changed[sample.indices].sum()
        shifted_replicates = [
            compute_differences(weights[:-1] + weights[-1] * change_weights)
            for weights in bootstrap_weights
        ]
        for name in names:
            # The opposite change shifts the difference equally in the other direction.
            pairs = zip(replicates, shifted_replicates, strict=True)
            endpoints[name] += _compute_endpoints(
                [2 * replicate[name] - shifted[name] for replicate, shifted in pairs]
            )
    return _recenter_intervals(
        point_estimates, compute_differences(sample.sampling_weights), endpoints
    )


def compute_improvement_lower_bound(
    candidate: LabeledPredictions, reference: LabeledPredictions, metric_name: str
) -> float:
    """Returns a lower confidence bound on the improvement of `candidate` over `reference`."""

    def compute_improvement(
        first: LabeledPredictions, second: LabeledPredictions, weights: np.ndarray | None = None
    ) -> float:
        return compute_metric_gain(
            metric_name,
            first.compute_metric(metric_name, weights),
            second.compute_metric(metric_name, weights),
        )

    sample = _BootstrapSample.from_predictions(candidate)
    candidate_sample = _condense_predictions(candidate)[sample.indices]
    reference_sample = _condense_predictions(reference)[sample.indices]
    sample_improvement = compute_improvement(
        candidate_sample, reference_sample, sample.sampling_weights
    )
    sampling_error = sample_improvement - compute_improvement(candidate, reference)
    candidate_pseudo, reference_pseudo = candidate.task.pseudo_observations.make_adverse_pair(
        candidate_sample, reference_sample
    )
    candidate_sample = candidate_sample.append_pseudo_observations(candidate_pseudo)
    reference_sample = reference_sample.append_pseudo_observations(reference_pseudo)
    replicates = (
        compute_improvement(candidate_sample, reference_sample, weights) - sampling_error
        for weights in sample.generate_weights(1000, candidate_sample.pseudo_row_count)
    )
    improvements = list(islice(replicates, 40))
    if min(improvements) < 4 * np.std(
        improvements
    ):  # Otherwise more replicates cannot change the sign.
        improvements += replicates
    return float(np.quantile(improvements, SIGNIFICANCE_LEVEL))


def _get_bootstrap_metric_names(predictions: LabeledPredictions) -> list[str]:
    return predictions.get_metric_names(include_ranking=_includes_ranking_metrics(predictions))


def _includes_ranking_metrics(predictions: LabeledPredictions) -> bool:
    return len(predictions.task.classes) <= _MAX_RANKED_CLASS_COUNT


def _condense_predictions(predictions: LabeledPredictions) -> LabeledPredictions:
    """Condenses outputs with many classes, whose copies would otherwise take gigabytes."""
    if isinstance(predictions.task, MulticlassTask) and not _includes_ranking_metrics(predictions):
        return predictions.task.compact_rows(predictions)
    return predictions


def _compute_endpoints(replicates: list[float]) -> list[float]:
    finite_values = np.array(replicates)[np.isfinite(replicates)]
    return (
        np.quantile(finite_values, _INTERVAL_QUANTILES).tolist()
        if len(finite_values) > len(replicates) / 2
        else []
    )


def _recenter_intervals(
    point_estimates: Metrics, sample_estimates: Metrics, endpoints: ConfidenceIntervals
) -> ConfidenceIntervals:
    """Shifts `endpoints` from the sample's estimates to those of the full table."""
    intervals = {}
    for name, values in endpoints.items():
        if values and np.isfinite(point_estimates[name] + sample_estimates[name]):
            lower_offset = min(0, min(values) - sample_estimates[name])
            upper_offset = max(0, max(values) - sample_estimates[name])
            intervals[name] = [
                point_estimates[name] + lower_offset,
                point_estimates[name] + upper_offset,
            ]
    return intervals


def _assign_strata(predictions: LabeledPredictions) -> np.ndarray:
    """Stratifies rows by class and by loss quantile, so that a sample keeps the rare ones."""
    weighted_losses = predictions.losses * predictions.sample_weight
    loss_bins = np.searchsorted(np.quantile(weighted_losses, _LOSS_QUANTILES), weighted_losses)
    return (
        predictions.task.compute_strata(predictions.y_true).astype(int) * (len(_LOSS_QUANTILES) + 1)
        + loss_bins
    )


def _estimate_design_effect(predictions: LabeledPredictions) -> float:
    """Estimates the variance inflation from correlated errors of duplicates and grouped rows."""
    if predictions.group_ids is None:
        return 1.0
    group_indices = np.unique(predictions.group_ids, return_inverse=True)[1]
    group_sizes = np.bincount(group_indices)
    if len(group_sizes) in (1, len(predictions)):
        return 1.0
    strata, effects = predictions.task.compute_strata(predictions.y_true), []
    for values in (predictions.losses, strata == np.bincount(strata).argmax()):
        centered = values - np.mean(values)
        if sum_of_squares := centered @ centered:
            group_totals = np.bincount(group_indices, centered)
            effects.append(
                group_totals
                @ group_totals
                / sum_of_squares
                * len(group_sizes)
                / (len(group_sizes) - 1)
            )
    max_effect = float(group_sizes @ group_sizes) / len(predictions)
    return float(np.clip(max(effects, default=max_effect), 1, max_effect))
