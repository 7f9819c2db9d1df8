"""`annctl report`."""

from pathlib import Path

from annctl.config.sources import Source, get_local_path
from annctl.data.readers.sources import read_table
from annctl.evaluation.evaluator import build_evaluation_result
from annctl.evaluation.target_metrics import TargetRows
from annctl.files import validate_output_paths, write_text_atomically
from annctl.inference.predictor import Predictor
from annctl.pipelines.registry import get_run_pipeline
from annctl.reports.html.page import render_page
from annctl.reports.results import ReportResult
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows


def write_report(
    run: Run, output: Path, source: Source | None, show_rows: bool = False
) -> ReportResult:
    """Writes the HTML report for the rows of `source`, or for the run's test rows if None.

    The report contains none of those rows, unless `show_rows` adds the largest errors.
    """
    validate_output_paths([output], [get_local_path(source), *run.input_paths])
    pipeline, predictor = get_run_pipeline(run), Predictor(run)
    table = read_table([source], run.read_options) if source else None
    scored_rows = (
        ScoredRows.from_run(run) if table is None else pipeline.evaluate(predictor, [table])
    )
    targets = TargetRows.split_by_target(scored_rows, predictor)
    diagnostics = pipeline.get_diagnostics()
    details, omission_reason = diagnostics.compute_report_details(
        predictor, scored_rows, targets, table, show_rows
    )
    result = build_evaluation_result(predictor, scored_rows, source is None, targets)
    seen_row_count = (
        0 if scored_rows.in_training_set is None else int(scored_rows.in_training_set.sum())
    )
    write_text_atomically(
        output, render_page(run.record, result, seen_row_count, details, omission_reason, show_rows)
    )
    return ReportResult(
        run=str(run.path),
        output=output,
        targets={
            column: {"importance": target.importance.loss_increase if target.importance else None}
            for column, target in zip(result.targets, details, strict=True)
        },
    )
