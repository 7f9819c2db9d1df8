"""Calibrates point forecasts and forecast quantiles on validation time steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from annctl.features.ops import Array, ArrayOps

_SHRINKAGE_GRID = np.linspace(0, 1, 21)
_PRIOR_SHRINKAGE, _PRIOR_HORIZON_EXPONENT = 0.3, 0.25
_PRIOR_HORIZON_COUNT = 10  # the prior's weight, in validation horizons
_PRIOR_PERIOD_COUNT = 1.5
_PRIOR_STEP_COUNT = 50  # the weight of the pooled multipliers in those of one kind, in steps
_MAX_FORECAST_COUNT = 20_000


class ForecastComponents(NamedTuple):
    """A network's outputs in target units, and the properties of its windows.

    Attributes:
        point: Shape (forecasts, steps).
        correction: The part of `point` that calibration may shrink.
        median_offset: The median minus `point`.
        spreads: Each quantile's unit of distance from the median: (forecasts, levels, steps).
        is_event: Shape (forecasts, steps). This and the fields below are as in `ScaledWindows`.
        is_intermittent: Shape (forecasts, 1), as are the fields below.
        is_integer: Whether the window has only integers.
        zero_gap: The smallest magnitude above 0 in a window that has zeros, else 0.
        is_bounded: Whether the window lies within the training support.
    """

    point: Array
    correction: Array
    median_offset: Array
    spreads: Array
    is_event: Array
    is_intermittent: Array
    is_integer: Array
    zero_gap: Array
    is_bounded: Array


class ForecastCalibrationSet(NamedTuple):
    """Forecasts of time steps that the network was not trained on."""

    components: ForecastComponents
    y_true: np.ndarray  # NaN where a value is missing
    scale: np.ndarray  # of each window
    horizon_count: float  # distinct target values, divided by the horizon
    period_count: float  # distinct time steps, divided by the horizon

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Concatenates `chunks`, subsampling uniformly to at most `_MAX_FORECAST_COUNT` rows."""
        stride = 1 + sum(len(chunk.y_true) for chunk in chunks) // _MAX_FORECAST_COUNT
        arrays = zip(*((*chunk.components, *chunk[1:3]) for chunk in chunks), strict=True)
        *components, y_true, scale = (np.concatenate(column)[::stride] for column in arrays)
        horizon_count, period_count = np.sum([chunk[3:] for chunk in chunks], axis=0).tolist()
        return cls(ForecastComponents(*components), y_true, scale, horizon_count, period_count)


def compute_laplace_quantiles(levels: np.ndarray) -> np.ndarray:
    """Returns the quantiles of the Laplace distribution with a mean absolute value of 1."""
    return np.sign(0.5 - levels) * np.log(2 * np.minimum(levels, 1 - levels))


@dataclass(frozen=True)
class ForecastCalibration:
    """Places each quantile at `spread * multiplier * step ** horizon_exponent` from the median.

    Attributes:
        quantile_levels: In ascending order.
        scale_multipliers: One for each level.
        horizon_exponent: How much faster than the spreads the errors grow with the step.
        correction_shrinkage: The fraction of the network's correction that is removed.
        intermittent_multipliers: Those of intermittent windows; empty for `scale_multipliers`.
        event_multipliers: Those of the other windows' event steps; empty for `scale_multipliers`.
    """

    quantile_levels: list[float] = field(default_factory=list)
    scale_multipliers: list[float] = field(default_factory=list)
    horizon_exponent: float = 0.0
    correction_shrinkage: float = _PRIOR_SHRINKAGE
    intermittent_multipliers: list[float] = field(default_factory=list)
    event_multipliers: list[float] = field(default_factory=list)

    @classmethod
    def from_prior(cls, quantile_levels: Sequence[float], learns_quantiles: bool) -> Self:
        """Returns the prior: the network's own quantiles, or else Laplace-distributed errors."""
        levels = np.unique(quantile_levels)
        if learns_quantiles:
            return cls(levels.tolist(), np.sign(levels - 0.5).tolist())
        multipliers = compute_laplace_quantiles(levels)
        return cls(levels.tolist(), multipliers.tolist(), _PRIOR_HORIZON_EXPONENT)

    def predict_point(self, components: ForecastComponents) -> Array:
        """Returns the point forecast, of shape (forecasts, steps)."""
        return components.point - self.correction_shrinkage * components.correction

    def predict_quantiles(
        self, components: ForecastComponents, ops: ArrayOps
    ) -> dict[float, Array]:
        """Returns the quantile at each level, of shape (forecasts, steps). They never cross."""
        xp, median = ops.xp, self.predict_point(components) + components.median_offset
        growth = np.arange(1.0, components.point.shape[1] + 1) ** self.horizon_exponent
        is_event = components.is_event * (1 - components.is_intermittent)
        quantiles: list[Array] = []
        for index, multiplier in enumerate(self.scale_multipliers):
            multipliers: Array = multiplier
            for is_kind, kind_multipliers in (
                (components.is_intermittent, self.intermittent_multipliers),
                (is_event, self.event_multipliers),
            ):
                if kind_multipliers:
                    multipliers = multipliers + is_kind * (kind_multipliers[index] - multiplier)
            quantile = median + components.spreads[:, index] * (multipliers * growth)
            quantiles.append(xp.maximum(quantile, quantiles[-1]) if quantiles else quantile)
        return dict(zip(self.quantile_levels, quantiles, strict=True))

    def calibrate(self, calibration_set: ForecastCalibrationSet, learns_quantiles: bool) -> Self:
        """Blends this prior with the empirical error quantiles of each kind of step.

        Args:
            calibration_set: Validation forecasts and their true values.
            learns_quantiles: Whether the spreads are the network's, which makes the prior reliable.
        """
        horizon_count, period_count = calibration_set[3:]
        credibility = horizon_count / (horizon_count + _PRIOR_HORIZON_COUNT)
        calibration = replace(
            self, correction_shrinkage=_fit_shrinkage(calibration_set, credibility)
        )
        components = calibration_set.components
        errors = calibration_set.y_true - calibration.predict_point(components)
        errors -= components.median_offset
        is_observed, steps = ~np.isnan(errors), np.arange(1, errors.shape[1] + 1)
        widths = components.spreads[:, 0] + components.spreads[:, -1]
        exponent = self.horizon_exponent + credibility * (
            _fit_horizon_exponent(errors / widths) - self.horizon_exponent
        )
        middle_step = np.exp(np.log(steps).mean())
        prior = np.array(self.scale_multipliers) * middle_step ** (self.horizon_exponent - exponent)
        # One period may have unusually low variance or a common trend across all series.
        if learns_quantiles:
            credibility *= period_count / (period_count + _PRIOR_PERIOD_COUNT)

        def fit_multipliers(is_kind: np.ndarray, default: np.ndarray) -> np.ndarray:
            if not (is_kind := is_kind & is_observed).any():
                return default
            empirical = _compute_error_quantiles(
                calibration_set, errors / steps**exponent, is_kind, self.quantile_levels
            )
            multipliers = credibility * empirical + (1 - credibility) * prior
            # Intervals widen immediately, but narrow only as validation data accumulates.
            multipliers *= max(1, np.ptp(empirical) / (np.ptp(multipliers) + 1e-12))
            multipliers *= 1 + 0.5 / horizon_count**0.5  # Small samples miss the tails.
            step_count = horizon_count * len(steps) * is_kind.sum() / is_observed.sum()
            weight = 1 if default is prior else step_count / (step_count + _PRIOR_STEP_COUNT)
            return weight * multipliers + (1 - weight) * default

        is_intermittent = components.is_intermittent > 0
        is_event = (components.is_event > 0) & ~is_intermittent
        pooled = fit_multipliers(is_observed, prior)
        regular = fit_multipliers(~is_intermittent & ~is_event, pooled)
        return replace(
            calibration,
            horizon_exponent=exponent,
            scale_multipliers=regular.tolist(),
            intermittent_multipliers=fit_multipliers(is_intermittent, pooled).tolist(),
            event_multipliers=fit_multipliers(is_event, regular).tolist(),
        )


def _compute_error_quantiles(
    calibration_set: ForecastCalibrationSet,
    errors: np.ndarray,
    is_selected: np.ndarray,
    levels: list[float],
) -> np.ndarray:
    """Returns each level's quantile of the selected errors, in units of that level's spread.

    A step with almost no spread has little weight. It is a certain zero that any multiplier covers,
    and would otherwise hide a low coverage of the other steps.
    """
    quantiles = []
    for index, level in enumerate(levels):
        spreads = calibration_set.components.spreads[:, index]
        weights = np.minimum(spreads / calibration_set.scale, 1)[is_selected]
        ratios = (errors / spreads)[is_selected]
        quantiles.append(np.quantile(ratios, level, weights=weights, method="inverted_cdf"))
    return np.array(quantiles)


def _fit_shrinkage(calibration_set: ForecastCalibrationSet, credibility_weight: float) -> float:
    """Fits the correction shrinkage, penalized toward its prior since periods differ widely."""
    components, scale = calibration_set.components, calibration_set.scale
    errors = (calibration_set.y_true - components.point) / scale
    corrections = components.correction / scale
    # Limit the influence of a level shift in a single series.
    errors = np.clip(errors, -20, 20)
    powers = 1 + components.is_intermittent
    losses = np.array(
        [
            np.nanmean(np.abs(errors + shrinkage * corrections) ** powers)
            for shrinkage in _SHRINKAGE_GRID
        ]
    )
    # Networks overfit small datasets.
    prior_shrinkage = _PRIOR_SHRINKAGE + 0.15 * (1 - credibility_weight)
    penalties = 0.8 / credibility_weight**0.5 * (_SHRINKAGE_GRID - prior_shrinkage) ** 2
    return float(_SHRINKAGE_GRID[np.argmin(np.log(losses + 1e-12) + penalties)])


def _fit_horizon_exponent(errors: np.ndarray) -> float:
    """Estimates the exponent of the power law by which large errors grow with the step."""
    steps = np.flatnonzero(~np.isnan(errors).all(axis=0))
    if len(steps) < 2:
        return 0.0
    error_sizes = np.nanquantile(np.abs(errors[:, steps]), 0.85, axis=0)
    return float(np.clip(np.polyfit(np.log(steps + 1), np.log(error_sizes + 1e-9), 1)[0], 0, 1))
