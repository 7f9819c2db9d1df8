"""Reading and writing of delimited files, workbooks, Parquet and JSON Lines."""

import csv
import datetime
import gzip
import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annctl.data.parsing.columns import ColumnFormat, parse_columns
from annctl.data.readers import delimited
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.data.writers import write_table
from annctl.errors import UserError

CLEAN_COLUMNS = {"a": ["1", "2", "3"], "b": ["x", "y", "z"], "y": ["p", "q", "p"]}


def read_file(content, name="t.csv", **options):
    """Reads the file `name`, after writing `content` to it unless that is None."""
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table([name], ReadOptions(**{"expected_columns": ["y"]} | options))


def to_column_lists(table):
    return {name: column.to_pylist() for name, column in table.columns.items()}


WORD_STRATEGY = st.text("abé São\"',;|\t\n=<", min_size=1, max_size=8).map(lambda text: f"w{text}w")
ROWS_STRATEGY = st.lists(
    st.tuples(
        st.integers(-(10**8), 10**8).map(lambda index: index / 100), WORD_STRATEGY, WORD_STRATEGY
    ),
    min_size=1,
    max_size=12,
)


@given(
    rows=ROWS_STRATEGY,
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    decimal=st.sampled_from(".,"),
    has_title=st.booleans(),
    is_compressed=st.booleans(),
)
def test_table_round_trips_in_any_csv_dialect(
    rows, separator, encoding, line_end, quoting, decimal, has_title, is_compressed
):
    buffer = io.StringIO(newline="")
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\r\n", quoting=quoting)
    writer.writerows([["Quarterly report"], []] * has_title + [["size", "né", "y"]])
    writer.writerows((f"{number:.2f}".replace(".", decimal), *rest) for number, *rest in rows)
    content = buffer.getvalue().replace("\r\n", line_end).encode(encoding)
    table = read_file(gzip.compress(content), "t.csv.gz") if is_compressed else read_file(content)
    sizes = parse_columns(table, {"size": ColumnFormat("number")})["size"].values
    assert (
        list(zip(sizes, to_column_lists(table)["né"], to_column_lists(table)["y"], strict=True))
        == rows
    )


@pytest.mark.parametrize(
    "content",
    [
        "a,b,y\n1,x,p\n2,y,q,\n3,z,p",
        "a,b,y,\n1,x,p,\n2,y,q,\n3,z,p,\n",
        "a,b,y\n1,x,p,\n2,y,q,\n3,z,p,\n",
        "Sales, by region,,\n,,\na,b,y\n1,x,p\n\n,,\n2,y,q\n3,z,p\n\n\n",
        "sep=;\na;b;y\n1;x;p\n2;y;q\n3;z;p\n",
        'a, b, y\n1, "x", p\n2, "y", q\n3, "z", p\n',
        "a b y\n1 x p\n2  y q\n3 z p\n",
        "a,b,y\n1,x,p\n2,y,q\n3,z,p\nTotal,,\nSource: our survey\n",
    ],
)
def test_irregular_layout_is_read_like_the_clean_file(content):
    assert to_column_lists(read_file(content)) == CLEAN_COLUMNS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,y\n1,x,p\n2,y,z,q\n", "t.csv:3: this row has 4 fields"),
        ('a,b,y\n1,"x\nx",p\n\n2,q\n', "t.csv:5: this row has 2 fields"),
        ('a,b,y\n1,x,"p\n2,y,q\n', "t.csv:2: this row cannot be read"),
        ('a,b,y\n1,"x,p\n2,"y,q\n3,z,p\n', "t.csv:2: this row cannot be read"),
        ("a,a,y\n1,2,3\n", "more than one column is named 'a'"),
        ("39,clerk,7\n50,chef,2\n38,clerk,9\n", "data.columns"),
        ("low,big,good\nlow,small,good\nhigh,big,bad\n", "data.columns"),
        ("", "is empty"),
        ("a,b,y\n", "no rows"),
        ("a,y\n" + "x" * 1_100_000 + ",1\n", "A cell may contain at most"),
        (",".join(f"c{index}" for index in range(20_001)) + ",y\n", "the limit is 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_file_is_rejected_with_its_location(content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read_file(content)


def test_headerless_source_accepts_a_header_or_no_target_at_inference():
    assert (
        to_column_lists(read_file("1,x,p\n2,y,q\n3,z,p\n", columns=list(CLEAN_COLUMNS)))
        == CLEAN_COLUMNS
    )
    assert to_column_lists(
        read_file("Y,A,B\np,1,x\n", columns=list(CLEAN_COLUMNS), is_inference=True)
    ) == {
        "Y": ["p"],
        "A": ["1"],
        "B": ["x"],
    }
    assert len(read_file("1,,,,p\n1,2,3,4,q\n1,2,3,4,q\n", columns=list("abcdy"))) == 3
    assert to_column_lists(
        read_file("1,x\n", columns=list(CLEAN_COLUMNS), target="y", is_inference=True)
    ) == {
        "a": ["1"],
        "b": ["x"],
    }


def test_block_boundary_does_not_split_a_quoted_cell(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    table = read_file(
        "a,y\n" + "".join(f'{index},"line\n""{index}""\nend"\n' for index in range(100))
    )
    assert to_column_lists(table)["y"] == [f'line\n"{index}"\nend' for index in range(100)]
    assert table.format_location(99) == "t.csv:299"


def test_multiple_files_are_concatenated_by_column_name():
    Path("p1.csv").write_text("a,b,y\n1,x,p\n")
    Path("p2.csv").write_text("Y;A;B\nq;2;y\np;3;z\n")
    table = read_file(None, "p*.csv")
    assert to_column_lists(table) == CLEAN_COLUMNS
    assert table.format_location(2) == "p2.csv:3"


def test_workbook_sheet_selection_and_size_limit():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Nothing but notes"])
    sheet = workbook.create_sheet("Data")
    noon = datetime.datetime(1970, 1, 2, 12)
    for row in (["Report"], [], ["when", "y"], [datetime.date(1970, 1, 2), 1], [noon, "NA"]):
        sheet.append(row)
    workbook.save("t.xlsx")
    columns = parse_columns(
        read_file(None, "t.xlsx"), {"when": ColumnFormat("date"), "y": ColumnFormat("number")}
    )
    np.testing.assert_array_equal(
        [column.values for column in columns.values()], [[86400, 129600], [1, np.nan]]
    )
    workbook.copy_worksheet(sheet)
    workbook.save("t.xlsx")
    with pytest.raises(UserError, match=r"data\.sheet"):
        read_file(None, "t.xlsx")
    assert len(read_file(None, "t.xlsx", sheet="data")) == 2
    sheet["XFD1048576"] = 1
    workbook.save("t.xlsx")
    with pytest.raises(UserError, match="stray cells"):
        read_file(None, "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.jsonl"])
def test_written_table_round_trips(name):
    table = pa.table(CLEAN_COLUMNS | {"b": ['a "quoted", cell', "two\nlines", "São"]})
    write_table([table[:1], table[1:]], Path(name))
    assert to_column_lists(read_file(None, name)) == table.to_pydict()


def test_csv_writer_escapes_formulas_but_not_numbers():
    write_table(
        [pa.table({"=head": ["=1+1", "-5", "@x", "-1,5", "+cmd|x", "-2+3"]})], Path("t.csv")
    )
    actual = pd.read_csv("t.csv", dtype=str).to_dict("list")
    assert actual == {"'=head": ["'=1+1", "-5", "'@x", "-1,5", "'+cmd|x", "'-2+3"]}


def test_failed_write_preserves_the_existing_file():
    def generate_failing_chunks():
        yield pa.table(CLEAN_COLUMNS)
        raise UserError("bad row")

    Path("t.csv").write_text("earlier")
    with pytest.raises(UserError):
        write_table(generate_failing_chunks(), Path("t.csv"))
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("t.csv", "earlier")]
