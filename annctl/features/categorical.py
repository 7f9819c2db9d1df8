"""Categorical features, with one-hot, ordinal or embedding encoding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from annctl import limits
from annctl.data.categorical_array import (
    CategoricalArray,
    build_category_index,
    extend_categories,
    normalize_category,
    sort_categories,
)
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.errors import UserError, format_quoted_list, quote_value, suggest_closest_option
from annctl.features.base import FitContext, ModelInputSpec
from annctl.features.capabilities import EmbeddableFeature, LayerConfigs, VocabularyFeature
from annctl.features.imputation import ImputationMarker, mark_id
from annctl.features.ops import Array, ArrayOps
from annctl.features.summary import ColumnSummary

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements

_MAX_DEFAULT_ONE_HOT_WIDTH = 48
_UNSEEN_CATEGORY = "never seen"
NO_CATEGORY = -1
_MISSING_INDEX = -2


@dataclass(frozen=True)
class CategoricalFeature(VocabularyFeature, EmbeddableFeature):
    """A categorical column.

    Attributes:
        categories: The vocabulary, in the order of the ids.
        mode_index: Index of the most frequent category.
        missing_index: Index of the category that a missing value maps to, or `NO_CATEGORY`.
    """

    categories: list[str]
    mode_index: int
    missing_index: int

    value_type: ClassVar[ValueType] = "category"
    mixable_types: ClassVar[tuple[Any, ...]] = (str,)
    preprocessing_types: ClassVar[tuple[str, ...]] = ("onehot", "ordinal", "embedding")

    @classmethod
    def get_default_type(cls, column: ParsedColumn, requirements: InputRequirements) -> str:
        """Returns "embedding" for high cardinality under `TableEmbedding`, else "onehot"."""
        is_high_cardinality = (
            np.count_nonzero(column.values.count_rows()) > _MAX_DEFAULT_ONE_HOT_WIDTH
        )
        return "embedding" if is_high_cardinality and requirements.has_table_embedding else "onehot"

    @classmethod
    def needs_encoder(cls, column_type: str | None, requirements: InputRequirements) -> bool:
        """Returns whether the ids need an embedding that the network does not provide."""
        return column_type == "embedding" and not requirements.has_table_embedding

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Builds the vocabulary from the training rows."""
        column_config, labels = context.column_config, context.column.values
        counts = dict(zip(labels.names, labels.count_rows().tolist(), strict=True))
        # A singleton's embedding would memorize its row, so such rows train the unknown id.
        min_count = 2 if column_config.type == "embedding" else 1
        observed = sort_categories(name for name, count in counts.items() if count >= min_count)
        observed = observed or labels.names[:1] or [""]
        categories = column_config.order or observed
        if column_config.type == "onehot" and len(observed) > limits.MAX_ONE_HOT_WIDTH:
            limit = f"the limit is {limits.MAX_ONE_HOT_WIDTH:,}"
            raise UserError(
                f"{len(observed):,} categories are too many for one-hot inputs ({limit}).",
                "Drop the column, or use 'model: auto', which embeds it.",
            )
        index = build_category_index(categories)
        if unlisted := [name for name in observed if normalize_category(name) not in index]:
            raise UserError(
                f"the order lacks {format_quoted_list(unlisted)}.", "List every category."
            )
        mode_index = index[normalize_category(max(observed, key=lambda name: counts.get(name, 0)))]
        if column_config.type != "ordinal" and (labels.codes < 0).any():
            missing_index = (
                NO_CATEGORY  # Missing values occur in training, so they are a separate state.
            )
        else:  # pandas reads a category such as NA or None as a missing value.
            missing_index = next(
                (index[word] for word in MISSING_VALUE_MARKERS if word in index), mode_index
            )
        return cls(context.column_name, column_config.type, categories, mode_index, missing_index)

    def extend_vocabulary(self, context: FitContext) -> Self:
        """Appends the new categories."""
        observed = filter(None, self.fit(context).categories)  # An empty column gives "".
        return replace(self, categories=extend_categories(self.categories, observed))

    @cached_property
    def index_by_key(self) -> dict[str, int]:
        """The index of each category, by normalized key."""
        return build_category_index(self.categories)

    @property
    def default_value(self) -> str:
        """The mode."""
        return self.categories[self.mode_index]

    def sample_values(
        self, summary: ColumnSummary, quantile_levels: np.ndarray
    ) -> CategoricalArray:
        """Samples frequent categories by their counts, and rare ones uniformly."""
        frequent_keys = set(map(normalize_category, summary.categories))
        rare_names = [
            name for name in self.categories if normalize_category(name) not in frequent_keys
        ]
        names = [*summary.categories, *(rare_names or [_UNSEEN_CATEGORY])]
        bins, bin_positions = summary.locate_quantiles(quantile_levels)
        codes = bins + (bins == len(frequent_keys)) * (bin_positions * len(rare_names)).astype(int)
        codes[bins > len(frequent_keys)] = NO_CATEGORY
        return CategoricalArray(codes, list(map(normalize_category, names)), names)

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns one input per category for one-hot encoding, else a single input."""
        if self.type != "onehot":
            return [ModelInputSpec(self.column, "id" if self.type == "embedding" else "number")]
        return [
            ModelInputSpec(f"{self.column}={name}", "flag", one_hot_value=index)
            for index, name in enumerate(self.categories)
        ]

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns each row's category id. An embedding reserves id 0 for unknown categories."""
        indices = ops.look_up_categories(values, self.index_by_key, NO_CATEGORY, _MISSING_INDEX)
        ids = np.array([self._missing_id, self._unknown_id, *self._known_ids], np.float32)
        return ops.xp.take(ids, indices - _MISSING_INDEX)[..., None]

    @property
    def imputation_marker(self) -> ImputationMarker | None:
        """The id of the mode, with and without the mark."""
        mode_id = self._known_ids[self.mode_index]
        return ImputationMarker(mark_id(mode_id), mode_id) if self.marks_imputation else None

    @property
    def _known_ids(self) -> range:
        first_id = int(self.type == "embedding")
        return range(first_id, first_id + len(self.categories))

    @property
    def _unknown_id(self) -> float:
        if self.type == "ordinal":
            return self._get_imputed_id(self.mode_index)
        return NO_CATEGORY + self._known_ids.start

    @property
    def _missing_id(self) -> float:
        """A missing value that maps to a category such as NA is not imputed, and is not marked."""
        if any(self.index_by_key.get(word) == self.missing_index for word in MISSING_VALUE_MARKERS):
            return self._known_ids[self.missing_index]
        return self._get_imputed_id(self.missing_index)

    def _get_imputed_id(self, index: int) -> float:
        category_id = index + self._known_ids.start
        return mark_id(category_id) if self.marks_imputation else category_id

    def find_unknown_rows(self, labels: CategoricalArray) -> np.ndarray:
        """Returns a mask of the rows with an out-of-vocabulary category."""
        return (
            labels.map_to_indices(self.index_by_key, unknown_index=NO_CATEGORY, missing_index=0)
            == NO_CATEGORY
        )

    @property
    def id_count(self) -> int:
        """For an embedding, one id per category plus the unknown id; otherwise 0."""
        return len(self.categories) + 1 if self.type == "embedding" else 0

    def get_default_encoder(self, row_count: int) -> LayerConfigs:
        """Returns a small embedding."""
        return [{"Embedding": {"output_dim": 8}}, {"Flatten": {}}]

    def find_issues(self, column: ParsedColumn, summary: ColumnSummary) -> dict[str, np.ndarray]:
        """Adds the unknown categories."""
        return super().find_issues(column, summary) | {
            "unknown": self.find_unknown_rows(column.values)
        }

    def format_issue_example(
        self, issue_kind: str, column: ParsedColumn, summary: ColumnSummary
    ) -> str:
        """Returns a few of the unknown categories."""
        if issue_kind != "unknown":
            return ""
        labels = column.values
        return format_quoted_list((labels.names[code] for code in np.unique(labels.codes)), 3)

    def find_probable_typo(
        self, column: ParsedColumn, summary: ColumnSummary
    ) -> tuple[int, str, str] | None:
        """Reports an unknown category, unless the vocabulary excludes some training categories."""
        labels, is_unknown = column.values, self.find_unknown_rows(column.values)
        if len(self.categories) < summary.distinct_count or not is_unknown.any():
            return None
        row_index = int(is_unknown.argmax())
        name = labels.names[labels.codes[row_index]]
        problem = f"{quote_value(name)} is not a known value of {quote_value(self.column)}."
        return row_index, problem, suggest_closest_option(name, self.categories)

    def get_drift_sets(self, summary: ColumnSummary) -> tuple[list[str], np.ndarray]:
        """Returns one set per frequent category, one for the others and one for missing values."""
        names = [*map(quote_value, summary.categories), "rare or new", "missing"]
        return names, np.eye(len(summary.counts))

    def estimate_unknown_count(self, summary: ColumnSummary) -> int:
        """Counts the rows whose category would miss the minimum count without that row."""
        return summary.singleton_row_count + summary.doubleton_row_count * (
            self.type == "embedding"
        )

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the number of categories, and the first few."""
        return f"{len(self.categories):,}: {format_quoted_list(self.categories, 3)}"

    def format_help(self, summary: ColumnSummary) -> str:
        """Returns the first categories."""
        return format_quoted_list(self.categories, 8)

    def get_json_schema(self) -> dict[str, Any]:
        """Adds the categories as a description, since other values are also valid."""
        categories = ", ".join(self.categories[:50])
        return super().get_json_schema() | {"description": f"Known: {categories}"}

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the mapping from categories to ids."""
        first_id = int(self.type == "embedding")
        return {
            "rule": "`ids` of the trimmed, lower-case value, else `unknown`; "
            "`blank` for a missing value",
            "ids": {key: index + first_id for key, index in self.index_by_key.items()},
            "unknown": self._unknown_id,
            "blank": self._missing_id,
        }

    def to_signature_values(self, column: ParsedColumn) -> list[Any]:
        """Returns each row's category name, or "" if it is missing."""
        names = [*column.values.names, ""]
        return [names[code] for code in column.values.codes]

    def get_edge_case_values(self) -> list[Any]:
        """Returns an empty, an unknown, an unnormalized and the last category."""
        return ["", _UNSEEN_CATEGORY, f" {self.default_value.swapcase()} ", self.categories[-1]]
