"""`annctl evaluate`."""

from dataclasses import replace

from annctl.config.sources import Source
from annctl.data.readers.sources import read_chunks, read_table
from annctl.evaluation.comparison import ReferenceRun, compare_runs
from annctl.evaluation.evaluator import build_evaluation_result
from annctl.evaluation.results import EvaluationResult
from annctl.inference.predictor import Predictor
from annctl.pipelines.registry import get_run_pipeline
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows


def run_evaluation(
    run: Run,
    source: Source | None = None,
    threshold: float | None = None,
    reference: ReferenceRun | None = None,
) -> EvaluationResult:
    """Computes a run's metrics and checks its gates.

    Args:
        run: The run to evaluate.
        source: Labeled rows. By default, the run's stored test predictions are used.
        threshold: Replaces the run's decision threshold.
        reference: A model to compare with. The result fails if `run` is worse.
    """
    pipeline, predictor = get_run_pipeline(run), Predictor(run, threshold)
    table = None
    if source is None:
        scored_rows = ScoredRows.from_run(run)
    elif reference or run.preprocessor.window:  # Neither can be computed chunk by chunk.
        table = read_table([source], run.read_options)
        scored_rows = pipeline.evaluate(predictor, [table])
    else:
        scored_rows = pipeline.evaluate(predictor, read_chunks([source], run.read_options))
    result = build_evaluation_result(predictor, scored_rows, is_stored=source is None)
    if reference is None:
        return result
    table = run.read_evaluation_table() if table is None else table
    comparison = compare_runs(
        predictor, scored_rows, table, reference, pipeline.evaluate, is_stored=source is None
    )
    return replace(result, comparison=comparison, passed=result.passed and not comparison.is_worse)
