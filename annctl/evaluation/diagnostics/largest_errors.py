"""Finds and explains the rows with the largest errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from annctl.data.table import Table
from annctl.evaluation.target_metrics import TargetRows
from annctl.explain.explainer import Explainer
from annctl.explain.results import explain_row
from annctl.tasks.capabilities import ProbabilisticTask, ThresholdedTask
from annctl.tasks.predictions import LabeledPredictions
from annctl.tasks.targets import get_target_results

_MAX_EXAMPLE_COUNT = 9


@dataclass(frozen=True)
class ErrorExample:
    """One row with a large error.

    Attributes:
        location: The row's file and line.
        y_true: The true value, or None for unlabeled data.
        explanation: The target's entry in `explain --json`.
        values: The row's input values, by column.
        images: The row's pixels, by image column.
    """

    location: str
    y_true: str | float | None
    explanation: dict[str, Any]
    values: dict[str, Any]
    images: dict[str, np.ndarray]


def find_largest_errors(
    explainer: Explainer, table: Table, target_rows: TargetRows, target_index: int
) -> list[ErrorExample]:
    """Explains the worst rows of one target. `table` is the source of `target_rows`."""
    predictions = target_rows.predictions
    preprocessor = explainer.predictor.run.preprocessor
    worst_indices = _rank_errors(predictions)
    if not len(worst_indices):
        return []
    table_indices = target_rows.scored_rows.row_indices[worst_indices]
    batch = explainer.predictor.parse_table(
        table if preprocessor.window else table.take(table_indices)
    )
    examples = []
    for rank, (row, source_row) in enumerate(
        zip(worst_indices, table_indices.tolist(), strict=True)
    ):
        batch_index = source_row if preprocessor.window else rank
        location = table.format_location(source_row)
        if batch_index in batch.errors:  # For example, an image that has since been deleted.
            continue
        result = explain_row(
            explainer, batch, batch_index, location, label=_find_worst_label(predictions, row)
        )
        y_true = (
            predictions.task.format_target(predictions.y_true[row])
            if predictions.is_labeled
            else None
        )
        images = {
            feature.column: batch.columns[feature.column].values[batch_index]
            for feature in preprocessor.image_features
        }
        examples.append(
            ErrorExample(
                location, y_true, get_target_results(result)[target_index], result["row"], images
            )
        )
    return examples


def _rank_errors(predictions: LabeledPredictions) -> np.ndarray:
    """Returns the indices of the largest or most confident errors, interleaving true classes."""
    arrays = predictions.predictions
    error_indices = np.flatnonzero(predictions.losses)
    severity = predictions.losses
    if isinstance(predictions.task, ProbabilisticTask):
        severity = predictions.losses + predictions.task.compute_confidence(arrays)
    elif isinstance(predictions.task, ThresholdedTask):
        severity = np.abs(arrays[predictions.task.value_key] - predictions.decision.threshold)
    ranked = error_indices[np.argsort(-severity[error_indices], kind="stable")]
    if predictions.task.classes and not predictions.task.is_multilabel:
        rank_in_class = pd.Series(ranked).groupby(predictions.y_true[ranked]).cumcount()
        ranked = ranked[np.argsort(rank_in_class.to_numpy(), kind="stable")]
    return ranked[:_MAX_EXAMPLE_COUNT]


def _find_worst_label(predictions: LabeledPredictions, row: int) -> str | None:
    """Returns the label with the largest error in a multi-label row, and otherwise None."""
    if not predictions.task.is_multilabel:
        return None
    is_wrong = predictions.task.get_y_pred(predictions.predictions)[row] != predictions.y_true[row]
    distance = np.abs(predictions.predictions["probabilities"][row] - predictions.y_true[row])
    return predictions.task.classes[int((is_wrong + distance).argmax())]
