"""A column's format is inferred once, in training, and does not depend on adjacent cells."""

import datetime
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import (
    SMALL_MODEL_CONFIG,
    make_dataset,
    predict_with_saved_model,
    run_cli,
    run_cli_json,
    train_on_dataframe,
)

from annctl.data.parsing.columns import ColumnFormat, parse_columns
from annctl.data.quirks import CellQuirk
from annctl.data.readers.records import build_table_from_dataframe, build_table_from_records
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.features.type_inference import infer_value_type

NUMBER_FORMAT = ColumnFormat("number")
DATE_FORMAT = ColumnFormat("date")


def read_csv_text(text, **options):
    Path("t.csv").write_text(text)
    return read_table(["t.csv"], ReadOptions(expected_columns=["a"], **options))


def make_column(*cells, **options):
    return read_csv_text("a,z\n" + "".join(f'"{cell}",x\n' for cell in cells), **options)


def parse_values(table, column_format):
    return parse_columns(table, {"a": column_format})["a"].values.tolist()


def infer_format(table, column_format):
    """Returns the format inferred from column `a`, after a round trip through a dict."""
    return ColumnFormat(**asdict(parse_columns(table, {"a": column_format})["a"].column_format))


def to_timestamps(*datetimes):
    return [pd.Timestamp(datetime_text, tz="UTC").timestamp() for datetime_text in datetimes]


def assert_rejected(message):
    return pytest.raises(UserError, match=re.escape(message))


def test_unused_column_is_ignored_and_declared_decimal_separator_always_applies():
    column_format = infer_format(make_column("7,700", "323"), NUMBER_FORMAT)
    inference_csv = 'a,tags\n"1,500","1,2"\n"2,750","3,4"\n'
    assert parse_values(read_csv_text(inference_csv, is_inference=True), column_format) == [
        1500,
        2750,
    ]
    assert parse_values(
        read_csv_text(inference_csv, is_inference=True, decimal="."), column_format
    ) == [
        1500,
        2750,
    ]
    with assert_rejected("'1,5' is not a number with the decimal point that data.decimal declares"):
        parse_values(
            make_column("1,5", "2,25", "1,500", is_inference=True, decimal="."), column_format
        )


@pytest.mark.parametrize("inference_csv", ["a;b\n1.500;x\n2.750;x\n", "a\tb\n1.500\tx\n950\tx\n"])
def test_ambiguous_points_at_inference_require_a_declared_decimal_separator(inference_csv):
    column_format = infer_format(make_column("7,700", "323"), NUMBER_FORMAT)
    with assert_rejected("--decimal"):
        parse_values(read_csv_text(inference_csv, is_inference=True), column_format)
    assert (
        parse_values(read_csv_text(inference_csv, is_inference=True, decimal=","), column_format)[0]
        == 1500
    )
    assert (
        parse_values(read_csv_text(inference_csv, is_inference=True, decimal="."), column_format)[0]
        == 1.5
    )


def test_decimal_separator_changes_at_inference_only_on_unambiguous_used_columns():
    column_format = infer_format(make_column("1.5", "2.25"), NUMBER_FORMAT)
    column_formats = {"a": column_format, "b": column_format}
    parsed_columns = parse_columns(
        read_csv_text("a;b\n1.500;1,5\n2.750;2,25\n", is_inference=True), column_formats
    )
    assert parsed_columns["a"].values.tolist() == [1500, 2750]
    with assert_rejected("'1.500' is ambiguous: its separator"):
        parse_values(
            make_column("1.500", "2.750", "3.125", "1,5", is_inference=True), column_format
        )
    # Later chunks of the file reuse the format of its first chunk.
    assert parse_values(
        make_column("1.500", is_inference=True), parsed_columns["a"].column_format
    ) == [1500]
    with assert_rejected("'2.5' is not a number"):
        parse_values(make_column("2.5", is_inference=True), parsed_columns["a"].column_format)


@pytest.mark.parametrize(
    "text", ["a;b\n€1.017;x\n€999;x\n", "a,b\n1.017 €,x\n2.500 €,x\n", "a,b\n1.017,x\n999,x\n"]
)
def test_possible_thousands_separator_requires_data_decimal(text):
    with assert_rejected("data.decimal"):
        parse_values(read_csv_text(text), NUMBER_FORMAT)
    assert parse_values(read_csv_text(text, decimal=","), NUMBER_FORMAT)[0] == 1017


def test_unambiguous_decimals_do_not_require_data_decimal():
    assert parse_values(make_column("1.017", "2.125", "3"), NUMBER_FORMAT) == [1.017, 2.125, 3]
    assert parse_values(make_column("1.017", "2.125", "300.000"), NUMBER_FORMAT) == [
        1.017,
        2.125,
        300,
    ]
    assert parse_values(make_column("$3.459", "$3.199"), NUMBER_FORMAT) == [3.459, 3.199]


def test_mixed_units_in_a_column_are_rejected():
    with assert_rejected("'¥7' is not in '$': '$', '¥', '€' are different units"):
        parse_values(make_column("$5", "$6", "¥7", "€8"), NUMBER_FORMAT)
    with assert_rejected("'5 CAD' is not in '$'"):
        parse_values(
            make_column("5 CAD", is_inference=True),
            infer_format(make_column("$5", "6 USD"), NUMBER_FORMAT),
        )
    with assert_rejected("'0.45' may be a fraction or a percentage"):
        parse_values(make_column("30%", "0.45", "52%"), NUMBER_FORMAT)
    with assert_rejected("'45%' is a percentage"):
        parse_values(
            make_column("45%", is_inference=True),
            infer_format(make_column("0.3", "0.52"), NUMBER_FORMAT),
        )


@pytest.mark.parametrize(
    ("cells", "datetimes"),
    [
        (["Jan-19", "Feb-19", "Dec-99"], ["2019-01", "2019-02", "1999-12"]),
        (
            ["19-Jan", "2019 Feb", "03/2019", "2019M04"],
            ["2019-01", "2019-02", "2019-03", "2019-04"],
        ),
        (["1990Q1", "1990-Q2", "Q3 1990", "4Q90"], ["1990-01", "1990-04", "1990-07", "1990-10"]),
        (["2020-W01", "2020W53", "2020-W05-3"], ["2019-12-30", "2020-12-28", "2020-01-29"]),
        (["3/25/65", "3/25/20"], ["1965-03-25", "2020-03-25"]),
        (["25-Mar-65", "1st of May 2020"], ["1965-03-25", "2020-05-01"]),
        (["2020年3月25日", "Wed, 25 Mar 2020 3pm"], ["2020-03-25", "2020-03-25 15:00"]),
        (["14:30", "2:30 PM", "00:00:07"], ["1970-01-01 14:30"] * 2 + ["1970-01-01 00:00:07"]),
        (
            [
                *("2024-03-01 14:30:00 UTC+02:00", "2024-03-01 14:30 GMT+2", "2024-03-01T12:30Z"),
                *(
                    "Fri Mar 01 2024 07:30:00 GMT-0500 (Eastern Standard Time)",
                    "1 Mar 2024 13:30 CET",
                ),
                *("01/Mar/2024:18:00:00 +0530", "Fri Mar 01 12:30:00 +0000 2024"),
            ],
            ["2024-03-01 12:30"] * 7,
        ),
    ],
)
def test_dates_are_inferred_and_parsed(cells, datetimes):
    assert infer_value_type(make_column(*cells), "a") == "date"
    assert parse_values(make_column(*cells), DATE_FORMAT) == to_timestamps(*datetimes)


def test_century_pivot_is_fixed_in_training_and_keeps_years_contiguous():
    birth_dates = [f"3/25/{year % 100:02}" for year in range(1925, 2006)]
    assert parse_values(make_column(*birth_dates), DATE_FORMAT) == to_timestamps(
        *(f"{year}-03-25" for year in range(1925, 2006))
    )
    column_format = infer_format(make_column(*birth_dates), DATE_FORMAT)
    assert parse_values(make_column("3/25/30", is_inference=True), column_format) == to_timestamps(
        "1930-03-25"
    )
    assert parse_values(
        make_column("25.03.65", date_format="%d.%m.%y"), DATE_FORMAT
    ) == to_timestamps("1965-03-25")


def test_one_conflicting_date_does_not_change_the_day_month_order():
    column_format = infer_format(make_column("03/25/2020", "03/04/2020"), DATE_FORMAT)
    conflicting_cells = ("03/04/2020", "05/06/2020", "25/03/2020")
    with assert_rejected("--date-format"):
        parse_values(make_column(*conflicting_cells, is_inference=True), column_format)
    table_with_format = make_column(*conflicting_cells, is_inference=True, date_format="%d/%m/%Y")
    assert parse_values(table_with_format, column_format)[0] == to_timestamps("2020-04-03")[0]
    assert (
        parse_values(
            make_column(*conflicting_cells, "26/03/2020", is_inference=True), column_format
        )[0]
        == to_timestamps("2020-04-03")[0]
    )
    with assert_rejected("could have the day or the month first"):
        parse_values(make_column("03.04.2020", is_inference=True), column_format)
    with assert_rejected("'Mar 25' is not a date"):
        parse_values(make_column("Mar 25", is_inference=True), column_format)


@pytest.mark.parametrize(
    ("cells", "message", "date_format", "expected_first_date"),
    [
        (
            pd.date_range("2019-01-02", periods=800).strftime("%y/%m/%d"),
            "could have the year first or last",
            "%y/%m/%d",
            "2019-01-02",
        ),
        (["2024-03-01 14:30 IST"], "time zone", "%Y-%m-%d %H:%M IST", "2024-03-01 14:30"),
        (["2024-03-01 09:00 Asia/Tokyo"], "time zone", "%Y-%m-%d %H:%M %Z", "2024-03-01"),
        ([f"Jan-{day:02}" for day in range(1, 32)], "is not a date", "%b-%d", "1900-01-01"),
    ],
)
def test_date_format_resolves_rejected_dates(cells, message, date_format, expected_first_date):
    with pytest.raises(UserError, match=f"(?s){message}.*data.date_format"):
        parse_values(make_column(*cells), DATE_FORMAT)
    assert (
        parse_values(make_column(*cells, date_format=date_format), DATE_FORMAT)[0]
        == to_timestamps(expected_first_date)[0]
    )


def test_format_1_column_formats_parse_as_before():
    cells = ("3/25/65", "2024-03-01 14:30:00 UTC+02:00", "Jan-19")
    actual = parse_values(
        make_column(*cells, is_inference=True),
        ColumnFormat("date", day_first=False, quirks=tuple(CellQuirk)),
    )
    year_one = (datetime.date(1, 1, 19) - datetime.date(1970, 1, 1)).total_seconds()
    assert actual == [*to_timestamps("2065-03-25", "2024-03-01 16:30"), year_one]
    assert parse_values(
        make_column("$5", "€6", is_inference=True),
        ColumnFormat("number", ".", quirks=tuple(CellQuirk)),
    ) == [5, 6]
    stored_formats = {"a": ColumnFormat("category", quirks=tuple(CellQuirk))}
    parsed_columns = parse_columns(
        make_column("#REF!", "True", "1", is_inference=True), stored_formats
    )
    assert parsed_columns["a"].values.names == ["#REF!", "True", "1"]


MIXED_VALUES = [True, 0.5, 1, 1.234, "1.234", "2,5", None, 2**62 + 1, "a", 43915, "2020-03-04"]
MIXED_VALUES += [
    datetime.date(2020, 3, 4),
    datetime.datetime(2020, 3, 4, 5),
    "03/04/2020",
    "25/03/2020",
]


@pytest.mark.parametrize(
    "column_format",
    [
        ColumnFormat("number", ".", unit=""),
        ColumnFormat("number", ",", unit=""),
        ColumnFormat("date", day_first=False, date_shape="n/n/Y"),
        ColumnFormat("category", aliases={}),
    ],
)
def test_value_is_parsed_independently_of_other_rows_or_rejected(column_format):
    def parse_first_value(*cells):
        options = ReadOptions(is_inference=True, has_independent_rows=True)
        table = build_table_from_records([{"a": value} for value in cells], "rows", options)
        try:
            parsed = parse_columns(table, {"a": column_format})["a"].values
        except UserError:
            return None
        if column_format.value_type == "category":
            return [*parsed.keys, ""][parsed.codes[0]]
        return str(parsed[0])

    parsed_count = 0
    for value in MIXED_VALUES:
        expected = parse_first_value(value)
        for other_value in MIXED_VALUES:
            actual = parse_first_value(value, other_value)
            parsed_count += actual is not None
            if (
                not isinstance(value, str)
                and not isinstance(other_value, str)
                and parse_first_value(other_value)
            ):
                assert actual == expected, (value, other_value)
            assert actual in (expected, None), (value, other_value)
    assert parsed_count >= 30


def make_phrases(count, words, separator=" ", length=2):
    rng = np.random.default_rng(0)
    return [separator.join(rng.choice(words, length)) for _ in range(count)]


def make_alphabet(first, count):
    return [chr(ord(first) + step) for step in range(count)]


WORDS = [a + b + "x" for a in make_alphabet("a", 12) for b in make_alphabet("a", 12)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["07", *map(str, range(10, 900, 7))], "number"),
        (["07", *map(str, range(10, 99))], "number"),
        (["04101", *map(str, range(90210, 90300))], "category"),
        ([str(1234567890123456700 + row % 20) for row in range(60)], "category"),
        (["7", "12345", *[f"{10**18 + row % 3 + 1}.0" for row in range(9)]], "category"),
        (["True", "1", "False", "0"], "category"),
        (["4:40:07", "12:00:01"], "number"),
        (["09:00-10:00", "10:00-11:00"], "category"),
        (make_phrases(100, make_alphabet("一", 300), "", 12), "text"),
        (make_phrases(100, make_alphabet("ก", 40), "", 30), "text"),
        (make_phrases(100, make_alphabet("ក", 30), "", 30), "text"),
        (make_phrases(100, make_alphabet("😀", 40), "", 4), "text"),
        (make_phrases(100, make_alphabet("一", 300), "", 3), "category"),
        (make_phrases(3000, WORDS) + ["the usual"] * 1000, "text"),
        (make_phrases(400, WORDS) * 10, "category"),
        ([f"Customer {row}" for row in range(500)], "category"),
    ],
)
def test_value_type_is_inferred(cells, expected):
    assert infer_value_type(make_column(*cells), "a") == expected


def test_spreadsheet_errors_are_missing_values_in_every_value_type():
    table = make_column("#DIV/0!", "#NAME?", "2020-03-04")
    for value_type in ("date", "category", "text"):
        assert parse_columns(table, {"a": ColumnFormat(value_type)})["a"].is_missing().tolist() == [
            True,
            True,
            False,
        ]


def test_boolean_spellings_map_to_two_classes():
    frame = pd.DataFrame({"x": np.arange(40) / 7, "y": ["True", "1", "False", "0", "1"] * 8})
    assert make_dataset(frame).tasks[0].classes == ["False", "True"]
    task = make_dataset(frame.assign(y=[0, 1] * 20)).tasks[0]
    inference_table = read_csv_text("a,y\n1,TRUE\n2,false\n3,1\n", is_inference=True)
    assert task.read_targets(inference_table).tolist() == [1, 0, 1]


@pytest.mark.parametrize("magnitude", [1e40, 1e-40])
def test_target_outside_the_float32_range_is_rejected(magnitude):
    frame = pd.DataFrame({"x": np.arange(40) / 7, "y": np.linspace(1.1, 2, 40) * magnitude})
    with assert_rejected("expected a magnitude of 1e-30 to 1e30"):
        make_dataset(frame)


def test_missing_column_hint_does_not_suggest_the_target():
    table = read_csv_text("a,z\n1,2\n", is_inference=True)
    with pytest.raises(UserError) as exc_info:
        parse_columns(table, {"age": NUMBER_FORMAT})
    assert exc_info.value.hint == "Choose from 'z'."


def test_init_reports_that_an_integer_target_is_treated_as_classes():
    row_indices = np.arange(60)
    frame = pd.DataFrame({"x": row_indices / 7, "NO": row_indices % 3, "kids": row_indices % 5})
    frame.to_csv("d.csv", index=False)
    assert not any(
        "ID" in warning for warning in run_cli_json("init", "d.csv", "--target", "kids")["findings"]
    )
    config_text = Path("config.yaml").read_text()
    assert "The numbers 0 to 4 are taken as 5 classes" in config_text
    Path("config.yaml").write_text(config_text.replace("task: multiclass", "task: regression"))
    assert run_cli_json("check", "config.yaml")["task"] == "regression"


@pytest.mark.slow
def test_keyword_column_names_train_and_format_hints_work_at_inference():
    numbers = np.random.default_rng(0).integers(100, 9000, 60)
    days = pd.date_range("2020-01-01", periods=60, freq="5D").strftime("%m/%d/%Y")
    frame = pd.DataFrame({"from": numbers, "class": days, "y": numbers * 2.5})
    model = train_on_dataframe(frame, **SMALL_MODEL_CONFIG)
    clean = pd.DataFrame({"from": [1500], "class": ["2020-04-03"]})
    expected = model.predict(clean).prediction[0]
    exported = predict_with_saved_model(
        model, **{"from": [1500], "class": to_timestamps("2020-04-03")}
    )
    assert exported["prediction"][0] == pytest.approx(expected, rel=1e-4)

    Path("later.csv").write_text("from;class;y\n1.500;03/04/2020;3750\n950;25/03/2020;2375\n")
    predict_arguments = (
        "predict",
        "--run",
        model.path,
        "--input",
        "later.csv",
        "--output",
        "out.csv",
    )
    assert "--decimal ','" in run_cli(*predict_arguments, code=2).stderr
    assert "--date-format" in run_cli(*predict_arguments, "--decimal", ",", code=2).stderr
    format_flags = ("--decimal", ",", "--date-format", "%d/%m/%Y")
    run_cli(*predict_arguments, *format_flags)
    predictions = pd.read_csv("out.csv").prediction
    assert predictions[0] == pytest.approx(expected, rel=1e-4)
    evaluation = run_cli_json("evaluate", "--run", model.path, "--data", "later.csv", *format_flags)
    assert evaluation["metrics"]["mae"] == pytest.approx(
        (predictions - [3750, 2375]).abs().mean(), rel=1e-4
    )


INFERENCE_OPTIONS = ReadOptions(expected_columns=["a"], is_inference=True)
REQUEST_OPTIONS = ReadOptions(is_inference=True, has_independent_rows=True)


def make_request_table(*cells):
    return build_table_from_records([{"a": cell} for cell in cells], "request", REQUEST_OPTIONS)


def make_workbook_table(cells, number_format="General"):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a", "z"])
    for row, cell in enumerate(cells, 2):
        workbook.active.append([cell, "x"])
        workbook.active[f"A{row}"].number_format = number_format
    workbook.save("t.xlsx")
    return read_table(["t.xlsx"], INFERENCE_OPTIONS)


def test_fractions_are_rejected_if_training_had_percentages():
    column_format = infer_format(make_column("30%", "5%", "59%"), NUMBER_FORMAT)
    for table in (
        make_column("0.45", "0", "0.3", is_inference=True),
        make_workbook_table([0.45, 0.3]),
        build_table_from_dataframe(pd.DataFrame({"a": [0.45, 0.3]}), INFERENCE_OPTIONS),
        make_request_table(45, 30, 0.45),
        make_request_table("30%", 0.45),
    ):
        with assert_rejected("'0.45' may be a fraction or a percentage"):
            parse_values(table, column_format)
    assert parse_values(make_column("45", "0.5", "30", is_inference=True), column_format) == [
        45,
        0.5,
        30,
    ]
    assert parse_values(make_request_table(45, "0.45%", 0), column_format) == [45, 0.45, 0]
    assert parse_values(make_workbook_table([0.45], "0%"), column_format) == [45]


def test_fraction_detection_depends_on_the_training_percentage_range():
    small_percentage_format = infer_format(make_column("0.2%", "0.9%", "2.5%"), NUMBER_FORMAT)
    assert parse_values(make_request_table(0.45), small_percentage_format) == [0.45]
    with assert_rejected("may be a fraction"):
        parse_values(make_request_table(0.0045), small_percentage_format)
    with assert_rejected("may be a fraction"):
        parse_values(
            make_request_table(1.8), infer_format(make_column("120%", "250%"), NUMBER_FORMAT)
        )


@pytest.mark.parametrize("fractions", [("0.3", "0.52"), ("0,3", "0,52"), ("0.3", "0.52", "1.25")])
def test_percentages_are_rejected_if_training_had_fractions(fractions):
    column_format = infer_format(make_column(*fractions), NUMBER_FORMAT)
    for table in (
        make_column("45%", is_inference=True),
        make_workbook_table([0.45], "0%"),
        make_request_table("45%"),
    ):
        with assert_rejected("'45%' is a percentage"):
            parse_values(table, column_format)
    assert parse_values(
        make_request_table("45%"), infer_format(make_column("30", "52"), NUMBER_FORMAT)
    ) == [45]


def test_currency_dash_is_not_a_minus_sign():
    assert parse_values(make_column("100,-", "€ 1.200,-", "12,50", "7,50-"), NUMBER_FORMAT) == [
        100,
        1200,
        12.5,
        -7.5,
    ]
    assert parse_values(make_column("CHF 12.–", "CHF 1'234.50"), NUMBER_FORMAT) == [12, 1234.5]
    assert parse_values(make_column(" $ 5.00 ", " $ -   ", " $ (2.00)"), NUMBER_FORMAT) == [
        5,
        0,
        -2,
    ]
    assert parse_values(
        make_column("100,-", is_inference=True),
        ColumnFormat("number", ",", quirks=tuple(CellQuirk)),
    ) == [-100]


@pytest.mark.parametrize(
    "text", ["a\tb\n8.655\tx\n1.234\tx\n", "a;b\n$8.655;x\n", "a,b\n$8.655,x\n$25.990,x\n"]
)
def test_ambiguous_points_are_rejected(text):
    with assert_rejected("data.decimal"):
        parse_values(read_csv_text(text), NUMBER_FORMAT)
    assert parse_values(read_csv_text(text, decimal=","), NUMBER_FORMAT)[0] == 8655


def test_three_decimals_are_accepted_in_comma_separated_files_or_with_an_unambiguous_value():
    assert parse_values(read_csv_text("a,b\n8.655,x\n1.234,x\n"), NUMBER_FORMAT) == [8.655, 1.234]
    assert parse_values(read_csv_text("a\tb\n8.655\tx\n0.234\tx\n"), NUMBER_FORMAT) == [
        8.655,
        0.234,
    ]


@pytest.mark.parametrize(
    ("cell", "datetime_text"),
    [
        ("2020-03-25 14:30:00,500", "2020-03-25 14:30:00.5"),
        ("2020. 3. 25. 오후 2:30:00", "2020-03-25 14:30"),
        ("2020/3/25 上午 12:30", "2020-03-25 00:30"),
        ("25/03/2020 2:30 p. m.", "2020-03-25 14:30"),
        ("3/25/2020, 2:30\u202fPM", "2020-03-25 14:30"),
        ("25.03.2020 14.30", "2020-03-25 14:30"),
        ("25-MAR-20 02.30.00.000000 PM", "2020-03-25 14:30"),
        ("25. März 2020", "2020-03-25"),
        ("25 de agosto de 2020", "2020-08-25"),
    ],
)
def test_localized_datetimes_are_parsed(cell, datetime_text):
    assert infer_value_type(make_column(cell), "a") == "date"
    assert parse_values(make_column(cell), DATE_FORMAT) == to_timestamps(datetime_text)


def test_localized_month_names_are_parsed():
    months = make_column("janv.-19", "févr.-19", "Mrz 19", "dic-19")
    assert parse_values(months, DATE_FORMAT) == to_timestamps(
        "2019-01", "2019-02", "2019-03", "2019-12"
    )
    assert infer_value_type(make_column("Set 10", "Set 11", "Set 12"), "a") == "category"


def test_duration_without_hours_is_parsed_as_minutes_and_seconds():
    durations = make_column("59:30", *(f"1:{minute:02}:10" for minute in range(40)))
    assert parse_values(durations, NUMBER_FORMAT)[:2] == [3570, 3610]


@pytest.mark.parametrize(
    "cells",
    [
        ["A", "B", "01", "011", "012", "02", *map(str, range(100, 140))],
        [f"{year}{part}" for year in (2014, 2015) for part in ("", "Q1", "Q2", "Q3", "Q4")],
    ],
)
def test_hierarchical_codes_and_mixed_periods_are_categorical(cells):
    assert infer_value_type(make_column(*cells), "a") == "category"


def test_workbook_with_multiple_sheets_raises_a_specific_error():
    with pd.ExcelWriter("t.xlsx") as writer:
        for sheet in ("one", "two"):
            pd.DataFrame({"a": [1, 2]}).to_excel(writer, sheet_name=sheet, index=False)
    with pytest.raises(UserError, match=r"^t.xlsx has data on several sheets"):
        read_table([Path("t.xlsx")], INFERENCE_OPTIONS)
