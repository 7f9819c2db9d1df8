"""`annctl schema`."""

from annctl.cli import options
from annctl.files import to_json


def schema(as_json: options.AsJson = False) -> None:
    """Print the config's JSON Schema, for editors."""
    from annctl.config.schema import build_json_schema

    print(to_json(build_json_schema(), indent=2))
