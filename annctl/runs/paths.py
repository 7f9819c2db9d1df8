"""The paths that a training job reads and writes."""

from collections.abc import Iterable
from pathlib import Path

from annctl.config.plugins import list_plugin_paths
from annctl.config.schema import Config
from annctl.errors import UserError
from annctl.files import is_same_file, validate_local_path
from annctl.runs import run
from annctl.runs.input_paths import find_input_paths
from annctl.runs.notice import NOTICE_FILE

_RESERVED_FILE_NAMES = (
    run.RECORD_FILE,
    run.SIGNATURE_FILE,
    run.KERAS_MODEL_FILE,
    run.LITERT_FILE,
    run.TEST_ROWS_FILE,
    run.ROW_HASHES_FILE,
    run.DRIFT_REFERENCE_FILE,
    NOTICE_FILE,
)


def list_input_paths(config: Config) -> list[Path]:
    """Returns the files, directories and globs that training with `config` reads."""
    return [*find_input_paths(config.to_dict()), *list_plugin_paths()]


def list_log_paths(config: Config) -> list[Path]:
    """Returns the files that the config's callbacks write."""
    names = (callback.get("CSVLogger", {}).get("filename") for callback in config.fit.callbacks)
    return [Path(name) for name in names if isinstance(name, str)]


def validate_no_run_file_collision(
    run_directory: Path | None, output_paths: Iterable[Path | None]
) -> None:
    """Raises `UserError` if an output path collides with a file of the run in `run_directory`."""
    if run_directory is None:
        return
    validate_local_path(run_directory)
    reserved_paths = [run_directory, *(run_directory / name for name in _RESERVED_FILE_NAMES)]
    saved_model = (run_directory / run.SAVED_MODEL_DIRECTORY).resolve()
    for output in filter(None, output_paths):
        is_reserved = any(is_same_file(output, path) for path in reserved_paths)
        if is_reserved or output.resolve().is_relative_to(saved_model):
            raise UserError(
                f"{output} is part of the run {run_directory}, and would be overwritten.",
                "Choose another name for the output.",
            )
