"""Per-row scores behind the interval, quantile and deviance metrics."""

import numpy as np

from annctl.config.quantile_levels import get_interval_levels
from annctl.metrics.inputs import MetricInputs
from annctl.output_spec import PredictionArrays

_QUANTILE_PREFIX = "quantile_"
_COVERAGE_BIN_COUNT = 5
_MIN_RELATIVE_MEAN = 1e-6  # relative to the target scale; a mean of 0 has infinite deviance


def get_quantile_levels(coverage: float, quantiles: list[float]) -> dict[str, float]:
    """Returns the level of each interval bound and quantile, keyed by output name."""
    names = (_QUANTILE_PREFIX + np.format_float_positional(level) for level in quantiles)
    return get_interval_levels(coverage) | dict(zip(names, quantiles, strict=True))


def get_requested_quantiles(predictions: PredictionArrays) -> dict[str, float]:
    """Returns the level of each quantile in `predictions`, keyed by output name."""
    names = (name for name in predictions if name.startswith(_QUANTILE_PREFIX))
    return {name: float(name.removeprefix(_QUANTILE_PREFIX)) for name in names}


def compute_pinball_loss(errors: np.ndarray, level: float) -> np.ndarray:
    """Returns the pinball loss at `level`. `errors` are `y_true` minus the predicted quantile."""
    return np.maximum(level * errors, (level - 1) * errors)


def compute_mean_pinball_losses(rows: MetricInputs) -> np.ndarray:
    """Returns each row's mean pinball loss over the quantiles, or else the interval bounds."""
    levels = get_requested_quantiles(rows.predictions) or get_interval_levels(
        rows.decision.coverage or 0
    )
    losses = [
        compute_pinball_loss(rows.y_true - rows.predictions[name], level)
        for name, level in levels.items()
    ]
    return np.mean(losses, axis=0)


def is_covered(rows: MetricInputs) -> np.ndarray:
    """Returns a mask of the rows whose target lies within the prediction interval."""
    return (rows.predictions["lower"] <= rows.y_true) & (rows.y_true <= rows.predictions["upper"])


def compute_interval_scores(rows: MetricInputs) -> np.ndarray:
    """Returns the interval width plus a penalty for misses (Gneiting and Raftery, 2007)."""
    lower, upper = rows.predictions["lower"], rows.predictions["upper"]
    miss_distances = np.maximum(lower - rows.y_true, 0) + np.maximum(rows.y_true - upper, 0)
    return upper - lower + miss_distances * 2 / (1 - (rows.decision.coverage or 0))


def compute_deviances(rows: MetricInputs) -> np.ndarray:
    """Returns each row's deviance at the Tweedie power of the loss."""
    mean = np.maximum(
        rows.predictions["prediction"], _MIN_RELATIVE_MEAN * rows.task.get_center_and_scale()[1]
    )
    return compute_unit_deviances(rows.y_true, mean, rows.decision.tweedie_power or 0)


def compute_unit_deviances(y_true: np.ndarray, mean: np.ndarray, power: float) -> np.ndarray:
    """Returns the Tweedie unit deviance: Poisson at `power` 1, and gamma at 2."""
    if power == 1:
        half_deviances = y_true * np.log(np.where(y_true == 0, 1, y_true / mean)) - y_true + mean
    elif power == 2:
        half_deviances = np.log(mean / y_true) + y_true / mean - 1
    else:
        half_deviances = y_true ** (2 - power) / ((1 - power) * (2 - power))
        half_deviances += mean ** (2 - power) / (2 - power) - y_true * mean ** (1 - power) / (
            1 - power
        )
    return 2 * half_deviances


def compute_coverage_by_size(rows: MetricInputs) -> list[dict[str, float]]:
    """Returns the interval coverage in each quintile of the predictions, in ascending order."""
    order = np.argsort(rows.predictions["prediction"], kind="stable")
    quintiles = [
        rows[indices] for indices in np.array_split(order, min(_COVERAGE_BIN_COUNT, len(rows)))
    ]
    return [
        {
            "from": float(quintile.predictions["prediction"][0]),
            "to": float(quintile.predictions["prediction"][-1]),
            "rows": len(quintile),
            "coverage": float(np.average(is_covered(quintile), weights=quintile.sample_weight)),
        }
        for quintile in quintiles
    ]
