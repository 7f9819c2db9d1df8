"""`annctl evaluate`."""

from typing import Annotated

from typer import Option

from annctl.cli import ci_reports, options
from annctl.cli.output import print_result
from annctl.config.sources import get_local_path


def evaluate(
    run: options.RunChoice = None,
    data: options.LabeledData = None,
    sql: options.Sql = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    threshold: options.Threshold = None,
    against: Annotated[
        str | None, Option(metavar="DIR|NAME", help="Compare with this reference model.")
    ] = None,
    tolerance: Annotated[
        float, Option(min=0, metavar="X", help="Allowed regression relative to --against.")
    ] = 0.0,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="The metric for --against. Default: as beats_baseline."),
    ] = None,
    junit: options.Junit = None,
    summary: options.Summary = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate a run and check its gates."""
    from annctl.evaluation.comparison import ReferenceRun
    from annctl.reports.ci import write_ci_reports
    from annctl.reports.terminal.evaluation import print_evaluation
    from annctl.workflows.evaluate import run_evaluation

    source = options.parse_source(data, sql)
    inputs, reference = [get_local_path(source)], None
    if against:
        reference_run = options.open_run(against)
        reference = ReferenceRun(reference_run, metric, tolerance)
        inputs += reference_run.input_paths
    candidate = options.open_run(run).with_read_options(sheet, decimal, date_format, encoding)
    ci_reports.prepare_ci_reports("evaluate", junit, summary, [*inputs, *candidate.input_paths])
    result = run_evaluation(candidate, source, threshold, reference)
    write_ci_reports("evaluate", result, junit, summary)
    print_result(result, as_json, print_evaluation)
