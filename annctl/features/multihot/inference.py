"""Infers that a feature column is multi-valued.

A false positive discards the order of a cell's parts, so the evidence must exceed what suffices
for a multi-label target, which the user can see in every prediction.
"""

import math
import re
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import pyarrow as pa

from annctl.data.arrow_types import (
    is_flat_list_type,
    is_nested_type,
    match_regex,
    to_primitive_array,
    to_string_array,
)
from annctl.data.categorical_array import CategoricalArray, parse_categories
from annctl.data.column_format import ValueType
from annctl.data.list_cells import ListFormat
from annctl.data.list_inference import (
    SEPARATORS,
    are_list_literals,
    count_vocabulary,
    get_non_missing_cells,
    has_position_independent_values,
    make_list_format,
)
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.table import Table
from annctl.errors import UserError, quote_value
from annctl.features.multihot.feature import DEFAULT_MAX_TOKENS
from annctl.features.type_inference import sample_cells

_LIST_SIGN = r"[|;,]|^\s*[\[{(].*[\]})]\s*$"
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_NEGATIVE_OR_FRACTIONAL = re.compile(r"^-|\.\d*[1-9]")
# By value type. Numbers and prose are costly to split, since nearly every cell is distinct.
_SAMPLE_ROW_COUNTS: dict[ValueType, int] = {"category": 10_000, "number": 2000, "text": 1000}
# The vocabulary must cover this fraction of the listed values, and more where the alternative is
# a bag of words.
_MIN_COVERAGE, _MIN_COVERAGE_OF_TEXT = 0.3, 0.8
_COVERAGE_TOLERANCE = 0.05
_FIXED_LENGTH_FRACTION = 0.95
_MIN_ROWS_PER_CATEGORY = 25  # from which each combination can be learned by itself
# So many distinct decimals, in so many rows, would include one such as 2,2 or 2,05.
_MIN_PAIRS_OF_CODES, _MIN_ROWS_OF_CODES = 30, 80

Lists = Counter[tuple[str, ...]]  # the number of rows with each sequence of values


def is_multi_valued(table: Table, name: str, value_type: ValueType) -> bool | None:
    """Whether a column's cells are sets of recurring values.

    Args:
        table: The training table.
        name: The column.
        value_type: The value type that the column would have as single values.

    Returns:
        None if the cells, such as `1,3`, could equally be numbers with a decimal comma.
    """
    cells = _sample_list_cells(table, name, value_type)
    if cells is None:
        return False
    if value_type != "number" and are_list_literals(cells):  # `(500)` is a negative number.
        return _are_literal_sets(cells, is_typed=is_nested_type(table.columns[name].type))
    min_coverage = _MIN_COVERAGE_OF_TEXT if value_type == "text" else _MIN_COVERAGE
    for separator in SEPARATORS:
        if not any(separator in cell for cell in cells.names):
            continue
        is_numeric = value_type == "number" and separator == ","
        result = _are_integer_codes(cells, table.options.decimal) if is_numeric else True
        if result is False:
            continue
        list_format = make_list_format(cells, separator)
        # An address's parts move too, but keep their indices from the end.
        if not all(
            has_position_independent_values(cells, list_format, end) for end in (False, True)
        ):
            continue
        if not _do_values_recur(cells, list_format, min_coverage):
            continue
        lists = _count_lists(cells, list_format)
        may_be_names = separator == "," and any(", " in cell for cell in cells.names)
        if not _are_vectors(lists) and (is_numeric or not _may_order_matter(lists, may_be_names)):
            return result
    return False


def make_ambiguity_error(table: Table, name: str) -> UserError:
    """The error for a column of which `is_multi_valued` gives None."""
    row_index = int(match_regex(to_string_array(table.columns[name]).fill_null(""), ",").argmax())
    hint = (
        f"List {quote_value(name)} under preprocessing as 'multihot' for values, "
        "or set data.decimal: ',' for numbers."
    )
    return table.make_cell_error(
        name, row_index, "may be several values or a decimal number.", hint
    )


def _sample_list_cells(table: Table, name: str, value_type: ValueType) -> CategoricalArray | None:
    """A sample of the column, or None if no cell in it has a separator or brackets."""
    if value_type not in _SAMPLE_ROW_COUNTS:
        return None
    cells = to_primitive_array(table.columns[name])
    if not pa.types.is_string(cells.type) and not is_flat_list_type(cells.type):
        return None
    text = to_string_array(sample_cells(cells, _SAMPLE_ROW_COUNTS[value_type])).fill_null("")
    return (
        parse_categories(text, table.options.missing)
        if match_regex(text, _LIST_SIGN).any()
        else None
    )


def _are_literal_sets(cells: CategoricalArray, is_typed: bool) -> bool:
    """Decides for cells in brackets. `is_typed` lists cannot be categories instead."""
    list_format = ListFormat(SEPARATORS, bracketed=True)
    lists = _count_lists(cells, list_format)
    if not _do_values_recur(cells, list_format, _MIN_COVERAGE) or _are_vectors(lists):
        return False
    if is_typed:
        return True
    has_quotes = any(cell[1:2] in ("'", '"') for cell in cells.names)
    are_lists = has_quotes or max(map(len, lists)) > 1  # unlike `[low]` and `[high]`
    return are_lists and not _may_order_matter(lists, may_be_names=False)


def _do_values_recur(cells: CategoricalArray, list_format: ListFormat, min_coverage: float) -> bool:
    """False for prose, and where an embedding of whole cells would cover more than a vocabulary."""
    value_counts = count_vocabulary(cells, list_format)
    frequent_counts = [count for _, count in value_counts.most_common(DEFAULT_MAX_TOKENS)]
    coverage = sum(count for count in frequent_counts if count > 1) / max(1, value_counts.total())
    if len(value_counts) > DEFAULT_MAX_TOKENS:
        cell_counts = cells.count_rows()
        cell_coverage = cell_counts[cell_counts > 1].sum() / cell_counts.sum()
        min_coverage = max(min_coverage, cell_coverage - _COVERAGE_TOLERANCE)
    return bool(coverage >= min_coverage)


def _count_lists(cells: CategoricalArray, list_format: ListFormat) -> Lists:
    lists: Lists = Counter()
    for key, row_count in zip(cells.keys, cells.count_rows().tolist(), strict=True):
        if key not in MISSING_VALUE_MARKERS and (values := list_format.split_with_duplicates(key)):
            lists[tuple(values)] += row_count
    return lists


def _get_fixed_length(lists: Lists) -> int | None:
    """The length that nearly all rows' lists have, if it is above 1."""
    length_counts: Counter[int] = Counter()
    for values, row_count in lists.items():
        length_counts[len(values)] += row_count
    [(length, row_count)] = length_counts.most_common(1)
    return length if length > 1 and row_count >= _FIXED_LENGTH_FRACTION * lists.total() else None


def _are_vectors(lists: Lists) -> bool:
    """Whether the cells hold measurements, sequences or fields, which a set cannot represent."""
    distinct_values = {value for values in lists for value in values}
    are_numbers = all(map(_NUMBER.fullmatch, distinct_values))
    are_measurements = are_numbers and any(map(_NEGATIVE_OR_FRACTIONAL.search, distinct_values))
    duplicate_count = sum(
        count for values, count in lists.items() if len(set(values)) < len(values)
    )
    if not _get_fixed_length(lists):
        return are_numbers and duplicate_count > (0 if are_measurements else lists.total() / 2)
    # Ranges such as [0, 10], and rankings of the same values, form few distinct sets.
    has_few_sets = len(set(map(frozenset, lists))) <= min(len(distinct_values), lists.total() / 2)
    return are_measurements or duplicate_count > 0 or has_few_sets


def _may_order_matter(lists: Lists, may_be_names: bool) -> bool:
    """Whether cells may differ from their reverse, as `LHR|JFK` and `Thomas, James` do.

    Only categories can express that, and they need several rows for each combination.
    """
    length = _get_fixed_length(lists)
    if not length or _has_consistent_order(lists):
        return False
    return (length == 2 and may_be_names) or lists.total() >= _MIN_ROWS_PER_CATEGORY * len(lists)


def _has_consistent_order(lists: Lists) -> bool:
    predecessors = defaultdict(set)
    for values in lists:
        for left, right in pairwise(values):
            predecessors[right].add(left)
    try:
        TopologicalSorter(predecessors).prepare()
    except CycleError:
        return False
    return True


def _are_integer_codes(cells: CategoricalArray, decimal: str | None) -> bool | None:
    """Tells `1,3` as two codes from a decimal comma or a thousands separator; None if in doubt."""
    lists = [[part.strip() for part in cell.split(",")] for cell in get_non_missing_cells(cells)]
    if not all(part.isdecimal() for parts in lists for part in parts):
        return False
    multi_valued = [parts for parts in lists if len(parts) > 1]
    first_parts = {parts[0] for parts in multi_valued}
    later_parts = {part for parts in multi_valued for part in parts[1:]}
    if {len(part) for part in later_parts} == {3} and min(map(len, first_parts)) < 3:
        return False  # 1,250
    if any(map(_is_zero_padded, later_parts)) and not any(map(_is_zero_padded, first_parts)):
        return False  # 2,05
    if any(len(parts) > 2 for parts in multi_valued):
        return True
    if decimal == "," or len(later_parts) < 2 or any(left == right for left, right in multi_valued):
        return False
    pair_count = len(set(map(frozenset, multi_valued)))
    possible_pair_count = math.comb(len({part for parts in lists for part in parts}), 2)
    is_dense = 2 * pair_count > possible_pair_count
    has_enough_rows = cells.count_rows().sum() >= _MIN_ROWS_OF_CODES
    if decimal == "." or (has_enough_rows and (is_dense or pair_count >= _MIN_PAIRS_OF_CODES)):
        return True
    single_codes = {parts[0] for parts in lists if len(parts) == 1}
    return None if first_parts | later_parts <= single_codes else False


def _is_zero_padded(digits: str) -> bool:
    return len(digits) > 1 and digits.startswith("0")
