"""The base class of regression and forecasting: parsing, scaling and scoring numeric targets."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.calibration.support import Support
from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.data.parsing.units import PERCENT
from annctl.features.numeric import NumericFeature, fit_scaling
from annctl.features.preprocessor import Preprocessor
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.pseudo_observations import PseudoObservations, RegressionPseudoObservations
from annctl.metrics.registry import METRICS, WeightedRows
from annctl.metrics.regression import compute_coverage_by_size, get_requested_quantiles
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.base import PredictionColumns, Task
from annctl.tasks.target_limits import read_configured_limits

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig, Config

_MAX_TARGET_MAGNITUDE = 1e30  # The network computes in float32.
_SCATTER_POINTS = 600
_COLUMN_NAMES = {"lower": "prediction_lower", "upper": "prediction_upper"}
_ACTIVATION_RANGES = {
    **dict.fromkeys(("sigmoid", "hard_sigmoid", "step"), (0.0, 1.0)),
    **dict.fromkeys(("tanh", "softsign", "hard_tanh"), (-1.0, 1.0)),
    **dict.fromkeys(("relu", "softplus", "exponential", "squareplus"), (0.0, np.inf)),
}


@dataclass(frozen=True, kw_only=True)
class NumericTargetTask(Task):
    """A task whose network is trained on `(target - center) / scale`."""

    mean: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    support: Support = field(default_factory=Support)
    has_configured_support: bool = False  # whether `support` is decision.bounds, or is inferred

    value_type: ClassVar[ValueType] = "number"
    supported_options: ClassVar[frozenset[str]] = frozenset(
        {"window", "coverage", "quantiles", "bounds"}
    )
    scaling_types: ClassVar[tuple[str, ...]] = NumericFeature.preprocessing_types
    loss_metric: ClassVar[str | None] = "rmse"

    @property
    def offset(self) -> float:
        """The part of `center` that is added in float64, where float32 would lose precision."""
        return self.center if abs(self.center) > 1000 * self.scale else 0.0

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task, rejecting a constant target or one outside the float32 range."""
        name = request.column
        values = column.values[~np.isnan(column.values)]
        if len(values) > 1 and np.ptp(values) == 0 and request.config.fit.epochs != 0:
            problem = f"'{name}' is always {values[0]:g}, so there is nothing to learn."
            raise request.make_error("target", problem)
        max_magnitude = np.abs(values).max(initial=0)
        if max_magnitude > _MAX_TARGET_MAGNITUDE or 0 < max_magnitude < 1 / _MAX_TARGET_MAGNITUDE:
            problem = (
                f"'{name}' reaches {max_magnitude:.3g}, expected a magnitude of 1e-30 to 1e30."
            )
            hint = "Rescale the column toward 1, or use its logarithm."
            raise request.make_error("target", problem, hint)
        if request.positive:
            raise request.make_error(
                "positive", f"'{name}' is numeric, so it has no positive class."
            )
        task = cls(column=name, column_format=column.column_format)
        if limits := read_configured_limits(request, values):
            return replace(task, support=limits, has_configured_support=True)
        return task

    def parse_targets(self, column: ParsedColumn) -> np.ndarray:
        """Returns the column's numeric values."""
        return np.asarray(column.values)

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Fits the target's scaling and support. The default scaling is standardization."""
        from annctl.config.schema import ColumnPreprocessingConfig

        center, scale = fit_scaling(
            preprocessing or ColumnPreprocessingConfig(type="standard"), np.sort(y_true)
        )
        mean = float(np.average(y_true, weights=sample_weight))
        support = self.support if self.has_configured_support else self._infer_support(y_true)
        return replace(self, mean=mean, center=center, scale=scale, support=support)

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns the head, after checking that its activation and loss cover the target range."""
        units = self.get_default_units(output_spec)
        output_spec.require_units(
            config, [units], f"The task is {self.name}: use {{units: {units}}}."
        )
        output_spec.require_regression_loss(config, self.name)
        low, high = self._scale_targets(np.array([y_true.min(), y_true.max()]))
        if output_spec.loss_family == "positive" and (low < 0 or self.center):
            problem = "this loss needs a target from 0 up, but the target is centered or negative."
            hint = f"List '{self.column}' as 'none' under preprocessing."
            raise config.make_error(("compile", "loss"), problem, hint)
        activation_min, activation_max = _ACTIVATION_RANGES.get(
            output_spec.activation or "", (-np.inf, np.inf)
        )
        if (low < activation_min - 1e-9 or high > activation_max + 1e-9) and config.fit.epochs != 0:
            raise config.make_error(
                output_spec.key,
                f"'{output_spec.activation}' cannot reach the target, "
                f"which runs from {low:.3g} to {high:.3g} once scaled.",
                f"List '{self.column}' as 'none' or 'minmax' under preprocessing, "
                "or remove the activation.",
            )
        return Head(units, "value", "value")

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns the scaled targets, of shape (rows, 1)."""
        return self._scale_targets(y_true).astype(np.float32)[:, None]

    def calibrate_head(self, head: Head, validation_rows: MetricInputs) -> tuple[Head, float]:
        """Returns `head` unchanged, with the mean squared error of the scaled targets."""
        rmse = float(
            METRICS["rmse"].compute(WeightedRows(validation_rows, validation_rows.sample_weight))
        )
        return head, (rmse / self.scale) ** 2

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns a decision rule with the configured interval coverage."""
        return DecisionRule(coverage=config.decision.coverage)

    def to_columns(self, predictions: PredictionArrays) -> list[PredictionColumns]:
        """Returns `prediction`, `prediction_lower`, `prediction_upper` and any quantiles."""
        return [
            PredictionColumns([_COLUMN_NAMES.get(name, name)], values)
            for name, values in predictions.items()
        ]

    def get_center_and_scale(self) -> tuple[float, float]:
        """Returns the center and the scale, in target units."""
        return self.center, self.scale

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Returns the error metrics, and interval and quantile metrics where they apply."""
        names = ["rmse", "mae", "r2", "mape", "wape"]
        if "lower" in rows.predictions:
            names += ["coverage", "interval_score"]
        if "lower" in rows.predictions or get_requested_quantiles(rows.predictions):
            names.append("pinball")
        return names

    def get_y_pred(self, predictions: PredictionArrays) -> np.ndarray:
        """Returns the point predictions."""
        return predictions["prediction"]

    def format_target(self, value: Any) -> float:
        """Returns `value` as a float."""
        return float(value)

    def compute_losses(self, rows: MetricInputs) -> np.ndarray:
        """Returns the squared error of each row."""
        return (rows.predictions["prediction"] - rows.y_true) ** 2

    def find_disagreements(self, candidate: MetricInputs, reference: MetricInputs) -> np.ndarray:
        """Marks the rows whose predictions differ by over 0.1 target standard deviations."""
        differences = np.abs(
            candidate.predictions["prediction"] - reference.predictions["prediction"]
        )
        return differences > 0.1 * candidate.y_true.std()

    @property
    def pseudo_observations(self) -> PseudoObservations:
        """The generator of worst-case and best-case rows for the bootstrap."""
        return RegressionPseudoObservations()

    def predict_naive_baselines(
        self, rows: MetricInputs, last_value: np.ndarray | None
    ) -> dict[str, PredictionArrays]:
        """Predicts the training mean and, for sequential data, the previous value."""
        values = {} if last_value is None else {"last_value": last_value}
        values["mean"] = np.full(len(rows), self.mean) * rows.predictions.get("exposure", 1)
        return {
            name: {"prediction": np.nan_to_num(y_pred, nan=self.mean)}
            for name, y_pred in values.items()
        }

    def compute_curves(self, rows: MetricInputs) -> dict[str, Any]:
        """Returns a weighted sample of residuals, and the coverage by prediction size."""
        sort_keys = np.random.default_rng(0).exponential(size=len(rows)) / rows.sample_weight
        sample = rows[np.argsort(sort_keys)[:_SCATTER_POINTS]]
        predicted = sample.predictions["prediction"]
        points = {
            "true": sample.y_true,
            "predicted": predicted,
            "residual": sample.y_true - predicted,
        }
        if "lower" in rows.predictions:
            points["coverage_by_size"] = compute_coverage_by_size(rows)
        return points

    def _infer_support(self, y_true: np.ndarray) -> Support:
        return Support.from_values(
            y_true, bool(self.column_format and self.column_format.unit == PERCENT)
        )

    def _scale_targets(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) / self.scale
