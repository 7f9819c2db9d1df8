"""Locates a pretrained model's files on disk or on the Hugging Face Hub. None is executed."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from annctl.errors import UserError, require_extra

REQUIRED_PACKAGES = ("huggingface_hub", "regex", "safetensors")
MODEL_CONFIG_FILE, MODEL_WEIGHTS_FILE = "config.json", "model.safetensors"
MODEL_CARD_FILE = "README.md"
# Every file that annctl or KerasHub reads of a model for texts or images.
_MODEL_FILE_PATTERNS = ("*.json", "*.safetensors", "*.h5", MODEL_CARD_FILE)
_DEFAULT_IMAGE_SIDE = 224
_REVISION_HINT = "Write NAME@REVISION with a branch, a tag or a commit hash, or NAME alone."


def is_local_model(source: str) -> bool:
    """Whether `source` is a directory, and not `NAME` or `NAME@REVISION` on the Hub."""
    return Path(source).is_absolute() or Path(source).is_dir()


def get_repository(source: str) -> str:
    """The `NAME` of a model on the Hub."""
    return source.removeprefix("hf://").partition("@")[0]


def get_revision(source: str) -> str:
    """Identifies a model's content: by commit hash on the Hub, or as `sha256:DIGEST` on disk."""
    require_extra("pretrained", *REQUIRED_PACKAGES)
    if not is_local_model(source):
        return _resolve_commit(source)
    paths = {path for pattern in _MODEL_FILE_PATTERNS for path in Path(source).glob(pattern)}
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, paths), key=lambda path: path.name):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def download_model_directory(source: str) -> Path:
    """The directory that holds the model's files, downloaded if necessary."""
    return Path(source) if is_local_model(source) else _download_snapshot(source)


def get_model_file(source: str, name: str) -> Path:
    """Returns the path of the file `name` of the model `source`, downloading it if necessary."""
    require_extra("pretrained", *REQUIRED_PACKAGES)
    if not is_local_model(source):
        return _download_file(source, name)
    path = Path(source, name)
    if not path.is_file():
        hint = "Give the directory that contains the model's files, in the Hugging Face layout."
        raise UserError(f"there is no {name} in {source}.", hint)
    return path


def read_model_json(source: str, name: str = MODEL_CONFIG_FILE) -> dict[str, Any]:
    """Returns the content of the JSON file `name` of the model `source`."""
    path = get_model_file(source, name)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged.", "Download it again.") from error


def read_image_side(source: str) -> int:
    """The side in pixels of a model's square input: a ViT is trained on its `image_size` alone."""
    config = read_model_json(source)
    if config.get("model_type") != "vit":
        return _DEFAULT_IMAGE_SIDE
    match config.get("image_size", _DEFAULT_IMAGE_SIDE):
        case int(side):
            return side
        case [int(height), int(width)] if height == width:
            return height
        case image_size:
            problem = f"'{source}' has image_size: {image_size}; expected a square size."
            raise UserError(problem, "Use 'auto', or another model.")


@cache
def _resolve_commit(source: str) -> str:
    """Resolved once per process, so the job key and all files belong to the same commit."""
    from huggingface_hub import hf_hub_download

    _, separator, revision = source.partition("@")
    if separator and not revision:
        raise UserError(f"'{source}' has no revision after '@'.", _REVISION_HINT)
    with _translate_hub_errors(source):
        # The cache stores a file as snapshots/COMMIT/NAME. Unlike `resolve_revision`, this call
        # has a timeout, after which it uses the cached commit.
        path = hf_hub_download(get_repository(source), MODEL_CONFIG_FILE, revision=revision or None)
    return Path(path).parent.name


@cache
def _download_file(source: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    commit = _resolve_commit(source)
    with _translate_hub_errors(source, name):
        return Path(hf_hub_download(get_repository(source), name, revision=commit))


@cache
def _download_snapshot(source: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, commit = get_repository(source), _resolve_commit(source)
    with _translate_hub_errors(source):
        patterns = list(_MODEL_FILE_PATTERNS)
        return Path(snapshot_download(repository, revision=commit, allow_patterns=patterns))


@contextmanager
def _translate_hub_errors(source: str, file_name: str = MODEL_CONFIG_FILE) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.RemoteEntryNotFoundError as error:
        hint = "Choose a model that has this file."
        raise UserError(f"'{source}' has no {file_name}.", hint) from error
    except errors.RevisionNotFoundError as error:
        problem = f"'{get_repository(source)}' has no revision '{source.partition('@')[2]}'."
        raise UserError(problem, _REVISION_HINT) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        problem = f"'{source}' is neither a directory nor an accessible Hugging Face model."
        raise UserError(problem, "Check the name. A private model needs HF_TOKEN.") from error
    except Exception as error:  # The client also propagates its HTTP library's errors.
        reason = " ".join(str(error.__cause__ or error).split())[:200]
        hint = (
            "Check the name and your connection to huggingface.co, "
            "or download the model elsewhere and give its directory."
        )
        raise UserError(f"'{source}' could not be downloaded: {reason}", hint) from error
