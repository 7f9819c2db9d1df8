"""`annctl serve` as a real process: responses, dynamic batching and resource limits."""

import base64
import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import permutations
from select import select

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    ANNCTL_EXECUTABLE,
    CONFIGS_DIRECTORY,
    PEOPLE_DIRECTORY,
    ROOT,
    SMALL_MODEL_CONFIG,
    make_dataframe,
    run_cli_json,
    train_on_dataframe,
)

import annctl


@dataclass
class Server:
    """Client of a server process. Calling it returns (status, parsed response body)."""

    port: int
    process: psutil.Process

    def __call__(self, path, body=None):
        return self.receive(self.send(path, body))

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send(self, path, body=None, connection=None):
        connection = connection or self.connect()
        content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, content)
        return connection

    def receive(self, connection):
        with closing(connection):
            response = connection.getresponse()
            return response.status, json.loads(response.read(), parse_float=ApproximateFloat)

    def send_concurrently(self, bodies):
        """Posts `bodies` while the server is suspended, so that they are batched together."""
        connections = [self.send("/health") for _ in bodies]
        for connection in connections:
            connection.getresponse().read()
        self.process.suspend()
        for body, connection in zip(bodies, connections, strict=True):
            self.send("/predict", body, connection)
        self.process.resume()
        return list(map(self.receive, connections))

    def get_cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])


class ApproximateFloat(float):
    """A float that compares equal within float32 rounding, which varies with batch size."""

    def __eq__(self, other):
        return isinstance(other, float) and abs(self - other) < 1e-5


@contextmanager
def start_server(run, max_body_mb=0.1):
    process = subprocess.Popen(
        [
            ANNCTL_EXECUTABLE,
            "serve",
            "--run",
            run,
            "--port",
            "0",
            "--max-body-mb",
            str(max_body_mb),
        ],
        stderr=subprocess.PIPE,
        text=True,
    )
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
    try:
        yield Server(port, psutil.Process(process.pid))
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert process.stderr.read() == ""


@pytest.fixture(scope="module")
def server(people):
    with start_server(people["run"]) as server:
        yield server


def test_response_matches_the_predict_command(server, people):
    expected = run_cli_json("predict", "--run", people["run"], "--age", 32, "--state", "ME")
    del expected["run"]
    assert server("/predict", {"rows": [{"age": 32, "state": "ME"}]}) == (
        200,
        {"predictions": [expected]},
    )
    _, response = server("/predict", {"rows": [{"age": "32"}, {"state": "TX"}]})
    assert "unknown category" in response["predictions"][1]["notes"][0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_column_names_and_notes_are_resolved_per_row(server, encoding):
    rows = [
        {"age": 30, "state": "ME"},
        {"STATE": "ME", "Age": 30},
        {"age": 900, "state": "Zürich"},
        {"age": None},
    ]
    body = json.dumps({"rows": rows}, ensure_ascii=False).encode(encoding)
    canonical, recased, outlier, missing = server("/predict", body)[1]["predictions"]
    assert canonical == recased
    assert canonical["notes"] == []
    assert missing["notes"] == ["'age' is missing."]
    assert "state" in missing["filled"]
    assert [note.split(": ")[1][:4] for note in outlier["notes"]] == ["900,", "'Zür"]


def test_health_metadata_and_openapi_endpoints_describe_the_model(server):
    assert server("/health") == (200, {"status": "ok"})
    assert server("/metadata")[1]["classes"] == ["Education", "Engineering"]
    assert '"politics"' in json.dumps(server("/openapi.json")[1]["paths"]["/predict"])


@pytest.mark.parametrize(
    ("body", "location"),
    [({"rows": [{"age": 1}, {"age": "old"}]}, [1, "age"]), ({"rows": [{"agee": 1}]}, [0, "agee"]),
     ({"rows": [{"age": [1]}]}, [0, "age"]), ({"rows": 3}, []), (b"{", [])],
)  # fmt: skip
def test_invalid_rows_return_422_with_the_field_location(server, body, location):
    status, response = server("/predict", body)
    assert status == 422
    assert response["detail"][0]["loc"] == ["body", "rows", *location]


def test_oversized_body_returns_413(server):
    assert server("/predict", b" " * 110_000)[0] == 413


def test_64_concurrent_clients_get_their_own_responses_despite_invalid_requests(server, people):
    frame = pd.read_csv(PEOPLE_DIRECTORY / "train.csv")
    rows = [
        row | ({"typo": 1} if index % 10 == 0 else {})
        for index, row in enumerate(frame.to_dict("records"))
    ]
    with ThreadPoolExecutor(64) as pool:
        responses = list(pool.map(lambda row: server("/predict", {"rows": [row]}), rows))
    expected = annctl.load(people["run"]).predict(frame).probability_Education
    for index, (status, response) in enumerate(responses):
        assert status == (422 if index % 10 == 0 else 200)
        if status == 200:
            assert response["predictions"][0]["probabilities"]["Education"] == float(
                expected[index]
            )


@pytest.mark.slow
def test_response_is_independent_of_concurrent_requests():
    frame = make_dataframe()
    frame = frame.assign(flag=frame.noise > 0, code=frame.index % 3)
    model = train_on_dataframe(
        frame[["x", "kind", "flag", "code", "answer"]],
        preprocessing={"code": "onehot"},
        **SMALL_MODEL_CONFIG,
    )
    values = {
        "x": [0.5, 1.234, 2, 2**53 + 1, 10**30, True, None, "1.500", "1,5", "1,500.5", "old"],
        "kind": ["a", "A", "zz", "ZZ", " zz", 1, 0.5, True, None],
        "flag": [True, False, 0.5, 1, 0, "true", None],
        "code": [0, 1, 2.0, 0.5, True, "1", "01", None],
    }
    bodies = [
        [{"rows": [{"x": 1.0, name: value}]} for value in variants]
        for name, variants in values.items()
    ]
    pairs = [list(pair) for variants in bodies for pair in permutations(variants, 2)]
    rng = np.random.default_rng(0)

    def sample_row():
        column_names = [name for name in values if rng.random() < 0.5]
        return {"x": 1.0} | {
            name: values[name][rng.integers(len(values[name]))] for name in column_names
        }

    request_batches = [
        [{"rows": [sample_row() for _ in range(rng.integers(1, 3))]} for _ in range(40)]
        for _ in range(5)
    ]
    with start_server(str(model.path)) as server:
        for bodies in [*pairs, *request_batches]:
            assert server.send_concurrently(bodies) == [
                server("/predict", body) for body in bodies
            ], bodies


@pytest.mark.slow
def test_large_request_has_bounded_memory_and_keeps_the_server_responsive(people):
    ages = [20 + index % 50 for index in range(150_000)]
    rows = [{"age": age} for age in ages]
    with start_server(people["run"], max_body_mb=10) as server:
        expected = server("/predict", {"rows": rows[:50]})[1]["predictions"]
        idle_rss = server.process.memory_info().rss
        peak_rss = idle_rss
        max_wait_seconds = 0
        connection = server.send("/predict", {"rows": rows})
        while not select([connection.sock], [], [], 0.01)[0]:
            start_seconds = server.get_cpu_seconds()
            assert server("/health")[0] == 200
            max_wait_seconds = max(max_wait_seconds, server.get_cpu_seconds() - start_seconds)
            peak_rss = max(peak_rss, server.process.memory_info().rss)
        assert server.receive(connection) == (200, {"predictions": expected * 3000})
        assert peak_rss - idle_rss < 120 * 2**20
        assert max_wait_seconds < 0.4
        status, response = server("/predict", {"rows": [*rows[:20_000], {"age": "old"}]})
        assert status == 422
        assert response["detail"][0]["loc"] == ["body", "rows", 20_000, "age"]


def test_response_far_above_the_body_limit_returns_413():
    frame = pd.DataFrame(
        {"x": np.arange(600.0), "y": [f"class {index % 100}" for index in range(600)]}
    )
    with start_server(str(train_on_dataframe(frame, **SMALL_MODEL_CONFIG).path)) as server:
        status, response = server("/predict", {"rows": [{"x": 1}] * 9000})
    assert status == 413
    assert response["detail"].startswith("The response is larger than 10,485,700 bytes")


def test_client_disconnect_cancels_the_request_and_logs_nothing(people):
    body = {"rows": [{"age": 1}] * 800_000}
    with start_server(people["run"], max_body_mb=10) as server:
        with closing(server.connect()) as connection:
            connection.request("POST", "/predict", b'{"rows"', {"Content-Length": "100"})
        start_seconds = server.get_cpu_seconds()
        server.send("/predict", body).close()
        time.sleep(0.2)
        # Large bodies are queued, so this response implies that the cancelled request ended.
        assert server("/predict", b'{"rows": []}'.ljust(2**21)) == (200, {"predictions": []})
        assert server.get_cpu_seconds() - start_seconds < 2


def test_images_are_accepted_as_base64_and_rejected_as_paths():
    model = annctl.train(CONFIGS_DIRECTORY / "camera_trap.yaml", overrides=["fit.epochs=1"])
    image_path = ROOT / "datasets/camera_trap/photos/fox/000.png"
    assert model.evaluate({"image": image_path.read_bytes(), "label": "fox"})["rows"] == 1
    with start_server(str(model.path)) as server:
        response = server(
            "/predict", {"rows": [{"image": base64.b64encode(image_path.read_bytes()).decode()}]}
        )[1]
        assert (
            response["predictions"][0]["prediction"]
            == model.predict({"image": str(image_path)}).prediction[0]
        )
        for name in ("image", " IMAGE "):
            assert server("/predict", {"rows": [{name: str(image_path)}]})[0] == 422
        files = sorted(image_path.parent.parent.glob("*/00[0-2].png"))
        contents = [b"no picture", *(file.read_bytes() for file in files)]
        bodies = [{"rows": [{"image": base64.b64encode(content).decode()}]} for content in contents]
        batched_responses = server.send_concurrently(bodies)
        assert [status for status, _ in batched_responses] == [422] + [200] * len(files)
        assert batched_responses == [server("/predict", body) for body in bodies]
        assert server.send_concurrently(bodies[1:]) == batched_responses[1:]
