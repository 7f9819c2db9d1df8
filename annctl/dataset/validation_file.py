"""Appends the rows of `data.validation` to those of `data.train`, so that a refit can use both."""

from dataclasses import replace

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.column_format import ParsedColumn
from annctl.data.disk import SpilledColumn
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.dataset import TrainingTable
from annctl.dataset.duplicates import RowHashes, RowIdentity, compute_split_keys
from annctl.dataset.source import SourceColumns
from annctl.dataset.split import Examples, Split
from annctl.dataset.splitting import SplitKeys

_SPILL_CHUNK_SIZE = 1 << 20


def append_validation_rows(
    table: TrainingTable, examples: Examples, rows: Split, roles: ColumnRoles
) -> tuple[TrainingTable, Split]:
    """Extends the training source with a validation source.

    Args:
        table: The state of `data.train`.
        examples: All rows of `data.train`. They keep their indices.
        rows: The usable rows of `data.validation`.
        roles: The roles of the columns that `data.validation` has.

    Returns:
        The extended table, and the validation rows as a split of the extended examples.
    """
    start, identity = len(examples.source), table.row_identity.identify_rows(rows.source)
    keys, rows = compute_split_keys(rows, roles, table.tasks, identity, table.fitter.config.seed)
    table = replace(
        table,
        row_identity=_concatenate_identities(table.row_identity, identity),
        split_keys=_concatenate_keys(table.split_keys, keys),
        validation_start=start,
        row_usage=_concatenate_optional(table.row_usage, np.zeros(len(rows.source), np.int16)),
    )
    return table, Split(_concatenate_examples(examples, rows.examples), rows.row_indices + start)


def _concatenate_identities(first: RowIdentity, second: RowIdentity) -> RowIdentity:
    def concatenate(hashes: RowHashes, other_hashes: RowHashes) -> RowHashes:
        return replace(hashes, values=np.concatenate([hashes.values, other_hashes.values]))

    content = concatenate(first.content_hashes, second.content_hashes)
    if first.used_hashes is first.content_hashes:
        return RowIdentity(content, content)
    return RowIdentity(content, concatenate(first.used_hashes, second.used_hashes))


def _concatenate_keys(first: SplitKeys, second: SplitKeys) -> SplitKeys:
    """The time of a row is NaN if `data.validation` omits the time column."""
    second_times = np.full(len(second.strata), np.nan) if second.times is None else second.times
    return replace(
        first,
        group_ids=np.concatenate([first.group_ids, second.group_ids]),
        strata=np.concatenate([first.strata, second.strata]),
        times=_concatenate_optional(first.times, second_times),
    )


def _concatenate_examples(first: Examples, second: Examples) -> Examples:
    window_indices = second.window_indices
    if window_indices is not None:
        window_indices = window_indices + len(first.source)
    pairs = zip(first.y_true_by_target, second.y_true_by_target, strict=True)
    return replace(
        first.with_exclusions(second.exclusions.row_counts),
        source=_concatenate_sources(first.source, second.source),
        y_true_by_target=[np.concatenate(pair) for pair in pairs],
        weight=_concatenate_optional(first.weight, second.weight),
        window_indices=_concatenate_optional(first.window_indices, window_indices),
        image_paths={
            name: np.concatenate([paths, second.image_paths[name]])
            for name, paths in first.image_paths.items()
        },
        exposure=_concatenate_optional(first.exposure, second.exposure),
    )


def _concatenate_optional(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return None if first is None or second is None else np.concatenate([first, second])


def _concatenate_sources(first: SourceColumns, second: SourceColumns) -> SourceColumns:
    """A column that `second` omits, such as a dropped identifier, is missing in its rows."""
    on_disk = first.on_disk or second.on_disk

    def concatenate(
        columns: dict[str, ParsedColumn], other_columns: dict[str, ParsedColumn]
    ) -> dict[str, ParsedColumn]:
        return {
            name: _concatenate_columns(
                column,
                other_columns.get(name) or _make_missing_column(column, len(second)),
                on_disk,
            )
            for name, column in columns.items()
        }

    return replace(
        first,
        columns=concatenate(first.columns, second.columns),
        slices=concatenate(first.slices, second.slices),
        hashes=np.concatenate([first.hashes, second.hashes]),
        used_hashes=np.concatenate([first.used_hashes, second.used_hashes]),
        on_disk=on_disk,
    )


def _make_missing_column(column: ParsedColumn, row_count: int) -> ParsedColumn:
    if isinstance(column.values, CategoricalArray):
        return ParsedColumn(column.column_format, CategoricalArray(np.full(row_count, -1), [], []))
    missing_value = "" if column.values.dtype == object else np.nan
    return ParsedColumn(
        column.column_format, np.full(row_count, missing_value, column.values.dtype)
    )


def _concatenate_columns(first: ParsedColumn, second: ParsedColumn, on_disk: bool) -> ParsedColumn:
    """Returns both columns' rows, in the format of `first`."""
    if getattr(first.values, "dtype", None) == np.uint8:
        from annctl.data.images.decoding import allocate_pixels

        pixels = allocate_pixels((len(first.values) + len(second.values), *first.values.shape[1:]))
        return replace(first, values=np.concatenate([first.values, second.values], out=pixels))
    if on_disk:
        spilled = SpilledColumn(first)
        for column in (first, second):
            for start in range(0, len(column.values), _SPILL_CHUNK_SIZE):
                spilled.append(column[start : start + _SPILL_CHUNK_SIZE])
        return replace(spilled.to_column(), column_format=first.column_format)
    if isinstance(first.values, CategoricalArray):
        return replace(first, values=_concatenate_categories(first.values, second.values))
    offsets = None
    if first.utc_offsets is not None or second.utc_offsets is not None:
        offsets = np.concatenate([first.get_utc_offsets(), second.get_utc_offsets()])
    values = np.concatenate([first.values, second.values])
    return ParsedColumn(first.column_format, values, utc_offsets=offsets)


def _concatenate_categories(first: CategoricalArray, second: CategoricalArray) -> CategoricalArray:
    names_by_key = dict(zip(first.keys, first.names, strict=True))
    for key, name in zip(second.keys, second.names, strict=True):
        names_by_key.setdefault(key, name)
    index_by_key = {key: index for index, key in enumerate(names_by_key)}
    codes = second.map_to_indices(index_by_key, unknown_index=-1, missing_index=-1)
    return replace(
        first,
        codes=np.concatenate([first.codes, codes], dtype=np.int32),
        keys=list(names_by_key),
        names=list(names_by_key.values()),
    )
