"""S3 and Google Cloud Storage sources, against local servers."""

import gzip
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qsl

import numpy as np
import pytest
import servers
from helpers import SMALL_MODEL_CONFIG, make_config, make_labeled_dataframe

from annctl.config.raw_config import load_config
from annctl.data.readers.sources import compute_data_fingerprint, read_table
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.files import validate_output_paths

FRAME = make_labeled_dataframe("answer")


@pytest.fixture(scope="module")
def list_requests():
    """The query parameters of each ListObjects request that the server receives."""
    return []


@pytest.fixture(scope="module")
def put_object(list_requests):
    def add_region_check(application):
        """Unlike moto, S3 rejects a request that is signed for another region than the bucket's."""

        def handle_request(environ, start_response):
            if "/us-east-1/s3/" not in environ["HTTP_AUTHORIZATION"]:
                start_response("301 Moved Permanently", [("x-amz-bucket-region", "us-east-1")])
                return []
            if "list-type" in environ["QUERY_STRING"]:
                list_requests.append(dict(parse_qsl(environ["QUERY_STRING"])))
            return application(environ, start_response)

        return handle_request

    with servers.start_s3(add_region_check) as file_system:
        file_system.create_dir("shop")

        def write_object(key, content):
            with file_system.open_output_stream(f"shop/{key}", compression=None) as file:
                file.write(content)

        yield write_object


def read_source(source):
    return read_table([source], ReadOptions())


def test_object_matches_the_local_file_and_leaves_no_temporary_copy(put_object, monkeypatch):
    put_object("all rows #1.csv.gz", gzip.compress(FRAME.to_csv(index=False).encode()))
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir="."))
    remote_config = make_config(
        FRAME, {"train": "s3://shop/all rows #1.csv.gz"}, **SMALL_MODEL_CONFIG
    )
    actual = load_dataset(load_config(remote_config))
    expected = load_dataset(load_config(make_config(FRAME, **SMALL_MODEL_CONFIG)))
    np.testing.assert_array_equal(actual.preprocessed_train.x[:], expected.preprocessed_train.x[:])
    assert not list(Path(tempfile.gettempdir()).iterdir())


def test_globs_and_partitioned_directories_are_read(put_object):
    for kind, rows in FRAME.groupby("kind"):
        put_object(
            f"lake/kind={kind}/part.parquet", rows.drop(columns="kind").to_parquet(index=False)
        )
        put_object(f"days/{kind}.csv", rows.to_csv(index=False).encode())
    put_object("lake/_temporary/part.parquet", b"half written")
    put_object("days/old/a.csv", FRAME.to_csv(index=False).encode())
    for source in ("s3://shop/lake/", "s3://shop/days/*.csv", Path("s3://shop/lake/**/*.parquet")):
        assert read_source(source).columns["kind"].to_pylist() == sorted(FRAME.kind)
    assert read_source("s3://shop/days/b.csv").format_location(0) == "s3://shop/days/b.csv:2"


def test_bucket_outside_the_configured_region_is_read(put_object, monkeypatch):
    put_object("regional/a.csv", b"a\n1\n")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for key in ("a.csv", "*.csv", "a.csv?region=eu-north-1"):
        assert len(read_source(f"s3://shop/regional/{key}")) == 1


@pytest.mark.parametrize(
    ("pattern", "row_count"),
    [("*.csv", 1), ("2026-*/eu/*.csv", 2), ("2026-*/*/a.csv", 3), ("2026-*/**/*.csv", 3)],
)
def test_glob_lists_only_directories_that_can_match(put_object, list_requests, pattern, row_count):
    for directory in ("", "2026-01/eu/", "2026-02/eu/", "2026-02/us/", "archive/eu/"):
        put_object(f"sales/{directory}a.csv", b"a\n1\n")
    list_requests.clear()
    assert len(read_source(f"s3://shop/sales/{pattern}")) == row_count
    assert list_requests
    for list_request in list_requests:
        assert "archive" not in list_request["prefix"]
        assert list_request["prefix"] != "sales/" or list_request.get("delimiter") == "/"


def test_fingerprint_depends_on_the_object_content(put_object):
    digests = []
    for content in (b"a\n1\n", b"a\n2\n", b"a\n1\n"):
        put_object("changing.csv", content)
        digests.append(compute_data_fingerprint(["s3://shop/changing.csv"]))
    assert digests[0] == digests[2] != digests[1]


def test_google_cloud_storage_object_is_read_and_fingerprinted():
    port = servers.find_free_port()
    digests = []
    options = f"endpoint_override=127.0.0.1:{port}&scheme=http&retry_limit_seconds=1"
    source = f"gs://anonymous@shop/days/*.csv?{options}"
    with servers.start_gcs(port, bucket="shop"):
        for number in (1, 2):
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                upload_path = "/upload/storage/v1/b/shop/o?uploadType=media&name=days/a.csv"
                connection.request(
                    "POST", upload_path, f"a\n{number}\n", {"content-type": "text/csv"}
                )
                connection.getresponse().read()
            assert str(read_source(source).columns["a"][0]) == str(number)
            digests.append(compute_data_fingerprint([source]))
    assert digests[0] != digests[1]


def test_unreadable_source_error_states_the_cause(put_object):
    put_object("delta/_delta_log/0.json", b"{}")
    put_object("delta/part.parquet", FRAME.to_parquet())
    closed_host = f"127.0.0.1:{servers.find_free_port()}"
    gcs_url = f"gs://anonymous@shop/a.csv?endpoint_override={closed_host}&scheme=http&retry_limit_seconds=1"
    for source, expected in [
        ("s3://shop/absent.csv", "does not exist"),
        ("s3://shop/delta", "Delta table"),
        (gcs_url, "cannot be read"),
    ]:
        with pytest.raises(UserError, match=expected):
            read_source(source)


@pytest.mark.slow  # The client retries for several seconds.
def test_unreachable_s3_endpoint_raises_a_connection_error(put_object, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.find_free_port()}")
    with pytest.raises(UserError, match=r"s3://shop/a\.csv cannot be read.*connect"):
        read_source("s3://shop/a.csv")


def test_url_with_a_secret_and_url_as_output_are_rejected():
    with pytest.raises(UserError, match="holds a secret") as exc_info:
        load_config({"data": {"train": "s3://key:hunter2/x@shop/a.csv", "target": "a"}})
    assert "hunter2" not in str(exc_info.value)
    with pytest.raises(UserError, match="must be a local path"):
        validate_output_paths([Path("s3://shop/answers.csv")], [])
