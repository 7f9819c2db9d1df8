"""Adds each row's top feature attributions to its prediction."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from annctl.errors import UserError
from annctl.explain.background import preprocess_rows
from annctl.explain.explainer import Explainer
from annctl.explain.masking import MAX_VALUES_PER_BATCH
from annctl.inference.non_data_rows import insert_null_rows
from annctl.inference.predictor import BatchOutput, InputBatch, flatten_columns
from annctl.inference.rows import InputRecord, parse_rows, predict_rows
from annctl.tasks.base import PredictionColumns

_LOG_INTERVAL_SECONDS = 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TopAttributions:
    """Reports the columns with the largest absolute SHAP values in each row.

    Attributes:
        explainer: Computes the SHAP values.
        top_k: Number of columns per row. Ranks beyond the last nonzero contribution are null.
    """

    explainer: Explainer
    top_k: int

    def __post_init__(self) -> None:
        is_integer = isinstance(self.top_k, int | np.integer) and not isinstance(self.top_k, bool)
        if not is_integer or not 1 <= self.top_k <= max(100, len(self.explainer.columns)):
            problem = f"Cannot give {self.top_k!r} reasons."
            column_count = len(self.explainer.columns)
            hint = f"Expected an integer from 1 to {column_count}, the number of input columns."
            raise UserError(problem, hint)

    def build_prediction_columns(
        self, batch: InputBatch, output: BatchOutput
    ) -> list[PredictionColumns]:
        """Returns the prediction columns, then `reason_1`, `reason_1_effect` and so on."""
        prediction_columns = self.explainer.predictor.build_prediction_columns(output)
        return prediction_columns + self._build_attribution_columns(
            replace(batch, errors=output.errors)
        )

    def predict_with_attributions(
        self,
        rows: Sequence[InputRecord],
        origin: str,
        strict: bool = False,
        is_manual_entry: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns the results of `predict_rows`, each extended with its top attributions."""
        predictor = self.explainer.predictor
        predictions = predict_rows(predictor, rows, origin, strict, is_manual_entry)
        parsed_rows = parse_rows(
            predictor, rows, origin, strict, is_manual_entry, skip_non_data=not is_manual_entry
        )
        columns = flatten_columns(self._build_attribution_columns(parsed_rows.batch))
        attributions = pa.table(
            insert_null_rows(columns, len(rows), parsed_rows.non_data_rows)
        ).to_pylist()
        return [
            prediction | row_attributions
            for prediction, row_attributions in zip(predictions, attributions, strict=True)
        ]

    def _build_attribution_columns(self, batch: InputBatch) -> list[PredictionColumns]:
        column_indices, contributions = self._compute_top_attributions(batch)
        names = pa.array(self.explainer.columns)
        has_no_effect = ~(np.abs(contributions) > 0)
        is_failed, blocks = np.isnan(contributions), []
        for target_index, prefix in enumerate(self.explainer.predictor.targets.prefixes):
            for rank in range(self.top_k):
                index = np.s_[target_index, rank]
                name = f"{prefix}reason_{rank + 1}"
                blocks += [
                    PredictionColumns(
                        [name],
                        names.take(pa.array(column_indices[index], mask=has_no_effect[index])),
                    ),
                    PredictionColumns(
                        [f"{name}_effect"], pa.array(contributions[index], mask=is_failed[index])
                    ),
                ]
        return blocks

    def _compute_top_attributions(self, batch: InputBatch) -> tuple[np.ndarray, np.ndarray]:
        """Returns column indices and contributions, each of shape (targets, top_k, rows)."""
        predictor = self.explainer.predictor
        row_count = predictor.run.preprocessor.count_rows(batch.columns)
        shape = len(predictor.targets), self.top_k, row_count
        column_indices = np.zeros(shape, np.int32)
        contributions = np.full(shape, np.nan)
        valid_rows = np.delete(np.arange(row_count), list(batch.errors))
        batch_size = 1 + MAX_VALUES_PER_BATCH // self.explainer.background.model_inputs[0].size
        last_log_time = time.monotonic()
        for start in range(0, len(valid_rows), batch_size):
            batch_rows = valid_rows[start : start + batch_size]
            for row, model_input in zip(
                batch_rows, preprocess_rows(predictor, batch, batch_rows), strict=True
            ):
                explanation = self.explainer.explain(model_input)
                contributions[..., row] = 0
                for target_index in range(len(predictor.targets)):
                    top_columns = explanation.rank_columns(target_index)[: self.top_k]
                    column_indices[target_index, : len(top_columns), row] = top_columns
                    contributions[target_index, : len(top_columns), row] = (
                        explanation.contributions[top_columns, target_index]
                    )
                if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                    log.info(f"Explained {row + 1:,} of {row_count:,} rows.")
                    last_log_time = time.monotonic()
        return column_indices, contributions
