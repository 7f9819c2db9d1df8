"""Builds the Keras optimizer, loss, metrics and callbacks that a config specifies."""

from pathlib import Path
from typing import Any

from annctl.config.document import KeyPath
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, get_component_name
from annctl.errors import suggest_closest_option
from annctl.network.backend import keras
from annctl.network.components import make_component
from annctl.network.plan import TrainingPlan
from annctl.training.adaptive_regularization import (
    AdaptiveRegularization,
    bind_dropout_to_optimizer,
)
from annctl.training.losses import make_loss
from annctl.training.metrics import make_metrics

_CALLBACKS_BUILT_INTO_LOOP = ("TerminateOnNaN", "SwapEMAWeights")
_CSV_LOG_PREFIX = b"epoch"


def compile_model(
    model: keras.Model, plan: TrainingPlan, is_ensemble: bool, optimizer: Any = None
) -> None:
    """Compiles `model` with the plan's loss and metrics. `optimizer` defaults to the plan's."""
    config, settings = plan.config, plan.config.compile
    metrics = make_metrics(plan)
    optimizer = optimizer or make_component(
        "optimizer", settings.optimizer, config, ("compile", "optimizer")
    )
    bind_dropout_to_optimizer(model, optimizer)
    if settings.mixed_precision == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    # In an ensemble, the sample weights select the members that are evaluated on each row.
    metrics_keyword = "weighted_metrics" if is_ensemble or config.data.weight else "metrics"
    loss = make_loss(plan)
    model.compile(optimizer, loss, jit_compile=False, **{metrics_keyword: metrics or None})


def make_callbacks(config: Config, has_validation: bool) -> list[Any]:
    """Builds `fit.callbacks`, then adaptive regularization and early stopping if configured."""
    monitor = "val_loss" if has_validation else "loss"
    callbacks = []
    for index, spec in enumerate(config.fit.callbacks):
        key: KeyPath = ("fit", "callbacks", index)
        _validate_log_filename(config, key, spec.get("CSVLogger", {}).get("filename"))
        if get_component_name(spec) not in _CALLBACKS_BUILT_INTO_LOOP:
            callbacks.append(make_component("callback", spec, config, key, monitor=monitor))
    optimizer_arguments = get_component_arguments(config.compile.optimizer or {"": {}})
    if has_validation and "tightening" in optimizer_arguments:
        callbacks.append(AdaptiveRegularization())
    if early_stopping := config.fit.early_stopping:
        key = ("fit", "early_stopping")
        spec = {"EarlyStopping": early_stopping.model_dump(exclude_none=True)}
        callbacks.append(make_component("callback", spec, config, key, monitor=monitor))
    return callbacks


def validate_monitors(config: Config, callbacks: list[Any], logs: dict[str, float]) -> None:
    """Raises if a callback monitors a metric that is not in `logs`. Keras would only warn."""
    for callback in callbacks:
        monitor = getattr(callback, "monitor", "loss")
        if monitor not in logs:
            key = ("fit", "callbacks" if config.fit.callbacks else "early_stopping")
            problem = f"'{monitor}' is not measured in this training."
            raise config.make_error(key, problem, suggest_closest_option(monitor, logs))


def _validate_log_filename(config: Config, key: KeyPath, filename: str | None) -> None:
    """Raises if a CSVLogger would overwrite a file that is not a training log."""
    if not filename or not Path(filename).is_file():
        return
    with Path(filename).open("rb") as file:
        prefix = file.read(len(_CSV_LOG_PREFIX))
    if not _CSV_LOG_PREFIX.startswith(prefix):
        raise config.make_error(key, f"{filename} is not a training log, and would be overwritten.")
