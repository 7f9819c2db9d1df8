"""`annctl check`."""

from annctl.config.schema import Config
from annctl.pipelines.registry import get_config_pipeline
from annctl.reports.results import CheckResult
from annctl.runs.job import TrainingJob


def run_check(config: Config, build: bool) -> CheckResult:
    """Loads and describes the data as training would. With `build`, also builds the network."""
    pipeline = get_config_pipeline(config)
    data = pipeline.load(TrainingJob(config))
    if not build:
        return CheckResult(data.description)
    layers = pipeline.describe_network(data)
    return CheckResult(data.description, sum(layer["parameters"] for layer in layers), layers)
