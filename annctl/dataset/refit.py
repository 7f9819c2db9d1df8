"""The dataset of `fit.refit`: all rows that may be trained on, with refitted preprocessing."""

from dataclasses import replace

import numpy as np

from annctl.dataset.dataset import Dataset, TrainingTable
from annctl.dataset.feature_selection import FeatureSelector
from annctl.dataset.split import Split


def select_refit_rows(dataset: Dataset) -> Split | None:
    """Returns the rows of `data.train` and `data.validation`; None if there is nothing to refit.

    Labeled anomalies and the rows of `data.test` are never trained on.
    """
    config = dataset.config
    if not config.should_refit or config.fit.epochs == 0:
        return None
    splits = [dataset.train, _exclude_test_file_rows(dataset)]
    if not dataset.has_test_file:
        splits.append(dataset.test[dataset.table.get_trainable_mask(dataset.test)])
    row_indices = np.sort(np.concatenate([split.row_indices for split in splits]))
    if len(row_indices) == len(dataset.train):
        return None
    return Split(dataset.train.examples, row_indices)


def build_refit_dataset(dataset: Dataset, rows: Split) -> Dataset:
    """Fits the preprocessing on `rows`, the result of `select_refit_rows(dataset)`."""
    table = _reconsider_time_column(dataset, rows)
    return Dataset(
        table,
        table.fitter.fit(rows, table.tasks, table.image_features),
        train=rows,
        validation=rows[:0],
        test=dataset.test if dataset.has_test_file else rows[:0],
        excluded=dataset.excluded,
        validated_on=dataset,
    )


def _exclude_test_file_rows(dataset: Dataset) -> Split:
    """Returns the validation split, without the rows of `data.validation` in `data.test`."""
    validation, test = dataset.validation, dataset.test
    hashes = dataset.table.row_identity.used_hashes
    if not dataset.has_test_file or hashes.has_coincidental_duplicates:
        return validation
    test_hashes = test.source.used_hashes[test.row_indices]
    is_shared = np.isin(hashes.values[validation.row_indices], test_hashes)
    return validation[~(is_shared & dataset.table.match_validation_file(validation))]


def _reconsider_time_column(dataset: Dataset, rows: Split) -> TrainingTable:
    """Makes a time column that was dropped as an identifier a feature, if it predicts on `rows`.

    It is the only input by which the model can learn a change in the newest rows. A separate file
    need not have a dropped column, so it stays dropped with one.
    """
    table, roles, data_config = dataset.table, dataset.roles, dataset.config.data
    name = roles.named_columns.time or ""
    is_dropped = name in roles.candidates and name not in roles.features
    if not is_dropped or data_config.test or data_config.validation:
        return table
    selector = FeatureSelector(rows, table.split_keys, table.tasks, table.fitter.input_requirements)
    selected, _ = selector.select_features(
        replace(roles, candidates={name: roles.candidates[name]}, integer_columns=[])
    )
    return replace(table, fitter=replace(table.fitter, roles=selected))
