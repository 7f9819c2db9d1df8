"""Header detection for sheets and text files: title rows, two-row headers and unit rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.quirks import LayoutQuirk
from annctl.data.table import ReadOptions, make_placeholder_name, parse_header_names
from annctl.errors import UserError, format_quoted_list
from annctl.names import normalize_column_name
from annctl.reason_codes import Reason, ReasonCode

TextRow = Sequence[str]
TextRows = Sequence[TextRow]

# The reasons for which readers exclude rows.
EMPTY_ROW_REASON = Reason(ReasonCode.EMPTY_ROW)
REMARK_ROW_REASON = Reason(ReasonCode.REMARK_ROW)
TOTAL_ROW_REASON = Reason(ReasonCode.TOTAL_ROW)
UNIT_ROW_REASON = Reason(ReasonCode.UNIT_ROW)

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_NUMERIC_LIKE = re.compile(r"\W{0,3}\d[\d\WeET]*")  # A number, monetary value, date or time.
_BRACKETED = re.compile(r"\[.*\]|\(.*\)")


@dataclass(frozen=True)
class Header:
    """The column names of a file, and the position of its data.

    Attributes:
        names: Normalized column names.
        data_start_index: Index of the first data row among the file's rows.
        excluded_row_counts: Number of leading rows skipped in a headerless file, by reason.
        unit_rows: The rows of units below the header, by index among the file's rows.
    """

    names: list[str]
    data_start_index: int
    excluded_row_counts: Counter[Reason] = field(default_factory=Counter)
    unit_rows: dict[int, TextRow] = field(default_factory=dict)

    def get_unit_cells(self, line_numbers: Sequence[int]) -> dict[int, dict[str, str]]:
        """Returns `unit_rows` keyed by line number, then by column name.

        Args:
            line_numbers: The line on which each of the file's leading rows starts.
        """
        return {
            line_numbers[index]: dict(zip(self.names, row, strict=False))
            for index, row in self.unit_rows.items()
        }


def find_header(rows: TextRows, options: ReadOptions, source_name: str) -> Header:
    """Detects the header among a file's leading rows.

    Raises:
        UserError: If the file is empty, or has no header and `data.columns` does not match it.
    """
    if not any(map(_count_nonempty_cells, rows)):
        raise UserError(f"{source_name} is empty.")
    header_index, match_count = find_header_index(rows, options.columns or options.expected_columns)
    # A file read at inference time may have a header even if the training file had none.
    if options.columns and match_count <= len(rows[header_index]) / 2:
        return _build_configured_header(rows, header_index, options, source_name)

    names, data_start = list(rows[header_index]), header_index + 1
    is_single_row = LayoutQuirk.SINGLE_HEADER_ROW in options.layout_quirks
    upper_index = None if is_single_row else _find_two_row_header(rows, header_index, options)
    if upper_index is not None:
        names = _merge_header_rows(rows[upper_index], rows[upper_index + 1], options)
        data_start = upper_index + 2
    elif not options.columns and _is_data_row(
        names, _drop_empty_rows(rows[data_start:]), bool(match_count)
    ):
        values = format_quoted_list(map(str.strip, names), 4)
        raise UserError(
            f"{source_name} has no header: its first row contains values ({values}).",
            f"Name its {len(names)} columns with data.columns: [first, second, ...].",
        )

    if (
        data_start > 1
        and not is_single_row
        and _starts_with_index_names(rows[data_start:], names, options)
    ):
        names = [cell.strip() or name for name, cell in zip(names, rows[data_start], strict=True)]
        data_start += 1
    unit_rows: dict[int, TextRow] = {}
    while (
        not is_single_row and len(unit_rows) < 2 and _starts_with_units(rows[data_start:], options)
    ):
        unit_rows[data_start] = rows[data_start]
        data_start += 1
    return Header(parse_header_names(names, source_name), data_start, unit_rows=unit_rows)


def find_header_index(rows: TextRows, expected_names: Sequence[str]) -> tuple[int, int]:
    """Finds the most likely header row among a file's leading rows.

    It is the row that contains the most of `expected_names`. Without a match, it is the first row
    that has more than 60% of the median number of non-empty cells.

    Returns:
        The row's index, and the number of `expected_names` that it contains.
    """
    expected_keys = {
        normalize_column_name(name) for name in expected_names if not _NUMBER.fullmatch(name)
    }
    cell_counts = list(map(_count_nonempty_cells, rows))
    best_score = (0, 0, 0)
    for index, row in enumerate(rows[:50] if expected_keys else ()):
        if match_count := len(expected_keys.intersection(map(normalize_column_name, row))):
            best_score = max(best_score, (match_count, cell_counts[index], -index))
            if cell_counts[index] >= max(cell_counts) - 1:
                break
    best_match_count, _, negated_index = best_score
    if best_match_count:
        return -negated_index, best_match_count
    median_count = np.median([count for count in cell_counts if count] or [0])
    dense_rows = (index for index, count in enumerate(cell_counts) if count > 0.6 * median_count)
    return next(dense_rows, 0), 0


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Returns whether most non-missing cells are numbers, monetary values, dates or times."""
    values = [cell.strip() for cell in cells if cell.strip().lower() not in MISSING_VALUE_MARKERS]
    return sum(bool(_NUMERIC_LIKE.fullmatch(value)) for value in values) > len(values) / 2


def _count_nonempty_cells(row: TextRow) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _drop_empty_rows(rows: TextRows) -> TextRows:
    return [row for row in rows if any(row)]


def _get_column_cells(rows: TextRows, column_index: int) -> list[str]:
    return [row[column_index].strip() for row in rows if column_index < len(row)]


def _build_configured_header(
    rows: TextRows, default_start: int, options: ReadOptions, source_name: str
) -> Header:
    """Builds the header of a headerless file from `data.columns`.

    Leading rows with a single non-empty cell are skipped if one of them is a title (non-numeric
    text). Otherwise they are data rows with missing values.
    """
    min_cell_count = 2 if len(options.columns) > 2 else 1
    dense_rows = (
        index for index, row in enumerate(rows) if _count_nonempty_cells(row) >= min_cell_count
    )
    start = next(dense_rows, default_start)
    names = _resolve_configured_names(list(rows[start]), options, source_name)
    has_title = any(
        _count_nonempty_cells(row) and not is_mostly_numeric(row) for row in rows[:start]
    )
    skips_sparse_rows = has_title or LayoutQuirk.SKIP_SPARSE_LEADING_ROWS in options.layout_quirks
    while start and not skips_sparse_rows and len(rows[start - 1]) == len(rows[start]):
        start -= 1
    skipped_row_counts = Counter(
        REMARK_ROW_REASON if _count_nonempty_cells(row) else EMPTY_ROW_REASON
        for row in rows[:start]
    )
    return Header(names, start, skipped_row_counts)


def _resolve_configured_names(
    first_row: list[str], options: ReadOptions, source_name: str
) -> list[str]:
    """Returns `data.columns`, without the targets if an inference file omits them."""
    names = list(options.columns)
    while len(first_row) > len(names) and not first_row[-1].strip():
        first_row.pop()
    feature_names = [name for name in names if not options.is_target(name)]
    if options.is_inference and len(first_row) == len(feature_names):
        names = feature_names
    if len(first_row) != len(names):
        expected_count = len(options.columns)
        raise UserError(
            f"{source_name} has {len(first_row)} columns, but data.columns names {expected_count}.",
            "Name each column once, in the file's order.",
        )
    return parse_header_names(names, source_name)


def _is_data_row(candidate: list[str], body: TextRows, has_expected_names: bool) -> bool:
    """Returns whether the candidate header resembles `body`, the rows below it."""
    cells = [cell.strip() for cell in candidate]
    text_columns = [
        index for index, cell in enumerate(cells) if cell and not _NUMBER.fullmatch(cell)
    ]
    all_text_recurs = all(
        any(row[index : index + 1] == [candidate[index]] for row in body) for index in text_columns
    )
    numbers = [float(cell.replace(",", ".")) for cell in cells if _NUMBER.fullmatch(cell)]
    if not numbers or (has_expected_names and not all_text_recurs):
        return all_text_recurs and not has_expected_names
    is_increasing = len(numbers) > 2 and all(left < right for left, right in pairwise(numbers))
    if (is_increasing or numbers == [0, 1]) and not (text_columns and all_text_recurs):
        return False  # Years, wavelengths and indices can be column names.
    for index in text_columns:
        is_numeric = [bool(_NUMBER.fullmatch(cell)) for cell in _get_column_cells(body, index)]
        if (
            sum(is_numeric) > len(is_numeric) / 2
            and cells[index].lower() not in MISSING_VALUE_MARKERS
        ):
            return False
    return True


def _find_two_row_header(rows: TextRows, header_index: int, options: ReadOptions) -> int | None:
    """Returns the upper row's index if `header_index` is part of a two-row header, else None."""
    if header_index + 2 < len(rows) and _starts_with_column_groups(rows[header_index:], options):
        return header_index
    if (
        header_index
        and _count_nonempty_cells(rows[header_index - 1]) > 1
        and _starts_with_column_groups(rows[header_index - 1 :], options)
        and _requires_upper_row(rows[header_index - 1], rows[header_index], options)
    ):
        return header_index - 1
    return None


def _requires_upper_row(upper_row: TextRow, lower_row: TextRow, options: ReadOptions) -> bool:
    """Returns whether `lower_row` alone omits or repeats a name, or lacks an expected one."""
    cell_pairs = zip(upper_row, lower_row, strict=False)
    names = [lower.strip() for upper, lower in cell_pairs if (upper + lower).strip()]
    expected_keys = set(map(normalize_column_name, options.expected_columns))
    merged_keys = set(map(normalize_column_name, _merge_header_rows(upper_row, lower_row, options)))
    added_keys = (expected_keys & merged_keys) - set(map(normalize_column_name, lower_row))
    return "" in names or len(set(names)) < len(names) or bool(added_keys)


def _starts_with_column_groups(rows: TextRows, options: ReadOptions) -> bool:
    """Returns whether a cell of the first row spans several column names in the second."""
    upper, lower = ([cell.strip() for cell in row] for row in rows[:2])
    body = _drop_empty_rows(rows[2:])
    spanned_columns = [
        index
        for index in range(1, min(len(upper), len(lower)))
        if any(upper[:index])
        and upper[index] in ("", upper[index - 1])
        and lower[index]
        and lower[index - 1]
    ]
    if not spanned_columns or any(cell.endswith(":") for cell in upper):
        return False
    # Within a group, names may be years. Elsewhere a numeric cell identifies a data row.
    grouped_columns = {*spanned_columns, *(index - 1 for index in spanned_columns)}
    year_columns = {
        index for index in grouped_columns if re.fullmatch(r"(19|20)\d\d", lower[index])
    }
    # A column named only in the upper row is empty in the lower row, but rarely in the body.
    upper_only_columns = (
        index for index, cell in enumerate(lower[: len(upper)]) if upper[index] and not cell
    )
    has_upper_only_name = any(
        _count_nonempty_cells(_get_column_cells(body, index)) > 0.9 * len(body)
        for index in upper_only_columns
    )
    has_name_above_numbers = bool(year_columns) and has_upper_only_name
    for index, cell in enumerate(lower):
        if not cell or (index in year_columns and has_upper_only_name):
            continue
        column = _get_column_cells(body, index)
        if _NUMERIC_LIKE.fullmatch(cell) or cell in column:
            return False
        has_name_above_numbers |= not _is_missing(cell, options) and is_mostly_numeric(column)
    return has_name_above_numbers or (
        has_upper_only_name and _count_nonempty_cells(lower) > 1 and len(body) > 10
    )


def _merge_header_rows(upper_row: TextRow, lower_row: TextRow, options: ReadOptions) -> list[str]:
    """Returns each column's lower name, prefixed with its group's name if it is ambiguous.

    Where a column has several valid names, one that `options` expects takes precedence.
    """
    expected_keys = set(map(normalize_column_name, options.expected_columns))
    width = max(len(upper_row), len(lower_row))
    upper_names, lower_names = (
        [*map(str.strip, row), *[""] * (width - len(row))] for row in (upper_row, lower_row)
    )
    name_pairs = list(zip(upper_names, lower_names, strict=True))
    name_counts = Counter(normalize_column_name(lower or upper) for upper, lower in name_pairs)
    names, group = [], ""
    for index, (upper, lower) in enumerate(name_pairs):
        group = upper or (group if lower else "")
        qualified_name = f"{group} {lower}".strip()
        is_ambiguous = (
            name_counts[normalize_column_name(lower)] > 1
            or _NUMERIC_LIKE.fullmatch(lower)
            or _BRACKETED.fullmatch(lower)
        )
        candidates = [qualified_name] if is_ambiguous or not lower else [lower, qualified_name]
        ends_group = index + 1 == width or upper_names[index + 1] not in ("", upper)
        if upper and ends_group and upper_names.count(upper) == 1:
            candidates.append(upper)
        elif index + 1 < width and not upper:
            candidates.append(make_placeholder_name(index))
        matches = (name for name in candidates if normalize_column_name(name) in expected_keys)
        names.append(next(matches, candidates[0]))
        group = group if lower else ""
    return names


def _starts_with_index_names(rows: TextRows, names: list[str], options: ReadOptions) -> bool:
    """Returns whether the first row has text only in unnamed columns, like pandas' index names."""
    if not rows or make_placeholder_name(0) in options.expected_columns:
        return False
    row = rows[0]
    if len(row) != len(names) or not row[0].strip() or is_mostly_numeric(row):
        return False
    return all(
        name in ("", make_placeholder_name(index)) or not row[index].strip()
        for index, name in enumerate(names)
    )


def _starts_with_units(rows: TextRows, options: ReadOptions) -> bool:
    """Returns whether the first row has text above numeric columns, and no data-like cell."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    cells = [cell.strip() for cell in rows[0]]
    body = _drop_empty_rows(rows[1:])
    units, labels = [], []
    for index, cell in enumerate(cells):
        if _is_missing(cell, options):
            continue
        column = _get_column_cells(body, index)
        if cell in column or (_NUMERIC_LIKE.fullmatch(cell) and not _BRACKETED.fullmatch(cell)):
            return False
        if is_mostly_numeric(column):
            units.append(cell)
        else:
            labels.append(cell)
    # A single text cell in a numeric column, next to ordinary labels, is a data entry error.
    return len(units) > 1 or any(not labels or _BRACKETED.fullmatch(unit) for unit in units)


def _is_missing(cell: str, options: ReadOptions) -> bool:
    markers = (marker.strip().lower() for marker in options.missing)
    return cell.lower() in MISSING_VALUE_MARKERS or cell.lower() in markers
