"""Value types shared by the config sections, and the shorthands that they accept."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600}


class ConfigSection(BaseModel):
    """An immutable config section, in which null is equivalent to an omitted key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in valid_keys:
                raise UnknownKeyError(key, valid_keys)
        return {key: value for key, value in values.items() if value is not None}


class UnknownKeyError(ValueError):
    """A key that is not in its section's schema."""

    def __init__(self, key: str, valid_keys: list[str]) -> None:
        super().__init__(key)
        self.key = key
        self.valid_keys = valid_keys


def make_shorthand_validator(expand: Callable[[Any], Any], input_type: Any) -> BeforeValidator:
    """Returns a validator that applies `expand` first. The JSON Schema shows `input_type`."""
    return BeforeValidator(expand, json_schema_input_type=input_type)


def ensure_list(value: Any) -> Any:
    """Returns a list or tuple unchanged, and wraps any other value in a list."""
    return value if isinstance(value, list | tuple) else [value]


def parse_boolean(value: Any) -> bool | None:
    """Parses a value such as `true`, `yes`, `off` or `0`. Returns None if it is not a boolean."""
    if isinstance(value, int):
        return bool(value)
    return _BOOLEAN_WORDS.get(str(value).lower())


def _convert_to_text(value: Any) -> Any:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | os.PathLike):
        return str(value)
    return value


def expand_component(value: Any) -> Any:
    """Expands `Name` and `Name: null` to `Name: {}`."""
    if isinstance(value, str):
        return {value: {}}
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError(
            "expected 'Name' or 'Name: {arguments}', with the arguments indented under the name"
        )
    return {name: {} if arguments is None else arguments for name, arguments in value.items()}


def _parse_duration(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"([\d.]+)\s*(s|m|min|h)", value)):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    return value


Text = Annotated[str, make_shorthand_validator(_convert_to_text, str | float | bool)]
Texts = Annotated[list[Text], make_shorthand_validator(ensure_list, list[Text] | Text)]
SplitFraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0), make_shorthand_validator(_parse_duration, float | str)]
# A Keras class or function with its arguments, such as {"Dense": {"units": 16}}.
Component = Annotated[
    dict[str, dict[str, Any]],
    make_shorthand_validator(expand_component, str | dict[str, dict[str, Any] | None]),
]
Components = Annotated[
    list[Component], make_shorthand_validator(ensure_list, list[Component] | Component)
]


def get_component_name(component: Component) -> str:
    """Returns the Keras name of a layer, loss or other component."""
    return next(iter(component))


def get_component_arguments(component: Component) -> dict[str, Any]:
    """Returns a component's arguments, without copying them."""
    return next(iter(component.values()))
