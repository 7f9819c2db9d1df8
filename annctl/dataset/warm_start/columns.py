"""Gives a warm start the features, column formats and targets of its parent run."""

from collections.abc import Iterator
from dataclasses import replace

from annctl.config.requirements import InputRequirements, TargetSettings
from annctl.config.schema import ColumnPreprocessingConfig, Config
from annctl.data.categorical_array import extend_categories, sort_categories
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.data.table import Table
from annctl.dataset.columns.named_columns import NamedColumns, find_named_columns
from annctl.dataset.columns.roles import ColumnRoles, assign_roles
from annctl.dataset.source import ChunkObserver, SourceColumns, read_source
from annctl.dataset.warm_start.parent import ParentRun
from annctl.errors import UserError, format_quoted_list
from annctl.features.base import Feature
from annctl.features.exposure import find_exposure_column
from annctl.names import normalize_column_name
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.base import Task
from annctl.tasks.classification.multiclass import MulticlassTask
from annctl.tasks.registry import infer_task
from annctl.tasks.single_label import find_classes

_DROP_CONFIG = ColumnPreprocessingConfig.from_type("drop")


def assign_inherited_roles(
    parent: ParentRun,
    config: Config,
    input_requirements: InputRequirements,
    table: Table,
    is_complete: bool,
) -> ColumnRoles:
    """Like `assign_roles`, but the features are the parent's, and any other column is dropped.

    Raises:
        UserError: If `table` lacks an input of the parent, or `config` contradicts the parent's
            targets or preprocessing.
    """
    named, preprocessor = find_named_columns(config, table), parent.run.preprocessor
    _validate_targets(parent, named)
    try:
        table_names = table.require_columns(feature.column for feature in parent.table_features)
    except UserError as error:
        raise parent.make_error(f"its inputs are required. {error.problem}", error.hint) from error
    features = {table_names[feature.column]: feature for feature in parent.table_features}
    exposure = table.find_column(find_exposure_column(preprocessor.features) or "")
    if exposure != table.find_column(config.data.exposure or ""):
        raise parent.make_error(f"expected data.exposure to be {exposure or 'unset'}, as it was.")
    column_configs = dict(named.column_configs)
    unlisted_times = set(named.time_columns) - features.keys() - column_configs.keys()
    for name in table.columns:
        if name not in (*named.targets, exposure, *unlisted_times):
            column_configs[name] = _inherit_column_config(
                parent, config, name, features.get(name), column_configs.get(name)
            )
    inherited_config = config.model_copy(update={"preprocessing": column_configs})
    roles = assign_roles(inherited_config, input_requirements, table, is_complete)
    column_formats = {  # A forecast's include those of its time and group.
        table_names.get(name, name): column_format
        for name, column_format in preprocessor.column_formats.items()
        if name in table_names or name in roles.column_formats
    }
    for name in named.targets:
        column_formats[name] = parent.get_task(name).column_format or roles.column_formats[name]
    earlier_reasons = {
        table.find_column(name): reason
        for name, reason in parent.run.record.dropped_columns.items()
    }
    drop_reasons = dict(roles.drop_reasons)
    for name in (*roles.features, *roles.drop_reasons):
        is_key = (
            name in drop_reasons and drop_reasons[name].code is not ReasonCode.DROPPED_BY_CONFIG
        )
        if not (is_key or name in features or name in named.column_configs):
            drop_reasons[name] = earlier_reasons.get(name, Reason(ReasonCode.NOT_A_PARENT_INPUT))
    return replace(
        roles,
        features={name: type(feature) for name, feature in features.items()},
        drop_reasons=drop_reasons,
        column_formats=roles.column_formats | column_formats,
        candidates={},
        integer_columns=[],
    )


def read_with_inherited_formats(
    chunks: Iterator[Table], roles: ColumnRoles, on_chunk: ChunkObserver | None
) -> SourceColumns:
    """Like `read_source`, but parses as `predict` does, so a file may have other conventions.

    The result has the formats of `roles`, and not those that this file's conventions resolved.
    """
    tables = (replace(table, options=replace(table.options, is_inference=True)) for table in chunks)
    source = read_source(tables, roles, on_chunk)

    def restore(name: str, resolved: ColumnFormat) -> ColumnFormat:
        initial = roles.column_formats.get(name)
        is_inherited = initial and initial != ColumnFormat(initial.value_type)
        if initial and is_inherited and initial.value_type == resolved.value_type:
            return initial
        return replace(resolved, is_locked=False)

    return replace(
        source,
        columns={
            name: replace(column, column_format=restore(name, column.column_format))
            for name, column in source.columns.items()
        },
        hashed_formats={
            name: restore(name, resolved) for name, resolved in source.hashed_formats.items()
        },
    )


def infer_inherited_task(
    parent: ParentRun, request: TargetSettings, column: ParsedColumn | None
) -> Task:
    """Returns the parent's kind of task, with its classes and any new ones."""
    parent_task = parent.get_task(request.column)
    name, classes = request.task or parent_task.name, None
    is_single_label = isinstance(parent_task, MulticlassTask)
    if name != parent_task.name and not (is_single_label and name in ("binary", "multiclass")):
        raise parent.make_error(f"expected its data.task, {parent_task.name}, found {name}.")
    if is_single_label and column:
        classes = _merge_classes(parent_task.classes, find_classes(request, column.values))
        name = request.task or ("multiclass" if len(classes) > 2 else name)
        classes = classes if name == "multiclass" or len(classes) == 2 else None
    positive = request.positive
    if classes == parent_task.classes and name == parent_task.name:
        positive = positive or parent_task.positive_class
    task = infer_task(replace(request, task=name, positive=positive), column)
    if task.is_multilabel:
        classes = _merge_classes(parent_task.classes, task.classes)
    if classes is None or (task.positive_class and task.positive_class not in classes):
        return task
    return replace(task, classes=classes)


def _merge_classes(parent_classes: list[str], classes: list[str]) -> list[str]:
    """Keeps the classes that the new rows lack, unless they have none of the parent's."""
    merged = extend_categories(parent_classes, classes)
    if len(merged) == len(parent_classes) + len(classes):
        return classes
    return merged if merged == parent_classes else sort_categories(merged)


def _validate_targets(parent: ParentRun, named: NamedColumns) -> None:
    expected = parent.run.targets.columns
    if list(map(normalize_column_name, expected)) != list(
        map(normalize_column_name, named.targets)
    ):
        raise parent.make_error(
            f"expected its data.target, {format_quoted_list(expected) or 'none'}, "
            f"found {format_quoted_list(named.targets) or 'none'}."
        )


def _inherit_column_config(
    parent: ParentRun,
    config: Config,
    name: str,
    feature: Feature | None,
    configured: ColumnPreprocessingConfig | None,
) -> ColumnPreprocessingConfig:
    """Returns the parent's `preprocessing` entry of a column, which `configured` may only extend.

    A longer `order` and another `max_tokens` only add to a vocabulary.
    """
    stored = {"type": "drop"}
    if feature:
        entries = parent.run.record.config["preprocessing"]
        stored = entries.get(feature.column, {}) | feature.get_config()
    inherited = ColumnPreprocessingConfig.model_validate(stored) if feature else _DROP_CONFIG
    if configured is None:
        return inherited
    options = {key: value for key, value in configured if value is not None}
    if inherited.encoder and options.get("encoder") == "auto":
        del options["encoder"]
    for key, value in options.items():
        expected = getattr(inherited, key)
        if key == "order":
            expected = getattr(feature, "categories", [])
            value = value[: len(expected)]
        if key != "max_tokens" and value != expected:
            problem = (
                f"--init-from keeps the preprocessing of {parent.run.path}, in which {key} is "
                f"{'unset' if expected is None else repr(expected)}, not {value!r}."
            )
            hint = "Remove this entry, or train without --init-from."
            raise config.make_error(("preprocessing", name), problem, hint)
    return inherited.model_copy(update=options)
