"""A simulated terminal in a fresh clone, which captures the output of each command."""

import io
import logging
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from helpers import BIN_DIRECTORY, ROOT
from servers import find_free_port

from annctl.cli import main, output

_DOCUMENTED_PORT = "8000"
_SHELL_TIMEOUT_SECONDS = 600  # An example may wait in a loop for a server.
_SHELL_OPERATORS = {"|", ">", "&&"}


def make_environment() -> dict[str, str]:
    """Returns the environment variables with annctl's directory on PATH."""
    return os.environ | {
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "localhost",
    }


class Terminal(ExitStack):
    """Runs commands in the working directory, and stops its servers on exit."""

    def __init__(self) -> None:
        super().__init__()
        shutil.copytree(ROOT / "configs", "configs")
        Path("datasets").symlink_to(ROOT / "datasets")
        self.exit_code = 0
        self._port = str(find_free_port())
        self._variables: dict[str, object] = {}
        # On a loaded machine a baseline could time out, which removes its column from the output.
        self.enter_context(patch("annctl.evaluation.baselines.runner._MIN_TIMEOUT_SECONDS", 600))

    def run_command(self, line: str) -> str:
        """Runs a command. annctl runs in this process, so that TensorFlow starts only once."""
        if line == "echo $?":
            code, self.exit_code = self.exit_code, 0
            return str(code)
        arguments = shlex.split(line, comments=True)
        if arguments[-1] == "&":
            return self._start_server(arguments[:-1])
        # A plugin would stay registered in this process.
        if arguments[0] != "annctl" or "--plugin" in arguments or _SHELL_OPERATORS & set(arguments):
            return self._run_in_shell(line.replace(f":{_DOCUMENTED_PORT}", f":{self._port}"))
        captured = io.BytesIO()
        stream = io.TextIOWrapper(captured, "utf-8", write_through=True)
        with redirect_stdout(stream), redirect_stderr(stream), _enable_terminal_logging():
            self.exit_code = main._run_command(arguments[1:], verbose=False)
        return captured.getvalue().decode()

    def run_python(self, code: str) -> str:
        """Runs `code` in a namespace shared with earlier blocks, and returns its stdout."""
        stream = io.StringIO()
        with redirect_stdout(stream):
            exec(code, self._variables)
        return stream.getvalue()

    def _run_in_shell(self, line: str) -> str:
        with self._start_process(["bash", "-c", line]) as process:
            try:
                captured = process.communicate(timeout=_SHELL_TIMEOUT_SECONDS)[0]
            finally:
                process.kill()
        self.exit_code = process.returncode
        return captured

    def _start_server(self, arguments: list[str]) -> str:
        """Starts a server on a free port, and returns its output up to the address line."""
        server = self.enter_context(self._start_process([*arguments, "--port", self._port]))
        self.callback(server.terminate)
        captured = ""
        while self._port not in captured and (line := server.stdout.readline()):
            captured += line
        return captured.replace(f":{self._port}", f":{_DOCUMENTED_PORT}")

    def _start_process(self, arguments: list[str]) -> subprocess.Popen[str]:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(arguments, env=make_environment(), encoding="utf-8", **streams)


@contextmanager
def _enable_terminal_logging() -> Iterator[None]:
    logger = logging.getLogger("annctl")
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        with (
            patch.multiple(logger, handlers=[output._TerminalLogHandler()], propagate=False),
            patch.object(output, "_warnings", []),
        ):
            yield
    finally:
        logger.setLevel(level)
