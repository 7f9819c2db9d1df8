"""Translates pydantic validation errors into config errors."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from annctl.config.document import KeyLocations, KeyPath
from annctl.config.layers import LAYERS_KEY
from annctl.config.values import UnknownKeyError
from annctl.errors import UserError, quote_value, suggest_closest_option

_TYPE_MISMATCH_ERRORS = ("string_type", "list_type", "dict_type")


def translate_validation_error(error: ValidationError, locations: KeyLocations) -> UserError:
    """Returns the most specific of the errors in `error`, located at the line of its key."""
    detail = max(error.errors(), key=_rank_error)
    key, context = _get_error_key(detail, locations), detail.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, UnknownKeyError):
        hint = suggest_closest_option(str(cause.key), cause.valid_keys)
        return locations.make_error((*key, cause.key), "unknown key.", hint)
    if cause:
        return locations.make_error(key, f"{cause}.")
    if detail["type"] == "missing":
        return locations.make_error(key, "this key is required.")
    received = quote_value(detail["input"])
    if detail["type"] == "literal_error":
        options = re.findall(r"'([^']*)'", context["expected"])
        problem = f"expected {context['expected']}, found {received}."
        return locations.make_error(
            key, problem, suggest_closest_option(str(detail["input"]), options)
        )
    if detail["type"] in ("model_type", "dict_type"):
        problem = f"expected keys with values, found {received}."
        return locations.make_error(key, problem, "Write them as {key: value}.")
    expected = detail["msg"].replace("Input should be", "expected")
    return locations.make_error(key, f"{expected}, found {received}.")


def _rank_error(detail: ErrorDetails) -> tuple[int, bool]:
    """Ranks deeper errors higher, then those of the union member whose type matches the value."""
    return len(detail["loc"]), detail["type"] not in _TYPE_MISMATCH_ERRORS


def _get_error_key(detail: ErrorDetails, locations: KeyLocations) -> KeyPath:
    key = tuple(part for part in detail["loc"] if not _is_union_member_name(part))
    if not locations.by_key:
        return key
    # pydantic also indexes the single item that a shorthand wrapped in a list.
    return tuple(
        part
        for index, part in enumerate(key)
        if part != 0 or key[: index + 1] in locations.by_key or key[:2] == LAYERS_KEY
    )


def _is_union_member_name(part: str | int) -> bool:
    """Returns whether `part` of an error's `loc` is a type name, such as "literal['balanced']"."""
    return isinstance(part, str) and (part.endswith("]") or part == "constrained-str")
