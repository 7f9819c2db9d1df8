"""A stored network's weights, and its activations for one row."""

import numpy as np

from annctl.network.coefficients import unscale_coefficients
from annctl.network.loading import load_inference_model
from annctl.network.results import InspectedLayer, NetworkInspection
from annctl.network.summary import (
    describe_layers,
    get_weights_by_name,
    list_executed_layers,
    trace_activations,
)
from annctl.runs.run import Run


def inspect_network(run: Run, preprocessed_row: np.ndarray | None) -> NetworkInspection:
    """Describes each layer with its weights.

    Args:
        run: The run whose Keras model is loaded.
        preprocessed_row: One row of shape (1, *input_shape), or None.
    """
    model = load_inference_model(run)
    layers: list[InspectedLayer] = [
        {**summary, "weights": get_weights_by_name(layer), "output": None}
        for summary, layer in zip(
            describe_layers(model.network), list_executed_layers(model.network), strict=True
        )
    ]
    inputs = None
    if preprocessed_row is not None:
        network_input = model.assemble_inputs(preprocessed_row)
        inputs = {
            slot.name: float(network_input[0, index])
            for index, (_, slot) in enumerate(run.preprocessor.input_specs)
        }
        for layer, outputs in zip(
            layers, trace_activations(model.network, network_input), strict=True
        ):
            layer["output"] = outputs["output"]
            if "weighted_sum" in outputs:
                layer["weighted_sum"] = outputs["weighted_sum"]
    byte_count = sum(weights.nbytes for layer in layers for weights in layer["weights"].values())
    return NetworkInspection(inputs, byte_count, layers, unscale_coefficients(run, layers))
