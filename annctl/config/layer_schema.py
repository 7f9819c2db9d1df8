"""JSON Schema of a config's layers, which is recursive since blocks nest."""

from typing import Any

from annctl.config import allowlist
from annctl.config.layers import BLOCK_CONFIGS, BranchConfig
from annctl.config.values import ConfigSection

Schema = dict[str, Any]

SEARCH_RANGE = {"type": "object", "anyOf": [{"required": ["range"]}, {"required": ["choice"]}]}
LAYER_LIST = {"$ref": "#/$defs/LayerList"}
_LAYER = {"$ref": "#/$defs/Layer"}
_LAYER_ARRAY = {"type": "array", "items": _LAYER}


def build_layer_definitions() -> dict[str, Schema]:
    """Returns the `$defs` that `LAYER_LIST` refers to. A plugin's layer may have any name."""
    branch = {"anyOf": [_describe_section(BranchConfig, layers=LAYER_LIST), _LAYER_ARRAY]}
    nested: dict[str, Schema] = {
        "layers": LAYER_LIST,
        "merge": _LAYER,
        "branches": {"type": "array", "items": branch},
    }
    arguments: Schema = {name: {} for name in sorted(allowlist.LAYERS)}
    for name, section in BLOCK_CONFIGS.items():
        forms = [_describe_section(section, **nested), nested.get(allowlist.FIRST_ARGUMENTS[name])]
        arguments[name] = {"anyOf": list(filter(None, forms))}
    mapping = {"type": "object", "minProperties": 1, "maxProperties": 1, "properties": arguments}
    name_only = {"type": "string", "examples": list(arguments)}
    return {
        "Layer": {"anyOf": [name_only, mapping, SEARCH_RANGE]},
        "LayerList": {"anyOf": [_LAYER_ARRAY, _LAYER, {"type": "null"}]},
    }


def _describe_section(section: type[ConfigSection], **nested: Schema) -> Schema:
    """Returns the schema of a block's arguments, with the schemas in `nested` by argument name."""
    schema = section.model_json_schema()
    schema.pop("$defs", None)
    schema["properties"] = {
        name: {"anyOf": [nested.get(name, accepted), SEARCH_RANGE]}
        for name, accepted in schema["properties"].items()
    }
    return schema
