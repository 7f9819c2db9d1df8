"""Writes a stored run's graph as a standalone ONNX or LiteRT file."""

from collections.abc import Mapping
from pathlib import Path

from annctl.config.custom_objects import list_custom_objects
from annctl.data.parsing.columns import ParsedColumn
from annctl.errors import AnnctlError, UserError
from annctl.export.io_spec import write_graph_with_spec
from annctl.export.onnx import convert_to_onnx
from annctl.export.parity import ParityCheckData
from annctl.export.saved_model import load_saved_graph
from annctl.network.backend import use_cpu
from annctl.network.loading import load_inference_model
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import LITERT_FILE, SAVED_MODEL_DIRECTORY, Run


def write_graph_file(
    run: Run, graph_format: str, sample: Mapping[str, ParsedColumn], output: Path, spec_path: Path
) -> int:
    """Writes the graph, provided that its runtime reproduces the Keras network's output.

    Args:
        run: The run to export.
        graph_format: "onnx" or "litert".
        sample: Data rows for the parity check, which adds edge cases. May be empty.
        output: Path of the graph file.
        spec_path: Path of the JSON file that specifies the graph's input and output.

    Returns:
        The number of rows in the parity check.
    """
    model = load_inference_model(run)
    with use_cpu():
        parity_data = ParityCheckData.from_model(model, sample, run.read_options)
        if list_custom_objects():
            _validate_custom_code(run, parity_data)
    batch_size = None
    if graph_format == "onnx":
        content, runtime = convert_to_onnx(model)
    else:
        content = run.get_verified_path(LITERT_FILE).read_bytes()
        runtime = runner = LiteRTRunner(content)
        batch_size = runner.fixed_batch_size
    if not parity_data.matches_graph(runtime):
        raise AnnctlError(
            f"The {graph_format} predictions differ from the network's, so no file was written."
        )
    write_graph_with_spec(run, content, batch_size, output, spec_path)
    return len(parity_data.model_inputs)


def _validate_custom_code(run: Run, parity_data: ParityCheckData) -> None:
    """Raises unless the network, as the user's code now restores it, is the trained one."""
    trained_graph = load_saved_graph(run.get_verified_path(SAVED_MODEL_DIRECTORY))
    if not parity_data.matches_graph(trained_graph):
        problem = "With this custom code, the network's predictions differ from the run's."
        hint = "Use the code that it was trained with, whose get_config must return every argument."
        raise UserError(problem, hint)
