"""Finds the rows of a table that a refitted run held out before it trained on them."""

from dataclasses import replace

import numpy as np

from annctl.data.content import parse_hashed_columns
from annctl.data.duplicates import make_hashes_unique
from annctl.data.hashing import hash_rows
from annctl.data.table import Table
from annctl.runs.run import ROW_HASHES_FILE, Run
from annctl.runs.scored_rows import ScoredRows


def match_held_out_rows(run: Run, table: Table, rows: ScoredRows) -> ScoredRows | None:
    """Returns those of `rows` that `run` held out, with the outputs that it stored for them.

    Args:
        run: A tabular run.
        table: The source of `rows`.
        rows: The predictions of the run's stored model.

    Returns:
        None if the stored outputs are the stored model's own, or `table` lacks a hashed column.
    """
    record = run.record
    if not (record.refit and record.refit.held_out_targets):
        return None
    data, held_out = record.tabular_data, ScoredRows.from_run(run)
    if not all(map(table.find_column, data.content_formats)):
        return None
    hashes = hash_rows(parse_hashed_columns(table, data.content_formats, {}))
    if data.has_coincidental_duplicates:
        hashes = make_hashes_unique(hashes)
    hashes, arrays = hashes[rows.row_indices], run.load_arrays(ROW_HASHES_FILE)
    split_name = record.evaluation_split
    stored_hashes = arrays.get(f"{split_name}_file", arrays[split_name])
    if len(stored_hashes) != len(held_out):  # Every evaluated row was also a training row.
        return None
    indices = np.flatnonzero(np.isin(hashes, stored_hashes))
    order = np.argsort(stored_hashes)
    matches = held_out[order[np.searchsorted(stored_hashes, hashes[indices], sorter=order)]]
    return replace(
        rows[indices],
        output=matches.output,
        in_training_set=matches.in_training_set,
        held_out_targets=held_out.held_out_targets,
    )
