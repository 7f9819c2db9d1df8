"""Converts dataclasses to and from JSON data, under explicitly declared keys.

A field's name is never its key, so fields, classes and modules can be renamed without changing
what is stored or printed. `runs/stored_keys.py` declares the keys of a run.
"""

from annotationlib import ForwardRef
from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple, Union, cast, get_args, get_origin

JsonObject = dict[str, Any]
_Deserializer = Callable[[Any], Any]
LayoutStep = Callable[[JsonObject], JsonObject]


class _Codec(NamedTuple):
    """Replaces the field-by-field conversion of one class."""

    serializer: Callable[[Any], Any]
    deserializer: _Deserializer


_DECLARED_KEYS: dict[type, dict[str, str]] = {}
_SUBCLASS_SELECTORS: dict[type, Callable[[JsonObject], type]] = {}
_CODECS: dict[type, _Codec] = {}
_LAYOUTS: dict[type, tuple[LayoutStep, ...]] = {}


def declare_keys(cls: type, /, **keys: str) -> None:
    """Declares the JSON key of each field that a dataclass adds to its base classes.

    Args:
        cls: The dataclass. Inherited fields are declared on the class that defines them.
        **keys: The JSON key of each field, by field name.
    """
    _DECLARED_KEYS[cls] = keys


def declare_layout(cls: type, /, *steps: LayoutStep) -> None:
    """Declares how `serialize` rearranges the JSON object of a dataclass and of its subclasses.

    Args:
        cls: The dataclass.
        *steps: Applied in order to the object that has one key for each field. `deserialize`
            does not invert them, but an omitted key gives the field's default.
    """
    _LAYOUTS[cls] = steps


def inline_key(key: str) -> LayoutStep:
    """Returns a layout step that replaces `key`, in its position, with its own object's keys."""

    def inline(data: JsonObject) -> JsonObject:
        result: JsonObject = {}
        for name, value in data.items():
            result |= value if name == key else {name: value}
        return result

    return inline


def omit_null_keys(*keys: str) -> LayoutStep:
    """Returns a layout step that removes those of `keys` whose value is None."""
    return lambda data: {
        key: value for key, value in data.items() if value is not None or key not in keys
    }


def declare_subclass_selector(
    base_class: type, select_subclass: Callable[[JsonObject], type]
) -> None:
    """Declares how to choose the class of a JSON object whose annotation is `base_class`."""
    _SUBCLASS_SELECTORS[base_class] = select_subclass


def declare_codec[T](
    cls: type[T], serializer: Callable[[T], Any], deserializer: Callable[[Any], T]
) -> None:
    """Declares the conversions of a class whose JSON form is not one key for each field."""
    _CODECS[cls] = _Codec(serializer, deserializer)


@cache
def get_keys(cls: type) -> dict[str, str]:
    """Returns the JSON key of each field of a dataclass, by field name and in field order.

    Raises:
        LookupError: If a field has no key, a key has no field, or two fields share a key.
    """
    keys: dict[str, str] = {}
    for base_class in reversed(cls.__mro__):
        keys |= _DECLARED_KEYS.get(base_class, {})
    field_names = [field.name for field in fields(cls)]
    if mismatched_names := sorted(keys.keys() ^ set(field_names)):
        raise LookupError(
            f"declare_keys({cls.__name__}, ...) must name exactly the fields of the class. "
            f"Missing or unknown: {mismatched_names}"
        )
    if len(set(keys.values())) < len(keys):
        raise LookupError(f"The keys of {cls.__name__} must be distinct. Received: {keys}")
    return {name: keys[name] for name in field_names}


@cache
def _get_layout(cls: type) -> list[LayoutStep]:
    return [step for base_class in reversed(cls.__mro__) for step in _LAYOUTS.get(base_class, ())]


def serialize(value: Any) -> Any:
    """Recursively converts dataclasses to dicts, enums to their values and tuples to lists.

    Other values, including NumPy's and NaN, are left for `files.to_json`.
    """
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int | float | None):
        return value
    if codec := _CODECS.get(type(value)):
        return codec.serializer(value)
    if is_dataclass(value):
        keys = get_keys(value.__class__)
        data = {key: serialize(getattr(value, name)) for name, key in keys.items()}
        for step in _get_layout(value.__class__):
            data = step(data)
        return data
    if isinstance(value, Mapping):
        return {serialize(key): serialize(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize(item) for item in value]
    return value


def deserialize[T](cls: type[T], data: Any) -> T:
    """Inverts `serialize`, guided by the fields' type annotations.

    An absent key gives the field's default. Values that contain no dataclass or enum are neither
    copied nor validated.

    Raises:
        KeyError: If `data` has an undeclared key.
        TypeError: If `data` lacks the key of a field that has no default.
        ValueError: If a value is not a member of its enum.
    """
    deserializer = _build_deserializer(cast(Hashable, cls))
    return deserializer(data) if deserializer else data


@cache
def _build_deserializer(annotation: Any) -> _Deserializer | None:
    """Returns the conversion from JSON data to `annotation`, or None if it is the identity."""
    if isinstance(annotation, ForwardRef):
        raise LookupError(f"A serialized type must be imported at run time. Received: {annotation}")
    if annotation in _CODECS:
        return _CODECS[annotation].deserializer
    if select_subclass := _SUBCLASS_SELECTORS.get(annotation):
        return lambda data: _build_dataclass_deserializer(select_subclass(data))(data)
    if get_origin(annotation):
        return _build_generic_deserializer(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return annotation
    return (
        _build_dataclass_deserializer(cast(type, annotation)) if is_dataclass(annotation) else None
    )


def _build_generic_deserializer(annotation: Any) -> _Deserializer | None:
    """Supports `list[T]`, `tuple[T, ...]`, `dict[K, V]`, `Mapping[K, V]` and `T | None`."""
    origin = get_origin(annotation)
    arguments = [argument for argument in get_args(annotation) if argument not in (NoneType, ...)]
    deserializers = [_build_deserializer(argument) for argument in arguments]
    if not any(deserializers):
        return tuple if origin is tuple else None
    match [deserializer or _return_unchanged for deserializer in deserializers]:
        case [convert_item] if origin in (list, tuple):
            return lambda data: origin(map(convert_item, data))
        case [convert_key, convert_item] if origin in (dict, Mapping):
            return lambda data: {convert_key(key): convert_item(item) for key, item in data.items()}
        case [convert_value] if origin is Union:
            return lambda data: None if data is None else convert_value(data)
    raise LookupError(f"Expected a list, tuple, dict or optional type. Received: {annotation}")


@cache
def _build_dataclass_deserializer(cls: type) -> _Deserializer:
    """Inspects `cls` once, since a wide run has thousands of its instances."""
    keys = get_keys(cls)
    field_names = {key: name for name, key in keys.items()}
    defaults = {
        keys[field.name]: serialize(field.default)
        for field in fields(cls)
        if field.default is not MISSING
    }
    nested_deserializers = [
        (keys[field.name], deserializer)
        for field in fields(cls)
        if (deserializer := _build_deserializer(cast(Hashable, field.type)))
    ]
    get_values = itemgetter(*field_names)
    is_positional = len(keys) > 1 and not any(field.kw_only for field in fields(cls))

    def deserialize_dataclass(data: JsonObject) -> Any:
        values = data.copy() if len(data) == len(keys) else defaults | data
        for key, deserializer in nested_deserializers:
            if key in values:
                values[key] = deserializer(values[key])
        if is_positional and len(values) == len(keys):
            return cls(*get_values(values))  # Faster than matching keyword arguments.
        return cls(**{field_names[key]: value for key, value in values.items()})

    return deserialize_dataclass


def _return_unchanged(data: Any) -> Any:
    return data
