"""Global feature attributions of a run's forecasts.

SHAP values are computed for sampled windows of the history, with other windows as the background,
for each step and on each window's own scale. They therefore explain how a forecast deviates from
the level of its series, and not the level itself.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from annctl.data.categorical_array import normalize_category
from annctl.data.parsing.columns import parse_columns
from annctl.data.parsing.key_columns import join_series_name
from annctl.data.table import Table
from annctl.errors import UserError, format_quoted_list, quote_value, suggest_closest_option
from annctl.explain.masking import build_masked_model, get_feature_indices
from annctl.explain.shapley import compute_shapley_values
from annctl.features.ops import ArrayOps
from annctl.features.series.preprocessor import ScaledWindows, SeriesPreprocessor
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import PanelReader, build_series_index
from annctl.forecasting.predictor import ForecastPredictor
from annctl.forecasting.window_sampler import WindowSampler
from annctl.inference.predictor import Predictor
from annctl.names import normalize_column_name

FUTURE_COVARIATE_ROLE = "known ahead"
_WINDOW_COUNT = 64
_REFERENCES_PER_WINDOW = 8


def compute_forecast_attributions(
    predictor: Predictor, series_selector: Mapping[str, Any], history: Table | None = None
) -> dict[str, Any]:
    """Returns each input's fraction of the total absolute SHAP value, as a JSON object.

    Args:
        predictor: The run's predictor.
        series_selector: `{group column: series name}` for one series, or empty for all series.
        history: The table to sample windows from. Defaults to the training data.
    """
    forecaster = ForecastPredictor(predictor)
    inputs, rng = forecaster.inputs, np.random.default_rng(0)
    if history is None:
        panel, source = forecaster.training_panel, "the training data"
    else:
        columns, source = parse_columns(history, inputs.column_formats), history.display_name
        panel = PanelReader(inputs, columns, source).read()
    series_index = _find_series_index(inputs, panel, series_selector)
    explained_panel = panel if series_index is None else panel[panel.series == series_index]
    if not len(WindowSampler(explained_panel, inputs)):
        raise UserError("No series has more than one value, which is too little to explain.")
    windows, background = (
        source_panel.gather_windows(
            WindowSampler(source_panel, inputs).sample_origins(count, rng), inputs
        )
        .scale(inputs)
        .inputs
        for source_panel, count in (
            (explained_panel, _WINDOW_COUNT),
            (panel, _WINDOW_COUNT * _REFERENCES_PER_WINDOW),
        )
    )
    predict, feature_indices = partial(_predict_steps, forecaster), get_feature_indices(inputs)
    total_attributions = np.zeros(len(inputs.features))
    for window, references in zip(windows, np.split(background, _WINDOW_COUNT), strict=True):
        endpoint_outputs = predict(references), predict(window[None])[0]
        masked_model = build_masked_model(
            predict, window, references, feature_indices, endpoint_outputs, inputs.horizon
        )
        total_attributions += np.abs(
            compute_shapley_values(masked_model, max_evaluations=0).values
        ).sum(axis=1)
    fractions = dict(
        zip(
            inputs.features_by_column,
            (total_attributions / (total_attributions.sum() or 1)).tolist(),
            strict=True,
        )
    )
    return {
        "target": inputs.target,
        "series": None if series_index is None else str(panel.names[series_index]),
        "shares": dict(sorted(fractions.items(), key=lambda pair: -pair[1])),
        "roles": {name: _get_column_role(inputs, name) for name in fractions},
        "background": {"from": "history", "rows": len(background), "description": source},
    }


def _predict_steps(forecaster: ForecastPredictor, windows: np.ndarray) -> np.ndarray:
    """Returns the point forecasts of preprocessed `windows`, on the windows' own scale."""
    task, unscaled = forecaster.model.task, ScaledWindows(windows, 0.0, 1.0)
    return task.calibration.predict_point(
        task.compute_components(forecaster.model.graph(windows), unscaled, ArrayOps())
    )


def _find_series_index(
    inputs: SeriesPreprocessor, panel: Panel, series_selector: Mapping[str, Any]
) -> int | None:
    if not series_selector:
        return None
    values = {normalize_column_name(name): str(value) for name, value in series_selector.items()}
    group_keys = list(map(normalize_column_name, inputs.group_columns))
    if values.keys() != set(group_keys):
        group_columns = format_quoted_list(inputs.group_columns)
        hint = f"Give only {group_columns}, or nothing." if inputs.group else "Give no row."
        raise UserError("A forecast is explained for whole series, and not for a row.", hint)
    parts, names = [values[key] for key in group_keys], panel.names.tolist()
    name = join_series_name(parts) if len(parts) > 1 else parts[0]
    if (series_index := build_series_index(names).get(normalize_category(name))) is None:
        raise UserError(
            f"There is no series {quote_value(name)}.", suggest_closest_option(name, names)
        )
    return series_index


def _get_column_role(inputs: SeriesPreprocessor, column: str) -> str:
    roles = dict.fromkeys(
        [*inputs.future_covariates, *inputs.holiday_columns], FUTURE_COVARIATE_ROLE
    ) | dict.fromkeys(inputs.static_covariates, "fixed")
    roles |= {inputs.target: "its own past", inputs.time: "the calendar"}
    return roles.get(column, "past values")
