"""Detects total and subtotal rows from their values rather than from their labels.

A data row can equal the sum of a few others by chance. Candidate sums are therefore collected from
the top of the table down, and the sequence is accepted only if chance cannot explain it as a whole.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from annctl.data.arrow_types import is_numeric_type
from annctl.data.layout.header import is_mostly_numeric
from annctl.data.parsing.numbers import parse_numbers
from annctl.data.table import Table

TOTAL_LABEL_PATTERN = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
_MEAN_LABEL = re.compile(
    r"(average|avg|mean|all|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde"
    r"|среднее|平均)[:.]?",
    re.IGNORECASE,
)
_MAX_COLUMN_COUNT = 48  # The leading columns are enough to identify a total row.
_SAMPLE_ROW_COUNT = 2000  # This many rows at each end decide whether a long table is searched.
_MIN_EVIDENCE_BITS = 8  # A value with this many significant bits rarely equals a sum by chance.
_MAX_TRAILING_ROW_COUNT = 3  # A mean or a count may follow the last total.


@dataclass(frozen=True)
class _TotalCandidate:
    """A row that equals a sum of preceding rows.

    Attributes:
        row_index: Index of the row.
        summed_row_count: Number of data rows since the previous total; 0 for a total of subtotals.
        column_mask: Boolean mask of the numeric columns in which the row equals the sum.
        is_marked: Whether a missing value or a label distinguishes the row from the data.
    """

    row_index: int
    summed_row_count: int
    column_mask: np.ndarray
    is_marked: bool


def find_total_rows(
    table: Table, end: int, previous_chunks: Iterable[Table] | None = None
) -> list[int]:
    """Returns the indices of the total, subtotal and mean rows.

    Args:
        table: The last or only chunk of a file.
        end: Only rows before this index are searched.
        previous_chunks: The file's previous chunks, if any. Consumed only when a total is likely.
    """
    if previous_chunks is not None or end > _SAMPLE_ROW_COUNT:
        may_end_with_total = _TotalsDetector(
            table, max(0, end - _SAMPLE_ROW_COUNT), end
        ).has_large_trailing_value()
        if not (may_end_with_total or (previous_chunks is None and has_leading_subtotals(table))):
            return []
    detector = _TotalsDetector(table, 0, end)
    total_rows = detector.find_totals(previous_chunks or ())
    return total_rows + detector.find_labeled_summaries(total_rows)


def has_leading_subtotals(table: Table) -> bool:
    """Returns whether the leading rows of a long table contain subtotals."""
    detector = _TotalsDetector(table, 0, min(_SAMPLE_ROW_COUNT, len(table)))
    return bool(detector.find_totals(includes_last_row=False))


def is_numeric_column(cells: pa.ChunkedArray) -> bool:
    """Returns whether a column has a numeric type, or its leading cells are mostly numeric."""
    if pa.types.is_string(cells.type):
        return is_mostly_numeric(cells[:100].drop_null().to_pylist())
    return is_numeric_type(cells.type)


class _TotalsDetector:
    """Searches rows `start` to `stop` of a table for totals.

    Attributes:
        numeric_names: Names of the numeric columns.
        label_columns: Cells of the other columns.
        values: Array of shape (rows, numeric columns), with 0 for a missing value.
        is_missing: Boolean mask with the shape of `values`.
    """

    def __init__(self, table: Table, start: int, stop: int) -> None:
        self.numeric_names: list[str] = []
        self.label_columns: list[pa.ChunkedArray] = []
        numeric_columns = []
        for name, column in islice(table.columns.items(), _MAX_COLUMN_COUNT):
            cells = column[start:stop]
            if is_numeric_column(cells):
                self.numeric_names.append(name)
                numeric_columns.append(_parse_values(cells, table))
            else:
                self.label_columns.append(cells)
        values = np.column_stack(numeric_columns) if numeric_columns else np.empty((0, 0))
        self.is_missing = ~np.isfinite(values)
        self.values = np.where(self.is_missing, 0, values)

    @cached_property
    def labels(self) -> list[np.ndarray]:
        """The label columns as stripped strings."""
        series = (cells.to_pandas().astype(str).fillna("") for cells in self.label_columns)
        return [text.str.strip().to_numpy(object) for text in series]

    @cached_property
    def label_repeat_counts(self) -> list[Counter[str]]:
        """Per label column, how often each label repeats in adjacent rows, as it does in data."""
        # The last subtotal may have the same label as the total below it.
        bodies = (labels[:-1] for labels in self.labels)
        return [Counter(body[1:][body[1:] == body[:-1]]) for body in bodies]

    @cached_property
    def resolutions(self) -> np.ndarray:
        """The resolution of each numeric column, as a power of ten."""
        return np.array([_infer_resolution(column[:200]) for column in self.values.T])

    def has_large_trailing_value(self) -> bool:
        """Returns whether a trailing row has a value over twice as large as all before it."""
        magnitudes = np.abs(self.values)
        body_max = magnitudes[: -_MAX_TRAILING_ROW_COUNT - 1].max(axis=0, initial=0)
        return bool((magnitudes[-_MAX_TRAILING_ROW_COUNT - 1 :] > 2 * body_max).any())

    def find_totals(
        self, previous_chunks: Iterable[Table] = (), includes_last_row: bool = True
    ) -> list[int]:
        """Returns the indices of the rows that equal sums which chance does not explain.

        Args:
            previous_chunks: Chunks whose rows count toward the first sum.
            includes_last_row: Whether the searched rows reach the end of the table.
        """
        if not self.values.size:
            return []
        prior_sums, prior_row_count = np.zeros(len(self.numeric_names)), 0
        for table in previous_chunks:
            columns = [
                table.columns.get(name, pa.nulls(0, pa.int8())) for name in self.numeric_names
            ]
            prior_sums += [np.nansum(_parse_values(cells, table)) for cells in columns]
            prior_row_count += len(table)
        # Marked rows are tried first, so that a coincidental sum cannot split a true group.
        for only_marked in (True, False):
            candidates = list(self._find_candidates(prior_sums, prior_row_count, only_marked))
            if candidates and (
                total_rows := self._select_significant(candidates, includes_last_row)
            ):
                return total_rows
        return []

    def find_labeled_summaries(self, total_rows: list[int]) -> list[int]:
        """Returns the trailing rows labeled as a mean or a total whose values fit that label.

        Args:
            total_rows: Indices of the totals that are already detected.
        """
        if not self.values.size or not self.label_columns:
            return []
        row_count = len(self.values)
        trailing_rows = range(max(0, row_count - 1 - _MAX_TRAILING_ROW_COUNT), row_count)
        label_by_row = {row: self.labels[0][row] for row in trailing_rows if row not in total_rows}
        mean_rows = [row for row, label in label_by_row.items() if _MEAN_LABEL.fullmatch(label)]
        sum_rows = [
            row for row, label in label_by_row.items() if TOTAL_LABEL_PATTERN.fullmatch(label)
        ]
        labeled_rows = mean_rows + sum_rows
        non_data_rows = [*total_rows, *labeled_rows]
        data = np.delete(self.values, non_data_rows, axis=0)
        if len(data) < 10 or any(
            label_by_row[row] in np.delete(self.labels[0], non_data_rows) for row in labeled_rows
        ):
            return []
        value_counts = (~np.delete(self.is_missing, non_data_rows, axis=0)).sum(0)
        mean = data.sum(axis=0) / np.maximum(1, value_counts)
        summary_rows = []
        for row in labeled_rows:
            values = self.values[row]
            if row in mean_rows:
                matches = np.abs(values - mean) <= np.minimum(self.resolutions, 0.02 * np.abs(mean))
            else:  # A stale total: rows were deleted or hidden after it was computed.
                matches = np.abs(values) > np.abs(data).sum(axis=0)
            if 2 * matches[values != 0].sum() > np.count_nonzero(values):
                summary_rows.append(row)
        return summary_rows

    def _find_candidates(
        self, prior_sums: np.ndarray, prior_row_count: int, only_marked: bool
    ) -> Iterator[_TotalCandidate]:
        """Yields each row that sums the data since the previous total or higher-level total."""
        start, previous = 0, None
        data_sums = prior_sums.copy()  # Over the data rows before `start`.
        # `data_sums` at the top of the file and at each total of subtotals.
        section_offsets = [np.zeros_like(prior_sums)]
        while start < len(self.values):
            total = (
                self._match_grand_total(previous, data_sums, section_offsets) if previous else None
            )
            if total:
                section_offsets.append(data_sums.copy())
            else:
                matches = self._find_sum_rows(start, data_sums, previous, prior_row_count)
                total = next((row for row in matches if self._is_plausible(row, only_marked)), None)
            if total is None:
                return
            data_sums += self.values[start : total.row_index].sum(axis=0)
            start, previous = total.row_index + 1, total
            yield total

    def _match_grand_total(
        self, previous: _TotalCandidate, data_sums: np.ndarray, section_offsets: list[np.ndarray]
    ) -> _TotalCandidate | None:
        """Returns the row after `previous` if it is a total of subtotals, else None."""
        row = previous.row_index + 1
        # A sum over the entire column includes the subtotals, which doubles it.
        sums = np.array([2 * data_sums, *(data_sums - offset for offset in section_offsets)])
        matches = self._match_sums(self.values[row], sums, row)
        column_mask = matches[matches.sum(axis=1).argmax()]
        if 2 * column_mask.sum() <= previous.column_mask.sum():
            return None
        return _TotalCandidate(row, 0, column_mask, is_marked=False)

    def _find_sum_rows(
        self,
        start: int,
        data_sums: np.ndarray,
        previous: _TotalCandidate | None,
        prior_row_count: int,
    ) -> Iterator[_TotalCandidate]:
        """Yields the rows that equal, in any column, the sum since `start` or since the top."""
        searched_count, window_size = 0, 64
        while start + searched_count < len(self.values):
            window = self.values[start : start + window_size]
            running_sums = np.cumsum(window, axis=0) - window
            term_counts = prior_row_count + np.arange(len(window))[:, None]
            matches = self._match_sums(window, running_sums, term_counts)
            if data_sums.any():
                matches |= self._match_sums(window, running_sums + data_sums, term_counts + start)
            offsets = searched_count + np.flatnonzero(matches[searched_count:].any(axis=1))
            for offset in offsets.tolist():
                row = start + offset
                is_marked = offset > 0 and self._is_marked(row, start, previous)
                yield _TotalCandidate(row, prior_row_count + offset, matches[offset], is_marked)
            searched_count, window_size = window_size, 4 * window_size

    def _match_sums(
        self, values: np.ndarray, sums: np.ndarray, term_counts: np.ndarray | int
    ) -> np.ndarray:
        """Returns where nonzero `values` equal `sums`, within the rounding error of the terms."""
        tolerance = np.minimum(self.resolutions * (1 + np.sqrt(term_counts)), 1e-3 * np.abs(values))
        return (values != 0) & (np.abs(values - sums) <= tolerance + 1e-9 * np.abs(values))

    def _is_marked(self, row: int, start: int, previous: _TotalCandidate | None) -> bool:
        """Returns whether `row` is missing a value that its group has, or has a total's label."""
        if (self.is_missing[row] & ~self.is_missing[start:row].any(axis=0)).any():
            return True
        for labels, repeat_counts in zip(self.labels, self.label_repeat_counts, strict=True):
            label, label_above = labels[row], labels[row - 1]
            if label in labels[start:row] or (label and label in repeat_counts):
                continue
            matches_previous_total = previous is not None and label == labels[previous.row_index]
            extends_label_above = (
                len(label_above) > 1 and len(label) > len(label_above) + 1 and label_above in label
            )
            is_grouped_column = 2 * repeat_counts.total() > len(labels)
            if (
                not label
                or matches_previous_total
                or extends_label_above
                or is_grouped_column
                or TOTAL_LABEL_PATTERN.fullmatch(label)
            ):
                return True
        return False

    def _is_plausible(self, total: _TotalCandidate, only_marked: bool) -> bool:
        """Returns whether enough of the row's values are sums, over enough rows."""
        sum_fraction = total.column_mask.sum() / np.count_nonzero(self.values[total.row_index])
        if total.is_marked or only_marked:
            return total.is_marked and sum_fraction >= 0.25
        has_several_sums = total.column_mask.sum() > 1
        return (
            sum_fraction >= 0.5
            and total.summed_row_count >= 3
            and (has_several_sums or bool(self.label_columns))
        )

    def _select_significant(
        self, candidates: list[_TotalCandidate], includes_last_row: bool
    ) -> list[int]:
        """Returns the totals' indices if significant sums cover most of the summed rows.

        A sum is significant if it is unlikely to arise by chance. Its evidence is the number of
        bits in its value at the column's resolution.
        """
        rows = [total.row_index for total in candidates]
        data = np.delete(self.values, rows, axis=0)
        # These four arrays have shape (candidates, numeric columns).
        sums = self.values[rows]
        exceeds_data = np.abs(sums) > np.abs(data).max(axis=0, initial=0)
        is_novel = np.column_stack([~np.isin(*pair) for pair in zip(sums.T, data.T, strict=True)])
        bits = np.log2(1 + np.abs(sums) / self.resolutions)
        is_distinct, has_data_label = self._compare_labels_with_data(rows)
        # Class labels that cycle through 0, 1, 2, 3 repeat the same sum, which adds no evidence.
        is_duplicate = pd.DataFrame(sums).duplicated().to_numpy()

        total_rows, significant_indices, evidence_bits = [], [], 0.0
        for index, total in enumerate(candidates):
            is_improbable = exceeds_data[index] | (bits[index] >= _MIN_EVIDENCE_BITS)
            is_evidence = total.column_mask & is_novel[index] & is_improbable
            if is_distinct[index] and total.is_marked and total.summed_row_count >= 5:
                is_evidence = total.column_mask
            large_sum_count = (total.column_mask & exceeds_data[index]).sum()
            is_outlier = large_sum_count > 1 and not 0 < total.summed_row_count < 5
            if not (is_distinct[index] or is_outlier):
                continue
            total_rows.append(total.row_index)
            if total.summed_row_count > 1 and is_evidence.any():
                significant_indices.append(index)
                if total.is_marked or not is_duplicate[index]:
                    evidence_bits += bits[index][is_evidence].max() + 2 * (is_evidence.sum() - 1)

        covered_count = sum(candidates[index].summed_row_count for index in significant_indices)
        if covered_count < 3 or 2 * covered_count < sum(
            total.summed_row_count for total in candidates
        ):
            return []
        ends_table = (
            includes_last_row and rows[-1] >= len(self.values) - 1 - _MAX_TRAILING_ROW_COUNT
        )
        if len(significant_indices) > 1:
            required_bits = _MIN_EVIDENCE_BITS * (1 if ends_table else 2)
            return total_rows if evidence_bits >= required_bits else []

        # A single sum must also cover many rows, or end the table and be formatted as a total.
        (index,) = significant_indices
        total, has_evidence = candidates[index], evidence_bits >= _MIN_EVIDENCE_BITS
        is_large = covered_count >= 10 and exceeds_data[index].any()
        if is_large and (total.is_marked or (ends_table and has_evidence)):
            return total_rows
        has_total_label = any(
            TOTAL_LABEL_PATTERN.fullmatch(labels[total.row_index]) for labels in self.labels
        )
        is_corroborated = total.is_marked or (covered_count >= 5 and total.column_mask.sum() > 1)
        resembles_total = has_total_label or (has_evidence and is_corroborated)
        return total_rows if ends_table and not has_data_label[index] and resembles_total else []

    def _compare_labels_with_data(self, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Compares `rows` with all other rows.

        Returns:
            Two boolean masks over `rows`: whether a label or a missing value distinguishes the
            row from the data, and whether the row has a label that also occurs in the data.
        """
        is_complete_column = ~np.delete(self.is_missing, rows, axis=0).any(axis=0)
        is_distinct = (self.is_missing[rows] & is_complete_column).any(axis=1)
        has_data_label = np.zeros(len(rows), bool)
        has_new_identifier = np.zeros(len(rows), bool)
        for labels in self.labels:
            data_labels = set(pd.unique(np.delete(labels, rows)))
            is_in_data = np.array([label in data_labels for label in labels[rows]])
            if len(data_labels) > 1:
                has_data_label |= is_in_data & (labels[rows] != "")
            if len(data_labels) < len(labels) - len(rows):
                is_distinct |= ~is_in_data
            else:  # The column is an identifier, so every data row has a new label too.
                is_distinct |= ~is_in_data & (labels[rows] == "")
                has_new_identifier |= ~is_in_data
        return is_distinct | (has_new_identifier & ~has_data_label), has_data_label


def _parse_values(cells: pa.ChunkedArray, table: Table) -> np.ndarray:
    return parse_numbers(cells, (), table.options.decimal).values


def _infer_resolution(values: np.ndarray) -> float:
    """Returns the largest power of ten, from 1e-7 to 1e6, of which all `values` are multiples."""
    powers = 10.0 ** np.arange(6, -8, -1)
    quotients = values[:, None] / powers
    is_divisor = (np.abs(quotients - quotients.round()) <= 1e-12 * np.abs(quotients)).all(axis=0)
    return powers[is_divisor.argmax()] if is_divisor.any() else powers[-1]
