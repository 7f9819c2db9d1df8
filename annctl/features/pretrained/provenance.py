"""Where a run's pretrained weights come from, and under which licence."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from annctl.errors import UserError
from annctl.features.model_files import (
    MODEL_CARD_FILE,
    get_model_file,
    get_repository,
    is_local_model,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PretrainedModel:
    """The provenance of one model, as run.json stores it."""

    source: str  # `NAME`, `NAME@REVISION` or a directory
    revision: str  # a commit hash, or `sha256:DIGEST` of a directory's files
    url: str | None  # None for a directory
    license: str | None  # None where the model card states none
    license_url: str | None = None

    @classmethod
    def from_source(cls, source: str, revision: str) -> Self:
        """Reads the licence from the model card, and warns if there is none."""
        url = None
        if not is_local_model(source):
            url = f"https://huggingface.co/{get_repository(source)}/tree/{revision}"
        metadata = _read_card_metadata(source)
        # `license_name` accompanies `license: other`, and `license` may be a list.
        names = metadata.get("license_name") or metadata.get("license") or []
        license = ", ".join(map(str, names)) if isinstance(names, list) else str(names)
        if not license:
            log.warning(
                f"The licence of '{source}' is recorded as unknown: "
                f"no 'license' key could be read from the YAML header of its {MODEL_CARD_FILE}."
            )
        link = metadata.get("license_link")
        return cls(source, revision, url, license or None, str(link) if link else None)


def _read_card_metadata(source: str) -> dict[str, Any]:
    # Imported lazily: an exported service loads this module without either package.
    import yaml
    from huggingface_hub import metadata_load

    try:
        return metadata_load(get_model_file(source, MODEL_CARD_FILE)) or {}
    except (UserError, ValueError, yaml.YAMLError) as error:
        log.debug(f"The model card of '{source}' cannot be read: {error}")
        return {}
