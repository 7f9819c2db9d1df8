"""Linear skip connection from a text's tokens to the logits of multi-label targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from annctl.network.backend import keras, ops

_GAIN = 3.0  # Lets one keyword determine its label within a short training run.
_TOKEN_DROPOUT = 0.25  # Token dropout, so that a label also learns its weaker keywords.
_BUCKETS_PER_LABEL = 3  # Used when there are more labels than buckets.


class LinearSkipConnection(keras.layers.Layer):
    """Computes each member's output logits as a weighted sum of token embeddings.

    Each label has its own bucket of the embedding. If there are more labels than buckets, labels
    share buckets by signed feature hashing.

    Args:
        shape: Shape of the embeddings: (tokens, members, buckets).
        units: Width of the network's output layer.
        spans: One (start unit, exclusive end unit, initial logit) per multi-label target. Units
            outside every span output 0.
    """

    def __init__(self, shape: tuple[int, ...], units: int, spans: Sequence[Sequence[Any]]) -> None:
        super().__init__(name="shortcut", dtype="float32")
        _, members, width = shape
        self._initial_logits, is_label = np.zeros(units, np.float32), np.zeros(units, bool)
        for start, end, logit in spans:
            if not 0 <= start < end <= units:
                raise ValueError(f"A span must lie within {units} units, found {start} to {end}.")
            self._initial_logits[start:end], is_label[start:end] = logit, True
        self.embeddings = self.add_weight(shape, "zeros", name="shortcut_embeddings")
        initializer = keras.initializers.Constant(_make_hash_projection(members, width, is_label))
        self.hash_projection = self.add_weight(
            (members, width, units), initializer, trainable=False, name="codes"
        )
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def call(self, token_indices: Any, weights: Any, training: bool = False) -> Any:
        """Maps token indices and weights of shape (batch, length) to (batch, members, units)."""
        if training:
            weights = keras.random.dropout(weights, _TOKEN_DROPOUT, seed=self.seed_generator)
        buckets = ops.transpose(sum_embeddings(self.embeddings, token_indices, weights), (1, 0, 2))
        return (
            ops.transpose(ops.matmul(buckets, self.hash_projection), (1, 0, 2))
            + self._initial_logits
        )


def sum_embeddings(embeddings: Any, token_indices: Any, weights: Any) -> Any:
    """Returns the weighted sum of each text's token embeddings, as (batch, members, width).

    Args:
        embeddings: Table of shape (tokens, members, width).
        token_indices: Indices into the table, of shape (batch, length).
        weights: Token weights of shape (batch, length).
    """
    _, members, width = embeddings.shape
    vectors = ops.take(embeddings, token_indices, axis=0)
    flattened = ops.reshape(vectors, (-1, token_indices.shape[1], members * width))
    return ops.reshape(ops.matmul(weights[:, None], flattened), (-1, members, width))


def _make_hash_projection(members: int, width: int, is_label: np.ndarray) -> np.ndarray:
    """Returns the fixed projection from buckets to units, of shape (members, width, units)."""
    projection, labels = (
        np.zeros((members, width, len(is_label)), np.float32),
        np.flatnonzero(is_label),
    )
    if len(labels) <= width:
        projection[:, np.arange(len(labels)), labels] = _GAIN
        return projection
    rng, buckets_per_label = np.random.default_rng(0), min(_BUCKETS_PER_LABEL, width)
    for member in range(members):
        buckets = rng.random((width, len(labels))).argsort(axis=0)[:buckets_per_label]
        # Random signs make the collisions in a bucket cancel in expectation.
        signs = rng.choice([-1, 1], buckets.shape)
        projection[member, buckets, labels] = signs * _GAIN / buckets_per_label**0.5
    return projection
