"""Builds a `Dataset` from a config."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from annctl.config.requirements import InputRequirements, TargetSettings, get_target_settings
from annctl.config.schema import Config
from annctl.data.table import ReadOptions, Table
from annctl.dataset.columns.roles import ColumnRoles, assign_roles
from annctl.dataset.dataset import Dataset, TrainingTable
from annctl.dataset.duplicates import RowIdentity, compute_split_keys
from annctl.dataset.feature_selection import FeatureSelector
from annctl.dataset.filtering import RowFilter
from annctl.dataset.fitting import PreprocessingFitter
from annctl.dataset.source import (
    SourceColumns,
    get_memory_limit_bytes,
    get_training_read_options,
    open_source,
    read_source,
)
from annctl.dataset.split import Examples, Split
from annctl.dataset.validation_file import append_validation_rows
from annctl.dataset.warm_start.columns import (
    assign_inherited_roles,
    infer_inherited_task,
    read_with_inherited_formats,
)
from annctl.dataset.warm_start.holdout import reserve_validation_rows
from annctl.dataset.warm_start.matching import compute_row_usage, exclude_seen_rows
from annctl.dataset.warm_start.parent import ParentRun
from annctl.dataset.warm_start.row_usage import RowHasher
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.base import Task
from annctl.tasks.registry import infer_task


def load_dataset(config: Config, parent: ParentRun | None = None) -> Dataset:
    """Reads the data, splits its usable rows and fits the preprocessing.

    With a `parent`, its preprocessing is kept, and no row that it was trained on is held out.
    """
    if config.data.horizon:
        problem = "this command does not support a forecast."
        raise config.make_error(
            ("data", "horizon"), problem, "Use 'train', and compare its backtests."
        )
    input_requirements = InputRequirements.from_config(config)
    options = get_training_read_options(config)
    hasher = RowHasher(parent.ancestors if parent else [])
    source, roles = _read_training_source(config, input_requirements, options, parent, hasher)
    tasks = _infer_tasks(roles.named_columns.target_requests, source, parent)
    fitter = PreprocessingFitter(config, input_requirements, roles, parent)
    row_filter = RowFilter(config, roles, tasks, fitter.fit_image_features(source))
    rows = row_filter.select_usable_rows(source)
    identity = RowIdentity.from_split(rows, roles)
    keys, rows = compute_split_keys(rows, roles, tasks, identity, config.seed)
    table = TrainingTable(fitter, tasks, row_filter.image_features, identity, keys)
    if parent:
        table = _match_ancestors(table, rows, parent, hasher)
    train_and_validation, test = table.split_rows(
        rows, 0 if config.data.test else config.data.test_split, "test"
    )
    held_out_count = len(test)
    roles, examples = FeatureSelector(
        train_and_validation, keys, tasks, input_requirements
    ).select_features(roles)
    table = replace(table, fitter=replace(fitter, roles=roles))
    untrainable_counts = _count_untrainable_rows(train_and_validation, tasks)
    examples = examples.with_exclusions(untrainable_counts)
    trainable_count = len(train_and_validation) - untrainable_counts.total()
    examples.exclusions.log_warnings(trainable_count + held_out_count, "data.train")
    options = replace(options, legacy_encoding=source.legacy_encoding)
    row_filter = replace(row_filter, roles=roles, max_step=examples.max_step)
    row_indices = train_and_validation.row_indices
    if config.data.validation:
        table, validation = _add_validation_file(table, examples, row_filter, options)
        examples = validation.examples
        row_indices = np.concatenate([row_indices, validation.row_indices])
    test = Split(examples, test.row_indices)
    if config.data.test:
        test, _ = _read_held_out_source(replace(row_filter, source_key="test"), options, parent)
        test.examples.exclusions.log_warnings(len(test), "data.test")
    return Dataset.from_splits(table, Split(examples, row_indices), test)


def adapt_dataset(dataset: Dataset, config: Config) -> Dataset:
    """Refits the features and tasks for the network and loss of `config`, on the same splits."""
    table, input_requirements = dataset.table, InputRequirements.from_config(config)
    if (
        input_requirements == table.fitter.input_requirements
        and config.compile.loss == dataset.config.compile.loss
    ):
        return dataset
    requests = [
        get_target_settings(config, request.column, request.preprocessing)
        for request in dataset.roles.named_columns.target_requests
    ]
    tasks = _infer_tasks(requests, dataset.train.source)
    table = replace(
        table, fitter=PreprocessingFitter(config, input_requirements, dataset.roles), tasks=tasks
    )
    preprocessing = table.fitter.fit(dataset.train, tasks, table.image_features)
    return replace(dataset, table=table, preprocessing=preprocessing)


def _match_ancestors(
    table: TrainingTable, rows: Split, parent: ParentRun, hasher: RowHasher
) -> TrainingTable:
    """Returns `table` with each row's usage in the ancestors."""
    config, keys = table.fitter.config, table.split_keys
    usage = compute_row_usage(parent, hasher, rows, keys, config)
    has_validation_split = bool(table.get_validation_fraction(len(rows)))
    is_out_of_fold = table.members_hold_out_folds and not has_validation_split
    if not config.data.validation and (has_validation_split or is_out_of_fold):
        indices = rows.row_indices
        usage[indices] = reserve_validation_rows(keys[indices], usage[indices], is_out_of_fold)
    return replace(table, ancestor_hasher=hasher, row_usage=usage)


def _infer_tasks(
    requests: list[TargetSettings], source: SourceColumns, parent: ParentRun | None = None
) -> list[Task]:
    infer = partial(infer_inherited_task, parent) if parent else infer_task
    return [
        infer(request, source.load_column(request.column) if request.column else None)
        for request in requests
    ]


def _read_training_source(
    config: Config,
    input_requirements: InputRequirements,
    options: ReadOptions,
    parent: ParentRun | None,
    hasher: RowHasher,
) -> tuple[SourceColumns, ColumnRoles]:
    head, remaining_chunks = open_source(config.data.train, options)
    assign = partial(assign_inherited_roles, parent) if parent else assign_roles
    roles = assign(config, input_requirements, head, head.nbytes <= get_memory_limit_bytes())
    chunks = chain(iter([head]), remaining_chunks)
    del head  # Lets a streamed table's first rows be freed once they are parsed.
    read = read_with_inherited_formats if parent else read_source
    source = read(chunks, roles, hasher.add_chunk)
    # Frees the raw text's memory for TensorFlow.
    pa.default_memory_pool().release_unused()
    return source, source.update_formats(roles)


def _count_untrainable_rows(rows: Split, tasks: list[Task]) -> Counter[Reason]:
    """Counts the rows that `Dataset.from_splits` excludes from training."""
    row_counts = Counter[Reason]()
    for task, y_true in zip(tasks, rows.y_true_by_target, strict=True):
        reason = Reason(ReasonCode.ANOMALY_CLASS, str(task.positive_class))
        row_counts[reason] += int((~task.get_trainable_mask(y_true)).sum())
    return row_counts


def _add_validation_file(
    table: TrainingTable, examples: Examples, row_filter: RowFilter, options: ReadOptions
) -> tuple[TrainingTable, Split]:
    """Reads `data.validation`, and returns the result of `append_validation_rows`."""
    row_filter = replace(row_filter, source_key="validation")
    rows, roles = _read_held_out_source(row_filter, options, table.fitter.parent)
    untrainable_counts = _count_untrainable_rows(rows, table.tasks)
    rows = replace(rows, examples=rows.examples.with_exclusions(untrainable_counts))
    trainable_count = len(rows) - untrainable_counts.total()
    if not trainable_count:
        problem = "every row is labeled as an anomaly, expected normal rows."
        raise row_filter.config.make_error(("data", "validation"), problem)
    rows.examples.exclusions.log_warnings(trainable_count, "data.validation")
    return append_validation_rows(table, examples, rows, roles)


def _read_held_out_source(
    row_filter: RowFilter, options: ReadOptions, parent: ParentRun | None
) -> tuple[Split, ColumnRoles]:
    """Reads `data.validation` or `data.test` with the column formats of the training data.

    Returns:
        Its usable rows that `parent` has not seen, and the roles of the columns that it has.
    """
    config, roles, source_key = row_filter.config, row_filter.roles, row_filter.source_key
    options = replace(
        options,
        is_inference=True,
        expected_columns=[*options.expected_columns, *roles.column_formats],
    )
    head, remaining_chunks = open_source(config.data.sources_by_split[source_key], options)
    if not config.data.window:
        roles = _drop_absent_split_keys(roles, head, reads_time=source_key == "validation")
    roles = _restrict_to_required_columns(roles, head)
    chunks = _validate_labels(chain([head], remaining_chunks), row_filter.tasks)
    hasher = RowHasher(parent.ancestors if parent else [])
    source = read_source(chunks, roles, hasher.add_chunk)
    rows = replace(row_filter, roles=roles).select_usable_rows(source)
    return exclude_seen_rows(rows, parent, hasher, source_key) if parent else rows, roles


def _drop_absent_split_keys(roles: ColumnRoles, table: Table, reads_time: bool) -> ColumnRoles:
    """Returns `roles` without the split keys that `table` omits, as a held-out file may."""
    named = roles.named_columns
    time = named.time if reads_time and all(map(table.find_column, named.time_columns)) else None
    group = named.group if all(map(table.find_column, named.group_columns)) else None
    return replace(roles, named_columns=replace(named, time=time, group=group))


def _restrict_to_required_columns(roles: ColumnRoles, table: Table) -> ColumnRoles:
    """Returns `roles` without the dropped columns, which a held-out file may omit."""
    named = roles.named_columns
    required_columns = {*roles.features, *named.targets, named.time, named.group, named.weight}
    return replace(
        roles,
        column_formats={
            name: column_format
            for name, column_format in roles.column_formats.items()
            if name in required_columns
        },
        hashed_formats={
            name: column_format
            for name, column_format in roles.hashed_formats.items()
            if name in required_columns or table.find_column(name)
        },
    )


def _validate_labels(chunks: Iterator[Table], tasks: list[Task]) -> Iterator[Table]:
    """Yields `chunks`, and raises at the first label that is not a class of its task."""
    for chunk in chunks:
        for task in tasks:
            if task.classes:
                task.read_targets(chunk)
        yield chunk
