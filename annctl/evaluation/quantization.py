"""Measures how a quantized graph changes a run's metrics, on the same rows as the original."""

import logging
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from annctl.config.sources import Source
from annctl.data.readers.sources import read_table
from annctl.errors import AnnctlError
from annctl.evaluation.evaluator import evaluate_metrics_and_gates
from annctl.evaluation.labeled_rows import predict_labeled_rows
from annctl.evaluation.metric_changes import MetricChange, compute_metric_changes
from annctl.inference.predictor import Predictor
from annctl.runs.litert_runner import LiteRTRunner
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows

_MIN_UNSEEN_ROW_COUNT = 20
log = logging.getLogger(__name__)


class QuantizationEffect(TypedDict):
    """The metrics of a graph before and after quantization, on the same rows."""

    rows: int
    held_out: bool | None  # Whether the model trained on none of them; None if that is unknown.
    metric_changes: list[MetricChange]  # From the original graph to the quantized one.
    failed_gates: list[str]  # The gates that only the original graph passes on these rows.


class QuantizedExport(TypedDict):
    """The key "quantization" of `annctl export`."""

    type: str
    bytes: int
    original_bytes: int
    effect: QuantizationEffect


def measure_quantization(
    run: Run, graph: LiteRTRunner, source: Source | None
) -> QuantizationEffect:
    """Scores both graphs on the labeled rows of `source`, or else on the run's evaluation rows.

    Rows that the model trained on are left out, unless too few others remain.
    """
    original, quantized = Predictor(run), Predictor(run)
    quantized.graph = graph
    original_rows, quantized_rows = _predict_with_both(original, graph, source)
    is_trained, is_held_out = original_rows.in_training_set, None
    if is_trained is not None:
        is_held_out = not is_trained.any() or (~is_trained).sum() >= _MIN_UNSEEN_ROW_COUNT
        if is_held_out and is_trained.any():
            log.warning(f"Excluded {is_trained.sum():,} rows that the model trained on.")
            original_rows, quantized_rows = original_rows[~is_trained], quantized_rows[~is_trained]
    if not is_held_out:
        verb = "may have trained" if is_held_out is None else "trained"
        log.warning(
            f"The model {verb} on these rows, so both sets of metrics are optimistic. "
            "Give newer labelled rows with --data FILE."
        )
    if not np.isfinite(quantized_rows.output).all():
        raise AnnctlError("The quantized graph's output is not finite, so no file was written.")
    before = evaluate_metrics_and_gates(original, original_rows)
    after = evaluate_metrics_and_gates(quantized, quantized_rows)
    gate_pairs = zip(before.gates, after.gates, strict=True)
    return QuantizationEffect(
        rows=len(original_rows),
        held_out=None if is_held_out is None else bool(is_held_out),
        metric_changes=compute_metric_changes(before, after),
        failed_gates=[new.name for old, new in gate_pairs if old.passed and not new.passed],
    )


def _predict_with_both(
    predictor: Predictor, quantized_graph: LiteRTRunner, source: Source | None
) -> tuple[ScoredRows, ScoredRows]:
    """Returns the scored rows of both graphs. The rows are parsed, and reported on, only once."""
    run, stored_rows = predictor.run, None
    if source is None:
        table, stored_rows = run.read_evaluation_table(), ScoredRows.from_run(run)
        if not run.preprocessor.window:  # A window needs the rows before it.
            table = table.take(stored_rows.row_indices)
    else:
        table = read_table([source], run.read_options)
    quantized_outputs = []

    def run_both_graphs(inputs: Any) -> np.ndarray:
        quantized_outputs.append(quantized_graph(inputs))
        return predictor.graph(inputs)

    recorder = Predictor(run)
    recorder.graph = run_both_graphs
    rows = predict_labeled_rows(recorder, [table])
    if stored_rows is not None and run.preprocessor.window:
        rows = rows[np.isin(rows.row_indices, stored_rows.row_indices)]
    return rows, replace(rows, output=np.concatenate(quantized_outputs)[rows.row_indices])
