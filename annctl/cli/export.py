"""`annctl export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.cli.output import print_result


class ExportFormat(StrEnum):
    """The formats that a run can be exported in."""

    onnx = "onnx"
    litert = "litert"
    mlflow = "mlflow"
    service = "service"


class WeightType(StrEnum):
    """The types that a LiteRT graph's weights can be quantized to."""

    int8 = "int8"
    float16 = "float16"


def export(
    export_format: Annotated[ExportFormat, Option("--format", help="The export format.")],
    output: Annotated[
        Path,
        Option(metavar="FILE|DIR", help="A file for onnx and litert, and otherwise a directory."),
    ],
    run: options.RunChoice = None,
    quantize: Annotated[
        WeightType | None, Option(help="For litert: store the weights in this type.")
    ] = None,
    data: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Labeled rows to measure --quantize on. Default: the test rows."
        ),
    ] = None,
    plugins: options.Plugins = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a run as a service, an MLflow model, ONNX or LiteRT."""
    from annctl.reports.terminal.console import print_line
    from annctl.reports.terminal.export import print_quantization
    from annctl.workflows.export import ExportResult, run_export

    options.import_plugins(plugins, as_json)
    result = run_export(
        options.open_run(run, must_pass=True),
        export_format.value,
        output,
        quantize.value if quantize else None,
        options.parse_source(data, None),
    )
    graph_file_message = f"Wrote {output}, and {result.get('manual')} on how to prepare its input."
    message = {
        ExportFormat.mlflow: f"Wrote {output}. mlflow.pyfunc.load_model opens it.",
        ExportFormat.service: f"Wrote {output}. 'docker build {output}' makes its image.",
    }.get(export_format, graph_file_message)

    def print_text(result: ExportResult) -> None:
        if "quantization" in result:
            print_quantization(result["quantization"])
        print_line(message)

    print_result(result, as_json, print_text)
