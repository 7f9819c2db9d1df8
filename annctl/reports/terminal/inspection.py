"""Prints a network's layers, weights and activations."""

import datetime
from typing import Any

import numpy as np

from annctl.network.results import InspectedLayer
from annctl.reports import tables
from annctl.reports.formatting import escape_to_single_line, format_number
from annctl.reports.layer_tree import build_layers_table
from annctl.reports.results import AncestorSummary, InspectionResult
from annctl.reports.terminal.console import print_line, print_table
from annctl.serialization import JsonObject

_MAX_LISTED_VALUES = 64


def print_inspection(result: InspectionResult) -> None:
    """Prints each layer's weights and, if a row was given, its activations."""
    network = result.network
    if result.lineage:
        print_line("Warm-started from these runs, oldest first", "bold")
        print_table(
            ["run", "created", "rows"],
            list(map(_format_ancestor, result.lineage)),
            left_aligned_count=2,
        )
    print_table(*build_layers_table(network.layers), left_aligned_count=3)
    print_line(f"The weights take {_format_byte_count(network.byte_count)}.\n")
    for layer in network.layers:
        _print_layer(layer)
    if coefficients := network.linear:
        print_line("\nCoefficients in the columns' original units", "bold")
        rows = [*coefficients["weights"].items(), ("(bias)", coefficients["bias"])]
        print_table(["input", "weight"], [[name, _format_array(values)] for name, values in rows])
    if network.inputs is not None:
        _print_inputs_and_prediction(network.inputs, result.prediction)


def _format_ancestor(ancestor: AncestorSummary) -> list[str]:
    created = datetime.datetime.fromtimestamp(ancestor["created"], datetime.UTC).astimezone()
    return [ancestor["run"], f"{created:%Y-%m-%d %H:%M}", f"{ancestor['rows']:,}"]


def _print_layer(layer: InspectedLayer) -> None:
    arrays = dict(layer["weights"])
    if "weighted_sum" in layer:
        arrays["weighted sum"] = layer["weighted_sum"]
    if layer["output"] is not None:
        arrays["output"] = layer["output"]
    if arrays:
        print_line(layer["name"], "bold")
    for name, values in arrays.items():
        label = f"  {name}: "
        print_line(label + _format_array(values).replace("\n", "\n" + " " * len(label)))


def _print_inputs_and_prediction(input_values: dict[str, float], prediction: JsonObject) -> None:
    inputs = [f"{name} = {value:.4g}" for name, value in input_values.items()]
    print_line(f"\nInputs: {', '.join(inputs[:_MAX_LISTED_VALUES]) or 'an image'}")
    for column, target_prediction in prediction.get("targets", {None: prediction}).items():
        label = f"Prediction of {column}" if column else "Prediction"
        print_line(
            escape_to_single_line(
                f"{label}: "
                f"{format_number(tables.format_prediction(target_prediction['prediction']))}"
            ),
            "bold",
        )


def _format_array(values: Any) -> str:
    """Formats a small array in full, and a large one by its shape, range and mean."""
    array = np.asarray(values, float)
    if array.size > _MAX_LISTED_VALUES:
        shape = " x ".join(map(str, array.shape))
        value_range = f"from {array.min():.3g} to {array.max():.3g}"
        return f"{shape} values {value_range}, mean {array.mean():.3g}"
    return np.array2string(
        np.squeeze(array), formatter={"float_kind": format_number}, max_line_width=100
    )


def _format_byte_count(byte_count: int) -> str:
    if byte_count < 10_000:
        return f"{byte_count:,} bytes"
    if byte_count < 1e6:
        return f"{byte_count / 1e3:,.0f} kB"
    return f"{byte_count / 1e6:,.1f} MB"
