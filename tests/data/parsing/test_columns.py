"""Parsing of one column as numbers, dates or categories, and inference of its value type."""

import re

import numpy as np
import pandas as pd
import pytest

from annctl.data.parsing.columns import ColumnFormat, parse_column
from annctl.data.readers.records import build_table_from_dataframe
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.features.type_inference import infer_value_type

NAN = np.nan


def make_table(cells, **options):
    return build_table_from_dataframe(pd.DataFrame({"c": cells}), ReadOptions(**options))


def parse_cells(cells, value_type, decimal=None, day_first=None, **options):
    return parse_column(
        make_table(cells, **options), "c", ColumnFormat(value_type, decimal, day_first)
    ).values


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2.5 ", "", "NA", "?", "1e3", "+4"], [1, 2.5, NAN, NAN, NAN, 1000, 4]),
        (["1,234.50", "1,500", "12,34,567"], [1234.5, 1500, 1234567]),
        (["1,5", "1.500", "1.234,5", "1 000,25"], [1.5, 1500, 1234.5, 1000.25]),
        (["$82,000", "-$5", "(7)", "5 USD", "−3", "9-", "１２"], [82000, -5, -7, 5, -3, -9, 12]),
        (["12%", "0,5 %", "#DIV/0!", "#WERT!", "Err:502"], [12, 0.5, NAN, NAN, NAN]),
        (["R$ 1.234,50", "R$ 3"], [1234.5, 3]),
        (["4:40:07", "0 days 04:40:07", "1 day, 0:00:01.5", ""], [16807, 16807, 86401.5, NAN]),
        (["-0:10:00", "-1 days +23:50:00", "3 days", "PT1H30M"], [-600, -600, 259200, 5400]),
        (["45:30", "1:02:10", "75:00"], [2730, 3730, 4500]),
        ([1.234, "NA", 7], [1.234, NAN, 7]),
    ],
)
def test_number_formats_are_parsed(cells, expected):
    np.testing.assert_array_equal(parse_cells(cells, "number"), expected)


def test_missing_value_marker_matches_any_number_format():
    np.testing.assert_array_equal(
        parse_cells(["-200", "-200,0", "1,5", "lost"], "number", missing=["-200", "lost"]),
        [NAN, NAN, 1.5, NAN],
    )


def test_training_format_resolves_only_ambiguous_values():
    assert parse_cells(["1,500"], "number", decimal=",", is_inference=True) == [1.5]
    assert parse_cells(["1,500"], "number", is_inference=True) == [1500]
    assert parse_cells(["1.5"], "number", decimal=",", is_inference=True) == [1.5]
    assert parse_cells(["03/04/2020"], "date", day_first=True) == parse_cells(
        ["04/03/2020"], "date", day_first=False
    )


@pytest.mark.parametrize(
    "cell",
    [
        "2020-03-25",
        "2020/3/25",
        "25/03/2020",
        "3/25/20",
        "25.03.2020",
        "25-Mar-20",
        "March 25, 2020",
        "20200325",
        "2020-03-25T02:00:00+02:00",
        "3/25/2020 12:00 AM",
        "1585094400",
        pd.Timestamp("2020-03-25"),
        1585094400.0,
        43915,
        20200325.0,
    ],
)
def test_date_formats_are_parsed(cell):
    assert parse_cells([cell], "date") == [1585094400]


@pytest.mark.parametrize(
    ("cells", "value_type", "message"),
    [
        (["1", "2", "oops"], "number", "row:3: column 'c': 'oops' is not a number"),
        (["1", "inf"], "number", "'inf' is infinite"),
        (["1.5", "2.5", "3,5"], "number", "'3,5' is not a number"),
        (["10²"], "number", "is not a number"),
        (["1,500", "2,250"], "number", "data.decimal"),
        (["03/04/2020"], "date", "data.date_format"),
        (["25/03/2020", "26/03/2020", "03/27/2020"], "date", "'03/27/2020' is not a date"),
        (["2020-02-30"], "date", "is not a date"),
    ],
)
def test_parse_error_names_the_cell_or_the_config_key(cells, value_type, message):
    with pytest.raises(UserError, match=re.escape(message)):
        parse_cells(cells, value_type)


def test_category_variants_are_merged_and_distinct_values_are_preserved():
    categories = parse_cells(
        ["ME", "me", " ME ", "ME", "1", "1.0", "NA", "None", "04101", "a\nb", "", "3.10", "3.1"],
        "category",
    )
    assert categories.names == ["ME", "1", "NA", "None", "04101", "a\nb", "3.10", "3.1"]
    assert categories.merged_spellings["ME"] == [" ME ", "ME", "me"]
    assert categories.codes[10] == -1


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([*map(str, range(500)), "oops"], "number"),
        (["02208", "11300", "00000"], "category"),
        (["0", "1", "2", "3+"] * 10, "category"),
        (["NA", "Grvl", "NA", "Pave"], "category"),
        (["NA", "65", "NA", "80"], "number"),
        (["10/03/2004", "25/03/2004"], "date"),
        (["18.00.00", "19.00.00"], "category"),
        ([f"the printer on floor {floor} is jammed" for floor in range(40)], "text"),
        (["a/1.JPG", "b/2.png"], "image"),
    ],
)
def test_value_type_is_inferred(cells, expected):
    assert infer_value_type(make_table(cells), "c") == expected
