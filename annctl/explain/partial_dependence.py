"""Partial dependence: the mean prediction as one column varies and the others are held fixed."""

from dataclasses import dataclass

import numpy as np

from annctl.data.categorical_array import CategoricalArray
from annctl.data.parsing.columns import ColumnFormat, ParsedColumn
from annctl.errors import UserError, quote_value
from annctl.explain.explained_output import ExplainedOutput
from annctl.features.base import Feature
from annctl.features.datetime import format_iso_date
from annctl.features.multihot.feature import MultiHotFeature
from annctl.features.ops import ArrayOps
from annctl.features.quality_checks import is_date_format
from annctl.features.summary import ColumnSummary
from annctl.inference.predictor import Predictor

_GRID_SIZE = 21
_MAX_CATEGORY_COUNT = 30
_CATEGORY_SAMPLE_SIZE = 4000


@dataclass(frozen=True)
class PartialDependence:
    """The partial dependence curve of one column.

    Attributes:
        column_name: The column that varies.
        grid: The values that it takes.
        explained_output: Which scalar is averaged for each target.
        outputs: Mean over the rows, of shape (grid_size, targets).
    """

    column_name: str
    grid: ParsedColumn
    explained_output: ExplainedOutput
    outputs: np.ndarray


def supports_partial_dependence(feature: Feature) -> bool:
    """Returns whether the feature has a grid of values, which texts and images do not."""
    return not feature.statistic_name


def compute_partial_dependence(
    predictor: Predictor, column_name: str, rows: np.ndarray, label: str | None = None
) -> PartialDependence:
    """Computes the partial dependence on one column.

    Args:
        predictor: The run's predictor.
        column_name: The column to vary.
        rows: Preprocessed rows to average over.
        label: The class to follow. For multiclass, defaults to the one that varies most.
    """
    preprocessor = predictor.run.preprocessor
    feature = preprocessor.features_by_column[column_name]
    summary = predictor.run.record.summaries[column_name]
    if not supports_partial_dependence(feature):
        problem = f"{quote_value(column_name)} has no range of values for partial dependence."
        raise UserError(problem, "Explain a row to see the attributions of its words or patches.")
    grid = _build_grid(feature, summary, preprocessor.column_formats[column_name])
    modified_rows, outputs = rows.copy(), []
    for encoded_value in feature.transform(feature.get_values(grid), ArrayOps()):
        modified_rows[..., preprocessor.indices_by_column[column_name]] = encoded_value
        outputs.append(predictor.graph(modified_rows))
    output_range = np.ptp(np.mean(outputs, axis=1), axis=0)
    explained_output = ExplainedOutput.from_output(predictor.targets, output_range, label)
    means = np.array([explained_output.extract_values(output).mean(axis=0) for output in outputs])
    return PartialDependence(column_name, grid, explained_output, means)


def to_json_values(column: ParsedColumn) -> list[str | float | None]:
    """Returns a column's values as JSON scalars: dates in ISO 8601, and None where missing."""
    values = column.values
    if isinstance(values, CategoricalArray):
        return [[*values.names, None][code] for code in values.codes]
    convert = format_iso_date if is_date_format(column.column_format) else lambda value: value
    pairs = zip(values.tolist(), column.is_missing(), strict=True)
    return [None if is_missing else convert(value) for value, is_missing in pairs]


def _build_grid(
    feature: Feature, summary: ColumnSummary, column_format: ColumnFormat
) -> ParsedColumn:
    """Returns quantiles from the 1st to the 99th percentile, or the most frequent categories."""
    if isinstance(feature, MultiHotFeature):
        return ParsedColumn(column_format, feature.get_dependence_grid())
    present_fraction = 1 - summary.missing_fraction
    values = feature.sample_values(summary, present_fraction * np.linspace(0.01, 0.99, _GRID_SIZE))
    if not isinstance(values, CategoricalArray):
        if (values[1:] == values[0]).all():  # For example, a rarely set flag.
            values = np.array([summary.minimum, summary.maximum], float)
        return ParsedColumn(column_format, np.unique(_round_grid(values)))
    quantile_levels = np.linspace(0, present_fraction, _CATEGORY_SAMPLE_SIZE, endpoint=False)
    labels = feature.sample_values(summary, quantile_levels)
    frequent_labels = labels[np.unique(labels.codes, return_index=True)[1][:_MAX_CATEGORY_COUNT]]
    return ParsedColumn(
        column_format,
        frequent_labels[np.argsort(feature.transform(frequent_labels, ArrayOps())[:, 0])],
    )


def _round_grid(values: np.ndarray) -> np.ndarray:
    """Rounds to two decimal digits below the magnitude of the interquartile range."""
    scale = np.ptp(np.quantile(values, [0.25, 0.75])) or np.ptp(values)
    return values.round(max(0, 2 - int(np.floor(np.log10(scale))))) if scale > 0 else values
