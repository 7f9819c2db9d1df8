"""An in-memory run, which can be pickled and needs no directory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from annctl.runs.run import RECORD_FILE, Run


@dataclass(frozen=True)
class InMemoryRun:
    """The content of a run's files, by relative path."""

    files: dict[str, bytes] = field(repr=False)

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Reads the files of `run`, verifying their checksums."""
        files = {name: run.get_verified_path(name).read_bytes() for name in run.record.checksums}
        return cls(files | {RECORD_FILE: (run.path / RECORD_FILE).read_bytes()})

    def is_stored_in(self, directory: Path) -> bool:
        """Returns whether `directory` contains this run's run.json."""
        record_path = directory / RECORD_FILE
        return record_path.is_file() and record_path.read_bytes() == self.files[RECORD_FILE]

    def write_to_directory(self, directory: Path) -> Run:
        """Writes the files into the empty `directory` and opens it."""
        for name, content in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return Run.open(directory)

    @contextmanager
    def open_temporarily(self) -> Iterator[Run]:
        """Yields the run from a temporary directory, which is deleted on exit."""
        with tempfile.TemporaryDirectory(prefix="annctl-") as directory:
            yield self.write_to_directory(Path(directory))
