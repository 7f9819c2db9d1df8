"""`annctl report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.cli.output import print_result

_DEFAULT_OUTPUT_PATH = Path("report.html")


def report(
    run: options.RunChoice = None,
    output: Annotated[
        Path, Option(metavar="FILE", help="The page to write.")
    ] = _DEFAULT_OUTPUT_PATH,
    data: options.LabeledData = None,
    sql: options.Sql = None,
    show_rows: Annotated[
        bool, Option("--show-rows", help="Add the largest errors, with their values and images.")
    ] = False,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Write one self-contained HTML page about a run."""
    from annctl.reports.terminal.console import print_line
    from annctl.workflows.report import write_report

    stored_run = options.open_run(run).with_read_options(sheet, decimal, date_format, encoding)
    result = write_report(stored_run, output, options.parse_source(data, sql), show_rows)
    print_result(result, as_json, lambda _: print_line(f"Wrote {output}."))
