"""Result types of `annctl inspect`. This module does not import TensorFlow."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from annctl.runs.record import LayerSummary
from annctl.serialization import declare_keys, declare_layout, omit_null_keys


class InspectedLayer(LayerSummary):
    """A layer with its weights and, if a row was given, its activations."""

    weights: dict[str, np.ndarray]
    output: np.ndarray | None
    weighted_sum: NotRequired[np.ndarray]  # The pre-activation values.


class LinearCoefficients(TypedDict):
    """A linear model's coefficients by input, in the units of the columns."""

    weights: dict[str, np.ndarray]
    bias: np.ndarray


@dataclass(frozen=True)
class NetworkInspection:
    """A stored network.

    Attributes:
        inputs: The network's input values by name, if a row was given.
        byte_count: Size of the weights.
        layers: Each layer, in the order of execution.
        linear: The coefficients, if the network is a single Dense layer.
    """

    inputs: dict[str, float] | None
    byte_count: int
    layers: list[InspectedLayer]
    linear: LinearCoefficients | None


declare_keys(
    NetworkInspection, inputs="inputs", byte_count="bytes", layers="layers", linear="linear"
)
declare_layout(NetworkInspection, omit_null_keys("inputs"))
