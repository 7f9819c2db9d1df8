"""Corrects the identifier heuristics by testing columns against the targets, without test rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from annctl import limits
from annctl.config.requirements import InputRequirements
from annctl.data.categorical_array import CategoricalArray, parse_categories
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.columns.statistical_tests import (
    CrossValidation,
    is_sorted_by_class,
    is_sorted_by_value,
)
from annctl.dataset.split import Examples, Split
from annctl.dataset.splitting import (
    MIN_ROWS_TO_SPLIT,
    SplitKeys,
    assign_folds,
    compute_holdout_mask,
)
from annctl.features.categorical import CategoricalFeature
from annctl.features.identifiers import has_id_name, has_time_name
from annctl.reason_codes import Reason, ReasonCode
from annctl.tasks.base import Task, has_target

_FOLD_COUNT = 5
_MAX_OUTPUT_COUNT = 10
_MAX_CELL_COUNT = 2_000_000
_SPLINE_ROW_COUNT = 5000
_MIN_UNNAMED_ID_COUNT = 50  # The network can learn fewer values as a number.


@dataclass(frozen=True)
class FeatureSelector:
    """Selects among `ColumnRoles.candidates` and `ColumnRoles.integer_columns`."""

    rows: Split  # The training and validation rows.
    split_keys: SplitKeys  # For all rows of the source.
    tasks: list[Task]
    input_requirements: InputRequirements

    def select_features(self, roles: ColumnRoles) -> tuple[ColumnRoles, Examples]:
        """Returns the final roles, and the examples with integer IDs converted to categories."""
        features, dropped, column_formats = (
            dict(roles.features),
            dict(roles.drop_reasons),
            dict(roles.column_formats),
        )
        for name, feature in roles.candidates.items():
            if reason := self._find_drop_reason(name, list(features), dropped[name]):
                dropped[name] = reason
                if name != roles.named_columns.time:
                    del column_formats[name]
            else:
                features[name] = feature
                del dropped[name]
        source = self.rows.source
        columns = dict(source.columns)
        for name in self._find_integer_ids(roles.integer_columns):
            if column := self._convert_to_category(source.load_column(name)):
                columns[name], column_formats[name], features[name] = (
                    column,
                    column.column_format,
                    CategoricalFeature,
                )
        examples = replace(self.rows.examples, source=replace(source, columns=columns))
        return replace(
            roles, features=features, drop_reasons=dropped, column_formats=column_formats
        ), examples

    def _find_drop_reason(
        self, name: str, feature_names: list[str], default_reason: Reason
    ) -> Reason | None:
        """Returns why to drop column `name`, or None if it predicts a target without leaking it."""
        column = self.rows.get_column(name)
        if isinstance(column.values, CategoricalArray):
            for rows, validation in self._build_validations(_MAX_CELL_COUNT):
                if validation.compare_encodings(
                    rows.get_column(name).values.codes
                ).by_value.is_significant:
                    return None
            return default_reason
        # A step change over time looks like a sorted file, so only the name distinguishes them.
        if not has_time_name(name) and self._is_sort_index(column.values):
            return Reason(ReasonCode.SORT_INDEX_COLUMN)
        for rows, validation in self._build_validations(_SPLINE_ROW_COUNT):
            other_columns = (
                _get_model_values(rows.get_column(other_name)) for other_name in feature_names
            )
            usable_columns = (values for values in other_columns if values is not None)
            if validation.improves_additive_model(rows.get_column(name).values, usable_columns):
                return None
        return default_reason

    def _is_sort_index(self, values: np.ndarray) -> bool:
        """Returns whether `values` index rows that were sorted by any target."""
        for task, y_true in zip(self.tasks, self.rows.y_true_by_target, strict=True):
            is_valid = has_target(y_true) & ~np.isnan(values)
            positions, indices = np.unique(values[is_valid], return_index=True)
            y_sorted = y_true[is_valid][indices]
            if len(positions) < MIN_ROWS_TO_SPLIT or (y_sorted == y_sorted[0]).all():
                continue
            if task.classes:
                if is_sorted_by_class(np.unique(y_sorted, axis=0, return_inverse=True)[1].ravel()):
                    return True
            elif is_sorted_by_value(positions, y_sorted):
                return True
        return False

    def _find_integer_ids(self, names: list[str]) -> list[str]:
        """Returns the columns among `names` whose values are arbitrary IDs of repeated subjects."""
        # User-defined layers may expect one input per number.
        if not self.input_requirements.has_table_embedding:
            names = list(filter(has_id_name, names))
        if not names:
            return []
        max_row_count = max(_SPLINE_ROW_COUNT, _MAX_CELL_COUNT // len(names))
        validations = self._build_validations(max_row_count, chronological=True)
        return [name for name in names if _is_integer_id(name, validations)]

    def _convert_to_category(self, column: ParsedColumn) -> ParsedColumn | None:
        """Returns `column` as a category, or None if it has non-integers or too many values."""
        is_missing = column.is_missing()
        integers = np.where(is_missing, 0, column.values)
        if not ((integers % 1 == 0) & (np.abs(integers) < 2**53)).all():
            return None
        cells = pa.chunked_array([pa.array(integers.astype(np.int64), mask=is_missing)])
        labels = parse_categories(cells, missing_markers=())
        if (
            not self.input_requirements.has_table_embedding
            and len(labels.keys) > limits.MAX_ONE_HOT_WIDTH
        ):
            return None
        return ParsedColumn(ColumnFormat("category", aliases={}), labels)

    def _build_validations(
        self, max_row_count: int, chronological: bool = False
    ) -> list[tuple[Split, CrossValidation]]:
        """Returns a sample of labeled rows and their folds, for each target with enough labels.

        Args:
            max_row_count: The size of each sample, which does not depend on the file's order.
            chronological: Whether to hold out only the latest rows, if there is a `data.time`.
        """
        validations = []
        for index, (y_true, _) in enumerate(self.rows.training_targets):
            indices = np.flatnonzero(has_target(y_true))
            if len(indices) < MIN_ROWS_TO_SPLIT:
                continue
            if len(indices) > max_row_count:
                order = np.argsort(
                    self.split_keys.group_ids[self.rows.row_indices[indices]], kind="stable"
                )
                indices = np.sort(indices[order[:: -(-len(order) // max_row_count)]])
            rows = self.rows[indices]
            keys = self.split_keys[rows.row_indices]
            if chronological and keys.times is not None:
                masks = [compute_holdout_mask(keys, 1 / _FOLD_COUNT)]
            else:
                folds = assign_folds(keys, _FOLD_COUNT)
                masks = [folds == fold for fold in range(_FOLD_COUNT)]
            if masks := [mask for mask in masks if mask.any() and not mask.all()]:
                y = _encode_target(self.tasks[index], y_true[indices])
                group_ids = np.unique(keys.group_ids, return_inverse=True)[1]
                validations.append((rows, CrossValidation(y, masks, group_ids)))
        return validations


def _is_integer_id(name: str, validations: list[tuple[Split, CrossValidation]]) -> bool:
    """Returns whether column `name` holds IDs rather than quantities.

    An ID-like name suffices unless the numeric order predicts a target. Any other column must
    predict a target as a category, and not as a number.
    """
    is_named, results = has_id_name(name), []
    for rows, validation in validations:
        values = rows.get_column(name).values
        valid_values = values[~np.isnan(values)]
        counts = np.unique(valid_values, return_counts=True)[1]
        # A value in most rows is the zero of a sparse quantity.
        has_many_values = (
            len(counts) >= _MIN_UNNAMED_ID_COUNT and counts.max() < len(valid_values) / 2
        )
        if len(counts) > 0.8 * len(valid_values) or not (is_named or has_many_values):
            return False
        gains = validation.compare_encodings(np.nan_to_num(values, nan=-1))
        is_smooth = gains.by_neighbors.r2 > (0.8 * gains.by_value.r2 if is_named else 0)
        if is_smooth and gains.by_neighbors.is_significant:
            return False
        results.append(
            gains.by_value.is_significant
            and gains.seen_fraction > 0.8
            and max(gains.by_neighbors.r2, gains.by_range.r2) < 0.2 * gains.by_value.r2
        )
    return any(results) or (is_named and bool(results))


def _encode_target(task: Task, y_true: np.ndarray) -> np.ndarray:
    """Returns centered indicators of the most frequent classes, or a winsorized number.

    The shape is (rows, outputs).
    """
    if not task.classes:
        y = np.clip(y_true, *np.quantile(y_true, [0.002, 0.998]))[:, None].astype(float)
        y /= np.abs(y).max() or 1.0
    elif task.is_multilabel:
        y = y_true[:, np.argsort(-y_true.sum(axis=0))[:_MAX_OUTPUT_COUNT]].astype(float)
    else:
        top_classes = np.argsort(-np.bincount(y_true.astype(int)))[:_MAX_OUTPUT_COUNT]
        y = (y_true[:, None] == top_classes).astype(float)
    y -= y.mean(axis=0)
    return y / (y.std() or 1.0)


def _get_model_values(column: ParsedColumn) -> np.ndarray | None:
    """Returns category codes or numbers, or None for text and images."""
    if isinstance(column.values, CategoricalArray):
        return column.values.codes
    return column.values if column.column_format.value_type in ("number", "date") else None
