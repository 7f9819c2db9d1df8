"""Appends prediction columns to a chunk of the input, and summarizes the rows of a file."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from annctl.data.table import Table
from annctl.errors import UserError
from annctl.features.input_issues import InputIssueCounter
from annctl.features.quality_checks import is_numeric_format
from annctl.inference.batch_io import InputChunk
from annctl.inference.non_data_rows import insert_error_rows, insert_null_rows
from annctl.inference.predictor import BatchOutput, InputBatch, Predictor, flatten_columns
from annctl.names import normalize_column_name
from annctl.reason_codes import Reason
from annctl.tasks.base import PredictionColumns

_MAX_REPORTED_IMAGE_COUNT = 10
_CODE_PATTERN = r"^\s*[-+]?0\d|^\s*[-+]?\d{16}"  # A number would lose some of these digits.


class NumberParsing(Enum):
    """Which of the numeric features that the input holds as text are written as numbers."""

    NONE = auto()
    FORMATTED = auto()  # All but those with leading zeros, long integers or a unit.
    ALL = auto()


@dataclass
class PredictionSummary:
    """Running totals over the chunks of one file.

    Attributes:
        issue_counter: Counts missing, unknown and out-of-range input values.
        row_count: Number of rows written.
        failed_row_count: Number of those without a prediction.
        failure_messages: One message for each of the first failed rows.
        excluded_row_counts: Number of rows that were not written, by reason.
        column_prefix: Prefix of the prediction columns' names. None before the first chunk.
    """

    issue_counter: InputIssueCounter
    row_count: int = 0
    failed_row_count: int = 0
    failure_messages: list[str] = field(default_factory=list)
    excluded_row_counts: Counter[Reason] = field(default_factory=Counter)
    column_prefix: str | None = None

    def get_notices(self) -> list[str]:
        """Returns messages for the user on input issues, failed rows and renamed columns."""
        notices = self.issue_counter.format_messages() + self.failure_messages
        if unreported_count := self.failed_row_count - len(self.failure_messages):
            notices.append(
                f"No prediction for {unreported_count:,} more rows; the 'error' column says why."
            )
        counts = [f"{reason}: {count:,}" for reason, count in self.excluded_row_counts.items()]
        if counts:
            notices.append(f"Excluded from the output: {'; '.join(counts)}.")
        if self.column_prefix:
            notices.append(
                "The input has columns named like the prediction columns, "
                f"so the new columns' names start with '{self.column_prefix}'."
            )
        return notices


def append_predictions(
    predictor: Predictor,
    chunk: InputChunk,
    number_parsing: NumberParsing,
    summary: PredictionSummary,
    build_columns: Callable[[InputBatch, BatchOutput], list[PredictionColumns]] | None = None,
) -> pa.Table:
    """Returns the chunk's input columns followed by its prediction columns.

    Args:
        predictor: The run's predictor.
        chunk: The rows to predict.
        number_parsing: Which numeric columns that were read as text are returned as numbers.
        summary: Updated in place with this chunk's rows.
        build_columns: Replaces the predictor's own prediction columns, for example to add
            attributions.
    """
    table, batch = chunk.table, chunk.batch
    output = predictor.predict(batch)
    blocks = (
        build_columns(batch, output)
        if build_columns
        else predictor.build_prediction_columns(output)
    )
    prediction_columns = flatten_columns(blocks)
    numeric_columns = _get_parsed_numeric_columns(chunk, number_parsing)
    data_rows = chunk.data_indices
    errors = {int(data_rows[row]): str(reason) for row, reason in output.errors.items()}
    errors |= chunk.non_data_rows
    if chunk.non_data_rows:
        prediction_columns = insert_error_rows(prediction_columns, len(table), chunk.non_data_rows)
        numeric_columns = insert_null_rows(numeric_columns, len(table), chunk.non_data_rows)
    summary.row_count += len(table)
    summary.excluded_row_counts += table.excluded_row_counts
    summary.issue_counter.add_chunk(batch.columns)
    summary.issue_counter.add_prediction_notes(output.notes)
    _record_failures(chunk, errors, summary)
    return pa.table(
        {
            **table.columns,
            **numeric_columns,
            **_prefix_conflicting_names(prediction_columns, table, summary),
        }
    )


def _get_parsed_numeric_columns(chunk: InputChunk, parsing: NumberParsing) -> dict[str, pa.Array]:
    """Returns the parsed values of the numeric columns that the input holds as text."""
    if parsing is NumberParsing.NONE:
        return {}
    numeric_columns = {}
    for name, column in chunk.batch.columns.items():
        source_name = chunk.table.find_column(name) or name
        cells = chunk.table.columns[source_name]
        if not is_numeric_format(column.column_format) or not pa.types.is_string(cells.type):
            continue
        if parsing is NumberParsing.FORMATTED and (
            column.column_format.unit
            or pc.any(pc.match_substring_regex(cells, _CODE_PATTERN)).as_py()
        ):
            continue
        numeric_columns[source_name] = pa.array(column.values, from_pandas=True)
    return numeric_columns


def _prefix_conflicting_names(
    prediction_columns: dict[str, Any], table: Table, summary: PredictionSummary
) -> dict[str, Any]:
    """Prefixes the prediction columns' names if the input already uses any of them."""
    input_names = set(map(normalize_column_name, table.columns))
    output_names = [name for name in prediction_columns if name != "error"]
    prefix = _find_unused_prefix(output_names, input_names, summary.column_prefix or "")
    if summary.column_prefix not in (None, prefix):
        raise UserError(
            f"{table.display_name} has columns named like the prediction "
            "columns; earlier rows do not.",
            "Rename them, or predict these rows on their own.",
        )
    summary.column_prefix = prefix
    renamed = {prefix + name: prediction_columns[name] for name in output_names}
    if "error" in prediction_columns:
        renamed[_find_unused_prefix(["error"], input_names, prefix) + "error"] = prediction_columns[
            "error"
        ]
    return renamed


def _find_unused_prefix(names: list[str], input_names: set[str], prefix: str) -> str:
    while any(normalize_column_name(prefix + name) in input_names for name in names):
        prefix += "annctl_"
    return prefix


def _record_failures(chunk: InputChunk, errors: dict[int, str], summary: PredictionSummary) -> None:
    table = chunk.table
    image_columns = [
        table.find_column(feature.column) or feature.column
        for feature in summary.issue_counter.preprocessor.image_features
    ]
    remaining_count = (_MAX_REPORTED_IMAGE_COUNT if image_columns else 1) - len(
        summary.failure_messages
    )
    for row in sorted(errors)[:remaining_count]:
        # With several image columns, it is unknown which of them caused the error.
        image_path = (
            table.columns[image_columns[0]][row].as_py() if len(image_columns) == 1 else None
        )
        location = (
            image_path if isinstance(image_path, str) and image_path else table.format_location(row)
        )
        summary.failure_messages.append(f"No prediction for {location}: {errors[row]}.")
    summary.failed_row_count += len(errors)
