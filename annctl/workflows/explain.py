"""`annctl explain`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from annctl.config.sources import Source, get_local_path
from annctl.errors import UserError
from annctl.explain.results import explain_column, explain_row
from annctl.files import validate_output_paths
from annctl.inference.batch_io import read_input_chunks
from annctl.inference.predictor import InputBatch, Predictor
from annctl.inference.rows import collect_row_notes, parse_rows
from annctl.pipelines.registry import get_run_pipeline
from annctl.runs.run import Run
from annctl.workflows.predict import create_explainer, resolve_image_alias

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExplanationRequest:
    """Asks for the SHAP values of a row, or for partial dependence on a column.

    Attributes:
        row: The row's values by column, if they are given as flags.
        source: The file that contains the row otherwise.
        row_number: The row's 1-based number in `source`. By default, the last row.
        column: The column to vary, for the one row if there is one.
        class_label: The class whose probability is explained.
        background_source: Background data. By default, it is synthetic.
        heat_map_path: Where to write the heat maps of the row's images.
        strict: Whether an omitted column is an error instead of being imputed.
    """

    row: dict[str, str]
    source: Source | None = None
    row_number: int | None = None
    column: str | None = None
    class_label: str | None = None
    background_source: Source | None = None
    heat_map_path: Path | None = None
    strict: bool = False

    @property
    def has_row(self) -> bool:
        """Whether the request names a row."""
        return bool(self.row or self.source)


def run_explanation(run: Run, request: ExplanationRequest) -> dict[str, Any]:
    """Computes the requested explanation, as the JSON result of `annctl explain`."""
    predictor = Predictor(run)
    if run.is_forecast:
        return {"run": str(run.path), **_explain_forecast(predictor, request)}
    _validate_request(run, request)
    explainer = create_explainer(predictor, request.background_source)
    if request.column is not None and not request.has_row:
        return {
            "run": str(run.path),
            **explain_column(explainer, request.column, request.class_label),
        }
    if request.source:
        batch, row_index, origin = _read_requested_row(predictor, request)
        imputed_values = {}
    else:
        row_index = 0
        origin = "flags"
        flags = resolve_image_alias(predictor, request.row)
        parsed_rows = parse_rows(predictor, [flags], origin, request.strict, is_manual_entry=True)
        batch, [imputed_values] = parsed_rows.batch, parsed_rows.imputed_values
    result = explain_row(explainer, batch, row_index, origin, request.column, request.class_label)
    row_batch = InputBatch(
        {name: column[np.array([row_index])] for name, column in batch.columns.items()}
    )
    if not run.preprocessor.window:
        for note in collect_row_notes(run, row_batch, 1)[0]:
            log.warning(note)
    if request.heat_map_path:
        from annctl.reports.heat_map import write_heat_maps

        images = {
            feature.column: row_batch.columns[feature.column].values[0]
            for feature in run.preprocessor.image_features
        }
        write_heat_maps(request.heat_map_path, images, result)
    return {"run": str(run.path), **result, "filled": imputed_values}


def _explain_forecast(predictor: Predictor, request: ExplanationRequest) -> dict[str, Any]:
    history = request.source or request.background_source
    supported_requests = (
        ExplanationRequest(request.row, source=history),
        ExplanationRequest(request.row, background_source=history),
    )
    if request not in supported_requests:
        problem = "A forecast is explained by its inputs' attributions over a history."
        raise UserError(problem, "Give at most --input HISTORY, and a series by its group's flag.")
    explainer = create_explainer(predictor, history)
    diagnostics = get_run_pipeline(predictor.run).get_diagnostics()
    return diagnostics.explain_rows(explainer, [request.row], "flags")[0]


def _validate_request(run: Run, request: ExplanationRequest) -> None:
    if (request.row and request.source) or not (request.has_row or request.column is not None):
        raise UserError(
            "Give one row, either as flags or with --input FILE --row N; or give --column NAME.",
            "'annctl explain --help' lists the columns.",
        )
    if request.row_number and not request.source:
        raise UserError("--row chooses a row of a file.", "Add --input FILE.")
    if request.background_source and request.has_row and request.column is not None:
        problem = "--column takes either one row or the rows of --data, but both were given."
        raise UserError(problem, "Leave one of the two out.")
    if request.heat_map_path is None:
        return
    if not run.preprocessor.image_features or request.column is not None:
        raise UserError("--heat-map needs a run that has an image column, and no --column.")
    if request.heat_map_path.suffix.lower() != ".png":
        raise UserError(f"--heat-map {request.heat_map_path}: expected a name that ends in .png.")
    sources = [
        get_local_path(request.source),
        get_local_path(request.background_source),
        *run.input_paths,
    ]
    validate_output_paths([request.heat_map_path], sources)


def _read_requested_row(
    predictor: Predictor, request: ExplanationRequest
) -> tuple[InputBatch, int, str]:
    """Returns the batch that contains the row, its index in that batch, and its file location."""
    assert request.source is not None
    preceding_row_count, selected = 0, None
    for chunk in read_input_chunks(predictor, request.source):
        if request.row_number is None and len(chunk.data_indices):
            selected = chunk, int(chunk.data_indices[-1])
        if request.row_number and request.row_number <= preceding_row_count + len(chunk.table):
            selected = chunk, request.row_number - preceding_row_count - 1
            break
        preceding_row_count += len(chunk.table)
    if selected is None:
        raise UserError(
            f"--input has {preceding_row_count:,} rows, so there is no row "
            f"{request.row_number or 1}."
        )
    chunk, row_index = selected
    location = chunk.table.format_location(row_index)
    if row_index in chunk.non_data_rows:
        raise UserError(f"{location}: {chunk.non_data_rows[row_index]}.")
    log.info(f"Explaining {location}")
    return chunk.batch, int(np.searchsorted(chunk.data_indices, row_index)), location
