"""An error about a column lists its invalid cells, so that one edit can correct them all."""

from pathlib import Path

import pytest
from helpers import run_cli


@pytest.mark.parametrize(
    ("valid_format", "invalid_format"), [("{}.5", "1x{}"), ("2020-01-{:02}", "2020-13-{}")]
)
def test_error_lists_further_invalid_cells_and_counts_the_rest(valid_format, invalid_format):
    cells = [valid_format.format(index % 28 + 1) for index in range(600)]
    for index in range(40, 65):
        cells[index] = invalid_format.format(index)
    lines = [f"{cell},{index % 7}.5" for index, cell in enumerate(cells)]
    Path("data.csv").write_text("\n".join(["x,y", *lines]))
    Path("config.yaml").write_text("data: {train: data.csv, target: y}")

    message = " ".join(run_cli("check", "config.yaml", code=2).stderr.split())

    assert f"data.csv:42: column 'x': '{cells[40]}'" in message
    for index in range(41, 61):
        assert f"'{cells[index]}' (data.csv:{index + 2})" in message
    assert message.endswith("(data.csv:62) and 4 more.")
