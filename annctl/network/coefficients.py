"""Coefficients of a linear model in the original units of its columns."""

import numpy as np

from annctl.network.results import InspectedLayer, LinearCoefficients
from annctl.runs.run import Run


def unscale_coefficients(run: Run, layers: list[InspectedLayer]) -> LinearCoefficients | None:
    """Undoes the input and target scaling of a single Dense layer. None for other networks."""
    inference_layers = [layer for layer in layers if layer["type"] != "Dropout"]
    is_autoencoder = any(target.head.label_format == "input" for target in run.targets)
    if [layer["type"] for layer in inference_layers] != ["Dense"] or is_autoencoder:
        return None
    [dense] = inference_layers
    weights = dense["weights"]["kernel"].astype(float)
    bias = dense["weights"].get("bias", np.zeros(weights.shape[1])).astype(float)
    for index, (column, slot) in enumerate(run.preprocessor.input_specs):
        center, scale = run.preprocessor.features_by_column[column].get_scaling(slot)
        weights[index] /= scale
        bias -= weights[index] * center
    has_identity_link = not any(
        target.head.link == "log" or target.head.quantile_levels for target in run.targets
    )
    if dense["activation"] is None and has_identity_link:
        scalings = [
            target.task.get_center_and_scale()
            for target in run.targets
            for _ in range(target.head.units)
        ]
        centers, scales = np.transpose(scalings)
        weights, bias = weights * scales, bias * scales + centers
    names = [slot.name for _, slot in run.preprocessor.input_specs]
    by_input = {
        name: np.squeeze(coefficients) for name, coefficients in zip(names, weights, strict=True)
    }
    return {"weights": by_input, "bias": np.squeeze(bias)}
