"""Converts a `RunRecord` to and from the content of run.json, in the current format."""

import annctl.runs.stored_keys  # noqa: F401 - Declares the keys.
from annctl.features.base import Feature
from annctl.features.preprocessor import Preprocessor
from annctl.features.pretrained.registry import PRETRAINED_FEATURES_BY_TYPE
from annctl.features.registry import FEATURES_BY_TYPE
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.output_spec import DecisionRule, Head
from annctl.runs.compat.series_scaling import LegacySeriesPreprocessor
from annctl.runs.record import DataRecord, RunRecord, TabularDataRecord
from annctl.runs.scores import Scores, TargetMetrics
from annctl.serialization import (
    JsonObject,
    declare_codec,
    declare_subclass_selector,
    deserialize,
    get_keys,
    serialize,
)
from annctl.tasks.registry import TASKS
from annctl.tasks.summary import TaskSummary
from annctl.tasks.targets import Target, Targets, get_target_results


def serialize_record(record: RunRecord) -> JsonObject:
    """Returns the content of run.json, without its format version. Scores are at the top level."""
    data = serialize(record)
    scores = data.pop("scores")
    derived_values = {
        "features": record.preprocessor.column_types,
        "parameters": record.parameter_count,
    }
    return data | derived_values | scores


def deserialize_record(data: JsonObject) -> RunRecord:
    """Inverts `serialize_record`. Derived and unknown top-level keys are ignored."""
    return deserialize(RunRecord, _select_keys(RunRecord, data) | {"scores": _nest_scores(data)})


def _nest_scores(data: JsonObject) -> JsonObject:
    """Inverts the layouts of `Scores` and `TargetMetrics`, which inline their nested objects."""
    targets = {
        target_data["target"] or "": _select_keys(TargetMetrics, target_data)
        | {"task": _select_keys(TaskSummary, target_data)}
        for target_data in get_target_results(data)
    }
    return _select_keys(Scores, data) | {"targets": targets}


def _select_keys(cls: type, data: JsonObject) -> JsonObject:
    return {key: data[key] for key in get_keys(cls).values() if key in data}


def _select_data_record_class(data: JsonObject) -> type[DataRecord]:
    return TabularDataRecord if "content" in data else DataRecord


def _select_preprocessor_class(data: JsonObject) -> type[Preprocessor]:
    if "horizon" not in data:
        return Preprocessor
    return SeriesPreprocessor if data.get("scaling_version", 1) > 1 else LegacySeriesPreprocessor


def _select_feature_class(data: JsonObject) -> type[Feature]:
    classes_by_type = PRETRAINED_FEATURES_BY_TYPE if "source" in data else FEATURES_BY_TYPE
    return classes_by_type[data["type"]]


def _serialize_targets(targets: Targets) -> list[JsonObject]:
    return [
        {
            "name": target.task.name,
            "task": serialize(target.task),
            "head": serialize(target.head),
            "decision": serialize(target.decision),
        }
        for target in targets
    ]


def _deserialize_targets(entries: list[JsonObject]) -> Targets:
    return Targets(tuple(map(_deserialize_target, entries)))


def _deserialize_target(entry: JsonObject) -> Target:
    return Target(
        task=deserialize(TASKS[entry["name"]], entry["task"]),
        head=deserialize(Head, entry["head"]),
        decision=deserialize(DecisionRule, entry["decision"]),
    )


declare_subclass_selector(DataRecord, _select_data_record_class)
declare_subclass_selector(Preprocessor, _select_preprocessor_class)
declare_subclass_selector(Feature, _select_feature_class)
declare_codec(Targets, _serialize_targets, _deserialize_targets)
