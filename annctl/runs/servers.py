"""The allowlist of database servers from which this user has trained.

A run stores its source URL. An untrusted run could name an attacker's server, which would receive a
password from the environment. A run therefore reconnects only to an allowlisted server.
"""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path

from annctl.config.sources import SQLITE_PREFIX, QuerySource, Source
from annctl.errors import UserError

log = logging.getLogger(__name__)


def register_servers(sources: Iterable[Source]) -> None:
    """Adds the database servers among a newly trained run's `sources` to the allowlist."""
    for marker_path in _get_marker_paths(sources).values():
        try:
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()
        except OSError as error:
            log.warning(f"{marker_path.parent}: {error.strerror}, so the run will not query again.")


def require_known_servers(sources: Iterable[Source]) -> None:
    """Raises `UserError` if a source is on a server that is not in the allowlist."""
    for url, marker_path in _get_marker_paths(sources).items():
        if not marker_path.exists():
            raise UserError(f"A run connects only to a server that you trained from, not {url}.")


def _get_marker_paths(sources: Iterable[Source]) -> dict[str, Path]:
    """Returns the path of the empty marker file of each server URL. URLs contain no password."""
    urls = (str(source) for source in sources if isinstance(source, QuerySource))
    return {
        url: Path.home() / ".cache/annctl/servers" / hashlib.sha256(url.encode()).hexdigest()
        for url in urls
        if not url.startswith(SQLITE_PREFIX)
    }
