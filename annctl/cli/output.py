"""Sends results to stdout and log messages to stderr, and keeps library output off both."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

import typer

from annctl.errors import AnnctlError
from annctl.files import to_json
from annctl.serialization import serialize

_warnings: list[str] = []
_json_stream: TextIO | None = None  # By default, `sys.stdout`.


class _TerminalLogHandler(logging.Handler):
    """Prints log records to stderr, and collects the warnings for the "notes" of --json."""

    def emit(self, record: logging.LogRecord) -> None:
        from annctl.reports.terminal.console import print_line

        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            _warnings.append(message)
            print_line(f"Note: {message}", "yellow", stderr=True)
        else:
            print_line(message, stderr=True)


def redirect_standard_streams(verbose: bool) -> None:
    """Moves Python's streams off file descriptors 1 and 2, which native libraries write to.

    Native output is discarded, or sent to stderr if `verbose` is set.
    """
    sys.stdout = _duplicate_stream(sys.stdout)
    sys.stderr = _duplicate_stream(sys.stderr)
    if verbose:
        os.environ["ANNCTL_VERBOSE"] = "1"
    else:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        warnings.simplefilter("ignore")
        logging.getLogger().addHandler(logging.NullHandler())
    os.dup2(2, 1)
    logger = logging.getLogger("annctl")
    logger.addHandler(_TerminalLogHandler())
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False


def reserve_stdout_for_json() -> None:
    """Sends all but the JSON document to stderr, including what a plugin prints."""
    global _json_stream
    _json_stream, sys.stdout = sys.stdout, sys.stderr


def print_result[ResultT](
    result: ResultT, as_json: bool, print_text: Callable[[ResultT], None]
) -> None:
    """Prints `result` as JSON or with `print_text`, and exits with 1 if its "passed" is false."""
    document = serialize(result)
    if as_json:
        if "by_step" in document:  # Everywhere but in this JSON, a metric is one number.
            document["metrics"]["by_step"] = document["by_step"]
        print(to_json(document | {"notes": _warnings}), file=_json_stream)
    else:
        print_text(result)
    if document.get("passed") is False:
        raise typer.Exit(1)


def print_error(error: AnnctlError, as_json: bool) -> None:
    """Prints an error to stderr and, if `as_json` is set, also as JSON to stdout."""
    from annctl.reports.terminal.console import print_line

    with suppress(OSError):
        print_line(f"Error: {error}", "red", stderr=True)
        if as_json:
            print(to_json({"error": str(error), "exit_code": error.exit_code}), file=_json_stream)


def _duplicate_stream(stream: TextIO) -> TextIO:
    descriptor = os.dup(stream.fileno())
    return os.fdopen(descriptor, "w", buffering=1, encoding=stream.encoding, errors="replace")
