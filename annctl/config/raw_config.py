"""Unvalidated config, to which command-line overrides and search ranges apply."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from pydantic import ValidationError

from annctl.config.checks import check_config
from annctl.config.document import KeyLocations, KeyPath, read_document
from annctl.config.name_shadowing import qualify_shadowing_names
from annctl.config.overrides import (
    apply_override,
    is_search_range,
    parse_override,
    set_nested_value,
)
from annctl.config.schema import Config
from annctl.config.sources import (
    SPLIT_NAMES,
    DataFrameSource,
    QuerySource,
    Source,
    get_object_url,
    serialize_source,
)
from annctl.config.validation_errors import translate_validation_error
from annctl.config.values import ensure_list
from annctl.errors import UserError

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
_CALLBACK_PATH_ARGUMENTS = {("CSVLogger", "filename"), ("TensorBoard", "log_dir")}
_DATA_SOURCE_KEYS = tuple(("data", split) for split in SPLIT_NAMES)
_SEARCHABLE_SECTIONS = ("model", "compile", "fit")


@dataclass
class RawConfig:
    """A config's values as written, with their source locations."""

    content: dict[str, Any]
    locations: KeyLocations
    base_directory: Path  # Base directory of relative paths.

    @classmethod
    def read(cls, source: ConfigSource, overrides: Sequence[str] = ()) -> Self:
        """Reads a file or a mapping, and applies each `KEY=VALUE` of `overrides`."""
        if isinstance(source, Mapping):
            raw_config = cls(copy.deepcopy(dict(source)), KeyLocations(), Path())
        else:
            raw_config = cls._from_file(Path(source))
        for override in overrides:
            raw_config.set_value(*parse_override(override), "--set")
        return raw_config

    @classmethod
    def _from_file(cls, path: Path) -> Self:
        content, locations = read_document(path)
        if not isinstance(content, dict):
            hint = (
                "The smallest is 'data: {train: FILE, target: COLUMN}'; 'annctl init' writes one."
            )
            raise locations.make_error((), "this is not a config.", hint)
        name = path.stem.lstrip(".")[:80] or "model"
        return cls({"name": name} | content, locations, path.parent)

    def set_value(self, key: KeyPath, value: Any, origin: str) -> None:
        """Sets `key` to `value`. Errors about it will name `origin` as the location."""
        other_locations = {
            other_key: location
            for other_key, location in self.locations.by_key.items()
            if other_key[: len(key)] != key
        }
        self.locations.by_key = other_locations | {key: origin}
        if key in _DATA_SOURCE_KEYS and value is not None:
            value = list(map(_make_source_absolute, ensure_list(value)))
        self.content = apply_override(
            self.content, key, value, partial(self.locations.make_error, key)
        )

    def find_search_ranges(self) -> dict[KeyPath, dict[str, Any]]:
        """Returns the values written as `{value: 16, range: [8, 64]}` or `{choice: [a, b]}`."""
        return dict(_find_ranges(self.content, ()))

    def validate(self) -> Config:
        """Returns the validated config, with absolute paths and each range at its initial value."""
        content = qualify_shadowing_names(self._collapse_ranges())
        try:
            config = Config.model_validate(self._map_paths(content, self.resolve_path))
        except ValidationError as error:
            raise translate_validation_error(error, self.locations) from None
        config._locations = self.locations
        config = config.replace_values(
            data={
                split: list(map(self._resolve_source, sources))
                for split, sources in config.data.sources_by_split.items()
            }
        )
        check_config(config)
        return config

    def relocate_content(self, path: Path) -> dict[str, Any]:
        """Returns the content for a config at `path`, with paths relative to its directory."""
        data, make_relative = self.validate().data, partial(_make_relative, path.resolve().parent)
        relocated = {}
        for split, sources in data.sources_by_split.items():
            relative = [
                serialize_source(_map_source_path(source, make_relative)) for source in sources
            ]
            if relative:
                relocated[split] = relative if len(relative) > 1 else relative[0]
        content = self._map_paths(
            self.content, lambda local_path: make_relative(self.resolve_path(local_path))
        )
        return content | {"data": content["data"] | relocated}

    def resolve_path(self, path: str) -> str:
        """Returns a path from the config as an absolute path."""
        expanded = Path(path.replace("\\", "/")).expanduser()
        return os.path.normpath(self.base_directory.resolve() / expanded)

    def _resolve_source(self, source: Source) -> Source:
        return _map_source_path(source, self.resolve_path)

    def _collapse_ranges(self) -> dict[str, Any]:
        content = self.content
        for key, search in self.find_search_ranges().items():
            options = search.get("range", search.get("choice"))
            if not isinstance(options, list) or not options:
                hint = "Write range: [low, high] or choice: [a, b]."
                raise self.locations.make_error(key, "expected a list.", hint)
            content = set_nested_value(content, key, search.get("value", options[0]), UserError)
        return content

    def _map_paths(self, content: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
        """Returns a copy of `content` with `convert` applied to each local path outside `data`."""
        for key, value in _find_strings(content, ()):
            match key:
                case ("fit", "callbacks", *_, name, argument):
                    is_path = (name, argument) in _CALLBACK_PATH_ARGUMENTS
                case ("preprocessing", _, "encoder") | ("model", *_, "Pretrained", "source"):
                    # A model name is a path if that directory exists, and otherwise a Hub
                    # repository.
                    is_path = value not in ("", "auto") and Path(self.resolve_path(value)).is_dir()
                case _:
                    is_path = False
            if is_path:
                content = set_nested_value(content, key, convert(value), UserError)
        return content


def load_config(source: ConfigSource, overrides: Sequence[str] = ()) -> Config:
    """Reads a file or a mapping, applies `overrides` and returns the validated config."""
    return RawConfig.read(source, overrides).validate()


def _map_source_path(source: Source, convert: Callable[[str], str]) -> Source:
    """Returns `source` with `convert` applied to its local path, if it has one."""
    if isinstance(source, DataFrameSource):
        return source
    if isinstance(source, QuerySource):
        return source.replace_file(convert(str(source.file))) if source.file else source
    return get_object_url(source) or convert(str(source))


def _make_relative(directory: Path, path: str) -> str:
    return Path(os.path.relpath(path, directory)).as_posix()


def _make_source_absolute(source: Any) -> Any:
    """Makes a path absolute against the working directory, without resolving symbolic links."""
    if not isinstance(source, dict):
        return _map_source_path(source, os.path.abspath)
    if not isinstance(source.get("database"), str):
        return source
    query = _map_source_path(QuerySource(source["database"], ""), os.path.abspath)
    return source | {"database": cast(QuerySource, query).database}


def _find_strings(value: Any, key: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str | os.PathLike):
        yield key, os.fspath(value)
    elif isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_strings(item, (*key, name))


def _find_ranges(value: Any, key: KeyPath) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    if key and key[0] in _SEARCHABLE_SECTIONS and is_search_range(value):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _find_ranges(item, (*key, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_ranges(item, (*key, index))
