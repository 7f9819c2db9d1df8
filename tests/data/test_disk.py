"""Disk-backed columns and arrays, for datasets that do not fit in memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, write_config_file

from annctl.data.disk import DiskArray, SpilledColumn
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn


@pytest.mark.slow
def test_300_columns_stream_under_a_limit_of_256_open_files():
    resource = pytest.importorskip("resource")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 301)).round(2)).add_prefix("x")
    config = write_config_file(frame, {"train": ["a.csv", "b.csv"]})
    frame[:120].to_csv("a.csv", index=False)
    frame[120:].to_csv("b.csv", index=False)
    streaming_process = run_cli(
        *("check", config, "--json"),
        env={"ANNCTL_IN_MEMORY_MB": "0.01"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert "streamed" in streaming_process.stderr
    assert streaming_process.stdout == run_cli("check", config, "--json").stdout


def test_columns_in_one_spill_file_are_read_correctly_from_threads():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 1000))
    column_format = ColumnFormat("number")
    spilled_columns = [
        SpilledColumn(ParsedColumn(column_format, column_values)) for column_values in values
    ]
    for chunk in np.split(values, [1, 1, 300, 650], axis=1):
        for column, column_values in zip(spilled_columns, chunk, strict=True):
            column.append(ParsedColumn(column_format, column_values))
    selections = [slice(None), slice(299, 301), slice(5, 5), rng.integers(0, 1000, 50)] * 50

    def assert_column_matches(column_index):
        column = spilled_columns[column_index].to_column()
        for selection in selections:
            np.testing.assert_array_equal(column[selection].values, values[column_index, selection])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(assert_column_matches, range(8)))


def test_disk_array_supports_writes_in_any_row_order():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 3, 2))
    array = DiskArray((3, 2), np.float32, 60)
    array.append(values[60:])
    for row_indices in np.split(rng.permutation(100), 2):
        array[np.sort(row_indices)] = values[np.sort(row_indices)]
    np.testing.assert_array_equal(np.asarray(array), values.astype(np.float32))
