"""Builds the Keras metrics in `compile.metrics`, which are logged during training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from annctl.config.document import KeyPath
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, get_component_name
from annctl.network.backend import keras, ops
from annctl.network.components import make_component
from annctl.network.custom_components import FunctionMetric, is_custom_component
from annctl.network.internals import copy_metric_direction
from annctl.network.plan import TrainingPlan
from annctl.output_spec import Head
from annctl.tasks.tweedie import compute_scaled_mean
from annctl.training.custom_losses import (
    BatchFunction,
    CustomLoss,
    apply_to_rows,
    expects_class_indices,
    flatten_rows,
    make_batch_value_error,
    make_row_function,
)
from annctl.training.losses import (
    LossInputs,
    build_head_loss,
    format_labels,
    has_row_weights,
    slice_head_inputs,
)

# These compare probabilities with a threshold.
_BINARY_METRICS = (
    keras.metrics.AUC,
    keras.metrics.Precision,
    keras.metrics.Recall,
    keras.metrics.BinaryAccuracy,
    keras.metrics.BinaryIoU,
    keras.metrics.FBetaScore,
    keras.metrics.TruePositives,
    keras.metrics.TrueNegatives,
    keras.metrics.FalsePositives,
    keras.metrics.FalseNegatives,
)
_REGRESSION_METRICS = (
    keras.metrics.MeanAbsoluteError,
    keras.metrics.MeanSquaredError,
    keras.metrics.RootMeanSquaredError,
    keras.metrics.LogCoshError,
    keras.metrics.R2Score,
)
_ACCURACY_BY_LABEL_FORMAT = {"positive": "BinaryAccuracy", "index": "SparseCategoricalAccuracy"}


class TransformedMetric(keras.metrics.Metric):
    """Wraps `metric`, and applies `transform` to each batch before updating it."""

    def __init__(
        self, metric: Any, transform: Callable[[LossInputs], LossInputs], name: str
    ) -> None:
        super().__init__(name=name)
        self._metric = metric
        self._transform = transform
        copy_metric_direction(metric, self)

    def update_state(self, labels: Any, scores: Any, sample_weight: Any = None) -> None:
        """Accumulates one batch."""
        self._metric.update_state(*self._transform(LossInputs(labels, scores, sample_weight)))

    def result(self) -> Any:
        """Returns the value of the wrapped metric."""
        return self._metric.result()

    def reset_state(self) -> None:
        """Resets the wrapped metric."""
        self._metric.reset_state()


def make_metrics(plan: TrainingPlan) -> list[Any]:
    """Builds the metrics. With multiple targets, each is built for every target it applies to."""
    config, metrics = plan.config, []
    for metric_index in range(len(config.compile.metrics)):
        if len(plan.targets) == 1:
            metrics.append(_build_single_target_metric(plan, metric_index))
        else:
            metrics += _build_per_target_metrics(plan, metric_index)
    return metrics


def _build_single_target_metric(plan: TrainingPlan, metric_index: int) -> Any:
    config, head = plan.config, plan.targets.items[0].head
    key = ("compile", "metrics", metric_index)
    name = get_component_name(config.compile.metrics[metric_index])
    if _is_accuracy(name) and head.is_numeric:
        problem = "accuracy does not apply to a task without classes."
        raise config.make_error(key, problem, "Use mae or mse.")
    metric = _build_keras_metric(config, metric_index, head)
    if is_custom_component(metric):
        return _adapt_to_mean(_adapt_custom_metric(metric, head, plan, key), head)
    if not isinstance(metric, _BINARY_METRICS):
        return _adapt_to_mean(metric, head)
    if not _has_binary_labels(head):
        problem = f"Keras' {name} needs one sigmoid unit or categorical_crossentropy."
        hint = "Remove it: the evaluation gives any classifier's ROC AUC, precision, recall and F1."
        raise config.make_error(key, problem, hint)
    return _adapt_to_probabilities(metric, head)


def _build_per_target_metrics(plan: TrainingPlan, metric_index: int) -> list[Any]:
    config, metrics = plan.config, []
    name = get_component_name(config.compile.metrics[metric_index])
    heads = [target.head for target in plan.targets]
    for head_index, (head, prefix) in enumerate(zip(heads, plan.targets.prefixes, strict=True)):
        metric = _build_keras_metric(config, metric_index, head)
        if is_custom_component(metric):
            metric = _adapt_custom_metric(metric, head, plan, ("compile", "metrics", metric_index))
        elif not _is_applicable(name, metric, head):
            continue
        elif isinstance(metric, _BINARY_METRICS):
            metric = _adapt_to_probabilities(metric, head)
        metric = _adapt_to_mean(metric, head)
        metrics.append(
            TransformedMetric(
                metric, partial(slice_head_inputs, heads, head_index), prefix + metric.name
            )
        )
    if not metrics:
        problem = f"'{name}' applies to none of these targets."
        hint = (
            "With multiple targets, use accuracy for classification; auc, precision or recall for "
            "binary or multi-label classification; and mae, mse or rmse for regression. "
            "The evaluation reports the other metrics."
        )
        raise config.make_error(("compile", "metrics", metric_index), problem, hint)
    return metrics


def _is_applicable(name: str, metric: Any, head: Head) -> bool:
    if _is_accuracy(name):
        return not head.is_numeric
    if isinstance(metric, _BINARY_METRICS):
        return _has_binary_labels(head)
    return isinstance(metric, _REGRESSION_METRICS) and head.is_numeric


def _build_keras_metric(config: Config, metric_index: int, head: Head) -> Any:
    spec = config.compile.metrics[metric_index]
    name, arguments = get_component_name(spec), dict(get_component_arguments(spec))
    # IoU accumulates integers by default, which would truncate the sample weights.
    defaults: dict[str, Any] = {"from_logits": head.link == "logit", "dtype": "float32"}
    if name.islower():
        defaults["name"] = name
    if head.label_format == "positive":
        defaults["threshold"] = 0.5
    if _is_accuracy(name):
        name = _ACCURACY_BY_LABEL_FORMAT.get(head.label_format, "CategoricalAccuracy")
        defaults["name"] = "accuracy"
    if name.lower() == "auc":
        arguments["from_logits"] = False  # Like every binary metric, it receives probabilities.
    key = ("compile", "metrics", metric_index)
    return make_component("metric", {name: arguments}, config, key, **defaults)


def _adapt_custom_metric(metric: Any, head: Head, plan: TrainingPlan, key: KeyPath) -> Any:
    """Passes a user's metric matrices, with probabilities if several targets share the layer."""
    loss_label_format = head.label_format
    if loss_label_format in ("index", "one_hot"):
        takes_indices = expects_class_indices(metric, head)
        if takes_indices is None:
            takes_indices = _has_class_index_loss(head, plan.config)
        head = replace(head, label_format="index" if takes_indices else "one_hot")
    if isinstance(metric, FunctionMetric):
        function: BatchFunction | None = metric.function
        if has_row_weights(plan):
            function = make_row_function(metric.function, head)
        if function is None:
            raise make_batch_value_error(plan.config, key)
        metric = FunctionMetric(partial(apply_to_rows, function), metric.name)

    def transform(batch: LossInputs) -> LossInputs:
        labels, scores = flatten_rows(batch.labels, batch.scores)
        if (loss_label_format, head.label_format) == ("one_hot", "index"):
            labels = ops.argmax(labels, axis=-1)[:, None]
        elif (loss_label_format, head.label_format) == ("index", "one_hot"):
            labels = format_labels(head, labels[:, 0], None)
        if head.link == "logit" and len(plan.targets) > 1:
            scores = (ops.sigmoid if head.label_format == "positive" else ops.softmax)(scores)
        weight = None if batch.weight is None else ops.reshape(batch.weight, [-1])
        return LossInputs(ops.cast(labels, "float32"), ops.cast(scores, "float32"), weight)

    return TransformedMetric(metric, transform, metric.name)


def _has_class_index_loss(head: Head, config: Config) -> bool:
    spec = config.compile.loss
    loss = spec and build_head_loss(head, spec, config, needs_row_values=False)
    return (
        loss.takes_class_indices if isinstance(loss, CustomLoss) else head.label_format == "index"
    )


def _adapt_to_probabilities(metric: Any, head: Head) -> Any:
    """Converts logits to probabilities, and broadcasts each sample weight over the units."""
    activation = ops.sigmoid if head.label_format == "positive" else ops.softmax

    def transform(batch: LossInputs) -> LossInputs:
        labels, scores, weight = batch
        if head.link == "logit":
            scores = activation(scores)
        if weight is not None and not isinstance(metric, keras.metrics.FBetaScore):
            weight = ops.broadcast_to(weight[..., None], ops.shape(scores))
        return LossInputs(labels, scores, weight)

    return TransformedMetric(metric, transform, metric.name)


def _adapt_to_mean(metric: Any, head: Head) -> Any:
    """Extracts the predicted mean from a regression head with a log link or quantile units."""
    if not head.quantile_levels and head.link != "log":
        return metric

    def transform(batch: LossInputs) -> LossInputs:
        return LossInputs(
            batch.labels[..., :1], compute_scaled_mean(head, batch.scores, ops), batch.weight
        )

    return TransformedMetric(metric, transform, metric.name)


def _is_accuracy(name: str) -> bool:
    return name.lower() in ("accuracy", "acc")


def _has_binary_labels(head: Head) -> bool:
    return head.label_format in ("positive", "one_hot")
