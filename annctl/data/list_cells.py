"""Splits a multi-valued cell, such as `a|b` or `["a", "b"]`, into its values.

Multi-label targets and multi-hot features share it. export/tf_preprocessing/lists.py is its
TensorFlow port.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from annctl.data.categorical_array import CategoricalArray, normalize_category

# The SavedModel applies these patterns too, so they use only syntax common to re and RE2.
SINGLE_QUOTED_TEXT = r"(?:[^'\\]|\\.)*"
DOUBLE_QUOTED_TEXT = r'(?:[^"\\]|\\.)*'
UNQUOTED_ITEM = r"""[^\s,'"\[\]{}()][^,"\[\]{}]*"""
BRACKETS = (("[", "]"), ("{", "}"), ("(", ")"))
NULL_ITEMS = ("None", "null", "NULL", "nan", "NaN")  # Unless quoted.

_ITEM_REGEX = re.compile(f"'{SINGLE_QUOTED_TEXT}'|\"{DOUBLE_QUOTED_TEXT}\"|(?>{UNQUOTED_ITEM})")
# NumPy writes no commas between the items.
_ITEM_SEQUENCE_REGEX = re.compile(rf"(?:[\s,]*+(?:{_ITEM_REGEX.pattern}))*+[\s,]*")


@dataclass(frozen=True)
class ListFormat:
    """How a column's cells list their values.

    Attributes:
        separators: Each of these separates the values of a cell that is not a list literal.
        bracketed: Whether `[a, b]` is a list literal although its items have no quotes.
        compound_values: Values that contain a separator, such as `Online (forums, blogs)`.
    """

    separators: Sequence[str]
    bracketed: bool = False
    compound_values: Sequence[str] = ()

    @cached_property
    def value_pattern(self) -> str:
        """A regular expression for one value, in group 1, and the separator that ends it."""
        longest_first = sorted(self.compound_values, key=len, reverse=True)
        compounds = "".join(rf"\s*{re.escape(value)}\s*|" for value in longest_first)
        return f"(?s)((?i:{compounds}.*?))(?:{self._separator_regex.pattern}|$)"

    def split(self, cell: str) -> list[str]:
        """Returns the cell's distinct values in their original order."""
        return list(dict.fromkeys(self.split_with_duplicates(cell)))

    def split_with_duplicates(self, cell: str) -> list[str]:
        """Returns the cell's non-empty values in their original order."""
        parts = parse_list_literal(cell, self.bracketed)
        if parts is None and self.compound_values:
            parts = self._value_regex.findall(cell)
        elif parts is None:
            parts = self._separator_regex.split(cell)
        return list(filter(None, map(str.strip, parts)))

    def count_values(self, cells: CategoricalArray) -> Counter[str]:
        """Returns the number of rows that list each spelling of a value."""
        row_counts: Counter[str] = Counter()
        for cell, row_count in zip(cells.names, cells.count_rows().tolist(), strict=True):
            for value in self.split(cell) if row_count else ():
                row_counts[value] += row_count
        return row_counts

    def encode(
        self,
        cells: CategoricalArray,
        index_by_key: dict[str, int],
        width: int,
        unknown_index: int | None = None,
    ) -> np.ndarray:
        """Multi-hot encodes the cells, and splits each distinct cell only once.

        Args:
            cells: The column. A missing cell has no values.
            index_by_key: The output column of each value, by its normalized key. -1 ignores it.
            width: The number of output columns.
            unknown_index: The output column of unknown values. None ignores them.

        Returns:
            A boolean array of shape (rows, width).
        """
        codes, inverse = np.unique(cells.codes, return_inverse=True)
        lists = [self.split(cells.names[code]) if code >= 0 else [] for code in codes.tolist()]
        default_index = -1 if unknown_index is None else unknown_index
        get_index = lru_cache(None)(
            lambda value: index_by_key.get(normalize_category(value), default_index)
        )
        column_indices = np.fromiter(map(get_index, chain.from_iterable(lists)), np.intp)
        row_indices = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        encoded = np.zeros((len(lists), width), bool)
        encoded[row_indices[column_indices >= 0], column_indices[column_indices >= 0]] = True
        return encoded[inverse]

    @cached_property
    def _separator_regex(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.separators)))

    @cached_property
    def _value_regex(self) -> re.Pattern[str]:
        return re.compile(self.value_pattern)


def parse_list_literal(cell: str, allow_unquoted: bool) -> list[str] | None:
    """Parses a list in JSON, Python, NumPy or PostgreSQL notation; None for any other cell.

    Without `allow_unquoted`, only numbers may lack quotes, since `[draft]` may be a single value.
    """
    if cell == "set()":
        return []
    if (cell[:1], cell[-1:]) not in BRACKETS or not _ITEM_SEQUENCE_REGEX.fullmatch(cell[1:-1]):
        return None
    tokens = [token.strip() for token in _ITEM_REGEX.findall(cell[1:-1])]
    items = [token for token in tokens if token not in NULL_ITEMS]
    if not allow_unquoted and not all(map(_is_quoted_or_integer, items)):
        return None
    try:
        return [value for item in items for value in _unquote_item(item)]
    except SyntaxError, ValueError:
        return None


def is_malformed_list(cell: str) -> bool:
    """Returns whether a cell starts like a list, but is truncated or contains nested values."""
    starts_like_list = bool(re.match(r"""[\[{]\s*['"\[{]""", cell))
    return starts_like_list and parse_list_literal(cell, allow_unquoted=True) is None


def format_list_literal(values: Sequence[str]) -> str:
    """Returns a cell that every `ListFormat` splits into exactly `values`."""
    return json.dumps(list(values), ensure_ascii=False)


def _is_quoted_or_integer(item: str) -> bool:
    return item[0] in "'\"" or item.replace(" ", "").isdecimal()


def _unquote_item(item: str) -> list[str]:
    if item[0] not in "'\"":
        is_numbers = item.replace(" ", "").isdecimal()  # NumPy's notation: [1 2]
        return item.split() if is_numbers else [item]
    if "\\" not in item:
        return [item[1:-1]]
    # Only the JSON parser joins the surrogate pair in which JSON writes an emoji.
    return [json.loads(item) if item[0] == '"' else ast.literal_eval(item)]
