"""Normalization of column names for matching."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Returns a key that ignores case, and treats runs of whitespace, `-` and `_` as equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())
