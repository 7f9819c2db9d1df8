"""The networks of the example configs, written in Keras' functional API.

Each function takes the shape of one row, each embedding's vocabulary size and the output width.
A model on ratings has one input for each column.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers

Shape = tuple[int, ...]


def build_residual_mlp(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/residual_mlp.yaml."""
    inputs = keras.Input(shape)
    x = layers.Dense(32)(inputs)
    for _ in range(3):
        hidden = layers.LayerNormalization()(x)
        hidden = layers.Dense(64, "relu")(hidden)
        x = x + layers.Dense(32)(layers.Dropout(0.1)(hidden))
    return keras.Model(inputs, layers.Dense(units, "sigmoid")(x))


def build_wide_and_deep(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/wide_and_deep.yaml."""
    user, film, genre, age = (keras.Input((1,)) for _ in range(4))
    one_hot = layers.CategoryEncoding(id_counts[2], "one_hot")(genre)
    wide = layers.Dense(units)(layers.concatenate([age, one_hot]))
    embeddings = [
        layers.Flatten()(layers.Embedding(id_count, size)(ids))
        for ids, id_count, size in zip((user, film, genre), id_counts, (8, 8, 2), strict=True)
    ]
    deep = layers.Dense(64, "relu")(layers.concatenate([*embeddings, age]))
    deep = layers.Dense(32, "relu")(deep)
    return keras.Model([user, film, genre, age], wide + layers.Dense(units)(deep))


def build_matrix_factorization(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/matrix_factorization.yaml."""

    def embed(ids: Any, id_count: int, size: int, penalty: float) -> Any:
        regularizer = keras.regularizers.L2(penalty)
        embedding = layers.Embedding(id_count, size, embeddings_regularizer=regularizer)
        return layers.Flatten()(embedding(ids))

    user, film = keras.Input((1,)), keras.Input((1,))
    user_count, film_count = id_counts[:2]
    factors = [embed(user, user_count, 16, 2e-4), embed(film, film_count, 16, 2e-4)]
    biases = [embed(user, user_count, 1, 5e-5), embed(film, film_count, 1, 5e-5)]
    return keras.Model([user, film], layers.add([layers.dot(factors, axes=1), *biases]))


def build_resnet(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/resnet.yaml."""

    def convolve(x: Any, filters: int, strides: int) -> Any:
        x = layers.Conv2D(filters, 3, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    inputs = keras.Input(shape)
    x = layers.RandomTranslation(0.1, 0.1)(layers.RandomFlip("horizontal")(inputs))
    x = layers.Conv2D(16, 3, 2, "same", activation="relu")(x)
    for filters, strides in ((16, 1), (32, 2)):
        hidden = convolve(layers.ReLU()(convolve(x, filters, strides)), filters, 1)
        shortcut = x if strides == 1 else layers.Conv2D(filters, 1, strides)(x)
        x = layers.ReLU()(shortcut + hidden)
    return keras.Model(inputs, layers.Dense(units, "softmax")(layers.GlobalAveragePooling2D()(x)))


def build_transformer(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/transformer.yaml. Its texts are padded at the end."""
    tokens = keras.Input(shape)
    is_token = keras.ops.not_equal(tokens, 0)
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    x = layers.Embedding(id_counts[0], 32)(tokens) + layers.Embedding(shape[0], 32)(positions)
    for _ in range(2):
        attended = layers.MultiHeadAttention(2, 16)(x, x, attention_mask=is_token[:, None, :])
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        hidden = layers.Dense(64, "relu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(32)(hidden))
    pooled = layers.GlobalAveragePooling1D()(x, mask=is_token)
    return keras.Model(tokens, layers.Dense(units, "softmax")(pooled))


def build_rent_ceiling(shape: Shape, id_counts: list[int], units: int) -> keras.Model:
    """Returns the network of configs/plugins/rent_ceiling.yaml, whose plugin must be imported."""
    inputs = keras.Input(shape)
    gated = keras.saving.get_registered_object("Custom>FeatureGate")(limit=3)(inputs)
    return keras.Model(inputs, layers.Dense(units)(layers.Dense(32, "relu")(gated)))


BUILDERS: dict[str, Callable[[Shape, list[int], int], keras.Model]] = {
    "residual_mlp": build_residual_mlp,
    "wide_and_deep": build_wide_and_deep,
    "matrix_factorization": build_matrix_factorization,
    "resnet": build_resnet,
    "transformer": build_transformer,
    "plugins/rent_ceiling": build_rent_ceiling,
}
