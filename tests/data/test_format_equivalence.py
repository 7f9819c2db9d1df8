"""The same table produces the same result in every file format and Arrow type."""

import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import SMALL_MODEL_CONFIG

import annctl
from annctl.config.raw_config import load_config
from annctl.data.parsing.columns import ColumnFormat, parse_column
from annctl.data.readers.records import build_table_from_dataframe
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.inference.predictor import Predictor, flatten_columns
from annctl.inference.rows import predict_rows
from annctl.runs.run import Run

ROW_COUNT = 60
FORMATS = ("csv", "xlsx", "parquet", "jsonl")
START_TIME = datetime.datetime(2020, 1, 1)


def make_columns_of_every_type(seed):
    """Returns lists of Python values by column name, with one missing value per feature."""
    rng = np.random.default_rng(seed)

    def sample_values(convert, high):
        values = [convert(int(number)) for number in rng.integers(high, size=ROW_COUNT)]
        values[rng.integers(ROW_COUNT)] = None
        return values

    words = ["red", "green", "late", "early", "parcel", "broken", "fine", "again"]
    return {
        "amount": sample_values(lambda n: n / 1000, 9000),
        "count": sample_values(lambda n: n, 500),
        "price": sample_values(lambda n: f"${n:,}", 9000),
        "flag": sample_values(bool, 2),
        "colour": sample_values(lambda n: words[n], 3),
        "zip": sample_values(lambda n: f"{4101 + 30000 * n:05}", 3),
        "account": sample_values(lambda n: str(1234567890123456701 + n), 4),
        "day": sample_values(lambda n: START_TIME.date() + datetime.timedelta(n), 900),
        "moment": sample_values(lambda n: START_TIME + datetime.timedelta(hours=6 * n), 900),
        "month": sample_values(
            lambda n: f"{datetime.date(2015 + n // 12, 1 + n % 12, 1):%b-%y}", 24
        ),
        "clock": sample_values(lambda n: datetime.time(n // 60, n % 60), 1440),
        "wait": sample_values(lambda n: datetime.timedelta(seconds=n), 200_000),
        "note": sample_values(
            lambda n: " ".join(words[n >> shift & 7] for shift in (0, 3, 6, 9)), 4096
        ),
        "y": rng.normal(size=ROW_COUNT).round(2).tolist(),
    }


def to_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_columns(columns, suffix):
    path = f"table.{suffix}"
    records = to_records(columns)
    if suffix == "csv":
        pd.DataFrame(columns, dtype=object).to_csv(path, index=False)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pa.table(columns), path)
    elif suffix == "jsonl":
        with open(path, "w") as file:  # noqa: PTH123
            file.writelines(json.dumps(record, default=str) + "\n" for record in records)
    else:
        import openpyxl

        workbook = openpyxl.Workbook()
        for row in (columns, *(record.values() for record in records)):
            workbook.active.append(list(row))
        workbook.save(path)
    return path


def load_training_inputs(path, **sections):
    """Returns the column types, the training row hashes and the preprocessed training rows."""
    dataset = load_dataset(load_config({"data": {"train": path, "target": "y"}, **sections}))
    hashes = dataset.train.source.hashes[dataset.train.row_indices]
    return (
        dataset.preprocessor.column_types,
        hashes.tolist(),
        dataset.train.preprocess(dataset.preprocessor).tolist(),
    )


@pytest.mark.parametrize("seed", range(4))
def test_training_inputs_are_identical_in_every_format(seed):
    columns = make_columns_of_every_type(seed)
    expected, *other_results = (
        load_training_inputs(write_columns(columns, suffix)) for suffix in FORMATS
    )
    assert expected[0] == {
        **dict.fromkeys(["amount", "count", "price", "wait"], "robust"),
        **dict.fromkeys(["flag", "colour", "zip", "account"], "onehot"),
        **dict.fromkeys(["day", "moment", "month", "clock"], "date"),
        "note": "text",
    }
    for suffix, actual in zip(FORMATS[1:], other_results, strict=True):
        assert actual == expected, suffix


@pytest.mark.slow
def test_every_interface_returns_the_same_predictions():
    data = {"train": write_columns(make_columns_of_every_type(0), "csv"), "target": "y"}
    layers = [{"TableEmbedding": {}}, "Flatten", *SMALL_MODEL_CONFIG["model"]["layers"]]
    config = {"data": data, "model": {"layers": layers}, "fit": {"epochs": 1}, "baselines": False}
    model = annctl.train(config)
    predictor = Predictor(Run.open(model.path))

    def predict_records(rows, **options):
        return [result["prediction"] for result in predict_rows(predictor, rows, "rows", **options)]

    for seed in (1, 2):
        columns = make_columns_of_every_type(seed)
        predictions = {}
        for suffix in FORMATS:
            table = read_table([write_columns(columns, suffix)], predictor.run.read_options)
            blocks = predictor.build_prediction_columns(
                predictor.predict(predictor.parse_table(table))
            )
            predictions[suffix] = flatten_columns(blocks)["prediction"]
        predictions["DataFrame"] = model.predict(pd.DataFrame(columns)).prediction
        predictions["read_csv"] = model.predict(
            pd.read_csv("table.csv", dtype={"account": str})
        ).prediction
        json_records = json.loads(json.dumps(to_records(columns), default=str))
        predictions["one request"] = predict_records(json_records)
        predictions["a request each"] = [predict_records([row])[0] for row in json_records]
        flag_records = pd.read_csv("table.csv", dtype=str, keep_default_na=False).to_dict("records")
        predictions["flags"] = [
            predict_records([row], is_manual_entry=True)[0] for row in flag_records
        ]
        predictions["mixed"] = predict_records(
            [(json_records, flag_records)[row % 2][row] for row in range(ROW_COUNT)]
        )
        assert len(set(predictions["csv"])) == ROW_COUNT
        for name, actual in predictions.items():
            np.testing.assert_allclose(actual, predictions["csv"], atol=1e-5, err_msg=name)


INTEGERS = [int(number) for number in np.random.default_rng(0).integers(1, 30, ROW_COUNT)]
HALVES = [number / 2 for number in INTEGERS]
WORDS = [f"w{number % 3}" for number in INTEGERS]
DATES = [START_TIME + datetime.timedelta(40 * number) for number in INTEGERS]
TIMES_OF_DAY = [datetime.time(number % 24, number) for number in INTEGERS]
DURATIONS = [datetime.timedelta(hours=number) for number in INTEGERS]
DECIMALS = [decimal.Decimal(half).quantize(decimal.Decimal("0.01")) for half in HALVES]
UUIDS = [uuid.UUID(int=number % 3 + 2**127) for number in INTEGERS]
TIME_UNITS = ("s", "ms", "us", "ns")
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2))
DECIMAL_TYPES = (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
TIME_TYPES = (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))
# Pairs of an Arrow array and the values of the equivalent CSV column.
SCALAR_CASES = [
    *((pa.array(INTEGERS, name), INTEGERS) for name in INTEGER_TYPES),
    *((pa.array(np.array(HALVES, dtype)), HALVES) for dtype in ("f2", "f4", "f8")),
    *((pa.array(DECIMALS, arrow_type(6, 2)), DECIMALS) for arrow_type in DECIMAL_TYPES),
    *((pa.array(WORDS, arrow_type), WORDS) for arrow_type in STRING_TYPES),
    *(
        (pa.array([word.encode() for word in WORDS], arrow_type), WORDS)
        for arrow_type in BINARY_TYPES
    ),
    *((pa.array(DATES, pa.timestamp(unit)), DATES) for unit in TIME_UNITS),
    *((pa.array(DATES, arrow_type), DATES) for arrow_type in (pa.date32(), pa.date64())),
    *((pa.array(TIMES_OF_DAY, arrow_type), TIMES_OF_DAY) for arrow_type in TIME_TYPES),
    *((pa.array(DURATIONS, pa.duration(unit)), DURATIONS) for unit in TIME_UNITS),
    (pa.array(DATES, pa.timestamp("us", "Asia/Tokyo")), DATES),
    (pa.array([number > 9 for number in INTEGERS]), [number > 9 for number in INTEGERS]),
    (
        pa.array([int(number > 9) for number in INTEGERS], pa.bool8()),
        [number > 9 for number in INTEGERS],
    ),
    (pa.array([key.bytes for key in UUIDS], pa.uuid()), UUIDS),
    (
        pa.array([bytes([255, number % 3]) for number in INTEGERS]),
        [f"0xff0{number % 3}" for number in INTEGERS],
    ),
    (pa.array(WORDS).dictionary_encode(), WORDS),
    (pa.array(WORDS, pa.json_()), WORDS),
    (pa.compute.run_end_encode(pa.array(WORDS)), WORDS),
    (pa.array(pd.PeriodIndex(DATES, freq="Q")), pd.PeriodIndex(DATES, freq="Q")),
    (pa.array(pd.cut(INTEGERS, 3)), pd.cut(INTEGERS, 3)),
]
LISTS = [[number, 1] for number in INTEGERS]
OTHER_ARRAYS = [
    *(
        pa.array(LISTS, arrow_type(pa.int8()))
        for arrow_type in (pa.list_, pa.large_list, pa.list_view)
    ),
    pa.array(LISTS, pa.list_(pa.int8(), 2)),
    pa.array([{"k": number} for number in INTEGERS]),
    pa.array([[("k", number)] for number in INTEGERS], pa.map_(pa.string(), pa.int8())),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(LISTS)),
    pa.UnionArray.from_sparse(pa.array([0] * ROW_COUNT, pa.int8()), [pa.array(INTEGERS)]),
    pa.array([(number, 0, 0) for number in INTEGERS], pa.month_day_nano_interval()),
    pa.nulls(ROW_COUNT),
]
OTHER_COLUMNS = {
    "x": np.linspace(0, 1, ROW_COUNT).round(3),
    "y": np.linspace(1, 2, ROW_COUNT).round(3),
}


def read_as_dataframe(array):
    frame = pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(array)})
    return build_table_from_dataframe(frame, ReadOptions())


def try_write_parquet(array):
    try:
        pyarrow.parquet.write_table(pa.table({"c": array, **OTHER_COLUMNS}), "table.parquet")
    except pa.ArrowNotImplementedError:
        return None  # Only a DataFrame can hold this type.
    return "table.parquet"


@pytest.mark.parametrize(
    ("array", "csv_values"), SCALAR_CASES, ids=[str(array.type) for array, _ in SCALAR_CASES]
)
def test_arrow_type_is_parsed_like_its_csv_text(array, csv_values):
    path = write_columns({"c": list(csv_values), **OTHER_COLUMNS}, "csv")
    expected = load_dataset(load_config({"data": {"train": path, "target": "y"}}))
    column_format = expected.preprocessor.column_formats["c"]
    column = expected.train.source.columns["c"]
    actual = parse_column(read_as_dataframe(array), "c", column_format).values
    if column_format.value_type == "category":
        assert actual.keys == column.values.keys
        assert actual.codes.tolist() == column.values.codes.tolist()
    else:
        assert actual.tolist() == column.values.tolist()
    if try_write_parquet(array):
        assert load_training_inputs("table.parquet") == load_training_inputs(path)


@pytest.mark.parametrize(
    "array", [array for array, _ in SCALAR_CASES] + OTHER_ARRAYS, ids=lambda array: str(array.type)
)
def test_arrow_type_is_parsed_or_rejected_as_any_value_type_and_can_be_dropped(array):
    for value_type in ("number", "date", "category", "text"):
        try:
            assert (
                len(parse_column(read_as_dataframe(array), "c", ColumnFormat(value_type)).values)
                == ROW_COUNT
            )
        except UserError as error:
            assert error.problem.startswith("DataFrame row:1: column 'c'")
    if try_write_parquet(array):
        assert load_training_inputs("table.parquet", preprocessing={"c": "drop"})[0] == {
            "x": "robust"
        }


def test_dictionary_column_is_categorical_and_large_integers_stay_distinct():
    stores = pa.array([str(10 * (number % 4)) for number in INTEGERS]).dictionary_encode()
    assert load_training_inputs(try_write_parquet(stores))[0]["c"] == "onehot"
    large_integers = pa.array([1234567890123456701 + number % 4 for number in INTEGERS])
    assert (
        len({tuple(row[1:]) for row in load_training_inputs(try_write_parquet(large_integers))[2]})
        == 4
    )
