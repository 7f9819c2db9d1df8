"""Datetime features: a linear trend, and sine/cosine encodings of the year, week and day."""

from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from annctl.data.frequency import DAY, WEEK
from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.features.base import Feature, FitContext, ModelInputSpec
from annctl.features.imputation import ImputationMarker, mark_value
from annctl.features.numeric import MAX_INPUT_MAGNITUDE
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary

CYCLE_SECONDS = {"year": 365.2425 * DAY, "week": float(WEEK), "day": float(DAY)}


@dataclass(frozen=True)
class DatetimeFeature(Feature):
    """A datetime column.

    Attributes:
        median: The imputation value and the trend's origin, in Unix seconds.
        scale: The trend's divisor, in seconds.
        cycles: The keys of `CYCLE_SECONDS` that are encoded.
        has_trend: Whether the scaled time is an input.
    """

    median: float
    scale: float
    cycles: list[str]
    has_trend: bool
    # Whether `cycles` follow each row's time as written rather than UTC. A value is then the pair
    # (Unix seconds, UTC offset in seconds). With one offset in training, UTC differs from local
    # time only by a phase, so a later row in another zone is converted instead.
    uses_local_time: bool = False

    value_type: ClassVar[ValueType] = "date"
    preprocessing_types: ClassVar[tuple[str, ...]] = ("date",)
    dtype: ClassVar[str] = "float64"

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Fits the trend, and selects the cycles that the training rows span."""
        seconds = context.column.values
        is_present = ~np.isnan(seconds)
        present = seconds[is_present] if is_present.any() else np.zeros(1)
        offsets = context.column.get_utc_offsets()[is_present]
        has_mixed_offsets = bool((offsets != offsets[:1]).any())
        calendar_times = present + offsets if has_mixed_offsets else present
        # A cycle that the training data does not span would only duplicate the trend.
        cycles = [
            name for name, period in CYCLE_SECONDS.items() if np.ptp(calendar_times) >= 0.7 * period
        ]
        cycles = [name for name in cycles if np.ptp(calendar_times % CYCLE_SECONDS[name]) > 0]
        median = float(np.quantile(present, 0.5, method="lower"))
        # Inference windows lie after the training rows, where a trend would extrapolate.
        has_trend = not context.requirements.window or not cycles
        scale, uses_local_time = float(present.std() or DAY), has_mixed_offsets and bool(cycles)
        return cls(context.column_name, "date", median, scale, cycles, has_trend, uses_local_time)

    @property
    def width(self) -> int:
        """The trend, and two values for each cycle."""
        return self.has_trend + 2 * (len(self.cycles) + self._has_utc_day)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """With `uses_local_time`, Unix seconds and the UTC offset."""
        return (2,) if self.uses_local_time else ()

    @property
    def _has_utc_day(self) -> bool:
        """The UTC time of day is a further cycle, since a target may depend on it instead."""
        return self.uses_local_time and "day" in self.cycles

    @property
    def default_value(self) -> str:
        """The median, in ISO 8601."""
        return format_iso_date(self.median)

    @property
    def imputation_marker(self) -> ImputationMarker | None:
        """The trend, which is 0 at `median`."""
        return (
            ImputationMarker(mark_value(0), 0) if self.marks_imputation and self.has_trend else None
        )

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns one input per preprocessed value."""
        cycles = [*self.cycles, "UTC day"] if self._has_utc_day else self.cycles
        cycle_names = [f"{cycle} {function}" for cycle in cycles for function in ("sin", "cos")]
        names = ["trend", *cycle_names] if self.has_trend else cycle_names
        return [
            ModelInputSpec(f"{self.column} {name}", "number", index)
            for index, name in enumerate(names)
        ]

    def get_values(self, column: ParsedColumn) -> Array:
        """Unix seconds, beside their UTC offsets if `uses_local_time`."""
        if not self.uses_local_time:
            return column.values
        return np.stack([column.values, column.get_utc_offsets()], axis=-1)

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns the trend, and the sine and cosine of each cycle."""
        xp = ops.xp
        raw_seconds = ops.stack_numeric([values[..., 0] if self.uses_local_time else values])
        imputed = xp.where(xp.isnan(raw_seconds), np.float64(self.median), raw_seconds)
        seconds = xp.clip(imputed, -MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)
        components = [(seconds - self.median) / self.scale] if self.has_trend else []
        if marker := self.imputation_marker:
            components[0] = xp.where(
                xp.isnan(raw_seconds), np.float64(marker.marked), components[0]
            )
        calendar_times = seconds
        if self.uses_local_time:
            offsets = values[..., 1:]
            calendar_times = seconds + xp.where(
                xp.isnan(raw_seconds + offsets), np.float64(0), offsets
            )
        cycles = [(calendar_times, CYCLE_SECONDS[cycle]) for cycle in self.cycles]
        if self._has_utc_day:
            cycles.append((seconds, CYCLE_SECONDS["day"]))
        for times, period in cycles:
            angle = times % period * (2 * np.pi / period)
            components += [xp.sin(angle), xp.cos(angle)]
        return ops.cast(xp.concatenate(components, axis=-1), "float32")

    def get_drift_sets(self, summary: ColumnSummary) -> tuple[list[str], np.ndarray]:
        """Returns only the missing values, since new rows are expected to have new dates."""
        return ["missing"], np.eye(len(summary.counts))[-1:]

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the training range."""
        return " to ".join(
            format_iso_date(end) for end in (summary.minimum, summary.maximum) if end is not None
        )

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the rule for the trend and the cycles."""
        rule = "of Unix seconds t (`fill` if missing): "
        if self.has_trend:
            marker = self.imputation_marker
            rule += (
                f"(t - fill) / scale{f' ({marker.marked!r} if missing)' if marker else ''}, then "
            )
        time = "(t + its UTC offset in seconds, or 0 if missing)" if self.uses_local_time else "t"
        rule += f"the sine and cosine of 2 pi {time} / period for each of `periods`"
        if self._has_utc_day:
            rule += f", then those of 2 pi t / {DAY}"
        periods = [CYCLE_SECONDS[cycle] for cycle in self.cycles]
        return {"rule": rule, "fill": self.median, "scale": self.scale, "periods": periods}

    def get_edge_case_values(self) -> list[Any]:
        """Returns NaN, and times near and far from the median."""
        step = min(self.scale, 1e8)
        seconds = [np.nan, self.median - step, self.median, self.median + 30 * step]
        if not self.uses_local_time:
            return seconds
        return list(zip(seconds, (np.nan, -8 * 3600, 0, 5.5 * 3600), strict=True))

    def to_dataframe_values(self, raw_values: np.ndarray) -> np.ndarray:
        """Converts Unix seconds to timestamps."""
        if not self.uses_local_time:
            return (raw_values * 1e6).astype("datetime64[us]")
        instants = pd.to_datetime((raw_values[:, 0] * 1e6).astype("datetime64[us]"), utc=True)
        zones = (timezone(timedelta(seconds=offset)) for offset in np.nan_to_num(raw_values[:, 1]))
        return np.array(
            [instant.tz_convert(zone) for instant, zone in zip(instants, zones, strict=True)],
            object,
        )


def format_iso_date(seconds: float) -> str:
    """Formats Unix seconds in ISO 8601, omitting a zero time or fraction."""
    timestamp = np.datetime64(round(seconds), "s")
    if seconds % 1:
        timestamp = timestamp + np.timedelta64(round((seconds - round(seconds)) * 1e6), "us")
    return str(timestamp).replace("T", " ").removesuffix(" 00:00:00")
