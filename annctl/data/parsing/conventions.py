"""Chooses a column's decimal separator or day/month order by a vote among its cells."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from annctl.data.table import ReadOptions

_MAX_AMBIGUOUS_CELLS_PER_VOTE = 20


@dataclass(frozen=True)
class FormatVotes:
    """The evidence in a column's distinct cells for each of two conventions.

    Attributes:
        counts: For each convention, the number of cells that only that convention can parse.
        ambiguous_count: The number of cells that both conventions parse, to different values.
    """

    counts: Counter[Any] = field(default_factory=Counter)
    ambiguous_count: int = 0


def sum_votes(column_votes: Iterable[FormatVotes]) -> Counter[Any]:
    """Returns the total vote count of each convention over several columns."""
    return sum((votes.counts for votes in column_votes), Counter())


def choose_convention(
    column_votes: FormatVotes,
    count_table_votes: Callable[[], Counter[Any]],
    options: ReadOptions,
    training_convention: Any,
    likely_convention: Any,
    fallback: Any,
) -> Any:
    """Returns a column's convention, or None if its ambiguous cells cannot be resolved.

    Args:
        column_votes: The votes of the column's cells.
        count_table_votes: Returns the votes of all columns in use. It is called only if needed.
        options: The table's read options.
        training_convention: The convention of the training data, or None. One vote confirms it.
        likely_convention: The convention that the context suggests, or None. One vote confirms it.
        fallback: The result if no cell votes.
    """
    if column_votes.counts and not column_votes.ambiguous_count:
        return column_votes.counts.most_common(1)[0][0]
    if len(column_votes.counts) > 1:  # Parsing then reports a cell of the minority convention.
        return column_votes.counts.most_common(1)[0][0]
    vote_counts = column_votes.counts or count_table_votes()
    if not vote_counts:
        return fallback
    if len(vote_counts) > 1:
        return None
    [convention] = vote_counts
    if convention in (training_convention, likely_convention):
        return convention
    if options.has_independent_rows:
        return None
    # A single deviating cell is more likely an entry error than evidence about the other cells.
    unambiguous_count = count_table_votes()[convention]
    min_vote_count = 1 if training_convention is None else 2
    has_enough_votes = unambiguous_count >= max(
        min_vote_count, column_votes.ambiguous_count / _MAX_AMBIGUOUS_CELLS_PER_VOTE
    )
    return convention if has_enough_votes else None
