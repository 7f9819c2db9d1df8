"""`annctl check`."""

import os
from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.cli.output import print_result


def check(
    config: options.ConfigPath,
    build: Annotated[
        bool, Option("--build", help="Also have Keras check the arguments and shapes.")
    ] = False,
    data: options.TrainingData = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Validate a config and its data, and describe the dataset."""
    if not build:
        # Nothing here multiplies matrices, and NumPy's idle threads would spin on the other cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from annctl.reports.terminal.dataset import print_check_result
    from annctl.workflows.check import run_check

    options.import_plugins(plugins, as_json)
    validated_config = options.read_raw_config(config, overrides, data).validate()
    print_result(run_check(validated_config, build), as_json, print_check_result)
