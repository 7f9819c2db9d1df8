"""Imports the user's code, and tracks its source files for hashes, tracebacks and Ray workers.

Only `--plugin` and `ANNCTL_PLUGINS` name a plugin. A config or a run never does.
"""

import hashlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from annctl.errors import UserError

_PACKAGE_DIRECTORY_NAMES = ("site-packages", "dist-packages")


class PluginError(UserError):
    """An exception in a plugin's code. `hint` holds its traceback."""


@dataclass(frozen=True)
class Plugin:
    """An imported file or module.

    Attributes:
        location: The file or module, as `--plugin` takes it.
        name: The file's name or the module's.
        root_directory: The entry of `sys.path` that contains it.
        sources: The content of its file, and of those that it imported from `root_directory`,
            by relative POSIX path.
    """

    location: str
    name: str
    root_directory: Path
    sources: dict[str, bytes]


_loaded_plugins: dict[str, Plugin] = {}  # By module name.


def import_plugin(location: str) -> ModuleType:
    """Imports a `.py` file, or a module that is installed or in the working directory.

    Raises:
        UserError: If `location` does not exist.
        PluginError: If its code raises an exception.
    """
    is_file = location.endswith(".py")
    path = Path(location).expanduser().resolve()
    if is_file and not path.is_file():
        raise UserError(f"--plugin {location}: there is no such file.")
    if not is_file and not all(part.isidentifier() for part in location.split(".")):
        raise UserError(f"--plugin {location}: expected a .py file or the name of a module.")
    # Appended, so that a user's file never replaces a library.
    if (directory := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    importlib.invalidate_caches()
    previous_modules = set(sys.modules)
    with _translate_import_error(location), _disable_bytecode_cache():
        module = _import_file(path) if is_file else importlib.import_module(location)
    if module.__name__ not in _loaded_plugins:
        new_modules = [sys.modules[name] for name in sys.modules.keys() - previous_modules]
        root_directory, sources = _read_sources(location, module, new_modules)
        name = path.name if is_file else location
        _loaded_plugins[module.__name__] = Plugin(location, name, root_directory, sources)
    return module


def list_plugins() -> list[Plugin]:
    """Returns the plugins of this process, in the order of their import."""
    return list(_loaded_plugins.values())


def list_plugin_paths() -> list[Path]:
    """Returns the absolute path of each source file of this process's plugins."""
    return [plugin.root_directory / name for plugin in list_plugins() for name in plugin.sources]


def compute_plugin_digests() -> dict[str, str]:
    """Returns the SHA-256 of each source file as it was imported, by relative path."""
    digests: dict[str, str] = {}
    for plugin in list_plugins():
        for name, source in plugin.sources.items():
            # Plugins in different directories can have the same file name.
            key = str(plugin.root_directory / name) if name in digests else name
            digests[key] = hashlib.sha256(source).hexdigest()
    return dict(sorted(digests.items()))


def find_plugin_error(error: BaseException) -> PluginError | None:
    """Returns an error with the user's traceback if `error` or a cause passed through a plugin."""
    paths = set(map(str, list_plugin_paths()))
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, PluginError):
            return cause
        if frames := [frame for frame in _list_frames(cause) if frame.filename in paths]:
            problem = f"{Path(frames[-1].filename).name} raised {type(cause).__name__}."
            return PluginError(problem, _format_traceback(cause, frames))
        cause = cause.__cause__ or cause.__context__
    return None


def _import_file(path: Path) -> ModuleType:
    """Imports `path` under its stem, unless another module has that name."""
    name = path.stem
    existing = importlib.util.find_spec(name) if name.isidentifier() else None
    if not existing or Path(existing.origin or "") != path:
        name = f"annctl_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _disable_bytecode_cache() -> Iterator[None]:
    """Python would reuse bytecode after an edit that keeps the file's size and mtime second."""
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous


@contextmanager
def _translate_import_error(location: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in _list_frames(error)
            if frame.filename not in (__file__, contextmanager.__code__.co_filename)
            and "importlib" not in frame.filename
        ]
        if isinstance(error, ModuleNotFoundError) and not frames:
            hint = "Give a module that is installed or in the working directory, or a .py file."
            raise UserError(f"--plugin {location}: there is no such module.", hint) from error
        problem = f"--plugin {location}: importing it raised {type(error).__name__}."
        if frames and frames[-1].filename.endswith("object_registration.py"):
            problem += " A callback in a plugin needs no decorator."
        raise PluginError(problem, _format_traceback(error, frames)) from error


def _read_sources(
    name: str, module: ModuleType, new_modules: Iterable[ModuleType]
) -> tuple[Path, dict[str, bytes]]:
    """Returns the `root_directory` and `sources` of a `Plugin`."""
    if (location := _locate_module(module)) is None:
        raise UserError(f"--plugin {name}: expected a module with a file, found a directory.")
    root_directory, package = location[0], module.__name__.partition(".")[0]
    is_installed = root_directory.name in _PACKAGE_DIRECTORY_NAMES
    sources = {}
    for candidate in (module, *new_modules):
        location = _locate_module(candidate)
        if not location or location[0] != root_directory:
            continue
        if not is_installed or candidate.__name__.partition(".")[0] == package:
            sources[location[1]] = (root_directory / location[1]).read_bytes()
    return root_directory, dict(sorted(sources.items()))


def _locate_module(module: ModuleType) -> tuple[Path, str] | None:
    """Returns the `sys.path` entry of a module's file and its path from there, if it has a file."""
    spec = getattr(module, "__spec__", None)
    if not spec or not spec.has_location or not Path(spec.origin).is_file():
        return None
    path = Path(spec.origin).absolute()
    depth = spec.name.count(".") + (spec.submodule_search_locations is not None)
    root_directory = path.parents[min(depth, len(path.parents) - 1)]
    return root_directory, path.relative_to(root_directory).as_posix()


def _list_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return list(traceback.TracebackException.from_exception(error).stack)


def _format_traceback(error: BaseException, frames: list[traceback.FrameSummary]) -> str:
    """Formats `error` as Python would with only `frames`, indented as a hint."""
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    heading = "Traceback (most recent call last):\n" if frames else ""
    return (heading + "".join(lines)).strip().replace("\n", "\n  ")
