"""`train --folds` and `--repeats`: the variation of the metrics across splits and seeds."""

import logging

import numpy as np

from annctl.dataset.dataset import Dataset
from annctl.dataset.folds import Fold
from annctl.dataset.split import Split
from annctl.metrics.registry import Metrics
from annctl.network.plan import resolve_training_plan
from annctl.runs.job import TrainingJob
from annctl.runs.scores import CrossValidationSummary, MetricDistribution
from annctl.training.boosting.background import train_trees_in_background
from annctl.training.distribute import Devices
from annctl.training.model_training import TrainedModel, train_model
from annctl.training.observer import TrainingObserver

log = logging.getLogger(__name__)


def cross_validate_and_repeat(
    job: TrainingJob,
    dataset: Dataset,
    folds: list[Fold],
    main_model: TrainedModel,
    devices: Devices,
) -> tuple[CrossValidationSummary | None, CrossValidationSummary | None]:
    """Trains the additional models, and returns the summaries of `--folds` and `--repeats`.

    `main_model` is the run's own model, and counts as the first repeat.
    """

    def train_and_score(data: Dataset, seed: int, progress_message: str) -> Metrics:
        log.info(progress_message)
        config = data.config.model_copy(update={"seed": seed})
        plan = resolve_training_plan(data, config, "gpu" if devices.uses_gpu else "cpu")
        with train_trees_in_background(data, plan) as trees:
            return _compute_metrics(
                train_model(data, plan, devices, TrainingObserver(), collect_trees=trees),
                data.scored_split,
            )

    seed = job.config.seed
    fold_metrics = []
    seed_metrics = []
    for fold_number, fold in enumerate(folds, 1):
        data = Dataset.from_splits(dataset.table, fold.train_and_validation, fold.held_out)
        fold_metrics.append(train_and_score(data, seed, f"Fold {fold_number} of {job.fold_count}"))
    if job.repeat_count:
        seed_metrics.append(_compute_metrics(main_model, dataset.scored_split))
        for seed_offset in range(1, job.repeat_count):
            progress_message = f"Seed {seed_offset + 1} of {job.repeat_count}"
            seed_metrics.append(train_and_score(dataset, seed + seed_offset, progress_message))
    return _summarize_metrics(fold_metrics), _summarize_metrics(seed_metrics)


def _compute_metrics(model: TrainedModel, split: Split) -> Metrics:
    """Returns the metrics on `split`, prefixed with the target's name if there are several."""
    metrics: Metrics = {}
    for prefix, predictions in zip(
        model.model.targets.prefixes, model.predict_split(split), strict=True
    ):
        if len(predictions):
            metrics |= {
                prefix + name: value for name, value in predictions.compute_metrics().items()
            }
    return metrics


def _summarize_metrics(results: list[Metrics]) -> CrossValidationSummary | None:
    if not results:
        return None
    metrics = {}
    for name in results[0]:
        values = np.array([result.get(name, np.nan) for result in results])
        metrics[name] = MetricDistribution(
            mean=values.mean(),
            std=values.std(ddof=1),
            min=values.min(),
            max=values.max(),
            values=values.tolist(),
        )
    return {"count": len(results), "metrics": metrics}
