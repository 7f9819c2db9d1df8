"""Resolves a forecast's training plan together with its device."""

from dataclasses import replace

from annctl.forecasting.dataset import SeriesDataset
from annctl.forecasting.plan import compute_steps_per_epoch, resolve_forecast_plan
from annctl.network.plan import TrainingPlan
from annctl.network.workload import estimate_operation_count
from annctl.training.policy import select_device


def plan_forecast_for_device(dataset: SeriesDataset, requested_device: str) -> TrainingPlan:
    """Returns the plan, with the device that `requested_device` means for its size."""
    plan = resolve_forecast_plan(dataset)
    batch_size = plan.config.fit.batch_size or 1
    epoch_size = batch_size * compute_steps_per_epoch(len(dataset.panel), batch_size)
    operation_count = estimate_operation_count(plan, dataset.inputs, epoch_size)
    return replace(plan, device=select_device(requested_device, operation_count))
