"""Widens a calibrated prediction interval that undercovers rows outside its calibration set."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from annctl.calibration.temperature import compute_effective_sample_size
from annctl.calibration.temporal_bias import assign_periods
from annctl.tasks.base import LabeledRows, has_target
from annctl.tasks.regression.task import RegressionTask
from annctl.tasks.targets import Target

# Candidates for the added standard deviation, in the unit of the conformal corrections.
_MARGINS = (0.0, *np.geomspace(1e-4, 10, 255).tolist())


def widen_to_coverage(
    target: Target, scores: np.ndarray, rows: LabeledRows, times: np.ndarray
) -> Target:
    """Returns `target` with the least widening that covers `rows`, within one standard error.

    The coverage is the median over periods, so that one event, such as a holiday, does not widen
    all later intervals. Each quantile moves in proportion to its z-score.

    Args:
        target: Returned unchanged if it has no conformal interval.
        scores: Its output scores for `rows`, of shape (rows, units).
        rows: The preprocessed inputs, and the true values in target units.
        times: The time of each row.
    """
    task, is_labeled = target.task, has_target(rows.y_true)
    if not isinstance(task, RegressionTask) or "lower" not in task.output_names:
        return target
    bounds = task.conformal_quantiles
    if bounds is None or not is_labeled.any():
        return target
    period_by_row = assign_periods(times[is_labeled])
    period_masks = [period_by_row == period for period in np.unique(period_by_row)]
    z_scores = ndtri(list(bounds.quantile_levels.values()))

    def add_margin(margin: float) -> Target:
        corrections = (np.array(bounds.corrections) + margin * z_scores).tolist()
        widened = replace(bounds, corrections=corrections)
        return replace(target, task=replace(task, conformal_quantiles=widened))

    def compute_coverage(margin: float) -> float:
        widened = add_margin(margin)
        output = widened.task.compute_output(scores, target.head, np, rows.x)
        predictions = widened.build_predictions(output, rows.y_true, rows.sample_weight)
        coverages = [predictions[mask].compute_metric("coverage") for mask in period_masks]
        return float(np.median(coverages))

    sample_size = compute_effective_sample_size(rows.sample_weight[is_labeled])
    standard_error = np.sqrt(bounds.coverage * (1 - bounds.coverage) / sample_size)
    # No margin covers a value beyond the target's limits.
    required = (bounds.coverage - standard_error) * compute_coverage(_MARGINS[-1])
    return add_margin(_MARGINS[bisect_left(_MARGINS, required, key=compute_coverage)])
