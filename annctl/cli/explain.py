"""`annctl explain`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from annctl.cli import options
from annctl.cli.column_flags import (
    HelpRequested,
    Strict,
    parse_positive_integer,
    print_help,
    resolve_option_collisions,
)
from annctl.cli.output import print_result


def explain(
    context: Context,
    run: options.RunChoice = None,
    column: Annotated[
        str | None, Option("--column", metavar="NAME", help="Show the partial dependence on it.")
    ] = None,
    source: Annotated[
        str | None, Option("--input", metavar="FILE", help="Explain a row of this file.")
    ] = None,
    row_number: Annotated[
        str | None, Option("--row", metavar="N", help="Which row, from 1. Default: the last.")
    ] = None,
    label: Annotated[
        str | None,
        Option("--class", metavar="NAME", help="Default: the positive or the predicted class."),
    ] = None,
    data: Annotated[
        str | None,
        Option(metavar="FILE", help="Background data. Default: synthetic rows."),
    ] = None,
    heat_map: Annotated[
        Path | None, Option(metavar="FILE", help="Write the image's heat map as a .png file.")
    ] = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    values: options.Values = None,
    strict: Strict = False,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    help_requested: HelpRequested = False,
) -> None:
    """Show a row's SHAP values (--age 32), or partial dependence."""
    from annctl.reports.terminal.explanation import print_explanation
    from annctl.workflows.explain import ExplanationRequest, run_explanation

    if help_requested:
        print_help(context, run)
        return
    row = options.parse_column_values(context.args, values)
    stored_run = options.open_run(run, must_pass=True)
    option_values = {
        "column": column,
        "input": source,
        "row": row_number,
        "class": label,
        "data": data,
        "sheet": sheet,
        "decimal": decimal,
        "date_format": date_format,
        "encoding": encoding,
    }
    if row or not (source or column):
        option_values, row = resolve_option_collisions(
            option_values, row, stored_run.preprocessor.features_by_column
        )
    request = ExplanationRequest(
        row=row,
        source=options.parse_source(option_values["input"], None),
        row_number=parse_positive_integer("row", option_values["row"]),
        column=option_values["column"],
        class_label=option_values["class"],
        background_source=options.parse_source(option_values["data"], None),
        heat_map_path=heat_map,
        strict=strict,
    )
    stored_run = stored_run.with_read_options(
        option_values["sheet"],
        option_values["decimal"],
        option_values["date_format"],
        option_values["encoding"],
    )
    print_result(run_explanation(stored_run, request), as_json, print_explanation)
