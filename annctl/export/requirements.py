"""Lists the packages that a run needs for prediction, pinned to their installed versions."""

import platform
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, distribution

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.runs.run import Run

_PREDICTION_PACKAGES = ("ai-edge-litert", "numpy", "pandas", "pyarrow", "pydantic")
_IMAGE_PACKAGES = ("pillow", "pillow-heif")
# Exports are deployed on Linux, whichever system writes them.
_LINUX_ENVIRONMENT = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "os_name": "posix",
    "extra": "",
}


def list_pinned_requirements(run: Run, extra_packages: Iterable[str] = ()) -> list[str]:
    """Returns the sorted lines of a requirements.txt, including transitive dependencies."""
    pending = [
        *_PREDICTION_PACKAGES,
        *extra_packages,
        *(_IMAGE_PACKAGES if run.preprocessor.image_features else ()),
    ]
    if isinstance(run.preprocessor, SeriesPreprocessor) and run.preprocessor.holidays:
        pending.append("holidays")
    pins: dict[str, str] = {}
    while pending:
        name = canonicalize_name(pending.pop())
        if name in pins:
            continue
        try:
            installed = distribution(name)
        except PackageNotFoundError:  # A Linux-only package such as uvloop, on another system.
            pins[name] = name
            continue
        # uv installs releases whose Requires-Python excludes this version. pip would reject them.
        python_versions = SpecifierSet(",".join(installed.metadata.get_all("Requires-Python", [])))
        is_installable = platform.python_version() in python_versions
        pins[name] = f"{name}=={installed.version}" if is_installable else name
        for dependency in map(Requirement, installed.requires or ()):
            if dependency.marker is None or dependency.marker.evaluate(_LINUX_ENVIRONMENT):
                pending.append(dependency.name)
    return sorted(pins.values())
