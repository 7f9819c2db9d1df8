"""The stored and printed form of a database URL. Nothing here opens a connection."""

import pytest

from annctl.config.raw_config import load_config
from annctl.config.sources import QuerySource, serialize_source
from annctl.errors import UserError
from annctl.runs.servers import register_servers, require_known_servers

CERTIFICATE_PARAMETER = "sslrootcert=/home/ann@corp.example/root.crt"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            f"ann:${{PW}}@db/shop?{CERTIFICATE_PARAMETER}",
            f"ann:${{PW}}@db/shop?{CERTIFICATE_PARAMETER}",
        ),
        (f"ann:hunter2@db/shop?{CERTIFICATE_PARAMETER}", f"ann@db/shop?{CERTIFICATE_PARAMETER}"),
        (
            f"ann:hunter2@a:1,[::1]:2/shop?{CERTIFICATE_PARAMETER}",
            f"ann@a:1,[::1]:2/shop?{CERTIFICATE_PARAMETER}",
        ),
        (f"ann@a:1,b:2/shop?{CERTIFICATE_PARAMETER}", f"ann@a:1,b:2/shop?{CERTIFICATE_PARAMETER}"),
        (f"[::1]/shop?{CERTIFICATE_PARAMETER}", f"[::1]/shop?{CERTIFICATE_PARAMETER}"),
        ("ann:hunter2@db/shop@2026", "ann@db/shop@2026"),
        ("ann:hun?ter:2#@db/shop", "ann@db/shop"),
        ("ann:hunter${N}@db:${PORT}/shop", "ann@db:${PORT}/shop"),
        ("/shop?host=db&password=hun@ter2&user=ann@corp", "/shop?host=db&user=ann@corp"),
        ("db/shop?pass%77ord=hunter2&sslpassword=a&oauth_client_secret=b", "db/shop"),
        ("db/shop?password=${PW}", "db/shop?password=${PW}"),
    ],
)
def test_only_literal_secrets_are_removed(url, expected):
    query = QuerySource(f"postgresql://{url}", "SELECT 1")
    assert serialize_source(query)["database"] == f"postgresql://{expected}"
    assert UserError(str(query)).problem == f"postgresql://{expected}"


@pytest.mark.parametrize(
    "url",
    [
        "ann:a@hunter2@db/shop",
        "ann:a@hunter2/b@db/shop",
        "ann:hunter2/b@db/shop",
        "ann:12/hunter2@db/shop",
        "ann:a@b?hunter2@db/shop",
        "ann@corp:hunter2@db/shop",
        "db:5432?password=hunter2&user=ann@corp",
        "db/shop?password=a&hunter2",
        f"ann:hunter2@db/shop&{CERTIFICATE_PARAMETER}",
    ],
)
def test_ambiguous_url_is_rejected_without_echoing_the_password(url):
    source = {"database": f"postgresql://{url}", "query": "SELECT 1"}
    with pytest.raises(UserError, match="percent-encode @ as %40") as exc_info:
        load_config({"data": {"train": source, "target": "y"}})
    assert "hunter2" not in str(exc_info.value) + repr(QuerySource(**source))


def test_password_parameter_is_masked_in_any_message():
    assert "hunter2" not in str(UserError("Not a file: postgresql://db/shop?password=hunter2"))


def test_known_server_is_identified_by_its_host(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    known, unknown = (
        QuerySource(f"postgresql://ann:${{PW}}@{host}/shop?{CERTIFICATE_PARAMETER}", "")
        for host in ("a", "b")
    )
    register_servers([known])
    require_known_servers([known])
    with pytest.raises(UserError, match="only to a server that you trained from"):
        require_known_servers([unknown])
