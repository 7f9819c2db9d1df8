"""Parses `--set KEY=VALUE` and applies it to an unvalidated config."""

import re
from collections.abc import Callable
from typing import Any

from annctl.config.document import KeyPath, parse_document, parse_scalar
from annctl.config.layers import LAYERS_KEY, expand_branch, expand_layer_arguments
from annctl.config.schema import COLUMN_OPTIONS, expand_column_preprocessing, expand_early_stopping
from annctl.config.values import ensure_list, parse_boolean
from annctl.errors import UserError

ErrorFactory = Callable[[str], UserError]

# Matches a list, a mapping or a quoted string. Any other value is one scalar, whatever its
# punctuation.
_YAML_SYNTAX = re.compile(r"""\s*([\[{"']|- |[\w.-]+:(\s|$))""")
_OTHER_MODEL_KIND: dict[KeyPath, str] = {("model", "auto"): "layers", ("model", "layers"): "auto"}
_RANGE_KEYS = {"value", "range", "choice", "log"}
_COMPONENTS = (("compile", "optimizer"), ("compile", "loss"))
_COMPONENT_LISTS = (("model", "layers"), ("compile", "metrics"), ("fit", "callbacks"))


def parse_override(override: str) -> tuple[KeyPath, Any]:
    """Returns the key path and the parsed value of `KEY=VALUE`."""
    name, equals, text = override.partition("=")
    parts = re.findall(r'"([^"]+)"|([^.\[\]]+)', name)
    if not equals or not parts:
        hint = "For example: --set fit.epochs=20"
        raise UserError(f"--set {override}: expected KEY=VALUE.", hint)
    key = tuple(literal or part for literal, part in parts)
    if key[0] in ("model", "compile", "fit") and "class_weight" not in key:
        key = tuple(int(part) if part.isdecimal() else part for part in key)
    if _YAML_SYNTAX.match(text):
        return key, parse_document(text, f"--set {name}")[0]
    return key, parse_scalar(text.strip() or text)  # A space or a tab may be data.separator.


def apply_override(
    content: dict[str, Any], key: KeyPath, value: Any, make_error: ErrorFactory
) -> dict[str, Any]:
    """Returns a copy of `content` with `value` at `key`, preserving every other setting.

    A shorthand sets only one key of its mapping, whether it is `value` or an ancestor of `key`.
    """
    for depth in range(1, len(key)):
        parent = key[:depth]
        if (current := _get_value(content, parent)) is not None:
            content = set_nested_value(
                content, parent, _expand_shorthand(parent, current, key[depth]), make_error
            )
    content = set_nested_value(
        content, key, _merge_shorthand(key, _get_value(content, key), value), make_error
    )
    if value is not None and (other_kind := _OTHER_MODEL_KIND.get(key[:2])):
        content["model"].pop(other_kind, None)
    return content


def set_nested_value(container: Any, key: KeyPath, value: Any, make_error: ErrorFactory) -> Any:
    """Returns a copy of `container` with `value` at `key`."""
    if not key:
        return value
    head, rest = key[0], key[1:]
    if isinstance(container, list):
        if not isinstance(head, int) or head >= len(container):
            raise make_error(f"expected an index from 0 to {len(container) - 1}, found '{head}'.")
        items = list(container)
        items[head] = set_nested_value(items[head], rest, value, make_error)
        return items
    mapping = container if isinstance(container, dict) else {}
    return mapping | {head: set_nested_value(mapping.get(head), rest, value, make_error)}


def is_search_range(value: Any) -> bool:
    """Returns whether `value` is a search range, such as `{value: 16, range: [8, 64]}`."""
    if not isinstance(value, dict):
        return False
    return ("range" in value or "choice" in value) and value.keys() <= _RANGE_KEYS


def _get_value(container: Any, key: KeyPath) -> Any:
    for part in key:
        if isinstance(container, list):
            container = dict(enumerate(container))
        container = container.get(part) if isinstance(container, dict) else None
    return container


def _expand_shorthand(key: KeyPath, value: Any, child: str | int) -> Any:
    """Returns the long form of the `value` at `key`, in which `child` can be set."""
    if key == ("fit", "early_stopping"):
        return expand_early_stopping(value)
    if key[0] == "preprocessing" and len(key) == 2:
        return expand_column_preprocessing(value)
    is_layer_list = key[:2] == LAYERS_KEY and key[-1] == "layers"
    if (key in _COMPONENT_LISTS or is_layer_list) and isinstance(child, int):
        return ensure_list(value)
    if _is_layer_name(key) and isinstance(child, str):
        return expand_layer_arguments(str(key[-1]), value)
    if key[:2] == LAYERS_KEY and key[-2] == "branches" and isinstance(child, str):
        return expand_branch(value)
    return value


def _is_layer_name(key: KeyPath) -> bool:
    """Returns whether `key` ends in a layer's class name, as `model.layers[0].Dense` does."""
    return key[:2] == LAYERS_KEY and str(key[-1])[:1].isupper()


def _merge_shorthand(key: KeyPath, current: Any, value: Any) -> Any:
    """Returns `value`, plus the settings of the mapping `current` that a shorthand omits."""
    if (
        not isinstance(current, dict)
        or is_search_range(current)
        or not isinstance(value, str | int | float)
    ):
        return value
    if _is_layer_name(key):
        return current | expand_layer_arguments(str(key[-1]), value)
    if key == ("model",) and value == "auto":
        return {name: setting for name, setting in current.items() if name != "layers"}
    if key == ("fit", "early_stopping"):
        expanded = expand_early_stopping(value)
        return current | expanded if isinstance(expanded, dict) else value
    if key[0] == "preprocessing" and len(key) == 2:
        options = COLUMN_OPTIONS.get(str(value), set())
        return expand_column_preprocessing(value) | {
            name: current[name] for name in current if name in options
        }
    if key == ("gates", "beats_baseline") and parse_boolean(str(value)):
        return current
    is_component = key in _COMPONENTS or key[:-1] in _COMPONENT_LISTS or key[:2] == LAYERS_KEY
    if is_component and value in current:
        return current
    return value
