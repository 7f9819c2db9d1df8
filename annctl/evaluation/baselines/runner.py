"""Trains scikit-learn baselines on the network's split, in a concurrent worker process."""

import logging
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from annctl.dataset.dataset import Dataset
from annctl.dataset.split import Split
from annctl.dataset.splitting import assign_folds
from annctl.errors import UserError
from annctl.features.missing_patterns import MarkerRemover
from annctl.features.text.feature import TextFeature
from annctl.metrics.registry import Metrics
from annctl.network.plan import TrainingPlan
from annctl.tasks.capabilities import ThresholdedTask
from annctl.tasks.targets import Target
from annctl.training.worker_process import WorkerError, start_worker

BaselineMetrics = list[dict[str, Metrics]]  # For each target, the metrics by baseline name.

_MAX_TRAINING_COST = 3e7  # rows x columns x outputs
# Boosting scans each column's bins for each leaf, and the bin count saturates with the row count.
_MAX_BOOSTING_CELL_COUNT = 1_000_000
_BIN_SATURATION_ROW_COUNT = 1000
_MIN_TIMEOUT_SECONDS = 5.0
_FOLD_COUNT = 3
log = logging.getLogger(__name__)


@contextmanager
def start_baseline_training(
    dataset: Dataset, plan: TrainingPlan
) -> Iterator[Callable[[], BaselineMetrics]]:
    """Starts the worker, and yields a function that waits for the baselines' metrics.

    The wait times out after a quarter of the time elapsed so far, or `_MIN_TIMEOUT_SECONDS` if
    that is longer. Unfinished baselines are skipped.
    """
    if not _should_train_baselines(dataset, plan):
        yield lambda: [{} for _ in plan.targets]
        return
    start_time = time.monotonic()
    function_name = "annctl.evaluation.baselines.worker:train_baselines"
    with start_worker(function_name, _build_job(dataset, plan)) as worker:

        def collect_metrics() -> BaselineMetrics:
            try:
                worker.wait_until_finished(
                    max(_MIN_TIMEOUT_SECONDS, (time.monotonic() - start_time) / 4)
                )
            except subprocess.TimeoutExpired:
                log.warning("A baseline is skipped: it would dominate the time.")
            except WorkerError as error:  # Baselines are optional, so the run is kept.
                log.warning(f"A baseline is skipped, because its training failed: {error.problem}")
            return _score_baselines(worker.read_results(), dataset, plan)

        yield collect_metrics


def _should_train_baselines(dataset: Dataset, plan: TrainingPlan) -> bool:
    preprocessor = dataset.preprocessor
    if (
        not plan.config.baselines
        or dataset.scored_split_name == "train"
        or not plan.targets.columns
    ):
        return False
    # A regression baseline predicts only the mean, not the quantiles.
    unit_count = sum(
        target.head.units - len(target.head.quantile_levels) for target in plan.targets
    )
    output_count = 1 if dataset.table.fitter.input_requirements.reconstructs_input else unit_count
    if (
        preprocessor.image_features
        or len(dataset.train) * np.prod(preprocessor.shape) * output_count > _MAX_TRAINING_COST
    ):
        log.info("The linear and boosted baselines are skipped: they would dominate the time.")
        return False
    return True


def _should_train_boosting(dataset: Dataset, roles: np.ndarray) -> bool:
    if "token" in roles:
        return False  # Trees cannot use text, so the comparison would be unfair.
    if min(len(dataset.train), _BIN_SATURATION_ROW_COUNT) * len(roles) > _MAX_BOOSTING_CELL_COUNT:
        log.info("The boosted baseline is skipped: it would dominate the time.")
        return False
    return True


def _build_job(dataset: Dataset, plan: TrainingPlan) -> dict[str, Any]:
    """Returns the worker's input: the tasks, flattened features, and each target's labels."""
    preprocessor, train = dataset.preprocessor, dataset.preprocessed_train
    roles = np.full(preprocessor.shape[-1], "unused", "U6")  # An exposure has no slot.
    for column, input_spec in preprocessor.input_specs:
        if input_spec.role in ("id", "token") or input_spec.one_hot_value is not None:
            roles[input_spec.source_index] = "token" if input_spec.role == "token" else "id"
        elif input_spec.role == "subword":  # Used as tokens only if there is no bag of words.
            text = preprocessor.features_by_column[column]
            has_bag_of_words = isinstance(text, TextFeature) and text.bag_width
            roles[input_spec.source_index] = "unused" if has_bag_of_words else "token"
        else:
            roles[input_spec.source_index] = "number"
    roles = np.tile(roles, preprocessor.window or 1)
    eval_splits = [dataset.scored_split]
    if len(dataset.validation) and any(map(_tunes_threshold, plan.targets)):
        eval_splits.append(dataset.validation)
    remove_markers = MarkerRemover(preprocessor)
    eval_inputs = np.concatenate(
        [split.preprocess(preprocessor)[:].reshape(len(split), -1) for split in eval_splits]
    )
    job = {
        "tasks": plan.targets.tasks,
        "trees": _should_train_boosting(dataset, roles),
        "roles": roles,
        "x": remove_markers(train.x[:], np).reshape(len(train.split), -1),
        "x_eval": remove_markers(eval_inputs, np),
    }
    for target_index, (y_true, sample_weights) in enumerate(train.split.training_targets):
        target = plan.targets.items[target_index]
        job[f"truth_{target_index}"] = y_true
        job[f"weight_{target_index}"] = plan.compute_training_weights(
            target.task, y_true, sample_weights
        )
        if _tunes_threshold(target) and not len(dataset.validation):
            row_keys = dataset.table.split_keys[train.split.row_indices]
            job[f"fold_{target_index}"] = assign_folds(row_keys, _FOLD_COUNT)
    return job


def _tunes_threshold(target: Target) -> bool:
    return bool(target.decision.threshold_objective or target.decision.false_positive_rate)


def _score_baselines(
    results: list[tuple[int, str, np.ndarray]], dataset: Dataset, plan: TrainingPlan
) -> BaselineMetrics:
    metrics_by_target: BaselineMetrics = [{} for _ in plan.targets]
    for target_index, name, output in results:
        if metrics := _compute_baseline_metrics(target_index, np.asarray(output), dataset, plan):
            metrics_by_target[target_index][name] = metrics
    return metrics_by_target


def _compute_baseline_metrics(
    target_index: int, output: np.ndarray, dataset: Dataset, plan: TrainingPlan
) -> Metrics:
    """Scores a baseline under the network's decision rule, tuning the threshold on its outputs."""
    target = plan.targets.items[target_index]
    scored_split = dataset.scored_split

    def make_predictions(split: Split, split_output: np.ndarray) -> Any:
        if split.examples.exposure is not None:  # The baseline predicts per unit of exposure.
            split_output = np.column_stack([split_output[:, 0] * split.exposure, split.exposure])
        return target.build_predictions(
            split_output, split.y_true_by_target[target_index], split.weight
        )

    if isinstance(task := target.task, ThresholdedTask) and _tunes_threshold(target):
        held_out = (
            dataset.validation if len(dataset.validation) else dataset.preprocessed_train.split
        )
        # A threshold configured for the network's anomaly score does not apply to a baseline's.
        target = replace(target, decision=replace(target.decision, threshold=None))
        with suppress(UserError):
            decision = task.tune_threshold(make_predictions(held_out, output[len(scored_split) :]))
            target = replace(target, decision=decision)
    scored_predictions = make_predictions(scored_split, output[: len(scored_split)])
    return scored_predictions.compute_metrics() if len(scored_predictions) else {}
