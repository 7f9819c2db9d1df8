"""The local paths that a training reads, which no output may overwrite."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from annctl.config.sources import deserialize_all_sources, get_local_path

_RUN_DEPTH = 3  # runs/NAME/STAMP


def find_input_paths(config: Mapping[str, Any]) -> list[Path]:
    """The data files, directories and globs of a serialized config, and its pretrained files."""
    sources = deserialize_all_sources(config["data"])
    models = [settings.get("encoder") for settings in config["preprocessing"].values()]
    layers = config["model"].get("layers") or []
    models += [layer["Pretrained"].get("source") for layer in layers if "Pretrained" in layer]
    # Validation makes a model's directory absolute; any other value names a Hub repository.
    directories = [
        Path(model) for model in models if isinstance(model, str) and Path(model).is_absolute()
    ]
    model_files = [path for directory in directories for path in directory.rglob("*")]
    return [*filter(None, map(get_local_path, sources)), *filter(Path.is_file, model_files)]


def find_relocated_paths(run_directory: Path, source_names: Iterable[str]) -> Iterator[Path]:
    """Where a run's data is now, if its project directory was moved or copied after training.

    Args:
        run_directory: The run's current directory.
        source_names: Its sources, relative to the training's working directory if inside it.
    """
    roots = {Path.cwd(), *run_directory.absolute().parents[:_RUN_DEPTH]}
    for path in map(Path, source_names):
        # `.` or `*.csv` would match unrelated files under any root.
        if path.parts and not path.is_absolute() and not glob.has_magic(path.parts[0]):
            yield from (root / path for root in roots if (root / path.parts[0]).exists())
