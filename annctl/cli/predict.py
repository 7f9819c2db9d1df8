"""`annctl predict`."""

from functools import partial
from typing import Annotated, Any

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
from annctl.config.sources import get_local_path
from annctl.errors import UserError
from annctl.files import validate_output_paths


def predict(
    context: Context,
    run: options.RunChoice = None,
    input_location: Annotated[
        str | None, Option("--input", metavar="FILE", help="A table or a directory of images.")
    ] = None,
    sql: options.Sql = None,
    output: options.PredictionsFile = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    encoding: options.Encoding = None,
    values: options.Values = None,
    strict: Strict = False,
    threshold: options.Threshold = None,
    reasons: Annotated[
        str | None, Option(metavar="N", help="Add each row's top N feature attributions (SHAP).")
    ] = None,
    data: Annotated[
        str | None,
        Option(metavar="FILE", help="Background data for --reasons. Default: synthetic rows."),
    ] = None,
    device: Annotated[
        str | None,
        Option(metavar="cpu|gpu", help="gpu is faster for many images or texts. Default: cpu."),
    ] = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    help_requested: HelpRequested = False,
) -> None:
    """Predict one row from flags (--age 32), or a whole file."""
    from annctl.reports.terminal.prediction import print_prediction
    from annctl.workflows.predict import (
        create_predictor,
        create_top_attributions,
        predict_from_flags,
    )

    if help_requested:
        print_help(context, run)
        return
    row = options.parse_column_values(context.args, values)
    option_values = {
        "reasons": reasons,
        "data": data,
        "device": device,
        "sql": sql,
        "sheet": sheet,
        "decimal": decimal,
        "date_format": date_format,
        "encoding": encoding,
    }
    is_single_row = (row or any(option_values.values())) and not input_location and not output
    is_batch = input_location and not row and (output or not as_json)
    if not (is_single_row or is_batch):
        raise UserError(
            "Give either one row as flags, or --input FILE with --output FILE.",
            "'annctl predict --help' lists the columns. "
            "One that shares an option's name takes --value NAME=VALUE.",
        )
    stored_run = options.open_run(run, must_pass=True)
    if is_single_row:
        option_values, row = resolve_option_collisions(
            option_values, row, stored_run.preprocessor.features_by_column, threshold
        )
    stored_run = stored_run.with_read_options(
        option_values["sheet"],
        option_values["decimal"],
        option_values["date_format"],
        option_values["encoding"],
    )
    predictor = create_predictor(stored_run, threshold, option_values["device"] or "cpu")
    background = options.parse_source(option_values["data"], None)
    top_k = parse_positive_integer("reasons", option_values["reasons"])
    top_attributions = create_top_attributions(predictor, top_k, background)
    if source := options.parse_source(input_location, option_values["sql"]):
        from annctl.workflows.predict_file import predict_file

        validate_output_paths([output] if background else [], [get_local_path(background)])
        result = predict_file(predictor, source, output, top_attributions)
        print_result(result, as_json, _print_output_summary)
        return
    result = predict_from_flags(predictor, row, strict, top_attributions)
    print_result(result, as_json, partial(print_prediction, targets=predictor.targets))


def _print_output_summary(result: dict[str, Any]) -> None:
    from annctl.reports.terminal.console import print_line

    if result["output"]:
        print_line(f"Wrote {result['rows']:,} rows to {result['output']}.")
