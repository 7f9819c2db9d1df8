"""Multi-label classification: each row has any number of labels."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl import limits
from annctl.calibration.multilabel_thresholds import tune_label_thresholds
from annctl.calibration.temperature import MIN_PROBABILITY, fit_temperature
from annctl.data.categorical_array import CategoricalArray, build_category_index, normalize_category
from annctl.data.list_cells import ListFormat
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table
from annctl.errors import quote_value
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.metrics import curves
from annctl.metrics.classification import MultilabelScores
from annctl.metrics.curves import BinaryOutcomes
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import MultilabelPseudoObservations, PseudoObservations
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.base import PredictionColumns, has_target
from annctl.tasks.baseline_models import BaselineTrainingData, fit_classifier
from annctl.tasks.capabilities import ProbabilisticTask, ThresholdedTask
from annctl.tasks.classification.binary import is_positive_by_prior
from annctl.tasks.classification.heads import build_sigmoid_head, build_threshold_rule
from annctl.tasks.multilabel.inference import (
    find_labels,
    is_multilabel_target,
    validate_unseen_labels,
)

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig, Config

_UNLABELED_MARKERS = frozenset(MISSING_VALUE_MARKERS) - {"none"}
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MultilabelTask(ProbabilisticTask, ThresholdedTask):
    """Multi-label classification. `y_true` is a (rows, labels) indicator matrix over `classes`."""

    separator: str = "|"
    bracketed: bool = False  # as in ListFormat
    compound_values: list[str] = field(default_factory=list)  # as in ListFormat
    # Among several targets, an empty cell or `NA` is a missing target. Otherwise it has no labels.
    empty_is_unlabeled: bool = False

    name: ClassVar[str] = "multilabel"
    supported_options: ClassVar[frozenset[str]] = frozenset(
        {"calibrate", "threshold", "threshold goal"}
    )
    baselines: ClassVar[tuple[str, ...]] = ("linear",)
    is_multilabel: ClassVar[bool] = True
    output_description: ClassVar[str] = (
        "a probability for each of `classes`; "
        "a row has each tag that reaches its `threshold` (0.5 if null)"
    )

    @classmethod
    def matches_target(cls, request: TargetSettings, column: ParsedColumn) -> bool:
        """Matches list cells, and delimited values that occur alone or in other combinations."""
        labels = column.values
        requires_single_label = request.positive or request.output_spec.has_exclusive_classes
        if requires_single_label or not isinstance(labels, CategoricalArray):
            return False
        separator = request.label_separator
        return any(separator in cell for cell in labels.names if separator) or is_multilabel_target(
            labels
        )

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task with the column's separator and labels."""
        name = request.column
        if request.positive:
            raise request.make_error(
                "positive", f"'{name}' is multi-label, so it has no positive class."
            )
        list_format, labels = find_labels(request, column.values)
        row_count = len(column.values)
        if row_count * len(labels) > limits.MAX_LABEL_MATRIX_SIZE:
            description = f"'{name}' has {len(labels):,} labels in {row_count:,} rows"
            problem = (
                f"{description}, and rows times labels can be at most "
                f"{limits.MAX_LABEL_MATRIX_SIZE:,}."
            )
            raise request.make_error(
                "target", problem, "Remove the rarest labels, or use fewer rows."
            )
        task = cls(
            column=name,
            column_format=column.column_format,
            classes=labels,
            separator=list_format.separators[0],
            bracketed=list_format.bracketed,
            compound_values=list(list_format.compound_values),
            empty_is_unlabeled=len(request.config.data.targets) > 1,
        )
        if task.empty_is_unlabeled:
            task._warn_of_ambiguous_cells(column)
        return task

    def parse_targets(self, column: ParsedColumn) -> np.ndarray:
        """Returns a (rows, labels) indicator matrix, with NaN throughout an unlabeled row."""
        cells, index = column.values, build_category_index(self.classes)
        y_true = self._list_format.encode(cells, index, len(self.classes)).astype(np.float16)
        if self.empty_is_unlabeled:
            markers = dict.fromkeys(_UNLABELED_MARKERS - index.keys(), 1)
            y_true[cells.map_to_indices(markers, unknown_index=0, missing_index=1) == 1] = np.nan
        return y_true

    def read_targets(self, table: Table) -> np.ndarray:
        """Reads `y_true`. Many unseen labels are an error; a few are reported and not scored."""
        column = self._read_column(table)
        validate_unseen_labels(
            table, self.column or "", column.values, self._list_format, self.classes
        )
        return self.parse_targets(column)

    def mask_unlabeled_column(self, y_true: np.ndarray) -> np.ndarray:
        """Treats a column without any label as unlabeled, unless `empty_is_unlabeled` is set."""
        return y_true if self.empty_is_unlabeled or y_true.any() else np.full_like(y_true, np.nan)

    def compute_strata(self, y_true: np.ndarray) -> np.ndarray:
        """Returns the 1-based index of each row's rarest label; 0 for a row without labels."""
        row_indices, label_indices = np.nonzero(y_true > 0)
        by_rarity = np.argsort(
            np.bincount(label_indices, minlength=len(self.classes)), kind="stable"
        )
        rarest = np.full(len(y_true), len(by_rarity))
        np.minimum.at(rarest, row_indices, np.argsort(by_rarity)[label_indices])
        return np.append(by_rarity + 1, 0)[rarest].astype(np.int16)

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Returns a copy with the weighted frequency of each label."""
        return replace(
            self,
            class_priors=(
                self.compute_class_totals(y_true, sample_weight) / sample_weight.sum()
            ).tolist(),
        )

    def compute_class_totals(
        self, y_true: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray:
        """Returns each label's total weight, or its row count if `sample_weight` is None."""
        row_indices, label_indices = np.nonzero(y_true)
        return np.bincount(
            label_indices,
            None if sample_weight is None else sample_weight[row_indices],
            len(self.classes),
        )

    def get_data_settings(self) -> dict[str, str]:
        """Returns the `data` config entries, including the separator."""
        return super().get_data_settings() | {"tag_separator": self.separator}

    def get_notices(self) -> list[str]:
        """Notes that the cells were inferred to be label lists rather than classes."""
        return [
            f"Each cell is taken as a list of any of {len(self.classes):,} labels.",
            "If a whole cell is one class, write 'task: multiclass'.",
        ]

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns one unit per label."""
        return len(self.classes)

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns a head with one sigmoid probability or logit per label."""
        label_count = len(self.classes)
        layer = f"{{units: {label_count}, activation: sigmoid}}"
        hint = f"'{self.column}' has {label_count} labels: use {layer}."
        output_spec.require_units(config, [label_count], hint)
        return build_sigmoid_head(config, output_spec, label_count, hint)

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns `y_true` unchanged."""
        return y_true

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns calibrated probabilities of shape (rows, labels)."""
        if head.link == "probability":
            log_positive = xp.log(xp.maximum(scores, MIN_PROBABILITY))
            log_negative = xp.log(xp.maximum(1 - scores, MIN_PROBABILITY))
            scores = log_positive - log_negative
        return xp.sigmoid(scores / head.temperature + head.bias)

    def calibrate_head(self, head: Head, validation_rows: MetricInputs) -> tuple[Head, float]:
        """Fits one temperature and bias for all labels, since rare labels have too few rows."""
        probabilities, is_positive, sample_weight = self._pool_outcomes(validation_rows)
        two_class_probabilities = np.stack([1 - probabilities, probabilities], axis=1)
        return fit_temperature(
            head,
            two_class_probabilities,
            is_positive.astype(int),
            sample_weight,
            bias_class_index=1,
        )

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns the configured decision rule, which by default maximizes each label's F1."""
        rule = replace(build_threshold_rule(config), review_below=None, uses_class_weights=False)
        return rule if config.decision.threshold else replace(rule, threshold_objective="best_f1")

    def tune_threshold(self, validation_rows: MetricInputs) -> DecisionRule:
        """Tunes each label's threshold, if the decision rule has an objective."""
        decision = validation_rows.decision
        if decision.threshold_objective is None:
            return decision
        return replace(decision, threshold=tune_label_thresholds(validation_rows))

    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Returns the probabilities and, as `label`, a mask of those that reach their threshold."""
        threshold = np.array(decision.effective_threshold, np.float32)
        return {"label": output >= threshold, "probabilities": output}

    def format_predictions(self, predictions: PredictionArrays, ops: ArrayOps) -> PredictionArrays:
        """Joins each row's predicted labels with the separator."""
        joined = ops.join_names(self.classes, predictions["label"], self.separator)
        return {"prediction": joined, "probabilities": predictions["probabilities"]}

    def to_columns(self, predictions: PredictionArrays) -> list[PredictionColumns]:
        """Returns `prediction`, then one `probability_LABEL` column per label."""
        columns = [f"probability_{label}" for label in self.classes]
        return [
            PredictionColumns(["prediction"], predictions["prediction"]),
            PredictionColumns(columns, predictions["probabilities"]),
        ]

    def is_same_prediction(self, actual: str, expected: str) -> bool:
        """Compares two label lists, ignoring their order."""
        return self._parse_label_keys(actual) == self._parse_label_keys(expected)

    def parse_classes(self, prediction: str) -> list[str]:
        """Returns the labels that `prediction` lists."""
        return self._list_format.split(prediction)

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Returns the metrics. Accuracy is subset accuracy; the others are per-label aggregates."""
        cost = ["cost"] if rows.decision.threshold_objective == "cost_ratio" else []
        return ["f1", "precision", "recall", "accuracy", *cost, "roc_auc", "pr_auc", "log_loss"]

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns F1, or the cost if the config sets a cost ratio."""
        return "cost" if decision.threshold_objective == "cost_ratio" else "f1"

    def get_y_pred(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the predicted (rows, labels) indicator matrix."""
        return predictions["label"]

    def format_target(self, value: Any) -> str:
        """Joins the labels of one indicator row with the separator."""
        return self.separator.join(self.classes[index] for index in np.flatnonzero(value))

    def compute_confidence(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the probability of each row's least confident label decision."""
        probabilities = predictions["probabilities"]
        return np.where(predictions["label"], probabilities, 1 - probabilities).min(axis=1)

    def compute_losses(self, rows: MetricInputs) -> np.ndarray:
        """Returns each row's number of false negatives and false positives."""
        return super().compute_losses(rows).sum(axis=1)

    def build_class_scores(self, rows: MetricInputs) -> MultilabelScores:
        """Returns the true labels, predicted labels and probabilities of each row."""
        label = rows.predictions["label"]
        probabilities = rows.predictions["probabilities"]
        return MultilabelScores(
            rows.y_true > 0, label, probabilities, pseudo_row_count=rows.pseudo_row_count
        )

    @property
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""
        return MultilabelPseudoObservations()

    def predict_naive_baselines(
        self, rows: MetricInputs, last_value: np.ndarray | None
    ) -> dict[str, PredictionArrays]:
        """Predicts constant labels. For F1, the optimum is every label that occurs."""
        y_pred = rows.y_true.any(axis=0)
        if rows.decision.threshold_objective == "cost_ratio":
            y_pred = np.array(
                [is_positive_by_prior(prior, rows.decision) for prior in self.class_priors]
            )
        constant_predictions = {
            "label": y_pred,
            "probabilities": np.array(self.class_priors, np.float32),
        }
        predictions = {
            name: np.broadcast_to(values, rows.y_true.shape)
            for name, values in constant_predictions.items()
        }
        return {"same_tags": predictions}

    def fit_baseline(
        self, name: str, training_data: BaselineTrainingData
    ) -> Callable[[Any], np.ndarray]:
        """Fits one logistic regression per label."""
        models = [
            fit_classifier(name, replace(training_data, y_true=y_true), 2)
            for y_true in training_data.y_true.T
        ]
        return lambda x: np.stack([model(x)[:, 1] for model in models], axis=1)

    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns threshold and calibration curves, micro-averaged over the labels."""
        outcomes = self._pool_outcomes(rows)
        return {
            "ranking": curves.compute_threshold_curves(*outcomes),
            "pooled": "tags",
            "calibration": curves.compute_calibration_curve(*outcomes),
        }

    @cached_property
    def _list_format(self) -> ListFormat:
        return ListFormat([self.separator], self.bracketed, self.compound_values)

    def _warn_of_ambiguous_cells(self, column: ParsedColumn) -> None:
        """Warns if empty cells may mean "no labels", because no other cell expresses that."""
        y_true = self.parse_targets(column)
        is_labeled = has_target(y_true)
        if not is_labeled.all() and y_true[is_labeled].any(axis=1).all():
            log.warning(
                f"{quote_value(self.column)} is empty in {(~is_labeled).sum():,} "
                "rows, which count as "
                "unlabeled for this target. Write [] in a cell that has no labels."
            )

    def _parse_label_keys(self, prediction: str) -> set[str]:
        return set(map(normalize_category, self.parse_classes(prediction)))

    def _pool_outcomes(self, rows: MetricInputs) -> BinaryOutcomes:
        return curves.pool_classes(
            rows.predictions["probabilities"], rows.y_true > 0, rows.sample_weight
        )
