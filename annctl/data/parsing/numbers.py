"""Parses formatted numbers: `1,234.50`, `1,5`, `$82,000`, `12%`, `(5)`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import (
    apply_regex_rules,
    factorize_strings,
    match_regex,
    to_primitive_array,
    to_string_array,
)
from annctl.data.missing_values import is_missing_marker
from annctl.data.parsing.conventions import FormatVotes

_COMMON_MISSING_MARKERS = pa.array(["", " ", "NA", "N/A", "NULL", "null", "?"])
_HEAD_ROW_COUNT = 200
_EMPTY_INDICES = np.empty(0, np.int64)


def _build_number_pattern(decimal: str, thousands: str) -> str:
    """Returns the pattern of a number, given the escaped decimal and thousands separators."""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{2}})*({thousands}\d{{3}})+)"
    return rf"^[+-]?({integer_part}({decimal}\d*)?|{decimal}\d+)(e[+-]?\d+)?$"


_NUMBER_PATTERNS_BY_DECIMAL = {
    ".": _build_number_pattern(r"\.", ","),
    ",": _build_number_pattern(",", r"\."),
}
_CURRENCY_CODE = (
    r"\b(?:usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sgd|hkd|brl|mxn|sek|nok|dkk|pln|czk|huf"
    r"|rub|krw|zar|aed|sar|qar|kwd|ils|try|thb|idr|myr|php|vnd|twd|pkr|bdt|lkr|ngn|kes|egp|ars"
    r"|clp|cop|pen|ron|bgn|uah|isk|kzt|btc)\b"
)
_UNIT_SYMBOL = r"\b(?:us|ca?|au?|nz|s|hk|r|mx)\$|\p{Sc}|%|\b(?:kr|rs)\b\.?|zł|kč|円|元|원"
_UNIT_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "円": "¥", "inr": "₹"}
_OPTIONAL_SPACE = r"[\s\x{a0}\x{202f}]*"
# (pattern, replacement) pairs for dashes that denote zero, as in `100,-` and accounting's `$ -`.
_ZERO_DASH_RULES = (
    (r"(\d[.,])[-–—]+($|\s|\p{Sc})", r"\100\2"),
    (rf"^-{_OPTIONAL_SPACE}\p{{Sc}}$|^\p{{Sc}}{_OPTIONAL_SPACE}-$", "0"),
)
_NORMALIZATION_RULES = (
    ("[−–]", "-"),
    (f"{_OPTIONAL_SPACE}(?:{_CURRENCY_CODE}|{_UNIT_SYMBOL}){_OPTIONAL_SPACE}", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    (r"^'", ""),
    (r"[ '’\x{a0}\x{202f}\x{2009}](\d{3})\b", r"\1"),
    ("^true$", "1"),
    ("^false$", "0"),
)


@dataclass(frozen=True)
class ParsedNumbers:
    """The result of parsing a number column.

    Attributes:
        values: float64 values, with NaN for missing and invalid cells.
        invalid_indices: The indices of the rows that are neither a number nor missing.
    """

    values: np.ndarray
    invalid_indices: np.ndarray


class NumberParser:
    """A number column that can be parsed with either decimal separator.

    Attributes:
        cells: The unparsed column.
        missing_markers: The markers in `data.missing`.
        parses_zero_dashes: Whether a dash can denote zero, as in `100,-`.
        is_text: Whether the cells are strings.
        plain_values: The float64 values if Arrow can cast the column directly, otherwise None.
    """

    def __init__(
        self,
        cells: pa.ChunkedArray,
        missing_markers: Sequence[str],
        parses_zero_dashes: bool = True,
    ) -> None:
        self.cells = cells
        self.missing_markers = missing_markers
        self.parses_zero_dashes = parses_zero_dashes
        self.is_text = pa.types.is_string(cells.type)
        # Fast path: most columns are typed, or contain only plain numbers and missing values.
        self.plain_values = _cast_plain_numbers(cells)

    def parse(self, decimal: str) -> ParsedNumbers:
        """Parses the cells with the separator `decimal`. Cells that need the other are invalid."""
        if self.plain_values is not None and (decimal == "." or not self.is_text):
            numbers = ParsedNumbers(self.plain_values, _EMPTY_INDICES)
        else:
            numbers = self._formatted_numbers.parse(decimal)
        return ParsedNumbers(
            mask_missing_markers(numbers.values, self.missing_markers), numbers.invalid_indices
        )

    @cached_property
    def votes(self) -> FormatVotes:
        """The cells' votes on the decimal separator."""
        if self.plain_values is None:
            return self._formatted_numbers.count_votes()
        if not self.is_text:
            return FormatVotes()
        # Plain numbers contain no comma, so the first rows usually decide the vote.
        head_votes = _FormattedNumbers(
            self.cells[:_HEAD_ROW_COUNT], self.missing_markers
        ).count_votes()
        if head_votes.counts.total() > head_votes.ambiguous_count:
            return head_votes
        if (
            not head_votes.ambiguous_count
            and not (self.plain_values > np.floor(self.plain_values)).any()
        ):
            return head_votes
        return self._formatted_numbers.count_votes()

    def find_ambiguous_rows(self) -> np.ndarray:
        """Returns a mask of the rows whose value depends on the decimal separator."""
        return self._formatted_numbers.is_ambiguous[self._formatted_numbers.cell_indices]

    @cached_property
    def unit_masks(self) -> dict[str, np.ndarray]:
        """A row mask for each currency or `%`, in order of first occurrence."""
        return {} if self.plain_values is not None else self._formatted_numbers.compute_unit_masks()

    @cached_property
    def _formatted_numbers(self) -> _FormattedNumbers:
        return _FormattedNumbers(
            to_string_array(self.cells), self.missing_markers, self.parses_zero_dashes
        )


def parse_numbers(
    cells: pa.ChunkedArray, missing_markers: Sequence[str], decimal: str | None = None
) -> ParsedNumbers:
    """Parses a column on its own, with `decimal` or else the separator that has the most votes."""
    parser = NumberParser(to_primitive_array(cells), missing_markers)
    if decimal is None and parser.plain_values is None:
        vote_counts = parser.votes.counts
        decimal = "," if vote_counts[","] > vote_counts["."] else "."
    return parser.parse(decimal or ".")


@cache
def parse_numeric_markers(missing_markers: tuple[str, ...]) -> list[float]:
    """Returns the numbers among the markers in `data.missing`."""
    if not missing_markers:
        return []
    markers = [marker for marker in missing_markers if marker.lower() not in ("true", "false")]
    values = parse_numbers(pa.chunked_array([markers], pa.string()), ()).values
    return values[~np.isnan(values)].tolist()


def mask_missing_markers(values: np.ndarray, missing_markers: Sequence[str]) -> np.ndarray:
    """Returns `values` with NaN in place of the numbers in `data.missing`."""
    markers = parse_numeric_markers(tuple(missing_markers))
    return np.where(np.isin(values, markers), np.nan, values) if markers else values


class _FormattedNumbers:
    """The distinct cells of a string column, stripped of currency symbols and other formatting.

    `cell_indices` maps each row to its distinct cell. All other arrays are per distinct cell.
    """

    def __init__(
        self,
        cells: pa.ChunkedArray,
        missing_markers: Sequence[str],
        parses_zero_dashes: bool = True,
    ) -> None:
        distinct_strings, self.cell_indices = factorize_strings(cells)
        self.lowercase_cells = pc.utf8_lower(distinct_strings)
        self.is_missing = is_missing_marker(self.lowercase_cells, missing_markers)
        self.needs_normalization = (
            match_regex(self.lowercase_cells, r"[^\d.,-]|.-$") & ~self.is_missing
        )
        self.normalized_cells = self.lowercase_cells
        if self.needs_normalization.any():
            self.lowercase_cells = _to_half_width(self.lowercase_cells)
            rules = (
                (*_ZERO_DASH_RULES, *_NORMALIZATION_RULES)
                if parses_zero_dashes
                else _NORMALIZATION_RULES
            )
            self.normalized_cells = apply_regex_rules(self.lowercase_cells, rules)
        self.is_valid_by_decimal = {
            decimal: match_regex(self.normalized_cells, pattern) & ~self.is_missing
            for decimal, pattern in _NUMBER_PATTERNS_BY_DECIMAL.items()
        }

    @cached_property
    def is_ambiguous(self) -> np.ndarray:
        return (
            self.is_valid_by_decimal["."]
            & self.is_valid_by_decimal[","]
            & match_regex(self.normalized_cells, "[.,]")
        )

    def count_votes(self) -> FormatVotes:
        point, comma = self.is_valid_by_decimal["."], self.is_valid_by_decimal[","]
        vote_counts = Counter({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})
        return FormatVotes(+vote_counts, int(self.is_ambiguous.sum()))

    def parse(self, decimal: str) -> ParsedNumbers:
        is_valid = self.is_valid_by_decimal[decimal]
        thousands = "," if decimal == "." else "."
        ungrouped = pc.replace_substring(self.normalized_cells.filter(is_valid), thousands, "")
        values = np.full(len(self.normalized_cells), np.nan)
        values[is_valid] = pc.replace_substring(ungrouped, ",", ".").cast(pa.float64()).to_numpy()
        if self.needs_normalization.any():
            values[
                match_regex(self.normalized_cells, r"^[+-]?(inf|infinity|∞)$") & ~self.is_missing
            ] = np.inf
        is_invalid = np.isnan(values) & ~self.is_missing
        return ParsedNumbers(
            values[self.cell_indices], np.flatnonzero(is_invalid[self.cell_indices])
        )

    def compute_unit_masks(self) -> dict[str, np.ndarray]:
        may_have_unit = self.needs_normalization & (
            self.is_valid_by_decimal["."] | self.is_valid_by_decimal[","]
        )
        if not may_have_unit.any():
            return {}
        # The code takes precedence: in `$5 CAD` it is more specific than the symbol.
        strings = self.lowercase_cells.filter(may_have_unit)
        matches = [
            pc.extract_regex(strings, f"(?P<unit>{pattern})")
            for pattern in (_CURRENCY_CODE, _UNIT_SYMBOL)
        ]
        symbols = pc.struct_field(pc.coalesce(*matches), "unit")
        unit_masks: dict[str, np.ndarray] = {}
        for symbol in symbols.drop_null().unique().to_pylist():
            has_symbol = np.zeros(len(may_have_unit), bool)
            has_symbol[may_have_unit] = pc.equal(symbols, symbol).fill_null(False)
            unit = _UNIT_ALIASES.get(symbol, symbol.upper())
            unit_masks[unit] = has_symbol[self.cell_indices] | unit_masks.get(unit, False)
        return unit_masks


def _cast_plain_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Returns the float64 values if Arrow can cast every cell, otherwise None."""
    if len(cells) > 10 * _HEAD_ROW_COUNT and _cast_plain_numbers(cells[:_HEAD_ROW_COUNT]) is None:
        return None  # A cast that fails on every row is slow.
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return cells.cast(pa.float64(), safe=False).to_numpy()
    if pa.types.is_string(cells.type):
        with suppress(pa.ArrowInvalid):
            nullable_cells = pc.if_else(pc.is_in(cells, _COMMON_MISSING_MARKERS), None, cells)
            return nullable_cells.cast(pa.float64()).to_numpy()
    return None


def _to_half_width(strings: pa.Array) -> pa.Array:
    full_width_pattern = r"[\x{ff01}-\x{ff5e}\x{ffe0}-\x{ffe6}]"
    # Only full-width cells are normalized, since NFKC would also turn 10² into 102.
    is_full_width = match_regex(strings, full_width_pattern) & match_regex(
        strings, rf"^({full_width_pattern}|[ -~円元])*$"
    )
    if not is_full_width.any():
        return strings
    return pc.if_else(is_full_width, pc.utf8_normalize(strings, "NFKC"), strings)
