"""Prints the size of a quantized graph, and its effect on the metrics."""

from annctl.evaluation.quantization import QuantizedExport
from annctl.reports.terminal.console import print_line
from annctl.reports.terminal.runs import print_metric_changes


def print_quantization(result: QuantizedExport) -> None:
    """Prints the metrics of the original and the quantized graph, then their sizes."""
    effect = result["effect"]
    print_line(f"On {effect['rows']:,} {'held-out ' * bool(effect['held_out'])}rows", "bold")
    print_metric_changes(effect["metric_changes"], ["original", result["type"]])
    size, original_size = result["bytes"], result["original_bytes"]
    print_line(
        f"Size: {size:,} bytes, {size / original_size:.0%} of the original {original_size:,}."
    )
