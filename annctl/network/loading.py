"""Loads a run's Keras model, rejecting layers that could execute code or read files."""

import json
import logging
import zipfile
from collections.abc import Iterator
from typing import Any

from annctl.config import allowlist
from annctl.config.custom_objects import LIBRARY_PACKAGES, list_custom_objects, remove_package
from annctl.config.plugins import compute_plugin_digests
from annctl.errors import UserError, format_quoted_list
from annctl.network.backend import keras, use_cpu
from annctl.network.inference_model import InferenceModel
from annctl.runs.run import KERAS_MODEL_FILE, Run, make_corrupt_run_error

_MAX_HINT_LENGTH = 500
log = logging.getLogger(__name__)


def load_inference_model(run: Run) -> InferenceModel:
    """Loads the run's network, wrapped with its input assembly and link functions."""
    import annctl.network.layers  # noqa: F401 (registers them)

    path = run.get_verified_path(KERAS_MODEL_FILE)
    custom_names: list[str] = []
    try:
        with zipfile.ZipFile(path) as archive:
            model_config = json.loads(archive.read("config.json"))
        class_names = {str(node.get("class_name")) for node in _iterate_objects(model_config)}
        if forbidden := class_names & {*allowlist.FORBIDDEN_REASONS, "__lambda__"}:
            raise ValueError(f"it holds a {min(forbidden)} layer, and runs never execute code")
        custom_names = sorted(set(_iterate_custom_names(model_config)))
        _require_plugins(run, custom_names)
        with use_cpu():
            network = keras.saving.load_model(path, compile=False, safe_mode=True)
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        if custom_names:
            problem = f"{path} does not load with this code of {_format_names(custom_names)}."
            hint = str(error).rpartition("Exception encountered: ")[2]
            raise UserError(problem, " ".join(hint.split())[:_MAX_HINT_LENGTH]) from error
        raise make_corrupt_run_error(
            run.path, f"{KERAS_MODEL_FILE} is refused ({error})"
        ) from error
    return InferenceModel(network, run.preprocessor, run.targets)


def _require_plugins(run: Run, custom_names: list[str]) -> None:
    """Raises unless `custom_names` are registered, and warns of plugins edited since training."""
    recorded_digests = run.record.plugin_digests
    if missing_names := [name for name in custom_names if name not in list_custom_objects()]:
        problem = f"This needs the code of {_format_names(missing_names)}, which no run contains."
        hint = "Give its file as --plugin FILE; in Python, import it first."
        if recorded_digests:
            hint += f" The run was trained with {format_quoted_list(recorded_digests)}."
        raise UserError(problem, hint)
    digests = compute_plugin_digests().values()
    changed_files = [name for name, digest in recorded_digests.items() if digest not in digests]
    if custom_names and digests and changed_files:
        log.warning(f"The run was trained with another version of {', '.join(changed_files)}.")


def _format_names(registered_names: list[str]) -> str:
    return format_quoted_list(map(remove_package, registered_names))


def _iterate_custom_names(model_config: Any) -> Iterator[str]:
    """Yields the `package>name` of each of the user's classes and functions."""
    for node in _iterate_objects(model_config):
        name = node.get("config" if node.get("class_name") == "function" else "registered_name")
        if isinstance(name, str) and ">" in name and name.partition(">")[0] not in LIBRARY_PACKAGES:
            yield name


def _iterate_objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        yield from _iterate_objects(list(node.values()))
    elif isinstance(node, list):
        for item in node:
            yield from _iterate_objects(item)
