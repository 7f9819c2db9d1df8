"""Assigns the initial weights that a layer's config gives."""

from typing import Any

import numpy as np

from annctl.errors import UserError, format_quoted_list


def assign_initial_weights(layer: Any, weights: Any, input_names: list[str]) -> None:
    """Assigns `weights`, a list or `{kernel: ..., bias: ...}`.

    The kernel of a first layer may be a mapping with one entry for each of `input_names`.
    """
    if weights is None:
        return
    variables = {variable.name: variable for variable in layer.weights}
    values_by_name = (
        dict(zip(variables, weights, strict=True)) if isinstance(weights, list) else weights
    )
    if not isinstance(values_by_name, dict) or values_by_name.keys() - variables.keys():
        raise UserError(f"this layer's weights are called {format_quoted_list(variables)}.")
    for name, values in values_by_name.items():
        if isinstance(values, dict):
            if values.keys() != set(input_names):
                expected_names = format_quoted_list(input_names)
                raise UserError(
                    f"weights by name need each input of the first layer: {expected_names}."
                )
            values = [values[input_name] for input_name in input_names]
        array, shape = np.array(values, np.float32), tuple(variables[name].shape)
        if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
            problem = f"'{name}' needs shape {shape}, but {array.shape} is given."
            raise UserError(problem, "Give one row per input.")
        variables[name].assign(array.reshape(shape))
