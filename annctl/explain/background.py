"""Background data for SHAP values. Its mean prediction is the base value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.data.table import Table
from annctl.errors import UserError
from annctl.inference.predictor import InputBatch, Predictor
from annctl.inference.rows import parse_rows

_CANDIDATE_SAMPLE_COUNT = 16


@dataclass(frozen=True)
class Background:
    """Preprocessed background rows and their origin.

    Attributes:
        model_inputs: The preprocessed rows.
        output: The model's output for them, of shape (rows, targets.width).
        source: Name of the table that they were sampled from, or None for synthetic rows.
        source_row_count: Number of rows in that table.
        placeholders: Descriptions of the synthetic texts and images, which no summary describes.
    """

    model_inputs: np.ndarray
    output: np.ndarray
    source: str | None = None
    source_row_count: int | None = None
    placeholders: tuple[str, ...] = ()

    @classmethod
    def from_summaries(cls, predictor: Predictor, row_count: int) -> Background:
        """Samples synthetic rows, each column independently from its training distribution."""
        preprocessor = predictor.run.preprocessor
        rng = np.random.default_rng(0)
        if predictor.targets.items[0].head.label_format == "input":
            # Independently sampled columns would be anomalies, but must represent normal rows.
            return cls._from_columns(predictor, _make_imputed_row(predictor))
        candidate_count = (
            1
            if any(feature.is_expensive for feature in preprocessor.features)
            else _CANDIDATE_SAMPLE_COUNT
        )
        uniform_levels = np.tile((np.arange(row_count) + 0.5) / row_count, (candidate_count, 1))
        columns = {}
        for feature in preprocessor.features:
            quantile_levels = rng.permuted(uniform_levels, axis=1).ravel()
            values = feature.sample_values(
                predictor.run.record.summaries[feature.column], quantile_levels
            )
            columns[feature.column] = ParsedColumn(
                preprocessor.column_formats[feature.column], values
            )
        candidates = cls._from_columns(predictor, columns)
        # Keep the candidate sample whose mean output is closest to the overall mean.
        means = candidates.output.reshape(candidate_count, row_count, -1).mean(axis=1)
        squared_z_scores = (
            (means - means.mean(axis=0)) / (candidates.output.std(axis=0) + 1e-30)
        ) ** 2
        best_index = int(squared_z_scores.sum(axis=1).argmin())
        selected = slice(best_index * row_count, (best_index + 1) * row_count)
        unsummarized = (feature for feature in preprocessor.features if feature.statistic_name)
        placeholders = {
            "plain grey images" if feature.references_files else "texts of random words"
            for feature in unsummarized
        }
        return cls(
            candidates.model_inputs[selected],
            candidates.output[selected],
            placeholders=tuple(sorted(placeholders)),
        )

    @classmethod
    def from_table(cls, predictor: Predictor, table: Table, max_row_count: int) -> Background:
        """Samples up to `max_row_count` rows of `table`, and drops those without a prediction."""
        order = np.random.default_rng(0).permutation(len(table))
        if predictor.run.preprocessor.window:
            batch = predictor.parse_table(table)
        else:
            batch = predictor.parse_table(table.take(np.sort(order[:max_row_count])))
            order = np.arange(min(max_row_count, len(table)))
        row_indices = order[~np.isin(order, list(batch.errors))][:max_row_count]
        model_inputs = preprocess_rows(predictor, batch, row_indices)
        output = predictor.graph(model_inputs)
        is_finite = np.isfinite(output).all(axis=1)
        if not is_finite.any():
            problem = (
                f"No row of {table.display_name} gets a prediction, so the background is empty."
            )
            raise UserError(problem, "'annctl predict --input FILE' says why.")
        source = table.display_name.removesuffix(" row")  # As in "DataFrame row 3".
        return cls(model_inputs[is_finite], output[is_finite], source, len(table))

    def get_metadata(self) -> dict[str, Any]:
        """Returns the JSON object under the key `background`."""
        origin = {"from": "data" if self.source else "summaries", "rows": len(self.output)}
        return origin | {"description": self.describe()}

    def describe(self) -> str:
        """Returns a noun phrase that tells users which rows these are."""
        row_count = len(self.output)
        if self.source is None and row_count == 1:
            return "a row of typical training values"
        if self.source is None:
            suffix = f", with {' and '.join(self.placeholders)}" if self.placeholders else ""
            return f"{row_count:,} synthetic rows that resemble the training data{suffix}"
        quantifier = "the" if row_count == self.source_row_count else f"{row_count:,} of the"
        return f"{quantifier} {self.source_row_count:,} rows of {self.source}"

    @classmethod
    def _from_columns(cls, predictor: Predictor, columns: dict[str, ParsedColumn]) -> Background:
        model_inputs = predictor.preprocess(InputBatch(columns))[:]
        if window := predictor.run.preprocessor.window:
            model_inputs = np.repeat(model_inputs[:, None], window, axis=1)
        return cls(model_inputs, predictor.graph(model_inputs))


def preprocess_rows(predictor: Predictor, batch: InputBatch, row_indices: np.ndarray) -> np.ndarray:
    """Returns the model input for `row_indices` of `batch`, as windows for a sequence model."""
    source_indices = (
        row_indices if batch.window_indices is None else batch.window_indices[row_indices]
    )
    columns = {name: column[source_indices.ravel()] for name, column in batch.columns.items()}
    model_inputs = np.asarray(predictor.preprocess(InputBatch(columns))[:])
    return model_inputs.reshape(*source_indices.shape, *model_inputs.shape[1:])


def _make_imputed_row(predictor: Predictor) -> dict[str, ParsedColumn]:
    imputation_values = {
        feature.column: feature.default_value for feature in predictor.run.preprocessor.features
    }
    return parse_rows(
        predictor, [imputation_values], "the run", strict=True, is_manual_entry=False
    ).batch.columns
