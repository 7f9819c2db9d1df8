"""pyproject.toml declares every third-party package that annctl imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

DEVELOPMENT_EXTRAS = ("dev", "browser")


def find_imported_modules():
    for path in (ROOT / "annctl").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    runtime_extras = [extras[name] for name in extras.keys() - DEVELOPMENT_EXTRAS]
    requirements = chain(project["dependencies"], *runtime_extras)
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    packages = {module.partition(".")[0] for module in find_imported_modules()}
    distributions = packages_distributions()
    undeclared = {
        package
        for package in packages - sys.stdlib_module_names - {"annctl"}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }
    assert not undeclared
