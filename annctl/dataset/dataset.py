"""A table's splits, with the features and tasks that were fitted on the training split."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from annctl.config.schema import Config
from annctl.data.hashing import hash_cells
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.duplicates import RowIdentity
from annctl.dataset.fitting import FittedPreprocessing, PreprocessingFitter
from annctl.dataset.row_hash_index import RowHashIndex
from annctl.dataset.split import Split
from annctl.dataset.splitting import (
    MIN_ROWS_TO_SPLIT,
    SplitKeys,
    assign_folds,
    compute_holdout_mask,
)
from annctl.dataset.warm_start.holdout import assign_unseen_folds, compute_unseen_holdout_mask
from annctl.dataset.warm_start.parent import ParentRun
from annctl.dataset.warm_start.row_usage import RowHasher
from annctl.features.base import Feature
from annctl.features.preprocessor import Preprocessor
from annctl.tasks.base import Task

_MAX_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_ROW_COUNT = 5000
_MAX_VALIDATION_IMAGE_COUNT = 1000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingTable:
    """The state of a training table that is the same for every split of its rows.

    Attributes:
        fitter: Fits the preprocessing on a training split.
        tasks: The unfitted task of each target.
        image_features: The image features by column, which are fitted before splitting.
        row_identity: The hashes that identify duplicate rows.
        split_keys: The keys that assign each source row to a split.
        validation_start: The index of the first source row of `data.validation`, whose rows
            follow those of `data.train`; None without it.
        ancestor_hasher: For a warm start, the source's hashes as each ancestor computed them.
        row_usage: For a warm start, each source row's `RowUsage` in the ancestors.
    """

    fitter: PreprocessingFitter
    tasks: list[Task]
    image_features: dict[str, Feature]
    row_identity: RowIdentity
    split_keys: SplitKeys
    validation_start: int | None = None
    ancestor_hasher: RowHasher | None = None
    row_usage: np.ndarray | None = None

    def match_validation_file(self, rows: Split) -> np.ndarray:
        """Returns a mask of the `rows` that come from `data.validation`."""
        if self.validation_start is None:
            return np.zeros(len(rows), bool)
        return rows.row_indices >= self.validation_start

    @property
    def members_hold_out_folds(self) -> bool:
        """Whether the network is an ensemble with no weights that its members share."""
        return (
            self.fitter.input_requirements.has_independent_members
            and not self.fitter.roles.has_encoders
        )

    def get_trainable_mask(self, rows: Split) -> np.ndarray:
        """Returns a mask of the `rows` that every task may train on."""
        pairs = zip(self.tasks, rows.y_true_by_target, strict=True)
        return np.logical_and.reduce([task.get_trainable_mask(y_true) for task, y_true in pairs])

    def split_rows(self, rows: Split, fraction: float, purpose: str) -> tuple[Split, Split]:
        """Holds out about `fraction` of `rows`, and logs a warning if that is impossible.

        Args:
            rows: The rows to split.
            fraction: The fraction to hold out, from 0 to 1.
            purpose: Name of the held-out split: "test" or "validation".

        Returns:
            The remaining rows and the held-out rows.
        """
        has_enough_rows = len(rows) >= MIN_ROWS_TO_SPLIT
        keys = self.split_keys[rows.row_indices]
        is_held_out = compute_holdout_mask(keys, fraction if has_enough_rows else 0)
        if self.row_usage is not None and is_held_out.any():
            usage = self.row_usage[rows.row_indices]
            is_held_out = compute_unseen_holdout_mask(keys, usage, fraction, purpose)
        if fraction and not is_held_out.any() and (purpose == "test" or has_enough_rows):
            reason = (
                "they form one group or share one time" if has_enough_rows else "there are too few"
            )
            log.warning(f"None of the {len(rows):,} rows is held out for {purpose}: {reason}.")
        return rows[~is_held_out], rows[is_held_out]

    def get_validation_fraction(self, row_count: int) -> float:
        """Returns `fit.validation_split`, or its default for `row_count` trainable rows.

        The default is 0 without training or with out-of-fold validation. Otherwise it is 0.2,
        reduced to cap the number of validation rows.
        """
        fit_config = self.fitter.config.fit
        if fit_config.validation_split is not None:
            return fit_config.validation_split
        if fit_config.epochs == 0 or (
            self.members_hold_out_folds and self.split_keys.times is None
        ):
            return 0
        max_row_count = (
            _MAX_VALIDATION_IMAGE_COUNT if self.image_features else _MAX_VALIDATION_ROW_COUNT
        )
        return min(_MAX_VALIDATION_FRACTION, max_row_count / row_count)


@dataclass(frozen=True)
class PreprocessedSplit:
    """A split and its network input `x`, in a seeded order that is independent of file order."""

    split: Split
    x: Any


@dataclass(frozen=True)
class Dataset:
    """The splits of a table, with the preprocessing that was fitted on the training split.

    Attributes:
        excluded: Labeled anomalies outside `test`, which only cross-validation scores.
        validated_on: For `fit.refit`, the dataset whose validation chose the training's settings.
    """

    table: TrainingTable
    preprocessing: FittedPreprocessing
    train: Split
    validation: Split
    test: Split
    excluded: Split
    validated_on: Dataset | None = None

    @classmethod
    def from_splits(cls, table: TrainingTable, train_and_validation: Split, test: Split) -> Self:
        """Holds out the validation split, and fits the preprocessing on the remaining rows.

        With `data.validation`, that split is its rows among `train_and_validation`.
        """
        is_trainable = table.get_trainable_mask(train_and_validation)
        rows = train_and_validation[is_trainable]
        if table.validation_start is None:
            fraction = table.get_validation_fraction(len(rows))
            train, validation = table.split_rows(rows, fraction, "validation")
        else:
            is_validation = table.match_validation_file(rows)
            train, validation = rows[~is_validation], rows[is_validation]
        fitted = table.fitter.fit(train, table.tasks, table.image_features)
        return cls(table, fitted, train, validation, test, train_and_validation[~is_trainable])

    @property
    def config(self) -> Config:
        """The user's config, before defaults are resolved."""
        return self.table.fitter.config

    @property
    def parent(self) -> ParentRun | None:
        """The run that a warm start continues."""
        return self.table.fitter.parent

    @property
    def roles(self) -> ColumnRoles:
        """Each column's role."""
        return self.table.fitter.roles

    @property
    def preprocessor(self) -> Preprocessor:
        """The fitted features."""
        return self.preprocessing.preprocessor

    @property
    def tasks(self) -> list[Task]:
        """The fitted tasks."""
        return self.preprocessing.tasks

    @property
    def validates_out_of_fold(self) -> bool:
        """Whether each training row is validated by the ensemble members that held it out."""
        if self.validated_on:
            return self.validated_on.validates_out_of_fold
        has_enough_rows = len(self.train) >= MIN_ROWS_TO_SPLIT
        return self.table.members_hold_out_folds and has_enough_rows and not len(self.validation)

    @property
    def has_validation(self) -> bool:
        """Whether there is a validation split or out-of-fold validation."""
        if self.validated_on:
            return self.validated_on.has_validation
        return self.validates_out_of_fold or len(self.validation) > 0

    @property
    def splits(self) -> dict[str, Split]:
        """The training, validation and test splits by name."""
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def scored_split_name(self) -> str:
        """The name of the first non-empty split of test, validation and train."""
        return next(name for name in ("test", "validation", "train") if len(self.splits[name]))

    @property
    def scored_split(self) -> Split:
        """The rows that the run's metrics are measured on."""
        return self.splits[self.scored_split_name]

    @property
    def has_test_file(self) -> bool:
        """Whether the test rows come from `data.test`."""
        return self.test.examples is not self.train.examples

    @cached_property
    def preprocessed_train(self) -> PreprocessedSplit:
        """The preprocessed training split, which the network and the baselines share."""
        return self._preprocess(self.train)

    @cached_property
    def preprocessed_validation(self) -> PreprocessedSplit | None:
        """The preprocessed validation split, or None if it is empty.

        It omits the rows of a class that no training row has, as can happen with `data.time`.
        Their loss grows with training, so they would select the first epoch and a high temperature.
        """
        if not len(self.validation):
            return None
        is_learnable = np.ones(len(self.validation), bool)
        for task, y_true in zip(self.tasks, self.validation.y_true_by_target, strict=True):
            trained_classes = np.flatnonzero(task.class_priors)
            if not task.is_multilabel and len(trained_classes) >= 2:
                is_learnable &= np.isin(y_true, trained_classes) | np.isnan(y_true)
        return self._preprocess(self.validation[is_learnable] or self.validation)

    def assign_training_folds(self, fold_count: int, is_warm_start: bool = True) -> np.ndarray:
        """Returns the fold index of each row of `preprocessed_train`, assigned in file order.

        In a warm start, a row keeps its fold, or has `NO_FOLD` if all members were trained on it.
        A model that does not start from the parent's weights passes `is_warm_start=False`.
        """
        indices, usage = self.train.row_indices, self.table.row_usage
        keys = self.table.split_keys[indices]
        fold_by_source_row = np.zeros(len(self.train.source), np.int32)
        fold_by_source_row[indices] = (
            assign_unseen_folds(keys, usage[indices], fold_count)
            if is_warm_start and usage is not None
            else assign_folds(keys, fold_count)
        )
        return fold_by_source_row[self.preprocessed_train.split.row_indices]

    @cached_property
    def in_training_set(self) -> np.ndarray:
        """Mask of the scored rows that also occur in the training or validation split."""
        scored_split = self.scored_split
        has_validation_file = self.table.validation_start is not None
        if self.has_test_file:
            indices = np.concatenate([self.train.row_indices, self.validation.row_indices])
            trained = Split(self.train.examples, indices)
            is_from_file = self.table.match_validation_file(trained)
            return self._match_rows(scored_split, trained[~is_from_file]) | self._match_rows(
                scored_split, trained[is_from_file]
            )
        if has_validation_file and self.scored_split_name == "validation":
            return self.validation_in_training_set
        if has_validation_file:
            return self._match_rows(scored_split, self.validation)
        return np.full(len(scored_split), self.scored_split_name == "train")

    @property
    def validation_in_training_set(self) -> np.ndarray:
        """Mask of the rows of `data.validation` that also occur in the training split."""
        held_out = self.test[:0] if self.has_test_file else self.test
        return self._match_rows(self.validation, self.train, held_out)

    @property
    def group_ids(self) -> np.ndarray | None:
        """A hash per scored row that dependent rows share, or None if all rows are independent."""
        scored_split, group_column = self.scored_split, self.roles.named_columns.group
        if scored_split.examples is self.train.examples:
            return self.table.split_keys.group_ids[scored_split.row_indices]
        if (
            group_column
            and group_column in scored_split.source.columns
            and not self.preprocessor.window
        ):
            return hash_cells(scored_split.get_column(group_column))
        if self.table.row_identity.used_hashes.has_coincidental_duplicates:
            return None
        return scored_split.source.used_hashes[scored_split.row_indices]

    def _match_rows(self, rows: Split, reference: Split, others: Split | None = None) -> np.ndarray:
        """Returns a mask of the `rows` of one file that occur among the `reference` of another.

        `others` are the remaining rows of the file of `reference`.
        """
        identity, is_match = self.table.row_identity, np.zeros(len(rows), bool)
        for reference_hashes, hashes in (
            (identity.content_hashes, rows.source.hashes),
            (identity.used_hashes, rows.source.used_hashes),
        ):
            hash_index = RowHashIndex(
                reference_hashes.values[reference.row_indices],
                reference_hashes.values[(others or reference[:0]).row_indices],
                reference_hashes.has_coincidental_duplicates,
            )
            is_match |= hash_index.match_training_rows(hashes[rows.row_indices])
        return is_match

    def _preprocess(self, split: Split) -> PreprocessedSplit:
        shuffled = split.shuffle(self.table.row_identity.content_hashes.values, self.config.seed)
        return PreprocessedSplit(shuffled, shuffled.preprocess(self.preprocessor))
