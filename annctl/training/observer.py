"""The interface through which a training reports its progress."""

from annctl.dataset.summaries import DatasetDescription
from annctl.runs.record import LayerSummary


class TrainingObserver:
    """Ignores all training events. The progress display and the tuner's pruning subclass it."""

    def on_data(self, description: DatasetDescription) -> None:
        """Called when the data has been read and split."""

    def on_network(self, layers: list[LayerSummary], device: str) -> None:
        """Called when the network has been built."""

    def on_encoding(self, fraction_done: float) -> None:
        """Called when a pretrained model has encoded `fraction_done` of the rows."""

    def on_progress(self, epochs_done: float, epoch_count: int, loss: float) -> None:
        """Called after each group of steps, with the running training loss of the epoch."""

    def on_epoch(self, epoch: int, epoch_count: int, logs: dict[str, float]) -> None:
        """Called at the end of each epoch. `epoch` starts at 1."""

    def on_trained(self) -> None:
        """Called after the last epoch, including any fine-tuning."""
