"""`annctl inspect`."""

from typer import Context

from annctl.cli import options
from annctl.cli.output import print_result


def inspect(
    context: Context,
    run: options.RunChoice = None,
    values: options.Values = None,
    plugins: options.Plugins = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Show the weights, and the activations for a row (--age 32)."""
    from annctl.reports.terminal.inspection import print_inspection
    from annctl.workflows.inspect import run_inspection

    stored_run = options.open_run(run)
    options.import_plugins(plugins, as_json)
    row = options.parse_column_values(context.args, values)
    print_result(run_inspection(stored_run, row), as_json, print_inspection)
