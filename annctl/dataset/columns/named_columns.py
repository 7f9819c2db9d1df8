"""Resolves the column names in a config to the table's spelling of them."""

import re
from collections import Counter
from dataclasses import dataclass, field

from annctl.config.document import KeyPath
from annctl.config.layers import list_column_branches, make_layer_specs
from annctl.config.requirements import TargetSettings, get_target_settings
from annctl.config.schema import ColumnPreprocessingConfig, Config
from annctl.data.readers.image_directory import LABEL_COLUMN
from annctl.data.table import Table
from annctl.errors import format_quoted_list, suggest_closest_option
from annctl.tasks.registry import TASKS

_FEATURE_ONLY_TYPES = ("drop", "date", "text", "image")


@dataclass(frozen=True)
class NamedColumns:
    """The columns that a config names, spelled as in the table.

    Attributes:
        target_requests: One per target. An anomaly detector's request may have no column.
        group: The column of `data.group`. Several are parsed into one named like "a + b".
        time: The column of `data.time`, likewise.
        weight: The column of `data.weight`.
        slices: The columns that metrics and gates are sliced by.
        column_configs: The `preprocessing` entry of each configured column.
        branch_columns: The columns that each name in a branch's `columns` matches.
        group_columns: The table's columns that form `group`.
        time_columns: The table's columns that form `time`.
    """

    target_requests: list[TargetSettings]
    group: str | None
    time: str | None
    weight: str | None
    slices: list[str]
    column_configs: dict[str, ColumnPreprocessingConfig]
    branch_columns: dict[str, list[str]] = field(default_factory=dict)
    group_columns: list[str] = field(default_factory=list)
    time_columns: list[str] = field(default_factory=list)

    @property
    def targets(self) -> list[str]:
        """The columns to predict."""
        return [request.column for request in self.target_requests if request.column]

    @property
    def selected_columns(self) -> set[str]:
        """The columns that some branch's `columns` names without a wildcard."""
        return {columns[0] for name, columns in self.branch_columns.items() if "*" not in name}


def find_named_columns(config: Config, table: Table) -> NamedColumns:
    """Resolves every column that `config` names.

    Raises:
        UserError: If `table` lacks a column, or a column has two incompatible roles.
    """
    data, targets = config.data, _find_targets(config, table)
    group_columns, time_columns = (
        list(dict.fromkeys(find_column(config, table, name, ("data", key)) for name in names))
        for key, names in (("group", data.group_columns), ("time", data.time_columns))
    )
    group, time = (" + ".join(names) or None for names in (group_columns, time_columns))
    weight = data.weight and find_column(config, table, data.weight, ("data", "weight"))
    column_configs = _resolve_column_configs(
        config, table, wildcard_exclusions=[*targets, weight or ""]
    )
    for key, columns in (("group", group_columns), ("time", time_columns), ("weight", [weight])):
        if column := next((name for name in columns if name in targets), None):
            raise config.make_error(("data", "target"), f"'{column}' cannot also be data.{key}.")
    if weight and weight in (*group_columns, *time_columns):
        raise config.make_error(
            ("data", "weight"), f"'{weight}' cannot also be data.group or data.time."
        )
    if weight in column_configs and column_configs[weight].type != "drop":
        problem = f"'{weight}' is data.weight, which is never a feature."
        raise config.make_error(("preprocessing", weight), problem, "Remove it from preprocessing.")
    requests = [
        get_target_settings(config, target, column_configs.get(target)) for target in targets
    ]
    for request in requests:
        _validate_target_config(request, has_multiple_targets=len(targets) > 1)
    requests = requests or [get_target_settings(config, None, None)]
    slices = _find_slice_columns(config, table)
    # In a window, the target's past values are a feature.
    non_features = [weight or "", *([] if data.window else targets)]
    branch_columns = _find_branch_columns(config, table, non_features, [group or "", *targets])
    return NamedColumns(
        requests,
        group,
        time,
        weight,
        slices,
        column_configs,
        branch_columns,
        group_columns,
        time_columns,
    )


def _find_branch_columns(
    config: Config, table: Table, non_features: list[str], wildcard_exclusions: list[str]
) -> dict[str, list[str]]:
    """Returns the columns that each name or wildcard in a branch's `columns` matches."""
    matches, excluded = {}, {*non_features, *wildcard_exclusions}
    for branch in list_column_branches(make_layer_specs(config.model.layers)):
        key = (*branch.key, "columns")
        for name in branch.columns or ():
            columns = [column for column in _match_wildcard(table, name) if column not in excluded]
            if not columns or table.find_column(name):
                columns = [find_column(config, table, name, key)]
            if columns[0] in non_features:
                problem = f"'{columns[0]}' is data.target or data.weight, so it is not a feature."
                raise config.make_error(key, problem, "Remove it from 'columns'.")
            matches[name] = columns
    return matches


def _find_targets(config: Config, table: Table) -> list[str]:
    is_directory = not table.line_numbers.any()
    if is_directory and LABEL_COLUMN in table.columns and not config.data.is_anomaly_detection:
        return [LABEL_COLUMN]
    targets = [find_column(config, table, name, ("data", "target")) for name in config.data.targets]
    if not targets and not config.data.is_anomaly_detection:
        hint = f"Name the column to predict. The data has {format_quoted_list(table.columns, 30)}."
        if is_directory:
            hint = "Put the images in one directory per class."
        raise config.make_error(("data", "target"), "this key is required.", hint)
    if duplicate_names := [name for name, count in Counter(targets).items() if count > 1]:
        raise config.make_error(("data", "target"), f"'{duplicate_names[0]}' is named twice.")
    return targets


def _validate_target_config(request: TargetSettings, has_multiple_targets: bool) -> None:
    """Validates the `preprocessing` entry of a target.

    A numeric type selects the target's scaling. With several targets it is more likely a mistake,
    so it requires an explicit `data.task`.
    """
    config, target, column_config = request.config, request.column or "", request.preprocessing
    if column_config is None:
        return
    key = ("preprocessing", target)
    if column_config.type == "multihot":
        hint = "Remove this entry, and set data.task: multilabel."
        raise config.make_error(
            key, "the target cannot be 'multihot', which is for features.", hint
        )
    if column_config.type in _FEATURE_ONLY_TYPES:
        raise config.make_error(key, f"the target cannot be '{column_config.type}'.")
    is_scaling = request.task and column_config.type in TASKS[request.task].scaling_types
    if has_multiple_targets and not is_scaling:
        problem = f"'{target}' is a target, so it cannot also be a feature."
        hint = "Remove it here or from data.target. To scale a regression target, set data.task."
        raise config.make_error(key, problem, hint)


def _find_slice_columns(config: Config, table: Table) -> list[str]:
    keys: dict[str, KeyPath] = {name: ("slices", index) for index, name in enumerate(config.slices)}
    for metric, gates in config.gates.items():
        keys |= {gate.slice: ("gates", metric) for gate in gates if gate.slice}
    return list(dict.fromkeys(find_column(config, table, name, key) for name, key in keys.items()))


def _resolve_column_configs(
    config: Config, table: Table, wildcard_exclusions: list[str]
) -> dict[str, ColumnPreprocessingConfig]:
    """Returns the `preprocessing` entries by column, with `*` wildcards expanded.

    A wildcard skips columns that have their own entry or are in `wildcard_exclusions`.
    """
    column_configs: dict[str, ColumnPreprocessingConfig] = {}
    for name, column_config in config.preprocessing.items():
        matched_columns = _match_wildcard(table, name)
        if not matched_columns or table.find_column(name):
            column_configs[find_column(config, table, name, ("preprocessing", name))] = (
                column_config
            )
            continue
        for column in matched_columns:
            if column not in wildcard_exclusions:
                column_configs.setdefault(column, column_config)
    return column_configs


def _match_wildcard(table: Table, key: str) -> list[str]:
    if "*" not in key:
        return []
    pattern = "(?i)" + ".*".join(map(re.escape, key.split("*")))
    return [column for column in table.columns if re.fullmatch(pattern, column)]


def find_column(config: Config, table: Table, name: str, key: KeyPath) -> str:
    """Returns the table's spelling of the column `name`, which the config gives at `key`."""
    if column_name := table.find_column(name):
        return column_name
    # A target is never suggested for another key.
    targets = [] if key == ("data", "target") else list(map(table.find_column, config.data.targets))
    candidates = [column for column in table.columns if column not in targets]
    hint = suggest_closest_option(name, candidates) if candidates else ""
    raise config.make_error(key, f"{table.display_name} has no column '{name}'.", hint)
