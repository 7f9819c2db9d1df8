"""Upgrades the content of an older run.json in memory, one format at a time."""

from annctl.runs.compat import format_1, format_2
from annctl.serialization import JsonObject

# The step at index N upgrades format N + 1 to format N + 2.
_MIGRATIONS = (format_1.migrate_record, format_2.migrate_record)


def migrate_record(record: JsonObject, format_version: int) -> JsonObject:
    """Returns `record`, which was written in `format_version`, in the current format."""
    for migrate in _MIGRATIONS[format_version - 1 :]:
        record = migrate(record)
    return record
