"""Parses YAML to plain data, recording the line of every key.

Scalars follow YAML 1.2 rather than PyYAML's 1.1, so `NO` and `04101` stay strings and `1e-3` is a
number.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from annctl import limits
from annctl.errors import UserError

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]*)(?<!_)")
_FLOAT = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_KEYWORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")}
_UNTAGGED = "untagged"


class ConfigError(UserError):
    """An error at one key of a config.

    Attributes:
        location: Where the key was written: a file and line, `--set`, or the config's origin.
        key: The path of the key.
        detail: The problem, without the location and the key.
    """

    location: str
    key: KeyPath
    detail: str


@dataclass
class KeyLocations:
    """The source location of each key of a config.

    Attributes:
        origin: The config's file name, which is the location of keys that it does not contain.
        by_key: `FILE:LINE` or a command-line flag, by key path.
    """

    origin: str = "config"
    by_key: dict[KeyPath, str] = field(default_factory=dict)

    def make_error(self, key: KeyPath, problem: str, hint: str = "") -> ConfigError:
        """Returns an error for `key`, located at its longest prefix that has a location."""
        prefixes = (key[:end] for end in range(len(key), 0, -1))
        locations = (self.by_key[prefix] for prefix in prefixes if prefix in self.by_key)
        location = next(locations, self.origin)
        prefix = f"{location}: {format_key(key)}" if key else location
        error = ConfigError(f"{prefix}: {problem}", hint)
        error.location, error.key, error.detail = location, key, problem
        return error


def format_key(key: KeyPath) -> str:
    """Formats a key path for messages, such as `model.layers[0]`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return "".join(parts).removeprefix(".")


def read_document(path: Path) -> tuple[Any, KeyLocations]:
    """Returns the content of a config file and the locations of its keys."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_CONFIG_BYTES + 1)
    except OSError as error:
        hint = "Give a YAML config; 'annctl init' writes one."
        raise UserError(f"{path}: {error.strerror}.", hint) from error
    if len(content) > limits.MAX_CONFIG_BYTES:
        raise UserError(
            f"{path}: a config may hold at most 1 MB.",
            "If this is your data, run 'annctl init' on it.",
        )
    return parse_document(content, str(path))


def parse_document(content: bytes | str, origin: str) -> tuple[Any, KeyLocations]:
    """Returns the parsed YAML `content` and its key locations. `origin` names it in errors."""
    locations = KeyLocations(origin)
    try:
        root = yaml.compose(content, _Composer)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{origin}:{line}: {error.problem}.", _get_syntax_hint(error)) from error
    except yaml.YAMLError as error:
        problem = f"{origin}: this is not UTF-8 text."
        raise UserError(problem, "Save the config as UTF-8.") from error
    if root is None:
        return None, locations
    return _NodeConverter(locations).convert(root, ()), locations


def _get_syntax_hint(error: yaml.MarkedYAMLError) -> str:
    if "\\t" in str(error.problem):
        return "Indent with spaces, not tabs."
    if "'`'" in str(error.problem):
        return "Remove the ``` lines that were copied with the config."
    if "'%'" in str(error.problem):
        return "Put quotes around a value that starts with %, as in date_format: '%d/%m/%Y'."
    if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        return (
            "It holds no-break spaces, as text copied from a web page may. "
            "Replace them with plain ones."
        )
    return "Check indents, colons and quotes."


class _Composer(yaml.BaseLoader):
    """YAML loader that only builds nodes, so that no tag can construct an object."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _UNTAGGED
        return super().resolve(kind, value, implicit)

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > limits.MAX_CONFIG_DEPTH:
            problem = f"nested more than {limits.MAX_CONFIG_DEPTH} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        super().fetch_more_tokens()


@dataclass
class _NodeConverter:
    """Converts YAML nodes to plain values, recording locations and limiting alias expansion."""

    locations: KeyLocations
    value_count: int = 0

    def convert(self, node: yaml.Node, key: KeyPath) -> Any:
        self.value_count += 1
        self.locations.by_key.setdefault(key, self._format_location(node))
        if self.value_count > limits.MAX_CONFIG_VALUES or len(key) > limits.MAX_CONFIG_DEPTH:
            raise self.locations.make_error(
                key[:1],
                f"its aliases expand past {limits.MAX_CONFIG_VALUES:,} values "
                f"or {limits.MAX_CONFIG_DEPTH} levels.",
                "Use fewer aliases inside aliases.",
            )
        if node.tag == _UNTAGGED:
            return parse_scalar(node.value)
        if node.tag not in _PLAIN_TAGS:
            hint = "A config holds plain values, never code."
            raise self.locations.make_error(key, f"the tag {node.tag} is refused.", hint)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key)
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, key: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise self.locations.make_error(
                    key, "a key must be plain text.", "Put it in quotes."
                )
            first_location = self.locations.by_key.get((*key, name))
            self.locations.by_key[(*key, name)] = self._format_location(name_node)
            if name in mapping:
                problem = f"this key is repeated (first at {first_location})."
                raise self.locations.make_error((*key, name), problem, "Keep one of them.")
            mapping[name] = self.convert(value_node, (*key, name))
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self.locations.make_error((*key, "<<"), "only a mapping can be merged.")
            mapping = defaults | mapping
        return mapping

    def _format_location(self, node: yaml.Node) -> str:
        return f"{self.locations.origin}:{node.start_mark.line + 1}"


def parse_scalar(text: str) -> Any:
    """Parses an unquoted scalar as a boolean, None or a number, or else returns `text`."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if len(text) < 40 and "__" not in text and _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def is_plain_string(text: str) -> bool:
    """Returns whether unquoted `text` parses as a string, not a number, boolean or null."""
    return isinstance(parse_scalar(text), str)
