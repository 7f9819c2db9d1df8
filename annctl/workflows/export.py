"""`annctl export`."""

import logging
from pathlib import Path
from typing import NotRequired

from annctl.config.sources import Source
from annctl.data.readers.sources import expand_local_paths
from annctl.errors import UserError, format_quoted_list, require_extra
from annctl.evaluation.quantization import QuantizedExport, measure_quantization
from annctl.export.directories import write_directory_atomically
from annctl.export.io_spec import get_spec_path, write_graph_with_spec
from annctl.export.litert_weights import Quantization, quantize_weights
from annctl.export.service import write_service
from annctl.files import validate_output_paths
from annctl.inference.predictor import Predictor
from annctl.pipelines.base import GraphExport
from annctl.pipelines.registry import get_run_pipeline
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import LITERT_FILE, Run

log = logging.getLogger(__name__)


class ExportResult(GraphExport):
    """The result of `annctl export`."""

    run: str
    gates_passed: bool
    format: str
    output: Path
    quantization: NotRequired[QuantizedExport]


def run_export(
    run: Run,
    export_format: str,
    output: Path,
    quantization: Quantization | None = None,
    source: Source | None = None,
) -> ExportResult:
    """Exports `run` as "onnx" or "litert" to a file, or as "mlflow" or "service" to a directory.

    Args:
        run: The run to export.
        export_format: One of those four.
        output: The file or directory to write.
        quantization: The type in which a LiteRT graph stores its weights; None for float32.
        source: Labeled rows on which to measure `quantization`. By default, the run's test rows.
    """
    if quantization and export_format != "litert":
        raise UserError(f"--quantize needs --format litert, got {export_format}.")
    if source and not quantization:
        raise UserError("--data is for measuring --quantize.", "Add --quantize int8, or remove it.")
    if not run.record.passed:
        failed_gates = (gate.name for gate in run.record.scores.gates if not gate.passed)
        log.warning(f"{run.path} failed its gates: {format_quoted_list(failed_gates)}.")
    result = ExportResult(
        run=str(run.path), gates_passed=run.record.passed, format=export_format, output=output
    )
    if export_format == "mlflow":
        _export_mlflow_model(run, output)
    elif export_format == "service":
        _export_service(run, output)
    elif quantization and not run.is_forecast:  # A forecast's pipeline rejects the format.
        result["manual"] = get_spec_path(output)
        result["quantization"] = _export_quantized_graph(run, output, quantization, source)
    else:
        return {**result, **get_run_pipeline(run).export(run, export_format, output)}
    return result


def _export_quantized_graph(
    run: Run, output: Path, quantization: Quantization, source: Source | None
) -> QuantizedExport:
    run.require_litert_graph()
    spec_path, data_paths = get_spec_path(output), expand_local_paths([source] if source else [])
    validate_output_paths([output, spec_path], [*run.input_paths, *data_paths])
    original_content = run.get_verified_path(LITERT_FILE).read_bytes()
    content = quantize_weights(original_content, quantization)
    if len(content) >= len(original_content):
        content = original_content
        log.warning("The network has no weights large enough to quantize, so they stay in float32.")
    graph = LiteRTRunner(content)
    effect = measure_quantization(run, graph, source)
    if failed_gates := effect["failed_gates"]:
        log.warning(f"Only the quantized model fails the gates {format_quoted_list(failed_gates)}.")
    write_graph_with_spec(run, content, graph.fixed_batch_size, output, spec_path)
    return QuantizedExport(
        type=quantization, bytes=len(content), original_bytes=len(original_content), effect=effect
    )


def _export_mlflow_model(run: Run, output: Path) -> None:
    require_extra("mlflow", "mlflow")
    from annctl.export.mlflow import write_mlflow_model

    output_schema = get_run_pipeline(run).infer_output_schema(Predictor(run))
    with write_directory_atomically(output, run) as directory:
        write_mlflow_model(run, directory, output_schema)


def _export_service(run: Run, output: Path) -> None:
    run.require_litert_graph()
    require_extra("serve", "fastapi", "fastapi_offline", "prometheus_client", "uvicorn")
    with write_directory_atomically(output, run) as directory:
        write_service(run, directory)
