"""The forecast pipeline's steps from a config to a panel. Imports pydantic, but no TensorFlow."""

from dataclasses import dataclass
from typing import Any

from annctl.config.raw_config import RawConfig
from annctl.errors import UserError
from annctl.forecasting.dataset import SeriesDataset, load_series_dataset
from annctl.forecasting.device_plan import plan_forecast_for_device
from annctl.forecasting.gaps import suggest_fill_gaps
from annctl.forecasting.key_inference import infer_key_columns
from annctl.pipelines.base import InferredConfig, TrainingData
from annctl.runs.job import TrainingJob


@dataclass(frozen=True)
class ForecastData(TrainingData):
    """A panel of time series with its backtests."""

    dataset: SeriesDataset


def load_data(job: TrainingJob) -> ForecastData:
    """Implements `ForecastPipeline.load`."""
    if job.fold_count or job.repeat_count:
        problem = "A forecast is backtested from several origins, in place of --folds or --repeats."
        raise UserError(problem, "Leave them out. --seed N trains with another seed.")
    dataset = load_series_dataset(job.config, job.parent_run)
    plan = plan_forecast_for_device(dataset, job.device)
    return ForecastData(plan, dataset.preprocessing, dataset.describe(), dataset)


def infer_config(draft: RawConfig) -> InferredConfig:
    """Implements `ForecastPipeline.infer_config`. Sets the inferred key columns in `draft`."""
    configured = draft.content["data"]
    if not (configured.get("time") and configured.get("group")):
        infer_key_columns(draft)
    config, fill_gaps = draft.validate(), configured.get("fill_gaps")
    data = load_data(
        TrainingJob(config.replace_values(data={"fill_gaps": fill_gaps or "mask"}), device="cpu")
    )
    if not fill_gaps and (fill_gaps := suggest_fill_gaps(data.dataset.panel)) == "zero":
        data = load_data(
            TrainingJob(config.replace_values(data={"fill_gaps": fill_gaps}), device="cpu")
        )
    inputs = data.dataset.inputs
    time_columns = data.dataset.roles.named_columns.time_columns
    settings: dict[str, Any] = {
        "target": inputs.target,
        "task": "forecast",
        "time": time_columns if len(time_columns) > 1 else inputs.time,
    }
    settings["fill_gaps"] = fill_gaps
    if not inputs.clock.has_fixed_offset:
        settings["timezone"] = inputs.clock.timezone
    if inputs.past_covariates or inputs.future_covariates:
        settings["known"] = inputs.future_covariates
    return InferredConfig(data.description, settings, data.plan.config.to_dict()["preprocessing"])
