"""The SavedModel of a forecast, which maps windows of raw columns to each step's predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from annctl.data.table import ReadOptions
from annctl.dataset.windows import Origins
from annctl.export.parity import ParityCheckData, build_parity_rows
from annctl.export.saved_model import DEFAULT_SIGNATURE, ServingFunction
from annctl.features.ops import Array, ArrayOps
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import Covariates, ScaledWindows, SeriesPreprocessor
from annctl.forecasting.generated_covariates import get_generated_formats
from annctl.forecasting.panel import Panel
from annctl.network.inference_model import InferenceModel
from annctl.output_spec import PredictionArrays
from annctl.tasks.forecasting import ForecastTask
from annctl.tasks.targets import Targets

_PARITY_CHECK_SERIES_COUNT = 12
# The quantiles of integers are rounded, which would amplify a tolerable difference.
_NON_INTEGER_FACTOR = 1 + 1e-9


def build_forecast_functions(
    core: InferenceModel, graph: Any, ops: ArrayOps, signatures: dict[str, Any]
) -> dict[str, ServingFunction]:
    """The `FunctionBuilder` of a forecast: from raw windows to outputs of shape (series, step)."""
    inputs, task = _get_inputs_and_task(core)

    def forecast(windows: Mapping[str, Array]) -> PredictionArrays:
        scaled = inputs.scale_raw_windows(windows, ops)
        outputs = task.compute_predictions(
            task.compute_components(graph(scaled.inputs), scaled, ops), ops
        )
        has_history = ops.xp.max(scaled.inputs[:, :, 1], axis=1, keepdims=True) > 0
        return {
            name: ops.xp.where(has_history, values, np.float64("nan"))
            for name, values in outputs.items()
        }

    return {DEFAULT_SIGNATURE: forecast}


@dataclass(frozen=True)
class ForecastParityCheckData(ParityCheckData):
    """Input windows for the export's parity check, with their expected predictions."""

    expected_predictions: PredictionArrays
    scaled: ScaledWindows

    @classmethod
    def from_panel(cls, core: InferenceModel, panel: Panel, options: ReadOptions) -> Self:
        """Combines real, short and constant target windows with edge-case covariate values."""
        inputs, task = _get_inputs_and_task(core)
        ends, length = panel.ends[:_PARITY_CHECK_SERIES_COUNT], inputs.lookback
        starts = Origins(ends.series, ends.ticks - length + 1)
        history = panel.get_values(panel.index.get_rows(starts, length))
        short_window = np.where(np.arange(length) < length - 2, np.nan, history[0])
        history = np.vstack([history, short_window, np.full(length, 5.0), np.zeros(length)])
        history *= _NON_INTEGER_FACTOR
        column_formats = inputs.column_formats | get_generated_formats(inputs)
        cells, columns = build_parity_rows(
            replace(inputs, column_formats=column_formats), {}, options
        )

        def get_cell_indices(name: str) -> np.ndarray:
            start_indices, step_count = np.arange(len(history)), inputs.get_step_count(name)
            indices = (
                start_indices
                if step_count is None
                else start_indices[:, None] + np.arange(step_count)
            )
            return indices % len(cells[name])

        def preprocess(preprocessor: Preprocessor) -> np.ndarray | None:
            names = list(preprocessor.features_by_column)
            return (
                preprocessor.transform_columns(columns)[get_cell_indices(names[0])]
                if names
                else None
            )

        raw_inputs = {name: values[get_cell_indices(name)] for name, values in cells.items()}
        window, lags = inputs.split_history(history, raw_inputs.get(inputs.time), ArrayOps())
        covariates = Covariates(*map(preprocess, inputs.covariate_preprocessors))
        scaled = inputs.scale_windows(window, covariates, lags, ArrayOps())
        output = np.asarray(core(scaled.inputs))
        predictions = task.compute_predictions(
            task.compute_components(output, scaled, ArrayOps()), ArrayOps()
        )
        raw_inputs[inputs.target] = history
        return cls(raw_inputs, scaled.inputs, output, np.ones(1), predictions, scaled)

    def matches_predictions(
        self, batches: Sequence[Mapping[str, np.ndarray]], targets: Targets
    ) -> bool:
        """Checks a SavedModel's outputs for the first windows, each on its own scale."""
        return all(map(self._matches_batch, batches))

    def _matches_batch(self, batch: Mapping[str, np.ndarray]) -> bool:
        row_count = len(batch["prediction"])
        center, scale = self.scaled.center[:row_count], self.scaled.scale[:row_count]
        return all(
            self.is_close(batch[name] - center, expected[:row_count] - center, scale)
            for name, expected in self.expected_predictions.items()
        )


def _get_inputs_and_task(core: InferenceModel) -> tuple[SeriesPreprocessor, ForecastTask]:
    inputs, [task] = core.inputs, core.targets.tasks
    assert isinstance(inputs, SeriesPreprocessor) and isinstance(task, ForecastTask)
    return inputs, task
