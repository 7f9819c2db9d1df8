"""row_hashes.npz: the rows that a run and its ancestors used, and their matching in a new file."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from annctl.data.hashing import hash_cells
from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table
from annctl.dataset.warm_start.row_usage import (
    AncestorRows,
    HashedRowSet,
    RowHasher,
    RowUsage,
    UsedRows,
    merge_usage,
)
from annctl.runs.lineage import describe_ancestor
from annctl.runs.record import Ancestor, TabularDataRecord
from annctl.runs.run import ROW_HASHES_FILE, Run

if TYPE_CHECKING:
    from pathlib import Path

    from annctl.config.schema import Config
    from annctl.dataset.dataset import Dataset
    from annctl.dataset.split import Split

Arrays = dict[str, np.ndarray]
# The keys of the file. A prefix selects the hashed columns.
_CONTENT_PREFIX, _USED_PREFIX = "", "used_"
_REFIT_KEY, _VALIDATION_FILE_KEY, _TRAIN_USAGE_KEY = "refit", "validation_file", "train_usage"
_TRAIN_FILE_NAME, _GROUPS_NAME = "train_file", "groups"
_TRAIN_TIMES_KEY = "train_times"


def save_row_hashes(
    run_directory: Path, dataset: Dataset, config: Config, refit_rows: Split | None = None
) -> None:
    """Writes row_hashes.npz: the hashes of each split of `data.train`, and of `data.validation`.

    Args:
        run_directory: Receives the file.
        dataset: The splits on which the run was evaluated.
        config: The resolved config.
        refit_rows: The rows on which the stored model was then retrained, if it was.
    """
    table, indices_by_key = dataset.table, {}
    splits = dataset.splits | ({_REFIT_KEY: refit_rows} if refit_rows else {})
    for name, split in splits.items():
        if split.examples is dataset.train.examples:
            indices_by_key[name] = split.row_indices[~table.match_validation_file(split)]
        else:
            indices_by_key[name] = split.row_indices[:0]
    if table.validation_start is not None:
        indices_by_key[_VALIDATION_FILE_KEY] = dataset.validation.row_indices
    identity = table.row_identity
    hashes_by_prefix = {_CONTENT_PREFIX: identity.content_hashes}
    if identity.used_hashes is not identity.content_hashes:
        hashes_by_prefix[_USED_PREFIX] = identity.used_hashes
    arrays = {
        prefix + key: hashes.values[indices]
        for prefix, hashes in hashes_by_prefix.items()
        for key, indices in indices_by_key.items()
    }
    usage = _compute_usage(dataset, config, refit_rows)
    arrays[_TRAIN_USAGE_KEY] = usage[indices_by_key["train"]]
    if table.split_keys.times is not None:
        arrays[_TRAIN_TIMES_KEY] = table.split_keys.times[usage >= RowUsage.TRAIN]
    if table.split_keys.is_grouped:
        arrays |= _to_arrays(_GROUPS_NAME, _collect_groups(dataset, usage))
    arrays |= _collect_ancestor_arrays(dataset, usage)
    np.savez(run_directory / ROW_HASHES_FILE, allow_pickle=False, **arrays)


def load_used_rows(run: Run) -> list[AncestorRows]:
    """Returns the rows of each run in the lineage of a tabular run, ending with its own."""
    arrays = run.load_arrays(ROW_HASHES_FILE)
    arrays |= _convert_own_arrays(arrays, is_refitted=run.record.refit is not None)
    ancestors = {f"ancestor_{index}_": item for index, item in enumerate(run.record.lineage)}
    return [
        _read_ancestor_rows(ancestor, arrays, key_prefix)
        for key_prefix, ancestor in (ancestors | {"": describe_ancestor(run)}).items()
    ]


class TrainingRowMatcher:
    """Finds the rows that a run or an ancestor trained on, in a file that is read in chunks."""

    def __init__(self, run: Run) -> None:
        self._hasher = RowHasher(load_used_rows(run))

    def add_chunk(
        self, table: Table, parsed_columns: Mapping[str, ParsedColumn], row_indices: np.ndarray
    ) -> None:
        """Hashes the rows of `table` at `row_indices`, reusing `parsed_columns`."""
        self._hasher.add_chunk(table, parsed_columns, row_indices)

    def compute_mask(self) -> np.ndarray | None:
        """Returns which added rows are training rows; None if the file lacks a hashed column."""
        return None if self._hasher.find_unmatchable_ancestor() else self._hasher.match_seen_rows()


def _compute_usage(dataset: Dataset, config: Config, refit_rows: Split | None) -> np.ndarray:
    """Returns the `RowUsage` of each row of the training source, for the stored model."""
    usage = np.zeros(len(dataset.train.source), np.int16)
    if not dataset.has_test_file:
        usage[dataset.test.row_indices] = RowUsage.TEST
    usage[dataset.validation.row_indices] = RowUsage.VALIDATION
    usage[(refit_rows or dataset.train).row_indices] = RowUsage.TRAIN
    if dataset.validates_out_of_fold and not refit_rows:
        fold_ids = dataset.assign_training_folds(config.fit.ensemble_folds or 2)
        fine_tune = config.fit.fine_tune
        if fine_tune and fine_tune.layers:  # It trains all members on every fold but the first.
            fold_ids = np.where(fold_ids > 0, RowUsage.TRAIN - RowUsage.FIRST_FOLD, fold_ids)
        usage[dataset.preprocessed_train.split.row_indices] = RowUsage.FIRST_FOLD + fold_ids
    return usage


def _collect_groups(dataset: Dataset, usage: np.ndarray) -> UsedRows:
    """Returns the usage of each value of `data.group`."""
    column = dataset.train.source.load_column(dataset.roles.named_columns.group or "")
    is_present = ~column.is_missing()
    hashes = hash_cells(column)[is_present]
    distinct_hashes, indices = np.unique(hashes, return_index=True)
    return UsedRows(distinct_hashes, merge_usage(hashes, usage[is_present])[indices])


def _collect_ancestor_arrays(dataset: Dataset, usage: np.ndarray) -> Arrays:
    """Returns the ancestors' rows, without those that the run's own hashes will match."""
    hasher, identity = dataset.table.ancestor_hasher, dataset.table.row_identity
    if hasher is None:
        return {}
    arrays: Arrays = {}
    # With coincidental duplicates, the run's own hashes only match its whole file.
    can_supersede = not identity.used_hashes.has_coincidental_duplicates
    for index, ancestor in enumerate(hasher.ancestors):
        for row_set in ancestor.row_sets:
            rows, hashes = row_set.rows, hasher.get_hashes(row_set)
            if can_supersede and hashes is not None:
                rows = rows.remove_superseded(hashes, usage)
            arrays |= _to_arrays(f"ancestor_{index}_{row_set.name}", rows)
        if ancestor.groups is not None:
            arrays |= _to_arrays(f"ancestor_{index}_{_GROUPS_NAME}", ancestor.groups)
    return arrays


def _convert_own_arrays(arrays: Arrays, is_refitted: bool) -> Arrays:
    """Converts the hashes by split to the layout in which those of ancestors are stored."""
    converted: Arrays = {}
    for prefix in (_CONTENT_PREFIX, _USED_PREFIX):
        if f"{prefix}train" not in arrays:
            continue
        train, validation, test = (
            arrays[prefix + name] for name in ("train", "validation", "test")
        )
        # A run without the key did not store its folds, so every member may have seen each row.
        train_usage = arrays.get(_TRAIN_USAGE_KEY, RowUsage.TRAIN)
        if (refit := arrays.get(prefix + _REFIT_KEY)) is not None:
            train, train_usage = refit, RowUsage.TRAIN
            validation, test = validation[:0], test[~np.isin(test, refit)]
        parts = [(train, train_usage), (validation, RowUsage.VALIDATION), (test, RowUsage.TEST)]
        converted |= _to_arrays(prefix + _TRAIN_FILE_NAME, UsedRows.from_parts(parts))
        if (hashes := arrays.get(prefix + _VALIDATION_FILE_KEY)) is not None:
            parts = [(hashes, RowUsage.TRAIN if is_refitted else RowUsage.VALIDATION)]
            converted |= _to_arrays(prefix + _VALIDATION_FILE_KEY, UsedRows.from_parts(parts))
    return converted


def _read_ancestor_rows(ancestor: Ancestor, arrays: Arrays, key_prefix: str) -> AncestorRows:
    data = ancestor.data
    assert isinstance(data, TabularDataRecord)

    def read_rows(name: str, has_coincidental_duplicates: bool = False) -> UsedRows | None:
        if (hashes := arrays.get(f"{key_prefix}{name}_hashes")) is None:
            return None
        covers_time = data.content_covers_time and not name.startswith(_USED_PREFIX)
        usage = arrays[f"{key_prefix}{name}_usage"]
        return UsedRows(hashes, usage, has_coincidental_duplicates, covers_time)

    column_sets = (
        (_CONTENT_PREFIX, data.content_formats, data.has_coincidental_duplicates),
        (_USED_PREFIX, data.used_formats, data.used_has_coincidental_duplicates),
    )
    row_sets = [
        HashedRowSet(
            prefix + name, rows, formats, ancestor.missing_markers, data.hashed_image_bytes
        )
        for prefix, formats, has_duplicates in column_sets
        for name in (_TRAIN_FILE_NAME, _VALIDATION_FILE_KEY)
        if formats and (rows := read_rows(prefix + name, has_duplicates)) is not None
    ]
    return AncestorRows(
        ancestor.path,
        row_sets,
        ancestor.fold_count,
        ancestor.group_column,
        read_rows(_GROUPS_NAME),
        arrays.get(key_prefix + _TRAIN_TIMES_KEY),
    )


def _to_arrays(name: str, rows: UsedRows) -> Arrays:
    return {f"{name}_hashes": rows.hashes, f"{name}_usage": rows.usage}
