"""Predicts labeled rows: a training's held-out split, or the rows of an evaluation file."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from annctl.config.values import ensure_list
from annctl.data.hashing import hash_cells
from annctl.data.key_format import KeyFormat
from annctl.data.parsing.columns import parse_columns
from annctl.data.quirks import CellQuirk
from annctl.data.table import Table
from annctl.dataset.exclusions import MISSING_TARGET, ZERO_EXPOSURE, ZERO_WEIGHT, RowExclusions
from annctl.dataset.sample_weights import validate_weights
from annctl.errors import UserError
from annctl.evaluation.slices import get_group_names, get_input_counts, merge_group_spellings
from annctl.features.exposure import find_exposure_column
from annctl.features.input_issues import InputIssueCounter
from annctl.inference.predictor import InputBatch, Predictor
from annctl.runs.row_hashes import TrainingRowMatcher
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.tasks.base import has_any_target, has_target
from annctl.tasks.multilabel.task import MultilabelTask

if TYPE_CHECKING:
    from annctl.dataset.dataset import Dataset

_BATCH_SIZE = 4096
log = logging.getLogger(__name__)


def predict_held_out_rows(dataset: Dataset, graph: Callable[[Any], np.ndarray]) -> ScoredRows:
    """Runs `graph` on the split that a new run is scored on."""
    split, preprocessor = dataset.scored_split, dataset.preprocessor
    issue_counter = InputIssueCounter(preprocessor, dataset.preprocessing.summaries)
    width = graph(split[:1].preprocess(preprocessor)[:]).shape[1]
    output, offset = np.empty((len(split), width), np.float32), 0
    for chunk in split.iter_chunks(preprocessor, width):
        issue_counter.add_chunk(chunk.get_columns(preprocessor.column_formats))
        model_inputs = chunk.preprocess(preprocessor)
        for start in range(0, len(chunk), _BATCH_SIZE):
            batch_output = graph(model_inputs[start : start + _BATCH_SIZE])
            output[offset : offset + len(batch_output)] = batch_output
            offset += len(batch_output)
    examples, row_indices = split.examples, split.row_indices
    if dataset.scored_split_name == "validation":  # The indices are those in its own source.
        row_indices = row_indices - (dataset.table.validation_start or 0)
    window_indices = split.examples.window_indices
    slices = split.source.slices
    groups = {
        name: get_group_names(column.values[split.row_indices]) for name, column in slices.items()
    }
    return ScoredRows(
        output,
        split.y_true_by_target,
        row_indices,
        slice_values=merge_group_spellings(groups) if split.source.on_disk else groups,
        sample_weight=None if examples.weight is None else split.weight,
        last_value=None
        if window_indices is None
        else examples.y_true_by_target[0][window_indices[split.row_indices, -1]],
        in_training_set=dataset.in_training_set,
        group_ids=dataset.group_ids,
        input_issue_counts=get_input_counts(issue_counter),
        exclusions=examples.exclusions if dataset.has_test_file else RowExclusions(),
    )


def predict_labeled_rows(predictor: Predictor, tables: Iterable[Table]) -> ScoredRows:
    """Predicts the rows of a file, given in chunks, and counts those that cannot be scored.

    Raises:
        UserError: If no row can be scored, or if most fail and no gate would report it.
    """
    run = predictor.run
    column_formats = None
    row_offset = 0
    issue_counter = run.create_issue_counter()
    exclusions = RowExclusions()
    row_matcher = TrainingRowMatcher(run)
    chunks = []
    for table in tables:
        batch = predictor.parse_table(table, column_formats)
        column_formats = batch.column_formats
        issue_counter.add_chunk(batch.columns)
        issue_counter.add_unreadable(batch.unreadable_image_counts)
        output = predictor.predict(batch)
        batch = replace(batch, errors=output.errors)
        chunk = _build_scored_rows(run, table, batch, output.values, row_offset)
        is_scorable, exclusions = _find_scorable_rows(
            run, chunk, batch, exclusions.with_exclusions(table.excluded_row_counts)
        )
        hashed_columns = dict(batch.columns)
        for image_feature in run.preprocessor.image_features:
            del hashed_columns[image_feature.column]  # An image is hashed from its file.
        row_matcher.add_chunk(table, hashed_columns, is_scorable)
        chunks.append(chunk if is_scorable.all() else chunk[is_scorable])
        row_offset += len(table)
    scored_count = sum(map(len, chunks))
    exclusions.log_warnings(scored_count, "the data")
    if not scored_count:
        raise UserError("No row has both a target and a prediction, so there is nothing to score.")
    if exclusions.failed_row_count > scored_count and not run.record.config["gates"]:
        problem = (
            f"Only {scored_count:,} of {row_offset:,} rows get a prediction, too few to score."
        )
        raise UserError(problem, "The notes above say why.")
    for note in issue_counter.format_messages():
        log.warning(note)
    is_chunked = len(chunks) > 1
    scored_rows = ScoredRows.concatenate(chunks) if is_chunked else chunks[0]
    if is_chunked and CellQuirk.LITERAL_LABELS not in run.record.data.group_quirks:
        scored_rows = replace(
            scored_rows, slice_values=merge_group_spellings(scored_rows.slice_values)
        )
    pairs = zip(run.targets.tasks, scored_rows.y_true_by_target, strict=True)
    y_true_by_target = [
        task.mask_unlabeled_column(y_true) if isinstance(task, MultilabelTask) else y_true
        for task, y_true in pairs
    ]
    scored_rows = replace(scored_rows, y_true_by_target=y_true_by_target)
    return replace(
        scored_rows,
        in_training_set=row_matcher.compute_mask(),
        input_issue_counts=get_input_counts(issue_counter),
        exclusions=exclusions,
    )


def _build_scored_rows(
    run: Run, table: Table, batch: InputBatch, output: np.ndarray, row_offset: int
) -> ScoredRows:
    _require_scoring_columns(run, table)
    tasks = run.targets.tasks
    no_labels = np.full(len(table), np.nan)
    y_true_by_target = [task.read_targets(table) if task.column else no_labels for task in tasks]
    data_record = run.record.data
    slices = parse_columns(
        table, dict.fromkeys(data_record.slice_columns, data_record.group_format)
    )
    sample_weights = None
    for name, column in parse_columns(table, run.record.data.weight_formats).items():
        missing_masks = (
            ~has_target(y_true) for y_true in y_true_by_target[: len(run.targets.columns)]
        )
        validate_weights(table, name, column, missing_masks)
        sample_weights = column.values
    return ScoredRows(
        output,
        y_true_by_target,
        row_offset + np.arange(len(table)),
        slice_values={name: get_group_names(column.values) for name, column in slices.items()},
        sample_weight=sample_weights,
        last_value=None
        if batch.window_indices is None
        else y_true_by_target[0][batch.window_indices[:, -1]],
        group_ids=_compute_group_ids(run, table),
    )


def _require_scoring_columns(run: Run, table: Table) -> None:
    """Raises `UserError` with a hint if the weight column or some of the targets are absent."""
    hints = dict.fromkeys(
        run.record.data.weight_formats, "It is data.weight; set it to 1 to weight all rows equally."
    )
    if any(map(table.find_column, run.targets.columns)):
        hints |= dict.fromkeys(run.targets.columns, "Add it, with empty cells where it is unknown.")
    for name, hint in hints.items():
        if not table.find_column(name):
            raise UserError(f"{table.display_name} has no column '{name}'.", hint)


def _find_scorable_rows(
    run: Run, chunk: ScoredRows, batch: InputBatch, exclusions: RowExclusions
) -> tuple[np.ndarray, RowExclusions]:
    """Returns a mask of the rows that can be scored, and `exclusions` with the others added."""
    is_scorable = has_any_target(run.targets.tasks, chunk.y_true_by_target)
    exclusions = exclusions.with_exclusions({MISSING_TARGET: (~is_scorable).sum()})
    if chunk.sample_weight is not None:
        exclusions = exclusions.with_exclusions(
            {ZERO_WEIGHT: (is_scorable & (chunk.sample_weight == 0)).sum()}
        )
        is_scorable &= chunk.sample_weight > 0
    if exposure := find_exposure_column(run.preprocessor.features):
        has_zero_exposure = batch.columns[exposure].values == 0
        exclusions = exclusions.with_exclusions(
            {ZERO_EXPOSURE: (is_scorable & has_zero_exposure).sum()}
        )
        is_scorable &= ~has_zero_exposure
    failures = Counter(reason for row, reason in batch.errors.items() if is_scorable[row])
    is_scorable[list(batch.errors)] = False
    return is_scorable, exclusions.with_failures(failures)


def _compute_group_ids(run: Run, table: Table) -> np.ndarray | None:
    names = tuple(ensure_list(run.record.config["data"].get("group") or []))
    if not names or run.preprocessor.window or not all(map(table.find_column, names)):
        return None
    key_format = KeyFormat(names) if len(names) > 1 else None
    group_format = replace(run.record.data.group_format, key_format=key_format)
    return hash_cells(parse_columns(table, {names[0]: group_format})[names[0]])
