"""The format of a column, and the result of parsing it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.key_format import KeyFormat
from annctl.data.quirks import CellQuirk

ValueType = Literal["number", "date", "category", "multihot", "text", "image"]


@dataclass(frozen=True)
class ColumnFormat:
    """How to parse a column's cells. Training infers the fields that are None; the run stores them.

    Attributes:
        value_type: The type that the cells are parsed to.
        decimal_separator: For numbers, "." or ",".
        day_first: For dates, whether the day precedes the month.
        quirks: The legacy parsing rules that the run depends on.
        unit: For numbers, a currency, "%", "fraction", a duration unit, or "" for none.
        reference_magnitude: For numbers, the 95th percentile of the non-zero absolute training
            values. It distinguishes a column that writes 45% as 45 from one that writes 0.45.
        field_separator: The delimiter of the training file, or "" if it was not delimited text.
        date_shape: For dates, the most frequent `DateTokens.shape` in the training data.
        max_year: For dates, the latest year that a two-digit year can denote.
        aliases: For categories, maps a key such as `1` to the name of its category.
        is_locked: Whether an earlier chunk of the current inference file fixed the format.
        key_format: For `data.group` and `data.time`, how to combine the source columns.
    """

    value_type: ValueType
    decimal_separator: str | None = None
    day_first: bool | None = None
    quirks: tuple[CellQuirk, ...] = ()
    unit: str | None = None
    reference_magnitude: float | None = None
    field_separator: str | None = None
    date_shape: str | None = None
    max_year: int = 2068
    aliases: dict[str, str] | None = None
    is_locked: bool = False
    key_format: KeyFormat | None = None


def list_source_columns(column_formats: Mapping[str, ColumnFormat]) -> list[str]:
    """Returns the distinct table columns that `column_formats` are parsed from."""
    names: list[str] = []
    for name, column_format in column_formats.items():
        names += column_format.key_format.columns if column_format.key_format else (name,)
    return list(dict.fromkeys(names))


# Not frozen: that triples the construction time, which matters for rows with thousands of columns.
@dataclass(slots=True)
class ParsedColumn:
    """A column's parsed values and the format that produced them.

    Attributes:
        column_format: The resolved format.
        values: A float64 array for numbers and dates (Unix seconds), a `CategoricalArray` for
            categories and lists, and an object array for text and images.
        lower_bound: No value is below this. NaN if it is unmeasured or any value is missing.
        upper_bound: No value is above this. NaN in the same cases.
        utc_offsets: For dates, each row's UTC offset in seconds. None if they have no time zone.
    """

    column_format: ColumnFormat
    values: Any
    lower_bound: float = math.nan
    upper_bound: float = math.nan
    utc_offsets: Any = None

    def __getitem__(self, row_indices: np.ndarray | slice) -> Self:
        offsets = None if self.utc_offsets is None else self.utc_offsets[row_indices]
        return replace(self, values=self.values[row_indices], utc_offsets=offsets)

    def get_utc_offsets(self) -> np.ndarray:
        """Returns each date's UTC offset in seconds, with 0 for a date without a time zone."""
        return np.zeros(len(self.values)) if self.utc_offsets is None else self.utc_offsets

    def is_missing(self) -> np.ndarray:
        """Returns a boolean mask of the rows whose value is missing."""
        if isinstance(self.values, CategoricalArray):
            return self.values.codes < 0
        if self.values.dtype == object:
            return self.values == ""
        return np.isnan(self.values)
