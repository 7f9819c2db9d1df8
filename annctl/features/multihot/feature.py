"""Multi-valued cells, such as `wifi|pool`, as one binary input for each value."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from annctl.data.categorical_array import (
    CategoricalArray,
    build_category_index,
    extend_categories,
    normalize_category,
    sort_categories,
)
from annctl.data.list_cells import ListFormat, format_list_literal
from annctl.data.list_inference import (
    SEPARATORS,
    count_vocabulary,
    find_other_separator,
    infer_list_format,
)
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.errors import UserError, format_quoted_list, quote_value, suggest_closest_option
from annctl.features.base import FitContext, ModelInputSpec
from annctl.features.capabilities import VocabularyFeature
from annctl.features.imputation import ImputationMarker, mark_value
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary

DEFAULT_MAX_TOKENS = 1000
# A larger vocabulary excludes the values of a single row, whose inputs could only memorize it.
_MAX_SIZE_WITH_SINGLETONS = 48
_MAX_SUMMARIZED_VALUES = 30
_MIN_ROWS_FOR_DRIFT = 5  # A rarer value's frequency is too noisy to compare.


@dataclass(frozen=True)
class MultiHotFeature(VocabularyFeature):
    """A column whose cells each list any number of values, in any order."""

    vocabulary: list[str]
    row_counts: list[int]  # training rows that list each value of the vocabulary
    separators: list[str]  # This and the next two are the fields of ListFormat.
    bracketed: bool
    compound_values: list[str]
    imputation_value: str  # the most frequent set of values, as a cell
    has_unknown_input: bool  # whether a last input is 1 for any out-of-vocabulary value
    is_complete: bool = True  # whether the vocabulary has every value of the training rows
    expected_unknown_count: int = 0  # training rows that would have an unknown value if held out

    value_type: ClassVar[ValueType] = "multihot"
    preprocessing_types: ClassVar[tuple[str, ...]] = ("multihot",)
    mixable_types: ClassVar[tuple[Any, ...]] = (str,)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Infers the cells' format, and keeps the `max_tokens` most frequent values."""
        cells, column_config = context.column.values, context.column_config
        list_format = infer_list_format(cells, column_config.separator)
        if not column_config.separator:
            list_format = _add_other_separators(list_format, cells)
        counts = count_vocabulary(cells, list_format)
        vocabulary, min_count = _choose_vocabulary(counts, column_config.max_tokens)
        if not vocabulary:
            problem = "'multihot' expects values that recur, and the training rows have none."
            raise UserError(problem, "Set this column's separator, or list it as 'drop'.")
        feature = cls(
            column=context.column_name,
            type=column_config.type,
            vocabulary=vocabulary,
            row_counts=[counts[value] for value in vocabulary],
            separators=list(list_format.separators),
            bracketed=list_format.bracketed,
            compound_values=list(list_format.compound_values),
            imputation_value="",
            # An autoencoder must be able to fail at reconstructing an unknown value.
            has_unknown_input=context.requirements.reconstructs_input,
            is_complete=len(vocabulary) == len(counts),
        )
        stable_values = [value for value in vocabulary if counts[value] > min_count]
        return replace(
            feature,
            imputation_value=feature._find_mode(cells),
            expected_unknown_count=int(feature._has_other_values(cells, stable_values).sum()),
        )

    def extend_vocabulary(self, context: FitContext) -> Self:
        """Appends the new values, and counts each value's rows again."""
        cells = context.column.values
        counts = count_vocabulary(cells, self.list_format)
        frequent, min_count = _choose_vocabulary(counts, context.column_config.max_tokens)
        feature = replace(self, vocabulary=extend_categories(self.vocabulary, frequent))
        stable_values = [value for value in frequent if counts[value] > min_count]
        return replace(
            feature,
            row_counts=feature._encode(cells).sum(axis=0).astype(int).tolist(),
            is_complete=self.is_complete and len(frequent) == len(counts),
            expected_unknown_count=int(feature._has_other_values(cells, stable_values).sum()),
        )

    @cached_property
    def list_format(self) -> ListFormat:
        """How its cells are split."""
        return ListFormat(self.separators, self.bracketed, self.compound_values)

    @cached_property
    def index_by_key(self) -> dict[str, int]:
        """Each value's input by its key; -1 for a marker such as `none`, which is no value."""
        return _make_index(self.vocabulary)

    @property
    def width(self) -> int:
        """One input for each value, and any for unknown values."""
        return len(self.vocabulary) + self.has_unknown_input

    @property
    def default_value(self) -> str:
        """The most frequent set of values."""
        return self.imputation_value

    @property
    def imputation_marker(self) -> ImputationMarker | None:
        """The first input of the most frequent set, which is imputed for an omitted column."""
        if not self.marks_imputation:
            return None
        first_input = float(self._encode(_make_cells([self.imputation_value]))[0, 0])
        return ImputationMarker(mark_value(first_input), first_input)

    def get_input_specs(self) -> list[ModelInputSpec]:
        """A binary input for each value."""
        names = [*self.vocabulary, "(unknown)"][: self.width]
        return [
            ModelInputSpec(f"{self.column}={name}", "flag", index)
            for index, name in enumerate(names)
        ]

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """1 for each value that a cell lists, and 0 for the others."""
        unknown_index = len(self.vocabulary) if self.has_unknown_input else None
        encoded = ops.encode_lists(
            values, self.list_format, self._index_with_escapes, self.width, unknown_index
        )
        return ops.cast(encoded, "float32")

    def sample_values(
        self, summary: ColumnSummary, quantile_levels: np.ndarray
    ) -> CategoricalArray:
        """Cells that list each value independently, with its training frequency."""
        frequencies = np.array(self.row_counts) / sum(summary.counts)
        # Seeded by the levels, so that two such columns are sampled independently.
        generator = np.random.default_rng((quantile_levels * 2**32).astype(np.int64))
        is_listed = generator.random((len(quantile_levels), len(frequencies))) < frequencies
        return _make_cells([self._format_cell(compress(self.vocabulary, row)) for row in is_listed])

    def get_dependence_grid(self) -> CategoricalArray:
        """The empty list, and each frequent value alone."""
        lists = [[], *([value] for value in self._frequent_values)]
        return _make_cells(list(map(self._format_cell, lists)))

    def compute_statistic(self, column: ParsedColumn) -> np.ndarray:
        """The number of known values in each cell."""
        return np.where(column.is_missing(), np.nan, self._encode(column.values).sum(axis=1))

    def get_drift_sets(self, summary: ColumnSummary) -> tuple[list[str], np.ndarray]:
        """Ranges of the number of values in a cell, and the missing cells."""
        names, bins = super().get_drift_sets(summary)
        return [*(f"{name} values" for name in names[:-1]), names[-1]], bins

    def count_overlapping_sets(self, column: ParsedColumn | None) -> dict[str, int]:
        """The rows that list each frequent value."""
        counts = self.row_counts if column is None else self._encode(column.values).sum(axis=0)
        by_value = dict(zip(self.vocabulary, map(int, counts), strict=True))
        return {
            quote_value(value): by_value[value]
            for value, row_count in self._frequent_values.items()
            if row_count >= _MIN_ROWS_FOR_DRIFT
        }

    def find_issues(self, column: ParsedColumn, summary: ColumnSummary) -> dict[str, np.ndarray]:
        """Missing cells, and cells with an out-of-vocabulary value."""
        has_unknown = self._has_other_values(column.values, self.vocabulary)
        return super().find_issues(column, summary) | {"unknown": has_unknown}

    def format_issue_example(
        self, issue_kind: str, column: ParsedColumn, summary: ColumnSummary
    ) -> str:
        """A few of the out-of-vocabulary values."""
        return (
            format_quoted_list(self._find_unknown_values(column.values), 3)
            if issue_kind == "unknown"
            else ""
        )

    def find_probable_typo(
        self, column: ParsedColumn, summary: ColumnSummary
    ) -> tuple[int, str, str] | None:
        """An out-of-vocabulary value, unless the vocabulary excludes some training values."""
        has_unknown = self._has_other_values(column.values, self.vocabulary)
        if not self.is_complete or not has_unknown.any():
            return None
        row_index = int(has_unknown.argmax())
        value = self._find_unknown_values(column.values[row_index : row_index + 1])[0]
        problem = f"{quote_value(value)} is not a known value of {quote_value(self.column)}."
        return row_index, problem, suggest_closest_option(value, self.vocabulary)

    def estimate_unknown_count(self, summary: ColumnSummary) -> int:
        """The rows with a value that the other rows would not have put in the vocabulary."""
        return self.expected_unknown_count

    def format_summary(self, summary: ColumnSummary) -> str:
        """The vocabulary's size, and its first values."""
        excluded = "" if self.is_complete else " most frequent"
        return (
            f"any of {len(self.vocabulary):,}{excluded}: {format_quoted_list(self.vocabulary, 3)}"
        )

    def format_help(self, summary: ColumnSummary) -> str:
        """The separator and the vocabulary."""
        return (
            f"any of {format_quoted_list(self.vocabulary, 8)}, separated by {self.separators[0]!r}"
        )

    def get_json_schema(self) -> dict[str, Any]:
        """An array of values, or a string that lists them."""
        known = ", ".join(self.vocabulary[:50])
        return super().get_json_schema() | {
            "type": ["array", "string", "null"],
            "items": {"type": ["string", "number"]},
            "description": f"A string separates values with {self.separators[0]!r}. Known: {known}",
        }

    def get_export_spec(self) -> dict[str, Any]:
        """How to split a cell, and each value's input."""
        return {
            "rule": "split at any of `separators`, except inside one of `compound_values`; "
            "for each trimmed, lower-case value, set `positions[id]` to 1, where the id is its "
            "entry in `ids`, else `unknown`; skip an id of -1; all other positions are 0",
            "separators": self.separators,
            "compound_values": self.compound_values,
            "ids": self.index_by_key,
            "unknown": len(self.vocabulary) if self.has_unknown_input else -1,
        }

    def to_signature_values(self, column: ParsedColumn) -> list[Any]:
        """Each row's values as a JSON array."""
        names = [*column.values.names, ""]
        return [
            format_list_literal(self.list_format.split(names[code])) for code in column.values.codes
        ]

    def get_edge_case_values(self) -> list[Any]:
        """An empty cell, an unknown value, untidy duplicates, and the whole vocabulary."""
        first, separator = self.vocabulary[0], self.separators[0]
        untidy = separator.join([f" {first.swapcase()} ", "", first, "never seen"])
        return ["", "never seen", untidy, json.dumps(self.vocabulary)]

    @cached_property
    def _frequent_values(self) -> dict[str, int]:
        counts = Counter(dict(zip(self.vocabulary, self.row_counts, strict=True)))
        return dict(counts.most_common(_MAX_SUMMARIZED_VALUES))

    @cached_property
    def _index_with_escapes(self) -> dict[str, int]:
        """Adds the values as JSON and Python escape them, which TensorFlow cannot decode."""
        escaped: dict[str, int] = {}
        for index, value in enumerate(self.vocabulary):
            for text in {value, value.lower(), value.upper(), value.title()}:
                literals = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
                if normalize_category(text) == normalize_category(value):
                    escaped |= {normalize_category(literal[1:-1]): index for literal in literals}
        return escaped | self.index_by_key

    def _encode(self, cells: CategoricalArray) -> np.ndarray:
        return self.list_format.encode(cells, self.index_by_key, len(self.vocabulary))

    def _has_other_values(self, cells: CategoricalArray, values: list[str]) -> np.ndarray:
        ignored = dict.fromkeys(_make_index(values), -1)
        return self.list_format.encode(cells, ignored, width=1, unknown_index=0)[:, 0]

    def _find_unknown_values(self, cells: CategoricalArray) -> list[str]:
        values = self.list_format.count_values(cells)
        return [value for value in values if normalize_category(value) not in self.index_by_key]

    def _find_mode(self, cells: CategoricalArray) -> str:
        packed = np.packbits(self._encode(cells), axis=1)
        counts = Counter(map(bytes, packed))
        mode = max(counts, key=lambda bits: (counts[bits], bits))
        is_listed = np.unpackbits(np.frombuffer(mode, np.uint8))
        return self._format_cell(compress(self.vocabulary, is_listed))

    def _format_cell(self, listed: Iterable[str]) -> str:
        values = list(listed)
        joined = self.separators[0].join(values)
        is_unambiguous = values and self.list_format.split(joined) == values
        return joined if is_unambiguous else format_list_literal(values)


def _choose_vocabulary(counts: dict[str, int], max_size: int | None) -> tuple[list[str], int]:
    """Returns the most frequent values in natural order, and the row count that each needed."""
    min_count = 2 if len(counts) > _MAX_SIZE_WITH_SINGLETONS else 1
    frequent = [value for value in counts if counts[value] >= min_count]
    frequent.sort(key=lambda value: (-counts[value], value))
    return sort_categories(frequent[: max_size or DEFAULT_MAX_TOKENS]), min_count


def _make_index(values: list[str]) -> dict[str, int]:
    return dict.fromkeys(MISSING_VALUE_MARKERS, -1) | build_category_index(values)


def _make_cells(names: list[str]) -> CategoricalArray:
    return CategoricalArray(np.arange(len(names)), list(map(normalize_category, names)), names)


def _add_other_separators(list_format: ListFormat, cells: CategoricalArray) -> ListFormat:
    """Also accepts each common separator that is part of no value, as in a file of another tool."""
    values = list_format.count_values(cells)
    keys = set(map(normalize_category, values))
    value_text = "".join(value for value in values if not find_other_separator(value, keys))
    others = [separator for separator in SEPARATORS if separator not in value_text]
    return replace(list_format, separators=list(dict.fromkeys([*list_format.separators, *others])))
