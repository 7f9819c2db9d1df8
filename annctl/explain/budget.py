"""The compute budget of an explanation. It depends only on the run, so results are reproducible."""

import math
from dataclasses import dataclass

import numpy as np

from annctl.features.capabilities import get_transformer_cost
from annctl.runs.run import Run

_MAX_UNLIMITED_COLUMN_COUNT = 12  # Exact Shapley values are affordable up to this width.
_MAX_EVALUATIONS = 16_000
_MIN_BACKGROUND_ROWS, _MAX_SYNTHETIC_ROWS = 16, 64
_MAX_TABLE_ROWS, _MAX_NARROW_TABLE_ROWS = 500, 4000
_ENCODER_EVALUATION_RANGE = (48, 2000)  # For the largest encoders, and for the smallest.
# Totals over all evaluations: a transformer's operations, or else a network's parameters.
_OPERATION_BUDGET, _PARAMETER_BUDGET = 1e11, 1e9


@dataclass(frozen=True)
class ExplanationBudget:
    """Limits for explaining one row.

    Attributes:
        max_column_evaluations: Number of coalitions for the SHAP values of the columns.
        max_segment_evaluations: Number of coalitions for a text's words or an image's patches.
        synthetic_row_count: Size of a background sampled from the column summaries.
        max_table_row_count: Maximum size of a background sampled from a table.
    """

    max_column_evaluations: float
    max_segment_evaluations: int
    synthetic_row_count: int
    max_table_row_count: int

    @classmethod
    def from_run(cls, run: Run) -> ExplanationBudget:
        """Chooses the limits from the number of columns and the cost of their encoders."""
        column_count = len(run.preprocessor.features)
        if any(feature.is_expensive for feature in run.preprocessor.features):
            evaluations = int(
                np.clip(_estimate_affordable_evaluations(run), *_ENCODER_EVALUATION_RANGE)
            )
            row_count = int(np.clip(evaluations // (2 * column_count), 2, _MAX_SYNTHETIC_ROWS))
            return cls(
                evaluations,
                min(4 * evaluations, _ENCODER_EVALUATION_RANGE[1]),
                row_count,
                row_count,
            )
        if column_count <= _MAX_UNLIMITED_COLUMN_COUNT:
            return cls(math.inf, _MAX_EVALUATIONS // 4, _MAX_SYNTHETIC_ROWS, _MAX_NARROW_TABLE_ROWS)
        row_count = max(_MIN_BACKGROUND_ROWS, _MAX_EVALUATIONS // (2 * column_count))
        return cls(
            _MAX_EVALUATIONS,
            _MAX_EVALUATIONS // 4,
            min(row_count, _MAX_SYNTHETIC_ROWS),
            min(4 * row_count, _MAX_TABLE_ROWS),
        )


def _estimate_affordable_evaluations(run: Run) -> float:
    costs = [
        get_transformer_cost(feature)
        for feature in run.preprocessor.features
        if feature.is_expensive
    ]
    operations = [cost.layer_count * cost.flops_per_layer for cost in costs if cost]
    if len(operations) == len(costs):
        return _OPERATION_BUDGET / sum(operations)
    return _PARAMETER_BUDGET / max(1, run.record.parameter_count)
