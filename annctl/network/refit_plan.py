"""Adapts a training plan to the larger dataset of `fit.refit`."""

import copy
import math
from typing import Any

from annctl.config.layers import iterate_layers, make_layer_specs
from annctl.config.output import OutputLayerSpec
from annctl.config.values import Component, get_component_arguments
from annctl.dataset.dataset import Dataset
from annctl.network.plan import TrainingPlan, resolve_training_plan

# The arguments of Keras' learning rate schedules that count optimizer steps.
_STEP_ARGUMENTS = ("warmup_steps", "decay_steps", "first_decay_steps", "boundaries")


def resolve_refit_plan(plan: TrainingPlan, dataset: Dataset) -> TrainingPlan:
    """Returns `plan` with the input sizes of `dataset`, and a schedule that spans the same epochs.

    The hyperparameters are unchanged, so that what validation chose for them still applies. A batch
    size that `auto` chose grows with the rows, which keeps the number of steps too, and is faster.

    Args:
        plan: The plan of `dataset.validated_on`.
        dataset: The result of `build_refit_dataset`.
    """
    assert dataset.validated_on is not None
    config, user_config = plan.config, dataset.config
    layers = copy.deepcopy(config.model.layers or [])
    output_spec = OutputLayerSpec.from_config(config)
    if config.data.is_anomaly_detection and not output_spec.is_concatenated:
        # The output width equals the input width, which new categories increase.
        for layer in iterate_layers(make_layer_specs(layers)):
            if layer.key in output_spec.layer_keys:
                layer.arguments.pop("units", None)
    batch_size = config.fit.batch_size or 1
    first_steps_per_epoch = math.ceil(len(dataset.validated_on.train) / batch_size)
    if not (user_config.model.layers or user_config.fit.batch_size):
        batch_size = math.ceil(len(dataset.train) / first_steps_per_epoch)
    step_ratio = math.ceil(len(dataset.train) / batch_size) / first_steps_per_epoch
    config = config.replace_values(
        model={"layers": layers},
        fit={"batch_size": batch_size},
        compile={"optimizer": _stretch_schedule(config.compile.optimizer, step_ratio)},
    )
    return resolve_training_plan(dataset, config, plan.device)


def _stretch_schedule(optimizer: Component | None, step_ratio: float) -> Component | None:
    """Returns a copy of `optimizer` whose schedule lasts `step_ratio` times as many steps."""

    def stretch(steps: Any) -> Any:
        return list(map(stretch, steps)) if isinstance(steps, list) else round(steps * step_ratio)

    optimizer = copy.deepcopy(optimizer)
    schedule = optimizer and get_component_arguments(optimizer).get("learning_rate")
    if isinstance(schedule, dict):
        arguments = get_component_arguments(schedule)
        arguments |= {name: stretch(arguments[name]) for name in arguments.keys() & _STEP_ARGUMENTS}
    return optimizer
