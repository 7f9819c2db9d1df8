"""`annctl serve`."""

import gc
import logging
import socket
import threading
from contextlib import suppress

import uvicorn

from annctl.errors import UserError
from annctl.pipelines.registry import get_run_pipeline
from annctl.runs.run import Run
from annctl.serving.app import RunServer, make_app
from annctl.serving.reloading import RunFollower

log = logging.getLogger(__name__)


def serve_run(run: Run, host: str, port: int, max_body_bytes: int) -> None:
    """Serves a run over HTTP until SIGINT or SIGTERM. Port 0 selects a free port."""
    _run_server(make_app(run, max_body_bytes), host, port)


def serve_newest_run(name_or_path: str | None, host: str, port: int, max_body_bytes: int) -> None:
    """Like `serve_run`, for whichever run of `name_or_path` is the newest that passed its gates."""
    gc.freeze()  # Excludes the imported modules from the collection that follows each reload.
    app, stop_event = RunServer(max_body_bytes), threading.Event()
    follower = RunFollower(name_or_path, app)
    threading.Thread(target=follower.poll_until, args=[stop_event], daemon=True).start()
    try:
        _run_server(app, host, port)
    finally:
        stop_event.set()


def _run_server(app: RunServer, host: str, port: int) -> None:
    listener = _create_listener(host, port)
    server_config = uvicorn.Config(
        app, log_level="warning", access_log=False, lifespan="off", timeout_graceful_shutdown=10
    )
    address = f"http://{host}:{listener.getsockname()[1]}"
    route = f"/{get_run_pipeline(app.current.run).prediction_command}"
    log.info(
        f"Serving {app.current.run.path} on {address} (POST to {route}; /docs describes the API)"
    )
    # uvicorn finishes the open requests, then raises the signal again.
    with suppress(KeyboardInterrupt):
        uvicorn.Server(server_config).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        problem = f"Cannot listen on {host}:{port}: {error.strerror}."
        raise UserError(problem, "Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
