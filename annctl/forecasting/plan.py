"""Resolves the defaults of a forecast's config, for `auto` and for user-defined layers."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from annctl.calibration.support import Support
from annctl.config.layers import iterate_layers, make_layer_specs
from annctl.config.output import OutputLayerSpec
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, get_component_name
from annctl.features.capabilities import LayerConfigs
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.dataset import SeriesDataset
from annctl.forecasting.warm_start import ForecastParent
from annctl.forecasting.window_sampler import WindowSampler
from annctl.network.auto.non_tabular import make_warmup_cosine_schedule
from annctl.network.auto.warm_start import choose_schedule_fraction
from annctl.network.layout import NetworkLayout
from annctl.network.options import check_gate_options, validate_bounds_targets
from annctl.network.plan import TrainingPlan, resolve_preprocessing
from annctl.output_spec import Head
from annctl.tasks.forecasting import ForecastTask
from annctl.tasks.targets import Target, Targets

_STEP_MULTIPLIERS = {"fast": 0.4, "default": 1.0, "best": 3.0}
_MEMBER_COUNTS = {"fast": 3, "default": 8, "best": 16}
_MAX_STEPS_PER_EPOCH = 50
_DEFAULT_EPOCHS = 20  # For user-defined layers.
_TIME_STEPS_PER_BATCH = 50_000
_MAX_NEGATIVE_RATE = 0.02
_UNSUPPORTED_LAYERS = ("TableEmbedding", "Embedding", "Pretrained", "Forecast")


def resolve_forecast_plan(dataset: SeriesDataset) -> TrainingPlan:
    """Returns the plan that the backtests and the final training share."""
    config, task = dataset.config, dataset.preprocessing.tasks[0]
    assert isinstance(task, ForecastTask)
    if not config.model.layers:
        config = _resolve_auto(config, dataset)
    layers, head = _complete_layers(config, dataset.inputs, task.spread_levels)
    task = replace(
        task,
        has_quantile_outputs=head.units > task.horizon,
        rounds_point=not config.compile.loss,
        support=_infer_support(task, dataset),
    )
    if dataset.parent and dataset.has_shortened_backtests:
        _require_calibration_data(dataset, dataset.parent, task)
    fit_config = config.fit
    config = config.replace_values(
        data=task.get_data_settings() | {"window": dataset.inputs.window},
        model={"layers": layers},
        compile={"optimizer": config.compile.optimizer or {"Adam": {"learning_rate": 3e-3}}},
        fit={
            "epochs": _DEFAULT_EPOCHS if fit_config.epochs is None else fit_config.epochs,
            "batch_size": fit_config.batch_size or 64,
        },
    )
    config = resolve_preprocessing(
        config,
        replace(dataset.preprocessing, preprocessor=dataset.inputs.table_preprocessor),
        dataset.roles,
        dataset.inputs.time,
    )
    layout = NetworkLayout({}, make_layer_specs(layers))
    targets = Targets((Target(task, head, task.build_decision_rule(config)),))
    validate_bounds_targets(config, targets)
    check_gate_options(config, dataset.preprocessing, targets)
    parent_run = dataset.parent.parent_run if dataset.parent else None
    return TrainingPlan(config, layout, targets, parent=parent_run)


def compute_steps_per_epoch(window_count: int, batch_size: int) -> int:
    """Returns the batch count that covers all windows, capped so more series take no longer."""
    return min(math.ceil(window_count / batch_size), _MAX_STEPS_PER_EPOCH)


def _require_calibration_data(
    dataset: SeriesDataset, parent: ForecastParent, task: ForecastTask
) -> None:
    """Raises if neither the parent nor the new steps can calibrate the whole horizon."""
    step_count = parent.count_new_steps(dataset.panel)
    if step_count < task.horizon and not parent.find_calibration(task):
        problem = (
            f"its intervals do not apply to the new outputs, and calibrating them takes "
            f"{task.horizon:,} steps after those that it was trained on, found {step_count:,}."
        )
        raise parent.parent_run.make_error(problem, "Add later rows.")


def _infer_support(task: ForecastTask, dataset: SeriesDataset) -> Support:
    """Adds the lower limit 0 if a window without negative values is rarely followed by one.

    An inferred limit does not apply to a window outside it, so a return in one series does not
    remove the limit of the others.
    """
    panel, inputs = dataset.panel.observed, dataset.inputs
    if task.has_configured_support or not (is_negative := panel.values < 0).any():
        return task.support
    rows, counts = np.arange(len(panel)), np.r_[0, np.cumsum(is_negative)]
    first_rows = np.searchsorted(panel.series, panel.series)
    end_rows = np.maximum(rows - inputs.horizon + 1, first_rows)
    start_rows = np.maximum(end_rows - inputs.window, first_rows)
    outcomes = is_negative[(end_rows > start_rows) & (counts[end_rows] == counts[start_rows])]
    is_rare = outcomes.sum() + 1 < _MAX_NEGATIVE_RATE * len(outcomes)
    return Support(0.0) if is_rare else task.support


def _resolve_auto(config: Config, dataset: SeriesDataset) -> Config:
    """Returns `config` with the layers, optimizer, epochs and batch size of its preset."""
    inputs, fit_config = dataset.inputs, config.fit
    window_count = len(WindowSampler(dataset.panel, inputs))
    max_batch_size = min(_TIME_STEPS_PER_BATCH / (inputs.window + inputs.horizon), window_count / 8)
    batch_size = fit_config.batch_size or 2 ** int(np.clip(math.log2(max_batch_size), 5, 7))
    # Corrections to a classical forecast converge fast and then overfit. Covariate effects need
    # more steps.
    required_steps = np.clip(window_count / batch_size, 150, 500)
    if inputs.future_covariates or inputs.past_covariates or inputs.calendar_columns:
        required_steps = np.clip(2 * window_count / batch_size, 300, 800)
    required_steps *= _STEP_MULTIPLIERS[config.preset]
    fraction = 1.0
    if dataset.parent:
        new_fraction = np.mean(dataset.panel.ticks > dataset.parent.last_tick)
        fraction = choose_schedule_fraction(float(new_fraction), required_steps)
        required_steps *= fraction
    epoch_steps = compute_steps_per_epoch(window_count, batch_size)
    epochs = (
        math.ceil(required_steps / epoch_steps) if fit_config.epochs is None else fit_config.epochs
    )
    total_steps = max(2, epochs * epoch_steps)
    optimizer = {
        "AdamW": {
            "learning_rate": make_warmup_cosine_schedule(5e-3 * fraction, total_steps),
            "weight_decay": 1.0,
        }
    }
    units = 64 if window_count < 500_000 else 128
    layers = [{"Forecaster": {"units": units, "members": _MEMBER_COUNTS[config.preset]}}]
    if dataset.parent:  # Any other kind of network is refused when it is built.
        first_layer = dataset.parent.parent_run.run.record.config["model"]["layers"][0]
        layers = [first_layer] if "Forecaster" in first_layer else layers
    return config.replace_values(
        model={"layers": layers, "auto": None},
        compile={"optimizer": config.compile.optimizer or optimizer},
        fit={"epochs": epochs, "batch_size": batch_size},
    )


def _complete_layers(
    config: Config, inputs: SeriesPreprocessor, spread_levels: list[float]
) -> tuple[LayerConfigs, Head]:
    """Validates the layers and fills in their arguments, and returns them with the output head.

    A `Forecaster` outputs several values per step, which include the quantiles. Any other network
    outputs one.
    """
    layers, output_spec = (
        copy.deepcopy(config.model.layers or []),
        OutputLayerSpec.from_config(config),
    )
    layer_names = list(map(get_component_name, layers))
    output_spec.require_regression_loss(config, "forecast")
    if output_spec.loss_family == "positive":
        problem = "this loss needs non-negative values, but each window is centered."
        raise config.make_error(("compile", "loss"), problem, "Use mae, mse or huber.")
    for layer in iterate_layers(make_layer_specs(layers)):
        if layer.name in _UNSUPPORTED_LAYERS:
            problem = f"{layer.name} does not take the windows of a forecast."
            raise config.make_error(layer.key, problem, "Use LSTM, GRU or Conv1D.")
    if "Forecaster" in layer_names:
        if layer_names not in (["Forecaster"], ["Forecaster", "EnsembleAverage"]):
            problem = "Forecaster is a whole network."
            raise config.make_error(("model", "layers"), problem, "Remove the other layers.")
        arguments = get_component_arguments(layers[0]) | _get_forecaster_arguments(inputs)
        if inputs.scaling_version == 1:  # A warm start continues a `LegacyForecaster`.
            return [{"Forecaster": arguments}], Head(inputs.horizon, "value", "value")
        head = Head((3 + len(spread_levels)) * inputs.horizon, "value", "value")
        return [{"Forecaster": arguments | {"quantiles": spread_levels}}], head
    hint = f"End with Dense: {{units: {inputs.horizon}}}, a unit for each step, without activation."
    output_spec.require_units(config, [inputs.horizon], hint)
    if output_spec.activation != "linear":
        problem = f"'{output_spec.activation}' cannot reach every value of a centered window."
        raise config.make_error(output_spec.key, problem, hint)
    output_spec.fill_units(layers, inputs.horizon)
    return layers, Head(inputs.horizon, "value", "value")


def _get_forecaster_arguments(inputs: SeriesPreprocessor) -> dict[str, Any]:
    """Returns the arguments of `Forecaster` that describe its input channels."""
    calendar_width = sum(inputs.features_by_column[name].width for name in inputs.calendar_columns)
    return {
        "horizon": inputs.horizon,
        "seasons": inputs.seasonal_periods,
        "known": len(inputs.covariate_preprocessors.future.input_specs) - calendar_width,
        "calendar": calendar_width,
        "lags": len(inputs.lag_channel_names),
        "relative_scale": inputs.typical_relative_scale,
        "past": len(inputs.covariate_preprocessors.past.input_specs),
    }
