"""Permutation feature importance: the increase in loss when a column is shuffled across rows."""

import math
from dataclasses import dataclass

import numpy as np

from annctl.inference.predictor import Predictor
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.predictions import LabeledPredictions

MAX_PERMUTED_COLUMN_COUNT = 64  # Maximum number of columns that are permuted individually.
_SUBSET_COUNT = 10  # Number of row subsets from which the standard error is estimated.
_MAX_REPEAT_COUNT = 10
_MIN_SCREENING_ROW_COUNT = 16
_MIN_RELATIVE_IMPORTANCE = 0.01  # As a fraction of the largest loss increase.


@dataclass(frozen=True)
class PermutationImportance:
    """Permutation importance for one target.

    Attributes:
        metric_name: The metric used as the loss.
        baseline_loss: The loss with no column permuted.
        loss_increase: By column, in descending order.
        standard_errors: Of each loss increase, by column.
    """

    metric_name: str
    baseline_loss: float
    loss_increase: dict[str, float]
    standard_errors: dict[str, float]

    @property
    def significant_features(self) -> dict[str, float]:
        """The loss increases that exceed two standard errors and are not negligible."""
        min_increase = _MIN_RELATIVE_IMPORTANCE * max(self.loss_increase.values())
        return {
            column: increase
            for column, increase in self.loss_increase.items()
            if increase > max(min_increase, 2 * self.standard_errors[column], 0)
        }


def compute_importance_row_count(column_count: int, prediction_budget: int) -> int:
    """Returns the number of rows to permute within `prediction_budget` predicted rows."""
    return max(2, prediction_budget // min(column_count, MAX_PERMUTED_COLUMN_COUNT))


def compute_permutation_importance(
    predictor: Predictor, model_inputs: np.ndarray, scored_rows: ScoredRows, prediction_budget: int
) -> list[PermutationImportance | None]:
    """Computes the permutation importance for each target.

    Args:
        predictor: The run's predictor.
        model_inputs: Preprocessed rows. They are permuted in place and then restored.
        scored_rows: The true values and sample weights of the same rows.
        prediction_budget: Approximate total number of rows to predict.

    Returns:
        One result for each target, or None where importance is undefined.
    """
    preprocessor = predictor.run.preprocessor
    targets = predictor.targets
    rng = np.random.default_rng(0)
    if preprocessor.is_single_raw_image or not all(task.loss_metric for task in targets.tasks):
        return [None] * len(targets)
    columns = _screen_columns(predictor, model_inputs, prediction_budget // 3, rng)
    repeat_count = int(
        np.clip(prediction_budget // (3 * len(scored_rows) * len(columns)), 1, _MAX_REPEAT_COUNT)
    )
    sample_weights = scored_rows.row_weights

    def compute_losses(output: np.ndarray) -> np.ndarray:
        predictions_by_target = targets.build_predictions(
            output, scored_rows.y_true_by_target, sample_weights
        )
        return np.array(
            [
                _compute_subset_losses(target_predictions)
                for target_predictions in predictions_by_target
            ]
        )

    baseline_losses = compute_losses(predictor.graph(model_inputs))
    increases = []
    for column in columns:
        permuted_losses = [
            compute_losses(_predict_permuted(predictor, model_inputs, [column], rng))
            for _ in range(repeat_count)
        ]
        increases.append(np.mean(permuted_losses, axis=0) - baseline_losses)
    by_target = zip(targets.tasks, baseline_losses[:, 0], np.swapaxes(increases, 0, 1), strict=True)
    return [
        _rank_columns(task.loss_metric or "", loss, columns, target_increases)
        for task, loss, target_increases in by_target
    ]


def _screen_columns(
    predictor: Predictor, model_inputs: np.ndarray, prediction_budget: int, rng: np.random.Generator
) -> list[str]:
    """Selects the columns to permute individually, by successive halving.

    The columns of a wide table are permuted in groups, and the half of the groups that changes the
    output least is dropped, until few enough remain. The cost does not depend on the width.
    """
    columns = list(predictor.run.preprocessor.indices_by_column)
    halving_count = math.ceil(math.log2(len(columns) / MAX_PERMUTED_COLUMN_COUNT))
    if halving_count <= 0:
        return columns
    sample = model_inputs[
        : max(
            _MIN_SCREENING_ROW_COUNT,
            prediction_budget // (halving_count * MAX_PERMUTED_COLUMN_COUNT),
        )
    ]
    output = predictor.graph(sample)
    while len(columns) > MAX_PERMUTED_COLUMN_COUNT:
        groups = np.array_split(np.array(columns, object), MAX_PERMUTED_COLUMN_COUNT)
        changes = [
            _predict_permuted(predictor, sample, list(group), rng) - output for group in groups
        ]
        by_target = [
            target_changes.sum(axis=1)
            for target_changes in predictor.targets.split_output(np.abs(changes).sum(1))
        ]
        group_effects = sum(effects / (effects.max() or 1) for effects in by_target)
        top_groups = np.sort(np.argsort(group_effects)[MAX_PERMUTED_COLUMN_COUNT // 2 :])
        columns = [column for group in top_groups for column in groups[group]]
    return columns


def _predict_permuted(
    predictor: Predictor, model_inputs: np.ndarray, columns: list[str], rng: np.random.Generator
) -> np.ndarray:
    """Returns the model output with `columns` jointly permuted across the rows."""
    indices = [
        index
        for column in columns
        for index in predictor.run.preprocessor.indices_by_column[column]
    ]
    original = model_inputs[..., indices]
    model_inputs[..., indices] = original[rng.permutation(len(original))]
    output = predictor.graph(model_inputs)
    model_inputs[..., indices] = original
    return output


def _compute_subset_losses(predictions: LabeledPredictions) -> list[float]:
    """Returns the loss on all rows, followed by the loss on each subset."""
    if not len(predictions):
        return [np.nan] * (1 + _SUBSET_COUNT)
    metric_name = predictions.task.loss_metric or ""
    subset_ids = np.arange(len(predictions)) % _SUBSET_COUNT
    return [
        predictions.compute_metric(metric_name),
        *(
            predictions.compute_metric(metric_name, subset_ids == subset_id)
            for subset_id in range(_SUBSET_COUNT)
        ),
    ]


def _rank_columns(
    metric_name: str, baseline_loss: float, columns: list[str], increases: np.ndarray
) -> PermutationImportance | None:
    """Builds the result from `increases` of shape (columns, 1 + subsets)."""
    if np.isnan(baseline_loss):
        return None
    standard_errors = np.nan_to_num(
        increases[:, 1:].std(axis=1, ddof=1) / _SUBSET_COUNT**0.5, nan=np.inf
    )
    order = np.argsort(-increases[:, 0], kind="stable")
    ranked = {columns[index]: float(increases[index, 0]) for index in order}
    return PermutationImportance(
        metric_name,
        baseline_loss,
        ranked,
        dict(zip(columns, standard_errors.tolist(), strict=True)),
    )
