"""Slice membership and input issue counts of scored rows, which do not depend on predictions."""

import numpy as np
import pyarrow as pa

from annctl.data.categorical_array import CategoricalArray, infer_boolean_aliases, parse_categories
from annctl.features.input_issues import InputIssueCounter
from annctl.runs.record import InputIssueCounts

MISSING_GROUP = "(missing)"


def get_group_names(labels: CategoricalArray) -> np.ndarray:
    """Returns each row's group name in a slice, with a separate group for missing values."""
    return np.array([*labels.names, MISSING_GROUP])[labels.codes]


def merge_group_spellings(groups: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Gives each group one name, where its rows were parsed in separate chunks.

    Args:
        groups: For each slice, the concatenated `get_group_names` of the chunks.
    """
    merged = {}
    for column, names in groups.items():
        cells = pa.chunked_array([pa.array(names, pa.string(), mask=names == MISSING_GROUP)])
        aliases = infer_boolean_aliases(parse_categories(cells, missing_markers=()))
        merged[column] = get_group_names(
            parse_categories(cells, missing_markers=(), aliases=aliases)
        )
    return merged


def get_input_counts(issue_counter: InputIssueCounter) -> InputIssueCounts:
    """Returns the counts that the `missing_share` and `unknown_share` gates check."""
    counts = issue_counter.to_dict()
    return InputIssueCounts(
        missing=counts["missing"],
        unknown=counts["unknown"],
        out_of_range=counts["out_of_range"],
        cut=counts["cut"],
        rows=issue_counter.row_count,
        columns=list(issue_counter.preprocessor.column_formats),
    )
