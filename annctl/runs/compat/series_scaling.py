"""The window scaling of forecasting runs with `scaling_version` 1."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from annctl.features.ops import Array, ArrayOps
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.series.scaling import ScaledWindows, compute_masked_mean, find_isolated_spikes
from annctl.features.series.target_scaler import TargetScaler

_MAX_SCALED_VALUE = 1000.0


class _LegacyTargetScaler(TargetScaler):
    """Treats any window with a third of zeros as intermittent, and has a relative scale channel."""

    def scale(
        self, values: Array, observed: Array, is_event: Array, future: Array, ops: ArrayOps
    ) -> ScaledWindows:
        xp, period = ops.xp, max(self.seasonal_periods, default=1)
        is_zero = ops.cast(xp.abs(values) <= 0, "float64")
        spikes = find_isolated_spikes(values, observed, period, ops, includes_last_step=False)
        spikes *= ops.cast(compute_masked_mean(is_zero, observed, ops) < 1 / 3, "float64")
        observed -= spikes
        intermittent = ops.cast(compute_masked_mean(is_zero, observed, ops) >= 1 / 3, "float64")
        center, scale = self._compute_center_and_scale(values, observed, intermittent, None, ops)
        imputed = xp.where(observed > 0, values, center)
        minimum, maximum = (reduce(imputed, axis=1, keepdims=True) for reduce in (xp.min, xp.max))
        level = xp.maximum(xp.maximum(center, (center - minimum) / 0.95), scale)
        relative_scale = scale / level * ops.cast(minimum >= 0, "float64") * (1 - intermittent)
        bound = np.float64(_MAX_SCALED_VALUE)
        normalized = xp.clip((imputed - center) / scale, -bound, bound)
        channels = self._stack_target_channels(
            normalized, observed, relative_scale, scale, intermittent, ops
        )
        return ScaledWindows(channels, center, scale, intermittent, (minimum, maximum), spikes)


@dataclass(frozen=True, kw_only=True)
class LegacySeriesPreprocessor(SeriesPreprocessor):
    """The preprocessor of a run with `scaling_version` 1."""

    scaling_version: int = 1

    scaler_class: ClassVar[type[TargetScaler]] = _LegacyTargetScaler
