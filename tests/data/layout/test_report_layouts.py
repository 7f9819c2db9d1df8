"""Spreadsheet layouts: number formats, merged cells, totals, unit rows and two-row headers."""

import csv
import datetime
import gzip
import re
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from annctl.data.parsing.columns import ColumnFormat, parse_columns
from annctl.data.quirks import LayoutQuirk
from annctl.data.readers import delimited
from annctl.data.readers.sources import compute_data_fingerprint, read_source_chunks, read_table
from annctl.data.table import ReadOptions
from annctl.errors import UserError
from annctl.reason_codes import format_row_counts


def write_rows(rows, file_name="t.csv", formats=None, merged=()):
    if file_name.endswith(".csv"):
        with Path(file_name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return file_name
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for column_letter, number_format in (formats or {}).items():
        for cell in workbook.active[column_letter]:
            cell.number_format = number_format
    for cell_range in merged:
        workbook.active.merge_cells(cell_range)
    workbook.save(file_name)
    return file_name


def read_file(file_name, **options):
    return read_table([file_name], ReadOptions(**{"expected_columns": ["y"]} | options))


def to_column_lists(table):
    return {name: column.to_pylist() for name, column in table.columns.items()}


def make_sales_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [int(rng.integers(1, 50)), round(float(rng.uniform(5, 900)), 2)] for _ in range(row_count)
    ]


def sum_numeric_columns(rows):
    return [round(sum(column), 2) for column in zip(*(row[-2:] for row in rows), strict=True)]


def make_report(group_sizes, subtotal_label="{} Total", grand_total_label="Total"):
    """Returns rows with subtotals and a grand total, and the line numbers of the data rows."""
    rows = [["region", "qty", "y"]]
    data_rows = []
    line_numbers = []
    for group_index, size in enumerate(group_sizes):
        group = [[f"R{group_index}x", *row] for row in make_sales_rows(size, group_index)]
        line_numbers += range(len(rows) + 1, len(rows) + 1 + size)
        rows += group + (
            [[subtotal_label.format(f"R{group_index}x"), *sum_numeric_columns(group)]]
            if subtotal_label is not None
            else []
        )
        data_rows += group
    return rows + (
        [[grand_total_label, *sum_numeric_columns(data_rows)]]
        if grand_total_label is not None
        else []
    ), line_numbers


DISPLAYED_COLUMNS = {
    "rate": ["45%", "7.123456789%", "-1.2340%"],
    "zip": ["04101", "90210", "123456"],
    "part": ["001-02", "123-45", "000-07"],
    "price": [5.5, 6, 7],
    "literal": [45, 7, 1],
}
STORED_ROWS = [[0.45, 4101, 102, 5.5, 45], [0.07123456789, 90210, 12345, 6, 7]]
STORED_ROWS += [[-0.01234, 123456, 7, 7, 1]]
NUMBER_FORMATS = ["0.0%", "00000", r"000\-00", '"$"#,##0.00', '0"%"']


def test_xlsx_number_formats_are_applied_without_rounding():
    rows = [["Title"], [None, *DISPLAYED_COLUMNS], *([None, *row] for row in STORED_ROWS)]
    file_name = write_rows(rows, "t.xlsx", dict(zip("BCDEF", NUMBER_FORMATS, strict=True)))
    assert to_column_lists(read_file(file_name)) == DISPLAYED_COLUMNS
    stored = to_column_lists(read_file(file_name, workbook_cells="stored"))
    assert stored["rate"][0] == 0.45
    assert stored["zip"][0] == 4101
    rates = parse_columns(read_file(file_name, decimal=","), {"rate": ColumnFormat("number")})[
        "rate"
    ]
    assert rates.values.tolist() == [45, 7.123456789, -1.234]


def test_xlsx_attribute_order_is_irrelevant():
    write_rows([["a", "y"], [1, 0.5], [2, 0.25]], "usual.xlsx", {"B": "0%"})
    with zipfile.ZipFile("usual.xlsx") as original, zipfile.ZipFile("t.xlsx", "w") as reordered:
        for member_name in original.namelist():
            reordered.writestr(
                member_name, re.sub(rb'(r="B3") (s="1")', rb"\2 \1", original.read(member_name))
            )
    assert to_column_lists(read_file("t.xlsx"))["y"] == ["50%", "25%"]


def test_xls_number_formats_and_merged_cells_are_applied():
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    for column_index, (column_name, number_format) in enumerate(
        zip(DISPLAYED_COLUMNS, NUMBER_FORMATS, strict=True)
    ):
        sheet.write(1, column_index + 1, column_name)
        for row_index, values in enumerate(STORED_ROWS):
            sheet.write(
                row_index + 2,
                column_index + 1,
                values[column_index],
                xlwt.easyxf(num_format_str=number_format),
            )
    sheet.write(1, 6, "y")
    sheet.write_merge(2, 4, 6, 6, "all")
    workbook.save("T.XLS")
    assert to_column_lists(read_file("T.XLS")) == DISPLAYED_COLUMNS | {"y": ["all"] * 3}


def read_duration_seconds(file_name):
    return parse_columns(read_file(file_name), {"took": ColumnFormat("number")})[
        "took"
    ].values.tolist()


def test_ods_number_formats_and_merged_cells_are_applied():
    def make_cell_xml(value_type, value, text, extra_attributes=""):
        attributes = f'office:value-type="{value_type}" office:value="{value}" {extra_attributes}'
        value = (
            attributes
            if value_type != "string"
            else f'office:value-type="string" {extra_attributes}'
        )
        return f"<table:table-cell {value}><text:p>{text}</text:p></table:table-cell>"

    formatted_cells = make_cell_xml("percentage", 0.453, "45%") + make_cell_xml(
        "float", 4101, "04101"
    )
    duration_template = (
        '<table:table-cell office:value-type="time" office:time-value="PT{}H00M07S"/>'
    )
    rows = [
        "".join(make_cell_xml("string", "", name) for name in ("y", "rate", "zip", "took")),
        make_cell_xml("string", "", "North", 'table:number-rows-spanned="2"')
        + formatted_cells
        + duration_template.format("04"),
        "<table:covered-table-cell/>" + formatted_cells + duration_template.format("134"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    table = to_column_lists(read_file("t.ods"))
    del table["took"]
    assert read_duration_seconds("t.ods") == [14407, 482407]
    assert table == {"y": ["North"] * 2, "rate": ["45.3%"] * 2, "zip": ["04101"] * 2}


def test_workbook_errors_durations_and_mixed_currencies_are_read():
    long_duration = datetime.timedelta(hours=28, seconds=7)
    short_duration = datetime.time(4, 40, 7)
    workbook = openpyxl.Workbook()
    for row in (["ratio", "took", "y"], ["#DIV/0!", long_duration, 5], [2, short_duration, 600]):
        workbook.active.append(row)
    workbook.active["C2"].number_format = "[$€-407]#,##0.00"
    workbook.active["C3"].number_format = '"¥"#,##0'
    workbook.save("t.xlsx")
    table = to_column_lists(read_file("t.xlsx"))
    assert table["ratio"] == [None, 2]
    assert table["y"] == ["€5", "¥600"]
    assert read_duration_seconds("t.xlsx") == [100807, 16807]


def test_merged_cells_fill_their_range_and_empty_cells_stay_missing():
    rows = [["Sales"], ["region", "a", "y"], ["N", 1, 5], [None, 7, 2], [None, 4, 9], ["S", 6]]
    file_name = write_rows(rows, "t.xlsx", merged=["A1:C1", "A3:A4", "B6:C6"])
    expected = {"region": ["N", "N", None, "S"], "a": [1, 7, 4, 6], "y": [5, 2, 9, 6]}
    assert to_column_lists(read_file(file_name)) == expected
    assert to_column_lists(read_file(file_name, workbook_cells="stored"))["region"] == [
        "N",
        None,
        None,
        "S",
    ]


def test_merged_headings_and_totals_are_excluded():
    body = [["shop", *row] for row in make_sales_rows(12)]
    rows = [["name", "qty", "y"], ["North"], *body[:6], ["South"], *body[6:]]
    rows.append(["All shops", None, sum_numeric_columns(body)[1]])
    table = read_file(write_rows(rows, "t.xlsx", merged=["A2:C2", "A9:C9", "A16:B16"]))
    assert to_column_lists(table)["qty"] == [row[1] for row in body]
    assert format_row_counts(table.excluded_row_counts) == {"remarks": 2, "rows of totals": 1}


@pytest.mark.parametrize("file_name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("group_sizes", "subtotal_label", "grand_total_label"),
    [
        ([30, 30, 30], "{} Total", None),
        ([5, 1, 2, 9], "Итого {}", "Всего"),
        ([1, 6, 3, 4], "小計", "合計"),
        ([4, 7, 5], "", ""),
        ([25], None, "Yhteensä"),
        ([8, 8], None, ""),
    ],
)
def test_total_rows_are_excluded_in_any_language(
    file_name, group_sizes, subtotal_label, grand_total_label
):
    rows, line_numbers = make_report(group_sizes, subtotal_label, grand_total_label)
    table = read_file(write_rows(rows, file_name))
    assert table.line_numbers.tolist() == line_numbers
    assert format_row_counts(table.excluded_row_counts) == {
        "rows of totals": len(rows) - 1 - len(line_numbers)
    }


@pytest.mark.parametrize("subtotal_label", ["{} Ergebnis", None])
@pytest.mark.parametrize("block_size", [20_000, 1 << 20])
def test_total_rows_are_detected_across_block_boundaries(monkeypatch, subtotal_label, block_size):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_size)
    rows, line_numbers = make_report([150] * 20, subtotal_label, "Gesamtergebnis")
    assert read_file(write_rows(rows)).line_numbers.tolist() == line_numbers


def test_nested_and_rounded_totals_are_excluded():
    rng = np.random.default_rng(0)
    rows = [["year", "shop", "mean", "y"]]
    for year in ("first", "second"):
        year_values = rng.uniform(100, 999, (3, 6))
        for shop, shop_values in zip("ABC", year_values, strict=True):
            rows += [[year, shop, f"{rng.random():.2f}", f"{value:,.2f}"] for value in shop_values]
            rows.append([year, "Somme", "0.50", f"{shop_values.sum():,.2f}"])
        rows.append(["Somme", "", "", f"{year_values.sum():,.2f}"])
    table = read_file(write_rows(rows))
    assert len(table) == 36
    assert format_row_counts(table.excluded_row_counts) == {"rows of totals": 8}


@pytest.mark.slow
def test_coincidental_sums_are_not_excluded():
    rng = np.random.default_rng(0)
    samplers = [
        lambda size: rng.integers(0, 2, size),
        lambda size: rng.integers(1, 6, size),
        lambda size: rng.integers(-3, 4, size),
        lambda size: rng.poisson(0.3, size),
        lambda size: rng.integers(1, 6, size) * 19.99,
        lambda size: rng.normal(size=size).round(2),
        lambda size: rng.lognormal(2, 2, size).round(),
    ]
    for trial in range(420):
        row_count = rng.choice([3, 5, 8, 20, 100])
        column_count = rng.integers(1, 3)
        numbers = samplers[trial % len(samplers)]((row_count, column_count)).tolist()
        labels = [[f"id{row}", rng.choice(["a", "b", ""])] for row in range(row_count)]
        label_slice = slice(*rng.choice([[0, 1], [1, 2], [0, 2]]))
        header = ["name", "kind"][label_slice] + ["y", "z"][:column_count]
        rows = [
            label[label_slice] + row_numbers
            for label, row_numbers in zip(labels, numbers, strict=True)
        ]
        assert len(read_file(write_rows([header, *rows]))) == row_count, rows


@pytest.mark.parametrize("cycle", [(0, 1, 2, 3), (1, 2, 3, 6), (5, 10, 15, 30)])
@pytest.mark.parametrize("row_count", [40, 3000])
def test_cyclic_values_are_not_excluded(cycle, row_count):
    rows = [[f"photos/{row}.jpg", cycle[row % 4]] for row in range(row_count)]
    assert len(read_file(write_rows([["image", "y"], *rows]))) == row_count


def test_data_row_named_total_is_not_excluded():
    rows = [["firm", "staff", "y"], ["Shell", 10, "a"], ["BP", 20, "b"], ["Total", 30, "a"]]
    assert to_column_lists(read_file(write_rows(rows)))["firm"] == ["Shell", "BP", "Total"]


def test_format_1_layout_preserves_line_numbers():
    rows, _ = make_report([5, 5])
    assert read_file(
        write_rows(rows), layout_quirks=tuple(LayoutQuirk)
    ).line_numbers.tolist() == list(range(2, 14))


@pytest.mark.parametrize("file_name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("upper", "lower", "expected_names"),
    [
        ("region,Order,,y", ",qty,price,", "region,qty,price,y"),
        ("region,Order,Order,y", ",qty,price,", "region,qty,price,y"),
        (",Order,,Result", "region,qty,price,y", "region,qty,price,y"),
        ("region,Sales,,y", ",2023,2024,", "region,Sales 2023,Sales 2024,y"),
        ("Buyer,,Seller,", "y,age,age,score", "y,Buyer age,Seller age,score"),
        ("Report,made today,,", "region,qty,price,y", "region,qty,price,y"),
    ],
)
def test_two_row_header_is_merged(file_name, upper, lower, expected_names):
    body = [["N", *row, 3 + index] for index, row in enumerate(make_sales_rows(6))]
    header = [[cell or None for cell in row.split(",")] for row in (upper, lower)]
    table = read_file(write_rows(header + body, file_name))
    assert list(table.columns) == expected_names.split(",")
    assert len(table) == 6


def test_config_may_name_a_column_by_both_header_rows():
    file_name = write_rows(
        [["id", "Order", ""], ["", "qty", "price"], *([7, *row] for row in make_sales_rows(5))]
    )
    assert list(read_file(file_name, expected_columns=["Order price"]).columns) == [
        "id",
        "qty",
        "Order price",
    ]


@pytest.mark.parametrize("file_name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("units", ["cm,kg,", "%,,-", "m/s2,°C,class", "[mm],,text"])
def test_unit_row_is_excluded_and_counted(file_name, units):
    table = read_file(write_rows([["a", "b", "y"], units.split(","), [1.5, 2, "no"]], file_name))
    assert table.line_numbers.tolist() == [3]
    assert format_row_counts(table.excluded_row_counts) == {"rows of units": 1}


@pytest.mark.parametrize("first_row", ["abc,4,no", "abc,,yes", "NA,?,", "abc,def,no", "gone,gone,"])
def test_first_row_with_invalid_or_missing_values_is_not_a_unit_row(first_row):
    rows = [["a", "b", "y"], first_row.split(","), [1.5, 2, "no"], [3, 9, "no"]]
    assert len(read_file(write_rows(rows), missing=["gone"])) == 3


@given(
    row_types=st.lists(st.sampled_from(["data"] * 3 + ["blanks", "line", "firm"]), max_size=20),
    width=st.sampled_from([1, 3]),
    has_unit_row=st.booleans(),
    ending=st.sampled_from(["", "total", "remark"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block_size=st.sampled_from([150, 1 << 20]),
)
def test_every_row_is_read_or_counted_as_excluded(
    row_types, width, has_unit_row, ending, line_end, block_size
):
    row_types = ["data"] * 5 + row_types
    lines = ["firm,qty,y"]
    data_rows = []
    expected_exclusions = Counter()
    if has_unit_row and width > 1:
        lines.append(",kg,EUR")
        expected_exclusions["rows of units"] += 1
    expected_line_numbers = []
    for row_type, numbers in zip(row_types, make_sales_rows(len(row_types)), strict=True):
        if row_type in ("data", "firm"):
            data_rows.append([len(lines) + 1, *numbers])
            firm_name = "Total" if row_type == "firm" else f"F{len(lines)}"
            lines.append(f"{firm_name},{numbers[0]},{numbers[1]}")
        else:
            lines.append(",," if row_type == "blanks" else "")
            expected_exclusions["empty rows"] += 1
        if row_type != "line" or width == 1:
            expected_line_numbers.append(len(lines))
    if ending and width > 1 and block_size > 150:
        total = "Insgesamt,{},{}".format(*sum_numeric_columns(data_rows))
        lines.append(total if ending == "total" else "Source: our survey,,")
        expected_exclusions["rows of totals" if ending == "total" else "remarks"] += 1
        expected_line_numbers.append(len(lines))
    if width == 1:
        lines = [line.rpartition(",")[2] for line in lines]
    Path("t.csv").write_bytes("".join(line + line_end for line in lines).encode())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_size)
        table = read_file("t.csv")
        chunks = list(read_source_chunks(["t.csv"], ReadOptions(expected_columns=["y"])))
    assert table.line_numbers.tolist() == [row[0] for row in data_rows]
    assert format_row_counts(table.excluded_row_counts) == expected_exclusions
    assert len(table) + table.excluded_row_counts.total() == len(lines) - 1
    assert [line for chunk in chunks for line in chunk.table.line_numbers] == expected_line_numbers


@pytest.mark.parametrize("source", ["set", "set/*", "set/**", "set/*/*/*.parquet"])
def test_partition_keys_become_columns(source):
    table = pa.table(
        {"y": [1, 2, 3], "zip": ["04101", "90210", None], "city": ["São Paulo", "a/b", "c"]}
    )
    pq.write_to_dataset(table, "set", ["zip", "city"])
    Path("set/_SUCCESS").touch()
    assert to_column_lists(read_file(source)) == table.to_pydict()
    original_digest = compute_data_fingerprint([source])
    Path("set/zip=04101").rename("set/zip=04102")
    assert compute_data_fingerprint([source]) != original_digest


def test_single_file_includes_only_requested_partition_keys():
    Path("rate=0.1").mkdir()
    pq.write_table(pa.table({"y": [1]}), "rate=0.1/t.parquet")
    assert to_column_lists(read_file("rate=0.1/t.parquet")) == {"y": [1]}
    assert to_column_lists(read_file("rate=0.1/t.parquet", expected_columns=["rate"])) == {
        "y": [1],
        "rate": ["0.1"],
    }


def test_file_extensions_are_case_insensitive():
    Path("U.CSV.GZ").write_bytes(gzip.compress(b"a,y\n1,p\n"))
    assert to_column_lists(read_file("U.CSV.GZ")) == {"a": ["1"], "y": ["p"]}


@pytest.mark.parametrize("file_name", ["t.parquet", "t.xlsx", "t.xls", "t.ods", "t.csv.GZ"])
def test_corrupt_file_error_names_the_file(file_name):
    Path(file_name).write_bytes(b"PAR1 not what it claims to be PAR1")
    with pytest.raises(UserError, match=re.escape(file_name)):
        read_file(file_name)


@pytest.mark.parametrize(
    ("footer", "expected_excluded_count"),
    [
        ("Total,210,4200\nAverage,10.5,210\n", 2),
        ("Mittelwert,10.5,210\n", 1),
        ("Total,250,5000\n", 1),
        ("Average,3,310\n", 0),
        ("Total,30,700\n", 0),
    ],
)
def test_trailing_average_and_stale_total_are_excluded(footer, expected_excluded_count):
    rows = "".join(f"shop {number},{number},{20 * number}\n" for number in range(1, 21))
    Path("t.csv").write_text(f"name,qty,y\n{rows}{footer}")
    assert read_file("t.csv").excluded_row_counts.total() == expected_excluded_count


@pytest.mark.parametrize("file_name", ["t.csv", "t.xlsx"])
def test_pandas_index_name_row_is_part_of_the_header(file_name):
    columns = pd.MultiIndex.from_tuples([("in", "qty"), ("in", "price"), ("out", "y")])
    shops = pd.Index(list("abcd"), name="shop")
    frame = pd.DataFrame([[1, 5, 2], [7, 3, 9], [4, 4, 1], [2, 8, 6]], shops, columns)
    (frame.to_csv if file_name == "t.csv" else frame.to_excel)(file_name)
    table = read_file(file_name)
    assert list(table.columns) == ["shop", "qty", "price", "y"]
    assert len(table) == 4
