"""Finds and counts input issues: missing, unknown, out-of-range and truncated values."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.errors import quote_value
from annctl.features.base import Feature
from annctl.features.preprocessor import Preprocessor
from annctl.features.summary import ColumnSummary

_MESSAGES_BY_KIND = {
    "missing": "is missing",
    "unknown": "has an unknown category",
    "out_of_range": "is far outside its training range",
    "cut": "is cut",
}


@dataclass(frozen=True)
class InputIssue:
    """One kind of issue in some rows of one column."""

    kind: str
    feature: Feature
    column: ParsedColumn
    summary: ColumnSummary
    row_mask: np.ndarray

    @property
    def is_reportable(self) -> bool:
        """False for missing values in a column that also had them in training."""
        return self.kind != "missing" or not self.summary.counts[-1]

    def format_example(self, selection: Any) -> str:
        """Returns the detail that a message gives about the selected rows."""
        return self.feature.format_issue_example(self.kind, self.column[selection], self.summary)


def format_issue(kind: str, column_name: str, example: str, frequency: str = "") -> str:
    """Returns a sentence on one issue. `frequency` is a phrase such as " in 3 of 10 rows"."""
    sentence = f"{quote_value(column_name)} {_MESSAGES_BY_KIND[kind]}{frequency}"
    if example:
        sentence += f": {example}"
    return sentence if sentence.endswith("...") else f"{sentence}."


def find_input_issues(
    columns: Mapping[str, ParsedColumn],
    preprocessor: Preprocessor,
    summaries: Mapping[str, ColumnSummary],
) -> Iterator[InputIssue]:
    """Yields each issue that affects at least one row of `columns`."""
    for feature in preprocessor.features:
        column, summary = columns[feature.column], summaries[feature.column]
        low, high = summary.outlier_bounds
        if low <= column.lower_bound and column.upper_bound <= high:
            continue  # The parser's bounds show that no value is missing or out of range.
        for kind, row_mask in feature.find_issues(column, summary).items():
            if row_mask.any():
                yield InputIssue(kind, feature, column, summary, row_mask)


@dataclass
class InputIssueCounter:
    """Accumulates input issues over the chunks of a table."""

    preprocessor: Preprocessor
    summaries: Mapping[str, ColumnSummary]
    row_count: int = 0
    counts: dict[str, Counter[str]] = field(
        default_factory=lambda: {kind: Counter() for kind in _MESSAGES_BY_KIND}
    )
    # By (kind, column), for reportable issues.
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    # By target and text, the number of rows with a note on their prediction.
    prediction_note_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add_chunk(self, columns: Mapping[str, ParsedColumn]) -> None:
        """Counts the issues in one chunk."""
        self.row_count += self.preprocessor.count_rows(columns)
        for issue in find_input_issues(columns, self.preprocessor, self.summaries):
            kind, name = issue.kind, issue.feature.column
            self.counts[kind][name] += int(issue.row_mask.sum())
            if issue.is_reportable and (kind, name) not in self.examples:
                self.examples[kind, name] = issue.format_example(issue.row_mask)

    def add_unreadable(self, unreadable_counts: Mapping[str, int]) -> None:
        """Counts each column's unreadable images as missing values."""
        self.counts["missing"] += Counter(unreadable_counts)

    def add_prediction_notes(self, notes: Iterable[tuple[str, str, np.ndarray]]) -> None:
        """Counts the rows of each (target, text, row mask)."""
        for target, text, row_mask in notes:
            self.prediction_note_counts += Counter({(target, text): int(row_mask.sum())})

    def count_clipped_rows(self) -> dict[str, int]:
        """By target, the number of predictions that are clipped at an unconfirmed limit."""
        counts: Counter[str] = Counter()
        for (target, _), row_count in self.prediction_note_counts.items():
            counts[target] += row_count
        return dict(counts)

    def to_dict(self) -> dict[str, dict[str, int]]:
        """Returns the row counts by kind and then by column."""
        return {kind: dict(by_column) for kind, by_column in self.counts.items()}

    def format_messages(self) -> list[str]:
        """Returns a sentence on each reportable issue and each prediction note."""
        messages = []
        for (kind, name), example in self.examples.items():
            frequency = f" in {self.counts[kind][name]:,} of {self.row_count:,} rows"
            messages.append(
                format_issue(kind, name, example, frequency if self.row_count > 1 else "")
            )
        for (_, text), row_count in self.prediction_note_counts.items():
            location = f"In {row_count:,} of {self.row_count:,} rows (see 'prediction_note'): "
            messages.append(location + text if self.row_count > 1 else text)
        return messages
