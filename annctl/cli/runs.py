"""`annctl runs`."""

from typing import Annotated

from typer import Argument

from annctl.cli import options
from annctl.cli.output import print_result


def runs(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[DIR | RUN RUN]", help="A directory to list, or two runs to compare."),
    ] = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """List the runs under ./runs or DIR, or show how two differ."""
    from annctl.reports.terminal.runs import print_runs
    from annctl.workflows.runs import describe_runs

    print_result(describe_runs(names or []), as_json, print_runs)
