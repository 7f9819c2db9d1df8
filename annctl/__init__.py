"""Trains, evaluates and exports a neural network from a YAML config and a data file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from annctl.errors import AnnctlError, UserError

if TYPE_CHECKING:
    from annctl.api.estimators import Classifier, Regressor
    from annctl.api.model import Model, load
    from annctl.api.training import train

__all__ = ["AnnctlError", "Classifier", "Model", "Regressor", "UserError", "load", "train"]
_API_MODULES = {
    "Classifier": "annctl.api.estimators",
    "Regressor": "annctl.api.estimators",
    "Model": "annctl.api.model",
    "load": "annctl.api.model",
    "train": "annctl.api.training",
}


def __getattr__(name: str) -> Any:
    """Imports the API on first use, so that `annctl --help` does not wait for pandas."""
    if name not in _API_MODULES:
        raise AttributeError(f"module 'annctl' has no attribute '{name}'")
    return getattr(import_module(_API_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])
