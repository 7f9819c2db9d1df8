"""`annctl forecast`."""

from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.cli.output import print_result
from annctl.errors import UserError


def forecast(
    run: options.RunChoice = None,
    history: Annotated[
        str | None,
        Option("--input", metavar="FILE", help="The series so far. Default: the training data."),
    ] = None,
    future: Annotated[
        str | None, Option(metavar="FILE", help="The future covariates for the steps to forecast.")
    ] = None,
    output: options.PredictionsFile = None,
    sql: options.Sql = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Forecast the next steps of every series."""
    from annctl.reports.terminal.forecast import print_forecast_result
    from annctl.workflows.forecast import run_forecast

    if as_json and not output:
        raise UserError("--json and the forecasts cannot share stdout.", "Add --output FILE.")
    sources = options.parse_source(history, sql), options.parse_source(future, None)
    stored_run = options.open_run(run, must_pass=True).with_read_options(
        sheet, decimal, date_format, encoding
    )
    print_result(run_forecast(stored_run, *sources, output), as_json, print_forecast_result)
