"""Builds the JSON explanations that `explain --json`, the Python API and the server return."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from annctl.data.table import Table
from annctl.errors import UserError, quote_value, suggest_closest_option
from annctl.explain.background import preprocess_rows
from annctl.explain.explained_output import ExplainedOutput
from annctl.explain.explainer import Explainer
from annctl.explain.partial_dependence import compute_partial_dependence, to_json_values
from annctl.explain.segments import compute_patch_attributions, compute_word_attributions
from annctl.inference.predictor import InputBatch
from annctl.inference.rows import FieldError, InputRecord, collect_row_notes, parse_rows
from annctl.names import normalize_column_name
from annctl.tasks.targets import get_target_results, nest_by_target

ExplanationJson = dict[str, Any]


def explain_records(
    explainer: Explainer,
    rows: Sequence[InputRecord],
    origin: str,
    column: str | None = None,
    label: str | None = None,
) -> list[ExplanationJson]:
    """Explains each of `rows`, or only the last for a sequence model.

    Args:
        explainer: Computes the SHAP values.
        rows: Values by column name.
        origin: What error messages call the rows.
        column: If given, returns the partial dependence on this column instead of SHAP values.
        label: The class to explain.
    """
    predictor = explainer.predictor
    parsed_rows = parse_rows(predictor, rows, origin, strict=False, is_manual_entry=False)
    notes = collect_row_notes(predictor.run, parsed_rows.batch, len(rows))
    results = []
    first_row = len(rows) - 1 if predictor.run.preprocessor.window else 0
    for row in range(first_row, len(rows)):
        result = explain_row(explainer, parsed_rows.batch, row, origin, column, label)
        results.append(result | {"filled": parsed_rows.imputed_values[row], "notes": notes[row]})
    return results


def explain_table(
    explainer: Explainer, table: Table, column: str | None = None, label: str | None = None
) -> ExplanationJson:
    """Explains a table's only row, or its last for a sequence model. See `explain_records`."""
    run = explainer.predictor.run
    if len(table) != 1 and not (run.preprocessor.window and len(table)):
        problem = f"One row is explained at a time, and {table.display_name} has {len(table):,}."
        raise UserError(problem, "For many rows, use predict(frame, reasons=3).")
    batch, row = explainer.predictor.parse_table(table), len(table) - 1
    result = explain_row(explainer, batch, row, table.display_name, column, label)
    return result | {"filled": {}, "notes": collect_row_notes(run, batch, len(table))[row]}


def explain_row(
    explainer: Explainer,
    batch: InputBatch,
    row_index: int,
    origin: str,
    column: str | None = None,
    label: str | None = None,
) -> ExplanationJson:
    """Returns one row's SHAP values or, given `column`, its partial dependence on that column.

    Raises:
        FieldError: If the row has no prediction or its contributions are not finite.
    """
    predictor = explainer.predictor
    inputs = explainer.predictor.run.preprocessor
    if row_index in batch.errors:
        raise FieldError(row_index, None, f"{origin}: {batch.errors[row_index]}.")
    model_input = preprocess_rows(predictor, batch, np.array([row_index]))
    row_columns = {name: values[np.array([row_index])] for name, values in batch.columns.items()}
    # A sequence's prediction depends on earlier rows, and an image has no JSON form.
    scalar_columns = [
        feature.column
        for feature in inputs.features
        if not (feature.references_files or inputs.window)
    ]
    row_json = {"row": {name: to_json_values(row_columns[name])[0] for name in scalar_columns}}
    if column is not None:
        return explain_column(explainer, column, label, model_input) | row_json
    explanation = explainer.explain(model_input[0], label)
    if not np.isfinite(explanation.contributions).all():
        raise FieldError(row_index, None, f"{origin}: its values are too extreme for the network.")
    [predictions] = predictor.targets.to_json_rows(predictor.graph(model_input))
    target_results = explanation.explained_output.get_metadata()
    for target_index, prediction in enumerate(get_target_results(predictions)):
        target_results[target_index] |= {
            "prediction": prediction["prediction"],
            "threshold": explanation.explained_output.get_threshold(target_index),
            "base": float(explanation.base_value[target_index]),
            "output": float(explanation.output[target_index]),
            "contributions": {
                explainer.columns[column_index]: float(
                    explanation.contributions[column_index, target_index]
                )
                for column_index in explanation.rank_columns(target_index)
            },
            "standard_error": float(explanation.standard_error[target_index]),
        }
    _add_segment_attributions(explainer, row_columns, explanation.explained_output, target_results)
    background = {"background": explainer.background.get_metadata()}
    return nest_by_target(predictor.targets.tasks, target_results) | background | row_json


def explain_column(
    explainer: Explainer, column: str, label: str | None = None, rows: np.ndarray | None = None
) -> ExplanationJson:
    """Returns the partial dependence on `column` over preprocessed `rows`, or the background."""
    predictor = explainer.predictor
    name = _resolve_column_name(explainer, column)
    background = explainer.background.get_metadata() if rows is None else None
    rows = explainer.background.model_inputs if rows is None else rows
    curve = compute_partial_dependence(predictor, name, rows, label)
    target_results = [
        metadata | {"outputs": outputs.tolist()}
        for metadata, outputs in zip(
            curve.explained_output.get_metadata(), curve.outputs.T, strict=True
        )
    ]
    common_keys = {"column": name, "values": to_json_values(curve.grid), "background": background}
    return nest_by_target(predictor.targets.tasks, target_results) | common_keys


def _add_segment_attributions(
    explainer: Explainer,
    row: dict[str, Any],
    explained_output: ExplainedOutput,
    target_results: list[ExplanationJson],
) -> None:
    """Adds the keys `words` and `heat_maps` to each of `target_results`, in place."""
    for feature in explainer.predictor.run.preprocessor.features:
        name = feature.column
        if feature.references_files:
            patches = compute_patch_attributions(explainer, row, name, explained_output)
            for target_index, result in enumerate(target_results):
                result.setdefault("heat_maps", {})[name] = patches[..., target_index].tolist()
        elif feature.can_be_truncated:
            words = compute_word_attributions(explainer, row, name, explained_output)
            for target_index, result in enumerate(target_results):
                attributions = [
                    (word, float(values[target_index])) for word, values in words.items()
                ]
                attributions.sort(key=lambda pair: -abs(pair[1]))
                result.setdefault("words", {})[name] = dict(attributions)


def _resolve_column_name(explainer: Explainer, name: str) -> str:
    columns = explainer.columns
    dropped = explainer.predictor.run.record.dropped_columns
    matches = [
        column for column in columns if normalize_column_name(column) == normalize_column_name(name)
    ]
    if name in columns or len(matches) == 1:
        return name if name in columns else matches[0]
    if name in dropped:
        raise UserError(f"The model does not use {quote_value(name)}, which is {dropped[name]}.")
    raise UserError(
        f"The model has no column {quote_value(name)}.", suggest_closest_option(name, columns)
    )
