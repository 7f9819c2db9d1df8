"""`annctl tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.cli.output import print_result


def tune(
    config: options.ConfigPath,
    trials: Annotated[
        int, Option(min=1, metavar="N", help="How many trials, counting an interrupted search's.")
    ] = 20,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="The best config. Default: CONFIG.tuned.yaml.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")
    ] = None,
    data: options.TrainingData = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    seed: options.Seed = None,
    device: options.DeviceChoice = options.Device.auto,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Search hyperparameters, and write the best config."""
    from annctl.reports.terminal.tuning import print_tuning_result
    from annctl.training.gpus import hide_gpus
    from annctl.workflows.tune import run_tuning

    if device is options.Device.cpu:
        hide_gpus()
    options.import_plugins(plugins, as_json)
    raw_config = options.read_raw_config(config, overrides, data, seed)
    print_result(
        run_tuning(raw_config, config, trials, output, ray, device.value),
        as_json,
        print_tuning_result,
    )
