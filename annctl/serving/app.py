"""The ASGI application, which routes each request to one run and names it in the response."""

import datetime
import os
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from fastapi import FastAPI
from starlette.types import Message, Receive, Scope, Send

from annctl.runs.run import Run
from annctl.serving.monitoring import InputMonitor, ServerMonitor
from annctl.serving.routes import build_run_app

_RUN_HEADER = b"x-annctl-run"


@dataclass
class ServedRun:
    """A loaded run.

    Attributes:
        label: The run's percent-encoded name in the response header and in the metrics.
        routes: The paths that `app` serves.
        request_count: Number of requests in progress.
    """

    run: Run
    label: str
    app: FastAPI
    routes: frozenset[str]
    request_count: int = 0


class RunServer:
    """Serves the run given to `activate_run`. A request stays with the run that it arrived at.

    Args:
        max_body_bytes: Larger request bodies get status 413.
    """

    current: ServedRun

    def __init__(self, max_body_bytes: int) -> None:
        self.monitor = ServerMonitor()
        self._max_body_bytes = max_body_bytes
        self._first_creation_times: dict[Path, float] = {}
        self._replaced_runs: list[ServedRun] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handles one request, and records its status and latency."""
        served_run = self.current
        if scope["type"] != "http":
            return await served_run.app(scope, receive, send)
        start_time, status = time.perf_counter(), 500
        # Unknown paths share a label, so that clients cannot create new time series.
        route = scope["path"] if scope["path"] in served_run.routes else "other"

        async def send_with_run_header(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (_RUN_HEADER, served_run.label.encode())]
            await send(message)

        served_run.request_count += 1
        try:
            # The router stores itself in the scope, which an idle connection keeps alive.
            return await served_run.app(dict(scope), receive, send_with_run_header)
        finally:
            served_run.request_count -= 1
            self.monitor.record_request(route, status, time.perf_counter() - start_time)

    def load_run(self, run: Run) -> ServedRun:
        """Loads and warms up `run`, without serving it yet."""
        label = quote(os.fsencode(run.path))
        # `train --out` replaces a run in place, so its path alone may name an earlier run.
        created_at = run.record.created_at
        if self._first_creation_times.get(run.path, created_at) != created_at:
            label += f"@{datetime.datetime.fromtimestamp(created_at, datetime.UTC):%Y%m%d-%H%M%S}"
        input_monitor = InputMonitor(run, label)
        app = build_run_app(run, self._max_body_bytes, self.monitor, input_monitor)
        routes = frozenset(getattr(route, "path", "") for route in app.routes)
        return ServedRun(run, label, app, routes)

    def activate_run(self, served_run: ServedRun) -> None:
        """Routes all later requests to `served_run`. Safe to call from another thread."""
        self._first_creation_times.setdefault(served_run.run.path, served_run.run.record.created_at)
        if hasattr(self, "current"):
            self._replaced_runs.append(self.current)
            self.monitor.record_reload()
        self.current = served_run

    def release_idle_runs(self) -> bool:
        """Drops the replaced runs with no request in progress. Returns whether there were any."""
        previous_count = len(self._replaced_runs)
        self._replaced_runs = [run for run in self._replaced_runs if run.request_count]
        return len(self._replaced_runs) < previous_count


def make_app(run: Run, max_body_bytes: int) -> RunServer:
    """Returns an application that serves `run`. Bodies above `max_body_bytes` get status 413."""
    server = RunServer(max_body_bytes)
    server.activate_run(server.load_run(run))
    return server
