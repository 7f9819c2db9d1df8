"""Prints the progress and the result of a training."""

import shlex
import sys
import time
from pathlib import Path

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from annctl.dataset.summaries import DatasetDescription
from annctl.reports import tables
from annctl.reports.formatting import format_number
from annctl.reports.layer_tree import build_layers_table
from annctl.reports.results import TrainingSummary
from annctl.reports.terminal.blend import print_blends
from annctl.reports.terminal.console import make_console, print_line, print_table
from annctl.reports.terminal.dataset import print_dataset_overview
from annctl.reports.terminal.evaluation import print_gates, print_target_metrics
from annctl.runs.lookup import RUNS_DIRECTORY
from annctl.runs.record import LayerSummary
from annctl.training.observer import TrainingObserver

_SPARKLINE_BLOCKS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 40
_LOG_INTERVAL_SECONDS = 5
_PACKED_LAYER_TYPES = ("TableEmbedding", "PackedDense")
# The other networks of `model: auto`. The first layer type that a network contains names it.
_ARCHITECTURE_BY_LAYER_TYPE = {
    "Forecaster": "an ensemble of Theta forecasts with learned corrections",
    "Forecast": "a recurrent forecasting network",
    "GRU": "a recurrent network (GRU)",
    "Pretrained": "a pretrained network with a new output layer",
    "Conv2D": "a convolutional network",
    "Dense": "an autoencoder",
}


class TerminalProgress(TrainingObserver):
    """Shows a progress bar on a terminal, and periodic log lines elsewhere.

    Args:
        is_auto_model: Whether annctl chooses the layers. If so, the model is described in one
            line, and otherwise in a table of its layers.
    """

    def __init__(self, is_auto_model: bool) -> None:
        self._is_auto_model = is_auto_model
        self._progress_bar: Progress | None = None
        self._last_log_time = time.monotonic()

    def on_data(self, description: DatasetDescription) -> None:
        """Prints the dataset overview."""
        print_dataset_overview(description, stderr=True)

    def on_network(self, layers: list[LayerSummary], device: str) -> None:
        """Prints the model and the device."""
        if self._is_auto_model:
            print_line(f"Model: {_describe_auto_model(layers)}", stderr=True)
        else:
            print_line(stderr=True)
            print_table(*build_layers_table(layers), left_aligned_count=3, stderr=True)
        print_line(f"Training on {device}", stderr=True)

    def on_encoding(self, fraction_done: float) -> None:
        """Updates the progress bar, or prints a line if none was printed recently."""
        if sys.stderr.isatty():
            self._update_progress_bar("encoding", fraction_done, 1)
            if fraction_done == 1:
                self.on_trained()  # The epochs get a new progress bar.
        elif time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            print_line(f"encoding {fraction_done:.0%}", stderr=True)
            self._last_log_time = time.monotonic()

    def on_progress(self, epochs_done: float, epoch_count: int, loss: float) -> None:
        """Updates the progress bar."""
        if sys.stderr.isatty():
            description = (
                f"epoch {min(int(epochs_done) + 1, epoch_count)}/{epoch_count}  loss {loss:.4f}"
            )
            self._update_progress_bar(description, epochs_done, epoch_count)

    def on_epoch(self, epoch: int, epoch_count: int, logs: dict[str, float]) -> None:
        """Without a terminal, logs every tenth of the epochs, or if nothing was logged recently."""
        is_due = epoch in (1, epoch_count) or epoch % max(1, epoch_count // 10) == 0
        is_overdue = time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS
        if (is_due or is_overdue) and not sys.stderr.isatty():
            metrics = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
            print_line(f"epoch {epoch}/{epoch_count}  {metrics}", stderr=True)
            self._last_log_time = time.monotonic()

    def on_trained(self) -> None:
        """Removes the progress bar."""
        if self._progress_bar:
            self._progress_bar.stop()
            self._progress_bar = None

    def _update_progress_bar(self, description: str, completed: float, total: float) -> None:
        self._progress_bar = self._progress_bar or _start_progress_bar()
        [task_id] = self._progress_bar.task_ids
        self._progress_bar.update(
            task_id, description=description, completed=completed, total=total
        )


def print_training_result(result: TrainingSummary) -> None:
    """Prints the learning curves, the metrics, the gates and the run directory."""
    print_line()
    _print_learning_curves(result.history, result.best_epoch)
    print_blends(result.scores)
    for target_metrics in result.targets.values():
        print_target_metrics(result, target_metrics)
        if isinstance(target_metrics.threshold, list):
            print_line("Each label has its own threshold; 'annctl evaluate' lists them.\n")
        elif target_metrics.threshold is not None:
            print_line(f"Threshold: {format_number(target_metrics.threshold)}\n")
    for summary, noun in ((result.scores.folds, "folds"), (result.scores.repeats, "seeds")):
        if summary:
            print_line(f"Across {summary['count']} {noun}", "bold")
            print_table(*tables.build_cross_validation_table(summary))
    print_gates(result.gates)
    for diagnostic in result.scores.advice:
        print_line(diagnostic, "yellow")
    _print_outcome(result)


def _describe_auto_model(layers: list[LayerSummary]) -> str:
    """Names the architecture that `model: auto` chose, and counts its parameters."""
    layer_types = [layer["type"] for layer in layers]
    parameter_count = sum(layer["parameters"] for layer in layers)
    # Packed layers have the output shape (members, units).
    packed_layers = [layer for layer in layers if layer["type"] in _PACKED_LAYER_TYPES]
    if packed_layers:
        member_count, depth = packed_layers[-1]["shape"][0], len(packed_layers) - 1
        architecture = (
            f"an ensemble of {member_count} multilayer perceptrons (MLPs) of depth {depth}"
        )
        if layer_types[0] not in _PACKED_LAYER_TYPES:
            architecture += " on top of column encoders"
    else:
        matches = (name for key, name in _ARCHITECTURE_BY_LAYER_TYPE.items() if key in layer_types)
        architecture = next(matches, "a neural network")
    return (
        f"{architecture}, with {parameter_count:,} parameters ('annctl inspect' lists the layers)"
    )


def _start_progress_bar() -> Progress:
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=make_console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )
    progress.add_task("")
    progress.start()
    return progress


def _print_outcome(result: TrainingSummary) -> None:
    if result.skipped:
        print_line(f"Nothing has changed since {result.run}, so it was not trained again.", "bold")
    elif result.passed:
        tasks = ", ".join(target_metrics.task.name for target_metrics in result.targets.values())
        model = f"a model of {result.parameter_count:,} parameters ({tasks})"
        print_line(f"Trained {model} in {result.total_seconds:.1f} s.")
        print_line(f"Saved to {result.run}", "bold green")
        prediction_command = "forecast" if result.scores.panel else "predict"
        print_line(
            f"Next: 'annctl report' draws the results, "
            f"and 'annctl {prediction_command}' uses the model."
        )
        if not Path(result.run).absolute().is_relative_to(RUNS_DIRECTORY.absolute()):
            print_line(f"Give each of them --run {shlex.quote(str(result.run))}")
    if not result.passed:
        location_note = f"The run is in {result.run}, and is never used by default."
        print_line(f"A gate failed. {location_note}", "bold red")


def _print_learning_curves(history: list[dict[str, float]], best_epoch: int) -> None:
    if len(history) < 2:
        return
    curves = {
        name: [logs[name] for logs in history if logs.get(name) is not None]
        for name in ("loss", "val_loss")
    }
    all_losses = [*curves["loss"], *curves["val_loss"]]
    for name, values in curves.items():
        if values:
            sparkline = _format_sparkline(values, min(all_losses), max(all_losses))
            print_line(
                f"{name:<8} {format_number(values[0])} {sparkline} {format_number(values[-1])}"
            )
    if best_epoch == len(history):  # Without early stopping, it need not be the best.
        print_line(f"Kept the weights of the last epoch, {best_epoch}.\n")
    else:
        print_line(f"Restored the weights of the best epoch, {best_epoch} of {len(history)}.\n")


def _format_sparkline(values: list[float], low: float, high: float) -> str:
    """Draws `values` in `_SPARKLINE_WIDTH` block characters, scaled from `low` to `high`."""
    blocks = []
    for index in range(_SPARKLINE_WIDTH):
        value = values[round(index * (len(values) - 1) / (_SPARKLINE_WIDTH - 1))]
        height = (value - low) / (high - low or 1)
        blocks.append(_SPARKLINE_BLOCKS[round(height * (len(_SPARKLINE_BLOCKS) - 1))])
    return "".join(blocks)
