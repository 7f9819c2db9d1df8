"""Infers whether a column's cells list several values, their format, and their vocabulary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from annctl.data.categorical_array import CategoricalArray, normalize_category
from annctl.data.list_cells import ListFormat, parse_list_literal
from annctl.data.missing_values import MISSING_VALUE_MARKERS

SEPARATORS = ("|", ";", ",")
# These are common inside a single value, so they apply only to a declared list column.
_RARE_SEPARATORS = ("\n", "/", "+", "&", " ")
_MIN_MULTI_VALUED_ROWS = 3  # Fewer are entry errors in a single-valued column.
_MIN_COMPOUND_ROWS = 5
_MAX_COMPOUND_VALUES = 500  # Each is an alternative in one regular expression.
_PARENTHESIZED = r"\(\w[^()]*\)|\[\w[^\[\]]*\]"


def infer_list_format(cells: CategoricalArray, separator: str | None = None) -> ListFormat:
    """Infers the format, with exactly one separator, of a column known to contain lists."""
    bracketed = are_list_literals(cells)
    if separator:
        return make_list_format(cells, separator, bracketed)
    delimited_cells = [cell for cell in cells.names if parse_list_literal(cell, bracketed) is None]
    common_separators = [
        candidate for candidate in SEPARATORS if any(candidate in cell for cell in delimited_cells)
    ]
    candidates = common_separators or [
        candidate
        for candidate in _RARE_SEPARATORS
        if any(candidate in cell for cell in delimited_cells)
    ]
    formats = [make_list_format(cells, candidate, bracketed) for candidate in candidates]
    for list_format in formats:
        if has_position_independent_values(cells, list_format):
            return list_format
    if common_separators:
        return formats[0]
    # No training cell needs a separator, but predictions and later cells may.
    value_text = "".join(ListFormat(["|"], bracketed).count_values(cells))
    return ListFormat(
        [next((candidate for candidate in SEPARATORS if candidate not in value_text), "|")],
        bracketed,
    )


def make_list_format(
    cells: CategoricalArray, separator: str, bracketed: bool = False
) -> ListFormat:
    """Returns the format with `separator` and the most frequent values that contain it."""
    row_counts = {
        cell: row_count
        for cell, row_count in zip(cells.names, cells.count_rows().tolist(), strict=True)
        if row_count and parse_list_literal(cell, bracketed) is None
    }
    compounds = _count_compound_values(row_counts, separator)
    ranked = sorted(compounds, key=lambda value: (-compounds[value], value))
    return ListFormat([separator], bracketed, ranked[:_MAX_COMPOUND_VALUES])


def are_list_literals(cells: CategoricalArray) -> bool:
    """Returns whether every non-missing cell is a bracketed list."""
    non_missing_cells = get_non_missing_cells(cells)
    return bool(non_missing_cells) and all(
        parse_list_literal(cell, True) is not None for cell in non_missing_cells
    )


def get_non_missing_cells(cells: CategoricalArray) -> list[str]:
    """Returns the distinct cells, except for missing-value markers such as `NA`."""
    return [
        cell
        for cell, key in zip(cells.names, cells.keys, strict=True)
        if key not in MISSING_VALUE_MARKERS
    ]


def has_position_independent_values(
    cells: CategoricalArray, list_format: ListFormat, from_end: bool = False
) -> bool:
    """Returns whether the cells' parts occur alone or at varying indices, as list items do.

    The parts of a single value, such as `Portland, ME` or `Home|Garden`, keep their indices.
    `from_end` counts the indices from the end of a cell.
    """
    [separator] = list_format.separators
    indices, first_values = defaultdict(set), defaultdict(set)
    listed_values, standalone_values, multi_valued_row_count = set[str](), set[str](), 0
    non_first_counts: Counter[str] = Counter()
    for key, row_count in zip(cells.keys, cells.count_rows().tolist(), strict=True):
        if not row_count:
            continue
        values = list_format.split(key) if separator in key else [key]
        values = values[::-1] if from_end else values
        for index, value in enumerate(values):
            indices[value].add(index)
            if index:
                non_first_counts[value] += row_count
                first_values[value].add(values[0])
        if len(values) > 1:
            listed_values.update(values)
            multi_valued_row_count += row_count
        else:
            standalone_values.update(values)
    if multi_valued_row_count < _MIN_MULTI_VALUED_ROWS:
        return False
    multi_index_values = {value for value in non_first_counts if len(indices[value]) > 1}
    if listed_values <= standalone_values or (
        len(multi_index_values) > 1 and _is_majority(multi_index_values, non_first_counts)
    ):
        return True
    if separator not in "|;":  # Sentences and addresses contain the others.
        return False
    # `bug|urgent` beside `bug` and `idea|urgent`: a subclass would have only one parent.
    multi_parent_values = {
        value for value in non_first_counts if len(first_values[value] & standalone_values) > 1
    }
    return _is_majority(multi_index_values | multi_parent_values, non_first_counts)


def count_vocabulary(cells: CategoricalArray, list_format: ListFormat) -> Counter[str]:
    """Returns the number of rows that list each value, by the value's most frequent spelling."""
    spelling_counts = list_format.count_values(cells)
    spellings, key_counts = {}, Counter[str]()
    for spelling in sorted(spelling_counts, key=lambda value: (spelling_counts[value], value)):
        key = normalize_category(spelling)
        spellings[key] = spelling
        key_counts[key] += spelling_counts[spelling]
    for key in spellings.keys() & MISSING_VALUE_MARKERS:
        # `NA` alone means that there are no values. Listed beside `EU`, it is a value.
        if not _is_listed_with_others(key, cells, list_format):
            del spellings[key]
    return Counter({spelling: key_counts[key] for key, spelling in spellings.items()})


def find_other_separator(value: str, keys: set[str]) -> str | None:
    """Returns a separator that splits `value` into several values in `keys`, or None."""
    for separator in filter(value.__contains__, SEPARATORS):
        parts = set(map(normalize_category, ListFormat([separator]).split(value)))
        if len(parts) > 1 and parts <= keys:
            return separator
    return None


def _is_majority(values: set[str], row_counts: Counter[str]) -> bool:
    """Returns whether `values` are a majority of the distinct values or of the rows.

    Rows count too, because long-tail values are too rare to occur at more than one index.
    """
    row_count = sum(row_counts[value] for value in values)
    return 2 * len(values) >= len(row_counts) or 2 * row_count > row_counts.total()


def _is_listed_with_others(key: str, cells: CategoricalArray, list_format: ListFormat) -> bool:
    candidates = (cell for cell in cells.names if key in cell.lower())
    key_sets = (set(map(normalize_category, list_format.split(cell))) for cell in candidates)
    return any(key in keys and len(keys) > 1 for keys in key_sets)


def _count_compound_values(row_counts: dict[str, int], separator: str) -> Counter[str]:
    """Counts the values that contain `separator` in parentheses, or as the comma of a phrase."""
    part_regex = re.compile(f"(?s)(?:{_PARENTHESIZED}|(?!{re.escape(separator)}).)+")
    parts_by_cell = {
        cell: part_regex.findall(cell) if "(" in cell or "[" in cell else cell.split(separator)
        for cell in row_counts
    }
    compound_pairs = _find_compound_pairs(parts_by_cell, row_counts) if separator == "," else set()
    compounds: Counter[str] = Counter()
    for cell, parts in parts_by_cell.items():
        for value in _join_compound_parts(parts, compound_pairs) if compound_pairs else parts:
            if separator in value.strip():
                compounds[value.strip()] += row_counts[cell]
    return compounds


def _find_compound_pairs(
    parts_by_cell: dict[str, list[str]], row_counts: dict[str, int]
) -> set[tuple[str, str]]:
    """Returns the adjacent parts that form one value, as in `Friends, family or colleagues`.

    The second part always follows the first, after a comma and a space. In addition, either the
    first never occurs without it, or it is in lower case while every cell starts otherwise.
    """
    part_counts, pair_counts = Counter[str](), Counter[tuple[str, str]]()
    pair_cell_counts: Counter[tuple[str, str]] = Counter()
    for cell, parts in parts_by_cell.items():
        for part in parts:
            part_counts[part.strip()] += row_counts[cell]
        for left, right in pairwise(parts):
            if right.startswith(" "):
                pair_counts[left.strip(), right.strip()] += row_counts[cell]
                pair_cell_counts[left.strip(), right.strip()] += 1
    non_missing_cells = (
        cell for cell in parts_by_cell if cell.lower() not in MISSING_VALUE_MARKERS
    )
    is_capitalized = not any(map(_starts_with_lowercase_word, non_missing_cells))
    return {
        (left, right)
        for (left, right), row_count in pair_counts.items()
        if right and row_count == part_counts[right]
        if (is_capitalized and _starts_with_lowercase_word(right))
        or (
            row_count == part_counts[left] >= _MIN_COMPOUND_ROWS
            and pair_cell_counts[left, right] > 1
        )
    }


def _join_compound_parts(
    parts: Sequence[str], compound_pairs: set[tuple[str, str]]
) -> Iterator[str]:
    value = parts[0] if parts else ""
    for left, right in pairwise(parts):
        if (left.strip(), right.strip()) in compound_pairs:
            value += f",{right}"
        else:
            yield value
            value = right
    yield value


def _starts_with_lowercase_word(text: str) -> bool:
    """Returns whether the first word is lowercase. `iOS` and `3rd` are not."""
    return text[:1].islower() and text.partition(" ")[0].islower()
