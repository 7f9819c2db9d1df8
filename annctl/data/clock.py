"""Converts between instants and the wall-clock time of a time zone. Both are seconds since 1970."""

import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd

from annctl.data.column_format import ParsedColumn

_EPOCH = datetime(1970, 1, 1)
_FIXED_OFFSET_PATTERN = re.compile(r"[+-]\d\d:\d\d")
_MIN_SECONDS, _MAX_SECONDS = -62_135_424_000, 253_402_128_000  # Within the years 1 to 9999.
# Many zones have the same rules. These are tried first, so that the name is a familiar one.
_PREFERRED_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "America/Halifax", "America/Anchorage"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "America/Santiago"),
    "America/Sao_Paulo",
)


@dataclass(frozen=True)
class Clock:
    """The time scale on which the steps of a series are equally spaced.

    Attributes:
        timezone: An IANA name or a fixed offset such as "+02:00"; None if times have no zone.
        follows_utc: Whether the scale is UTC. Otherwise it is the wall clock, so that 08:00 is the
            same step of every day.
    """

    timezone: str | None = None
    follows_utc: bool = True

    @property
    def has_fixed_offset(self) -> bool:
        """Whether `timezone` is an offset, which does not say when the clocks change."""
        return bool(_FIXED_OFFSET_PATTERN.fullmatch(self.timezone or ""))

    def refine(self, column: ParsedColumn) -> Self:
        """Replaces a fixed offset by a zone, if `column` shows a change to or from that offset."""
        if not self.has_fixed_offset or column.utc_offsets is None:
            return self
        has_own_offset = column.utc_offsets == self.get_offsets(np.zeros(1))
        if has_own_offset.all() or not has_own_offset.any():
            return self
        timezone = infer_timezone(column.values, column.utc_offsets)
        return replace(self, timezone=timezone or self.timezone)

    def read_times(self, column: ParsedColumn) -> np.ndarray:
        """Returns the times of `column` on this scale. Those without a zone are local times."""
        values = np.asarray(column.values)
        if column.utc_offsets is None:
            return self._localize(values) if self.follows_utc else values
        if self.follows_utc:
            return values
        return values + (self.get_offsets(values) if self.timezone else column.utc_offsets)

    def to_local_times(self, times: np.ndarray) -> np.ndarray:
        """Converts times on this scale to wall-clock times."""
        return times + self.get_offsets(times) if self.follows_utc and self.timezone else times

    def to_instants(self, times: np.ndarray) -> np.ndarray:
        """Converts times on this scale to UTC. A repeated time gives its first occurrence."""
        return times if self.follows_utc else self._localize(times)

    def get_offsets(self, instants: np.ndarray) -> np.ndarray:
        """Returns the UTC offset of `timezone` at each instant."""
        codes, seconds = _factorize_seconds(instants)
        index = pd.DatetimeIndex(seconds.astype("datetime64[s]"), tz="UTC")
        local_times = index.tz_convert(self._tzinfo).tz_localize(None)
        return (local_times.asi8 - seconds).astype(float)[codes]

    def get_repeat_seconds(self, times: np.ndarray) -> np.ndarray:
        """Returns the seconds after which each time recurs: 0 if never, and < 0 if skipped."""
        if self.follows_utc or not self.timezone:
            return np.zeros(times.shape)
        return self._get_wall_offsets(times, fold=0) - self._get_wall_offsets(times, fold=1)

    def are_repeated(self, times: np.ndarray) -> bool:
        """Returns whether all `times` occur twice in `timezone`, or without one in any one zone."""
        wall_times = list(map(_to_datetime, np.unique(times).tolist()))
        zones = [self._tzinfo] if self.timezone else map(get_tzinfo, _iter_zone_names())
        return any(
            all(_get_offset(time, zone, 0) > _get_offset(time, zone, 1) for time in wall_times)
            for zone in zones
        )

    @cached_property
    def _tzinfo(self) -> tzinfo:
        return get_tzinfo(self.timezone or "UTC")

    def _localize(self, times: np.ndarray) -> np.ndarray:
        return times - self._get_wall_offsets(times, fold=0) if self.timezone else times

    def _get_wall_offsets(self, times: np.ndarray, fold: int) -> np.ndarray:
        """Returns the UTC offsets of wall-clock times. `fold` is that of `datetime`."""
        codes, seconds = _factorize_seconds(times)
        offsets = [_get_offset(_to_datetime(time), self._tzinfo, fold) for time in seconds.tolist()]
        return np.array(offsets, float)[codes]


def get_tzinfo(name: str) -> tzinfo:
    """Returns the zone of an IANA name or an offset. Raises `ValueError` for any other text."""
    if _FIXED_OFFSET_PATTERN.fullmatch(name):
        return datetime.strptime(name, "%z").tzinfo or zoneinfo.ZoneInfo("UTC")
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, OSError) as error:
        raise ValueError(f"Expected an IANA time zone. Received: {name}") from error


def infer_timezone(instants: np.ndarray, offsets: np.ndarray) -> str | None:
    """Returns a zone that has `offsets` at `instants`, or their only offset; else None."""
    if (offsets == offsets[0]).all():
        hours, minutes = divmod(abs(int(offsets[0])) // 60, 60)
        return f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    _, sample_rows = np.unique(offsets, return_index=True)
    for name in _iter_zone_names():
        clock = Clock(name)
        if all(
            np.array_equal(clock.get_offsets(instants[rows]), offsets[rows])
            for rows in (sample_rows, slice(None))
        ):
            return name
    return None


@cache
def list_zone_names() -> list[str]:
    """Returns the IANA names of the form Region/City, in alphabetical order."""
    names = zoneinfo.available_timezones()
    return sorted(name for name in names if "/" in name and not name.startswith("Etc/"))


def _iter_zone_names() -> Iterator[str]:
    yield from _PREFERRED_ZONES
    yield from list_zone_names()


def _factorize_seconds(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns codes in the shape of `times`, and the distinct whole seconds that they index."""
    codes, seconds = pd.factorize(np.ravel(times), use_na_sentinel=False)
    seconds = np.clip(np.floor(np.nan_to_num(seconds)), _MIN_SECONDS, _MAX_SECONDS)
    return codes.reshape(np.shape(times)), seconds.astype(np.int64)


def _to_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=min(max(seconds, _MIN_SECONDS), _MAX_SECONDS))


def _get_offset(wall_time: datetime, zone: tzinfo, fold: int) -> float:
    return (zone.utcoffset(wall_time.replace(fold=fold)) or timedelta()).total_seconds()
