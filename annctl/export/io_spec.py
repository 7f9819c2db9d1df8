"""Specifies the input and output layout of an exported ONNX or LiteRT file."""

from pathlib import Path
from typing import Any

from annctl.features.base import Feature
from annctl.features.preprocessor import Preprocessor
from annctl.files import to_json, write_file_atomically
from annctl.runs.run import Run
from annctl.serialization import serialize
from annctl.tasks.targets import nest_by_target


def get_spec_path(output: Path) -> Path:
    """Returns the path of the specification that accompanies the graph file `output`."""
    return output.with_name(f"{output.name}.json")


def write_graph_with_spec(
    run: Run, content: bytes, batch_size: int | None, output: Path, spec_path: Path
) -> None:
    """Writes a graph file and its specification, each atomically."""
    with (
        write_file_atomically(output) as temporary_output,
        write_file_atomically(spec_path) as temporary_spec,
    ):
        temporary_output.write_bytes(content)
        temporary_spec.write_text(to_json(build_io_spec(run, batch_size), indent=1))


def build_io_spec(run: Run, batch_size: int | None) -> dict[str, Any]:
    """Returns the content of FILE.json. `batch_size` is None if the graph accepts any."""
    preprocessor, outputs, start = run.preprocessor, [], 0
    for target in run.targets:
        positions = list(range(start, start + target.task.output_width))
        outputs.append(
            target.task.get_export_spec() | serialize(target.decision) | {"positions": positions}
        )
        start += target.task.output_width
    return {
        "input": {
            "name": "prepared",
            "dtype": "float32",
            "shape": [batch_size, *preprocessor.shape],
        },
        "missing": run.read_options.missing,
        "columns": [_describe_column(feature, preprocessor) for feature in preprocessor.features],
        "output": nest_by_target(run.targets.tasks, outputs),
        "pretrained_models": serialize(run.record.pretrained_models),
    }


def _describe_column(feature: Feature, preprocessor: Preprocessor) -> dict[str, Any]:
    spec = {"column": feature.column, "kind": feature.value_type, **feature.get_export_spec()}
    positions = preprocessor.indices_by_column[feature.column]
    if feature.references_files:
        return spec | {"first_position": positions[0]}
    return spec | {"positions": positions}
