"""`annctl drift`."""

from typing import Annotated

from typer import Option

from annctl.cli import ci_reports, options
from annctl.cli.output import print_result
from annctl.config.sources import get_local_path


def drift(
    data: Annotated[str, Option(metavar="FILE", help="New rows. They need no labels.")],
    run: options.RunChoice = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Check only this feature. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="Do not check this feature. Repeatable.")
    ] = None,
    min_shift: Annotated[
        float,
        Option(metavar="X", help="The minimum effect size, as a fraction of the rows."),
    ] = 0.05,
    predictions: Annotated[
        bool | None, Option(help="Check the predictions too. Default: yes, unless --column.")
    ] = None,
    sql: options.Sql = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    junit: options.Junit = None,
    summary: options.Summary = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Detect feature and prediction drift in new rows."""
    from annctl.reports.ci import write_ci_reports
    from annctl.reports.terminal.evaluation import print_drift
    from annctl.workflows.drift import run_drift

    source = options.parse_source(data, sql) or data
    stored_run = options.open_run(run).with_read_options(sheet, decimal, date_format, encoding)
    ci_reports.prepare_ci_reports(
        "drift", junit, summary, [get_local_path(source), *stored_run.input_paths]
    )
    result = run_drift(stored_run, source, column or [], ignore or [], min_shift, predictions)
    write_ci_reports("drift", result, junit, summary)
    print_result(result, as_json, print_drift)
