"""Gives the user's loss, metric and schedule functions the interface of Keras' classes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from annctl.config.custom_objects import is_custom_object, remove_package
from annctl.network.backend import keras, ops

# The number of positional arguments with which Keras calls a function of each kind.
_ARGUMENT_COUNTS = {"loss": 2, "metric": 2, "schedule": 1}
# Without validation rows, annctl replaces the usual default of a `monitor`.
_UNSET_DEFAULTS = (None, inspect.Parameter.empty, "val_loss")


class FunctionLoss(keras.losses.Loss):
    """A loss that `function(y_true, y_pred)` computes."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(name=name)
        self._function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """Returns the function's result."""
        return self._function(y_true, y_pred)


class FunctionMetric(keras.metrics.MeanMetricWrapper):
    """The weighted mean of `function(y_true, y_pred)`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, name=name)
        self.function = function


class FunctionSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that `function(step)` computes from the float32 number of the step."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self.name = name

    def __call__(self, step: Any) -> Any:
        """Returns the learning rate of the 0-based `step`."""
        return ops.cast(self._function(ops.cast(step, "float32")), "float32")


_WRAPPER_CLASSES = {"loss": FunctionLoss, "metric": FunctionMetric, "schedule": FunctionSchedule}


def get_function_defaults(kind: str, function: Callable[..., Any]) -> dict[str, Any]:
    """Returns the default of each parameter of `function` that a config may set.

    A saved model stores a function by its name alone, so those in layers have no such parameters.
    """
    if kind not in _ARGUMENT_COUNTS:
        return {}
    parameters = list(inspect.signature(function).parameters.values())[_ARGUMENT_COUNTS[kind] :]
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def select_custom_defaults(defaults: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns those of annctl's `defaults` that replace no default of the user's `parameters`."""
    selected = {
        name: value for name, value in defaults.items() if parameters.get(name) in _UNSET_DEFAULTS
    }
    return selected | ({"name": remove_package(selected["name"])} if "name" in selected else {})


def wrap_function(kind: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Returns what Keras takes as a `kind`, for the user's `function` with keyword `arguments`."""
    if kind not in _WRAPPER_CLASSES:
        return function
    # Raises `TypeError` for a missing argument, before training does.
    inspect.signature(function).bind(*[None] * _ARGUMENT_COUNTS[kind], **arguments)
    return _WRAPPER_CLASSES[kind](partial(function, **arguments), function.__name__)


def is_custom_component(component: Any) -> bool:
    """Returns whether `component` is an instance of a user's class, or wraps a user's function."""
    return type(component) in _WRAPPER_CLASSES.values() or is_custom_object(component)
