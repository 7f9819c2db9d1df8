"""Converts the inference graph to ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from annctl.errors import AnnctlError
from annctl.network.inference_model import InferenceModel

_OPSET = 18


def convert_to_onnx(model: InferenceModel) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    """Returns the content of the ONNX file, and a function that runs it in ONNX Runtime."""
    import onnxruntime
    import tf2onnx

    traced = model.trace_function()
    # The graph's other inputs are captured constants, such as the means of a Normalization.
    input_names, output_names = [traced.inputs[0].name], [traced.outputs[0].name]
    try:
        onnx_model, _ = tf2onnx.convert.from_graph_def(
            tf2onnx.tf_loader.from_function(traced, input_names, output_names),
            input_names=input_names,
            output_names=output_names,
            opset=_OPSET,
            custom_op_handlers={
                "Bucketize": (_rewrite_bucketize, []),
                "Erfc": (_rewrite_erfc, []),
                "Expm1": (_rewrite_expm1, []),
            },
            tensors_to_rename={input_names[0]: "prepared", output_names[0]: "output"},
        )
        content = onnx_model.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # Neither library has a common base class for its errors.
        problem = f"This network does not convert to ONNX: {error}"
        raise AnnctlError(problem, "Use its SavedModel.") from error
    return content, lambda inputs: session.run(None, {"prepared": inputs.astype(np.float32)})[0]


def _rewrite_bucketize(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites Discretization's Bucketize as the count of boundaries at or below each value."""
    boundaries = np.array(node.attr.pop("boundaries").floats, np.float32)
    boundary_constant = graph.make_const(f"{name}/boundaries", boundaries)
    last_axis = graph.make_const(f"{name}/axis", np.array([-1], np.int64))
    values = graph.make_node("Unsqueeze", [node.input[0], last_axis.output[0]])
    is_above = graph.make_node("GreaterOrEqual", [values.output[0], boundary_constant.output[0]])
    counts = graph.make_node("Cast", is_above.output, {"to": graph.get_dtype(node.output[0])})
    node.type, node.domain = "ReduceSum", ""
    node.set_attr("keepdims", 0)
    graph.replace_inputs(node, [counts.output[0], last_axis.output[0]])


def _rewrite_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites gelu's Erfc as 1 - Erf. ONNX has no Erfc, but tf2onnx would emit it."""
    unit_constant = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [unit_constant.output[0], erf.output[0]])


def _rewrite_expm1(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites celu's Expm1, which ONNX also lacks, as Exp - 1."""
    unit_constant = graph.make_const(f"{name}/one", np.ones((), np.float32))
    exponential = graph.make_node("Exp", node.input)
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [exponential.output[0], unit_constant.output[0]])
