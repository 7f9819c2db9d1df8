"""Preprocessing for forecasts: instance-normalized windows of the target, with covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from annctl.data.clock import Clock
from annctl.data.column_format import list_source_columns
from annctl.data.frequency import Frequency
from annctl.data.holidays import HolidayCalendar
from annctl.data.key_format import KeyFormat
from annctl.features.base import ModelInputSpec
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import ANY_STEP_COUNT, Preprocessor
from annctl.features.series.calendar_lags import CalendarLags
from annctl.features.series.scaling import ScaledWindows
from annctl.features.series.target_scaler import TargetScaler, repeat_over_steps

# The leading channels of each step. The last three are constant within a window.
TARGET_CHANNELS = ("value", "is observed", "level", "scale", "is intermittent")


class Covariates(NamedTuple):
    """One value for each kind of covariate."""

    future: Any  # Spans the window and the horizon. Calendar features come last.
    past: Any  # Spans the window.
    static: Any  # Constant within a series.


@dataclass(frozen=True, kw_only=True)
class SeriesPreprocessor(Preprocessor):
    """The fitted features of a forecasting model.

    Each step of a preprocessed window has `TARGET_CHANNELS`, the future channels, the same channels
    shifted by the horizon, the past covariates and the static covariates. The future channels are
    the future covariates, the calendar features and the calendar lags.

    Attributes:
        window: Number of input steps.
        horizon: Number of forecast steps.
        seasonal_periods: In steps.
        nullable_covariates: The future covariates that had missing values in training.
        typical_scale: The reference for the "scale" channel.
        typical_relative_scale: Scale divided by level, assumed for a short or constant window.
        fallback_scale: The scale of a window that contains only zeros.
        clock: The time zone, and the time scale of `frequency`.
        holidays: The calendars of `data.holidays`. Each generates one future covariate.
        fills_gaps_with_zeros: Whether a step without a row has the value 0.
        usual_covariates: [index, value] of each preprocessed future covariate that has one value
            at most steps. A step with another value is an event.
        calendar_lags: The reference days in earlier years and months, if the network takes any.
        scaling_version: 1 selects `LegacySeriesPreprocessor` when a run is read.
    """

    window: int
    horizon: int
    target: str
    time: str
    group: str | None
    frequency: Frequency
    seasonal_periods: list[int]
    future_covariates: list[str]
    static_covariates: list[str]
    nullable_covariates: list[str]
    typical_scale: float = 1.0
    typical_relative_scale: float = 0.1
    fallback_scale: float = 1.0
    clock: Clock = field(default_factory=Clock)
    holidays: list[HolidayCalendar] = field(default_factory=list)
    fills_gaps_with_zeros: bool = False
    usual_covariates: list[list[float]] = field(default_factory=list)
    calendar_lags: CalendarLags | None = None
    scaling_version: int = 2

    supports_compact_signature: ClassVar[bool] = False
    scaler_class: ClassVar[type[TargetScaler]] = TargetScaler

    @property
    def naive_lag(self) -> int:
        """The lag of the naive forecast, whose error is a window's scale."""
        return min(self.seasonal_periods, default=1)

    @property
    def past_covariates(self) -> list[str]:
        """The columns that are observed only up to the forecast origin."""
        excluded = {self.target, self.time, *self.future_covariates, *self.static_covariates}
        excluded |= set(self.holiday_columns)
        return [name for name in self.features_by_column if name not in excluded]

    @property
    def calendar_columns(self) -> list[str]:
        """The time column if the network takes calendar features, else empty."""
        return [self.time] if self.time in self.features_by_column else []

    @property
    def group_columns(self) -> list[str]:
        """The table's columns that name a series."""
        return list_source_columns(
            {self.group: self.column_formats[self.group]} if self.group else {}
        )

    @property
    def time_key_format(self) -> KeyFormat | None:
        """The format of a time that is in several columns, or is a numbered period."""
        return self.column_formats[self.time].key_format

    @property
    def holiday_columns(self) -> list[str]:
        """The future covariates that `holidays` generate."""
        return [calendar.column for calendar in self.holidays]

    @cached_property
    def table_preprocessor(self) -> Preprocessor:
        """The features whose columns a history has, which holidays are not."""
        features = [item for item in self.features if item.column not in self.holiday_columns]
        return Preprocessor(features, self.column_formats)

    @cached_property
    def given_future_preprocessor(self) -> Preprocessor:
        """The preprocessor of the first future covariates, which the user supplies."""
        return Preprocessor([self.features_by_column[name] for name in self.future_covariates], {})

    @cached_property
    def generated_preprocessor(self) -> Preprocessor:
        """The preprocessor of the last future covariates, which follow from the time."""
        names = [*self.holiday_columns, *self.calendar_columns]
        return Preprocessor([self.features_by_column[name] for name in names], {})

    @cached_property
    def covariate_preprocessors(self) -> Covariates:
        """The row-wise preprocessor of each kind of covariate."""
        names_by_kind = (
            [*self.future_covariates, *self.holiday_columns, *self.calendar_columns],
            self.past_covariates,
            self.static_covariates,
        )
        return Covariates(
            *(
                Preprocessor([self.features_by_column[name] for name in names], {})
                for names in names_by_kind
            )
        )

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape (steps, channels) of one preprocessed window."""
        return self.window, 1 + max(spec.source_index for _, spec in self.input_specs)

    @property
    def lag_channel_names(self) -> list[str]:
        """The name of each calendar lag channel."""
        return self.calendar_lags.channel_names if self.calendar_lags else []

    @property
    def lookback(self) -> int:
        """The number of past steps of the target on which a forecast depends."""
        return self.window + (self.calendar_lags.max_lag if self.calendar_lags else 0)

    @cached_property
    def input_specs(self) -> list[tuple[str, ModelInputSpec]]:
        """(column, spec) of each network input at one step."""

        def make_block(column: str, names: Sequence[str]) -> tuple[int, list[Any]]:
            return len(names), [
                (column, ModelInputSpec(f"{self.target} {name}", "number", index))
                for index, name in enumerate(names)
            ]

        future, past, static = (
            (preprocessor.shape[0], preprocessor.input_specs)
            for preprocessor in self.covariate_preprocessors
        )
        lags = make_block(self.time, self.lag_channel_names)
        blocks = make_block(self.target, TARGET_CHANNELS), future, lags, future, lags, past, static
        specs, start = [], 0
        for width, block_specs in blocks:
            specs += [
                (name, replace(spec, source_index=start + spec.source_index))
                for name, spec in block_specs
            ]
            start += width
        return specs

    @cached_property
    def indices_by_column(self) -> dict[str, list[int]]:
        """The channel indices of each column."""
        indices_by_column: dict[str, set[int]] = {}
        for column, spec in self.input_specs:
            indices_by_column.setdefault(column, set()).add(spec.source_index)
        return {column: sorted(indices) for column, indices in indices_by_column.items()}

    def get_step_count(self, column: str) -> int | None:
        """Returns how many values of `column` one forecast takes; None for a static covariate."""
        if column in self.static_covariates:
            return None
        if column == self.target and self.calendar_lags:
            return ANY_STEP_COUNT
        return self.window + self.horizon * (
            column in self.covariate_preprocessors.future.features_by_column
        )

    def scale_raw_windows(self, values: Mapping[str, Array], ops: ArrayOps) -> ScaledWindows:
        """Transforms the covariates in `values`, and calls `scale_windows`."""
        covariates = (
            preprocessor.transform(values, ops) if preprocessor.features else None
            for preprocessor in self.covariate_preprocessors
        )
        history = ops.stack_numeric([values[self.target]])[..., 0]
        history, lags = self.split_history(history, values.get(self.time), ops)
        return self.scale_windows(history, Covariates(*covariates), lags, ops)

    def split_history(self, history: Array, times: Array, ops: ArrayOps) -> tuple[Array, Array]:
        """Returns the window of each history, and its calendar lags or None.

        Args:
            history: Shape (windows, steps). With calendar lags, any number of steps is valid.
            times: The local time of each step of the window and the horizon.
            ops: The array backend.
        """
        if not self.calendar_lags:
            return history, None
        xp, width = ops.xp, self.lookback + self.horizon
        gaps = xp.tile(history[:, :1] * np.float64("nan"), [1, width])
        padded = xp.concatenate([gaps, history, gaps[:, : self.horizon]], axis=1)[:, -width:]
        values = xp.reshape(padded, [-1])
        indices = xp.cumsum(ops.cast(xp.zeros_like(values), "int64") + 1, axis=0) - 1
        positions = xp.reshape(indices, [-1, width])[:, self.calendar_lags.max_lag :]
        window = xp.reshape(values, [-1, width])[:, self.calendar_lags.max_lag : self.lookback]
        return window, self.calendar_lags.transform(values, positions, times, ops)

    def scale_windows(
        self, history: Array, covariates: Covariates, calendar_lags: Array, ops: ArrayOps
    ) -> ScaledWindows:
        """Normalizes each window by its own center and scale, and appends the covariates.

        Args:
            history: Target values of shape (windows, steps), with NaN for missing values.
            covariates: Transformed covariates; None for a kind that has no columns.
            calendar_lags: Shape (windows, steps + horizon, channels), or None.
            ops: The array backend.
        """
        xp, future, is_event = ops.xp, None, None
        if self.covariate_preprocessors.future.features:
            future = covariates.future
        if self.calendar_lags:
            future = xp.concatenate([future, calendar_lags], axis=-1)
        if self.usual_covariates:
            deviations = sum(
                xp.abs(covariates.future[:, :, int(index)] - value)
                for index, value in self.usual_covariates
            )
            is_event = ops.cast(deviations > 1e-4, "float64")
        is_missing = xp.isnan(history)
        values = xp.where(is_missing, np.float64(0), history)
        scaled = self._target_scaler.scale(
            values, ops.cast(~is_missing, "float64"), is_event, future, ops
        )
        blocks, mask = [scaled.inputs], scaled.inputs[:, :, 1:2]
        if future is not None:
            # Steps with a missing target are masked, except those of the horizon.
            masked = future * xp.concatenate([mask, mask[:, : self.horizon] * 0 + 1], axis=1)
            blocks += [masked[:, : self.window], masked[:, self.horizon :]]
        if self.covariate_preprocessors.past.features:
            blocks.append(covariates.past * mask)
        if self.covariate_preprocessors.static.features:
            blocks.append(repeat_over_steps(covariates.static, self.window, ops))
        return scaled._replace(inputs=xp.concatenate(blocks, axis=-1))

    @cached_property
    def _target_scaler(self) -> TargetScaler:
        scales = self.typical_scale, self.typical_relative_scale, self.fallback_scale
        return self.scaler_class(self.window, self.seasonal_periods, *scales)
