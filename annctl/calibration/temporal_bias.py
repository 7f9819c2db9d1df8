"""Measures how a regression's bias varies over time, on rows later than its training rows."""

from typing import NamedTuple

import numpy as np

from annctl.calibration.target_transform import AsinhTransform

_PERIOD_COUNT = 4


class TemporalBias(NamedTuple):
    """The bias of consecutive periods.

    Attributes:
        by_row: The bias of each row's period, on the transformed scale, of shape (rows,).
        design_effect: The factor by which the shared biases reduce the effective sample size.
    """

    by_row: np.ndarray
    design_effect: float


def assign_periods(times: np.ndarray) -> np.ndarray:
    """Returns each row's index among consecutive periods of about equal row count."""
    return np.searchsorted(np.quantile(times, np.arange(1, _PERIOD_COUNT) / _PERIOD_COUNT), times)


def measure_temporal_bias(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    sample_weight: np.ndarray,
    times: np.ndarray,
    transform: AsinhTransform,
) -> TemporalBias:
    """Compares the mean target with the mean prediction in periods of equal row count.

    Each bias is shrunk by its sampling error (the James-Stein estimator), so stationary data has
    almost none. All arrays have shape (rows,).
    """
    period_by_row = assign_periods(times)
    by_row, squared_z_scores = np.zeros(len(times)), []
    for period in np.unique(period_by_row):
        is_in_period = period_by_row == period
        weights = sample_weight[is_in_period] / sample_weight[is_in_period].sum()
        errors = y_true[is_in_period] - y_pred[is_in_period]
        mean_error, mean_prediction = weights @ errors, weights @ y_pred[is_in_period]
        variance = np.sum((weights * (errors - mean_error)) ** 2)
        squared_z_scores.append(mean_error**2 / variance if variance else 0.0)
        shrunk_error = mean_error * (1 - 1 / max(squared_z_scores[-1], 1))
        means = transform.transform(np.array([mean_prediction, mean_prediction + shrunk_error]), np)
        by_row[is_in_period] = means[1] - means[0]
    return TemporalBias(by_row, max(1.0, float(np.mean(squared_z_scores))))
