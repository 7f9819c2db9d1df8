"""`annctl serve --reload`: which run is served, and what clients see during a swap."""

import json
import re
import shutil
import subprocess
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import unquote

import pytest
from fastapi.testclient import TestClient
from helpers import ANNCTL_EXECUTABLE, ROOT, read_run_json

from annctl.errors import UserError
from annctl.runs.run import Run
from annctl.serving.app import RunServer, make_app
from annctl.serving.reloading import RunFollower

STORED_RUNS = ROOT / "tests/runs"
# Two runs with the same columns and target, and different predictions.
OLD_RUN, NEW_RUN = "format_2/regression", "format_3/regression"
BODY = {"rows": [{"x": 0.5, "size": 20, "day": "2023-01-01"}]}


def store_run(path, created, source=OLD_RUN, **record_overrides):
    """Copies a stored run to `path` atomically, with the given keys of run.json."""
    staging_directory = Path(".staging")
    shutil.copytree(STORED_RUNS / source, staging_directory)
    record = read_run_json(staging_directory) | {"created": created, "name": "price"}
    (staging_directory / "run.json").write_text(json.dumps(record | record_overrides))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    staging_directory.rename(path)


def update_link(path, target):
    Path(".link").symlink_to(target)
    Path(".link").replace(path)


class FollowingClient(TestClient):
    """A client of an in-process server, which polls only when told to."""

    def __init__(self, name_or_path):
        super().__init__(RunServer(1 << 20))
        self.follower = RunFollower(name_or_path, self.app)

    def poll_served_run(self, body=BODY):
        self.follower.poll()
        response = self.post("/predict", json=body)
        assert response.status_code == 200, response.text
        return response.headers["X-Annctl-Run"]


@pytest.mark.parametrize("name_or_path", ["price", "runs/price", None])
def test_newest_passing_run_is_served_and_its_removal_rolls_back(name_or_path, caplog):
    store_run("runs/price/a", 1)
    client = FollowingClient(name_or_path)
    store_run("runs/price/b", 2)
    store_run("runs/price/c", 3, passed=False)
    store_run("runs/other/d", 4, name="other")
    assert client.poll_served_run() == "runs/price/b"
    shutil.rmtree("runs/price/b")
    assert client.poll_served_run() == "runs/price/a"
    assert caplog.text.count("runs/price/c failed its gates") == 1
    shutil.rmtree("runs")
    assert client.poll_served_run() == "runs/price/a"


def test_link_is_followed_in_both_directions_but_not_to_a_failed_or_missing_run():
    store_run("a", 1)
    store_run("b", 2)
    store_run("failed", 3, passed=False)
    update_link("current", "b")
    client = FollowingClient("current")
    for target, expected in [("a", "a"), ("failed", "a"), ("missing", "a"), ("b", "b")]:
        update_link("current", target)
        assert client.poll_served_run() == expected
    metrics = client.get("/metrics").text
    assert 'annctl_run_info{name="price",run="b",' in metrics
    assert "annctl_reloads_total 2.0" in metrics
    assert "annctl_reload_errors_total 2.0" in metrics
    assert 'annctl_requests_total{route="/predict",status="200"} 4.0' in metrics
    with pytest.raises(UserError, match="failed failed its gates"):
        FollowingClient("failed")


@pytest.mark.parametrize("file_name", ["run.json", "model.tflite", "saved_model/saved_model.pb"])
def test_partial_run_is_served_only_once_it_is_complete(file_name, caplog):
    store_run("models/a", 1)
    client = FollowingClient("models")
    store_run("models/b", 2)
    path = Path("models/b", file_name)
    content = path.read_bytes()
    path.write_bytes(content[:100])
    assert client.poll_served_run() == "models/a"
    assert "models/b is damaged" in caplog.text
    assert FollowingClient("models").poll_served_run() == "models/a"
    path.write_bytes(content)
    assert client.poll_served_run() == "models/b"


def test_run_replaced_in_place_gets_another_label_and_damage_is_no_rollback():
    store_run("models/older", 0)
    store_run("models/a", 1)
    client = FollowingClient("models")
    shutil.rmtree("models/a")
    store_run("models/a", 61, NEW_RUN)
    assert client.poll_served_run() == "models/a@19700101-000101"
    Path("models/a/run.json").write_text("{")
    assert client.poll_served_run() == "models/a@19700101-000101"


def test_run_replaced_while_it_loads_is_not_served(monkeypatch):
    store_run("model", 1)
    client = FollowingClient("model")
    shutil.rmtree("model")
    store_run("model", 2)
    load_run = client.app.load_run

    def load_and_replace(run):
        served_run = load_run(run)
        shutil.rmtree("model")
        store_run("model", 3)
        return served_run

    with monkeypatch.context() as patch:
        patch.setattr(client.app, "load_run", load_and_replace)
        assert client.poll_served_run() == "model"
    assert client.poll_served_run() == "model@19700101-000003"


def test_requests_for_the_previous_columns_stay_valid(caplog):
    store_run("models/a", 1, "format_3/binary")
    client = FollowingClient("models")
    store_run("models/b", 2, "format_2/binary")  # It has no column 'sent'.
    body = {"rows": [{"x": 1, "sent": "2023-01-01T14:30:00-05:00"}]}
    assert client.poll_served_run(body) == "models/b"
    assert "It ignores 'sent'" in caplog.text
    assert "sent" not in client.get("/metadata").json()["columns"]
    assert client.post("/predict", json={"rows": [{"x": 1, "typo": 1}]}).status_code == 422
    store_run("models/c", 3, "format_2/binary")
    assert client.poll_served_run(body) == "models/c"
    store_run("models/d", 4, "format_3/binary")
    assert client.poll_served_run(body) == "models/d"
    assert "It also reads 'sent'" in caplog.text


@pytest.mark.parametrize("source", ["binary", "forecast", "several"])
def test_run_with_another_task_needs_a_restart(source, caplog):
    store_run("models/a", 1)
    client = FollowingClient("models")
    store_run("models/b", 2, f"format_3/{source}")
    assert client.poll_served_run() == "models/a"
    assert re.search("needs a restart.* not regression of 'price'", caplog.text)


def test_replaced_run_is_garbage_collected():
    store_run("models/a", 1)
    client = FollowingClient("models")
    client.get("/openapi.json")
    client.post("/explain", json=BODY)
    run_reference = weakref.ref(client.app.current.run)
    store_run("models/b", 2)
    assert client.poll_served_run() == "models/b"
    assert run_reference() is None


def test_every_response_has_an_ascii_header_for_any_run_name():
    path = 'März 予測\r\nSet-Cookie: "100%"'
    store_run(path, 1)
    client = TestClient(make_app(Run.open(Path(path)), 1000), follow_redirects=False)
    responses = [client.get(route) for route in ("/", "/health", "/docs", "/metrics", "/absent")]
    responses += [client.post("/predict", content=body) for body in (b"{", b" " * 2000)]
    assert [response.status_code for response in responses] == [307, 200, 200, 200, 404, 422, 413]
    (label,) = {response.headers["X-Annctl-Run"] for response in responses}
    assert re.fullmatch(r"[\w%-]+", label, re.ASCII)
    assert unquote(label) == path


@contextmanager
def start_reloading_server(name_or_path):
    command = [ANNCTL_EXECUTABLE, "serve", "--reload", "--run", name_or_path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.terminate()
        assert process.wait(60) == 0


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_no_request_fails_or_mixes_runs_while_two_servers_swap_under_load():
    expected_predictions = {}
    for label, source in {"a": OLD_RUN, "b": NEW_RUN}.items():
        store_run(label, 1, source)
        response = TestClient(make_app(Run.open(Path(label)), 1000)).post("/predict", json=BODY)
        expected_predictions[label] = response.json()["predictions"][0]["prediction"]
    assert expected_predictions["a"] != pytest.approx(expected_predictions["b"], rel=1e-3)
    update_link("current", "a")
    stop_event, latest_labels, response_counts = threading.Event(), {}, Counter()

    def send_requests(port, row_count):
        body = json.dumps({"rows": BODY["rows"] * row_count})
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            while not stop_event.is_set():
                connection.request("POST", "/predict", body)
                response = connection.getresponse()
                assert response.status == 200
                label = latest_labels[port, row_count] = response.headers["X-Annctl-Run"]
                predictions = {row["prediction"] for row in json.load(response)["predictions"]}
                expected = [expected_predictions[label]] * len(predictions)
                assert list(predictions) == pytest.approx(expected, rel=1e-5)
                response_counts[label] += 1

    with ExitStack() as stack:
        ports = [stack.enter_context(start_reloading_server("current")) for _ in range(2)]
        pool = stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(stop_event.set)
        # Requests that are batched, predicted in a thread, and predicted in chunks.
        clients = [(port, row_count) for port in ports for row_count in (1, 2, 100, 9000)]
        futures = [pool.submit(send_requests, *client) for client in clients]
        for target in "abab":
            update_link("current", target)
            wait_until(
                lambda target=target: (
                    any(future.done() for future in futures)
                    or latest_labels == dict.fromkeys(clients, target)
                )
            )
        stop_event.set()
        for future in futures:
            future.result()
    assert min(response_counts["a"], response_counts["b"]) >= 2 * len(clients)
