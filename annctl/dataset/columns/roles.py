"""Assigns each column of the training table a role: feature, target, key or dropped."""

from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from annctl.config.requirements import InputRequirements
from annctl.config.schema import Config
from annctl.data.arrow_types import to_primitive_array
from annctl.data.column_format import ColumnFormat, ValueType
from annctl.data.key_format import KeyFormat
from annctl.data.parsing.columns import parse_column
from annctl.data.parsing.time_formats import infer_composite_time_format, infer_single_time_format
from annctl.data.readers.image_directory import SUBDIRECTORY_COLUMN
from annctl.data.table import CellError, Table
from annctl.dataset.columns.branch_columns import (
    configure_embedded_columns,
    configure_unscaled_columns,
    find_unselected_columns,
)
from annctl.dataset.columns.multi_valued import find_multi_valued_columns
from annctl.dataset.columns.named_columns import NamedColumns, find_column, find_named_columns
from annctl.errors import UserError
from annctl.features.base import Feature
from annctl.features.capabilities import EncodableFeature, PretrainedFeature
from annctl.features.exposure import ExposureFeature
from annctl.features.identifiers import (
    ROW_NUMBER_REASON,
    find_identifier_reason,
    has_plain_integers,
    infer_candidate_value_type,
)
from annctl.features.pretrained.registry import PRETRAINED_FEATURES_BY_TYPE
from annctl.features.quality_checks import is_date_format, is_numeric_format
from annctl.features.registry import FEATURES_BY_TYPE, FEATURES_BY_VALUE_TYPE
from annctl.features.type_inference import infer_value_type
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.registry import infer_target_value_type

# The drop reasons of the columns that the config itself excludes.
_DROPPED_BY_CONFIG, _UNSELECTED_COLUMN, _GROUP_COLUMN, _WEIGHT_COLUMN = CONFIGURED_DROP_REASONS = (
    Reason(ReasonCode.DROPPED_BY_CONFIG),
    Reason(ReasonCode.UNSELECTED_COLUMN),
    Reason(ReasonCode.GROUP_COLUMN),
    Reason(ReasonCode.WEIGHT_COLUMN),
)


@dataclass(frozen=True)
class ColumnRoles:
    """The role of every column.

    Attributes:
        named_columns: The columns that the config names.
        features: The feature class of each input column.
        drop_reasons: Why each dropped column is not a feature.
        column_formats: How to parse the features, the targets and the keys.
        hashed_formats: How to parse the columns that a row's hash covers. These are independent of
            `preprocessing`, so that runs on the same data have the same test rows.
        used_columns: The hashed columns that the network is trained on.
        has_encoders: Whether any encoder is trained from scratch, and shared by ensemble members.
        exposure: The column of `data.exposure`.
        candidates: Dropped identifiers that are still parsed. `FeatureSelector` may restore them
            once the test rows are held out.
        integer_columns: Numeric features that `FeatureSelector` may convert to categories.
    """

    named_columns: NamedColumns
    features: dict[str, type[Feature]]
    drop_reasons: dict[str, Reason]
    column_formats: dict[str, ColumnFormat]
    hashed_formats: dict[str, ColumnFormat]
    used_columns: list[str]
    has_encoders: bool
    exposure: str | None = None
    candidates: dict[str, type[Feature]] = field(default_factory=dict)
    integer_columns: list[str] = field(default_factory=list)


def assign_roles(
    config: Config, input_requirements: InputRequirements, table: Table, is_complete: bool
) -> ColumnRoles:
    """Infers the role of every column of `table`.

    Args:
        config: The user's config.
        input_requirements: What the network requires of its inputs.
        table: The training table.
        is_complete: False if `table` is only the first rows of a streamed source.
    """
    named = find_named_columns(config, table)
    value_types = {
        name: infer_value_type(table, name) for name in table.columns if name not in named.targets
    }
    identifiers = _find_identifiers(table, value_types)
    multi_valued = find_multi_valued_columns(config, named, table, value_types)
    feature_value_types: dict[str, ValueType] = value_types | dict.fromkeys(
        multi_valued, "multihot"
    )
    # The other multi-valued columns are hashed as single values, as in runs of earlier formats.
    for name in multi_valued & identifiers.keys():
        value_types[name] = "multihot"
        del identifiers[name]
    named = configure_embedded_columns(config, named, table, feature_value_types)
    named = configure_unscaled_columns(config, named, feature_value_types)
    features, drop_reasons = _assign_features(named, table, feature_value_types, identifiers)
    for name in find_unselected_columns(config, named, table):
        if drop_reasons.get(name) not in CONFIGURED_DROP_REASONS:
            drop_reasons[name] = _UNSELECTED_COLUMN
    features = {name: feature for name, feature in features.items() if name not in drop_reasons}
    drop_reasons |= _find_unsupported_features(config, input_requirements, named, features)
    features = {name: feature for name, feature in features.items() if name not in drop_reasons}
    if exposure := _find_exposure_column(config, named, table):
        features[exposure] = ExposureFeature
        drop_reasons.pop(exposure, None)
    column_formats = {name: ColumnFormat(feature.value_type) for name, feature in features.items()}
    hashed_formats = {
        name: ColumnFormat(value_type)
        for name, value_type in value_types.items()
        if name not in identifiers
        and (not is_complete or value_type == "multihot" or _has_multiple_values(table, name))
    }
    for request in named.target_requests:
        if request.column:
            column_formats[request.column] = ColumnFormat(infer_target_value_type(request, table))
            hashed_formats[request.column] = ColumnFormat(infer_value_type(table, request.column))
            if input_requirements.window:  # The target's own past is an input.
                features[request.column] = FEATURES_BY_VALUE_TYPE[
                    column_formats[request.column].value_type
                ]
    column_formats |= _get_key_formats(config, named, table, value_types, column_formats)
    hashed_formats = hashed_formats or dict(column_formats)
    trained_columns = {
        *features,
        *named.targets,
        *((*named.time_columns, *named.group_columns) if input_requirements.window else ()),
    }
    used_columns = [name for name in hashed_formats if name in trained_columns] or list(
        hashed_formats
    )
    configured_types = {
        name: column_config.type for name, column_config in named.column_configs.items()
    }
    has_encoders = any(
        feature.needs_encoder(configured_types.get(name), input_requirements)
        for name, feature in features.items()
        if issubclass(feature, EncodableFeature) and not issubclass(feature, PretrainedFeature)
    )
    roles = ColumnRoles(
        named,
        features,
        drop_reasons,
        column_formats,
        hashed_formats,
        used_columns,
        has_encoders,
        exposure,
    )
    if not input_requirements.is_row_wise:
        return roles
    dropped_identifiers = {
        name: value_types[name]
        for name in identifiers
        if drop_reasons.get(name) == identifiers[name]
    }
    return _add_candidates(roles, input_requirements, table, dropped_identifiers)


def _add_candidates(
    roles: ColumnRoles,
    input_requirements: InputRequirements,
    table: Table,
    identifiers: dict[str, ValueType],
) -> ColumnRoles:
    """Fills `candidates` from the dropped `identifiers`, and `integer_columns`."""
    named, candidates, column_formats = roles.named_columns, {}, dict(roles.column_formats)
    for name, inferred_type in identifiers.items():
        value_type = infer_candidate_value_type(table, name, inferred_type)
        if value_type == "number" or (
            value_type and input_requirements.has_table_embedding and name not in named.time_columns
        ):
            candidates[name] = FEATURES_BY_VALUE_TYPE[value_type]
            column_formats[name] = ColumnFormat(value_type)
    integer_columns = [
        name
        for name, feature in roles.features.items()
        if feature.value_type == "number"
        and name not in named.column_configs
        and name not in (*named.time_columns, roles.exposure)
        and has_plain_integers(table, name)
    ]
    return replace(
        roles, column_formats=column_formats, candidates=candidates, integer_columns=integer_columns
    )


def _find_exposure_column(config: Config, named: NamedColumns, table: Table) -> str | None:
    name, key = config.data.exposure, ("data", "exposure")
    if not name:
        return None
    column_name = find_column(config, table, name, key)
    if column_name in (*named.targets, named.weight, *named.group_columns, *named.time_columns):
        raise config.make_error(key, f"'{column_name}' already has another role under data.")
    if column_name in map(table.find_column, config.preprocessing):
        problem = f"'{column_name}' is data.exposure, which scales the prediction, not a feature."
        raise config.make_error(
            ("preprocessing", column_name), problem, "Remove it from preprocessing."
        )
    return column_name


def _assign_features(
    named: NamedColumns,
    table: Table,
    value_types: dict[str, ValueType],
    identifiers: dict[str, Reason],
) -> tuple[dict[str, type[Feature]], dict[str, Reason]]:
    """Returns the feature classes and the drop reasons, with the configured columns first."""
    key_reasons: dict[str | None, Reason] = {
        named.weight: _WEIGHT_COLUMN,
        **dict.fromkeys(named.group_columns, _GROUP_COLUMN),
    }
    if not table.line_numbers.any():
        key_reasons[SUBDIRECTORY_COLUMN] = Reason(ReasonCode.DIRECTORY_NAME_COLUMN)
    features, drop_reasons = {}, {}
    for name in dict.fromkeys([*named.column_configs, *value_types]):
        column_config = named.column_configs.get(name)
        if name in named.targets:
            continue
        if column_config and column_config.type == "drop":
            drop_reasons[name] = key_reasons.get(name) or _DROPPED_BY_CONFIG
        elif column_config:
            classes_by_type = (
                PRETRAINED_FEATURES_BY_TYPE if column_config.encoder else FEATURES_BY_TYPE
            )
            features[name] = classes_by_type[column_config.type]
        elif name not in named.selected_columns and (
            reason := key_reasons.get(name) or identifiers.get(name)
        ):
            drop_reasons[name] = reason
        else:
            features[name] = FEATURES_BY_VALUE_TYPE[value_types[name]]
    return features, drop_reasons


def _find_unsupported_features(
    config: Config,
    input_requirements: InputRequirements,
    named: NamedColumns,
    features: dict[str, type[Feature]],
) -> dict[str, Reason]:
    """Returns why the network cannot use each unsupported feature.

    Raises:
        UserError: If an unsupported column is configured in `preprocessing`, or holds images.
    """
    reasons = {}
    for name, feature in features.items():
        if not issubclass(feature, EncodableFeature):
            continue
        is_configured = name in named.column_configs or name in named.selected_columns
        if reason := feature.get_unsupported_reason(
            input_requirements, is_configured, is_only_feature=len(features) == 1
        ):
            if is_configured or feature.references_files:
                problem = f"the column holds {reason}."
                raise config.make_error(("preprocessing", name), problem, "List it as 'drop'.")
            reasons[name] = reason
    return reasons


def _get_key_formats(
    config: Config,
    named: NamedColumns,
    table: Table,
    value_types: dict[str, ValueType],
    column_formats: dict[str, ColumnFormat],
) -> dict[str, ColumnFormat]:
    """Returns the formats of the weight, group and time columns."""
    key_formats = {}
    if named.weight:
        key_formats[named.weight] = ColumnFormat("number")
    if named.group and len(named.group_columns) > 1:
        key_format = KeyFormat(tuple(named.group_columns))
        key_formats[named.group] = ColumnFormat("category", key_format=key_format)
    elif named.group and named.group not in column_formats:
        key_formats[named.group] = ColumnFormat("category")
    if named.time and (period_format := _infer_period_format(config, named, table, value_types)):
        key_formats[named.time] = period_format
    elif named.time:
        time_format = column_formats.get(named.time) or ColumnFormat(value_types[named.time])
        is_ordered = is_date_format(time_format) or is_numeric_format(time_format)
        key_formats[named.time] = (
            time_format if is_ordered else _infer_date_format(config, named, table, named.time)
        )
    return key_formats


def _infer_period_format(
    config: Config, named: NamedColumns, table: Table, value_types: dict[str, ValueType]
) -> ColumnFormat | None:
    """Returns the format of a time in several columns, or of a forecast's numbered periods."""
    if len(named.time_columns) > 1:
        try:
            return infer_composite_time_format(table, named.time_columns)
        except UserError as error:
            raise config.make_error(("data", "time"), error.problem, error.hint) from error
    [name] = named.time_columns
    is_text = not pa.types.is_temporal(table.columns[name].type)
    if config.data.task != "forecast" or config.data.date_format or not is_text:
        return None
    return infer_single_time_format(table, name, is_date=value_types[name] == "date")


def _infer_date_format(
    config: Config, named: NamedColumns, table: Table, name: str
) -> ColumnFormat:
    """Parses `data.time` as dates despite its inferred type, so that an error names the cell."""
    if name in named.column_configs:
        problem = (
            f"'{name}' is listed as '{named.column_configs[name].type}', which "
            "has no order in time."
        )
        raise config.make_error(("data", "time"), problem, "List it as 'date', or as 'drop'.")
    try:
        return parse_column(table, name, ColumnFormat("date")).column_format
    except CellError as error:
        problem = f"'{name}' holds neither dates nor numbers. {error.problem}"
        raise config.make_error(("data", "time"), problem, error.hint) from error


def _find_identifiers(table: Table, value_types: dict[str, ValueType]) -> dict[str, Reason]:
    reasons = {
        name: find_identifier_reason(table, name, value_type)
        for name, value_type in value_types.items()
    }
    identifiers = {name: reason for name, reason in reasons.items() if reason}
    if len(identifiers) == len(value_types):  # A row number is then the only usable feature.
        return {name: reason for name, reason in identifiers.items() if reason != ROW_NUMBER_REASON}
    return identifiers


def _has_multiple_values(table: Table, name: str) -> bool:
    cells = to_primitive_array(table.columns[name])
    return any(pc.count_distinct(sample, "all").as_py() > 1 for sample in (cells[:100], cells))
