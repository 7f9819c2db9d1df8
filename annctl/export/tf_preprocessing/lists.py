"""The splitting of data/list_cells.py in TensorFlow, for the SavedModel. A test checks parity."""

import re
from typing import Any

from annctl.data.categorical_array import SURROUNDING_WHITESPACE_PATTERN
from annctl.data.list_cells import (
    BRACKETS,
    DOUBLE_QUOTED_TEXT,
    NULL_ITEMS,
    SINGLE_QUOTED_TEXT,
    UNQUOTED_ITEM,
    ListFormat,
)
from annctl.network.backend import tf

_DELIMITER = "\x1f"
_QUOTED_ITEM = f"'({SINGLE_QUOTED_TEXT})'|\"({DOUBLE_QUOTED_TEXT})\""
_NULL_ITEM = rf"(?:{'|'.join(NULL_ITEMS)})\s*(?:,|$)"
# Exactly one of the three groups matches an item's text, and none matches a null.
_ITEM = rf"[\s,]*(?:{_QUOTED_ITEM}|{_NULL_ITEM}|({UNQUOTED_ITEM}))[\s,]*"


def split_lists(cells: Any, list_format: ListFormat) -> Any:
    """Splits a string tensor of shape (rows,) into a ragged one of shape (rows, None).

    The values are not trimmed, may be empty, and keep the escape sequences of a list literal.
    """
    cells = tf.strings.regex_replace(cells, SURROUNDING_WHITESPACE_PATTERN, "")
    cells = tf.strings.regex_replace(cells, r"^set\(\)$", "")
    is_literal = tf.strings.regex_full_match(cells, _make_literal_pattern(list_format.bracketed))
    items = tf.strings.regex_replace(cells, r"^.|[\s,]*.$", "")
    is_integers = tf.strings.regex_full_match(items, r"[\d\s]*")  # as NumPy writes them: [1 2]
    items = tf.where(is_integers, tf.strings.regex_replace(items, r"\s+", ","), items)
    items = tf.strings.regex_replace(items, _ITEM, rf"\1\2\3{_DELIMITER}")
    separated_values = tf.strings.regex_replace(
        cells, list_format.value_pattern, rf"\1{_DELIMITER}"
    )
    return tf.strings.split(tf.where(is_literal, items, separated_values), _DELIMITER)


def _make_literal_pattern(allow_unquoted: bool) -> str:
    unquoted = UNQUOTED_ITEM if allow_unquoted else "|".join([r"\d", *NULL_ITEMS])
    items = rf"(?:[\s,]|{_QUOTED_ITEM}|{unquoted})*"
    return "|".join(re.escape(left) + items + re.escape(right) for left, right in BRACKETS)
