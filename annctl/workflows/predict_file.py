"""`annctl predict --input`: writes each row of a file with its prediction or its error."""

import logging
import sys
from collections import deque
from pathlib import Path
from typing import Any

import pyarrow as pa

from annctl.config.sources import Source
from annctl.data.readers.sources import (
    expand_local_paths,
    get_format_suffix,
    is_delimited_text,
    read_chunks,
)
from annctl.data.threads import prefetch
from annctl.data.writers import (
    TYPED_FORMAT_SUFFIXES,
    SchemaChangedError,
    write_csv_to_stream,
    write_table,
)
from annctl.data.xlsx_writer import is_workbook_path, validate_sheet_limits
from annctl.explain.top_attributions import TopAttributions
from annctl.files import validate_output_path
from annctl.inference.batch_io import read_input_chunks
from annctl.inference.prediction_table import NumberParsing, PredictionSummary, append_predictions
from annctl.inference.predictor import Predictor
from annctl.reason_codes import format_row_counts

log = logging.getLogger(__name__)


def predict_file(
    predictor: Predictor,
    source: Source,
    output: Path | None,
    top_attributions: TopAttributions | None = None,
) -> dict[str, Any]:
    """Writes the rows of `source` with their predictions to `output`, or as CSV to stdout."""
    run = predictor.run
    if output:
        validate_output_path(output, [*expand_local_paths([source]), *run.input_paths])
    if output and is_workbook_path(output):  # Reading alone is faster than predicting.
        tables = (pa.table(chunk.columns) for chunk in read_chunks([source], run.read_options))
        deque(validate_sheet_limits(tables, output), maxlen=0)
    try:
        summary = _write_predictions(predictor, source, output, top_attributions)
    except SchemaChangedError as change:
        # A later chunk needs a column that the first did not, such as `error`. Start again.
        summary = _write_predictions(predictor, source, output, top_attributions, change.schema)
    for note in summary.get_notices():
        log.warning(note)
    return {
        "run": str(run.path),
        "rows": summary.row_count,
        "unanswered": summary.failed_row_count,
        "left_out": format_row_counts(summary.excluded_row_counts),
        "output": output,
        **summary.issue_counter.to_dict(),
        "clipped": summary.issue_counter.count_clipped_rows(),
        **(
            {"background": top_attributions.explainer.background.get_metadata()}
            if top_attributions
            else {}
        ),
    }


def _write_predictions(
    predictor: Predictor,
    source: Source,
    output: Path | None,
    top_attributions: TopAttributions | None,
    schema: pa.Schema | None = None,
) -> PredictionSummary:
    summary = PredictionSummary(predictor.run.create_issue_counter())
    number_parsing = NumberParsing.NONE
    if is_workbook_path(output):
        number_parsing = NumberParsing.FORMATTED
    elif output and get_format_suffix(output) in TYPED_FORMAT_SUFFIXES:
        number_parsing = NumberParsing.ALL
    # Reading, predicting and writing overlap.
    input_chunks = prefetch(read_input_chunks(predictor, source))
    build_columns = top_attributions.build_prediction_columns if top_attributions else None
    predicted_chunks = (
        append_predictions(predictor, chunk, number_parsing, summary, build_columns)
        for chunk in input_chunks
    )
    # A chunk's attributions can take minutes, and Ctrl-C interrupts only the main thread.
    output_chunks = predicted_chunks if top_attributions else prefetch(predicted_chunks)
    if output:
        write_table(output_chunks, output, schema, infer_types=is_delimited_text(source))
    else:
        write_csv_to_stream(output_chunks, sys.stdout.buffer, schema)
    return summary
