"""Parses a table, preprocesses it and runs a trained model on it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from annctl.data.parsing.columns import ColumnFormat, ParsedColumn, parse_columns
from annctl.data.table import Table
from annctl.dataset.windows import Timeline
from annctl.errors import UserError
from annctl.reason_codes import Reason, ReasonCode
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import LITERT_FILE, SAVED_MODEL_DIRECTORY, Run, make_corrupt_run_error
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.base import PredictionColumns, PredictionNote, has_target
from annctl.tasks.targets import Targets

_WINDOW_ROWS_PER_BATCH = 1 << 16


@dataclass(frozen=True)
class InputBatch:
    """The parsed input columns of some rows.

    Attributes:
        columns: Parsed values by column name.
        errors: The reason for each row that gets no prediction, by row index.
        unreadable_image_counts: Number of images that could not be decoded, by column.
        window_indices: For a sequence model, each row's preceding rows, of shape (rows, window).
        omitted_columns: For each row, the columns that the caller omitted and that were imputed.
    """

    columns: dict[str, ParsedColumn]
    errors: dict[int, Reason] = field(default_factory=dict)
    unreadable_image_counts: dict[str, int] = field(default_factory=dict)
    window_indices: np.ndarray | None = None
    omitted_columns: Sequence[Collection[str]] = ()

    @property
    def column_formats(self) -> dict[str, ColumnFormat]:
        """The format of each column, which later chunks of the same file must follow."""
        return {name: column.column_format for name, column in self.columns.items()}


@dataclass(frozen=True)
class BatchOutput:
    """The result of running the graph on an `InputBatch`.

    Attributes:
        values: The graph's output, of shape (rows, targets.width).
        errors: The batch's errors and the rows with a non-finite output, by row index.
        notes: Warnings about the predictions of the remaining rows.
    """

    values: np.ndarray
    errors: dict[int, Reason]
    notes: list[PredictionNote]


class Predictor:
    """Runs a trained model and applies its decision rule.

    Args:
        run: The trained run.
        threshold: Overrides the run's decision threshold.
    """

    def __init__(self, run: Run, threshold: float | None = None) -> None:
        self.run = run
        self.targets = run.targets.with_threshold(threshold)
        self._threshold = threshold

    def get_scoring_targets(self, scored_rows: ScoredRows) -> Targets:
        """Returns the targets that decode `scored_rows`, which may predate the run's refit."""
        held_out_targets = scored_rows.held_out_targets
        return (
            held_out_targets.with_threshold(self._threshold) if held_out_targets else self.targets
        )

    @cached_property
    def graph(self) -> Callable[[Any], np.ndarray]:
        """The model as a function of preprocessed rows: LiteRT, or else the SavedModel."""
        if not self.run.has_file(LITERT_FILE):
            from annctl.export.saved_model import load_saved_graph

            return load_saved_graph(self.run.get_verified_path(SAVED_MODEL_DIRECTORY))
        content = self.run.get_verified_path(LITERT_FILE).read_bytes()
        try:
            return LiteRTRunner(content)
        except ValueError as error:
            raise make_corrupt_run_error(
                self.run.path, f"{LITERT_FILE} is not a LiteRT graph"
            ) from error

    def validate_not_forecast(self) -> None:
        """Raises `UserError` if the run is a forecast, which has no predictions for single rows."""
        if self.run.is_forecast:
            problem = f"{self.run.path} forecasts whole series, and does not predict single rows."
            raise UserError(problem, "Use 'annctl forecast', Model.forecast or POST /forecast.")

    def parse_table(
        self, table: Table, column_formats: dict[str, ColumnFormat] | None = None
    ) -> InputBatch:
        """Parses the input columns of `table`.

        Args:
            table: The raw rows.
            column_formats: The formats of the file's previous chunk. Defaults to the run's.
        """
        self.validate_not_forecast()
        preprocessor = self.run.preprocessor
        columns, failures, unreadable_counts = preprocessor.decode(
            parse_columns(table, column_formats or preprocessor.column_formats)
        )
        errors = {row: Reason(ReasonCode.INVALID_INPUT, text) for row, text in failures.items()}
        batch = InputBatch(columns, errors, unreadable_counts)
        return (
            self._add_windows(table, batch, preprocessor.window) if preprocessor.window else batch
        )

    def preprocess(self, batch: InputBatch) -> Any:
        """Returns each row's model input. A sequence model's windows are not yet gathered."""
        preprocessor = self.run.preprocessor
        model_inputs = preprocessor.transform_columns(batch.columns)
        for name in set().union(*batch.omitted_columns):
            if marker := preprocessor.features_by_column[name].imputation_marker:
                model_inputs = model_inputs[:]  # Rows with images are not an array yet.
                is_omitted = [name in omitted for omitted in batch.omitted_columns]
                model_inputs[is_omitted, preprocessor.indices_by_column[name][0]] = marker.marked
        return model_inputs

    def predict(self, batch: InputBatch) -> BatchOutput:
        """Runs the model on `batch`."""
        model_inputs = self.preprocess(batch)
        if batch.window_indices is None:
            output = self.graph(model_inputs)
        else:
            window_chunks = np.array_split(
                batch.window_indices, 1 + batch.window_indices.size // _WINDOW_ROWS_PER_BATCH
            )
            output = np.concatenate(
                [self.graph(model_inputs[windows]) for windows in window_chunks]
            )
        errors = dict(batch.errors)
        if not np.isfinite(output).all():
            for row in np.flatnonzero(~np.isfinite(output).all(axis=1)).tolist():
                errors.setdefault(row, Reason(ReasonCode.NON_FINITE_OUTPUT))
        notes = self.targets.find_prediction_notes(output)
        for note in notes:
            note.row_mask[list(errors)] = False
        return BatchOutput(output, errors, notes)

    def build_prediction_columns(self, result: BatchOutput) -> list[PredictionColumns]:
        """Returns the prediction columns. A failed row has nulls, and a message in `error`."""
        output = result.values
        errors = result.errors
        preprocessor = self.run.preprocessor
        blocks = self.targets.to_columns(output)
        note_blocks = _make_note_blocks(result.notes)
        if not errors:
            may_fail = preprocessor.image_features or preprocessor.window
            no_errors = PredictionColumns(["error"], pa.nulls(len(output), pa.string()))
            return [*blocks, *note_blocks, *([no_errors] if may_fail else [])]
        is_failed = np.zeros(len(output), bool)
        is_failed[list(errors)] = True
        masked_blocks = [
            PredictionColumns([name], pa.array(np.asarray(values), mask=is_failed))
            for name, values in flatten_columns(blocks).items()
        ]
        error_messages = [
            str(errors[row]) if is_failed[row] else None for row in range(len(output))
        ]
        return [
            *masked_blocks,
            *note_blocks,
            PredictionColumns(["error"], pa.array(error_messages, pa.string())),
        ]

    def _add_windows(self, table: Table, batch: InputBatch, window_length: int) -> InputBatch:
        """Returns `batch` with each row's window, and an error for each row that has none."""
        time, *group = parse_columns(table, self.run.record.data.order_formats).values()
        if time.is_missing().any():
            raise UserError(
                f"{table.format_location(int(time.is_missing().argmax()))}: this row has no time."
            )
        timeline = Timeline.from_columns(time, group[0] if group else None)
        if len(duplicate_rows := timeline.find_duplicate_rows()):
            problem = (
                f"{table.format_location(int(duplicate_rows[0]))}: its series already "
                "has a row of this time."
            )
            raise UserError(problem, "Keep one row for each time.")
        task = self.targets.items[0].task
        is_labeled = has_target(task.parse_targets(batch.columns[task.column or ""]))
        max_step = self.run.preprocessor.max_time_step or timeline.infer_max_step()
        windows = timeline.get_preceding_rows(window_length, is_labeled, max_step)
        errors = dict(batch.errors)
        for reason, rows in windows.invalid_rows.items():
            errors |= dict.fromkeys(np.flatnonzero(rows).tolist(), reason)
        return replace(batch, errors=errors, window_indices=windows.window_indices)


def _make_note_blocks(notes: list[PredictionNote]) -> list[PredictionColumns]:
    """Returns the column `prediction_note`, or nothing if no row has a note."""
    texts: dict[int, list[str]] = defaultdict(list)
    for note in notes:
        for row in np.flatnonzero(note.row_mask).tolist():
            texts[row].append(note.text)
    if not texts:
        return []
    cells = [
        " ".join(texts[row]) if row in texts else None for row in range(len(notes[0].row_mask))
    ]
    return [PredictionColumns(["prediction_note"], pa.array(cells, pa.string()))]


def flatten_columns(blocks: list[PredictionColumns]) -> dict[str, Any]:
    """Splits `blocks` into one-dimensional columns, by name."""
    columns: dict[str, Any] = {}
    for names, values in blocks:
        columns.update(zip(names, values.T if is_matrix(values) else [values], strict=True))
    return columns


def is_matrix(values: Any) -> bool:
    """Returns whether `values` is a NumPy array of shape (rows, columns)."""
    return isinstance(values, np.ndarray) and values.ndim == 2
