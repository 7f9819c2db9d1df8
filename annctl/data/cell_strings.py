"""Converts Arrow cells of any type to output text, including those that Python cannot represent."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from annctl.data.arrow_types import format_cell_value, to_string_array

CONVERSION_ERRORS = (pa.ArrowException, ValueError, OverflowError)


def convert_to_cell_strings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns each cell as a CSV file would contain it."""
    with suppress(*CONVERSION_ERRORS):
        return to_string_array(cells)
    strings = [format_cell_value(convert_to_python_value(cell)) or None for cell in cells]
    return pa.chunked_array([strings], pa.string())


def convert_to_python_value(cell: pa.Scalar) -> Any:
    """Returns Arrow's string form for a value that Python cannot represent, such as year 10000."""
    try:
        return cell.as_py()
    except CONVERSION_ERRORS:
        text = pa.repeat(cell, 1).to_string(skip_new_lines=True, window=1 << 30)
        return text.removeprefix("[").removesuffix("]").strip()
