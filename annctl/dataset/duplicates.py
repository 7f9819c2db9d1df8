"""Identifies duplicate rows, so that they stay in one split and are never scored as unseen."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from annctl.data.duplicates import (
    compute_group_minimum,
    compute_record_ids,
    has_coincidental_duplicates,
    make_hashes_unique,
)
from annctl.data.hashing import combine_hashes, hash_cells
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.near_duplicates import group_near_duplicates
from annctl.dataset.source import SourceColumns
from annctl.dataset.split import Split
from annctl.dataset.splitting import SplitKeys
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.base import Task


@dataclass(frozen=True)
class RowHashes:
    """A hash of each row of a source, over some of its columns."""

    values: np.ndarray
    has_coincidental_duplicates: bool  # If true, each duplicate has a distinct hash.

    @classmethod
    def from_source(
        cls,
        source: SourceColumns,
        column_names: Iterable[str],
        hashes: np.ndarray,
        has_images: bool,
    ) -> Self:
        """Wraps `hashes`, which cover `column_names`. Duplicate images are never coincidental."""
        columns = (source.columns[name] for name in column_names if name in source.columns)
        is_coincidental = not has_images and has_coincidental_duplicates(columns, hashes)
        return cls(make_hashes_unique(hashes) if is_coincidental else hashes, is_coincidental)

    def with_hashes(self, hashes: np.ndarray) -> Self:
        """Wraps the `hashes` of another source, whose duplicates are of the same kind."""
        is_coincidental = self.has_coincidental_duplicates
        return replace(self, values=make_hashes_unique(hashes) if is_coincidental else hashes)


@dataclass(frozen=True)
class RowIdentity:
    """The two hashes that identify each row.

    Attributes:
        content_hashes: Over the columns of `ColumnRoles.hashed_formats`.
        used_hashes: Over only those columns that the network is trained on.
    """

    content_hashes: RowHashes
    used_hashes: RowHashes

    @classmethod
    def from_split(cls, rows: Split, roles: ColumnRoles) -> Self:
        """Computes the identity of every row of the source of `rows`."""
        source, has_images = rows.source, bool(rows.examples.image_paths)
        content = RowHashes.from_source(source, roles.hashed_formats, source.hashes, has_images)
        if source.used_hashes is source.hashes:
            return cls(content, content)
        return cls(
            content,
            RowHashes.from_source(source, roles.used_columns, source.used_hashes, has_images),
        )

    def identify_rows(self, source: SourceColumns) -> Self:
        """Returns the identity of the rows of another source with the same columns."""
        content = self.content_hashes.with_hashes(source.hashes)
        if self.used_hashes is self.content_hashes:
            return type(self)(content, content)
        return type(self)(content, self.used_hashes.with_hashes(source.used_hashes))


def compute_split_keys(
    rows: Split, roles: ColumnRoles, tasks: list[Task], identity: RowIdentity, seed: int
) -> tuple[SplitKeys, Split]:
    """Computes the keys that assign rows to splits.

    Returns:
        The keys of all source rows, and `rows` without those that duplicate a row of another group.
    """
    examples, source, named = rows.examples, rows.source, roles.named_columns
    group_ids, has_windows = identity.content_hashes.values, examples.window_indices is not None
    is_grouped = bool(named.group) and not has_windows
    is_coincidental = identity.used_hashes.has_coincidental_duplicates
    if is_grouped:
        group = source.load_column(named.group or "")
        group_ids = np.where(group.is_missing(), group_ids, hash_cells(group))
        # Merging the groups of two duplicates instead could transitively merge all groups.
        first_group_ids = compute_group_minimum(
            group_ids, compute_record_ids(source.used_hashes, is_coincidental)
        )
        is_cross_group_duplicate = (first_group_ids != group_ids)[rows.row_indices]
        examples = examples.with_exclusions(
            {Reason(ReasonCode.CROSS_GROUP_DUPLICATE): is_cross_group_duplicate.sum()}
        )
        rows = replace(rows[~is_cross_group_duplicate], examples=examples)
    elif not has_windows and (
        is_coincidental or identity.used_hashes is not identity.content_hashes
    ):
        group_ids = compute_group_minimum(
            group_ids, compute_record_ids(source.used_hashes, is_coincidental)
        )
    strata = _choose_strata(tasks, examples.y_true_by_target)
    if examples.image_paths and not is_grouped:
        pixels = source.columns[next(iter(examples.image_paths))].values
        max_group_size = len(group_ids) / len(np.unique(strata[rows.row_indices])) / 2
        group_ids = group_near_duplicates(pixels, group_ids, max_group_size)
    time = source.load_column(named.time).values if named.time else None
    return SplitKeys(combine_hashes(group_ids, seed), strata, time, is_grouped), rows


def _choose_strata(tasks: list[Task], y_true_by_target: list[np.ndarray]) -> np.ndarray:
    """Returns the strata of the target with the rarest class, which an uneven split harms most."""
    strata_by_target = [
        task.compute_strata(y_true) for task, y_true in zip(tasks, y_true_by_target, strict=True)
    ]

    def get_min_stratum_size(strata: np.ndarray) -> int:
        sizes = np.bincount(strata)
        return int(sizes[sizes > 0].min())

    return (
        strata_by_target[0]
        if len(strata_by_target) == 1
        else min(strata_by_target, key=get_min_stratum_size)
    )
