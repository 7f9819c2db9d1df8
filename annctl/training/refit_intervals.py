"""Calibrates a refitted model's prediction intervals on the errors of its first model.

The refitted model has trained on the validation rows, so its own errors there are too small. The
first model's scores take the place of its own, and it only measures the cost of missing inputs.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from annctl.calibration.temporal_bias import measure_temporal_bias
from annctl.config.schema import Config
from annctl.dataset.dataset import Dataset, PreprocessedSplit
from annctl.dataset.split import Split
from annctl.features.missing_patterns import MissingPattern, find_missing_patterns
from annctl.network.inference_model import InferenceModel
from annctl.network.plan import TrainingPlan
from annctl.tasks.base import LabeledRows, has_target
from annctl.tasks.regression.task import RegressionTask
from annctl.tasks.targets import Target, Targets
from annctl.tasks.tweedie import LOG_MEAN_RANGE, compute_scaled_mean
from annctl.training.losses import make_samples
from annctl.training.model_training import TrainedModel
from annctl.training.refit_coverage import widen_to_coverage
from annctl.training.rescoring import ValidationScorer
from annctl.training.validation import ValidationSet, fit_extrapolation, fit_postprocessing

_MAX_TEST_ROW_COUNT, _MAX_TEST_VALUES = 2000, 1 << 24


class _HeldOutRows(NamedTuple):
    """Rows that the first model was not trained on, with a model's inputs and output scores."""

    split: Split
    x: Any
    scores: np.ndarray


def transfer_intervals(
    first_model: TrainedModel, model: InferenceModel, dataset: Dataset, plan: TrainingPlan
) -> Targets:
    """Returns the targets of `model`, with each regression's extrapolation and intervals fitted.

    Args:
        first_model: The model that was trained on `dataset.validated_on`.
        model: The refitted model, whose targets are not yet calibrated.
        dataset: The rows that it was trained on.
        plan: Its plan.
    """
    config, first_validation = plan.config, first_model.validation
    if not model.targets.regression_tasks:
        return model.targets
    targets = _transfer_extrapolation(first_model, model.targets, dataset, config)
    scorer = ValidationScorer(model.network, model.assemble_inputs, config.fit.ensemble_folds or 1)
    if first_validation is None or first_model.validation_scores is None:
        return fit_postprocessing(targets, config, dataset, None, None, scorer)
    split = first_validation.split[: len(first_model.validation_scores)]
    first_x = np.zeros((len(split), 0))
    if any(task.requires_inputs for task in first_model.model.targets.regression_tasks):
        first_x = _load_tabular_inputs(first_validation, len(split))
    first_rows = _HeldOutRows(split, first_x, first_model.validation_scores)
    rows, design_effects = _transfer_rows(
        first_rows, first_model.model.targets, targets, dataset, keeps_bias_variance=True
    )
    samples = make_samples(PreprocessedSplit(split, rows.x), plan, training=False)
    validation = ValidationSet(samples, split, model.assemble_inputs)
    targets = fit_postprocessing(
        targets, config, dataset, validation, rows.scores, scorer, design_effects
    )
    return _widen_for_test_rows(first_model.model, targets, dataset)


def _transfer_rows(
    first_rows: _HeldOutRows,
    first_targets: Targets,
    targets: Targets,
    dataset: Dataset,
    keeps_bias_variance: bool,
) -> tuple[_HeldOutRows, dict[int, float]]:
    """Converts the first model's inputs and scores to those of the refitted model's `targets`.

    Returns:
        The rows without their temporal bias, and its design effect by target index.
    """
    split, first_x, scores = first_rows.split, first_rows.x, first_rows.scores.astype(float)
    x = split.preprocess(dataset.preprocessor)
    if isinstance(x, np.ndarray) and first_x.size:
        _mask_unseen_categories(x, first_x, dataset)
    all_times, design_effects = dataset.table.split_keys.times, {}
    for index, target_scores in enumerate(targets.split_scores(scores)):
        target = targets.items[index]
        if not isinstance(target.task, RegressionTask):
            continue
        values = _decode_scores(first_targets.items[index], target_scores, first_x)
        y_true, sample_weight = split.training_targets[index]
        if all_times is not None:
            times = all_times[split.row_indices]
            design_effects[index] = _remove_bias(
                target.task, values, y_true, sample_weight, times, keeps_bias_variance
            )
        target_scores[:] = _encode_scores(target, values)
    return _HeldOutRows(split, x, scores), design_effects


def _widen_for_test_rows(
    first_model: InferenceModel, targets: Targets, dataset: Dataset
) -> Targets:
    """Widens each interval that undercovers the first model's test rows, the newest evidence.

    Their bias and their new categories are left out, since the refitted model has learned those.
    Rows of `data.test` are not used, as they score the refitted model.
    """
    assert dataset.validated_on is not None
    split, preprocessor = dataset.validated_on.test, dataset.preprocessor
    all_times = dataset.table.split_keys.times
    if dataset.has_test_file or all_times is None or not len(split):
        return targets
    max_row_count = min(_MAX_TEST_ROW_COUNT, 1 + _MAX_TEST_VALUES // math.prod(preprocessor.shape))
    split = split[:: math.ceil(len(split) / max_row_count)]
    first_x = split.preprocess(first_model.inputs)[:]
    is_known = np.ones(len(split), bool)
    for is_unseen in _match_unseen_categories(first_x, dataset.validated_on).values():
        is_known &= ~is_unseen
    if not is_known.any():
        return targets
    split, first_x = split[is_known], first_x[is_known]
    scorer = ValidationScorer(first_model.network, first_model.assemble_inputs, fold_count=1)
    first_scores = scorer.compute_scores(first_model.targets.clip_inputs(first_x, np), None)
    first_rows = _HeldOutRows(split, first_x, first_scores)
    rows, _ = _transfer_rows(
        first_rows, first_model.targets, targets, dataset, keeps_bias_variance=False
    )
    x, times = rows.x[:], all_times[split.row_indices]
    return Targets(
        tuple(
            widen_to_coverage(target, scores, LabeledRows(x, y_true, split.weight), times)
            for target, scores, y_true in zip(
                targets, targets.split_scores(rows.scores), split.y_true_by_target, strict=True
            )
        )
    )


def _load_tabular_inputs(validation: ValidationSet, row_count: int) -> np.ndarray:
    return np.concatenate([x for _, x in validation.iterate_chunks(row_count)])


def _transfer_extrapolation(
    first_model: TrainedModel, targets: Targets, dataset: Dataset, config: Config
) -> Targets:
    """Fits each extrapolation on all rows, and shrinks it as validation shrank the first one."""
    assert dataset.validated_on is not None
    first_targets = first_model.model.targets
    unshrunk_targets = fit_extrapolation(first_targets, config, dataset.validated_on)
    fitted_targets = []
    for target, *first_tasks in zip(
        fit_extrapolation(targets, config, dataset),
        first_targets.tasks,
        unshrunk_targets.tasks,
        strict=True,
    ):
        extrapolation, shrunk, unshrunk = (
            task.extrapolation if isinstance(task, RegressionTask) else None
            for task in (target.task, *first_tasks)
        )
        if isinstance(target.task, RegressionTask) and extrapolation and shrunk and unshrunk:
            extrapolation = extrapolation.shrink(
                _compute_ratio(shrunk.slopes, unshrunk.slopes),
                _compute_ratio(shrunk.std_coefficients, unshrunk.std_coefficients),
            )
            target = replace(target, task=replace(target.task, extrapolation=extrapolation))
        fitted_targets.append(target)
    return Targets(tuple(fitted_targets))


def _compute_ratio(shrunk: list[float], unshrunk: list[float]) -> float:
    total = float(np.abs(unshrunk).sum())
    return float(np.abs(shrunk).sum()) / total if total else 1.0


def _mask_unseen_categories(x: np.ndarray, first_x: np.ndarray, dataset: Dataset) -> None:
    """Marks in `x`, in place, each category that the first model had not seen as unseen.

    Those rows' errors then widen the intervals of unseen categories, and not those of all rows.
    """
    assert dataset.validated_on is not None
    patterns = _find_unseen_category_patterns(dataset)
    for column, is_unseen in _match_unseen_categories(first_x, dataset.validated_on).items():
        if pattern := patterns.get(column):
            x[is_unseen] = pattern.apply(x[is_unseen])


def _match_unseen_categories(x: np.ndarray, dataset: Dataset) -> dict[str, np.ndarray]:
    """Returns, by column, a mask of the rows of `x` whose category `dataset` did not train on."""
    return {
        column: (x[:, pattern.indices] == pattern.values).all(axis=1)
        for column, pattern in _find_unseen_category_patterns(dataset).items()
    }


def _find_unseen_category_patterns(dataset: Dataset) -> dict[str, MissingPattern]:
    preprocessor = dataset.preprocessor
    columns = {tuple(indices): name for name, indices in preprocessor.indices_by_column.items()}
    patterns = find_missing_patterns(preprocessor, dataset.preprocessing.summaries)
    return {columns[pattern.indices]: pattern for pattern in patterns if pattern.category_count}


def _decode_scores(target: Target, scores: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Returns the mean and any learned quantiles in target units, with any extrapolation."""
    task = target.task
    assert isinstance(task, RegressionTask)
    quantiles = task.target_transform.inverse_transform(scores[:, 1:], np)
    scaled = np.hstack([compute_scaled_mean(target.head, scores, np), quantiles])
    if task.extrapolation:
        scaled += task.extrapolation.compute_offset(x, np).shift
    return scaled * task.scale + task.center


def _encode_scores(target: Target, values: np.ndarray) -> np.ndarray:
    """Inverts `_decode_scores` for inputs within the training range."""
    task = target.task
    assert isinstance(task, RegressionTask)
    mean, quantiles = np.hsplit((values - task.center) / task.scale, [1])
    if target.head.link == "log":
        mean = np.log(np.maximum(mean, np.exp(LOG_MEAN_RANGE[0])))
    return np.hstack([mean, task.target_transform.transform(quantiles, np)])


def _remove_bias(
    task: RegressionTask,
    values: np.ndarray,
    y_true: np.ndarray,
    sample_weight: np.ndarray,
    times: np.ndarray,
    keeps_variance: bool,
) -> float:
    """Removes each row's bias from `values`, in place.

    The refitted model has learned these rows' periods. Their biases show how far a later period may
    drift, but not in which direction, so `keeps_variance` adds a draw of the same mean square.

    Returns:
        The design effect of the biases.
    """
    indices = np.flatnonzero(has_target(y_true) & ~np.isnan(times))
    if not len(indices):
        return 1.0
    transform = task.target_transform
    scaled = (values[indices] - task.center) / task.scale
    scaled_y_true = (y_true[indices] - task.center) / task.scale
    bias = measure_temporal_bias(
        scaled_y_true, scaled[:, 0], sample_weight[indices], times[indices], transform
    )
    std = np.mean(bias.by_row**2) ** 0.5 if keeps_variance else 0.0
    draws = np.random.default_rng(0).normal(0, std, len(indices))
    shifted = transform.transform(scaled, np) + (bias.by_row + draws)[:, None]
    values[indices] = transform.inverse_transform(shifted, np) * task.scale + task.center
    return bias.design_effect
