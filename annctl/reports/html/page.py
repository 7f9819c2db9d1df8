"""Renders the HTML report from its template. Jinja escapes all user text."""

import base64
import datetime
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from annctl.data.images.decoding import encode_png
from annctl.evaluation.diagnostics.target_details import TargetDetails
from annctl.evaluation.results import EvaluationResult, TargetEvaluation
from annctl.reports import layer_tree, tables
from annctl.reports.config_file import format_yaml
from annctl.reports.formatting import escape_control_characters, format_number, format_row_count
from annctl.reports.html import charts, column_charts, forecasts
from annctl.reports.html.error_examples import FormattedErrorExample, format_error_example
from annctl.reports.html.formatting import describe_row_group, join_with_and
from annctl.reports.html.layout import Bar, ReportFigure
from annctl.reports.html.summary import PlainSummary, summarize_target
from annctl.reports.html.threshold_slider import ThresholdSlider
from annctl.reports.html.warnings import collect_warnings, describe_slice_error
from annctl.runs.record import RunRecord

_MAX_NAMED_COLUMNS = 4


@dataclass(frozen=True)
class TargetSection:
    """The content that the report shows for one target."""

    evaluation: TargetEvaluation
    details: TargetDetails
    summary: PlainSummary
    warnings: list[str]
    overview_charts: list[ReportFigure]  # These need no statistical background.
    slider: ThresholdSlider | None
    importance_bars: list[Bar]
    dependence_charts: list[ReportFigure]
    error_examples: list[FormattedErrorExample]
    diagnostic_charts: list[ReportFigure]


def render_page(
    record: RunRecord,
    result: EvaluationResult,
    seen_row_count: int,
    details: list[TargetDetails],
    omission_reason: str | None,
    show_rows: bool,
) -> str:
    """Renders the whole page.

    Args:
        record: The run's record.
        result: The evaluation to show.
        seen_row_count: Number of the evaluated rows that the run was trained on.
        details: The diagnostics of each target.
        omission_reason: Why the diagnostics that need the rows' source are absent.
        show_rows: Whether `details` hold rows of the data.
    """
    created = datetime.datetime.fromtimestamp(record.created_at, datetime.UTC)
    sections = [
        _build_target_section(record, result, seen_row_count, target_details, target_index)
        for target_index, target_details in enumerate(details)
    ]
    title = sections[0].summary.title
    if len(sections) > 1:
        title = f"Predicting {join_with_and(record.targets.columns)}"
    # The training diagnostics refer to the run's own test rows.
    diagnostics = [] if result.scored_split == "file" else record.scores.advice
    script = files(__package__).joinpath("threshold_slider.js").read_text(encoding="utf-8")
    template = _create_environment().get_template("page.html")
    return template.render(
        record=record,
        result=result,
        title=title,
        created=f"{created:%Y-%m-%d %H:%M} UTC",
        column_count=len(record.preprocessor.features),
        inputs_sentence=_describe_input_columns(list(record.preprocessor.features_by_column)),
        sections=sections,
        run_warnings=diagnostics + record.data_warnings,
        learning_curves=list(charts.build_learning_curves(record.history, record.best_epoch)),
        omission_reason=omission_reason,
        show_rows=show_rows,
        script=Markup(script),
        # The Content-Security-Policy allows only the script with this hash.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _build_target_section(
    record: RunRecord,
    result: EvaluationResult,
    seen_row_count: int,
    details: TargetDetails,
    target_index: int,
) -> TargetSection:
    target = record.targets.items[target_index]
    evaluation = list(result.targets.values())[target_index]
    overview_charts = [
        *forecasts.build_series_charts(details.series_examples, evaluation.task.column or ""),
        *forecasts.build_step_charts(evaluation.step_metrics or [], target.decision.coverage),
        *charts.build_overview_charts(evaluation, details, target.decision.coverage),
    ]
    return TargetSection(
        evaluation,
        details,
        summarize_target(target, evaluation, details, record.scores.panel),
        list(collect_warnings(target, evaluation, details, result, seen_row_count)),
        overview_charts,
        ThresholdSlider(details.threshold_sweep, evaluation) if details.threshold_sweep else None,
        column_charts.build_importance_bars(details.importance) if details.importance else [],
        list(column_charts.build_dependence_charts(details.partial_dependence, target_index)),
        list(map(format_error_example, details.largest_errors)),
        list(charts.build_diagnostic_charts(details.curves)),
    )


def _describe_input_columns(columns: list[str]) -> str:
    if len(columns) > _MAX_NAMED_COLUMNS:
        return f"It reads {len(columns):,} columns."
    return f"It reads {join_with_and(columns)}."


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters.update(number=format_number, row_count=format_row_count, yaml=format_yaml)
    environment.filters.update(data_url=_encode_data_url, describe_group=describe_row_group)
    environment.globals.update(
        tables=tables,
        layer_tree=layer_tree,
        describe_error=describe_slice_error,
        build_attribution_bars=forecasts.build_attribution_bars,
    )
    return environment


def _encode_data_url(pixels: Any) -> str:
    png = encode_png(pixels, max_side_length=160)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
