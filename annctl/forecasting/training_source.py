"""Reads a forecast's training data, and validates the columns and calendars that it names."""

from dataclasses import replace
from datetime import date
from functools import partial
from itertools import chain

from annctl.config.requirements import InputRequirements
from annctl.config.schema import Config
from annctl.data.categorical_array import CategoricalArray
from annctl.data.clock import get_tzinfo, list_zone_names
from annctl.data.holidays import load_holidays
from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table
from annctl.dataset.columns.named_columns import NamedColumns, find_column
from annctl.dataset.columns.roles import ColumnRoles, assign_roles
from annctl.dataset.source import (
    SourceColumns,
    get_memory_limit_bytes,
    get_training_read_options,
    open_source,
    read_source,
)
from annctl.dataset.warm_start.columns import assign_inherited_roles, read_with_inherited_formats
from annctl.dataset.warm_start.parent import ParentRun
from annctl.errors import quote_value, suggest_closest_option
from annctl.names import normalize_column_name
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.forecasting import STEP_KEY

_MAX_CATEGORY_COUNT = 100  # Each category is an input at every step.


def validate_named_columns(config: Config, named: NamedColumns) -> None:
    """Raises for a group called "step", and for a `preprocessing` entry of the target."""
    [target] = named.targets
    if STEP_KEY in named.group_columns:
        problem = (
            f"a forecast's metrics reserve the name {quote_value(STEP_KEY)} for the horizon step."
        )
        raise config.make_error(("data", "group"), problem, "Rename the column.")
    if target in named.column_configs:
        problem = "a forecast scales each window of its target by itself."
        raise config.make_error(("preprocessing", target), problem, "Remove this entry.")


def validate_calendar_settings(config: Config) -> None:
    """Raises for an unknown `data.timezone` or code in `data.holidays`."""
    if timezone := config.data.timezone:
        try:
            get_tzinfo(timezone)
        except ValueError as error:
            problem = f"{quote_value(timezone)} is not an IANA time zone, such as Europe/Berlin."
            hint = suggest_closest_option(timezone, list_zone_names())
            raise config.make_error(("data", "timezone"), problem, hint) from error
    for code in config.data.holidays:
        try:
            load_holidays(code, date.today().year)
        except NotImplementedError as error:
            problem = f"the holidays package has no country or subdivision {quote_value(code)}."
            hint = "Give an ISO 3166 code in capitals, such as US, DE or US-IL."
            raise config.make_error(("data", "holidays"), problem, hint) from error


def read_training_source(
    config: Config, input_requirements: InputRequirements, parent: ParentRun | None
) -> tuple[SourceColumns, ColumnRoles, list[str], str | None]:
    """Returns the columns, their roles, the future covariates, and the zone of the time's type."""
    head, remaining_chunks = open_source(config.data.train, get_training_read_options(config))
    assign = partial(assign_inherited_roles, parent) if parent else assign_roles
    is_complete = head.nbytes <= get_memory_limit_bytes()
    roles = assign(_to_tabular_config(config), input_requirements, head, is_complete)
    future_covariates = _find_future_covariates(config, roles, head)
    read = read_with_inherited_formats if parent else read_source
    source = read(chain([head], remaining_chunks), roles, None)
    time_type = head.columns[roles.named_columns.time_columns[0]].type
    return source, source.update_formats(roles), future_covariates, getattr(time_type, "tz", None)


def _to_tabular_config(config: Config) -> Config:
    """Returns `config` with `data.task` set, and without the "step" slice, which is no column."""

    def is_column(name: str | None) -> bool:
        return normalize_column_name(name or "") != STEP_KEY

    gates = {
        name: [gate for gate in metric_gates if is_column(gate.slice)]
        for name, metric_gates in config.gates.items()
    }
    updates = {"gates": gates, "slices": list(filter(is_column, config.slices))}
    return config.replace_values(data={"task": "forecast"}).model_copy(update=updates)


def _find_future_covariates(config: Config, roles: ColumnRoles, table: Table) -> list[str]:
    key, named = ("data", "known"), roles.named_columns
    names = list(dict.fromkeys(find_column(config, table, name, key) for name in config.data.known))
    if named.targets[0] in names:
        problem = f"{quote_value(named.targets[0])} is the target, whose future is not known."
        raise config.make_error(key, problem, "Remove it.")
    return [name for name in names if name not in (*named.time_columns, *named.group_columns)]


def drop_unsupported_covariates(
    roles: ColumnRoles, columns: dict[str, ParsedColumn]
) -> ColumnRoles:
    """Keeps only the numeric and low-cardinality features. The time becomes calendar features.

    Only the features among `columns` are checked.
    """
    drop_reasons = {}
    for name in filter(columns.__contains__, roles.features):
        values = columns[name].values
        if isinstance(values, CategoricalArray) and len(values.keys) > _MAX_CATEGORY_COUNT:
            drop_reasons[name] = Reason(
                ReasonCode.FORECAST_HIGH_CARDINALITY, str(_MAX_CATEGORY_COUNT)
            )
        elif not isinstance(values, CategoricalArray) and values.dtype == object:
            drop_reasons[name] = Reason(ReasonCode.FORECAST_UNSUPPORTED_TYPE)
    excluded_columns = {*roles.named_columns.time_columns, *drop_reasons}
    features = {
        name: feature_class
        for name, feature_class in roles.features.items()
        if name not in excluded_columns
    }
    key_columns = (*roles.named_columns.time_columns, *roles.named_columns.group_columns)
    drop_reasons |= {
        name: reason for name, reason in roles.drop_reasons.items() if name not in key_columns
    }
    return replace(roles, features=features, drop_reasons=drop_reasons)


def validate_future_covariates(
    config: Config, future_covariates: list[str], drop_reasons: dict[str, Reason]
) -> None:
    """Raises if a future covariate was dropped, since its values would be silently ignored."""
    for name in future_covariates:
        if name in drop_reasons:
            problem = f"{quote_value(name)} cannot be used: {drop_reasons[name]}."
            raise config.make_error(("data", "known"), problem, "Remove it here.")
