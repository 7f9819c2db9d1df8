"""The server's Prometheus metrics and its API documentation page."""

import asyncio
import re
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from annctl.inference.predictor import Predictor
from annctl.runs.run import Run
from annctl.serving.app import make_app
from annctl.serving.batching import RequestBatcher

TYPICAL_ROW = {"age": 32, "state": "ME", "income": 61000, "politics": "liberal"}


@pytest.fixture
def client(people):
    return TestClient(make_app(Run.open(Path(people["run"])), 1 << 20))


def test_metrics_count_requests_and_input_issues_of_predicted_rows(client):
    rows = [
        TYPICAL_ROW,
        TYPICAL_ROW | {"state": "Atlantis"},
        TYPICAL_ROW | {"age": None},
        {"state": "ME"},
    ]
    client.post("/predict", json={"rows": rows})
    client.post("/predict", json={"rows": rows * 20})  # in a thread
    client.post("/predict", json={"rows": rows, "reasons": 1})
    client.post("/predict", json={"rows": [TYPICAL_ROW | {"age": "old"}]})
    client.get("/no/such/page")
    families = text_string_to_metric_families(client.get("/metrics").text)
    actual = {
        (sample.name.removeprefix("annctl_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {
        ("requests_total", "/predict", "200"): 3,
        ("requests_total", "/predict", "422"): 1,
        ("requests_total", "other", "404"): 1,
        ("request_duration_seconds_count", "/predict"): 4,
        ("rows_total",): 88,
        ("missing_values_total", "age"): 44,
        ("missing_share", "age"): 0.5,
        ("missing_share", "income"): 0.25,
        ("missing_share", "state"): 0,
        ("unknown_share", "state"): 0.25,
    }
    assert {key: actual[key] for key in expected} == expected
    assert actual["request_duration_seconds_sum", "/predict"] > 0


@pytest.mark.parametrize(
    ("overrides", "expected_row_count"), [({"state": "ATLANTIS"}, 2), ({"size": None}, 1)]
)
def test_dynamically_batched_rows_are_counted_once(people, overrides, expected_row_count):
    observed_batches = []
    batcher = RequestBatcher(Predictor(Run.open(Path(people["run"]))), observed_batches.append)

    async def send_concurrently():
        requests = [
            batcher.predict([TYPICAL_ROW | {"state": "Atlantis"}]),
            batcher.predict([TYPICAL_ROW | overrides]),
        ]
        await asyncio.gather(*requests, return_exceptions=True)

    asyncio.run(send_concurrently())
    assert sum(len(batch.imputed_values) for batch in observed_batches) == expected_row_count


def test_docs_page_loads_only_same_origin_assets(client):
    page = client.get("/docs").text
    urls = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(urls) >= 3
    for url in urls:
        assert re.match("/[^/]", url)
        assert client.get(url).status_code == 200
