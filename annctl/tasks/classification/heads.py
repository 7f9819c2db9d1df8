"""Validates the output layer and the loss of a classifier, and builds its decision rule."""

from typing import TYPE_CHECKING, Literal

from annctl.output_spec import DecisionRule, Head, ThresholdObjective

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.schema import Config

_SIGMOIDS = ("sigmoid", "hard_sigmoid", "step")
_MARGIN_LOSSES = ("hinge", "squaredhinge", "categoricalhinge")
_LOGIT_LOSSES = (None, *_MARGIN_LOSSES, "categoricalgeneralizedcrossentropy")


def build_sigmoid_head(config: Config, output_spec: OutputLayerSpec, units: int, hint: str) -> Head:
    """Returns a head whose units are independent binary outputs."""
    link = _infer_link(config, output_spec, _SIGMOIDS, hint)
    if output_spec.loss_family in ("sparse", "categorical", "positive"):
        raise _make_loss_error(config, units, "binary_crossentropy")
    _validate_loss_input(link, config, output_spec, "sigmoid")
    return Head(units, link, "positive")


def build_softmax_head(config: Config, output_spec: OutputLayerSpec, units: int, hint: str) -> Head:
    """Returns a head with one unit for each of several mutually exclusive classes."""
    link = _infer_link(config, output_spec, ("softmax",), hint)
    if output_spec.loss_family in ("binary", "hinge", "positive"):
        raise _make_loss_error(config, units, "sparse_categorical_crossentropy")
    _validate_loss_input(link, config, output_spec, "softmax")
    return Head(units, link, "index" if output_spec.loss_family in (None, "sparse") else "one_hot")


def build_threshold_rule(config: Config) -> DecisionRule:
    """Returns the decision rule for the configured threshold or threshold objective."""
    threshold_config = config.decision.threshold
    objective: ThresholdObjective | None = (
        "best_f1" if threshold_config and threshold_config.best else None
    )
    objective_value = 0.0
    objectives: tuple[ThresholdObjective, ...] = ("min_recall", "min_precision", "cost_ratio")
    for name in objectives:
        if (value := getattr(threshold_config, name, None)) is not None:
            objective, objective_value = name, value
    threshold = threshold_config.value if threshold_config else None
    if (threshold or 0) > 1:
        raise config.make_error(("decision", "threshold"), "expected a probability from 0 to 1.")
    return DecisionRule(
        threshold,
        config.decision.review_below,
        threshold_objective=objective,
        objective_value=objective_value,
        uses_class_weights=bool(config.fit.class_weight),
    )


def _infer_link(
    config: Config, output_spec: OutputLayerSpec, valid_activations: tuple[str, ...], hint: str
) -> Literal["probability", "logit"]:
    if output_spec.activation in valid_activations:
        return "probability"
    is_bounded_margin = output_spec.activation == "tanh" and output_spec.loss in _MARGIN_LOSSES
    if output_spec.activation != "linear" and not is_bounded_margin:
        problem = f"'{output_spec.activation}' does not give probabilities of these classes."
        raise config.make_error(output_spec.key, problem, hint)
    return "logit"


def _make_loss_error(config: Config, units: int, suggested_loss: str) -> Exception:
    output = "1 unit" if units == 1 else f"{units} units"
    problem = f"this loss does not fit an output of {output}."
    return config.make_error(("compile", "loss"), problem, f"Use {suggested_loss}.")


def _validate_loss_input(
    link: str, config: Config, output_spec: OutputLayerSpec, default_activation: str
) -> None:
    key = ("compile", "loss")
    if link == "probability" and (output_spec.from_logits or output_spec.loss_family == "hinge"):
        problem = (
            f"this loss takes raw scores, but the last layer applies {output_spec.activation}."
        )
        raise config.make_error(key, problem, "Remove the activation, or change the loss.")
    accepts_logits = output_spec.from_logits or output_spec.loss in _LOGIT_LOSSES
    # A custom loss gets whatever the user's last layer gives. Several targets share a linear one.
    accepts_logits |= output_spec.loss_family == "custom" and len(config.data.targets) == 1
    if output_spec.activation == "linear" and not accepts_logits:
        problem = "this loss takes probabilities, but the last layer has no activation."
        raise config.make_error(
            key, problem, f"Add activation: {default_activation}, or from_logits: true."
        )
