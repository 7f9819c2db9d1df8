"""Infers the value type of a training column, in any writing system."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import match_regex, to_primitive_array, to_string_array
from annctl.data.column_format import ColumnFormat, ValueType
from annctl.data.images.spec import IMAGE_SUFFIXES
from annctl.data.missing_values import is_missing_marker
from annctl.data.parsing.date_columns import infer_date_format
from annctl.data.parsing.dates import DateParser, parse_with_date_format
from annctl.data.parsing.durations import infer_duration_unit
from annctl.data.parsing.numbers import parse_numbers
from annctl.data.table import ReadOptions, Table

_SAMPLE_ROW_COUNT, _SAMPLE_BLOCK_SIZE = 2000, 50
_NAME_COLUMN_PATTERN = re.compile(
    r"(?i)((full|customer|client|patient|employee|student|user|player|row)[ _-]?)?names?"
    r"|player|unnamed: 0"
)
_IMAGE_PATH_PATTERN = f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"
# Approximates one word in scripts without spaces. An emoji also counts as a word.
_UNSPACED_WORD = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ー]{1,2}"
    r"|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Javanese}\p{Balinese}\p{Tai_Tham}"
    r"\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Viet}\p{Buginese}]{1,4}"
    r"|[\x{2600}-\x{27bf}\x{1f300}-\x{1f3fa}\x{1f400}-\x{1faff}]"
)
_WORD_DIVIDERS = r"[\x{200b}\x{1361}]"  # Zero-width space and Ethiopic word space.


def infer_value_type(table: Table, column_name: str) -> ValueType:
    """Infers the value type of a column that `preprocessing` does not list."""
    cells = table.columns[column_name]
    value_type = _infer_from_cells(to_primitive_array(cells), table.options)
    if value_type == "number" and pa.types.is_dictionary(cells.type):
        return "category"
    if value_type == "text" and _NAME_COLUMN_PATTERN.fullmatch(column_name):
        are_sentences = (
            _compute_match_fraction(to_string_array(sample_cells(cells)), r"\S\s+\S+\s+\S") > 0.5
        )
        return "text" if are_sentences else "category"  # A name such as "Ann Lee" is not free text.
    return value_type


def sample_cells(cells: pa.ChunkedArray, row_count: int = _SAMPLE_ROW_COUNT) -> pa.ChunkedArray:
    """Samples evenly spaced blocks of rows, which is much faster than taking single rows."""
    if len(cells) <= row_count:
        return cells
    starts = np.linspace(
        0, len(cells) - _SAMPLE_BLOCK_SIZE, row_count // _SAMPLE_BLOCK_SIZE
    ).astype(int)
    blocks = [chunk for start in starts for chunk in cells.slice(start, _SAMPLE_BLOCK_SIZE).chunks]
    return pa.chunked_array([pa.concat_arrays(blocks)])


def _infer_from_cells(cells: pa.ChunkedArray, options: ReadOptions) -> ValueType:
    arrow_type = cells.type
    if pa.types.is_duration(arrow_type) or pa.types.is_floating(arrow_type):
        return "number"
    if pa.types.is_temporal(arrow_type):
        return "date"
    if pa.types.is_boolean(arrow_type) or pa.types.is_nested(arrow_type):
        return "category"
    sample = _drop_missing_cells(sample_cells(cells), options)
    if not len(sample):
        sample = sample_cells(_drop_missing_cells(cells, options))
    if not len(sample):
        return "number"
    if not _compute_match_fraction(sample, r"[\d０-９]"):
        return _infer_non_numeric_type(cells, sample)
    if options.date_format and _matches_date_format(sample, options.date_format):
        return "date"
    numbers = parse_numbers(sample, options.missing)
    parsed_numbers = numbers.values[~np.isnan(numbers.values)]
    non_numeric = sample.take(numbers.invalid_indices)
    if _are_mostly_numbers(parsed_numbers, non_numeric):
        if len(non_numeric) > 1 and match_regex(sample.unique(), r"^0\d+$").sum() > 3:
            return "category"  # Codes such as A, 01 and 011.
        return "category" if _are_booleans_or_codes(sample, parsed_numbers) else "number"
    if _compute_match_fraction(non_numeric, r"\d") > 0.8 and infer_duration_unit(non_numeric):
        return "number"
    if _are_dates(sample, non_numeric):
        return "date"
    return _infer_non_numeric_type(cells, non_numeric)


def _infer_non_numeric_type(cells: pa.ChunkedArray, non_numeric: pa.ChunkedArray) -> ValueType:
    if _compute_match_fraction(non_numeric, _IMAGE_PATH_PATTERN) > 0.9:
        return "image"
    return "text" if _is_text(cells, non_numeric) else "category"


def _drop_missing_cells(cells: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    text = pc.utf8_trim_whitespace(to_string_array(cells).fill_null(""))
    return text.filter(~is_missing_marker(pc.utf8_lower(text), options.missing))


def _are_mostly_numbers(parsed_numbers: np.ndarray, non_numeric: pa.ChunkedArray) -> bool:
    """Tolerates a few non-numeric cells, which the parser then reports as errors."""
    if not len(non_numeric):
        return True
    numeric_fraction = len(parsed_numbers) / (len(parsed_numbers) + len(non_numeric))
    if len(np.unique(parsed_numbers)) <= 10 and len(non_numeric) > 1 and numeric_fraction < 0.99:
        return False  # A scale such as 0, 1, 2, 3+.
    return numeric_fraction >= 0.9 or (
        numeric_fraction > 0.5 and pc.count_distinct(non_numeric).as_py() <= 3
    )


def _are_booleans_or_codes(sample: pa.ChunkedArray, numbers: np.ndarray) -> bool:
    """Returns whether cells that parse as numbers are booleans or codes."""
    if np.isin(numbers, (0, 1)).all() and _compute_match_fraction(sample, "(?i)^(true|false)$"):
        return True
    if _are_long_codes(sample, numbers):
        return True
    return not _compute_match_fraction(sample, r"^\d*[.,]\d|^-\d") and _are_padded_codes(sample)


def _are_padded_codes(sample: pa.ChunkedArray) -> bool:
    padded_count = int(match_regex(sample, r"^0\d+$").sum())
    if not padded_count:
        return False
    widths = Counter(pc.utf8_length(sample).to_pylist())
    width, row_count = widths.most_common(1)[0]
    # Codes are zero-padded to a fixed width. A quantity is not padded to four digits by accident.
    has_fixed_width = _compute_match_fraction(
        sample, rf"^0\d{{{width - 1}}}$"
    ) > 0 and row_count >= 0.95 * len(sample)
    return (has_fixed_width and (width > 3 or padded_count > 1)) or padded_count > max(
        1, 0.1 * len(sample)
    )


def _are_long_codes(sample: pa.ChunkedArray, numbers: np.ndarray) -> bool:
    """Returns whether integers of 16 or more digits repeat or lie in a narrow range."""
    if not len(numbers) or np.abs(numbers).max() < 1e15:
        return False
    long_cells = sample.filter(
        match_regex(sample, r"^-?\d{16,}(\.0)?$") & ~match_regex(sample, r"000(\.0)?$")
    )
    if not len(long_cells):
        return False
    distinct = np.unique(parse_numbers(long_cells, ()).values)
    has_duplicates = len(distinct) < 0.95 * len(long_cells)
    are_clustered = len(long_cells) > len(sample) / 2 and np.ptp(distinct) < 1e-9 * distinct[-1]
    return bool(has_duplicates or are_clustered)


def _matches_date_format(sample: pa.ChunkedArray, date_format: str) -> bool:
    return bool(np.isfinite(parse_with_date_format(sample, date_format)).mean() > 0.8)


def _are_dates(sample: pa.ChunkedArray, non_numeric: pa.ChunkedArray) -> bool:
    if (
        len(non_numeric) < len(sample) / 2
        or _compute_match_fraction(non_numeric, r"^.{0,40}\d.{0,40}$") <= 0.8
    ):
        return False
    if _compute_match_fraction(sample, r"^\d{4}$") > 0.1:
        return False  # Years mixed with quarters or months.
    parser = DateParser(non_numeric, (), None)
    column_format = infer_date_format(parser, ColumnFormat("date"))
    is_date = parser.find_unknown_zones(column_format)
    # Mixed day and month orders still count as dates. The parser reports the inconsistent cell.
    for day_first in (True, False):
        is_date |= np.isfinite(parser.parse(replace(column_format, day_first=day_first))[0])
    return bool(is_date.mean() > 0.8)


def _is_text(cells: pa.ChunkedArray, sample: pa.ChunkedArray) -> bool:
    if pc.count_distinct(sample).as_py() <= max(15, min(300, len(sample) / 3)):
        return False
    if not pc.all(pc.string_is_ascii(sample)).as_py():
        sample = pc.replace_substring_regex(sample, _WORD_DIVIDERS, " ")
        sample = pc.replace_substring_regex(sample, _UNSPACED_WORD, r" \0 ")
    phrases = [tuple(phrase.lower().split()) for phrase in sample.to_pylist()]
    if np.mean([len(phrase) > 2 for phrase in phrases]) > 0.5:
        return True
    return _have_recurring_words(set(phrases)) and _compute_singleton_fraction(cells) > 0.1


def _have_recurring_words(phrases: set[tuple[str, ...]]) -> bool:
    """Returns whether short phrases consist of recurring words, unlike names of entities."""
    if np.mean([len(phrase) > 1 for phrase in phrases]) < 0.3:
        return False
    phrase_counts = Counter(word for phrase in phrases for word in set(phrase))
    recurring_words = {
        word for word, count in phrase_counts.items() if count > 1 and not re.search(r"\d", word)
    }
    coverage = np.mean([not recurring_words.isdisjoint(phrase) for phrase in phrases])
    return bool(len(recurring_words) >= 5 and coverage > 0.5)


def _compute_singleton_fraction(cells: pa.ChunkedArray) -> float:
    """Returns the fraction of rows with a unique value, which an embedding would discard."""
    counts = pc.value_counts(cells).field("counts").to_numpy()
    return float((counts == 1).sum() / len(cells))


def _compute_match_fraction(text: pa.ChunkedArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0.0
