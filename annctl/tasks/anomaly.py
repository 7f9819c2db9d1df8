"""Anomaly detection by the reconstruction error of an autoencoder trained on normal rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from annctl.calibration.temperature import compute_conformal_quantile
from annctl.data.parsing.columns import ParsedColumn
from annctl.errors import UserError
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.metrics import curves
from annctl.metrics.classification import SingleLabelScores
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import AnomalyPseudoObservations, PseudoObservations
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.base import PredictionColumns
from annctl.tasks.baseline_models import BaselineTrainingData, fit_isolation_forest
from annctl.tasks.capabilities import ThresholdedTask
from annctl.tasks.single_label import SingleLabelTask, find_binary_classes

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig, Config

_PREDICTION_LABELS = pa.array(["normal", "anomaly"])
_TOP_CAUSE_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class AnomalyTask(SingleLabelTask, ThresholdedTask):
    """Anomaly detection. Optional labels exclude anomalies from training and enable metrics."""

    features: list[str] = field(default_factory=list)
    input_columns: list[str] = field(default_factory=list)  # source column of each network input

    name: ClassVar[str] = "anomaly"
    supported_options: ClassVar[frozenset[str]] = frozenset({"threshold", "false_alarms"})
    baselines: ClassVar[tuple[str, ...]] = ("isolation_forest",)
    loss_metric: ClassVar[str | None] = None
    value_key: ClassVar[str] = "score"
    output_description: ClassVar[str] = (
        "each column's squared error; "
        "their mean is the score, and above `threshold` it is an anomaly"
    )

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task, with the label of known anomalies as the positive class."""
        classes, positive = find_binary_classes(request, column.values)
        return cls(
            column=request.column,
            column_format=column.column_format,
            classes=classes,
            positive_class=positive,
        )

    def get_trainable_mask(self, y_true: np.ndarray) -> np.ndarray:
        """Excludes the rows labeled as anomalies."""
        return y_true != self.positive_index

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Records the source column of each network input."""
        task = (
            super().fit(y_true, sample_weight, preprocessing, preprocessor)
            if self.classes
            else self
        )
        input_columns = [column for column, _ in preprocessor.input_specs]
        return replace(
            task, features=list(preprocessor.features_by_column), input_columns=input_columns
        )

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns the number of network inputs."""
        return len(self.input_columns)

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns a head that reconstructs the input."""
        units = len(self.input_columns)
        output_spec.require_units(config, [units], f"The task is anomaly: use {{units: {units}}}.")
        output_spec.require_regression_loss(config, self.name)
        return Head(units, "value", "input")

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns placeholder zeros, since the loss compares the output with the input."""
        return np.zeros(len(y_true), np.int32)

    @property
    def output_width(self) -> int:
        """One reconstruction error per feature column."""
        return len(self.features)

    @property
    def requires_inputs(self) -> bool:
        """True: the reconstruction is compared with the input."""
        return True

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns the squared reconstruction error of each column, over `head.temperature`."""
        column_mask = np.array(self.input_columns)[:, None] == np.array(self.features)
        return xp.matmul(
            xp.square(scores - row), (column_mask / head.temperature).astype(np.float32)
        )

    def calibrate_head(self, head: Head, validation_rows: MetricInputs) -> tuple[Head, float]:
        """Returns `head` unchanged, with the mean anomaly score as the loss."""
        return head, float(
            np.average(validation_rows.predictions["score"], weights=validation_rows.sample_weight)
        )

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns the configured threshold or false positive rate."""
        threshold_config = config.decision.threshold
        threshold = threshold_config.value if threshold_config else None
        return DecisionRule(threshold, false_positive_rate=config.decision.false_alarms)

    def tune_threshold(self, validation_rows: MetricInputs) -> DecisionRule:
        """Sets an unset threshold to the conformal quantile of the normal rows' scores."""
        decision, scores = validation_rows.decision, validation_rows.predictions["score"]
        if decision.threshold is not None:
            return decision
        quantile = compute_conformal_quantile(
            scores, validation_rows.sample_weight, 1 - (decision.false_positive_rate or 0)
        )
        return replace(decision, threshold=float(scores.max()) if quantile is None else quantile)

    def with_threshold(self, decision: DecisionRule, threshold: float) -> DecisionRule:
        """Returns `decision` with `threshold`, which may be any non-negative score."""
        if not threshold >= 0:
            raise UserError(
                f"The threshold {threshold} is out of range.", "Give a score from 0 up."
            )
        return replace(decision, threshold=threshold)

    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Computes the anomaly score as the mean column error, and applies the threshold."""
        score = ops.xp.mean(output, axis=-1)
        is_anomaly = score > np.asarray(decision.threshold or 0, np.float32)
        return {"score": score, "anomaly": is_anomaly, "contributions": output}

    def format_predictions(self, predictions: PredictionArrays, ops: ArrayOps) -> PredictionArrays:
        """Adds `prediction`, which is "normal" or "anomaly"."""
        labels = ops.gather_names(_PREDICTION_LABELS, ops.cast(predictions["anomaly"], "int32"))
        return {"prediction": labels, **predictions}

    def to_columns(self, predictions: PredictionArrays) -> list[PredictionColumns]:
        """Returns the output columns. `cause_1` and so on name the largest column errors."""
        blocks = [
            PredictionColumns([name], predictions[name])
            for name in ("prediction", "score", "anomaly")
        ]
        top_indices = np.argsort(-predictions["contributions"], axis=1, kind="stable")[
            :, :_TOP_CAUSE_COUNT
        ]
        for rank, feature_indices in enumerate(top_indices.T, 1):
            blocks.append(
                PredictionColumns([f"cause_{rank}"], pa.array(self.features).take(feature_indices))
            )
        return blocks

    def to_json_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Keeps only the largest contributions, keyed by column name."""
        errors = zip(self.features, row["contributions"], strict=True)
        return row | {
            "contributions": dict(sorted(errors, key=lambda pair: -pair[1])[:_TOP_CAUSE_COUNT])
        }

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """With labels, adds the binary metrics that require no probabilities."""
        if not rows.is_labeled:
            return ["flagged_share"]
        threshold_metrics = ["accuracy", "balanced_accuracy", "precision", "recall", "f1"]
        return ["flagged_share", *threshold_metrics, "roc_auc", "pr_auc"]

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns ROC AUC with labels, and otherwise the fraction of flagged rows."""
        return "roc_auc" if self.classes else "flagged_share"

    def get_y_pred(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the predicted class indices."""
        return np.where(predictions["anomaly"], self.positive_index, 1 - self.positive_index)

    def compute_losses(self, rows: MetricInputs) -> np.ndarray:
        """Returns the zero-one loss, treating unlabeled rows as normal."""
        return (
            super().compute_losses(rows)
            if rows.is_labeled
            else rows.predictions["anomaly"].astype(float)
        )

    def build_class_scores(self, rows: MetricInputs) -> SingleLabelScores | None:
        """Uses the anomaly score in place of the positive class's probability."""
        if not rows.is_labeled:
            return None
        scores = np.broadcast_to(rows.predictions["score"][:, None], (len(rows), 2))
        y_true = rows.y_true.astype(np.intp)
        return SingleLabelScores(
            y_true, self.get_y_pred(rows.predictions), scores, self.positive_index
        )

    @property
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""
        return AnomalyPseudoObservations(self.positive_index)

    def fit_baseline(
        self, name: str, training_data: BaselineTrainingData
    ) -> Callable[[Any], np.ndarray]:
        """Fits an isolation forest, whose score is repeated as every column's error."""
        compute_scores = fit_isolation_forest(training_data)
        return lambda x: np.repeat(compute_scores(x)[:, None], self.output_width, axis=1)

    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns the score percentiles and, with labels, the threshold curves."""
        scores, levels = rows.predictions["score"], np.linspace(0, 1, 101)
        points: dict[str, Any] = {
            "scores": np.quantile(
                scores, levels, weights=rows.sample_weight, method="inverted_cdf"
            ),
            "threshold": rows.decision.threshold,
        }
        if rows.is_labeled:
            is_positive = rows.y_true == self.positive_index
            points["ranking"] = curves.compute_threshold_curves(
                scores, is_positive, rows.sample_weight
            )
        return points
