"""The `Pipeline` interface, and the values that its steps return."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypedDict

import pyarrow as pa

from annctl.data.table import Table
from annctl.dataset.summaries import DatasetDescription
from annctl.inference.predictor import Predictor
from annctl.reason_codes import Reason
from annctl.runs.record import DataRecord, LayerSummary, RefitRecord
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.scores import Scores
from annctl.tasks.targets import Targets

if TYPE_CHECKING:
    from annctl.config.raw_config import RawConfig
    from annctl.dataset.fitting import FittedPreprocessing
    from annctl.evaluation.baselines.runner import BaselineMetrics
    from annctl.network.inference_model import PredictFunction
    from annctl.network.plan import TrainingPlan
    from annctl.pipelines.diagnostics import Diagnostics
    from annctl.runs.job import TrainingJob
    from annctl.training.checkpoint import Checkpoint
    from annctl.training.observer import TrainingObserver
    from annctl.training.trainer import TrainingResult


@dataclass(frozen=True)
class TrainingData:
    """The result of `Pipeline.load`. Each pipeline's subclass adds its dataset.

    Attributes:
        plan: The config with every default resolved, and the network's layout.
        preprocessing: Features and tasks, fitted on the training data.
        description: The summary of the data that `check --json` prints.
    """

    plan: TrainingPlan
    preprocessing: FittedPreprocessing
    description: DatasetDescription

    def compute_content_digest(self) -> int:
        """Hashes any training data that the source's fingerprint does not cover, such as images."""
        return 0


@dataclass(frozen=True, kw_only=True)
class TrainingOutput:
    """The result of `Pipeline.train`: the model-dependent parts of a run's record.

    Attributes:
        graph: The exported graph, which the run's predictor will use.
        targets: The tasks after calibration.
        training_result: Learning curve, best epoch and training time.
        layers: Description of each layer of the network.
        device: Name of the device that trained the network.
        data_record: The data's sources, and how to read them again.
        split_sizes: Row count of the "train", "validation" and "test" splits.
        excluded_row_counts: Number of training rows that were excluded, by reason.
        scored_rows: Predictions for the held-out rows.
        scored_split: Name of the split that `scored_rows` belong to.
        baselines: For each target, the metrics of the trained baselines by name.
        extra_scores: The scores that `scored_rows` do not give, such as cross-validation results.
        refit: Set if `graph`, `targets` and `layers` are those of a refitted model.
        refit_data: The config and preprocessing of that model, if they differ from the first's.
    """

    graph: PredictFunction
    targets: Targets
    training_result: TrainingResult
    layers: list[LayerSummary]
    device: str
    data_record: DataRecord
    split_sizes: dict[str, int]
    excluded_row_counts: Mapping[Reason, int]
    scored_rows: ScoredRows
    scored_split: str
    baselines: BaselineMetrics
    extra_scores: Scores
    refit: RefitRecord | None = None
    refit_data: TrainingData | None = None


class InferredConfig(NamedTuple):
    """The settings that `annctl init` infers from a data file.

    Attributes:
        description: As `TrainingData.description`.
        data_settings: Inferred keys of the config's `data` section.
        preprocessing: The config's `preprocessing` section, by column.
    """

    description: DatasetDescription
    data_settings: dict[str, Any]
    preprocessing: dict[str, Any]


class GraphExport(TypedDict, total=False):
    """The keys that the onnx and litert formats add to `export --json`."""

    manual: Path  # The specification of the graph's input and output.
    checked_rows: int  # The row count of the parity check.


class Pipeline[DataT: TrainingData, PredictionT](ABC):
    """The steps that differ between predicting a table's rows and forecasting time series.

    A pipeline has no state. `annctl.pipelines.registry` selects one for a config or a run.

    A pipeline imports three modules only on first use: `*_data.py` needs pydantic, `*_training.py`
    needs TensorFlow, and `*_diagnostics.py` needs the explanation code.
    """

    # The command, `Model` method and HTTP route that give this pipeline's predictions.
    prediction_command: ClassVar[str]

    @abstractmethod
    def infer_config(self, draft: RawConfig) -> InferredConfig:
        """Infers the settings that `draft` omits from its data."""

    @abstractmethod
    def load(self, job: TrainingJob) -> DataT:
        """Reads, validates and splits the data, and fits preprocessing. Needs no TensorFlow."""

    @abstractmethod
    def describe_network(self, data: DataT) -> list[LayerSummary]:
        """Builds and compiles the network, so that Keras validates it, and describes it."""

    @abstractmethod
    def train(
        self,
        job: TrainingJob,
        data: DataT,
        directory: Path,
        observer: TrainingObserver,
        checkpoint: Checkpoint,
    ) -> TrainingOutput | None:
        """Trains and calibrates the model, saves it, and predicts the held-out rows.

        Args:
            job: The config and the options of `annctl train`.
            data: The result of `load(job)`.
            directory: Staging directory of the run, which receives the model files.
            observer: Receives the training's progress.
            checkpoint: Where the training's state is saved and resumed from.

        Returns:
            The output, or None on a worker that is not the chief.
        """

    @abstractmethod
    def evaluate(self, predictor: Predictor, tables: Iterable[Table]) -> ScoredRows:
        """Predicts the labeled rows of one source, given as consecutive chunks, for scoring."""

    @abstractmethod
    def predict(self, predictor: Predictor, table: Table) -> PredictionT:
        """Predicts from `table`, and logs a warning for each kind of unusual input."""

    @abstractmethod
    def export(self, run: Run, graph_format: str, output: Path) -> GraphExport:
        """Writes the run's graph to the file `output`, where `graph_format` is onnx or litert."""

    @abstractmethod
    def infer_output_schema(self, predictor: Predictor) -> pa.Schema:
        """Returns the names and types of the predicted columns, without reading any data."""

    @abstractmethod
    def get_diagnostics(self) -> Diagnostics:
        """Returns the explanations and report contents that suit this pipeline."""
