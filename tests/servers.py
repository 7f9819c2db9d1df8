"""Real servers on free loopback ports, which the tests start and stop."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import BIN_DIRECTORY, ROOT

PASSWORD = "s3cr@t/w:rd"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_postgres_bin_directory():
    """Returns PostgreSQL's bin directory, from PATH, `make`'s environment or Debian."""
    directories = [ROOT / ".venv/postgres/bin", *Path("/usr/lib/postgresql").glob("*/bin")]
    initdb = shutil.which(
        "initdb", path=os.pathsep.join(map(str, [*os.get_exec_path(), *directories]))
    )
    if initdb is None:
        pytest.skip("PostgreSQL's server is not installed")
    return Path(initdb).resolve().parent


@contextmanager
def start_postgres():
    """Yields the port of a server whose user `ann` has PASSWORD."""
    bin_directory = find_postgres_bin_directory()
    port = find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb", "-U", "ann", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        server_options = f"-h 127.0.0.1 -p {port} -k {directory} -F"
        run_program("pg_ctl", "start", "--wait", "--log", "log", "--options", server_options)
        try:
            yield port
        finally:
            run_program("pg_ctl", "stop", "--mode", "immediate")


@contextmanager
def start_s3(middleware=None):
    """Yields a local S3 server's file system, with the environment pointing at it alone.

    `middleware` wraps the server's WSGI application.
    """
    with pytest.MonkeyPatch.context() as monkeypatch:
        port = find_free_port()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")

        from moto.server import DomainDispatcherApplication, create_backend_app
        from pyarrow.fs import S3FileSystem
        from werkzeug.serving import make_server

        application = DomainDispatcherApplication(create_backend_app)
        application = middleware(application) if middleware else application
        server = make_server("127.0.0.1", port, application, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield S3FileSystem(
                access_key="test",
                secret_key="test",
                region="us-east-1",
                endpoint_override=f"http://127.0.0.1:{port}",
                allow_bucket_creation=True,
            )
        finally:
            server.shutdown()


@contextmanager
def start_gcs(port, bucket):
    """Runs the GCS emulator in a subprocess, because Arrow's client holds the GIL on I/O."""
    address = ["--host", "127.0.0.1", "--port", str(port)]
    command = [BIN_DIRECTORY / "gcp-storage-emulator", "start", *address, "--in-memory"]
    with subprocess.Popen([*command, "--default-bucket", bucket]) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
