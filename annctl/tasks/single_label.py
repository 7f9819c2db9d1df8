"""The base class of tasks with one class per row, and the discovery of their classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from annctl import limits
from annctl.data.categorical_array import (
    CategoricalArray,
    build_category_index,
    find_similar_categories,
    normalize_category,
    sort_categories,
)
from annctl.data.missing_values import MISSING_VALUE_MARKERS
from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table
from annctl.errors import format_quoted_list, suggest_closest_option
from annctl.features.preprocessor import Preprocessor
from annctl.tasks.capabilities import ClassificationTask

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings
    from annctl.config.schema import ColumnPreprocessingConfig

_POSITIVE_LABELS = ("yes", "y", "true", "t", "1", "positive", "pos")
_NEGATIVE_LABELS = ("no", "n", "false", "f", "0", "-1", "negative", "neg")
_UNKNOWN_CLASS_INDEX = -2


@dataclass(frozen=True, kw_only=True)
class SingleLabelTask(ClassificationTask):
    """A task whose `y_true` holds each row's index in `classes`."""

    @cached_property
    def positive_index(self) -> int:
        """The index of the positive class in `classes`."""
        return 1 if self.positive_class is None else self.classes.index(self.positive_class)

    def parse_targets(self, column: ParsedColumn) -> np.ndarray:
        """Returns class indices: NaN if missing, and negative for a class unseen in training."""
        index = dict.fromkeys(MISSING_VALUE_MARKERS, -1) | build_category_index(self.classes)
        class_indices = column.values.map_to_indices(index, _UNKNOWN_CLASS_INDEX, missing_index=-1)
        return np.where(class_indices == -1, np.nan, class_indices).astype(np.float32)

    def read_targets(self, table: Table) -> np.ndarray:
        """Reads `y_true`, rejecting unseen classes, which would otherwise count as errors."""
        column = self._read_column(table)
        y_true = self.parse_targets(column)
        if (is_unknown := y_true == _UNKNOWN_CLASS_INDEX).any():
            row_index = int(is_unknown.argmax())
            closest_match = suggest_closest_option(
                column.values.names[column.values.codes[row_index]], self.classes
            )
            problem = (
                f"is not one of the classes seen in training ({format_quoted_list(self.classes)})."
            )
            advice = f"{closest_match} Rows with such labels: {is_unknown.sum():,}."
            raise table.make_cell_error(
                table.find_column(self.column or "") or "", row_index, problem, advice
            )
        return y_true

    def compute_strata(self, y_true: np.ndarray) -> np.ndarray:
        """Returns each row's class index. Unlabeled rows form an additional stratum."""
        return np.nan_to_num(y_true, nan=len(self.classes)).astype(np.int16)

    def fit(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        preprocessing: ColumnPreprocessingConfig | None,
        preprocessor: Preprocessor,
    ) -> Self:
        """Returns a copy with the class priors."""
        totals = self.compute_class_totals(y_true, sample_weight)
        return replace(self, class_priors=(totals / totals.sum()).tolist())

    def compute_class_totals(
        self, y_true: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray:
        """Returns each class's total weight, or its row count if `sample_weight` is None."""
        return np.bincount(y_true.astype(int), sample_weight, len(self.classes))

    def format_target(self, value: Any) -> str:
        """Returns the name of the class at index `value`."""
        return self.classes[int(value)]


def count_classes(labels: CategoricalArray) -> dict[str, int]:
    """Returns the row count of each class."""
    present_keys = [key for key in labels.keys if key not in MISSING_VALUE_MARKERS]
    # Among numeric or boolean labels, NA is a missing target. Otherwise it may be a class.
    is_numeric_or_boolean = all(
        key in _POSITIVE_LABELS + _NEGATIVE_LABELS or key.lstrip("-").isdecimal()
        for key in present_keys
    )
    class_keys = set(
        present_keys if is_numeric_or_boolean and len(present_keys) > 1 else labels.keys
    )
    entries = zip(labels.keys, labels.names, labels.count_rows().tolist(), strict=True)
    return {name: count for key, name, count in entries if count and key in class_keys}


def find_classes(request: TargetSettings, labels: CategoricalArray) -> list[str]:
    """Returns the classes in natural order, after validating their number and spelling."""
    name = request.column
    classes = sort_categories(count_classes(labels))
    if len(classes) < 2:
        description = f"only the class {format_quoted_list(classes)}" if classes else "no values"
        raise request.make_error(
            "target", f"'{name}' has {description}, expected at least 2 classes."
        )
    if len(classes) > min(limits.MAX_CLASSES, max(20, len(labels) // 2)):
        description = f"{len(classes):,} different values in {len(labels):,} rows"
        hint = "For a numeric target, set data.task to regression and use a loss such as mse."
        raise request.make_error(
            "target", f"'{name}' has {description}: too many for classes.", hint
        )
    if similar_labels := find_similar_categories(classes):
        problem = (
            f"the labels {format_quoted_list(similar_labels)} look like one "
            "class spelled in two ways."
        )
        raise request.make_error("target", problem, "Use one spelling, or more distinct names.")
    return classes


def find_binary_classes(request: TargetSettings, labels: CategoricalArray) -> tuple[list[str], str]:
    """Returns both classes, and the positive one: as configured, else yes-like, else the rarer."""
    classes = find_classes(request, labels)
    if len(classes) > 2:
        description = (
            f"'{request.column}' has {len(classes)} classes ({format_quoted_list(classes)})"
        )
        problem = f"{description}, but {request.task} takes two."
        raise request.make_error("task", problem, "Use multiclass, or correct the labels.")
    if (configured_class := request.positive) is not None:
        index = build_category_index(classes).get(normalize_category(configured_class))
        if index is None:
            problem = f"'{configured_class}' is not a class."
            raise request.make_error(
                "positive", problem, suggest_closest_option(configured_class, classes)
            )
        return classes, classes[index]
    positive_labels = [name for name in classes if normalize_category(name) in _POSITIVE_LABELS]
    if len(positive_labels) == 1:
        return classes, positive_labels[0]
    return classes, min(reversed(classes), key=count_classes(labels).__getitem__)
