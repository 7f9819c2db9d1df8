"""Binary classification, by a threshold on the probability of the positive class."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.calibration.temperature import choose_threshold
from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn
from annctl.errors import UserError
from annctl.features.ops import Array, ArrayOps
from annctl.metrics import curves
from annctl.metrics.curves import BinaryOutcomes
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.ranking import ThresholdCurve
from annctl.output_spec import DecisionRule, Head
from annctl.tasks.capabilities import ThresholdedTask
from annctl.tasks.classification.heads import (
    build_sigmoid_head,
    build_softmax_head,
    build_threshold_rule,
)
from annctl.tasks.classification.multiclass import MulticlassTask
from annctl.tasks.single_label import count_classes, find_binary_classes

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import Config

_PRIMARY_METRICS = {"cost_ratio": "cost", "best_f1": "f1"}


@dataclass(frozen=True, kw_only=True)
class BinaryTask(MulticlassTask, ThresholdedTask):
    """Classification with two classes, one of which is the positive class."""

    name: ClassVar[str] = "binary"
    supported_options: ClassVar[frozenset[str]] = MulticlassTask.supported_options | {
        "threshold",
        "threshold goal",
    }
    activation: ClassVar[str] = "sigmoid"
    output_description: ClassVar[str] = (
        "a probability for each of `classes`; "
        "choose `positive` from `threshold` (0.5 if null) upwards"
    )

    @classmethod
    def matches_target(cls, request: TargetSettings, column: ParsedColumn) -> bool:
        """Matches a categorical column with exactly two classes."""
        return (
            isinstance(column.values, CategoricalArray) and len(count_classes(column.values)) == 2
        )

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task with the column's two classes and its positive class."""
        classes, positive = find_binary_classes(request, column.values)
        return cls(
            column=request.column,
            column_format=column.column_format,
            classes=classes,
            positive_class=positive,
        )

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns 1, or 2 if the activation or loss requires one unit per class."""
        return 2 if output_spec.has_exclusive_classes else 1

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns a head with one sigmoid unit or two softmax units, or their logits."""
        hint = (
            f"'{self.column}' has 2 classes: "
            "use {units: 1, activation: sigmoid} or {units: 2, activation: softmax}."
        )
        units = output_spec.require_units(config, [1, 2], hint)
        if units == 2:
            return build_softmax_head(config, output_spec, units, hint)
        return build_sigmoid_head(config, output_spec, units, hint)

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns a 0/1 column for a single unit, and class indices for two."""
        if head.units == 2:
            return super().encode_targets(y_true, head)
        return (y_true == self.positive_index).astype(np.float32)[:, None]

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns calibrated probabilities of shape (rows, 2), for either head size."""
        if head.units == 1:
            pair = [-0.5 * scores, 0.5 * scores] if head.link == "logit" else [1 - scores, scores]
            scores = xp.concatenate(pair if self.positive_index else pair[::-1], axis=-1)
        return super().compute_output(scores, head, xp)

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns a decision rule with the configured threshold or threshold objective."""
        return build_threshold_rule(config)

    def tune_threshold(self, validation_rows: MetricInputs) -> DecisionRule:
        """Tunes the threshold on `validation_rows`, if the decision rule has an objective."""
        decision = validation_rows.decision
        if decision.threshold_objective is None:
            return decision
        curve = ThresholdCurve.from_scores(*self._get_outcomes(validation_rows))
        if not curve.true_positives[-1]:
            problem = f"decision.threshold: no validation row is '{self.positive_class}'."
            raise UserError(problem, "Give a number.")
        return replace(decision, threshold=choose_threshold(decision, curve))

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Avoids accuracy under a non-default threshold, which trades it off deliberately."""
        if decision.threshold_objective is None and decision.threshold in (None, 0.5):
            return super().get_primary_metric(decision)
        return _PRIMARY_METRICS.get(decision.threshold_objective or "", "balanced_accuracy")

    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns the threshold and calibration curves of the positive class."""
        outcomes = self._get_outcomes(rows)
        return {
            "ranking": curves.compute_threshold_curves(*outcomes),
            "threshold": rows.decision.effective_threshold,
            "calibration": curves.compute_calibration_curve(*outcomes),
        }

    def _predict_classes(self, output: Array, decision: DecisionRule, ops: ArrayOps) -> Array:
        positive = self.positive_index
        negative = 1 - self.positive_index
        is_positive = output[:, positive] >= np.asarray(decision.effective_threshold, np.float32)
        return ops.cast(ops.xp.where(is_positive, positive, negative), "int64")

    def _get_predicted_probability(self, y_pred: Array, output: Array, ops: ArrayOps) -> Array:
        return ops.xp.where(y_pred > 0, output[:, 1], output[:, 0])

    def _choose_constant_class(self, decision: DecisionRule) -> int:
        is_positive = is_positive_by_prior(self.class_priors[self.positive_index], decision)
        return self.positive_index if is_positive else 1 - self.positive_index

    def _get_outcomes(self, rows: MetricInputs) -> BinaryOutcomes:
        scores = rows.predictions["probabilities"][:, self.positive_index]
        return scores, rows.y_true == self.positive_index, rows.sample_weight


def is_positive_by_prior(positive_rate: float, decision: DecisionRule) -> bool:
    """Returns whether a baseline that knows only `positive_rate` predicts the positive class."""
    if decision.threshold_objective == "cost_ratio":
        return decision.objective_value * positive_rate > 1 - positive_rate
    if decision.threshold_objective == "min_precision":
        return positive_rate >= decision.objective_value
    if decision.threshold_objective is not None:
        return True
    return positive_rate >= (
        decision.threshold if isinstance(decision.threshold, float | int) else 0.5
    )
