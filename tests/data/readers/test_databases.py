"""SQL sources, against a local PostgreSQL server and a SQLite file."""

import json
import re
import sqlite3
import traceback
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from urllib.parse import quote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import servers
from helpers import SMALL_MODEL_CONFIG, make_config, make_labeled_dataframe, run_cli
from servers import PASSWORD

import annctl
from annctl.config.raw_config import RawConfig, load_config
from annctl.config.sources import QuerySource
from annctl.data.parsing.columns import ColumnFormat, parse_columns
from annctl.data.readers.sources import compute_data_fingerprint, read_chunks, read_table
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.runs.run import Run

FRAME = make_labeled_dataframe("answer")
ENCODED_PASSWORD = quote(PASSWORD, safe="")


@pytest.fixture(scope="module")
def postgres_url():
    from adbc_driver_postgresql import dbapi

    with servers.start_postgres() as port:
        url = f"postgresql://ann:{ENCODED_PASSWORD}@127.0.0.1:{port}/postgres"
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("people", pa.table(FRAME))
            cursor.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
            cursor.execute("CREATE DOMAIN price AS money")
            cursor.execute("CREATE TYPE offer AS (cost money, stock int)")
            cursor.execute("CREATE TYPE parcel AS (weight numeric, stock bigint)")
        yield url


@pytest.fixture(autouse=True)
def isolated_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def sqlite_url():
    with closing(sqlite3.connect("shop.db")) as connection:
        FRAME.to_sql("people", connection, index=False)
    return "sqlite:///shop.db"


@pytest.fixture(params=["postgres_url", "sqlite_url"], ids=["postgres", "sqlite"])
def database_url(request):
    return request.getfixturevalue(request.param)


def read_query(url, sql):
    return read_table([QuerySource(url, sql)], ReadOptions())


def make_query_config(url, sql="SELECT * FROM people"):
    source = {"database": url, "query": sql}
    return {"data": {"train": source, "target": "answer"}, "baselines": False, **SMALL_MODEL_CONFIG}


def get_error_traceback(url, sql="SELECT 1"):
    """Returns the formatted traceback of the UserError that the query must raise."""
    with pytest.raises(UserError) as exc_info:
        read_query(url, sql)
    return "".join(traceback.format_exception(exc_info.value))


def test_query_and_file_with_the_same_rows_produce_the_same_dataset(database_url):
    actual = load_dataset(load_config(make_query_config(database_url)))
    expected = load_dataset(load_config(make_config(FRAME, **SMALL_MODEL_CONFIG)))
    np.testing.assert_array_equal(actual.train.source.hashes, expected.train.source.hashes)
    np.testing.assert_array_equal(actual.preprocessed_train.x[:], expected.preprocessed_train.x[:])


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM people",
        "DELETE FROM people RETURNING *",
        "WITH gone AS (DELETE FROM people RETURNING *) SELECT * FROM gone",
        "COMMIT; DELETE FROM people",
        "SELECT 1; COMMIT; DROP TABLE people",
        "SELECT * INTO copied FROM people",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'copy.db' AS other",
    ],
)
def test_statement_that_writes_is_rejected(database_url, sql):
    assert "one statement that only reads" in get_error_traceback(database_url, sql)
    assert len(read_query(database_url, "SELECT * FROM people;")) == len(FRAME)
    assert not Path("copy.db").exists()


def test_invalid_query_error_states_the_cause(database_url):
    assert "nobody" in get_error_traceback(database_url, "SELECT * FROM nobody")
    assert "no rows" in get_error_traceback(database_url, "SELECT * FROM people WHERE x > 99")
    assert "more than one column" in get_error_traceback(database_url, "SELECT x, x FROM people")


def test_postgres_types_are_converted_or_rejected_with_a_cast_hint(postgres_url):
    key = UUID("123e4567-e89b-12d3-a456-426614174000")
    sql = f"""SELECT 1.234::numeric AS price, 12345678901234567891::numeric AS code,
        'glad'::mood AS mood, '{key}'::uuid AS key, '50%' AS share,
        '1 day'::interval AS wait, 'infinity'::date AS until, '-infinity'::timestamptz AS since;
        -- the end"""
    actual = {
        name: column[0].as_py() for name, column in read_query(postgres_url, sql).columns.items()
    }
    expected = {"price": 1.234, "code": "12345678901234567891", "mood": "glad", "key": key}
    assert actual == expected | {"share": "50%", "wait": timedelta(1), "until": None, "since": None}
    assert "::numeric" in get_error_traceback(postgres_url, "SELECT 12.5::money AS cost")
    assert "::text" in get_error_traceback(postgres_url, "SELECT '10.0.0.1'::inet AS address")


@pytest.mark.parametrize(
    ("expression", "type_name", "expected"),
    [
        ("'{1.5}'::money[]", "money[]", [1.5]),
        ("'{1.5}'::price[]", "price[]", [1.5]),
        ("(1.5, 2)::offer", "offer", "($1.50,2)"),
        ("'41:42:43:44:45:46'::macaddr", "macaddr", "41:42:43:44:45:46"),
        ("'{41:42:43:44:45:46}'::macaddr[]", "macaddr[]", ["41:42:43:44:45:46"]),
        ("'{10.0.0.1}'::inet[]", "inet[]", ["10.0.0.1/32"]),
        ("'1094861636'::xid", "xid", "1094861636"),
    ],
)
def test_binary_type_is_rejected_and_the_suggested_cast_works(
    postgres_url, expression, type_name, expected
):
    with pytest.raises(UserError, match=re.escape(f"type {type_name} of column 'v'")) as exc_info:
        read_query(postgres_url, f"SELECT {expression} AS v")
    cast = re.search(r"::[\w\[\]]+", exc_info.value.hint)[0]
    assert (
        read_query(postgres_url, f"SELECT {expression}{cast} AS v").columns["v"][0].as_py()
        == expected
    )


def test_array_elements_and_attributes_are_decoded_like_columns(postgres_url):
    sql = """SELECT '{1.5,NULL}'::numeric[], '{2026-01-02,infinity}'::date[], '{1 day}'::interval[],
        '{7}'::bigint[], 4000000000::oid, '<a/>'::xml, (1.5, 2)::parcel
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL"""
    expected = [[1.5, None], [date(2026, 1, 2), None], [timedelta(1)], [7], 4_000_000_000, "<a/>"]
    expected.append({"weight": 1.5, "stock": 2})
    actual = [column.to_pylist() for column in read_query(postgres_url, sql).columns.values()]
    assert actual == [[value, None] for value in expected]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 'a'; -- Ann's query", "a"),
        ("SELECT 'a'; /* one; /* nested */ two */ ;\n-- end", "a"),
        ("SELECT 'a' -- no semicolon", "a"),
        ("SELECT '; -- a'; /**/", "; -- a"),
        ("SELECT $x$'; $$ -- a$x$; -- it's done", "'; $$ -- a"),
        ("SELECT E'\\'; -- a'; -- it's done", "'; -- a"),
        ("SELECT 'a\\' AS \"b'; --\"; -- it's done", "a\\"),
    ],
)
def test_trailing_comments_are_accepted(postgres_url, sql, expected):
    [column] = read_query(postgres_url, sql).columns.values()
    assert column.to_pylist() == [expected]


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://ann:${PW}@HOST/postgres?application_name=/home/ann@CLOSED/root.crt",
        "postgresql://ann:${PW}@CLOSED,HOST/postgres?application_name=${NAME}",
        "postgresql://ann@CLOSED,HOST/postgres?password=${PW}&application_name=ann@CLOSED/x",
        "postgresql:///postgres?host=127.0.0.1&port=${PORT}&user=ann&password=${PW}&",
        "postgresql://${CREDENTIALS}@HOST/postgres?${OPTIONS}",
        "${BASE}/postgres?password=${PW}",
    ],
)
def test_password_is_sent_to_the_host_that_libpq_selects(postgres_url, monkeypatch, template):
    host = re.search("@(.*)/", postgres_url)[1]
    closed_host = f"127.0.0.1:{servers.find_free_port()}"
    variables = {
        "PW": PASSWORD,
        "NAME": "a b&c=100%",
        "PORT": host.partition(":")[2],
        "CREDENTIALS": f"ann:{PASSWORD}",
        "OPTIONS": "sslmode=disable&connect_timeout=5",
        "BASE": f"postgresql://ann@{host}",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    url = template.replace("HOST", host).replace("CLOSED", closed_host)
    columns = read_query(url, "SELECT current_user, current_setting('application_name')").columns
    assert columns["current_user"][0].as_py() == "ann"
    if "${NAME}" in template:
        assert columns["current_setting"][0].as_py() == variables["NAME"]


def test_user_name_from_the_environment_may_contain_an_at_sign(postgres_url, monkeypatch):
    monkeypatch.setenv("DB_USER", "ann@127.0.0.1")
    message = get_error_traceback(postgres_url.replace("//ann:", "//${DB_USER}:"))
    assert 'authentication failed for user "ann@127.0.0.1"' in message


def test_sqlite_column_may_mix_value_types(sqlite_url):
    sql = "VALUES (1234567.891), (''), (NULL), ('7'), (1.234)"
    values = parse_columns(read_query(sqlite_url, sql), {"column1": ColumnFormat("number")})[
        "column1"
    ].values
    np.testing.assert_array_equal(values, [1234567.891, np.nan, np.nan, 7, 1.234])


def test_large_result_is_read_completely_in_chunks(database_url):
    filler_expression = "repeat('x', 60)" if "postgres" in database_url else "1"
    sql = f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300000)
        SELECT i, {filler_expression} AS filler FROM n"""
    chunks = list(read_chunks([QuerySource(database_url, sql)], ReadOptions()))
    assert len(chunks) > 1
    numbers = np.concatenate([chunk.columns["i"].to_numpy() for chunk in chunks])
    np.testing.assert_array_equal(numbers, np.arange(1, 300_001))
    assert chunks[-1].format_location(len(chunks[-1]) - 1).endswith(":300000")


def test_query_is_read_from_the_fingerprinted_snapshot(database_url):
    sources = [QuerySource(database_url, "SELECT x FROM people ORDER BY random()")]
    first_digest = compute_data_fingerprint(sources)
    first_read, second_read = (read_table(sources, ReadOptions()).columns["x"] for _ in range(2))
    assert first_read == second_read
    assert compute_data_fingerprint(sources) != first_digest


def test_errors_do_not_contain_the_password(postgres_url, monkeypatch):
    closed_host = f"127.0.0.1:{servers.find_free_port()}"
    monkeypatch.setenv("URL", f"postgresql://ann:hunter2@{closed_host}/shop")
    for url, expected in [
        (postgres_url.replace(ENCODED_PASSWORD, "hunter2"), "password authentication failed"),
        (f"postgresql://ann:a@hunter2/b@{closed_host}/shop", "percent-encode @ as %40"),
        (f"postgresql://ann@{closed_host}/shop?password=hunter2%zz", "cannot connect"),
        ("${URL}", "Connection refused"),
        ("postgresql://ann:hunter2@${NOWHERE}/shop", "no variable NOWHERE"),
    ]:
        message = get_error_traceback(url)
        assert expected in message
        assert "hunter2" not in message
    url = f"postgresql://ann:hunter2@{closed_host}/shop"
    for data in (
        url,
        {"train": url},
        {"train": {"database": url}},
        make_query_config(f"my{url}")["data"],
    ):
        with pytest.raises(UserError) as exc_info:
            load_config({"data": data})
        assert "hunter2" not in "".join(traceback.format_exception(exc_info.value))


def test_run_connects_only_to_a_server_that_the_user_trained_from(postgres_url, monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    model = annctl.train(make_query_config(postgres_url.replace(ENCODED_PASSWORD, "${SECRET}")))
    assert len(Run.open(model.path).read_source_table("train")) == len(FRAME)
    monkeypatch.setenv("HOME", str(Path("someone else").resolve()))
    with pytest.raises(UserError, match="only to a server that you trained from"):
        Run.open(model.path).read_source_table("train")


def test_missing_sqlite_file_is_not_created():
    assert "no such file" in get_error_traceback("sqlite:///absent.db")
    assert not Path("absent.db").exists()


def test_sqlite_path_is_relative_to_the_config_file(sqlite_url):
    Path("configs").mkdir()
    Path("configs/a.yaml").write_text(json.dumps(make_query_config("sqlite:///../shop.db")))
    assert len(load_dataset(load_config("configs/a.yaml")).train.source) == len(FRAME)
    rebased_config = RawConfig.read("configs/a.yaml").relocate_content(Path("best.yaml"))
    assert rebased_config["data"]["train"]["database"] == sqlite_url


def test_train_and_predict_from_postgres(postgres_url, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    url_with_variable = postgres_url.replace(ENCODED_PASSWORD, "${SHOP_PASSWORD}")
    training_config = make_query_config(postgres_url)
    training_config["data"]["test"] = {
        "database": url_with_variable,
        "query": "SELECT * FROM people LIMIT 50",
    }
    model = annctl.train(training_config)
    assert len(Run.open(model.path).read_evaluation_table()) == 50
    process = run_cli(
        "predict", "--input", postgres_url, "--sql", "TABLE people", "--output", "answers.csv"
    )
    actual = pd.read_csv("answers.csv")["probability_yes"]
    np.testing.assert_allclose(actual, model.predict(FRAME)["probability_yes"], atol=1e-5)
    assert "s3cr" not in process.stdout + process.stderr
    assert not any(b"s3cr" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
