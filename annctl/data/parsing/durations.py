"""Parses durations to seconds: `4:40:07`, `0 days 04:40:07`, `PT4H40M7S`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import factorize_strings, match_regex

# The possible units of a duration column. Only the second accepts `45:30`.
SECONDS_UNIT, MINUTES_SECONDS_UNIT = "seconds", "minutes:seconds"
DURATION_UNITS = (SECONDS_UNIT, MINUTES_SECONDS_UNIT)

_BASE_60_FIELD = r":[0-5]\d"
_HOURS_MINUTES_SECONDS = rf"\d{{1,6}}{_BASE_60_FIELD}{_BASE_60_FIELD}(\.\d+)?"
_DAYS = r"\d{1,5} days?"
_ISO_DURATION = r"P(\d+D)?T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?"
# pandas limits ISO 8601 hours to 99, but has no limit in its own notation.
_ISO_TO_PANDAS_UNITS = str.maketrans({"P": "", "T": "", "H": "h", "M": "min", "S": "s"})
_DURATION = (
    rf"^-?({_HOURS_MINUTES_SECONDS}|{_DAYS}(,? \+?{_HOURS_MINUTES_SECONDS})?|{_ISO_DURATION})$"
)
_MINUTES_SECONDS = rf"^(-?)(\d{{1,4}}{_BASE_60_FIELD}(?:\.\d+)?)$"
# Values that cannot be a time of day. Programs zero-pad the hour of a time, but not of a duration.
_NOT_TIME_OF_DAY = r"^-|day|^P|^\d:\d\d:|^(2[4-9]|[3-9]\d|\d{3,}):\d\d:"
_NOT_HOURS_MINUTES = r"^(2[5-9]|[3-9]\d|\d{3,}):\d\d$|^\d+:\d\d\.\d+$"


def infer_duration_unit(cells: pa.ChunkedArray, accept_times_of_day: bool = False) -> str | None:
    """Returns the unit of a string column of durations, or None if it contains other text.

    Args:
        cells: A string column.
        accept_times_of_day: Whether values that could all be times of day count as durations.
    """
    strings = factorize_strings(cells)[0]
    strings = strings.filter(match_regex(strings, r"\d"))
    if not len(strings) or match_regex(strings, f"{_DURATION}|{_MINUTES_SECONDS}").mean() <= 0.8:
        return None
    # A single 25:00 among times of day is an entry error.
    has_non_time_of_day = match_regex(strings, _NOT_TIME_OF_DAY).any()
    if match_regex(strings, _NOT_HOURS_MINUTES).mean() > (0 if has_non_time_of_day else 0.05):
        return MINUTES_SECONDS_UNIT
    if accept_times_of_day:
        return (
            MINUTES_SECONDS_UNIT if match_regex(strings, _MINUTES_SECONDS).all() else SECONDS_UNIT
        )
    return SECONDS_UNIT if has_non_time_of_day else None


def parse_durations(cells: pa.ChunkedArray, unit: str) -> np.ndarray:
    """Returns each cell's duration in seconds, with NaN for a cell that is not a duration."""
    strings, cell_indices = factorize_strings(cells)
    if unit == MINUTES_SECONDS_UNIT:
        strings = pc.replace_substring_regex(strings, _MINUTES_SECONDS, r"\10:\2")
        is_valid = match_regex(strings, rf"{_DURATION}|^-?0:\d+{_BASE_60_FIELD}(\.\d+)?$")
    else:
        is_valid = match_regex(strings, _DURATION)
    seconds = np.full(len(strings), np.nan)
    pandas_strings = [
        cell.translate(_ISO_TO_PANDAS_UNITS) for cell in strings.filter(is_valid).to_pylist()
    ]
    timedeltas = pd.to_timedelta(pandas_strings, errors="coerce")
    seconds[is_valid] = timedeltas.total_seconds()
    return seconds[cell_indices]
