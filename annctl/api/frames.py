"""Converts between DataFrames or dicts and annctl's tables."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from annctl.data.readers.records import build_table_from_dataframe, build_table_from_records
from annctl.data.table import ReadOptions, Table
from annctl.inference.predictor import is_matrix
from annctl.tasks.base import PredictionColumns

_STRING_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)  # pandas' `str`


def to_frame(rows: Any) -> pd.DataFrame | pa.Table:
    """Converts any library's DataFrame, a dict of cells or of columns, or a list of rows."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, pd.Series):
        rows = rows.to_dict()
    if hasattr(rows, "collect_schema"):  # Polars' lazy frame, or its eager one
        rows = rows.lazy().collect()
    if hasattr(rows, "__arrow_c_stream__"):
        return pa.table(rows)  # A stream can be read only once.
    return pd.DataFrame([rows] if is_single_row(rows) else rows)


def is_single_row(rows: Any) -> bool:
    """Returns whether `rows` is a dict of cell values, as opposed to a dict of columns."""
    return isinstance(rows, Mapping) and not all(map(pd.api.types.is_list_like, rows.values()))


def to_table(rows: Any, options: ReadOptions) -> Table:
    """Converts anything that `to_frame` accepts to a `Table`."""
    if is_single_row(rows):  # Constructing a DataFrame would take longer than the prediction.
        return build_table_from_records([rows], "the row", options)
    return build_table_from_dataframe(to_frame(rows), options)


def get_result_index(rows: Any, row_count: int) -> pd.Index:
    """Returns the index of `rows` if it is a pandas DataFrame, and otherwise a range."""
    return rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(row_count)


def build_prediction_frame(blocks: list[PredictionColumns], index: pd.Index) -> pd.DataFrame:
    """Wraps prediction columns without copying, ten times as fast as pandas' constructor."""
    names: list[str] = []
    indexed_blocks = []
    for block_names, values in blocks:
        column_indices = np.arange(len(names), len(names) + len(block_names))
        indexed_blocks.append((_to_pandas_block(values), column_indices))
        names += block_names
    return create_dataframe_from_blocks(
        indexed_blocks, index.view(), _get_column_index(tuple(names)).view()
    )


def build_forecast_frame(table: pa.Table) -> pd.DataFrame:
    """Converts forecasts like `Table.to_pandas`, without its fixed cost of about a millisecond."""
    blocks = [
        PredictionColumns([name], cells.chunk(0))
        for name, cells in zip(table.column_names, table.columns, strict=True)
    ]
    return build_prediction_frame(blocks, pd.RangeIndex(len(table)))


def _to_pandas_block(values: np.ndarray | pa.Array) -> Any:
    """Converts values to pandas' storage: a string array, or an array of shape (columns, rows)."""
    if isinstance(values, pa.Array):
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            return pd.arrays.ArrowStringArray(values, dtype=_STRING_DTYPE)
        if pa.types.is_timestamp(values.type) and values.type.tz:
            return values.to_pandas().array.reshape(1, -1)
        is_date = pa.types.is_date(values.type)
        values = values.to_numpy(zero_copy_only=False, writable=True)
        values = values.astype("datetime64[ms]") if is_date else values
    return values.T if is_matrix(values) else values[None]


@lru_cache(maxsize=16)
def _get_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)
