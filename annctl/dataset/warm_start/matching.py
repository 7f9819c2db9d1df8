"""Finds how the ancestors of a warm start used each row of its tables."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from annctl.config.schema import Config
from annctl.data.hashing import hash_cells
from annctl.dataset.split import Split
from annctl.dataset.splitting import SplitKeys
from annctl.dataset.warm_start.parent import ParentRun
from annctl.dataset.warm_start.row_usage import (
    AncestorRows,
    RowHasher,
    RowUsage,
    UsedRows,
    merge_usage,
)
from annctl.errors import format_quoted_list
from annctl.names import normalize_column_name
from annctl.reason_codes import Reason, ReasonCode

Matches = list[tuple[UsedRows, np.ndarray]]  # An ancestor's rows, and the table's hashes for them.
_MAX_EDITED_FRACTION = 0.1  # Of the unrecognized rows of one time, if they are to be held out.
log = logging.getLogger(__name__)


def compute_row_usage(
    parent: ParentRun, hasher: RowHasher, rows: Split, keys: SplitKeys, config: Config
) -> np.ndarray:
    """Returns the `RowUsage` of each source row in all ancestors, shared within its group.

    Args:
        parent: The run of `--init-from`.
        hasher: Has hashed the whole source.
        rows: The usable rows of the source.
        keys: The keys of all source rows, whose groups include duplicates.
        config: The new run's config.

    Raises:
        UserError: If an ancestor's rows or groups cannot be recognized.
    """
    _require_hashed_columns(parent, hasher)
    fold_count, usages = config.fit.ensemble_folds or parent.fold_count, []
    for ancestor in parent.ancestors:
        pairs = ((row_set.rows, hasher.get_hashes(row_set)) for row_set in ancestor.row_sets)
        matches = [(used_rows, hashes) for used_rows, hashes in pairs if hashes is not None]
        if keys.is_grouped:
            matches += _match_groups(
                parent, ancestor, hasher, rows, " + ".join(config.data.group_columns)
            )
        for used_rows, hashes in matches:
            usage = used_rows.look_up_usage(hashes)
            has_same_folds = ancestor.fold_count == fold_count
            usages.append(usage if has_same_folds else np.minimum(usage, RowUsage.TRAIN))
    group_ids = np.tile(keys.group_ids, len(usages))
    usage = merge_usage(group_ids, np.concatenate(usages))[: len(keys.group_ids)]
    trained_count = np.count_nonzero(usage[rows.row_indices] >= RowUsage.TRAIN)
    log.info(
        f"Starting from {parent.run.path}, which was trained on {trained_count:,} of these "
        f"{len(rows):,} rows. They are not held out."
    )
    training_times = parent.ancestors[-1].training_times
    if keys.times is None or training_times is None:
        return usage
    is_edited = _match_edited_rows(keys.times, usage, training_times)
    if edited_count := np.count_nonzero(is_edited[rows.row_indices]):
        log.warning(
            f"{edited_count:,} other rows have the data.time of training rows that data.train now "
            "lacks. They may be those rows with edited values, so they are not held out either."
        )
    return merge_usage(keys.group_ids, np.where(is_edited, RowUsage.TRAIN, usage))


def _match_edited_rows(
    times: np.ndarray, usage: np.ndarray, training_times: np.ndarray
) -> np.ndarray:
    """Returns a mask of the unrecognized rows that may be training rows with edited values.

    Args:
        times: The time of each source row.
        usage: Its `RowUsage`, according to its hash.
        training_times: The time of each row that the parent was trained on.
    """

    def count_by_row(counted_times: np.ndarray) -> np.ndarray:
        return pd.Series(counted_times).value_counts().reindex(times, fill_value=0).to_numpy()

    is_unseen = usage == RowUsage.UNSEEN
    absent_counts = count_by_row(training_times) - count_by_row(times[usage >= RowUsage.TRAIN])
    return is_unseen & (absent_counts > _MAX_EDITED_FRACTION * count_by_row(times[is_unseen]))


def exclude_seen_rows(rows: Split, parent: ParentRun, hasher: RowHasher, source_key: str) -> Split:
    """Returns the rows of a held-out source without those that an ancestor has used.

    Args:
        rows: The usable rows of the source. The others are added to its exclusions.
        parent: The run of `--init-from`.
        hasher: Has hashed the whole source.
        source_key: "validation" or "test". An ancestor's validation rows may validate again.
    """
    _require_hashed_columns(parent, hasher)
    min_usage = RowUsage.TRAIN if source_key == "validation" else RowUsage.VALIDATION
    is_seen = hasher.match_seen_rows(rows.row_indices, min_usage)
    if is_seen.all():
        problem = f"it or an ancestor was trained on every row of data.{source_key}."
        raise parent.make_error(problem, f"Give new rows as data.{source_key}.")
    reason = Reason(ReasonCode.SEEN_BY_ANCESTOR, source_key)
    return replace(rows[~is_seen], examples=rows.examples.with_exclusions({reason: is_seen.sum()}))


def _require_hashed_columns(parent: ParentRun, hasher: RowHasher) -> None:
    if ancestor := hasher.find_unmatchable_ancestor():
        columns = format_quoted_list(ancestor.row_sets[-1].column_formats, 20)
        problem = f"the rows that {ancestor.path} was trained on cannot be recognized."
        raise parent.make_error(problem, f"Give data that has the columns {columns}.")


def _match_groups(
    parent: ParentRun, ancestor: AncestorRows, hasher: RowHasher, rows: Split, column: str
) -> Matches:
    """Matches the ancestor's groups. If it stored none, all its rows must be in the table."""
    key, source = normalize_column_name(column), rows.source
    if ancestor.groups and normalize_column_name(ancestor.group_column or "") == key:
        name = next(name for name in source.columns if normalize_column_name(name) == key)
        return [(ancestor.groups, hash_cells(source.load_column(name)))]
    absent_counts = Counter[tuple[str, ...]]()  # By hashed columns, any set of which suffices.
    for row_set in filter(hasher.can_match, ancestor.row_sets):
        hashes = hasher.get_hashes(row_set)
        absent_counts[tuple(row_set.column_formats)] += (
            0 if hashes is None else row_set.rows.count_absent_rows(hashes)
        )
    if absent_count := min(absent_counts.values(), default=0):
        problem = (
            f"{ancestor.path} did not store its values of '{column}' (data.group), and "
            f"{absent_count:,} of its training rows are not in data.train, so a group that it was "
            "trained on could be held out."
        )
        raise parent.make_error(problem, "Add its training file to data.train.")
    return []
