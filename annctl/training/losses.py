"""Builds the loss and the labels. Multiple targets are combined into one loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from annctl.config.keras_names import is_builtin_name
from annctl.config.schema import Config
from annctl.config.values import Component, get_component_name
from annctl.dataset.dataset import PreprocessedSplit
from annctl.network.backend import keras, ops
from annctl.network.components import make_component
from annctl.network.custom_components import is_custom_component
from annctl.network.plan import TrainingPlan
from annctl.output_spec import Head
from annctl.tasks.base import has_target
from annctl.tasks.regression.task import RegressionTask
from annctl.tasks.targets import Target
from annctl.training.custom_losses import (
    CustomLoss,
    depends_on_target_level,
    expects_probabilities,
    make_batch_value_error,
)
from annctl.training.regression_losses import MeanAndQuantileLoss, TweedieLoss
from annctl.training.samples import Samples

_OVERLAP_LOSSES = (keras.losses.Dice, keras.losses.Tversky)
_MIN_ROWS_FOR_FULL_WEIGHT = 50


class LossInputs(NamedTuple):
    """The arguments of a loss or a metric for one batch."""

    labels: Any
    scores: Any
    weight: Any = None


class JointLoss(keras.losses.Loss):
    """The weighted sum of each head's loss on its slice of the output layer."""

    def __init__(self, heads: Sequence[Head], losses: Sequence[Any]) -> None:
        super().__init__(name="joint_loss")
        self._heads = heads
        self._losses = losses

    def call(self, labels: Any, scores: Any) -> Any:
        """Returns the loss of each row. See `slice_head_inputs` for the layout of `labels`."""
        total = 0.0
        for head_index, loss in enumerate(self._losses):
            inputs = slice_head_inputs(self._heads, head_index, LossInputs(labels, scores))
            total += inputs.weight * loss.call(inputs.labels, inputs.scores)
        return total


def slice_head_inputs(heads: Sequence[Head], head_index: int, joint: LossInputs) -> LossInputs:
    """Extracts one head's labels, scores and sample weights from a multi-target batch.

    The last axis of `joint.labels` holds, for each head in turn, its labels and then its weight.
    """
    head, previous_heads = heads[head_index], heads[:head_index]
    label_start = sum(_get_label_width(previous) + 1 for previous in previous_heads)
    weight_index = label_start + _get_label_width(head)
    score_start = sum(previous.units for previous in previous_heads)
    if _has_class_index_labels(head):
        labels = format_labels(head, joint.labels[..., label_start], None)
    else:
        labels = joint.labels[..., label_start:weight_index]
    weight = joint.labels[..., weight_index]
    if joint.weight is not None:
        weight *= joint.weight
    return LossInputs(labels, joint.scores[..., score_start : score_start + head.units], weight)


def make_loss(plan: TrainingPlan) -> Any:
    """Builds the Keras loss of the whole output layer."""
    config, key = plan.config, ("compile", "loss")
    targets_and_specs = zip(plan.targets, plan.losses, strict=True)
    losses = [
        build_head_loss(target.head, spec, config, has_row_weights(plan))
        for target, spec in targets_and_specs
    ]
    for target, spec in zip(plan.targets, plan.losses, strict=True):
        _validate_custom_loss(target, spec, config)
    has_sample_weights = len(losses) > 1 or config.data.weight
    if has_sample_weights and isinstance(losses[0], _OVERLAP_LOSSES) and losses[0].axis is None:
        problem = "this loss is one number for a whole batch, so it cannot weigh or skip a row."
        raise config.make_error(key, problem, "Give it axis: -1, or use binary_crossentropy.")
    if len(losses) == 1:
        return losses[0]
    return JointLoss([target.head for target in plan.targets], losses)


def has_row_weights(plan: TrainingPlan) -> bool:
    """Returns whether rows can differ in weight. An ensemble gives held-out rows a weight of 0."""
    config = plan.config
    return len(plan.targets) > 1 or any(
        (config.data.weight, config.fit.class_weight, config.fit.ensemble_folds)
    )


def build_head_loss(head: Head, spec: Component, config: Config, needs_row_values: bool) -> Any:
    """Builds one head's loss. With `needs_row_values`, a custom loss gives a value for each row."""
    key = ("compile", "loss")
    loss = TweedieLoss(head) if head.tweedie_power else make_component("loss", spec, config, key)
    if is_custom_component(loss):
        loss = CustomLoss(loss, head, needs_row_values)
        if not loss.has_row_values:
            raise make_batch_value_error(config, key)
    return MeanAndQuantileLoss(loss, head) if head.quantile_levels else loss


def _validate_custom_loss(target: Target, spec: Component, config: Config) -> None:
    """Applies to a user's loss the checks that a built-in loss gets from its name."""
    key, head, task = ("compile", "loss"), target.head, target.task
    if is_builtin_name("loss", get_component_name(spec)):
        return
    loss = CustomLoss(make_component("loss", spec, config, key), head, needs_row_values=False)
    if head.link == "logit" and expects_probabilities(loss, head):
        problem = "this loss takes probabilities, but the last layer has no activation."
        raise config.make_error(key, problem, f"Add activation: {task.activation}.")
    is_centered = isinstance(task, RegressionTask) and task.center != 0
    is_default = task.column not in config.preprocessing
    if is_centered and is_default and depends_on_target_level(loss, head):
        problem = f"this loss depends on the level of '{task.column}', which is centered at 0."
        hint = f"List '{task.column}' as 'none' under preprocessing, or as 'standard' to keep that."
        raise config.make_error(key, problem, hint)


def format_labels(head: Head, y: Any, x: Any) -> Any:
    """Returns a batch's labels in the format of the head's loss. An autoencoder's are `x`."""
    if head.label_format == "one_hot":
        return ops.one_hot(ops.cast(y, "int32"), head.units)
    return x if head.label_format == "input" else y


def make_samples(preprocessed: PreprocessedSplit, plan: TrainingPlan, training: bool) -> Samples:
    """Adds encoded labels and sample weights to the rows. Class weights apply only in training."""
    if not training:
        plan = plan.remove_class_weights()
    split, labels, weights = preprocessed.split, [], []
    for target, (y_true, row_weights) in zip(plan.targets, split.training_targets, strict=True):
        labels.append(target.task.encode_targets(np.nan_to_num(y_true), target.head))
        weight = plan.compute_training_weights(target.task, y_true, row_weights)
        if not training and len(plan.targets) > 1:
            weight = weight * compute_validation_loss_weight(has_target(y_true).sum(), len(split))
        weights.append(weight.astype(np.float32))
    if len(labels) > 1:
        columns = [column for pair in zip(labels, weights, strict=True) for column in pair]
        return Samples(preprocessed.x, np.column_stack(columns).astype(np.float32))
    is_unweighted = np.all(weights[0] == 1)
    return Samples(preprocessed.x, labels[0], None if is_unweighted else weights[0])


def compute_validation_loss_weight(labeled_row_count: int, row_count: int) -> float:
    """Returns a target's weight in the validation loss, from 0 to 1.

    A target with few labeled rows is downweighted, so that its noise does not select the epoch.
    """
    return min(1.0, labeled_row_count / min(row_count, _MIN_ROWS_FOR_FULL_WEIGHT))


def _has_class_index_labels(head: Head) -> bool:
    return head.label_format in ("index", "one_hot")


def _get_label_width(head: Head) -> int:
    if head.quantile_levels:
        return 2  # The target of the mean, and the transformed target of the quantiles.
    return 1 if _has_class_index_labels(head) else head.units
