"""Parses dates and times to Unix seconds. A value without a time zone is interpreted as UTC."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import (
    apply_regex_rules,
    factorize_strings,
    match_regex,
    to_seconds,
    to_string_array,
)
from annctl.data.column_format import ColumnFormat
from annctl.data.missing_values import is_missing_marker
from annctl.data.parsing.calendar_dates import (
    DOTTED_SHAPE,
    SLASHED_SHAPE,
    TIME_ONLY_SHAPE,
    DateTokens,
)
from annctl.data.parsing.conventions import FormatVotes
from annctl.data.parsing.utc_offsets import compute_formatted_offsets, parse_utc_offset
from annctl.data.quirks import CellQuirk
from annctl.data.table import SMALL_TABLE_ROW_COUNT
from annctl.errors import UserError

_DATE_TIME_PATTERN = (
    r"^(?P<day>.*?)(?:^|[ ,_:]+|t)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?:(?P<meridiem>[ap])\.?m\b\.?)?(?P<zone>.*?)(?P<year> \d{4})?$"
)
# (pattern, replacement) pairs that convert other time notations to `H:MM[:SS][am|pm]`.
_TIME_NORMALIZATION_RULES = (
    (r"\x{202f}", " "),
    (r"([ap])\.[ \x{a0}]m\.", r"\1m"),
    (r"(^| )(\d\d?) ?([ap]m)\b", r"\1\2:00\3"),
    (r"(:\d\d:\d\d),(\d)", r"\1.\2"),
    (r"(\d \d\d?)\.(\d\d)\.(\d\d(\.\d+)?( [ap]m)?)$", r"\1:\2:\3"),
    (r"(\.\d{4} \d\d?)\.(\d\d)$", r"\1:\2"),
    (r"(?:上午|午前|오전) ?([\d:]+)", r"\1am"),
    (r"(?:下午|午後|오후) ?([\d:]+)", r"\1pm"),
)
# (digit pattern, seconds per unit, value at the Unix epoch) of spreadsheet serial dates, Unix
# seconds and Unix milliseconds.
_NUMERIC_TIMESTAMP_FORMATS = (
    (r"\d{5}", 86_400, 25_569),
    (r"-?\d{9,10}", 1, 0),
    (r"\d{12,13}", 1e-3, 0),
)
_LENIENT_ISO_PATTERN = r"^\d{4}(-\d\d$|(\d{4}|[-/.]\d\d?[-/.]\d\d?)[ t]\d)"
# A time in UTC, or a Unix timestamp.
_UTC_PATTERN = r"\d ?z$|utc|gmt|wet|[+-]00(:?00)?$|^(-?\d{9,10}|\d{12,13})(\.\d+)?$"
_MONTH_NAME_PATTERN = r"(^|[^a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


def parse_unambiguous_dates(cells: pa.ChunkedArray, date_format: str | None) -> np.ndarray | None:
    """Returns the Unix seconds of a temporal or strictly ISO 8601 column; None for any other."""
    data_type = cells.type
    if pa.types.is_date(data_type):
        return to_seconds(cells.cast(pa.timestamp("s"), safe=False))
    if pa.types.is_timestamp(data_type) or pa.types.is_time(data_type):
        return to_seconds(cells)
    if pa.types.is_string(data_type) and not date_format:
        if not pc.binary_length(cells).to_numpy().all():
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                if len(cells) > SMALL_TABLE_ROW_COUNT:
                    cells[:10].cast(pa.timestamp("us", zone))  # Fails fast on other formats.
                return to_seconds(cells.cast(pa.timestamp("us", zone)))
    return None


def parse_with_date_format(strings: pa.Array, date_format: str, max_year: int = 2068) -> np.ndarray:
    """Parses strings to Unix seconds, with NaN for those that do not match `date_format`.

    Args:
        strings: The cells to parse.
        date_format: strptime codes, or pandas' "ISO8601" or "mixed".
        max_year: The latest year that `%y` can denote.
    """
    try:
        timestamps = pd.to_datetime(
            strings.to_pandas(), format=date_format, errors="coerce", utc=True
        )
    except (ValueError, re.error) as error:
        hint = "Use strptime codes, such as '%d/%m/%Y'."
        raise UserError(f"data.date_format: {error}.", hint) from error
    if "%y" in date_format:
        timestamps = timestamps.mask(
            timestamps.dt.year > max_year, timestamps - pd.DateOffset(years=100)
        )
    return np.array((timestamps - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds(), float)


class DateParser:
    """A tokenized date column that can be parsed with any day/month order and century.

    Each distinct cell is parsed once. Private methods return one value for each distinct cell, and
    public methods one for each row.

    Attributes:
        date_tokens: The tokens of each distinct calendar date in the column.
    """

    def __init__(
        self, cells: pa.ChunkedArray, missing_markers: Sequence[str], date_format: str | None
    ) -> None:
        if pa.types.is_floating(cells.type):
            strings = [None if cell is None else f"{cell:.6f}" for cell in cells.to_pylist()]
            cells = pa.chunked_array([strings], pa.string())
        self._distinct_cells, self._cell_indices = factorize_strings(to_string_array(cells))
        self._lowercase_cells = pc.utf8_lower(self._distinct_cells)
        self._is_missing = is_missing_marker(self._lowercase_cells, missing_markers)
        self._date_format = date_format
        # Many timestamps share a date or a zone, so each distinct one is parsed once.
        self._regex_groups = pc.extract_regex(
            apply_regex_rules(self._lowercase_cells, _TIME_NORMALIZATION_RULES), _DATE_TIME_PATTERN
        )
        date_strings = pc.binary_join_element_wise(
            self._get_regex_group("day"), self._get_regex_group("year"), ""
        )
        encoded = pc.if_else(
            self._is_missing, "?", pc.coalesce(date_strings, self._lowercase_cells)
        ).dictionary_encode()
        self.date_tokens = [DateTokens.from_text(text) for text in encoded.dictionary.to_pylist()]
        self._date_indices = encoded.indices.to_numpy()

    @cached_property
    def dominant_shape(self) -> str:
        """The date shape of the most rows."""
        row_counts = np.bincount(
            self._date_indices[self._cell_indices], minlength=len(self.date_tokens)
        )
        shape_counts: Counter[str] = Counter()
        for tokens, row_count in zip(self.date_tokens, row_counts.tolist(), strict=True):
            shape_counts[tokens.shape] += row_count * (tokens.shape != "?")
        return max(shape_counts, key=shape_counts.__getitem__, default="?")

    @cached_property
    def votes(self) -> FormatVotes:
        """The cells' votes on whether the day precedes the month."""
        pairs = [
            _get_leading_numbers(tokens)
            for tokens in self.date_tokens
            if tokens.shape in (SLASHED_SHAPE, DOTTED_SHAPE)
        ]
        vote_counts = Counter(
            first > 12 for first, second in pairs if (first > 12) != (second > 12)
        )
        return FormatVotes(vote_counts, sum(map(_has_ambiguous_order, self.date_tokens)))

    def find_first_ambiguous_row(self) -> int:
        """Returns the index of the first row that could have the day or the month first."""
        is_ambiguous = np.array([_has_ambiguous_order(tokens) for tokens in self.date_tokens])
        return int(is_ambiguous[self._date_indices][self._cell_indices].argmax())

    def parse(self, column_format: ColumnFormat) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's Unix seconds (NaN if missing or invalid) and the invalid indices."""
        seconds = (
            self._parse_date_seconds(column_format)
            + self._parse_time_seconds()
            - self._parse_zone_offsets(column_format)
        )
        if np.isnan(seconds[~self._is_missing]).any():
            seconds = np.where(np.isnan(seconds), self._parse_fallback_formats(), seconds)
        uses_pandas = CellQuirk.PANDAS_MONTH_NAMES in column_format.quirks
        if (
            uses_pandas
            and (has_month_name := match_regex(self._lowercase_cells, _MONTH_NAME_PATTERN)).any()
        ):
            # The run was trained on pandas' parse, in which Jan-19 is a day of the year 1.
            seconds[has_month_name] = parse_with_date_format(
                self._distinct_cells.filter(has_month_name), "mixed"
            )
        if self._date_format:
            declared_seconds = parse_with_date_format(
                self._distinct_cells, self._date_format, column_format.max_year
            )
            if self._date_format.startswith("%y"):  # Rules out a year-last parse of these cells.
                seconds[match_regex(self._lowercase_cells, r"^\d\d[-/.]\d\d?[-/.]\d\d?\b")] = np.nan
            seconds = np.where(np.isnan(declared_seconds), seconds, declared_seconds)
        seconds[self._is_missing] = np.nan
        is_invalid = np.isnan(seconds) & ~self._is_missing
        return seconds[self._cell_indices], np.flatnonzero(is_invalid[self._cell_indices])

    def parse_utc_offsets(self, column_format: ColumnFormat) -> np.ndarray | None:
        """Returns each row's UTC offset in seconds, as `parse` applied it; None without zones."""
        offsets = self._parse_zone_offsets(column_format)
        is_unparsed = np.isnan(
            self._parse_date_seconds(column_format) + self._parse_time_seconds() + offsets
        )
        offsets[is_unparsed] = 0
        if (
            is_unparsed.any()
            and (
                is_iso := is_unparsed & match_regex(self._lowercase_cells, _LENIENT_ISO_PATTERN)
            ).any()
        ):
            iso_offsets = compute_formatted_offsets(self._distinct_cells.filter(is_iso), "ISO8601")
            offsets[is_iso] = np.nan_to_num(iso_offsets)
        if self._date_format and "%z" in self._date_format.lower():
            declared_offsets = compute_formatted_offsets(self._distinct_cells, self._date_format)
            offsets = np.where(np.isnan(declared_offsets), offsets, declared_offsets)
        has_zones = offsets.any() or match_regex(self._lowercase_cells, _UTC_PATTERN).any()
        return offsets[self._cell_indices] if has_zones else None

    def find_unknown_zones(self, column_format: ColumnFormat) -> np.ndarray:
        """Returns a mask of the rows that have a valid date and an unknown time zone name."""
        has_zone_name = match_regex(self._get_regex_group("zone").fill_null(""), r"^ ?[a-z/_]{3,}$")
        has_date = np.isfinite(self._parse_date_seconds(column_format)) & ~self._is_time_only()
        return (has_zone_name & has_date & np.isnan(self._parse_zone_offsets(column_format)))[
            self._cell_indices
        ]

    def _get_regex_group(self, name: str) -> pa.Array:
        return pc.struct_field(self._regex_groups, name)

    def _is_time_only(self) -> np.ndarray:
        return np.array([tokens.shape == TIME_ONLY_SHAPE for tokens in self.date_tokens], bool)[
            self._date_indices
        ]

    def _parse_date_seconds(self, column_format: ColumnFormat) -> np.ndarray:
        shape = (
            TIME_ONLY_SHAPE
            if CellQuirk.UNCHECKED_DATE_SHAPE in column_format.quirks
            else column_format.date_shape
        )
        day_first = bool(column_format.day_first)
        start_seconds = [
            tokens.to_seconds(day_first, column_format.max_year, shape)
            for tokens in self.date_tokens
        ]
        return np.array(start_seconds, float)[self._date_indices]

    def _parse_time_seconds(self) -> np.ndarray:
        hour, minute, second = (
            pc.utf8_lpad(self._get_regex_group(name).fill_null(""), 1, "0")
            .cast(pa.float64())
            .to_numpy()
            for name in ("hour", "minute", "second")
        )
        meridiem = self._get_regex_group("meridiem").fill_null("").to_numpy(zero_copy_only=False)
        hour = np.where((meridiem == "p") & (hour < 12), hour + 12, hour)
        hour = np.where((meridiem == "a") & (hour == 12), 0, hour)
        seconds = 3600 * hour + 60 * minute + second
        return np.where((seconds <= 86_400) & (minute < 60) & (second < 61), seconds, np.nan)

    def _parse_zone_offsets(self, column_format: ColumnFormat) -> np.ndarray:
        zones = self._get_regex_group("zone").fill_null("").dictionary_encode()
        names = zones.dictionary.to_pylist()
        posix_sign = CellQuirk.POSIX_UTC_OFFSETS in column_format.quirks
        offsets = np.array([parse_utc_offset(name, posix_sign) for name in names], float)
        seconds = offsets[zones.indices.to_numpy()]
        # Without a date, 09:00-10:00 is a time range rather than a time with a UTC offset.
        return np.where(self._is_time_only() & (seconds != 0), np.nan, seconds)

    def _parse_fallback_formats(self) -> np.ndarray:
        """Parses numeric timestamps and the less common forms of ISO 8601."""
        seconds = np.full(len(self._lowercase_cells), np.nan)
        for digit_pattern, seconds_per_unit, epoch in _NUMERIC_TIMESTAMP_FORMATS:
            is_match = match_regex(self._lowercase_cells, rf"^{digit_pattern}(\.\d+)?$")
            values = self._lowercase_cells.filter(is_match).cast(pa.float64()).to_numpy()
            seconds[is_match] = (values - epoch) * seconds_per_unit
        if (is_iso := match_regex(self._lowercase_cells, _LENIENT_ISO_PATTERN)).any():
            seconds[is_iso] = parse_with_date_format(self._distinct_cells.filter(is_iso), "ISO8601")
        return seconds


def _get_leading_numbers(tokens: DateTokens) -> tuple[int, int]:
    return int(tokens.tokens[0]), int(tokens.tokens[1])


def _has_ambiguous_order(tokens: DateTokens) -> bool:
    if tokens.shape not in (SLASHED_SHAPE, DOTTED_SHAPE):
        return False
    first, second = _get_leading_numbers(tokens)
    return first != second and 0 < first <= 12 and 0 < second <= 12
