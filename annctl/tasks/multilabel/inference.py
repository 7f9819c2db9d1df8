"""Detects a multi-label target, and infers its separator and its labels."""

import logging
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from annctl import limits
from annctl.data.categorical_array import (
    CategoricalArray,
    build_category_index,
    normalize_category,
    sort_categories,
)
from annctl.data.list_cells import ListFormat, is_malformed_list
from annctl.data.list_inference import (
    SEPARATORS,
    are_list_literals,
    count_vocabulary,
    find_other_separator,
    get_non_missing_cells,
    has_position_independent_values,
    infer_list_format,
    make_list_format,
)
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.table import Table
from annctl.errors import UserError, format_quoted_list, quote_value

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings

_SMALL_LABEL_COUNT = 20
_SAMPLE_ROW_COUNT = 10_000
_MAX_UNSEEN_LABEL_FRACTION = 0.1  # of the label occurrences in an evaluation file

log = logging.getLogger(__name__)


def is_multilabel_target(cells: CategoricalArray) -> bool:
    """Returns whether a target without `data.task` holds lists of labels."""
    if are_list_literals(cells):
        split_cell = ListFormat(SEPARATORS, bracketed=True).split_with_duplicates
        lengths = {len(split_cell(cell)) for cell in get_non_missing_cells(cells)}
        has_quotes = any(cell[1:2] in ("'", '"') for cell in cells.names)
        return has_quotes or len(lengths) > 1  # Excludes ranges such as [0, 10].
    if any(map(is_malformed_list, cells.names)):
        return 2 * sum(cell.startswith("[") for cell in cells.names) > len(cells.names)
    return any(
        has_position_independent_values(cells, make_list_format(cells, separator))
        for separator in SEPARATORS
    )


def validate_unambiguous_numbers(request: TargetSettings, cells: pa.ChunkedArray) -> None:
    """Rejects cells such as `1,2` that could be either two labels or a decimal number."""
    if not pa.types.is_string(cells.type) and not pa.types.is_large_string(cells.type):
        return
    distinct = cells[:_SAMPLE_ROW_COUNT].unique().drop_null().to_pylist()
    lists = [cell.replace(" ", "").split(",") for cell in distinct if "," in cell]
    distinct_cells = set(distinct)
    resembles_labels = all(
        len(set(parts)) == len(parts) and distinct_cells.issuperset(parts) for parts in lists
    )
    if resembles_labels and len({parts[-1] for parts in lists}) > 1:  # Excludes ratings like 3,5.
        problem = (
            f"holds {quote_value(','.join(lists[0]))}, which may be labels or a decimal number."
        )
        raise _make_target_error(request, problem, "Set data.task to multilabel or to regression.")


def find_labels(request: TargetSettings, cells: CategoricalArray) -> tuple[ListFormat, list[str]]:
    """Returns the cells' list format and the sorted labels, each in its most frequent spelling."""
    if broken := next(filter(is_malformed_list, cells.names), None):
        problem = f"holds {quote_value(broken)}, which is not a plain list of labels."
        raise _make_target_error(request, problem, 'Write each cell as a|b or as ["a", "b"].')
    list_format = infer_list_format(cells, request.label_separator)
    row_counts = count_vocabulary(cells, list_format)
    label_names = sort_categories(row_counts)
    _validate_label_count(request, label_names, row_counts)
    _validate_label_names(request, label_names, cells, list_format)
    return list_format, label_names


def validate_unseen_labels(
    table: Table,
    name: str,
    cells: CategoricalArray,
    list_format: ListFormat,
    label_names: list[str],
) -> None:
    """Rejects a column with many labels unseen in training, and warns if it has a few."""
    known_keys = {*build_category_index(label_names), *MISSING_VALUE_MARKERS}
    label_counts = list_format.count_values(cells)
    unseen_counts = Counter(
        {
            label: row_count
            for label, row_count in label_counts.items()
            if normalize_category(label) not in known_keys
        }
    )
    examples = format_quoted_list(unseen_counts, 3)
    description = f"{unseen_counts.total():,} of {label_counts.total():,} labels ({examples})"
    if unseen_counts.total() > _MAX_UNSEEN_LABEL_FRACTION * label_counts.total():
        has_unseen = [
            not unseen_counts.keys().isdisjoint(list_format.split(cell)) for cell in cells.names
        ]
        row_index = int(np.array([*has_unseen, False])[cells.codes].argmax())
        hint = f"So are {description}. The run separates labels with {list_format.separators[0]!r}."
        column_name = table.find_column(name) or name
        raise table.make_cell_error(
            column_name, row_index, "holds a label that is new to the run.", hint
        )
    if unseen_counts:
        log.warning(
            f"In {table.display_name}, {description} are new to the run, and are not scored."
        )


def _validate_label_count(
    request: TargetSettings, label_names: list[str], row_counts: Counter[str]
) -> None:
    hint = "Check data.tag_separator, or remove the rarest labels."
    if not label_names:
        raise _make_target_error(request, "has no label in any row.")
    if len(label_names) > limits.MAX_LABELS:
        problem = f"has {len(label_names):,} labels, expected at most {limits.MAX_LABELS:,}."
        raise _make_target_error(request, problem, hint)
    if len(label_names) > max(_SMALL_LABEL_COUNT, 0.75 * row_counts.total()):
        description = f"has {len(label_names):,} labels ({format_quoted_list(label_names, 3)})"
        raise _make_target_error(request, f"{description}, and most occur only once.", hint)


def _validate_label_names(
    request: TargetSettings,
    label_names: list[str],
    cells: CategoricalArray,
    list_format: ListFormat,
) -> None:
    """Rejects labels which indicate that the cells were split incorrectly."""
    [separator] = list_format.separators
    keys = set(map(normalize_category, label_names))
    ambiguous_labels = (
        label for label in label_names if separator in label and list_format.split(label) != [label]
    )
    if ambiguous_label := next(ambiguous_labels, None):
        problem = f"has the label {quote_value(ambiguous_label)}, which contains the separator."
        raise _make_target_error(
            request, problem, "Set data.tag_separator to a character that no label contains."
        )
    delimiter = "," if list_format.bracketed else separator
    if keys == {"0", "1"} and any(cell.count(delimiter) > 1 for cell in cells.names):
        problem = "holds a 0 or 1 for each label, expected label names."
        raise _make_target_error(
            request, problem, "List the names, or make each label a separate target."
        )
    if list_format.bracketed:
        return
    for label in label_names:
        if other_separator := find_other_separator(label, keys):
            description = (
                f"is split at {separator!r}, "
                f"but {quote_value(label)} separates labels with {other_separator!r}."
            )
            hint = "Use one separator, as data.tag_separator. If it is one label, rename it."
            raise _make_target_error(request, description, hint)


def _make_target_error(request: TargetSettings, problem: str, hint: str = "") -> UserError:
    return request.make_error("target", f"'{request.column}' {problem}", hint)
