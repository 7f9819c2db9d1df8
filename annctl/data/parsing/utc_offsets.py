"""Parses UTC offsets, in seconds. The instant plus the offset is the local time."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import factorize_strings, to_seconds

_OFFSET_REGEX = re.compile(r"(utc|gmt|z)? ?(?:([+-])(0?\d|1[0-4]):?([0-5]\d)?(?: [a-z]{3,5})?)?")
_ISO_OFFSET_REGEX = re.compile(r"[+-]\d\d(:?\d\d)?$")
# Abbreviations that denote several zones, such as CST, IST and BST, are omitted.
_OFFSET_HOURS_BY_ZONE = {
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "msk": 3,
    "sgt": 8,
    "hkt": 8,
    "jst": 9,
    "kst": 9,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}


def parse_utc_offset(zone: str, posix_sign: bool) -> float:
    """Returns the number of seconds by which a zone is ahead of UTC, or NaN if it is unknown.

    Args:
        zone: A lowercase abbreviation or offset, such as "cet", "+02:00" or "utc+2".
        posix_sign: Whether "utc+2" is two hours behind UTC, as in POSIX.
    """
    zone = re.sub(r"[(\[].*[)\]]$", "", zone).strip() or zone.strip(" ()[]")
    zone = zone.replace("−", "-")
    if zone in _OFFSET_HOURS_BY_ZONE:
        return 3600.0 * _OFFSET_HOURS_BY_ZONE[zone]
    if not (match := _OFFSET_REGEX.fullmatch(zone)):
        return np.nan
    name, sign, hours, minutes = match.groups()
    is_negative = sign == "-"
    if posix_sign and name in ("utc", "gmt"):
        is_negative = not is_negative
    seconds = 3600.0 * int(hours or 0) + 60 * int(minutes or 0)
    return -seconds if is_negative else seconds


def compute_unambiguous_offsets(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Returns the offsets of a column that `parse_unambiguous_dates` accepts; None if naive."""
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        return np.nan_to_num(to_seconds(pc.local_timestamp(cells)) - to_seconds(cells)).round()
    if not pa.types.is_string(cells.type):
        return None
    # `parse_unambiguous_dates` accepts text only if every cell has an offset or none has.
    first_cell = cells[0].as_py() if len(cells) else ""
    if len(cells) and not first_cell:
        first_cell = cells[max(pc.index(pc.not_equal(cells, ""), True).as_py(), 0)].as_py()
    if not re.search(r"[ T].*[Z+-]", first_cell or ""):
        return None
    suffixes, indices = factorize_strings(pc.utf8_slice_codeunits(cells, -len("+00:00")))
    matches = map(_ISO_OFFSET_REGEX.search, suffixes.to_pylist())
    offsets = [parse_utc_offset(match[0], posix_sign=False) if match else 0.0 for match in matches]
    return np.nan_to_num(offsets)[indices]


def compute_formatted_offsets(strings: pa.Array, date_format: str) -> np.ndarray:
    """Returns the offsets of the strings that match `date_format`, with NaN for the others."""
    # pandas returns local times only for cells of one zone, so they are parsed zone by zone.
    if "%Z" in date_format:
        zones = pc.replace_substring_regex(strings, r"([+-]\d\d?$)|\d", r"\1")
    else:
        zones = pc.replace_substring_regex(strings, r"^.*([+-]\d\d(?::?\d\d)?|Z).*$|\d", r"\1")
    offsets = np.full(len(strings), np.nan)
    for _, cells in strings.to_pandas().groupby(zones.to_numpy(zero_copy_only=False)):
        times = pd.to_datetime(cells, format=date_format, errors="coerce")
        instants = pd.to_datetime(times, utc=True).dt.tz_localize(None)
        offsets[cells.index] = (times.dt.tz_localize(None) - instants).dt.total_seconds()
    return offsets
