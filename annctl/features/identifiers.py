"""Detects columns that identify rows rather than describe them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.arrow_types import match_regex, to_primitive_array, to_string_array
from annctl.data.column_format import ValueType
from annctl.data.parsing.numbers import parse_numbers
from annctl.data.table import Table
from annctl.features.type_inference import sample_cells
from annctl.reason_codes import Reason, ReasonCode

ROW_NUMBER_REASON = Reason(ReasonCode.ROW_NUMBER_COLUMN)
_IDENTIFIER_REASON = Reason(ReasonCode.IDENTIFIER_COLUMN)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(p?id|uuid|guid)$|^id[\W_])|[a-z](Id|ID)$")
_ROW_NAME = re.compile(
    r"(?i)^(index|idx|row([\W_]?(num|number|names?|id))?|#|unnamed: \d+)$|^__index_level"
)
_AMBIGUOUS_NAME = re.compile(r"(?i)index|row|no")  # also a price index, a seat's row and a gas
_TIME_NAME = re.compile(
    r"(?i)^t$|(^|[\W_])(time(step)?|step|tick|period|cycle|epoch|age|second|minute|hour|day|week"
    r"|month|quarter|year)s?($|[\W_]|id$|index$)"
)
_MIN_ROW_COUNT = 20


def has_id_name(name: str) -> bool:
    """Returns whether a column name suggests an entity identifier, such as `customer_id`."""
    return bool(_ID_NAME.search(name))


def has_time_name(name: str) -> bool:
    """Returns whether a column name suggests a time counter, such as `day` or `week_id`."""
    return bool(_TIME_NAME.search(name))


def has_plain_integers(table: Table, name: str) -> bool:
    """Whether a numeric column is written as IDs are: with no sign, unit or digit grouping."""
    cells = to_string_array(sample_cells(to_primitive_array(table.columns[name])).drop_null())
    # The first cells rule most columns out.
    return not any(
        (match_regex(subset, r"\d") & ~match_regex(subset, r"^\s*(0|[1-9]\d*)(\.0)?\s*$")).any()
        for subset in (cells[:20], cells)
    )


def infer_candidate_value_type(table: Table, name: str, value_type: ValueType) -> ValueType | None:
    """How to read a column that looks like an identifier, to test it against the targets.

    Returns:
        "number" for integers that may measure something, "category" for unique values among which
        one is frequent (such as `guest`), and None for a column that can only identify rows.
    """
    cells = to_primitive_array(table.columns[name])
    if pa.types.is_nested(cells.type):
        return None
    sample = sample_cells(cells)
    if value_type == "number":
        is_named = has_id_name(name) or bool(_ROW_NAME.search(name)) or name.lower() == "no."
        if _AMBIGUOUS_NAME.fullmatch(name):
            numbers = parse_numbers(sample, table.options.missing).values
            is_named = _are_row_numbers(numbers, len(table))
        if not is_named or has_time_name(name):
            # A cell that is no number must not fail a training that does not need the column.
            return (
                None
                if len(parse_numbers(cells, table.options.missing).invalid_indices)
                else value_type
            )
    counts = pc.value_counts(sample.drop_null()).field("counts").to_numpy()
    return "category" if counts.max(initial=0) >= max(10, len(sample) / 100) else None


def find_identifier_reason(table: Table, name: str, value_type: ValueType) -> Reason | None:
    """Returns the reason to drop a column whose values only identify rows, else None."""
    cells = to_primitive_array(table.columns[name])
    if pa.types.is_nested(cells.type):
        return Reason(ReasonCode.NESTED_COLUMN)
    # `No.` numbers the rows only if no value repeats: NO is also a gas, and a country.
    is_named_no = name.lower() in ("no", "no.")
    has_identifier_name = is_named_no or has_id_name(name) or bool(_ROW_NAME.search(name))
    if value_type not in ("number", "category") or len(table) < (
        3 if has_identifier_name else _MIN_ROW_COUNT
    ):
        return None
    sample = sample_cells(cells)
    if value_type == "number":
        numbers = parse_numbers(sample, table.options.missing).values
        are_integers = np.all(numbers == np.round(numbers))
        if not are_integers or not (has_identifier_name or _are_row_numbers(numbers, len(table))):
            return None
    min_distinct_fraction = 0.8 if has_identifier_name and not is_named_no else 0.95
    if any(
        pc.count_distinct(subset).as_py() < min_distinct_fraction * len(subset)
        for subset in (sample, cells)
    ):
        return None
    return (
        _IDENTIFIER_REASON if has_identifier_name or value_type == "category" else ROW_NUMBER_REASON
    )


def _are_row_numbers(numbers: np.ndarray, row_count: int) -> bool:
    """Returns whether integers fill their range densely, and are not years or timestamps."""
    low, high = numbers.min(), numbers.max()
    fills_range = row_count <= high - low + 1.5 + row_count / 50 <= 1.5 * row_count
    are_years = low > 1500 and high < 2200
    return bool(fills_range and low >= 0 and high < 1e9 and not are_years)
