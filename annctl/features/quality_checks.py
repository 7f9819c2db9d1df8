"""Data quality checks on a single column."""

from collections.abc import Iterator

import numpy as np

from annctl.data.categorical_array import CategoricalArray, find_similar_categories
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.errors import format_quoted_list, quote_value


def is_date_format(column_format: ColumnFormat) -> bool:
    """Returns whether the column holds dates, which can order the rows in time."""
    return column_format.value_type == "date"


def is_numeric_format(column_format: ColumnFormat) -> bool:
    """Returns whether the column holds plain numbers."""
    return column_format.value_type == "number"


def find_empty_cells(column: ParsedColumn) -> np.ndarray:
    """A mask of the missing values, including categories and texts such as `N/A` or `-`."""
    values = column.values
    if isinstance(values, CategoricalArray):
        return (
            values.map_to_indices(
                dict.fromkeys(MISSING_VALUE_MARKERS, 1), unknown_index=0, missing_index=1
            )
            == 1
        )
    if column.column_format.value_type == "text":
        placeholders = set(MISSING_VALUE_MARKERS)
        return np.array([text.lower() in placeholders for text in values], bool)
    return column.is_missing()


def sort_rows_by_value(column: ParsedColumn) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sort order, and a mask of which sorted rows are comparable to the next.

    Adjacent numbers always are, categories only if they are equal, and texts never.
    """
    values = column.values
    if isinstance(values, CategoricalArray):
        order = np.argsort(values.codes, kind="stable")
        return order, np.diff(values.codes[order]) == 0
    if column.column_format.value_type == "text":
        return np.arange(len(values)), np.zeros(len(values) - 1, bool)
    return np.argsort(values, kind="stable"), np.ones(len(values) - 1, bool)


def find_missing_value_sentinel(column: ParsedColumn) -> float | None:
    """Returns a repeated value far from all others, such as -999, if there is one."""
    if not is_numeric_format(column.column_format):
        return None
    unique_values, counts = np.unique(column.values[~column.is_missing()], return_counts=True)
    if len(unique_values) < 6:
        return None
    minimum, maximum = float(unique_values[0]), float(unique_values[-1])
    is_minimum_isolated = (
        unique_values[1] >= 0 or unique_values[1] - minimum > maximum - unique_values[1]
    )
    if counts[0] > 2 and minimum <= -9 and is_minimum_isolated:
        return minimum
    is_all_nines = set(f"{maximum:g}") == {"9"} and maximum > 90
    return (
        maximum if counts[-1] > 2 and is_all_nines and maximum > 1.5 * unique_values[-2] else None
    )


def collect_spelling_warnings(column_name: str, column: ParsedColumn) -> Iterator[str]:
    """Yields warnings on similar categories that stay distinct, and on merged spellings."""
    labels = column.values
    if not isinstance(labels, CategoricalArray):
        return
    if similar_categories := find_similar_categories(labels.names[:1000]):
        examples = format_quoted_list(similar_categories)
        yield (
            f"In {quote_value(column_name)}, {examples} look alike, and count "
            "as different categories."
        )
    merges = [
        f"{format_quoted_list(spellings, 4)} as {quote_value(canonical)}"
        for canonical, spellings in labels.merged_spellings.items()
    ]
    if merges:
        ellipsis = "; ..." if len(merges) > 3 else ""
        yield (
            f"In {quote_value(column_name)}, spellings are merged: "
            f"{'; '.join(merges[:3])}{ellipsis}."
        )
