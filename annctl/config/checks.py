"""Cross-key validation of a config that needs neither the data nor Keras."""

from itertools import permutations
from typing import Any

from annctl.config.data import get_target_setting
from annctl.config.document import KeyPath
from annctl.config.forecasting import check_forecasting
from annctl.config.keras_names import (
    check_activation,
    find_custom_object,
    get_argument_kind,
    list_argument_components,
    parse_component,
    resolve_class_name,
)
from annctl.config.layer_checks import check_blocks, check_layer_position
from annctl.config.layers import (
    expand_layer_arguments,
    iterate_layers,
    list_layer_names,
    make_layer_specs,
)
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, get_component_name, parse_boolean
from annctl.errors import format_quoted_list, require_extra, suggest_closest_option
from annctl.names import normalize_column_name

# Output column suffixes that may be followed by further words, such as a class name.
_EXTENSIBLE_SUFFIXES = ("prediction", "probability")


def check_config(config: Config) -> None:
    """Raises `UserError` for the first unknown name or contradictory combination of keys."""
    _check_component_names(config)
    check_blocks(config)
    if "TensorBoard" in map(get_component_name, config.fit.callbacks):
        require_extra("tensorboard", "tensorboard")
    _check_step_activation(config)
    _check_plateau_callback(config)
    _check_window(config)
    _check_validation_source(config)
    check_forecasting(config)
    _check_output_name_collisions(config)
    _check_per_target_keys(config)
    _check_label_separator(config)
    _check_multi_target_support(config)
    _check_anomaly_baseline_gate(config)
    _check_exposure(config)
    _check_time_series_decision(config)
    _check_fine_tuning(config)
    _check_encoding(config)


def _check_component_names(config: Config) -> None:
    for layer in iterate_layers(make_layer_specs(config.model.layers)):
        _check_names("layer", layer.component, config, layer.key)
        if layer.name == "Parallel":
            _check_names("layer", layer.merge.component, config, layer.merge.key)
    for index, callback in enumerate(config.fit.callbacks):
        _check_names("callback", callback, config, ("fit", "callbacks", index))
    for index, metric in enumerate(config.compile.metrics):
        _check_names("metric", metric, config, ("compile", "metrics", index))
    if config.compile.optimizer:
        _check_names("optimizer", config.compile.optimizer, config, ("compile", "optimizer"))
    if config.compile.loss:
        _check_names("loss", config.compile.loss, config, ("compile", "loss"))


def _check_names(kind: str, spec: Any, config: Config, key: KeyPath) -> None:
    """Checks a component's name and, recursively, the components among its arguments."""
    name, arguments = parse_component(spec, config, key)
    is_custom = find_custom_object(kind, name, config, key) is not None
    if kind == "activation" and not is_custom:
        check_activation(spec, config, key)
    elif not is_custom:
        resolve_class_name(kind, name, config, key)
    if kind == "layer":
        check_layer_position(name, config, key)
        arguments = expand_layer_arguments(name, arguments)
    if not isinstance(arguments, dict):  # Shorthand, as in {L2: 0.01}.
        return
    for argument, value in arguments.items():
        if inner_kind := get_argument_kind(str(argument), value, is_custom):
            for item, item_key in list_argument_components(value, (*key, name, argument)):
                _check_names(inner_kind, item, config, item_key)


def _check_step_activation(config: Config) -> None:
    has_trainable_layer = False
    for layer in iterate_layers(make_layer_specs(config.model.layers)):
        arguments = layer.arguments
        has_weights = "units" in arguments or "filters" in arguments
        if has_weights and parse_boolean(arguments.get("trainable")) is not False:
            has_trainable_layer = True
        if arguments.get("activation") == "step" and has_trainable_layer and config.fit.epochs != 0:
            raise config.make_error(
                layer.key,
                "'step' has no gradient, so the layers up to it cannot be trained.",
                "Train with 'sigmoid', or give the weights and set fit.epochs to 0.",
            )


def _check_plateau_callback(config: Config) -> None:
    if optimizer := config.compile.optimizer:
        learning_rate = get_component_arguments(optimizer).get("learning_rate")
        has_schedule = get_argument_kind("learning_rate", learning_rate) == "schedule"
    else:
        has_schedule = not config.model.layers  # `auto` uses a schedule.
    for index, callback in enumerate(config.fit.callbacks):
        if get_component_name(callback) == "ReduceLROnPlateau" and has_schedule:
            raise config.make_error(
                ("fit", "callbacks", index),
                "ReduceLROnPlateau cannot change a learning rate that follows a schedule.",
                "Give compile.optimizer a fixed learning_rate, or remove the callback.",
            )


def _check_window(config: Config) -> None:
    data, key = config.data, ("data", "window")
    if data.window and not data.time:
        raise config.make_error(
            key, "a window needs the rows' order.", "Name a column as data.time."
        )
    if data.window and data.is_anomaly_detection:
        raise config.make_error(key, "anomalies are found row by row.", "Remove data.window.")
    if data.window and "expect" in config.gates:
        problem = "a single row has no prediction without the window of rows before it."
        raise config.make_error(("gates", "expect"), problem, "Remove this gate.")


def _check_validation_source(config: Config) -> None:
    if config.data.validation and (fraction := config.fit.validation_split) is not None:
        problem = f"{fraction:g} has no effect, since data.validation gives the validation rows."
        raise config.make_error(("fit", "validation_split"), problem, "Remove one of the two keys.")


def _check_output_name_collisions(config: Config) -> None:
    """Rejects targets such as `a` and `a_probability`, whose output columns could collide."""
    key = ("data", "target")
    for first, second in permutations(config.data.targets, 2):
        if normalize_column_name(first) == normalize_column_name(second):
            hint = "Name each once. Letter case, spaces, '-' and '_' do not tell targets apart."
            raise config.make_error(key, f"'{first}' is named twice.", hint)
        for suffix in _EXTENSIBLE_SUFFIXES:
            if f"{second}_".startswith(f"{first}_{suffix}_"):
                problem = (
                    f"output columns for both '{first}' and '{second}' would have names "
                    f"that start with '{first}_{suffix}'."
                )
                raise config.make_error(key, problem, f"Rename the column '{second}'.")


def _check_per_target_keys(config: Config) -> None:
    targets = config.data.targets
    for key in ("task", "positive", "tag_separator"):
        by_target = getattr(config.data, key)
        if not isinstance(by_target, dict):
            continue
        seen = set()
        for name in by_target:
            if normalize_column_name(name) not in map(normalize_column_name, targets):
                hint = (
                    suggest_closest_option(name, targets) if targets else "Name it as data.target."
                )
                raise config.make_error(("data", key, name), "this is not a target.", hint)
            if normalize_column_name(name) in seen:
                raise config.make_error(
                    ("data", key, name), "this target is named twice.", "Keep one."
                )
            seen.add(normalize_column_name(name))


def _check_label_separator(config: Config) -> None:
    data = config.data
    if not data.tag_separator:
        return
    is_per_target = isinstance(data.tag_separator, dict)
    groups = [[name] for name in data.tag_separator] if is_per_target else [data.targets]
    for target_names in groups:
        tasks = {get_target_setting(name, data.task) for name in target_names}
        if tasks and tasks.isdisjoint({None, "multilabel"}):
            problem = f"no multi-label values are read from {format_quoted_list(target_names)}."
            hint = "Set data.task to multilabel, or remove the separator."
            raise config.make_error(("data", "tag_separator"), problem, hint)


def _check_multi_target_support(config: Config) -> None:
    data = config.data
    if len(data.targets) < 2:
        return
    if data.window or data.is_anomaly_detection:
        problem = "windows and anomaly detection take one target."
        raise config.make_error(("data", "target"), problem, "Train a model for each.")
    if isinstance(config.fit.class_weight, dict):
        problem = "weights by class cannot say which of several targets they are for."
        raise config.make_error(("fit", "class_weight"), problem, "Use 'balanced', or data.weight.")


def _check_anomaly_baseline_gate(config: Config) -> None:
    if config.data.is_anomaly_detection and "beats_baseline" in config.gates:
        problem = "anomaly detection has no naive baseline, so this gate could never pass."
        hint = "With labels, use roc_auc: {min: 0.7}. Without, use flagged_share."
        raise config.make_error(("gates", "beats_baseline"), problem, hint)


def _check_exposure(config: Config) -> None:
    data, decision = config.data, config.decision
    is_time_series = data.window or data.horizon
    if data.exposure and (len(data.targets) > 1 or is_time_series):
        problem = "an exposure takes one target, and no window or horizon."
        raise config.make_error(("data", "exposure"), problem, "Remove it, and it is a feature.")
    if data.exposure and decision.spread:
        problem = "the network does not see the exposure, on which the spread depends."
        raise config.make_error(("decision", "spread"), problem, "Remove this key.")


def _check_time_series_decision(config: Config) -> None:
    data, decision = config.data, config.decision
    for key in ("spread", "extrapolate"):
        if (data.window or data.horizon) and getattr(decision, key):
            raise config.make_error(
                ("decision", key), "this cannot be combined with data.window or data.horizon."
            )


def _check_fine_tuning(config: Config) -> None:
    fine_tune = config.fit.fine_tune
    if not fine_tune or any(
        column_config.encoder for column_config in config.preprocessing.values()
    ):
        return
    if "Pretrained" not in list_layer_names(config.model.layers):
        problem = "there is no encoder or Pretrained layer to unfreeze."
        raise config.make_error(("fit", "fine_tune"), problem)
    if fine_tune.layers is not None:
        problem = "a Pretrained layer is unfrozen as a whole."
        raise config.make_error(("fit", "fine_tune", "layers"), problem, "Remove this key.")


def _check_encoding(config: Config) -> None:
    encoding = config.data.encoding or "utf-8"
    try:
        "a".encode(encoding)
    except LookupError:
        hint = "Use a name such as utf-8, utf-16, cp1252 or shift_jis."
        raise config.make_error(
            ("data", "encoding"), f"unknown encoding '{encoding}'.", hint
        ) from None
