"""Multiclass classification."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from annctl.calibration.temperature import MIN_PROBABILITY, fit_temperature
from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn
from annctl.features.ops import Array, ArrayOps
from annctl.metrics import curves
from annctl.metrics.classification import SingleLabelScores
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import MulticlassPseudoObservations, PseudoObservations
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.base import PredictionColumns
from annctl.tasks.baseline_models import BaselineTrainingData, fit_classifier
from annctl.tasks.capabilities import ProbabilisticTask
from annctl.tasks.classification.heads import build_softmax_head
from annctl.tasks.single_label import SingleLabelTask, find_classes

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import Config


@dataclass(frozen=True, kw_only=True)
class MulticlassTask(SingleLabelTask, ProbabilisticTask):
    """Classification with one class per row. The most probable class is predicted."""

    name: ClassVar[str] = "multiclass"
    supported_options: ClassVar[frozenset[str]] = frozenset(
        {"calibrate", "class_weight", "review_below", "window"}
    )
    activation: ClassVar[str] = "softmax"
    output_description: ClassVar[str] = "a probability for each of `classes`; choose the largest"

    @classmethod
    def matches_target(cls, request: TargetSettings, column: ParsedColumn) -> bool:
        """Matches any categorical column that no earlier task has matched."""
        return isinstance(column.values, CategoricalArray)

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task with the column's classes."""
        classes = find_classes(request, column.values)
        if request.positive:
            problem = f"'{request.column}' has {len(classes)} classes, so none is the positive one."
            raise request.make_error("positive", problem)
        return cls(column=request.column, column_format=column.column_format, classes=classes)

    def get_notices(self) -> list[str]:
        """Notes that integer labels were inferred to be classes, although they may be counts."""
        if len(self.classes) == 2 or not all(
            name.removeprefix("-").isdecimal() for name in self.classes
        ):
            return []
        first = self.classes[0]
        last = self.classes[-1]
        count = len(self.classes)
        return [
            f"The numbers {first} to {last} are taken as {count} classes, in no order.",
            "If they are counts or quantities, write 'task: regression'.",
        ]

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns one unit per class."""
        return len(self.classes)

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns a head with softmax probabilities or logits."""
        class_count = len(self.classes)
        layer = f"{{units: {class_count}, activation: softmax}}"
        hint = f"'{self.column}' has {class_count} classes: use {layer}."
        output_spec.require_units(config, [class_count], hint)
        return build_softmax_head(config, output_spec, class_count, hint)

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns class indices. A one-hot loss expands them per batch."""
        return y_true.astype(np.int32)

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns calibrated probabilities of shape (rows, classes)."""
        if head.link == "probability":
            if (head.temperature, head.bias) == (1, 0):
                return scores
            scores = xp.log(xp.maximum(scores, MIN_PROBABILITY))
        bias = head.bias * (np.arange(len(self.classes)) == self.positive_index)
        return xp.softmax(scores / head.temperature + bias.astype(np.float32))

    def calibrate_head(self, head: Head, validation_rows: MetricInputs) -> tuple[Head, float]:
        """Fits a temperature, and a bias on the positive class if there is one."""
        # A bias would cancel the class weights, whose purpose is to shift the decisions.
        fits_bias = (
            self.positive_class is not None and not validation_rows.decision.uses_class_weights
        )
        probabilities = validation_rows.predictions["probabilities"]
        y_true = validation_rows.y_true.astype(int)
        bias_class_index = self.positive_index if fits_bias else None
        return fit_temperature(
            head, probabilities, y_true, validation_rows.sample_weight, bias_class_index
        )

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns a decision rule with the review threshold and the use of class weights."""
        uses_class_weights = bool(config.fit.class_weight)
        return DecisionRule(
            review_below=config.decision.review_below, uses_class_weights=uses_class_weights
        )

    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Returns the class index as `label`, the probabilities and any `needs_review` mask."""
        label = self._predict_classes(output, decision, ops)
        predictions = {"label": label, "probabilities": output}
        if decision.review_below is not None:
            confidence = self._get_predicted_probability(label, output, ops)
            predictions["needs_review"] = confidence < np.float32(decision.review_below)
        return predictions

    def format_predictions(self, predictions: PredictionArrays, ops: ArrayOps) -> PredictionArrays:
        """Replaces the class index with the class name."""
        others = {name: values for name, values in predictions.items() if name != "label"}
        return {
            "prediction": ops.gather_names(self._class_name_array, predictions["label"]),
            **others,
        }

    def to_columns(self, predictions: PredictionArrays) -> list[PredictionColumns]:
        """Returns `prediction`, then one `probability_CLASS` column per class."""
        return [
            PredictionColumns(
                self._probability_columns if name == "probabilities" else [name], values
            )
            for name, values in predictions.items()
        ]

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Returns the threshold, ranking and probability metrics."""
        names = ["accuracy", "balanced_accuracy", "precision", "recall", "f1"]
        names += ["cost"] if rows.decision.threshold_objective == "cost_ratio" else []
        names += ["roc_auc", "pr_auc", "log_loss"]
        return names + ["review_share", "confident_accuracy"] * ("needs_review" in rows.predictions)

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns balanced accuracy if class weights are used, and otherwise accuracy."""
        return "balanced_accuracy" if decision.uses_class_weights else "accuracy"

    def get_y_pred(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the predicted class indices."""
        return predictions["label"]

    def build_class_scores(self, rows: MetricInputs) -> SingleLabelScores:
        """Returns the true class, predicted class and probabilities of each row."""
        positive = None if self.positive_class is None else self.positive_index
        y_true, predictions = rows.y_true.astype(np.intp), rows.predictions
        scores = predictions.get("probabilities")
        if scores is None:
            scores = np.broadcast_to(
                predictions["of_truth"][:, None], (len(rows), len(self.classes))
            )
        return SingleLabelScores(
            y_true, predictions["label"], scores, positive, rows.pseudo_row_count
        )

    def compact_rows[Rows: MetricInputs](self, rows: Rows) -> Rows:
        """Keeps only the true class's probability, to save memory."""
        predictions = dict(rows.predictions)
        probabilities = predictions.pop("probabilities")
        predictions["of_truth"] = probabilities[np.arange(len(rows)), rows.y_true.astype(np.intp)]
        return replace(rows, predictions=predictions)

    @property
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""
        return MulticlassPseudoObservations(len(self.classes))

    def predict_naive_baselines(
        self, rows: MetricInputs, last_value: np.ndarray | None
    ) -> dict[str, PredictionArrays]:
        """Predicts one constant class and, for sequential data, the previous row's class."""
        priors = np.array(self.class_priors, np.float32)
        probabilities = np.broadcast_to(priors, (len(rows), len(priors)))
        labels = {} if last_value is None else {"last_value": last_value}
        labels["majority"] = np.full(len(rows), self._choose_constant_class(rows.decision))
        return {
            name: {"label": np.nan_to_num(label).astype(int), "probabilities": probabilities}
            for name, label in labels.items()
        }

    def fit_baseline(
        self, name: str, training_data: BaselineTrainingData
    ) -> Callable[[Any], np.ndarray]:
        """Fits logistic regression or gradient-boosted trees."""
        return fit_classifier(name, training_data, len(self.classes))

    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns micro-averaged threshold curves, and accuracy and calibration by confidence."""
        probabilities = rows.predictions["probabilities"]
        is_true_class = rows.y_true[:, None] == np.arange(len(self.classes))
        confidence_outcomes = probabilities.max(axis=1), rows.losses == 0, rows.sample_weight
        return {
            "ranking": curves.compute_threshold_curves(
                *curves.pool_classes(probabilities, is_true_class, rows.sample_weight)
            ),
            "pooled": "classes",
            "review": curves.compute_threshold_curves(*confidence_outcomes),
            "calibration": curves.compute_calibration_curve(*confidence_outcomes),
        }

    def _predict_classes(self, output: Array, decision: DecisionRule, ops: ArrayOps) -> Array:
        """Returns the predicted class index of each row."""
        return ops.xp.argmax(output, axis=-1)

    def _get_predicted_probability(self, y_pred: Array, output: Array, ops: ArrayOps) -> Array:
        return ops.xp.max(output, axis=-1)

    def _choose_constant_class(self, decision: DecisionRule) -> int:
        """Returns the index of the best constant prediction."""
        return int(np.argmax(self.class_priors))

    @cached_property
    def _class_name_array(self) -> pa.Array:
        return pa.array(self.classes)

    @cached_property
    def _probability_columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.classes]
