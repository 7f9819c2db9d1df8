"""`annctl init`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from annctl.cli import options
from annctl.cli.output import print_result


def init(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A table, or a directory of images by class.")
    ],
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="COLUMN", help="A column to predict; may be repeated."),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="The config to write. Default: config.yaml.")
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Forecast this many steps of each series.")
    ] = None,
    time: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A time column; may be repeated. Inferred for a forecast."),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A series or group column; may be repeated. Inferred too."),
    ] = None,
    known: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A future covariate (known in advance); may be repeated."),
    ] = None,
    overrides: options.Overrides = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Write a commented config for a data file."""
    from annctl.reports.terminal.dataset import print_init_result
    from annctl.workflows.init import run_init

    keys = {"time": time, "group": group}
    data_settings = {
        **{key: names[0] if len(names) == 1 else names for key, names in keys.items() if names},
        "horizon": horizon,
        "known": known,
    }
    data_overrides = [
        f"data.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in data_settings.items()
        if value is not None
    ]
    result = run_init(
        data, targets or [], output or Path("config.yaml"), data_overrides + (overrides or [])
    )
    print_result(result, as_json, print_init_result)
