"""Workbook output, as two independent libraries read it."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT
from python_calamine import CalamineWorkbook

from annctl.data import xlsx_writer
from annctl.data.writers import write_table
from annctl.errors import UserError
from annctl.inference.predictor import Predictor
from annctl.runs.run import Run
from annctl.workflows.forecast import run_forecast
from annctl.workflows.predict_file import predict_file

STORED_RUNS = ROOT / "tests/runs/format_3"
OUTPUT = Path("out.xlsx")
NOON = datetime.datetime(2024, 3, 1, 12)


def read_columns():
    sheet = openpyxl.load_workbook(OUTPUT).active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)
    return {name: cells for name, *cells in sheet.iter_cols(values_only=True)}


def test_text_is_written_verbatim():
    texts = ["=1+1", "{=A1}", "+49 30", "@x", "007", "1e5", "TRUE", "#N/A", "'a", "<r>a</r>"]
    texts += [
        "https://example.com/",
        "mailto:a@example.com",
        " a\n b ",
        "😀",
        "1" * 20,
        "x" * 32767,
    ]
    write_table([pa.table({"=name": texts})], OUTPUT, infer_types=True)
    assert read_columns() == {"=name": texts}
    escaped_texts = ["a\x01b", "a\r\nb", "_x0041_"]  # openpyxl does not decode these.
    write_table([pa.table({"name": escaped_texts})], OUTPUT)
    rows = (
        CalamineWorkbook.from_path(OUTPUT)
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [text for (text,) in rows[1:]] == escaped_texts


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([1, None, -(10**15) + 1]), [1, None, -(10**15) + 1]),
        (pa.array([1, 10**15 + 1]), ["1", "1000000000000001"]),
        (pa.array([0.1, np.nan, 2.5], pa.float32()), [0.1, None, 2.5]),
        (pa.array([1.5, np.inf]), ["1.5", "inf"]),
        (pa.array([Decimal("1.50")]), [1.5]),
        (pa.array([Decimal("0.1234567890123456789")]), ["0.1234567890123456789"]),
        (pa.array([True, False]), [True, False]),
        (pa.array(["1", "2"]), ["1", "2"]),
        (pa.array([NOON]), [NOON]),
        (pa.array([NOON], pa.timestamp("s", "Europe/Berlin")), ["2024-03-01 13:00:00+0100"]),
        (pa.array([NOON.replace(microsecond=1)]), ["2024-03-01 12:00:00.000001"]),
        (pa.array([datetime.date(1850, 1, 2)]), ["1850-01-02"]),
        (pa.array([["a", "b"]]), ['["a", "b"]']),
    ],
)
def test_typed_column_keeps_its_values(cells, expected):
    write_table([pa.table({"column": cells})], OUTPUT)
    assert read_columns() == {"column": expected}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["12", "", "-3.5", "4.0"], [12, None, -3.5, 4]),
        (["1.50", "2.25"], [1.5, 2.25]),
        (["2024-03-01"], [datetime.datetime(2024, 3, 1)]),
        (["0.30000000000000004", "1.5"], [0.3, 1.5]),
        (["1.5", "1234567890123456"], None),
        (["10115", "01067"], None),
        (["1.1", "1.10"], None),
        (["1", "1234567890123456"], None),
        (["2024-03-01", "2024-02-30"], None),
    ],
)
def test_untyped_column_is_converted_only_without_loss(texts, expected):
    write_table([pa.table({"column": [text]}) for text in texts], OUTPUT, infer_types=True)
    assert read_columns() == {"column": expected or texts}


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([pa.table({"a": np.zeros(1 << 19)})] * 2, "more than the 1,048,575 rows"),
        ([pa.table([pa.nulls(1)] * 16_385, list(map(str, range(16_385))))], "16,385 columns"),
        ([pa.table({"a": ["", "😀" * 16_384]})], "'a' in row 2 exceeds"),
        ([pa.table({"a" * 32_768: [1]})], "name of column 1"),
    ],
)
def test_sheet_limits_are_rejected_and_the_previous_file_is_kept(chunks, message):
    OUTPUT.write_text("previous")
    with pytest.raises(UserError, match=message):
        write_table(chunks, OUTPUT)
    assert [path.read_text() for path in Path().iterdir()] == ["previous"]


def test_too_many_rows_are_rejected_before_the_model_runs(monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MAX_ROW_COUNT", 5)
    predictor = Predictor(Run.open(STORED_RUNS / "regression"))
    with pytest.raises(UserError, match="more than the 5 rows"):
        predict_file(predictor, STORED_RUNS / "regression.rows.csv", OUTPUT)
    assert "graph" not in vars(predictor)


def test_predictions_equal_those_in_a_csv_file():
    Path("rows.csv").write_text(
        'id,x,size,day,price\n007,"0,5",014,2023-12-16,48.5\n=A1,"1,25",20,2023-12-17,50\n'
    )
    predictor = Predictor(Run.open(STORED_RUNS / "regression").with_read_options(decimal=","))
    for output in (OUTPUT, Path("out.csv")):
        predict_file(predictor, Path("rows.csv"), output)
    columns, expected = read_columns(), pd.read_csv("out.csv")
    assert list(columns) == list(expected)
    assert columns["prediction"] == pytest.approx(expected.prediction.tolist(), rel=1e-12)
    actual = [columns[name] for name in ("id", "x", "size", "price")]
    assert actual == [["007", "=A1"], [0.5, 1.25], ["014", "20"], [48.5, 50]]


def test_forecast_has_dates_and_numbers():
    run = Run.open(STORED_RUNS / "forecast")
    for output in (OUTPUT, Path("out.csv")):
        run_forecast(run, STORED_RUNS / "forecast.rows.csv", None, output)
    expected = pd.read_csv("out.csv", parse_dates=["month"])
    pd.testing.assert_frame_equal(
        pd.read_excel(OUTPUT, engine="openpyxl"), expected, check_dtype=False
    )
