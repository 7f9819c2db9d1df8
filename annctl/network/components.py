"""Creates Keras objects from a config's `Name: {arguments}`, validating every name first."""

import inspect
import re
from functools import partial
from typing import Any

from annctl.config import allowlist
from annctl.config.document import KeyPath
from annctl.config.keras_names import (
    find_custom_object,
    get_argument_kind,
    is_builtin_name,
    list_argument_components,
    parse_component,
    resolve_class_name,
)
from annctl.config.layers import (
    FIRST_ARGUMENT,
    expand_layer_arguments,
    iterate_layers,
    make_layer_specs,
)
from annctl.config.schema import Config
from annctl.config.values import parse_boolean
from annctl.errors import UserError, suggest_closest_option
from annctl.network import layers
from annctl.network.backend import keras
from annctl.network.custom_components import (
    get_function_defaults,
    select_custom_defaults,
    wrap_function,
)
from annctl.network.layers.masked import MASKED_REPLACEMENTS
from annctl.network.masks import enable_mask_propagation
from annctl.network.optimizers import PackedMuon

_MODULES = {
    "layer": keras.layers,
    "callback": keras.callbacks,
    "optimizer": keras.optimizers,
    "schedule": keras.optimizers.schedules,
    "loss": keras.losses,
    "metric": keras.metrics,
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}
KERAS_ERRORS = (
    ValueError,
    TypeError,
    IndexError,
    KeyError,
    AttributeError,
    NotImplementedError,
    ImportError,
)


def make_component(kind: str, spec: Any, config: Config, key: KeyPath, **defaults: Any) -> Any:
    """Creates a Keras layer, optimizer, loss or other component.

    Args:
        kind: The component type, a key of `_MODULES`, or "activation" for a custom one.
        spec: `Name`, `{Name: arguments}` or Keras' `{class_name, config}`.
        config: The config that errors refer to.
        key: The key of `spec` in the config.
        **defaults: Arguments used if the class accepts them and `spec` does not set them.
    """
    name, arguments = parse_component(spec, config, key)
    custom_object = find_custom_object(kind, name, config, key)
    is_custom = custom_object is not None
    cls: Any = custom_object or _get_class(kind, resolve_class_name(kind, name, config, key))
    if inspect.isclass(cls):
        parameters = _get_parameter_defaults(cls)
    else:
        parameters, cls = get_function_defaults(kind, cls), partial(wrap_function, kind, cls)
    if is_custom:
        defaults = select_custom_defaults(defaults, parameters)
    is_attention = kind == "layer" and name in allowlist.ATTENTION_LAYERS
    if is_attention:
        parameters["use_causal_mask"] = False
    if kind == "layer":
        arguments = expand_layer_arguments(name, arguments)
    elif not isinstance(arguments, dict):  # Shorthand, as in {L2: 0.01}.
        arguments = {FIRST_ARGUMENT: arguments}
    if FIRST_ARGUMENT in arguments:
        arguments = _name_first_argument(cls, parameters, arguments, config, (*key, name))
    kwargs = {argument: value for argument, value in defaults.items() if argument in parameters}
    for argument, value in arguments.items():
        argument_key = (*key, name, argument)
        if argument not in parameters:
            hint = suggest_closest_option(str(argument), parameters) if parameters else "Remove it."
            raise config.make_error(argument_key, f"{name} has no such argument.", hint)
        kwargs[argument] = _convert_argument(
            argument, value, parameters[argument], config, argument_key, is_custom
        )
    if cls in MASKED_REPLACEMENTS and _creates_masks(config):
        cls = MASKED_REPLACEMENTS[cls]
    try:
        component = _make_self_attention(cls, **kwargs) if is_attention else cls(**kwargs)
    except KERAS_ERRORS as error:
        raise translate_keras_error(config, key, name, error) from error
    if isinstance(component, keras.layers.Layer):
        enable_mask_propagation(component)
    return component


def translate_keras_error(config: Config, key: KeyPath, name: str, error: Exception) -> UserError:
    """Converts an exception about the component `name` to a config error at `key`."""
    if isinstance(error, UserError):
        return config.make_error(key, error.problem, error.hint)
    message = re.sub(r"\x1b\[\d+m|Exception encountered when calling \S+", "", str(error))
    reason = message.partition("Arguments received")[0]
    return config.make_error(key, f"Keras refuses this {name}.", " ".join(reason.split()))


def _creates_masks(config: Config) -> bool:
    return any(
        layer.name == "Masking" or parse_boolean(layer.arguments.get("mask_zero"))
        for layer in iterate_layers(make_layer_specs(config.model.layers))
    )


def _name_first_argument(
    cls: Any, parameters: dict[str, Any], arguments: dict[str, Any], config: Config, key: KeyPath
) -> dict[str, Any]:
    """Returns `arguments` with the key `FIRST_ARGUMENT` replaced by that parameter's name."""
    candidates = list(parameters)  # Of a function, those after the tensors.
    if inspect.isclass(cls):
        signature = inspect.signature(cls).parameters.values()
        candidates = [item.name for item in signature if item.kind == item.POSITIONAL_OR_KEYWORD]
    if not candidates:
        problem = f"{key[-1]} has no positional argument, found {arguments[FIRST_ARGUMENT]!r}."
        raise config.make_error(key, problem, "Remove the value.")
    return {
        candidates[0] if name == FIRST_ARGUMENT else name: value
        for name, value in arguments.items()
    }


def _make_self_attention(
    cls: Any, use_causal_mask: bool = False, **kwargs: Any
) -> layers.SelfAttention:
    attention = cls(**kwargs)
    return layers.SelfAttention(
        attention,
        bool(use_causal_mask),
        name=attention.name,
        dtype=attention.dtype_policy,
        trainable=attention.trainable,
    )


def _get_class(kind: str, name: str) -> type:
    if name == "PackedMuon":
        return PackedMuon
    if name == "InputLayer":
        return keras.layers.Identity
    if name in allowlist.CUSTOM_LAYERS:
        return getattr(layers, name)
    return getattr(_MODULES[kind], name)


def _get_parameter_defaults(cls: type) -> dict[str, Any]:
    """Returns each constructor parameter's default, following `**kwargs` into base classes."""
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _self, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                defaults.setdefault(parameter.name, parameter.default)
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults


def _convert_argument(
    name: str, value: Any, default: Any, config: Config, key: KeyPath, is_custom: bool
) -> Any:
    if value is None:
        return None
    kind = get_argument_kind(name, value, is_custom)
    if kind == "activation" and isinstance(value, str) and is_builtin_name(kind, value):
        return layers.step if value == "step" else value
    if kind:
        components = [
            make_component(kind, item, config, item_key)
            for item, item_key in list_argument_components(value, key)
        ]
        return components if isinstance(value, list) else components[0]
    if isinstance(default, bool) and not isinstance(value, bool | int):
        # Keras would treat any string as true.
        if (boolean := parse_boolean(value)) is None:
            raise config.make_error(key, f"expected true or false, found {value!r}.")
        return boolean
    if isinstance(value, dict) and not is_custom:
        raise config.make_error(key, "expected a plain value, found keys and values.")
    if isinstance(default, float) and isinstance(value, str):
        raise config.make_error(key, f"expected a number, found {value!r}.")
    if type(value) is int and (isinstance(default, float) or name.endswith("learning_rate")):
        return float(value)  # Keras rejects some integers, such as Huber's delta.
    return value
