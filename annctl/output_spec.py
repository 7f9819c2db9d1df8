"""Serializable descriptions of a task's output head and decision rule."""

from dataclasses import dataclass, field
from typing import Any, Literal

PredictionArrays = dict[str, Any]  # NumPy arrays, or tensors in an exported graph
ThresholdObjective = Literal["best_f1", "min_recall", "min_precision", "cost_ratio"]


@dataclass(frozen=True)
class Head:
    """A task's slice of the output layer, with its calibration parameters."""

    units: int
    link: Literal["probability", "logit", "value", "log"]  # what the layer outputs
    label_format: Literal["positive", "index", "one_hot", "value", "input"]  # as the loss expects
    temperature: float = 1.0
    bias: float = 0.0  # added to the positive class's log-odds
    tweedie_power: float | None = None  # set if the loss is a Tweedie deviance
    quantile_levels: list[float] = field(default_factory=list)  # of the units after the mean

    @property
    def is_numeric(self) -> bool:
        """Whether the units output numeric values rather than class scores."""
        return self.link in ("value", "log")

    @property
    def default_loss(self) -> dict[str, dict[str, Any]]:
        """The loss specification used when the config omits `compile.loss`."""
        if self.tweedie_power:
            return {"Tweedie": {"power": self.tweedie_power}}
        if self.link == "value":
            return {"MeanSquaredError": {}}
        arguments = {"from_logits": True} if self.link == "logit" else {}
        if self.label_format == "positive":
            return {"BinaryCrossentropy": arguments}
        return {"SparseCategoricalCrossentropy": arguments}


@dataclass(frozen=True)
class DecisionRule:
    """Settings that turn outputs into predictions, from the config or tuned on validation rows."""

    threshold: float | list[float] | None = None  # on a probability or score; a list is per label
    review_below: float | None = None
    margin: float | None = None  # half-width of the constant interval in format 1 runs
    coverage: float | None = None  # nominal coverage of the prediction interval
    threshold_objective: ThresholdObjective | None = None  # what threshold tuning optimizes
    objective_value: float = 0.0
    false_positive_rate: float | None = None
    uses_class_weights: bool = False
    tweedie_power: float | None = None  # of the deviance metric in regression

    @property
    def effective_threshold(self) -> float | list[float]:
        """The probability threshold, which defaults to 0.5."""
        return 0.5 if self.threshold is None else self.threshold
