"""Looks up the user's objects in Keras' registry, without importing Keras."""

import inspect
import sys
from operator import attrgetter
from typing import Any

from annctl.config.plugins import list_plugins

_BASE_CLASS_PATHS = {
    "layer": "layers.Layer",
    "callback": "callbacks.Callback",
    "optimizer": "optimizers.Optimizer",
    "schedule": "optimizers.schedules.LearningRateSchedule",
    "loss": "losses.Loss",
    "metric": "metrics.Metric",
    "initializer": "initializers.Initializer",
    "regularizer": "regularizers.Regularizer",
    "constraint": "constraints.Constraint",
}
_CLASS_ONLY_KINDS = ("layer", "callback", "optimizer")
# These register their own classes, some of which load files.
LIBRARY_PACKAGES = ("annctl", "keras_hub")


def list_custom_objects(kind: str | None = None) -> dict[str, Any]:
    """Returns the user's classes and functions that can serve as `kind`, by `package>name`."""
    keras = sys.modules.get("keras")
    if not hasattr(keras, "saving"):  # Nothing can be registered before Keras is imported.
        return {}
    assert keras is not None
    return {
        name: custom_object
        for name, custom_object in keras.saving.get_custom_objects().items()
        if getattr(custom_object, "__module__", "").partition(".")[0] not in LIBRARY_PACKAGES
        and (kind is None or _has_kind(keras, custom_object, kind))
    }


def find_registered_names(kind: str | None, name: str) -> list[str]:
    """Returns the `package>name` of each custom object of `kind` that `name` can refer to."""
    objects = list_custom_objects(kind)
    if name in objects:
        return [name]
    return [
        registered_name
        for registered_name, custom_object in objects.items()
        if name in (remove_package(registered_name), getattr(custom_object, "__name__", None))
    ]


def get_custom_default(kind: str, name: str, parameter: str) -> Any:
    """Returns the default of a custom object's `parameter`, or None without such a parameter."""
    for registered_name in find_registered_names(kind, name):
        parameters = inspect.signature(list_custom_objects()[registered_name]).parameters
        if parameter in parameters:
            return parameters[parameter].default
    return None


def remove_package(registered_name: str) -> str:
    """Returns "name" for "package>name"."""
    return registered_name.rpartition(">")[2]


def is_custom_object(value: Any) -> bool:
    """Returns whether `value` is an instance of one of the user's registered classes."""
    return any(type(value) is custom_object for custom_object in list_custom_objects().values())


def format_registration_hint(kind: str, name: str) -> str:
    """Returns how to make the user's own `name` available as a `kind`."""
    if find_registered_names(None, name):
        base_class = _BASE_CLASS_PATHS.get(kind)
        expected = f"a subclass of keras.{base_class}" if base_class else "a function or a layer"
        return f"'{name}' is registered, but is not {expected}."
    decorator = "@keras.saving.register_keras_serializable()"
    if plugin_names := [plugin.name for plugin in list_plugins()]:
        return (
            f"For your own code, put {decorator} above '{name}' in {' or '.join(plugin_names)}, "
            "or add its file with --plugin."
        )
    return "For your own code, register it with Keras and give its file as --plugin FILE."


def _has_kind(keras: Any, custom_object: Any, kind: str) -> bool:
    if not inspect.isclass(custom_object):
        return callable(custom_object) and kind not in _CLASS_ONLY_KINDS
    base_class = attrgetter(_BASE_CLASS_PATHS["layer" if kind == "activation" else kind])(keras)
    return issubclass(custom_object, base_class)
