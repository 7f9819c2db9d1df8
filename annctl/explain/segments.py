"""Shapley values of the words of a text and of the patches of an image.

The row's other columns are held fixed. The background is an empty text, or an image filled with
its mean color.
"""

import math
import re
from collections.abc import Callable
from itertools import compress

import numpy as np

from annctl.data.parsing.columns import ParsedColumn
from annctl.explain.explained_output import ExplainedOutput
from annctl.explain.explainer import Explainer
from annctl.explain.masking import MAX_VALUES_PER_BATCH
from annctl.explain.shapley import MaskedModel, compute_shapley_values
from annctl.inference.predictor import InputBatch

_UNSPACED_SCRIPTS = r"\u3040-\u30ff\u3400-\u9fff"  # Kana and Han: each character counts as a word.
_WORD_PATTERN = re.compile(rf"([{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}]+)(\s*)")
_PUNCTUATION = ".,;:!?\"'()[]“”‘’«»"
_MAX_TOTAL_WORD_COUNT = 2_000_000
_MIN_EVALUATION_COUNT = 40
_MAX_GRID_SIZE = 8
_MIN_EVALUATIONS_PER_PATCH = 6  # With fewer, a heat map is mostly noise.

RowColumns = dict[str, ParsedColumn]  # Each column has length 1.


def compute_word_attributions(
    explainer: Explainer, row: RowColumns, column: str, explained_output: ExplainedOutput
) -> dict[str, np.ndarray]:
    """Returns each word's attribution, of shape (targets,).

    A text with too many distinct words for the budget is attributed by passage instead.
    """
    matches = _WORD_PATTERN.findall(row[column].values[0])
    if not matches:
        return {}
    spaced_words = [word + space for word, space in matches]
    max_evaluations = min(
        explainer.budget.max_segment_evaluations,
        max(_MIN_EVALUATION_COUNT, _MAX_TOTAL_WORD_COUNT // len(matches)),
    )
    names = [(word.strip(_PUNCTUATION) or word).lower() for word, _ in matches]
    if len(set(names)) > max_evaluations // 2:
        passage_length = math.ceil(len(spaced_words) / (max_evaluations // 2))
        starts = range(0, len(spaced_words), passage_length)
        passages = [
            "".join(spaced_words[start : start + passage_length]).strip() for start in starts
        ]
        names = [passages[word_index // passage_length] for word_index in range(len(spaced_words))]
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
    segment_indices = np.array([index_by_name[name] for name in names])

    def mask_text(coalitions: np.ndarray) -> np.ndarray:
        masked_texts = (
            "".join(compress(spaced_words, coalition[segment_indices].tolist())).strip()
            for coalition in coalitions
        )
        return np.array(list(masked_texts), object)

    attributions = _compute_segment_attributions(
        explainer, row, column, explained_output, mask_text, len(index_by_name), max_evaluations
    )
    return dict(zip(index_by_name, attributions, strict=True))


def compute_patch_attributions(
    explainer: Explainer, row: RowColumns, column: str, explained_output: ExplainedOutput
) -> np.ndarray:
    """Returns each image patch's attribution, of shape (grid_size, grid_size, targets)."""
    [pixels], max_evaluations = row[column].values[:], explainer.budget.max_segment_evaluations
    height, width, _ = pixels.shape
    grid_size = min(
        _MAX_GRID_SIZE, math.isqrt(max_evaluations // _MIN_EVALUATIONS_PER_PATCH), height, width
    )
    grid_rows = np.arange(height) * grid_size // height
    grid_columns = np.arange(width) * grid_size // width
    patch_indices = (grid_size * grid_rows[:, None] + grid_columns)[..., None]
    mean_color = pixels.mean(axis=(0, 1)).round().astype(pixels.dtype)

    def mask_image(coalitions: np.ndarray) -> np.ndarray:
        return np.where(coalitions[:, patch_indices], pixels, mean_color)

    attributions = _compute_segment_attributions(
        explainer, row, column, explained_output, mask_image, grid_size * grid_size, max_evaluations
    )
    return attributions.reshape(grid_size, grid_size, -1)


def _compute_segment_attributions(
    explainer: Explainer,
    row: RowColumns,
    column: str,
    explained_output: ExplainedOutput,
    apply_mask: Callable[[np.ndarray], np.ndarray],
    segment_count: int,
    max_evaluations: int,
) -> np.ndarray:
    """Returns Shapley values of shape (segment_count, targets).

    `apply_mask` maps coalitions of shape (n, segment_count) to n values of `column`.
    """
    predictor = explainer.predictor

    def evaluate_coalitions(row_indices: np.ndarray, coalitions: np.ndarray) -> np.ndarray:
        columns = {name: values[row_indices] for name, values in row.items() if name != column}
        columns[column] = ParsedColumn(row[column].column_format, apply_mask(coalitions))
        return explained_output.extract_values(predictor.predict(InputBatch(columns)).values)

    masked_output, row_output = evaluate_coalitions(
        np.zeros(2, int), np.repeat([[False], [True]], segment_count, axis=1)
    )
    # A long text takes far more memory than its preprocessed form.
    values_per_row = math.prod(predictor.run.preprocessor.shape) + len(row[column].values[0])
    batch_size = 1 + MAX_VALUES_PER_BATCH // values_per_row
    model = MaskedModel(
        evaluate_coalitions,
        masked_output[None],
        row_output,
        np.ones((1, segment_count), bool),
        batch_size,
    )
    return compute_shapley_values(model, max_evaluations).values + 0.0
