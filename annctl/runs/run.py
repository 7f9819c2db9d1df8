"""Read access to a stored run. docs/reference/runs.md describes the directory."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from annctl.config.sources import DataFrameSource, Source, deserialize_source, get_local_path
from annctl.data.column_format import list_source_columns
from annctl.data.readers.sources import Sources, compute_data_fingerprint, read_table
from annctl.data.table import ReadOptions, Table
from annctl.errors import UserError
from annctl.features.base import Feature
from annctl.features.input_issues import InputIssueCounter
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.runs.compat.migration import migrate_record
from annctl.runs.input_paths import find_input_paths, find_relocated_paths
from annctl.runs.record import RunRecord
from annctl.runs.serialization import deserialize_record
from annctl.runs.servers import require_known_servers
from annctl.tasks.targets import Targets

FORMAT_VERSION = 3
RECORD_FILE, SIGNATURE_FILE = "run.json", "signature.json"
KERAS_MODEL_FILE, SAVED_MODEL_DIRECTORY, LITERT_FILE = "model.keras", "saved_model", "model.tflite"
TEST_ROWS_FILE, ROW_HASHES_FILE = "test.npz", "row_hashes.npz"
DRIFT_REFERENCE_FILE = "drift.json"
_REQUIRED_KEYS = ("name", "created", "gates", "passed", "files")
_DESERIALIZATION_ERRORS = (KeyError, TypeError, AttributeError, ValueError)


@dataclass(frozen=True)
class Run:
    """A run directory and its record."""

    path: Path
    record: RunRecord
    # The `ReadOptions` fields in which inference files differ from the training files.
    read_overrides: dict[str, Any] = field(default_factory=dict)
    # In-memory sources by split name. Only the process that trained the run has them.
    frames: dict[str, DataFrameSource] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads run.json. Other files are verified on first use."""
        record_data = read_run_json(path)
        try:
            return cls(path, deserialize_record(record_data))
        except _DESERIALIZATION_ERRORS as error:
            raise make_corrupt_run_error(path, f"{RECORD_FILE} is incomplete") from error

    @property
    def preprocessor(self) -> Preprocessor:
        """The fitted preprocessor."""
        return self.record.preprocessor

    @property
    def targets(self) -> Targets:
        """The fitted targets."""
        return self.record.targets

    @property
    def is_forecast(self) -> bool:
        """Whether the run forecasts time series rather than predicting for individual rows."""
        return isinstance(self.preprocessor, SeriesPreprocessor)

    @property
    def table_features(self) -> list[Feature]:
        """The features that are read from a table, and not generated like a forecast's holidays."""
        preprocessor = self.preprocessor
        if isinstance(preprocessor, SeriesPreprocessor):
            preprocessor = preprocessor.table_preprocessor
        return preprocessor.features

    @cached_property
    def training_read_options(self) -> ReadOptions:
        """The options for reading the run's training and test sources."""
        expected_columns = [
            *self.targets.columns,
            *list_source_columns(self.preprocessor.column_formats),
        ]
        options = ReadOptions.from_config(
            self.record.config["data"], expected_columns, is_inference=True
        )
        data = self.record.data
        return replace(
            options, workbook_cells=data.workbook_cells, legacy_encoding=data.legacy_encoding
        )

    @cached_property
    def read_options(self) -> ReadOptions:
        """The options for reading a file at inference."""
        return replace(self.training_read_options, **self.read_overrides)

    @property
    def input_paths(self) -> list[Path]:
        """The files, directories and globs that training read, including relocated ones."""
        source_names = chain.from_iterable(self.record.data.sources.values())
        relocated_paths = find_relocated_paths(self.path, source_names)
        return list(dict.fromkeys([*find_input_paths(self.record.config), *relocated_paths]))

    def get_sources(self, split_name: str) -> list[Source]:
        """Returns the sources of the "train", "validation" or "test" split."""
        if split_name in self.frames:
            return [self.frames[split_name]]
        return list(map(deserialize_source, self.record.config["data"][split_name]))

    def with_read_options(
        self,
        sheet: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Returns a copy that reads inference files with these options instead of training's."""
        if decimal not in (None, ".", ","):
            raise UserError(f"--decimal {decimal}: expected '.' or ','.")
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise UserError(f"--encoding {encoding}: expected a name such as cp1251.") from None
        overrides = {"sheet": sheet, "decimal": decimal, "date_format": date_format}
        overrides["encoding"] = encoding
        return replace(
            self, read_overrides={name: value for name, value in overrides.items() if value}
        )

    def create_issue_counter(self) -> InputIssueCounter:
        """Returns an empty counter of input issues for this run's features."""
        return InputIssueCounter(self.preprocessor, self.record.summaries)

    def read_evaluation_table(self) -> Table:
        """Reads the source of the evaluated rows, of which a run stores no copy."""
        fingerprints = self.record.data.fingerprints
        split_name = "test" if "test" in fingerprints else self.record.evaluation_split
        split_name = split_name if split_name in fingerprints else "train"
        try:
            return self.read_source_table(split_name)
        except UserError as error:
            problem = f"This needs the run's test rows, and {error.problem}"
            raise UserError(problem, "Give labelled rows with --data FILE.") from error

    def read_source_table(self, split_name: str) -> Table:
        """Reads the "train", "validation" or "test" table as training did.

        Raises:
            UserError: If the source changed or is unreadable. The message is a clause to embed in
                the caller's sentence.
        """
        data, sources = self.record.data, self.get_sources(split_name)
        are_local_files = all(
            isinstance(source, str) and get_local_path(source) for source in sources
        )
        problem = f"{data.sources[split_name][0]} has moved or changed."
        # If the project directory was moved, the relative display names still resolve.
        candidates: list[Sources] = (
            [sources, data.sources[split_name]] if are_local_files else [sources]
        )
        for candidate in candidates:
            try:
                require_known_servers(sources)
                if (
                    compute_data_fingerprint(candidate, data.hashed_image_bytes)
                    == data.fingerprints[split_name]
                ):
                    options = replace(self.training_read_options, layout_quirks=data.layout_quirks)
                    return read_table(candidate, options)
            except UserError as error:
                if not are_local_files:
                    problem = f"its source cannot be read. {error.problem}"
        raise UserError(problem)

    def has_file(self, name: str) -> bool:
        """Returns whether training wrote the file `name`."""
        return name in self.record.checksums

    def require_litert_graph(self) -> None:
        """Raises `UserError` if the network could not be converted for LiteRT."""
        if not self.has_file(LITERT_FILE):
            hint = f"Use {self.path / SAVED_MODEL_DIRECTORY}, or --format onnx."
            raise UserError("LiteRT cannot run this network, so it needs TensorFlow.", hint)

    def get_verified_path(self, name: str) -> Path:
        """Returns the path of the file or directory `name`, after verifying its checksums."""
        for file_name, expected_checksum in self.record.checksums.items():
            if file_name == name or file_name.startswith(f"{name}/"):
                if not (self.path / file_name).is_file():
                    raise make_corrupt_run_error(self.path, f"{file_name} is missing")
                if compute_checksum(self.path / file_name) != expected_checksum:
                    raise make_corrupt_run_error(self.path, f"{file_name} has changed")
        return self.path / name

    def load_arrays(self, name: str) -> dict[str, np.ndarray]:
        """Loads the arrays of the run's .npz file `name`."""
        path = self.get_verified_path(name)
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise make_corrupt_run_error(self.path, f"{name} does not hold plain arrays") from error


def read_run_json(path: Path) -> dict[str, Any]:
    """Reads run.json in the directory `path` and migrates it, without deserializing it."""
    try:
        record_data = json.loads((path / RECORD_FILE).read_bytes())
        version = int(record_data["format"])
    except (FileNotFoundError, NotADirectoryError) as error:
        problem = f"{path} is not a run: it has no {RECORD_FILE}."
        raise UserError(problem, "'annctl runs' lists the runs.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise make_corrupt_run_error(path, f"{RECORD_FILE} cannot be read") from error
    if version > FORMAT_VERSION:
        problem = f"{path} has run format {version}, newer than this annctl's {FORMAT_VERSION}."
        raise UserError(problem, "Upgrade annctl.")
    if missing_keys := [key for key in _REQUIRED_KEYS if key not in record_data]:
        raise make_corrupt_run_error(path, f"{RECORD_FILE} lacks '{missing_keys[0]}'")
    try:
        return migrate_record(record_data, version)
    except _DESERIALIZATION_ERRORS as error:
        raise make_corrupt_run_error(path, f"{RECORD_FILE} is incomplete") from error


def compute_checksum(path: Path) -> str:
    """Returns the file's CRC-32 in hexadecimal, which detects accidental corruption only."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def make_corrupt_run_error(path: Path, reason: str) -> UserError:
    """Returns the error for a run whose files differ from what training wrote."""
    problem = f"The run {path} is damaged: {reason}."
    return UserError(problem, "Restore it from a copy, or train again.")
