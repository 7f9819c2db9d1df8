"""Builds coalitions by copying a preprocessed row's features into background rows."""

from collections.abc import Callable

import numpy as np

from annctl.explain.shapley import MaskedModel
from annctl.features.preprocessor import Preprocessor

MAX_VALUES_PER_BATCH = 1 << 22


def get_feature_indices(preprocessor: Preprocessor) -> np.ndarray:
    """Returns the index of the feature behind each element of a preprocessed row's last axis."""
    feature_indices = np.zeros(preprocessor.shape[-1], np.intp)
    for feature_index, name in enumerate(
        [] if preprocessor.is_single_raw_image else preprocessor.features_by_column
    ):
        feature_indices[preprocessor.indices_by_column[name]] = feature_index
    return feature_indices


def build_masked_model(
    predict: Callable[[np.ndarray], np.ndarray],
    row: np.ndarray,
    background_rows: np.ndarray,
    feature_indices: np.ndarray,
    endpoint_outputs: tuple[np.ndarray, np.ndarray],
    output_width: int,
) -> MaskedModel:
    """Builds the `MaskedModel` of one preprocessed row.

    Args:
        predict: Maps preprocessed rows to explained values of shape (rows, targets).
        row: The preprocessed row to explain.
        background_rows: Preprocessed rows of shape (background_rows, *row.shape).
        feature_indices: The result of `get_feature_indices`.
        endpoint_outputs: The explained values of `background_rows`, and those of `row`.
        output_width: Width of the model's raw output, which counts towards the batch size.
    """

    def evaluate_coalitions(background_indices: np.ndarray, coalitions: np.ndarray) -> np.ndarray:
        mask = np.expand_dims(coalitions[:, feature_indices], tuple(range(1, row.ndim)))
        return predict(np.where(mask, row, background_rows[background_indices]))

    is_element_different = (
        (background_rows != row).reshape(len(background_rows), -1, len(feature_indices)).any(axis=1)
    )
    is_different = np.zeros((len(background_rows), feature_indices.max() + 1), bool)
    background_indices, element_indices = np.nonzero(is_element_different)
    is_different[background_indices, feature_indices[element_indices]] = True
    return MaskedModel(
        evaluate_coalitions,
        *endpoint_outputs,
        is_different,
        batch_size=1 + MAX_VALUES_PER_BATCH // (row.size + output_width),
    )
