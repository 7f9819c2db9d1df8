"""How the ancestors of a warm start used each row, and the matching of rows by their hashes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd

from annctl.data.content import parse_hashed_columns
from annctl.data.duplicates import make_hashes_unique
from annctl.data.hashing import hash_rows
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.data.table import Table
from annctl.dataset.row_hash_index import RowHashIndex


class RowUsage(IntEnum):
    """The codes of a `usage` array, which runs store.

    `FIRST_FOLD + f` is a training row that the ensemble members of fold `f` never trained on.
    """

    UNSEEN = 0
    TEST = 1
    VALIDATION = 2
    TRAIN = 3
    FIRST_FOLD = 4


def merge_usage(keys: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """Gives all rows with equal `keys` the strongest `usage` among them.

    Training rows keep their fold only if it is the same for all, and otherwise become `TRAIN`.
    """
    indices, distinct_keys = pd.factorize(keys)
    max_usage = np.zeros(len(distinct_keys), np.int16)
    np.maximum.at(max_usage, indices, usage)
    has_other_fold = (usage >= RowUsage.TRAIN) & (usage != max_usage[indices])
    max_usage[indices[has_other_fold]] = RowUsage.TRAIN
    return max_usage[indices]


@dataclass(frozen=True)
class UsedRows:
    """The hashes of one source's rows or groups, and the `RowUsage` of each.

    Attributes:
        has_coincidental_duplicates: If true, the hashes were made unique by occurrence index.
        covers_time: Whether the hashes cover all columns, and `data.time` among them.
    """

    hashes: np.ndarray
    usage: np.ndarray
    has_coincidental_duplicates: bool = False
    covers_time: bool = False

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[np.ndarray, np.ndarray | int]]) -> Self:
        """Concatenates pairs of hashes and their usage, which may be one value for all."""
        usage = [np.broadcast_to(usage, len(hashes)) for hashes, usage in parts]
        hashes = np.concatenate([hashes for hashes, _ in parts])
        return cls(hashes, np.concatenate(usage).astype(np.int16))

    def __getitem__(self, mask: np.ndarray) -> Self:
        return replace(self, hashes=self.hashes[mask], usage=self.usage[mask])

    def to_index(self, min_usage: RowUsage = RowUsage.VALIDATION) -> RowHashIndex:
        """Returns the index that finds the rows with at least `min_usage` in a scored file."""
        is_seen = self.usage >= min_usage
        return RowHashIndex(
            self.hashes[is_seen],
            self.hashes[~is_seen],
            self.has_coincidental_duplicates,
            self.covers_time,
        )

    def look_up_usage(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the usage of each of `hashes`, which cover a whole table.

        Among coincidental duplicates, as many of the first occurrences match as there are here.
        """
        if self.has_coincidental_duplicates:
            hashes = make_hashes_unique(hashes)
        usage = np.pad(self.usage, (len(hashes), 0))
        return merge_usage(np.concatenate([hashes, self.hashes]), usage)[: len(hashes)]

    def count_absent_rows(self, hashes: np.ndarray) -> int:
        """Returns how many training and validation rows a table with `hashes` lacks."""
        if self.has_coincidental_duplicates:
            hashes = make_hashes_unique(hashes)
        return int((~np.isin(self.to_index().training_hashes, hashes)).sum())

    def remove_superseded(self, hashes: np.ndarray, usage: np.ndarray) -> Self:
        """Returns a copy without the rows that a descendant records with a usage as strong.

        Args:
            hashes: The hash of each row of the descendant's table.
            usage: The descendant's usage of those rows, and then of any of `data.validation`.
        """
        if self.has_coincidental_duplicates:  # Only a whole file can be recognized.
            return self
        later_usage = UsedRows(hashes, usage[: len(hashes)]).look_up_usage(self.hashes)
        return self[later_usage < np.minimum(self.usage, RowUsage.TRAIN)]


@dataclass(frozen=True, eq=False)
class HashedRowSet:
    """The rows of one source of one run, with the settings that reproduce their hashes.

    Attributes:
        name: Identifies the set within its run.
        missing_markers: The run's `data.missing`.
        hashed_image_bytes: Number of trailing bytes of an image that are hashed; None for all.
    """

    name: str
    rows: UsedRows
    column_formats: dict[str, ColumnFormat]
    missing_markers: list[str]
    hashed_image_bytes: int | None


@dataclass(frozen=True)
class AncestorRows:
    """The rows that one run of a lineage used.

    Attributes:
        path: The run's directory, for messages.
        row_sets: Its rows by source and by set of hashed columns.
        fold_count: Its `fit.ensemble_folds`, to which the folds in `row_sets` refer.
        group_column: Its `data.group`.
        groups: The usage of each value of `group_column`, if the run stored that.
        training_times: The `data.time` of each training row, if the run stored that.
    """

    path: str
    row_sets: list[HashedRowSet]
    fold_count: int | None
    group_column: str | None
    groups: UsedRows | None
    training_times: np.ndarray | None = None


class RowHasher:
    """Hashes a table that is read in chunks, as each of `ancestors` hashed its own rows."""

    def __init__(self, ancestors: list[AncestorRows]) -> None:
        self.ancestors = ancestors
        self._chunks: dict[HashedRowSet, list[np.ndarray]] = {
            row_set: [] for ancestor in ancestors for row_set in ancestor.row_sets
        }

    def add_chunk(
        self,
        table: Table,
        parsed_columns: Mapping[str, ParsedColumn],
        row_indices: np.ndarray | slice = slice(None),
    ) -> None:
        """Hashes the rows of `table` at `row_indices`, reusing `parsed_columns` where it can."""
        for row_set, chunks in list(self._chunks.items()):
            if not all(map(table.find_column, row_set.column_formats)):
                del self._chunks[row_set]
                continue
            if not len(row_set.rows.hashes):
                continue
            if set(row_set.missing_markers) == set(table.options.missing):
                columns = parse_hashed_columns(table, row_set.column_formats, parsed_columns)
            else:
                options = replace(table.options, missing=row_set.missing_markers)
                columns = parse_hashed_columns(
                    replace(table, options=options), row_set.column_formats, {}
                )
            chunks.append(hash_rows(columns, row_set.hashed_image_bytes)[row_indices])

    def get_hashes(self, row_set: HashedRowSet) -> np.ndarray | None:
        """Returns the table's hashes; None if `row_set` is empty or the table lacks a column."""
        chunks = self._chunks.get(row_set)
        return np.concatenate(chunks) if chunks else None

    def can_match(self, row_set: HashedRowSet) -> bool:
        """Returns whether the table has all columns of `row_set`."""
        return row_set in self._chunks

    def find_unmatchable_ancestor(self) -> AncestorRows | None:
        """Returns an ancestor with rows of which the table lacks a column in every set."""
        for ancestor in self.ancestors:
            has_rows = any(len(row_set.rows.hashes) for row_set in ancestor.row_sets)
            if has_rows and not any(map(self.can_match, ancestor.row_sets)):
                return ancestor
        return None

    def match_seen_rows(
        self,
        row_indices: np.ndarray | slice = slice(None),
        min_usage: RowUsage = RowUsage.VALIDATION,
    ) -> np.ndarray:
        """Returns which added rows, at `row_indices`, had at least `min_usage` in an ancestor."""
        masks = [
            row_set.rows.to_index(min_usage).match_training_rows(
                np.concatenate(chunks)[row_indices]
            )
            for row_set, chunks in self._chunks.items()
            if chunks
        ]
        return np.logical_or.reduce(masks)
