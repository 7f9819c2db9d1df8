"""Lets the user's registered objects take precedence over built-in ones of the same name.

Such a name is replaced by its `package>name`, so that no rule for the built-in applies to it.
"""

from typing import Any

from annctl.config.custom_objects import find_registered_names, list_custom_objects
from annctl.config.keras_names import get_argument_kind, is_builtin_name

_KINDS_BY_SECTION = {
    "model": {"layers": "layer"},
    "compile": {"optimizer": "optimizer", "loss": "loss", "metrics": "metric"},
    "fit": {"callbacks": "callback"},
}
_BLOCK_ARGUMENTS = ("layers", "branches", "merge")


def qualify_shadowing_names(content: dict[str, Any]) -> dict[str, Any]:
    """Returns an unvalidated config with each name that is both custom and built in qualified."""
    if not list_custom_objects():
        return content
    sections = {
        section: {
            key: _qualify_component(kinds[key], value) if key in kinds else value
            for key, value in content[section].items()
        }
        for section, kinds in _KINDS_BY_SECTION.items()
        if isinstance(content.get(section), dict)
    }
    return content | sections


def _qualify_component(kind: str, spec: Any) -> Any:
    if isinstance(spec, list | tuple):
        return [_qualify_component(kind, item) for item in spec]
    if isinstance(spec, str):
        names = find_registered_names(kind, spec) if is_builtin_name(kind, spec) else []
        return names[-1] if names else spec
    if not isinstance(spec, dict):
        return spec
    if "layers" in spec or "columns" in spec:  # A branch of `Parallel`.
        return _qualify_arguments(spec)
    return {
        _qualify_component(kind, name): _qualify_component("activation", arguments)
        if name == "Activation" and isinstance(arguments, str)
        else _qualify_arguments(arguments)
        for name, arguments in spec.items()
    }


def _qualify_arguments(arguments: Any) -> Any:
    if isinstance(arguments, list):  # As in `Residual: [...]`.
        return _qualify_component("layer", arguments)
    if not isinstance(arguments, dict):
        return arguments
    qualified = {}
    for name, value in arguments.items():
        kind = "layer" if name in _BLOCK_ARGUMENTS else get_argument_kind(str(name), value)
        qualified[name] = _qualify_component(kind, value) if kind else value
    return qualified
