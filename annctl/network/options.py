"""Rejects config keys and gates that do not apply to any of the targets."""

import json
from dataclasses import replace

import numpy as np

from annctl.config.decision import DecisionConfig
from annctl.config.document import KeyPath
from annctl.config.gates import METRICS, GateConfig
from annctl.config.schema import Config
from annctl.data.categorical_array import build_category_index, normalize_category
from annctl.dataset.dataset import Dataset
from annctl.dataset.fitting import FittedPreprocessing
from annctl.errors import format_quoted_list, suggest_closest_option
from annctl.names import normalize_column_name
from annctl.tasks.targets import Target, Targets

_REQUIRED_TASKS = {
    "threshold": "binary or multi-label classification, or anomaly detection",
    "threshold goal": "binary or multi-label classification",
    "review_below": "single-label classification",
    "calibrate": "classification",
    "class_weight": "single-label classification",
    "window": "single-label classification or regression",
    "false_alarms": "anomaly detection",
    **dict.fromkeys(("coverage", "quantiles", "spread", "extrapolate", "exposure"), "regression"),
    "bounds": "regression",
}


def check_options(config: Config, dataset: Dataset, targets: Targets) -> None:
    """Raises `UserError` for the first key that would have no effect."""
    tasks = dataset.tasks
    for option, key in _get_used_options(config).items():
        if not any(option in task.supported_options for task in tasks):
            names = " and ".join(task.name for task in tasks)
            raise config.make_error(
                key, f"this needs {_REQUIRED_TASKS[option]}, and the task is {names}."
            )
        if option in ("threshold goal", "calibrate", "quantiles") and not dataset.has_validation:
            hint = "Set fit.validation_split above 0, on at least 20 rows."
            raise config.make_error(
                key, "this is chosen on validation rows, and there are none.", hint
            )
    validate_bounds_targets(config, targets)
    check_gate_options(config, dataset.preprocessing, targets)


def check_gate_options(config: Config, fitted: FittedPreprocessing, targets: Targets) -> None:
    """Raises `UserError` for the first gate on a target, class, column or metric that is absent."""
    if "cost" in config.gates and all(
        target.decision.threshold_objective != "cost_ratio" for target in targets
    ):
        hint = "Set decision.threshold: {cost_ratio: N}."
        raise config.make_error(("gates", "cost"), "the cost of a false negative is not set.", hint)
    if "deviance" in config.gates and not any(target.decision.tweedie_power for target in targets):
        hint = "Set compile.loss to poisson, gamma or tweedie."
        raise config.make_error(("gates", "deviance"), "compile.loss is not a deviance.", hint)
    for name, gates in config.gates.items():
        for gate in gates:
            key = ("gates", name)
            _check_gate_target(config, key, gate, targets)
            _check_gate_class(config, key, gate, targets)
            _check_gate_row(config, key, gate, fitted)
            if name in METRICS and gate.target and len(targets) > 1:
                _check_gate_metric(config, name, _select_targets(gate, targets)[0])


def validate_bounds_targets(config: Config, targets: Targets) -> None:
    """Raises a `UserError` unless each entry of `decision.bounds` is for one regression target."""
    key, bounds = ("decision", "bounds"), config.decision.bounds
    columns = [task.column or "" for task in targets.tasks if "bounds" in task.supported_options]
    if isinstance(bounds, list) and len(columns) > 1:
        problem = (
            f"one [MIN, MAX] is ambiguous for the regression targets {format_quoted_list(columns)}."
        )
        by_target = json.dumps({columns[0]: bounds}, ensure_ascii=False)
        raise config.make_error(key, problem, f"Give the limits by target, such as {by_target}.")
    for name in bounds if isinstance(bounds, dict) else ():
        if normalize_column_name(name) not in map(normalize_column_name, columns):
            problem = f"'{name}' is not a regression target."
            raise config.make_error(key, problem, suggest_closest_option(name, columns))


def _get_used_options(config: Config) -> dict[str, KeyPath]:
    decision, threshold = config.decision, config.decision.threshold
    used: dict[str, KeyPath] = {}
    if threshold:
        option = "threshold goal" if threshold.value is None else "threshold"
        used[option] = ("decision", "threshold")
    if decision.review_below is not None:
        used["review_below"] = ("decision", "review_below")
    if decision.calibrate:
        used["calibrate"] = ("decision", "calibrate")
    if config.fit.class_weight:
        used["class_weight"] = ("fit", "class_weight")
    if config.data.window:
        used["window"] = ("data", "window")
    if config.data.exposure:
        used["exposure"] = ("data", "exposure")
    for option in ("quantiles", "spread", "extrapolate", "bounds"):
        if getattr(decision, option):
            used[option] = ("decision", option)
    for option in ("coverage", "false_alarms"):  # A resolved config spells out their defaults.
        if getattr(decision, option) != getattr(DecisionConfig(), option):
            used[option] = ("decision", option)
    return used


def _select_targets(gate: GateConfig, targets: Targets) -> list[Target]:
    """Returns the target that `gate` names, or all targets if it names none."""
    if not gate.target:
        return list(targets)
    normalized_name = normalize_column_name(gate.target)
    return [
        target
        for target in targets
        if normalize_column_name(target.task.column or "") == normalized_name
    ]


def _check_gate_target(config: Config, key: KeyPath, gate: GateConfig, targets: Targets) -> None:
    if gate.target and not _select_targets(gate, targets):
        hint = suggest_closest_option(gate.target, targets.columns)
        raise config.make_error(key, f"'{gate.target}' is not a target.", hint)
    if gate.row and len(targets) > 1 and not gate.target:
        hint = f"Add target: {targets.columns[0]}."
        raise config.make_error(key, "with several targets, this gate needs a 'target'.", hint)


def _check_gate_class(config: Config, key: KeyPath, gate: GateConfig, targets: Targets) -> None:
    """Skips single-target runs, where a gate on an unknown class fails as an undefined metric."""
    if gate.label is None or len(targets) == 1:
        return
    classes = [name for target in _select_targets(gate, targets) for name in target.task.classes]
    if normalize_category(gate.label) not in build_category_index(classes):
        hint = (
            suggest_closest_option(gate.label, classes)
            if classes
            else "This target has no classes."
        )
        raise config.make_error(key, f"there is no class '{gate.label}'.", hint)


def _check_gate_metric(config: Config, name: str, target: Target) -> None:
    """Checks that `target` has the metric `name`, by listing the metrics of a dummy prediction."""
    task = target.task
    with_interval = replace(target, decision=replace(target.decision, margin=1.0))
    output = np.full((1, task.output_width), 0.5)
    metric_names = with_interval.build_predictions(
        output, np.zeros(1), np.ones(1)
    ).get_metric_names()
    if name not in metric_names:
        problem = f"'{task.column}' is {task.name}, and has no {name}."
        raise config.make_error(
            ("gates", name), problem, f"Choose from {format_quoted_list(metric_names)}."
        )


def _check_gate_row(
    config: Config, key: KeyPath, gate: GateConfig, fitted: FittedPreprocessing
) -> None:
    features = fitted.preprocessor.features_by_column
    column_names = set(map(normalize_column_name, [*features, *fitted.drop_reasons]))
    for column in gate.row or ():
        if normalize_column_name(column) not in column_names:
            raise config.make_error(
                key, f"there is no column '{column}'.", suggest_closest_option(column, features)
            )
