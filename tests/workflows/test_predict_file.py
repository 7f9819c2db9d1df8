"""`predict --input` writes one output row per input row, for every file format."""

import datetime
import decimal
import io
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, run_cli

from annctl.data.readers import delimited
from annctl.inference import batch_io
from annctl.inference.predictor import Predictor
from annctl.runs.lookup import find_run
from annctl.workflows import predict_file as workflow

RUN = ROOT / "tests" / "runs" / "format_1"
HEADER = "firm,age,state,income,politics\n"
READERS = {
    "o.csv": pd.read_csv,
    "o.parquet": pd.read_parquet,
    "o.jsonl": lambda name: pd.read_json(name, lines=True),
}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(find_run(RUN))


def make_people_frame(row_count):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "firm": [f"F{row}" for row in range(row_count)],
            "age": rng.integers(20, 60, row_count),
            "state": "Maine",
            "income": rng.integers(20_000, 80_000, row_count),
            "politics": "liberal",
        }
    )


def predict_and_read(predictor, source, output="o.csv"):
    result = workflow.predict_file(predictor, Path(source), Path(output))
    return result, READERS[output](output)


def test_every_row_is_preserved_and_a_company_named_total_is_predicted():
    rows = ",years,,USD,\nShell,30,Maine,50000,liberal\n,,,,\n\nBP,40,Maine,60000,liberal\n"
    Path("t.csv").write_text(HEADER + rows + "Total,30,Maine,50000,liberal\n")
    result = run_cli("predict", "--run", RUN, "--input", "t.csv")
    predictions = pd.read_csv(io.StringIO(result.stdout))
    assert predictions.firm.fillna("").tolist() == ["", "Shell", "", "BP", "Total"]
    assert predictions.prediction.notna().tolist() == [False, True, False, True, True]
    assert predictions.iloc[4, 1:].equals(predictions.iloc[1, 1:])
    assert "t.csv:2: the row holds units" in result.stderr


@pytest.mark.parametrize("output", READERS)
def test_total_row_in_a_later_chunk_gets_an_error(predictor, monkeypatch, output):
    frame = make_people_frame(300)
    frame.to_csv("clean.csv", index=False)
    _, clean_predictions = predict_and_read(predictor, "clean.csv", output)
    footer = f"Summa,{frame.age.sum()},,{frame.income.sum()},\n\nSource: our survey,,,,\n"
    Path("t.csv").write_text(Path("clean.csv").read_text() + footer)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(batch_io, "_MAX_VALUES_PER_CHUNK", 400)
    result, predictions = predict_and_read(predictor, "t.csv", output)
    assert result["rows"] == 302
    assert result["unanswered"] == 2
    assert result["left_out"] == {"empty rows": 1}
    assert "error" not in clean_predictions
    np.testing.assert_allclose(
        predictions.probability_Engineering,
        [*clean_predictions.probability_Engineering, np.nan, np.nan],
        atol=1e-6,
    )
    assert predictions.error.dropna().to_dict() == {
        300: "the row is a total, not data",
        301: "the row is a remark, not data",
    }


@pytest.mark.parametrize("output", READERS)
def test_files_with_different_column_orders_and_types_are_aligned(predictor, output):
    frame = make_people_frame(4)
    frame[:2].assign(code=1).to_parquet("p1.parquet")
    frame[2:].assign(code="x", more=2.5).iloc[:, ::-1].rename(columns=str.title).to_parquet(
        "p2.parquet"
    )
    _, predictions = predict_and_read(predictor, "p*.parquet", output)
    assert predictions[frame.columns].to_dict("list") == frame.to_dict("list")
    assert predictions.code.astype(str).tolist() == ["1", "1", "x", "x"]
    assert predictions.More.isna().tolist() == [True, True, False, False]


def test_file_without_rows_gives_a_header_only_output(predictor):
    Path("t.csv").write_text(HEADER)
    result, predictions = predict_and_read(predictor, "t.csv")
    assert result["rows"] == 0
    assert len(predictions) == 0
    assert predictions.columns[5] == "prediction"


ARROW_TYPES = {
    "uuid": pa.array([uuid.UUID(int=2**127 + 5).bytes, None], pa.uuid()),
    "json": pa.array(['{"a": 1}', None], pa.json_()),
    "bytes": pa.array([b"\xff\x00", None]),
    "large_bytes": pa.array([b"\xff\x00", None], pa.large_binary()),
    "fixed_bytes": pa.array([b"\xff\x00", None], pa.binary(2)),
    "formula": pa.array(["=1+1", None]).dictionary_encode(),
    "half": pa.array(np.array([1.5, np.nan], np.float16)),
    "huge": pa.array([2**64 - 1, None], pa.uint64()),
    "money": pa.array([decimal.Decimal("-1.50"), None], pa.decimal256(40, 2)),
    "took": pa.array([datetime.timedelta(seconds=16807), None]),
    "ages": pa.array([2**62, None], pa.duration("s")),
    "clock": pa.array([1, None], pa.time64("ns")),
    "far": pa.array([2**50, None], pa.timestamp("ms")),
    "far_day": pa.array([2**30, None], pa.date32()),
    "zone": pa.array([1, None], pa.timestamp("ns", "Nowhere/Land")),
    "nothing": pa.nulls(2),
    "list": pa.array([[b"\xff"], None]),
    "vector": pa.array([[1.0, np.nan], [2, 3]], pa.list_(pa.float32(), 2)),
    "map": pa.array([[(1, datetime.date(2020, 1, 2))], None], pa.map_(pa.int8(), pa.date32())),
    "struct": pa.array([{"at": 2**50}, None], pa.struct({"at": pa.timestamp("ms")})),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))),
    "period": pa.Table.from_pandas(pd.DataFrame({"p": pd.period_range("2020-01", periods=2)}))[0],
}


@pytest.mark.parametrize("output", READERS)
def test_every_arrow_type_is_passed_through_to_the_output(predictor, output):
    pq.write_table(pa.table(make_people_frame(2).to_dict("list") | ARROW_TYPES), "t.parquet")
    workflow.predict_file(predictor, Path("t.parquet"), Path(output))
    if output == "o.parquet":
        assert pq.read_table(output)["list"].to_pylist() == [[b"\xff"], None]
        return
    if output == "o.csv":
        first_row, _ = pd.read_csv(output, dtype=str).to_dict("records")
        assert first_row["formula"] == "'=1+1"
        assert first_row["map"] == '[[1, "2020-01-02"]]'
    else:
        first_row, _ = map(json.loads, Path(output).read_text().splitlines())
        assert first_row["formula"] == "=1+1"
        assert first_row["huge"] == 2**64 - 1
    assert set(ARROW_TYPES) < set(first_row)
    assert first_row["uuid"] == "80000000-0000-0000-0000-000000000005"
    assert pd.Timedelta(first_row["took"]).total_seconds() == 16807
    assert first_row["money"] == "-1.50"
