"""Selects the pipeline for a config or a run."""

from typing import TYPE_CHECKING, Any

from annctl.pipelines.base import Pipeline
from annctl.pipelines.tabular import TabularPipeline
from annctl.runs.run import Run

if TYPE_CHECKING:
    from annctl.config.raw_config import RawConfig
    from annctl.config.schema import Config


def get_draft_pipeline(draft: RawConfig) -> Pipeline[Any, Any]:
    """Returns the pipeline for a config that is still incomplete."""
    return _create_pipeline(is_forecast="horizon" in draft.content["data"])


def get_config_pipeline(config: Config) -> Pipeline[Any, Any]:
    """Returns the pipeline that trains `config`."""
    return _create_pipeline(is_forecast=bool(config.data.horizon))


def get_run_pipeline(run: Run) -> Pipeline[Any, Any]:
    """Returns the pipeline that trained `run`."""
    return _create_pipeline(is_forecast=run.is_forecast)


def _create_pipeline(is_forecast: bool) -> Pipeline[Any, Any]:
    if not is_forecast:
        return TabularPipeline()
    from annctl.pipelines.forecast import ForecastPipeline  # Tabular commands do without it.

    return ForecastPipeline()
