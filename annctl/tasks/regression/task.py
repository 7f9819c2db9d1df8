"""Regression: predicts a mean, a prediction interval and any requested quantiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl.calibration.extrapolation import ExtrapolationOffset, LinearExtrapolation
from annctl.calibration.intervals import ConformalQuantiles
from annctl.calibration.support import Support
from annctl.calibration.target_transform import AsinhTransform
from annctl.calibration.widening import IntervalWidening
from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ParsedColumn
from annctl.features.exposure import find_exposure_column
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.metrics.inputs import MetricInputs
from annctl.metrics.regression import get_quantile_levels
from annctl.output_spec import DecisionRule, Head, PredictionArrays
from annctl.tasks.base import LabeledRows, PostprocessingData, PredictionNote, Task
from annctl.tasks.baseline_models import BaselineTrainingData, fit_regressor
from annctl.tasks.numeric_target import NumericTargetTask
from annctl.tasks.target_limits import make_clipping_notes
from annctl.tasks.tweedie import compute_scaled_mean, infer_tweedie_power, uses_log_link

if TYPE_CHECKING:
    from annctl.calibration.conformal import ConformalCalibrationSet
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig, Config
    from annctl.features.missing_patterns import MissingPattern

_MIN_TIE_FRACTION = 0.02
_FLOAT32_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class RegressionTask(NumericTargetTask):
    """Regression. The output layer gives the mean, then any quantiles on the transformed scale."""

    tweedie_power: float | None = None  # of the Tweedie deviance, if that is the loss
    is_integer: bool = False  # for counts, whose bounds are rounded too
    target_transform: AsinhTransform = field(default_factory=AsinhTransform)
    point_mass_bounds: Support = field(default_factory=Support)
    unconfirmed_limits: Support = field(default_factory=Support)  # inferred, and never approached
    exposure_index: int | None = None  # index in a preprocessed row
    extrapolation: LinearExtrapolation | None = None
    conformal_quantiles: ConformalQuantiles | None = None
    widening: IntervalWidening | None = None  # for rows with missing or unseen inputs

    name: ClassVar[str] = "regression"
    supported_options: ClassVar[frozenset[str]] = NumericTargetTask.supported_options | {
        "exposure",
        "spread",
        "extrapolate",
    }
    output_description: ClassVar[str] = (
        "the values that `answers` names; add `offset` to each. "
        "Where `margin` is set, the interval is the prediction plus and minus that"
    )

    @classmethod
    def matches_target(cls, request: TargetSettings, column: ParsedColumn) -> bool:
        """Matches a column that was parsed as numbers."""
        return not isinstance(column.values, CategoricalArray)

    @classmethod
    def from_column(cls, request: TargetSettings, column: ParsedColumn) -> Self:
        """Creates the task, detecting count data and the Tweedie power of the loss."""
        task = super().from_column(request, column)
        values = column.values[~np.isnan(column.values)]
        mode_count = np.unique(values, return_counts=True)[1].max(initial=0)
        has_ties = mode_count > max(1, _MIN_TIE_FRACTION * len(values))
        is_integer = bool(has_ties and not np.any(values % 1))
        return replace(
            task,
            is_integer=is_integer,
            tweedie_power=infer_tweedie_power(request, values, is_integer),
        )

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Fits the scaling, support and transform. With an exposure, `y_true` is per unit of it."""
        scaling = None if preprocessing and preprocessing.type == "log" else preprocessing
        task = super().fit(y_true, sample_weight, scaling, preprocessor)
        if not self.has_configured_support and not find_exposure_column(preprocessor.features):
            task = replace(task, support=task.support.narrow_to_point_masses(y_true))
        if self.tweedie_power:
            task = replace(
                task, support=Support(max(task.support.low or 0, 0.0), task.support.high)
            )
        if self.tweedie_power and not scaling:  # A raw score of 0 then predicts the mean.
            task = replace(task, center=0.0, scale=task.mean or 1.0)
        if exposure := find_exposure_column(preprocessor.features):
            [index] = preprocessor.indices_by_column[exposure]
            support = task.support if self.has_configured_support else Support(task.support.low)
            task = replace(task, center=0.0, exposure_index=index, support=support)
        return replace(
            task, target_transform=AsinhTransform.from_values(task._scale_targets(y_true))
        )

    def inherit_scaling(self, parent: Task) -> Self:
        """Keeps the center, scale and transform, unless only one of the two has a deviance loss."""
        assert isinstance(parent, RegressionTask)
        if bool(self.tweedie_power) != bool(parent.tweedie_power):
            return self
        return replace(
            self, center=parent.center, scale=parent.scale, target_transform=parent.target_transform
        )

    def get_default_units(self, output_spec: OutputLayerSpec) -> int:
        """Returns one unit for the mean and one per learned quantile."""
        return 1 + len(output_spec.quantile_levels)

    def build_head(self, config: Config, output_spec: OutputLayerSpec, y_true: np.ndarray) -> Head:
        """Returns the head. With a deviance loss and no activation, it uses the log link."""
        if self.tweedie_power and self.center:
            problem = "this loss needs a target that starts at 0, but its scaling shifts it."
            raise config.make_error(
                ("preprocessing", self.column or ""), problem, "Remove this entry."
            )
        if output_spec.quantile_levels and output_spec.activation not in (None, "linear"):
            problem = f"'{output_spec.activation}' cannot give quantiles."
            raise config.make_error(output_spec.key, problem, "Remove it, or decision.spread.")
        head = super().build_head(config, output_spec, y_true)
        head = replace(
            head,
            tweedie_power=self.tweedie_power,
            quantile_levels=list(output_spec.quantile_levels),
        )
        return replace(head, link="log") if uses_log_link(self.tweedie_power, output_spec) else head

    def encode_targets(self, y_true: np.ndarray, head: Head) -> np.ndarray:
        """Returns the scaled targets and, for learned quantiles, the transformed targets too."""
        scaled = self._scale_targets(y_true)
        columns = (
            [scaled, self.target_transform.transform(scaled, np)]
            if head.quantile_levels
            else [scaled]
        )
        return np.column_stack(columns).astype(np.float32)

    @property
    def output_names(self) -> list[str]:
        """The names of the graph's output columns. The exposure is included only for scoring."""
        bounds = self.conformal_quantiles.quantile_levels if self.conformal_quantiles else {}
        bound_names = sorted(bounds, key=lambda name: name not in ("lower", "upper"))
        names = ["prediction", *bound_names]
        return names if self.exposure_index is None else [*names, "exposure"]

    @property
    def output_width(self) -> int:
        """One value per entry of `output_names`."""
        return len(self.output_names)

    @property
    def requires_inputs(self) -> bool:
        """Whether the exposure, extrapolation or interval widening requires the inputs."""
        return any(
            component is not None
            for component in (self.exposure_index, self.extrapolation, self.widening)
        )

    @property
    def widens_for_missing_inputs(self) -> bool:
        """False for a window, and in runs of format 2."""
        return self.widening is not None

    def compute_output(self, scores: Array, head: Head, xp: Any, row: Array = None) -> Array:
        """Returns the predictions in target units, minus `offset`."""
        exposure = self._get_exposure(row)
        mean = self._compute_mean(scores, head, xp) * exposure
        trend_offset = (
            self._compute_extrapolation_offset(self.extrapolation, row, xp)
            if self.extrapolation
            else ExtrapolationOffset(0.0, 0.0)
        )
        prediction = self._unscale(mean + trend_offset.shift, self.support, xp)
        if self.extrapolation and not self.extrapolation.decays:
            # The interval stays at a limit with the prediction, instead of collapsing onto it.
            shifted = self.support.rescale(self.center, self.scale).clip(
                mean + trend_offset.shift, xp
            )
            trend_offset = trend_offset._replace(shift=shifted - mean)
        predictions = {"prediction": prediction, "exposure": exposure}
        if self.conformal_quantiles:
            bounds = self._compute_bounds(
                self.conformal_quantiles, mean, scores[:, 1:], trend_offset, row, xp
            )
            predictions |= self.conformal_quantiles.enforce_monotonicity(bounds, prediction, xp)
        return xp.concatenate([predictions[name] for name in self.output_names], axis=-1)

    def fit_extrapolation(
        self,
        config: Config,
        preprocessor: Preprocessor,
        get_training_rows: Callable[[], LabeledRows],
    ) -> Self:
        """Fits the linear extrapolation, and the point-mass bounds on in-range predictions."""
        from annctl.calibration.extrapolation_fitting import fit_linear_extrapolation

        if not config.decision.extrapolate:
            return self
        x, y_true, sample_weight = get_training_rows()
        infers_limits = self.exposure_index is None and not self.has_configured_support
        point_mass_bounds = Support.from_point_masses(y_true) if infers_limits else Support()
        return replace(
            self,
            point_mass_bounds=point_mass_bounds,
            extrapolation=fit_linear_extrapolation(
                x, preprocessor, self._scale_targets(y_true), sample_weight
            ),
        )

    def get_input_ranges(self) -> dict[int, tuple[float, float]]:
        """Returns the training range of each extrapolated input, keyed by its index."""
        return self.extrapolation.get_input_ranges() if self.extrapolation else {}

    def fit_postprocessing(
        self, config: Config, head: Head, postprocessing_data: PostprocessingData
    ) -> Self:
        """Validates the inferred limits on validation rows, and calibrates the intervals."""
        if not len(postprocessing_data.scores):
            return self._validate_limits(postprocessing_data.training_y_true, np.zeros(0))
        task = self._validate_limits(
            postprocessing_data.training_y_true, postprocessing_data.get_validation_rows().y_true
        )
        return task._calibrate_intervals(config, head, postprocessing_data)

    def build_decision_rule(self, config: Config) -> DecisionRule:
        """Returns the decision rule, with the Tweedie power of the deviance metric."""
        return replace(super().build_decision_rule(config), tweedie_power=self.tweedie_power)

    def decode_output(
        self, output: Array, decision: DecisionRule, ops: ArrayOps
    ) -> PredictionArrays:
        """Splits the graph's output by name. A baseline's output has only the prediction."""
        predictions, output = {}, ops.cast(output, "float64")
        for index, name in enumerate(self.output_names[: output.shape[1]]):
            predictions[name] = output[:, index]
            if name != "exposure":
                predictions[name] = self.support.clip(predictions[name] + self.offset, ops.xp)
        if decision.margin:
            predictions["lower"] = predictions["prediction"] - decision.margin
            predictions["upper"] = predictions["prediction"] + decision.margin
        return predictions

    def format_predictions(self, predictions: PredictionArrays, ops: ArrayOps) -> PredictionArrays:
        """Drops the exposure."""
        return {name: values for name, values in predictions.items() if name != "exposure"}

    def find_prediction_notes(self, output: np.ndarray, by_target: bool) -> list[PredictionNote]:
        """Warns of predictions that are clipped at a limit which the data does not confirm."""
        predictions = output[:, 0].astype(float) + self.offset
        tolerance = _FLOAT32_TOLERANCE * (abs(self.center) + self.scale)
        return make_clipping_notes(
            self.column or "",
            predictions,
            tolerance,
            self.support,
            self.unconfirmed_limits,
            by_target,
        )

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the export metadata, including the output names and the offset."""
        return super().get_export_spec() | {"answers": self.output_names, "offset": self.offset}

    def get_metric_names(self, rows: MetricInputs) -> list[str]:
        """Returns the metrics, with the deviance first if it is the loss."""
        names = super().get_metric_names(rows)
        return ["deviance", *names] if self.tweedie_power else names

    def fit_baseline(
        self, name: str, training_data: BaselineTrainingData
    ) -> Callable[[Any], np.ndarray]:
        """Fits a linear model or boosted trees, with a deviance loss if the network has one."""
        predict = fit_regressor(name, training_data, self.tweedie_power)
        return lambda x: predict(x)[:, None] - self.offset

    def get_primary_metric(self, decision: DecisionRule) -> str:
        """Returns the metric that the loss minimizes."""
        return "deviance" if self.tweedie_power else "rmse"

    def _validate_limits(self, training_y_true: np.ndarray, validation_y_true: np.ndarray) -> Self:
        """Drops the inferred limits that validation rows violate, and finds unconfirmed ones."""
        if self.has_configured_support:
            return self
        y_true = np.concatenate([training_y_true, validation_y_true])
        fallback = Support(0.0) if self.tweedie_power else self._infer_support(training_y_true)
        support = self.support.drop_violated_limits(y_true, fallback)
        # A deviance cannot score a negative prediction, so its floor is not an inference.
        inferred = Support(None, support.high) if self.tweedie_power else support
        return replace(
            self,
            support=support,
            point_mass_bounds=self.point_mass_bounds.drop_violated_limits(y_true),
            unconfirmed_limits=inferred.select_unreached_limits(y_true),
        )

    def _get_exposure(self, row: Array) -> Array:
        return (
            1.0
            if self.exposure_index is None
            else row[:, self.exposure_index : self.exposure_index + 1]
        )

    def _compute_extrapolation_offset(
        self, extrapolation: LinearExtrapolation, row: Array, xp: Any
    ) -> ExtrapolationOffset:
        return ExtrapolationOffset(
            *(
                component * self._get_exposure(row)
                for component in extrapolation.compute_offset(row, xp)
            )
        )

    def _compute_mean(self, scores: Array, head: Head, xp: Any) -> Array:
        mean = compute_scaled_mean(head, scores, xp)
        is_non_negative = self.support.low is not None and self.support.low >= 0
        if head.link != "log" and head.quantile_levels and is_non_negative:
            mean = xp.maximum(mean, self._compute_mean_floor(scores, head, xp))
        return self._get_in_range_limits().rescale(self.center, self.scale).clip(mean, xp)

    def _compute_mean_floor(self, scores: Array, head: Head, xp: Any) -> Array:
        """Returns half the median, which bounds a non-negative target's mean (Markov's inequality).

        Squared error is insensitive to a skewed target's smallest rows, whose predicted mean would
        otherwise often be 0.
        """
        index = 1 + head.quantile_levels.index(0.5)
        median = self.target_transform.inverse_transform(scores[:, index : index + 1], xp)
        return (median + self._scale_targets(np.zeros(1, np.float32))) / 2

    def _get_in_range_limits(self) -> Support:
        """Returns the limits on predictions for inputs within the training range."""
        low = self.support.low if self.point_mass_bounds.low is None else self.point_mass_bounds.low
        high = (
            self.support.high
            if self.point_mass_bounds.high is None
            else self.point_mass_bounds.high
        )
        return Support(low, high)

    def _unscale(self, scaled: Array, limits: Support, xp: Any) -> Array:
        """Converts to target units minus `offset`. A clipped value equals its limit exactly."""
        values = scaled * self.scale + (self.center - self.offset)
        return limits.rescale(self.offset, 1).to_float32().clip(values, xp)

    def _compute_bounds(
        self,
        bounds: ConformalQuantiles,
        mean: Array,
        quantiles: Array,
        trend_offset: ExtrapolationOffset,
        row: Array,
        xp: Any,
    ) -> Array:
        z_scores = np.array(
            [NormalDist().inv_cdf(level) for level in bounds.quantile_levels.values()], np.float32
        )
        widen = None
        if self.widening:
            widen = partial(self.widening.widen, self.widening.match_patterns(row, xp), xp=xp)
        within_range = self._unscale(
            bounds.predict_quantiles(mean, quantiles, xp, widen), self._get_in_range_limits(), xp
        )
        values = (
            within_range
            + (trend_offset.shift + trend_offset.extrapolation_std * z_scores) * self.scale
        )
        if self.extrapolation and not self.extrapolation.decays:
            # The bounds on the trend's side follow the line after the prediction levels off.
            values += (
                xp.maximum(trend_offset.remainder * z_scores, 0.0) * np.sign(z_scores) * self.scale
            )
        values = self.support.rescale(self.offset, 1).to_float32().clip(values, xp)
        return xp.round(values) if self._rounds_bounds else values

    @property
    def _rounds_bounds(self) -> bool:
        return self.is_integer and not self.offset

    def _calibrate_intervals(
        self, config: Config, head: Head, postprocessing_data: PostprocessingData
    ) -> Self:
        from annctl.calibration.extrapolation_fitting import shrink_on_validation
        from annctl.calibration.widening_fitting import AblationData, fit_bounds_with_widening

        x, y_true, sample_weight = postprocessing_data.get_validation_rows()
        scores = postprocessing_data.scores.astype(float)
        y_true = self._scale_targets(y_true)
        sample_weight = sample_weight / sample_weight.max()
        task = self
        if self.extrapolation:
            errors = y_true - (self._compute_mean(scores, head, np) * self._get_exposure(x))[:, 0]
            extrapolation = shrink_on_validation(
                self.extrapolation,
                self._compute_extrapolation_offset(self.extrapolation, x, np),
                errors,
                sample_weight,
            )
            task = replace(self, extrapolation=extrapolation)

        def ablate(
            patterns: Sequence[MissingPattern], rows: np.ndarray
        ) -> Iterator[ConformalCalibrationSet]:
            changes = postprocessing_data.compute_score_changes(patterns, rows)
            for pattern, change in zip(patterns, changes, strict=True):
                ablated = LabeledRows(pattern.apply(x[rows]), y_true[rows], sample_weight[rows])
                yield task._make_calibration_rows(head, scores[rows] + change, ablated)

        coverage = config.decision.coverage
        levels_by_name = get_quantile_levels(coverage, config.decision.quantiles)
        levels = dict(sorted(levels_by_name.items(), key=lambda pair: pair[1]))
        rows = task._make_calibration_rows(head, scores, LabeledRows(x, y_true, sample_weight))
        rows = replace(rows, design_effect=postprocessing_data.design_effect)
        bounds, widening = fit_bounds_with_widening(
            ConformalQuantiles(levels, self.target_transform, head.quantile_levels, coverage),
            AblationData(rows, x, postprocessing_data.get_missing_patterns(), ablate),
        )
        return replace(task, conformal_quantiles=bounds, widening=widening)

    def _make_calibration_rows(
        self, head: Head, scores: np.ndarray, rows: LabeledRows
    ) -> ConformalCalibrationSet:
        """Builds the calibration set from `rows`, whose targets are already scaled.

        Any extrapolation is subtracted from the targets, as `compute_output` adds it afterward.
        """
        from annctl.calibration.conformal import ConformalCalibrationSet

        mean = self._compute_mean(scores, head, np) * self._get_exposure(rows.x)
        y_true = rows.y_true
        if self.extrapolation:
            y_true = (
                y_true
                - self._compute_extrapolation_offset(self.extrapolation, rows.x, np).shift[:, 0]
            )
        limits = self._get_in_range_limits().rescale(self.center, self.scale)
        step = self._rounds_bounds / self.scale
        return ConformalCalibrationSet(
            mean, scores[:, 1:], y_true, rows.sample_weight, limits, step
        )
