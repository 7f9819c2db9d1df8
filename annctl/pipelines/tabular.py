"""The pipeline that gives one prediction for each row of a table."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from annctl.data.parsing.columns import ParsedColumn
from annctl.data.readers.sources import read_chunks
from annctl.data.table import Table
from annctl.errors import UserError, require_extra
from annctl.evaluation.labeled_rows import predict_labeled_rows
from annctl.export.io_spec import get_spec_path
from annctl.files import validate_output_paths
from annctl.inference.non_data_rows import drop_non_data_rows, find_non_data_rows, insert_error_rows
from annctl.inference.predictor import Predictor, flatten_columns
from annctl.pipelines.base import GraphExport, InferredConfig, Pipeline, TrainingOutput
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.runs.servers import require_known_servers
from annctl.tasks.base import PredictionColumns

if TYPE_CHECKING:
    from annctl.config.raw_config import RawConfig
    from annctl.explain.top_attributions import TopAttributions
    from annctl.pipelines.diagnostics import Diagnostics
    from annctl.pipelines.tabular_data import TabularData
    from annctl.runs.job import TrainingJob
    from annctl.runs.record import LayerSummary
    from annctl.training.checkpoint import Checkpoint
    from annctl.training.observer import TrainingObserver

_PARITY_CHECK_ROW_COUNT = 200
log = logging.getLogger(__name__)


class TabularPipeline(Pipeline["TabularData", list[PredictionColumns]]):
    """Classification, regression and anomaly detection, optionally on a window of earlier rows."""

    prediction_command = "predict"

    def infer_config(self, draft: RawConfig) -> InferredConfig:
        """Infers the tasks and each column's preprocessing."""
        from annctl.pipelines import tabular_data

        return tabular_data.infer_config(draft)

    def load(self, job: TrainingJob) -> TabularData:
        """Splits the rows into training, validation and test rows, and into any `--folds`."""
        from annctl.pipelines import tabular_data

        return tabular_data.load_data(job)

    def describe_network(self, data: TabularData) -> list[LayerSummary]:
        """Also raises if the config has trees and LightGBM cannot be loaded."""
        from annctl.pipelines import tabular_training

        return tabular_training.describe_network(data)

    def train(
        self,
        job: TrainingJob,
        data: TabularData,
        directory: Path,
        observer: TrainingObserver,
        checkpoint: Checkpoint,
    ) -> TrainingOutput | None:
        """Trains the network, while worker processes train the trees and the baselines."""
        with data.start_workers() as workers:
            # Imported once the workers run, so that they train during TensorFlow's start-up.
            from annctl.pipelines import tabular_training

            return tabular_training.train(job, data, workers, directory, observer, checkpoint)

    def evaluate(self, predictor: Predictor, tables: Iterable[Table]) -> ScoredRows:
        """Predicts each row, one chunk at a time."""
        return predict_labeled_rows(predictor, tables)

    def predict(
        self,
        predictor: Predictor,
        table: Table,
        top_attributions: TopAttributions | None = None,
        *,
        skip_non_data: bool = True,
    ) -> list[PredictionColumns]:
        """Returns the prediction columns, followed by those of any `top_attributions`.

        With `skip_non_data`, empty rows and rows of units get an `error` instead of a prediction.
        """
        predictor.validate_not_forecast()
        non_data_rows = find_non_data_rows(table, predictor.run) if skip_non_data else {}
        batch = predictor.parse_table(drop_non_data_rows(table, non_data_rows))
        output = predictor.predict(batch)
        blocks = (
            top_attributions.build_prediction_columns(batch, output)
            if top_attributions
            else predictor.build_prediction_columns(output)
        )
        issue_counter = predictor.run.create_issue_counter()
        issue_counter.add_chunk(batch.columns)
        issue_counter.add_prediction_notes(output.notes)
        for warning in issue_counter.format_messages():
            log.warning(warning)
        if not non_data_rows:
            return blocks
        row_counts = f"{len(non_data_rows):,} of {len(table):,} rows"
        log.warning(f"No prediction for {row_counts}; the 'error' column says why.")
        columns = insert_error_rows(flatten_columns(blocks), len(table), non_data_rows)
        return [PredictionColumns([name], values) for name, values in columns.items()]

    def export(self, run: Run, graph_format: str, output: Path) -> GraphExport:
        """Also writes the graph's input and output specification to `output` plus ".json"."""
        if graph_format == "litert":
            run.require_litert_graph()
        spec_path = get_spec_path(output)
        validate_output_paths([output, spec_path], run.input_paths)
        if graph_format == "onnx":
            require_extra("onnx", "tf2onnx", "onnxruntime")
        from annctl.export.graph_file import write_graph_file

        row_count = write_graph_file(run, graph_format, _read_first_rows(run), output, spec_path)
        return {"manual": spec_path, "checked_rows": row_count}

    def infer_output_schema(self, predictor: Predictor) -> pa.Schema:
        """Predicts one row of zeros."""
        inputs = predictor.run.preprocessor
        output = predictor.graph(np.zeros((1, *inputs.shape), np.float32))
        schema = pa.table(flatten_columns(predictor.targets.to_columns(output))).schema
        can_fail = inputs.image_features or inputs.window
        return schema.append(pa.field("error", pa.string())) if can_fail else schema

    def get_diagnostics(self) -> Diagnostics:
        """Returns `TabularDiagnostics`."""
        from annctl.pipelines.tabular_diagnostics import TabularDiagnostics

        return TabularDiagnostics()


def _read_first_rows(run: Run) -> dict[str, ParsedColumn]:
    """Reads the first training rows for the parity check; none if their source is unreadable."""
    sources = run.get_sources("train")
    with suppress(UserError):
        require_known_servers(sources)
        for table in islice(filter(len, read_chunks(sources, run.read_options)), 1):
            first_rows = table.take(np.arange(min(len(table), _PARITY_CHECK_ROW_COUNT)))
            return Predictor(run).parse_table(first_rows).columns
    return {}
