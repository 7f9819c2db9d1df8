"""Runs a generator function in a single-threaded subprocess, for work that needs no TensorFlow.

The worker reads its pickled argument from stdin. To stdout it writes `_READY` once its imports
have succeeded, and then each pickled result. After an exception, the last line of stderr names it.
"""

import logging
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from annctl.errors import AnnctlError

_READY = b"R"
_POLL_SECONDS = 0.01
_MAX_CAUSE_LENGTH = 500
log = logging.getLogger(__name__)


class WorkerError(AnnctlError):
    """A worker process raised an exception or was killed."""


@dataclass(frozen=True)
class WorkerProcess:
    """A running worker. Its streams are temporary files, so it never blocks on a full pipe."""

    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def wait_until_ready(self) -> None:
        """Blocks until the worker has imported its function.

        Raises:
            WorkerError: The import failed.
        """
        while not os.fstat(self.stdout.fileno()).st_size:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_POLL_SECONDS)
                if not os.fstat(self.stdout.fileno()).st_size:
                    raise WorkerError(self._describe_failure())

    def wait_until_finished(self, timeout: float | None = None) -> None:
        """Blocks until the worker has exited.

        Raises:
            WorkerError: Its exit status is not 0.
            subprocess.TimeoutExpired: It is still running after `timeout` seconds.
        """
        if self.process.wait(timeout):
            raise WorkerError(self._describe_failure())

    def read_results(self) -> list[Any]:
        """Stops the worker, and returns the results that it has written completely."""
        self.stop()
        self.stdout.seek(len(_READY))
        results = []
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                results.append(pickle.load(self.stdout))
        return results

    def stop(self) -> None:
        """Kills the worker unless it has exited."""
        self.process.kill()
        self.process.wait()

    def _describe_failure(self) -> str:
        self.stderr.seek(0)
        output = self.stderr.read().decode(errors="replace").strip()
        log.debug(f"stderr of the worker process:\n{output}")
        last_line = output.rpartition("\n")[2].strip()[:_MAX_CAUSE_LENGTH]
        if (status := self.process.returncode) >= 0:
            return last_line or f"the worker process exited with status {status}"
        cause = f"the worker process received signal {-status} ({signal.strsignal(-status)})"
        return f"{cause} after: {last_line}" if last_line else cause


@contextmanager
def start_worker(function_name: str, argument: Any) -> Iterator[WorkerProcess]:
    """Starts a worker, and stops it when the block exits.

    Args:
        function_name: `module:function` of a generator function with one parameter.
        argument: Its argument. It and the yielded results must be picklable.
    """
    with ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        pickle.dump(argument, stdin, pickle.HIGHEST_PROTOCOL)
        del argument
        stdin.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, function_name],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        worker = WorkerProcess(process, stdout, stderr)
        stack.callback(worker.stop)
        yield worker


def _run_worker(function_name: str) -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results:
        # What a library prints, from C too, must not corrupt the results.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            function = pkgutil.resolve_name(function_name)
            results.write(_READY)
            results.flush()
            for result in function(pickle.load(sys.stdin.buffer)):
                pickle.dump(result, results, pickle.HIGHEST_PROTOCOL)
                results.flush()
        except Exception as error:
            sys.stdout.flush()
            traceback.print_exc()
            sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))


if __name__ == "__main__":
    _run_worker(sys.argv[1])
