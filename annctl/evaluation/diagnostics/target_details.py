"""Computes the diagnostics that a report shows for each target, beyond its metrics."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from annctl.data.parsing.columns import parse_columns
from annctl.data.table import Table
from annctl.evaluation.diagnostics.error_slices import (
    MIN_SLICE_ROW_COUNT,
    ErrorSlice,
    find_error_slices,
)
from annctl.evaluation.diagnostics.largest_errors import ErrorExample, find_largest_errors
from annctl.evaluation.diagnostics.threshold_sweep import ThresholdSweep, compute_threshold_sweep
from annctl.evaluation.target_metrics import TargetRows
from annctl.explain.background import preprocess_rows
from annctl.explain.budget import ExplanationBudget
from annctl.explain.explainer import Explainer
from annctl.explain.partial_dependence import (
    PartialDependence,
    compute_partial_dependence,
    supports_partial_dependence,
)
from annctl.explain.permutation_importance import (
    PermutationImportance,
    compute_importance_row_count,
    compute_permutation_importance,
)
from annctl.inference.predictor import Predictor
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.predictions import LabeledPredictions

_PREDICTION_BUDGET = 60_000  # For permutation importance, unless an encoder is expensive.
_MAX_DEPENDENCE_COLUMN_COUNT = 6
_MAX_DEPENDENCE_ROW_COUNT = 128
_MAX_SLICING_ROW_COUNT = 20_000
_MAX_SLICING_CELL_COUNT = 1_000_000
_PERCENTILE_LEVELS = np.arange(100) / 100


@dataclass(frozen=True)
class SeriesExample:
    """One series' history and forecast, with its prediction interval.

    Times are Unix seconds if `has_dates`, and otherwise the time column's own numbers.
    """

    name: str
    kind: str  # "typical" or "worst"
    mase: float
    has_dates: bool
    history_times: np.ndarray
    history: np.ndarray
    times: np.ndarray
    y_true: np.ndarray
    prediction: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class TargetDetails:
    """Diagnostics of one target. All but the first three require the input rows.

    Attributes:
        curves: The task's plots, such as the ROC curve.
        threshold_sweep: The operating points of a target with a threshold.
        error_percentiles: Percentiles 0 to 99 of a regression's absolute errors.
        importance: Permutation feature importance.
        partial_dependence: The curves of the most important columns.
        error_slices: Slices with a higher error, or None if no search was possible.
        largest_errors: The worst rows, with explanations.
        series_examples: For a forecast, example series.
        input_importance: For a forecast, the importance of its inputs.
    """

    curves: dict[str, Any] = field(default_factory=dict)
    threshold_sweep: ThresholdSweep | None = None
    error_percentiles: list[float] | None = None
    importance: PermutationImportance | None = None
    partial_dependence: list[PartialDependence] = field(default_factory=list)
    error_slices: list[ErrorSlice] | None = None
    largest_errors: list[ErrorExample] = field(default_factory=list)
    series_examples: list[SeriesExample] = field(default_factory=list)
    input_importance: dict[str, Any] | None = None


def compute_target_details(
    predictor: Predictor,
    scored_rows: ScoredRows,
    targets: list[TargetRows],
    table: Table | None,
    include_largest_errors: bool,
) -> list[TargetDetails]:
    """Computes each target's diagnostics.

    Args:
        predictor: The run's predictor.
        scored_rows: The model outputs and true values.
        targets: `scored_rows` split by target.
        table: The source of `scored_rows`, or None if it is no longer available.
        include_largest_errors: Whether to include individual rows of the user's data.
    """
    all_details = list(map(_compute_output_details, targets))
    if table is None:
        return all_details
    sample, model_inputs, prediction_budget = _sample_rows(predictor, scored_rows, table)
    importance_by_target = compute_permutation_importance(
        predictor, model_inputs, sample, prediction_budget
    )
    explainer = Explainer(
        predictor,
        table
        if predictor.run.preprocessor.window
        else table.take(sample.row_indices[:_MAX_DEPENDENCE_ROW_COUNT]),
    )
    for target_index, (target, importance) in enumerate(
        zip(targets, importance_by_target, strict=True)
    ):
        if not len(target):
            continue
        dependence_inputs = model_inputs[
            : min(_MAX_DEPENDENCE_ROW_COUNT, 1 + prediction_budget // 400)
        ]
        details = replace(
            all_details[target_index],
            importance=importance,
            partial_dependence=[
                compute_partial_dependence(predictor, name, dependence_inputs)
                for name in _select_dependence_columns(predictor, importance)
            ],
            error_slices=_find_target_error_slices(predictor, target.select_unseen(), table),
        )
        if include_largest_errors:
            details = replace(
                details, largest_errors=find_largest_errors(explainer, table, target, target_index)
            )
        all_details[target_index] = details
    return all_details


def _compute_output_details(target: TargetRows) -> TargetDetails:
    predictions = target.predictions
    if not len(predictions):
        return TargetDetails()
    percentiles = (
        compute_error_percentiles(predictions) if "mae" in predictions.get_metric_names() else None
    )
    return TargetDetails(
        predictions.task.compute_curves(predictions),
        compute_threshold_sweep(predictions),
        percentiles,
    )


def compute_error_percentiles(predictions: LabeledPredictions) -> list[float]:
    """Returns the weighted percentiles 0 to 99 of the absolute errors."""
    errors, _ = _compute_errors(predictions)
    return np.quantile(
        errors, _PERCENTILE_LEVELS, weights=predictions.sample_weight, method="inverted_cdf"
    ).tolist()


def _compute_errors(predictions: LabeledPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's absolute error or count of wrong labels, and its signed counterpart."""
    task = predictions.task
    residuals = task.get_y_pred(predictions.predictions) - predictions.y_true.astype(float)
    if not task.classes:
        return np.abs(residuals), residuals
    if residuals.ndim > 1:
        return predictions.losses, residuals.sum(axis=1)
    if task.positive_class is None:  # Classes have no order.
        return predictions.losses, 0 * residuals
    return predictions.losses, residuals if task.positive_class == task.classes[1] else -residuals


def _sample_rows(
    predictor: Predictor, scored_rows: ScoredRows, table: Table
) -> tuple[ScoredRows, np.ndarray, int]:
    """Returns a shuffled sample of the rows, its model inputs, and the prediction budget."""
    preprocessor = predictor.run.preprocessor
    prediction_budget = _PREDICTION_BUDGET
    if any(feature.is_expensive for feature in preprocessor.features):
        prediction_budget = ExplanationBudget.from_run(predictor.run).max_segment_evaluations
    row_count = compute_importance_row_count(len(preprocessor.features), prediction_budget)
    sample = scored_rows[np.random.default_rng(0).permutation(len(scored_rows))[:row_count]]
    batch = predictor.parse_table(table if preprocessor.window else table.take(sample.row_indices))
    row_indices = sample.row_indices if preprocessor.window else np.arange(len(sample))
    return sample, preprocess_rows(predictor, batch, row_indices), prediction_budget


def _select_dependence_columns(
    predictor: Predictor, importance: PermutationImportance | None
) -> list[str]:
    if importance is None:
        return []
    features = predictor.run.preprocessor.features_by_column
    return [
        name
        for name in importance.significant_features
        if supports_partial_dependence(features[name])
    ][:_MAX_DEPENDENCE_COLUMN_COUNT]


def _find_target_error_slices(
    predictor: Predictor, target: TargetRows, table: Table
) -> list[ErrorSlice] | None:
    run, preprocessor = predictor.run, predictor.run.preprocessor
    formats = {
        feature.column: preprocessor.column_formats[feature.column]
        for feature in preprocessor.features
        if supports_partial_dependence(feature)
    }
    formats = dict.fromkeys(run.record.data.slice_columns, run.record.data.group_format) | formats
    formats = {
        name: column_format
        for name, column_format in formats.items()
        if name not in run.targets.columns
    }
    if not (formats and target.predictions.is_labeled):
        return None
    order = np.random.default_rng(0).permutation(len(target))
    if (group_ids := target.scored_rows.group_ids) is not None and not preprocessor.window:
        # Errors within a group are correlated, so keep one row per group.
        order = order[np.sort(np.unique(group_ids[order], return_index=True)[1])]
    max_row_count = min(_MAX_SLICING_ROW_COUNT, max(500, _MAX_SLICING_CELL_COUNT // len(formats)))
    sample = target[np.sort(order[:max_row_count])]
    if len(sample) < 2 * MIN_SLICE_ROW_COUNT:
        return None
    columns = parse_columns(table.take(sample.scored_rows.row_indices), formats)
    predictions = sample.predictions
    return find_error_slices(
        columns,
        *_compute_errors(predictions),
        predictions.sample_weight,
        is_sequential=bool(preprocessor.window),
    )
