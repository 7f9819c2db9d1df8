"""Parses categorical columns. `ME`, `me` and ` ME ` are one category, as are `1` and `1.0`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import repeat
from typing import Self

import numpy as np
import pyarrow as pa

from annctl.data.arrow_types import format_cell_value
from annctl.data.missing_values import MISSING_VALUE_MARKERS, SPREADSHEET_ERRORS

_WHITESPACE = " \t\r\n\xa0\u3000"
# The SavedModel applies these two patterns, so they use only syntax common to re and RE2.
SURROUNDING_WHITESPACE_PATTERN = f"^[{_WHITESPACE}]+|[{_WHITESPACE}]+$"
INTEGRAL_FLOAT_PATTERN = r"^(-?[0-9]+)\.0*$"
MISSING_CATEGORY_KEYS = ("", "?", "#n/a")

_INTEGRAL_FLOAT_REGEX = re.compile(INTEGRAL_FLOAT_PATTERN)
_TRUE_KEYS, _FALSE_KEYS = ("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0")


def normalize_category(text: str) -> str:
    """Returns the key that all spellings of a category share."""
    key = unicodedata.normalize("NFC", text.strip(_WHITESPACE).lower()).replace("\r\n", "\n")
    return _INTEGRAL_FLOAT_REGEX.sub(r"\1", key) if "." in key else key


def get_missing_category_keys(
    missing_markers: Sequence[str], errors_are_missing: bool = True
) -> set[str]:
    """Returns the keys that denote a missing value, optionally including spreadsheet errors."""
    errors = SPREADSHEET_ERRORS if errors_are_missing else ()
    return {*MISSING_CATEGORY_KEYS, *errors, *map(normalize_category, missing_markers)}


@dataclass(frozen=True)
class CategoricalArray:
    """A dictionary-encoded categorical column.

    Attributes:
        codes: Each row's index into `keys`, or -1 if its value is missing.
        keys: The normalized key of each category.
        names: The most frequent spelling of each category.
        merged_spellings: By name, all spellings of each category that has more than one.
    """

    codes: np.ndarray
    keys: list[str]
    names: list[str]
    merged_spellings: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row_indices: np.ndarray | slice) -> Self:
        return replace(self, codes=self.codes[row_indices])

    def count_rows(self) -> np.ndarray:
        """Returns the number of rows in each category."""
        return np.bincount(self.codes + 1, minlength=len(self.keys) + 1)[1:]

    def map_to_indices(
        self, index_by_key: dict[str, int], unknown_index: int, missing_index: int
    ) -> np.ndarray:
        """Returns each row's entry in `index_by_key`, or `unknown_index` or `missing_index`."""
        return np.array([*map(index_by_key.get, self.keys, repeat(unknown_index)), missing_index])[
            self.codes
        ]


def parse_categories(
    cells: pa.ChunkedArray,
    missing_markers: Sequence[str],
    aliases: Mapping[str, str] | None = None,
    errors_are_missing: bool = True,
) -> CategoricalArray:
    """Dictionary-encodes a column, merging the spellings that have the same key.

    Args:
        cells: A column of a primitive type.
        missing_markers: The markers in `data.missing`.
        aliases: Maps a key to the name of the category that it denotes.
        errors_are_missing: Whether spreadsheet errors such as `#REF!` are missing values.
    """
    if pa.types.is_string(cells.type) and cells.null_count:
        cells = cells.fill_null("")
    if pa.types.is_time(cells.type):  # `datetime.time` has microsecond resolution.
        cells = cells.cast(pa.time64("us"), safe=False)
    encoded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    cell_indices = encoded.indices.to_numpy()
    if pa.types.is_integer(cells.type) and not (cells.null_count or missing_markers or aliases):
        keys = list(map(str, encoded.dictionary.to_numpy().tolist()))  # Already normalized.
        return CategoricalArray(cell_indices, keys, keys.copy())
    spellings = [format_cell_value(value) for value in encoded.dictionary.to_pylist()]
    resolved_spellings = (
        [aliases.get(normalize_category(text), text) for text in spellings]
        if aliases
        else spellings
    )
    missing_keys = _get_cached_missing_keys(tuple(missing_markers), errors_are_missing)
    indices_by_key: dict[str, list[int]] = {}
    for index, key in enumerate(map(normalize_category, resolved_spellings)):
        if key not in missing_keys:
            indices_by_key.setdefault(key, []).append(index)
    if len(indices_by_key) == len(spellings):  # Fast path: no missing values or variants.
        return CategoricalArray(
            cell_indices,
            list(indices_by_key),
            list(map(_make_display_name, indices_by_key, resolved_spellings, strict=True)),
        )
    counts = np.bincount(cell_indices, minlength=len(spellings)).tolist()
    codes, names, merged = [-1] * len(spellings), [], {}
    for code, (key, indices) in enumerate(indices_by_key.items()):
        if len(indices) > 1:
            indices.sort(key=lambda i: (-counts[i], resolved_spellings[i]))
        names.append(_make_display_name(key, resolved_spellings[indices[0]]))
        for index in indices:
            codes[index] = code
        if len(indices) > 1:
            merged[names[-1]] = sorted(spellings[index] for index in indices)
    return CategoricalArray(
        np.array(codes, np.int32)[cell_indices], list(indices_by_key), names, merged
    )


def infer_boolean_aliases(categories: CategoricalArray) -> dict[str, str]:
    """Returns aliases that merge `True`, `yes`, `1` and so on, if a column has only booleans."""
    if len(categories.keys) > 20:
        return {}
    names = dict(zip(categories.keys, categories.names, strict=True))
    keys = set(names) - (set(MISSING_VALUE_MARKERS) - {"none"})
    if (
        not keys <= {*_TRUE_KEYS, *_FALSE_KEYS}
        or keys.isdisjoint(_TRUE_KEYS)
        or keys.isdisjoint(_FALSE_KEYS)
    ):
        return {}
    if len(keys) == 2 or keys <= {"t", "f", "y", "n"}:  # Single letters may be codes.
        return {}
    preferred_pair = next(
        pair for pair in zip(_TRUE_KEYS, _FALSE_KEYS, strict=True) if not keys.isdisjoint(pair)
    )
    true_name, false_name = (names.get(key, key) for key in preferred_pair)
    return dict.fromkeys(_TRUE_KEYS, true_name) | dict.fromkeys(_FALSE_KEYS, false_name)


def build_category_index(names: Sequence[str]) -> dict[str, int]:
    """Maps each name's key, and its unambiguous reformatted variants, to the name's index."""
    index_by_key = {normalize_category(name): index for index, name in enumerate(names)}
    variants: dict[str, set[int]] = {}
    for key, index in index_by_key.items():
        if key.isascii() and key[:1].isalpha() and "\n" not in key:
            continue
        for variant in _generate_key_variants(key) - {key}:
            variants.setdefault(variant, set()).add(index)
    if index_by_key.keys() - MISSING_VALUE_MARKERS <= {*_TRUE_KEYS, *_FALSE_KEYS}:
        for spellings in (_TRUE_KEYS, _FALSE_KEYS):
            indices = {index_by_key[key] for key in spellings if key in index_by_key}
            variants |= dict.fromkeys(spellings, indices)
    unambiguous_variants = {
        key: min(indices) for key, indices in variants.items() if len(indices) == 1
    }
    return unambiguous_variants | index_by_key


def find_similar_categories(names: Iterable[str]) -> list[str]:
    """Returns two names that differ only in final punctuation, character width or spacing.

    The list is empty if there is no such pair.
    """
    names_by_normalized: dict[str, str] = {}
    for name in names:
        normalized = " ".join(unicodedata.normalize("NFKC", name).lower().split()).rstrip(".,;")
        if names_by_normalized.setdefault(normalized, name) != name:
            return [names_by_normalized[normalized], name]
    return []


def extend_categories(names: Sequence[str], other_names: Iterable[str]) -> list[str]:
    """Returns `names`, followed by those of `other_names` that match none of them."""
    index_by_key = build_category_index(names)
    return [*names, *(name for name in other_names if normalize_category(name) not in index_by_key)]


def sort_categories(names: Iterable[str]) -> list[str]:
    """Sorts numerically (1, 2, 10) if all names are numbers, and otherwise by key."""
    name_list = list(names)
    try:
        return sorted(sorted(name_list), key=float)
    except ValueError:
        return sorted(name_list, key=normalize_category)


_get_cached_missing_keys = cache(get_missing_category_keys)


def _make_display_name(key: str, most_frequent_spelling: str) -> str:
    most_frequent_spelling = most_frequent_spelling.strip(_WHITESPACE)
    if "." in most_frequent_spelling and _INTEGRAL_FLOAT_REGEX.match(most_frequent_spelling):
        return key
    return unicodedata.normalize("NFC", most_frequent_spelling)


def _generate_key_variants(key: str) -> set[str]:
    """Returns the keys that `key` may become when another program reads and rewrites it."""
    variants = {unicodedata.normalize("NFD", key), key.replace("\n", "\r\n")}
    if key.isdecimal():
        variants.add(key.lstrip("0") or "0")  # Spreadsheets and pandas drop leading zeros.
    elif re.fullmatch(r"-?\d+[.,]\d+", key):
        with_point = key.replace(",", ".")
        variants |= {with_point, key.replace(".", ","), normalize_category(with_point.rstrip("0"))}
        if len(key) < 30:  # A float32 round trip turns 0.1 into 0.10000000149011612.
            float32_value = np.float32(float(with_point))
            if with_point in (spellings := {str(float32_value), str(float(float32_value))}):
                variants |= spellings
    elif date_match := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:[ t]([\d:]{8}))?", key):
        date, time = date_match[1], date_match[2] or "00:00:00"
        variants |= {f"{date} {time}", f"{date}t{time}", date if time == "00:00:00" else key}
    return variants
