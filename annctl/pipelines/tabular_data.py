"""The tabular pipeline's steps from a config to a dataset. Imports pydantic, but no TensorFlow."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple, Self

from annctl.config.data import format_target_setting
from annctl.config.raw_config import RawConfig
from annctl.dataset.dataset import Dataset
from annctl.dataset.description import describe_dataset
from annctl.dataset.folds import Fold, make_folds
from annctl.dataset.loading import load_dataset
from annctl.dataset.refit import build_refit_dataset, select_refit_rows
from annctl.errors import UserError
from annctl.evaluation.baselines.runner import BaselineMetrics, start_baseline_training
from annctl.features.model_files import REQUIRED_PACKAGES
from annctl.features.pretrained.registry import PRETRAINED_FEATURES_BY_TYPE
from annctl.network.plan import get_task_settings
from annctl.network.refit_plan import resolve_refit_plan
from annctl.pipelines.base import InferredConfig, TrainingData
from annctl.runs.job import TrainingJob
from annctl.training.boosting.background import TreeCollector, train_trees_in_background
from annctl.training.policy import plan_for_device

_ENCODER_COMMENT = "a pretrained model, which train downloads once"
log = logging.getLogger(__name__)


class Workers(NamedTuple):
    """Handles on the processes that train the gradient-boosted trees and the baselines."""

    trees: TreeCollector
    collect_baselines: Callable[[], BaselineMetrics]


@dataclass(frozen=True)
class TabularData(TrainingData):
    """A table's splits, and its cross-validation folds if `--folds` is given."""

    dataset: Dataset
    folds: list[Fold]

    def compute_content_digest(self) -> int:
        """Hashes the rows with their image files, and the layers, which depend on the device."""
        layers_digest = zlib.crc32(repr(self.plan.config.model.layers).encode())
        return int(self.dataset.train.source.hashes.sum()) + layers_digest

    @cached_property
    def refit_data(self) -> Self | None:
        """The dataset and the plan of `fit.refit`; None if there is no refit."""
        if (rows := select_refit_rows(self.dataset)) is None:
            return None
        dataset = build_refit_dataset(self.dataset, rows)
        try:
            return self._with_refit_dataset(dataset)
        except UserError as error:
            return self.keep_first_preprocessing(dataset, error)

    def keep_first_preprocessing(self, refit_dataset: Dataset, error: UserError) -> Self:
        """Returns the data of a refit whose layers reject the new preprocessing with `error`."""
        dataset = replace(refit_dataset, table=self.dataset.table, preprocessing=self.preprocessing)
        refit_data = self._with_refit_dataset(dataset)
        log.warning(
            "The refit keeps the first preprocessing, so categories that only the held-out rows "
            f"have stay unknown. With preprocessing fitted on all rows: {error.problem}"
        )
        return refit_data

    def _with_refit_dataset(self, dataset: Dataset) -> Self:
        plan = resolve_refit_plan(self.plan, dataset)
        return replace(self, plan=plan, preprocessing=dataset.preprocessing, dataset=dataset)

    @contextmanager
    def start_workers(self) -> Iterator[Workers]:
        """Starts the worker processes, which are stopped on exit."""
        # The baselines train on the same rows as the model that is scored.
        scored_data = self.refit_data if self.refit_data and self.dataset.has_test_file else self
        with (
            train_trees_in_background(self.dataset, self.plan) as trees,
            start_baseline_training(scored_data.dataset, scored_data.plan) as collect_baselines,
        ):
            yield Workers(trees, collect_baselines)


def load_data(job: TrainingJob) -> TabularData:
    """Implements `TabularPipeline.load`."""
    dataset = load_dataset(job.config, job.parent_run)
    plan = plan_for_device(dataset, dataset.config, job.device)
    folds = make_folds(dataset, job.fold_count) if job.fold_count else []
    description = describe_dataset(dataset)
    if dataset.validates_out_of_fold:
        description = replace(description, fold_count=plan.config.fit.ensemble_folds or 2)
    return TabularData(plan, dataset.preprocessing, description, dataset, folds)


def infer_config(draft: RawConfig) -> InferredConfig:
    """Implements `TabularPipeline.infer_config`."""
    data = load_data(TrainingJob(draft.validate(), device="cpu"))
    dataset, description = data.dataset, data.description
    target = format_target_setting(dataset.roles.named_columns.targets)
    preprocessing = data.plan.config.to_dict()["preprocessing"]
    for column, column_type in _find_encoder_candidates(dataset).items():
        preprocessing[column] = {"type": column_type, "encoder": "auto"}
        description.columns[column]["values"] = _ENCODER_COMMENT
    data_settings = {"target": target, **get_task_settings(dataset.tasks)}
    return InferredConfig(description, data_settings, preprocessing)


def _find_encoder_candidates(dataset: Dataset) -> dict[str, str]:
    """Returns the type of each text or image column whose preprocessing is not configured."""
    if dataset.config.model.layers or not all(map(find_spec, REQUIRED_PACKAGES)):
        return {}
    return {
        column: column_type
        for column, column_type in dataset.preprocessor.column_types.items()
        if column_type in PRETRAINED_FEATURES_BY_TYPE
        and column not in dataset.roles.named_columns.column_configs
    }
