"""Infers the time zone of a forecast, and whether its steps follow the wall clock or UTC."""

from dataclasses import replace

import numpy as np
import pandas as pd

from annctl.config.schema import Config
from annctl.data.clock import Clock, infer_timezone
from annctl.data.column_format import ParsedColumn
from annctl.data.frequency import DAY, HOUR
from annctl.errors import quote_value


def infer_clock(
    config: Config, column: ParsedColumn, series: np.ndarray, column_timezone: str | None
) -> Clock:
    """Returns the clock of the training data's time column.

    Args:
        config: The run's config. `data.timezone` takes precedence over the column.
        column: The parsed dates.
        series: An id of each row's series, of shape (rows,).
        column_timezone: The zone of the column's type, as in a DataFrame or a Parquet file.
    """
    if column.utc_offsets is None:
        return Clock(config.data.timezone, follows_utc=False)
    timezone = config.data.timezone or column_timezone
    timezone = timezone or infer_timezone(column.values, column.utc_offsets)
    instants = np.unique(column.values)
    if timezone == "UTC" and not config.data.timezone:
        timezone = _find_zone_of_midnights(instants) or timezone
    if not timezone:
        _require_zone_per_series(config, column, series)
        return Clock(None, follows_utc=False)
    clock = Clock(timezone, follows_utc=False)
    wall_times = instants + clock.get_offsets(instants)
    # Readings every 6 elapsed hours, for example, move on the wall clock when it changes.
    return replace(
        clock, follows_utc=_count_times_of_day(instants) < _count_times_of_day(wall_times)
    )


def _count_times_of_day(times: np.ndarray) -> int:
    """Returns the number of distinct hours of the day."""
    # Counted from the first time, since rounding would merge times at half past adjacent hours.
    return len(np.unique(np.round((times - times[0]) / HOUR) % 24))


def _find_zone_of_midnights(instants: np.ndarray) -> str | None:
    """Returns the zone in which all `instants` are midnights, if they show a clock change."""
    offsets = -instants % DAY
    offsets = np.where(offsets > 14 * HOUR, offsets - DAY, offsets)
    if np.ptp(offsets) != HOUR or np.diff(instants).min() < DAY - HOUR:
        return None
    return infer_timezone(instants, offsets)


def _require_zone_per_series(config: Config, column: ParsedColumn, series: np.ndarray) -> None:
    """Raises unless the offsets differ only between series, each of which has its own zone."""
    offsets = pd.Series(column.utc_offsets).groupby(series)
    if offsets.ngroups == 1 or (offsets.max() - offsets.min()).max() > HOUR:
        problem = f"the UTC offsets of {quote_value(config.data.time)} match no single time zone."
        hint = "Set data.timezone to the zone whose clock the series follow, such as Europe/Berlin."
        raise config.make_error(("data", "time"), problem, hint)
