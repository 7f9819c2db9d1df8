"""Transformer encoder for the BERT and ViT families, in stages that can run separately.

A batch of texts is truncated to its longest sequence, in every runtime. `compute_dtype` applies
only to the large matrix products; residual sums and normalization stay in float32.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from annctl.errors import UserError
from annctl.features.pretrained.architecture import TransformerArchitecture
from annctl.network.backend import keras, tf

_MASKED_SCORE = -1e4
WeightArrays = dict[str, np.ndarray]
WeightShapes = dict[str, tuple[int, ...]]


class _TransformerModule(keras.layers.Layer):
    """Base layer with named weights. If `values` is None they are zero until a model is loaded."""

    def __init__(
        self,
        architecture: TransformerArchitecture,
        shapes: WeightShapes,
        values: WeightArrays | None,
        name: str,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.architecture = architecture
        for weight_name, shape in shapes.items():
            initializer = (
                "zeros" if values is None else _make_initializer(values[weight_name], shape)
            )
            setattr(self, weight_name, self.add_weight(shape, initializer, name=weight_name))
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        """Saves each weight as Keras does, but in float16 if that is lossless."""
        arrays: dict[str, Any] = {}
        super().save_own_variables(arrays)
        for key, weight in arrays.items():
            values = np.asarray(weight)
            half_values = to_lossless_float16(values)
            store[key] = values if half_values is None else half_values

    def _apply_layer_norm(self, x: Any, gamma: Any, beta: Any) -> Any:
        centered = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(centered * centered, -1, keepdims=True)
        return (
            centered * tf.math.rsqrt(variance + self.architecture.layer_norm_epsilon) * gamma + beta
        )


def to_lossless_float16(values: np.ndarray) -> np.ndarray | None:
    """Returns `values` as float16, or None if that would change any of them."""
    with np.errstate(over="ignore"):
        half_values = values.astype(np.float16)
    return half_values if np.array_equal(half_values, values) else None


def _make_initializer(values: np.ndarray, shape: tuple[int, ...]) -> Callable[..., np.ndarray]:
    if values.shape != shape:
        raise UserError("the model's weights do not have the sizes that its config.json states.")
    return lambda shape, dtype: values.astype(dtype, copy=False)


class TransformerBlock(_TransformerModule):
    """Self-attention and a feed-forward network: pre-norm for images, post-norm for text."""

    def __init__(
        self, architecture: TransformerArchitecture, values: WeightArrays | None, name: str
    ) -> None:
        width, inner_width = architecture.hidden_size, architecture.intermediate_size
        kernels = dict.fromkeys(("query", "key", "value", "merge"), (width, width))
        kernels |= {"expand": (width, inner_width), "contract": (inner_width, width)}
        shapes: WeightShapes = {}
        for dense_name, shape in kernels.items():
            shapes |= {f"{dense_name}_kernel": shape, f"{dense_name}_bias": shape[1:]}
        for sublayer in ("attention", "hidden"):
            shapes |= dict.fromkeys((f"{sublayer}_gamma", f"{sublayer}_beta"), (width,))
            if architecture.family == "dinov2":
                shapes[f"{sublayer}_scale"] = (width,)
        super().__init__(architecture, shapes, values, name)

    def transform(self, x: Any, head_shape: Any, attention_bias: Any, compute_dtype: Any) -> Any:
        """Applies the block.

        Args:
            x: Hidden states of shape (batch * tokens, width).
            head_shape: The shape (batch, tokens, heads, head width).
            attention_bias: Added to the attention scores to mask padding, or None.
            compute_dtype: The dtype of the matrix products.
        """

        def dense(name: str, values: Any) -> Any:
            kernel, bias = (
                tf.cast(getattr(self, f"{name}_{part}"), compute_dtype)
                for part in ("kernel", "bias")
            )
            return tf.nn.bias_add(tf.matmul(values, kernel), bias)

        def attention(values: Any) -> Any:
            query, key, value = (
                tf.transpose(tf.reshape(dense(name, values), head_shape), (0, 2, 1, 3))
                for name in ("query", "key", "value")
            )
            scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
            scores *= (self.architecture.hidden_size // self.architecture.head_count) ** -0.5
            weights = tf.nn.softmax(scores if attention_bias is None else scores + attention_bias)
            context = tf.transpose(tf.matmul(tf.cast(weights, compute_dtype), value), (0, 2, 1, 3))
            return dense("merge", tf.reshape(context, (-1, self.architecture.hidden_size)))

        def feed_forward(values: Any) -> Any:
            return dense("contract", tf.nn.gelu(dense("expand", values)))

        for sublayer, function in (("attention", attention), ("hidden", feed_forward)):
            norm = getattr(self, f"{sublayer}_gamma"), getattr(self, f"{sublayer}_beta")
            sublayer_input = self._apply_layer_norm(x, *norm) if self.architecture.patch_size else x
            update = tf.cast(function(tf.cast(sublayer_input, compute_dtype)), tf.float32)
            if self.architecture.family == "dinov2":
                update *= getattr(self, f"{sublayer}_scale")
            x = (
                x + update
                if self.architecture.patch_size
                else self._apply_layer_norm(x + update, *norm)
            )
        return x


class TextEmbeddingAndPooling(_TransformerModule):
    """A text model's token embedding, before the blocks, and its pooling, after them."""

    def __init__(self, architecture: TransformerArchitecture, values: WeightArrays | None) -> None:
        width = architecture.hidden_size
        shapes = {
            "subwords": (architecture.vocabulary_size, width),
            "positions": (architecture.max_sequence_length, width),
        }
        super().__init__(
            architecture, {**shapes, "gamma": (width,), "beta": (width,)}, values, "ends"
        )

    def embed(self, ids: Any) -> tuple[Any, Any]:
        """Returns the hidden states, (batch, tokens, width), and a mask that is 0 for padding."""
        mask = tf.clip_by_value(ids, 0, 1)
        length = tf.cast(tf.maximum(tf.reduce_max(tf.reduce_sum(mask, 1)), 1), tf.int32)
        token_indices = tf.cast(
            tf.clip_by_value(ids[:, :length] - 1, 0, self.architecture.vocabulary_size - 1), "int32"
        )
        states = tf.gather(self.subwords, token_indices) + self.positions[:length]
        return self._apply_layer_norm(states, self.gamma, self.beta), mask[:, :length]

    def pool(self, states: Any, mask: Any) -> Any:
        """Returns the mean hidden state of the unmasked tokens."""
        weights = mask / tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1)
        return tf.reduce_sum(states * tf.expand_dims(weights, 2), 1)


class ImageEmbeddingAndPooling(_TransformerModule):
    """An image model's patch embedding, before the blocks, and its pooling, after them."""

    def __init__(
        self,
        architecture: TransformerArchitecture,
        grid: Sequence[int],
        values: WeightArrays | None,
    ) -> None:
        width = architecture.hidden_size
        shapes: WeightShapes = {
            "patch_kernel": (architecture.patch_size, architecture.patch_size, 3, width),
            # Includes the class token and the patch bias.
            "positions": (1 + grid[0] * grid[1], width),
        }
        super().__init__(
            architecture, {**shapes, "gamma": (width,), "beta": (width,)}, values, "ends"
        )

    def embed(self, pixels: Any) -> tuple[Any, None]:
        """Returns the hidden states of the class token and the patches, and no mask."""
        patches = tf.nn.conv2d(pixels, self.patch_kernel, self.architecture.patch_size, "VALID")
        patches = tf.reshape(
            patches, (-1, self.positions.shape[0] - 1, self.architecture.hidden_size)
        )
        return tf.pad(patches, [[0, 0], [1, 0], [0, 0]]) + self.positions, None

    def pool(self, states: Any, mask: None) -> Any:
        """Returns the class token's state concatenated with the mean patch state."""
        states = self._apply_layer_norm(states, self.gamma, self.beta)
        return tf.concat([states[:, 0], tf.reduce_mean(states[:, 1:], 1)], axis=-1)


class Transformer(keras.layers.Layer):
    """Encodes each token sequence or image as a vector.

    Args:
        architecture: The model's family and dimensions.
        grid: Number of patches along an image's height and width. Empty for text.
        values: The embedding and pooling weights, then each block's. None initializes to zero.
    """

    def __init__(
        self,
        architecture: TransformerArchitecture,
        grid: Sequence[int],
        values: Sequence[WeightArrays] | None,
    ) -> None:
        super().__init__(name="transformer", dtype="float32")
        self.architecture = architecture
        no_values: list[WeightArrays | None] = [None] * (1 + architecture.layer_count)
        embedding_values, *block_values = values or no_values
        self.ends = (
            ImageEmbeddingAndPooling(architecture, grid, embedding_values)
            if architecture.patch_size
            else TextEmbeddingAndPooling(architecture, embedding_values)
        )
        self.blocks = [
            TransformerBlock(architecture, weights, f"block_{number}")
            for number, weights in enumerate(block_values, 1)
        ]
        self.built = True

    def call(self, inputs: Any) -> Any:
        """Returns the pooled vectors."""
        states, mask = self.ends.embed(inputs)
        return self.ends.pool(run_blocks(self.blocks, states, mask, tf.float32), mask)


def run_blocks(
    blocks: Sequence[TransformerBlock], states: Any, mask: Any, compute_dtype: Any
) -> Any:
    """Applies `blocks` to `states` of shape (batch, tokens, width). `mask` may be None."""
    if not blocks:
        return states
    architecture, token_count = blocks[0].architecture, states.shape[1] or tf.shape(states)[1]
    head_shape = tf.stack(
        [
            -1,
            token_count,
            architecture.head_count,
            architecture.hidden_size // architecture.head_count,
        ]
    )
    attention_bias = (
        None if mask is None else _MASKED_SCORE * (1 - tf.reshape(mask, (-1, 1, 1, token_count)))
    )
    x = tf.reshape(states, (-1, architecture.hidden_size))
    for block in blocks:
        x = block.transform(x, head_shape, attention_bias, compute_dtype)
    return tf.reshape(x, (-1, token_count, architecture.hidden_size))
