"""Computes SHAP values: each column's contribution to a prediction, relative to the base value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from annctl.data.table import Table
from annctl.errors import UserError
from annctl.explain.background import Background
from annctl.explain.budget import ExplanationBudget
from annctl.explain.explained_output import ExplainedOutput
from annctl.explain.masking import build_masked_model, get_feature_indices
from annctl.explain.shapley import TOLERANCE, compute_shapley_values
from annctl.inference.predictor import Predictor


@dataclass(frozen=True)
class Explanation:
    """SHAP values of one row. For each target, `base_value` and the contributions sum to `output`.

    Attributes:
        explained_output: Which scalar is explained for each target.
        base_value: Mean over the background, of shape (targets,).
        output: Value for the explained row, of shape (targets,).
        contributions: Shape (columns, targets).
        standard_error: The maximum over the columns, of shape (targets,).
    """

    explained_output: ExplainedOutput
    base_value: np.ndarray
    output: np.ndarray
    contributions: np.ndarray
    standard_error: np.ndarray

    def rank_columns(self, target_index: int) -> np.ndarray:
        """Returns the column indices in descending order of absolute contribution."""
        return np.argsort(-np.abs(self.contributions[:, target_index]), kind="stable")


class Explainer:
    """Explains a run's predictions.

    Args:
        predictor: The run's predictor.
        background_table: Rows to compare with. By default, synthetic background data is sampled
            from the run's column summaries.
    """

    def __init__(self, predictor: Predictor, background_table: Table | None = None) -> None:
        self.predictor = predictor
        self.columns = list(predictor.run.preprocessor.features_by_column)
        self.background_table = background_table

    @cached_property
    def budget(self) -> ExplanationBudget:
        """Limits on the model evaluations for one row."""
        return ExplanationBudget.from_run(self.predictor.run)

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """For each preprocessed value, the index of its column in `columns`."""
        return get_feature_indices(self.predictor.run.preprocessor)

    @cached_property
    def background(self) -> Background:
        """The background data, whose mean prediction is the base value."""
        if self.predictor.run.is_forecast:
            problem = "A forecasting run has no single rows to explain or to use as background."
            raise UserError(problem, "Run 'annctl explain' without a row for its input importance.")
        if self.background_table is None:
            return Background.from_summaries(self.predictor, self.budget.synthetic_row_count)
        return Background.from_table(
            self.predictor, self.background_table, self.budget.max_table_row_count
        )

    def explain(
        self, row: np.ndarray, label: str | None = None, tolerance: float = TOLERANCE
    ) -> Explanation:
        """Computes the SHAP values of one row.

        Args:
            row: A preprocessed row, without a batch axis.
            label: The class to explain. Defaults to the positive or else the predicted class.
            tolerance: Target standard error, as a fraction of the largest contribution.
        """
        graph = self.predictor.graph
        background_rows = self.background.model_inputs
        [output] = graph(row[None])
        explained_output = ExplainedOutput.from_output(self.predictor.targets, output, label)

        def predict(masked_rows: np.ndarray) -> np.ndarray:
            return explained_output.extract_values(graph(masked_rows))

        background_values, [row_value] = (
            explained_output.extract_values(self.background.output),
            explained_output.extract_values(output[None]),
        )
        model = build_masked_model(
            predict,
            row,
            background_rows,
            self.feature_indices,
            (background_values, row_value),
            output.size,
        )
        estimate = compute_shapley_values(model, self.budget.max_column_evaluations, tolerance)
        # Adding 0 turns -0.0 into 0.0.
        return Explanation(
            explained_output,
            background_values.mean(axis=0),
            row_value,
            estimate.values + 0.0,
            estimate.standard_error,
        )
