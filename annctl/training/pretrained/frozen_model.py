"""Runs the frozen part of a pretrained model once for each distinct input."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from annctl.network.backend import tf
from annctl.network.layers import Pretrained
from annctl.network.layers.transformer import run_blocks
from annctl.network.memory import require_memory
from annctl.training.policy import EncoderSettings
from annctl.training.pretrained.embedding_cache import EmbeddingCache, compute_cache_key

_TOKENS_PER_BACKBONE_IMAGE = 64  # What an image counts as in a convolutional network's batch.


class FrozenModel:
    """Computes and caches the embeddings of a frozen `Pretrained` layer.

    Inputs are token ids of shape (rows, tokens) or images of shape (rows, height, width, channels).

    Attributes:
        layer: The pretrained layer.
        settings: The precision and batch size.
        tuned_block_count: Number of top transformer blocks that will be fine-tuned.
        hidden_states: The input of those blocks for each distinct row, of shape (tokens, width).
    """

    def __init__(
        self,
        layer: Pretrained,
        input_shape: tuple[int, ...],
        settings: EncoderSettings,
        tuned_block_count: int = 0,
    ) -> None:
        self.layer = layer
        self.settings = settings
        self.tuned_block_count = (
            min(tuned_block_count, layer.architecture.layer_count) if layer.architecture else 0
        )
        self.hidden_states: list[np.ndarray] = []
        self._input_shape = input_shape
        self._state_bytes = 0
        self._state_indices: dict[bytes, int] = {}
        self._embeddings: dict[bytes, np.ndarray] = {}
        # The batch size differs by device, as does rounding, so a device's results never depend on
        # what another has cached.
        input_settings = (input_shape[:-1], layer.scale, layer.offset, layer.architecture)
        self._disk_cache = EmbeddingCache.from_weights(layer.weights, input_settings, settings)

    def compute_embeddings(self, inputs: np.ndarray) -> np.ndarray:
        """Returns the embeddings, of shape (rows, width)."""
        keys = self._compute_keys(inputs)
        missing_keys = [key for key in set(keys) if key not in self._embeddings]
        self._embeddings |= self._disk_cache.read_embeddings(missing_keys)
        new_embeddings: dict[bytes, np.ndarray] = {}
        for batch_keys, batch in self._iterate_uncached_batches(inputs, keys, self._embeddings):
            if self.layer.architecture:
                embeddings = self._upper_graph(*self._compute_hidden_states(batch_keys, batch))
            else:
                embeddings = self._full_graph(batch)
            new_embeddings |= dict(zip(batch_keys, embeddings.numpy(), strict=True))
        if new_embeddings:
            self._disk_cache.write_embeddings(new_embeddings)
            self._embeddings |= new_embeddings
        return np.array([self._embeddings[key] for key in keys])

    def cache_hidden_states(self, inputs: np.ndarray) -> np.ndarray:
        """Returns each row's index in `hidden_states`, as float32 of shape (rows, 1)."""
        keys = self._compute_keys(inputs)
        for batch_keys, batch in self._iterate_uncached_batches(inputs, keys, self._state_indices):
            self._compute_hidden_states(batch_keys, batch)
        return np.array([[self._state_indices[key]] for key in keys], np.float32)

    def _compute_keys(self, inputs: np.ndarray) -> list[bytes]:
        """Hashes each text's token ids without padding, or each image's 8-bit pixels."""
        if inputs.ndim == 2:
            return [compute_cache_key(token_ids[token_ids > 0]) for token_ids in inputs]
        return [compute_cache_key(np.rint(255 * image).astype(np.uint8)) for image in inputs]

    def _iterate_uncached_batches(
        self, inputs: np.ndarray, keys: list[bytes], cached: dict[bytes, Any]
    ) -> Iterator[tuple[list[bytes], np.ndarray]]:
        """Yields the keys and values of the distinct rows not in `cached`, longest first."""
        index_by_key = {key: index for index, key in enumerate(keys) if key not in cached}
        token_counts = self._count_tokens(inputs)
        indices = sorted(index_by_key.values(), key=lambda index: -token_counts[index])
        start = 0
        while start < len(indices):
            batch_size = max(1, self.settings.tokens_per_batch // token_counts[indices[start]])
            batch_indices = indices[start : start + batch_size]
            yield [keys[index] for index in batch_indices], inputs[batch_indices]
            start += len(batch_indices)

    def _count_tokens(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.ndim == 2:
            return np.count_nonzero(inputs, axis=1)
        tokens_per_image = _TOKENS_PER_BACKBONE_IMAGE
        if self.layer.architecture:
            tokens_per_image = self.layer.backbone.ends.positions.shape[0]
        return np.full(len(inputs), tokens_per_image)

    def _compute_hidden_states(self, keys: list[bytes], batch: np.ndarray) -> tuple[Any, Any]:
        """Returns the lower blocks' output and its mask. Caches the output for fine-tuning."""
        states, mask = self._lower_graph(batch)
        if self.tuned_block_count:
            float16_states = tf.cast(states, tf.float16).numpy()
            self._state_bytes += float16_states.nbytes
            hint = "Set fit.fine_tune.layers to 0, or give the column a smaller length or size."
            require_memory(2 * self._state_bytes, "Fine-tuning on these rows", hint)
            token_counts = self._count_tokens(batch)
            for key, sequence, token_count in zip(keys, float16_states, token_counts, strict=True):
                self._state_indices[key] = len(self.hidden_states)
                self.hidden_states.append(sequence[:token_count])
        return states, mask

    @cached_property
    def _full_graph(self) -> Callable[..., Any]:
        """From inputs to embeddings."""
        return self._compile_for_inputs(self.layer)

    @cached_property
    def _lower_graph(self) -> Callable[..., Any]:
        """From inputs to the hidden states and mask that enter the fine-tuned blocks."""
        backbone = self.layer.backbone
        blocks = backbone.blocks[: len(backbone.blocks) - self.tuned_block_count]

        def run_lower_blocks(inputs: Any) -> tuple[Any, Any]:
            states, mask = backbone.ends.embed(self.layer.scale_inputs(inputs))
            return run_blocks(blocks, states, mask, self.settings.inference_dtype), mask

        return self._compile_for_inputs(run_lower_blocks)

    @cached_property
    def _upper_graph(self) -> Callable[..., Any]:
        """From the output of `_lower_graph` to embeddings."""
        backbone = self.layer.backbone
        blocks = backbone.blocks[len(backbone.blocks) - self.tuned_block_count :]

        def run_upper_blocks(states: Any, mask: Any) -> Any:
            return backbone.ends.pool(
                run_blocks(blocks, states, mask, self.settings.inference_dtype), mask
            )

        mask_spec = tf.TensorSpec([None, None]) if len(self._input_shape) == 1 else None
        specs = (tf.TensorSpec([None, None, backbone.architecture.hidden_size]), mask_spec)
        return tf.function(run_upper_blocks, autograph=False).get_concrete_function(*specs)

    def _compile_for_inputs(self, function: Callable[[Any], Any]) -> Callable[..., Any]:
        spec = tf.TensorSpec([None, *self._input_shape])
        return tf.function(lambda batch: function(batch), input_signature=[spec], autograph=False)
