"""The layer, optimizer and helpers for fine-tuning the top blocks of a pretrained encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from annctl.network.backend import keras, ops, tf
from annctl.network.internals import get_variable_index
from annctl.network.layers import TableEmbedding
from annctl.network.layers.transformer import run_blocks
from annctl.training.pretrained.frozen_model import FrozenModel

_WARMUP_FRACTION = 0.1
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class TrainableTopBlocks(keras.layers.Layer):
    """The trainable top blocks of a transformer, applied to cached hidden states.

    The input has shape (rows, 1) and holds indices into the frozen model's `hidden_states`, which
    this layer takes over. The output has shape (rows, embedding width).

    Attributes:
        token_counts: The length of each cached sequence.
    """

    def __init__(self, frozen_model: FrozenModel) -> None:
        super().__init__(dtype="float32")
        backbone = frozen_model.layer.backbone
        self.blocks = list(backbone.blocks[-frozen_model.tuned_block_count :])
        for block in self.blocks:
            block.trainable = True
        self._architecture, self._pool = backbone.architecture, backbone.ends.pool
        self._settings = frozen_model.settings
        self.token_counts = np.array(
            [len(states) for states in frozen_model.hidden_states], np.int32
        )
        self._offsets = tf.constant(
            np.cumsum(self.token_counts, dtype=np.int32) - self.token_counts
        )
        self._lengths = tf.constant(self.token_counts)
        flat_states = np.concatenate(frozen_model.hidden_states)
        frozen_model.hidden_states.clear()  # Frees one copy before `tf.constant` makes another.
        self._flat_states = tf.constant(flat_states)
        self.supports_jit = False  # The length of a batch depends on its rows.
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Returns the pooled embedding of each row."""
        sequence_indices = tf.cast(inputs, tf.int32)
        lengths = tf.gather(self._lengths, sequence_indices)
        positions = tf.range(tf.reduce_max(lengths))
        offsets = tf.gather(self._offsets, sequence_indices)
        token_indices = offsets + tf.minimum(positions, lengths - 1)
        states = tf.cast(tf.gather(self._flat_states, token_indices), tf.float32)
        mask = None if self._architecture.patch_size else tf.cast(positions < lengths, tf.float32)
        dtype = self._settings.training_dtype if training else self._settings.inference_dtype
        return self._pool(run_blocks(self.blocks, states, mask, dtype), mask)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns (rows, embedding width)."""
        return input_shape[0], self._architecture.output_size


class WarmupDecayAdam(keras.optimizers.Optimizer):
    """Adam with linear warmup, then linear decay to 0 at `step_count`.

    It uses TensorFlow's fused kernel: Keras' Adam takes longer than the gradient computation.
    """

    def __init__(self, learning_rate: float, step_count: int) -> None:
        super().__init__(learning_rate=learning_rate)
        self._step_count = step_count

    def build(self, variables: list[Any]) -> None:
        """Creates the first and second moment estimates."""
        if self.built:
            return
        super().build(variables)
        # Adam would update a rare id's embedding as much as any other, and memorize its row.
        self._is_frozen = tuple(variable.name.endswith("_embeddings") for variable in variables)
        self._first_moments, self._second_moments = self.add_optimizer_variables(
            variables, ["mean", "square"]
        )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Applies one Adam update to `variable`."""
        index = get_variable_index(self, variable)
        if self._is_frozen[index]:
            return
        step = ops.cast(self.iterations + 1, "float32")
        fraction_done = step / (self._step_count + 1)
        warmup_factor = fraction_done / _WARMUP_FRACTION
        decay_factor = (1 - fraction_done) / (1 - _WARMUP_FRACTION)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._first_moments[index].handle,
            v=self._second_moments[index].handle,
            beta1_power=_BETA_1**step,
            beta2_power=_BETA_2**step,
            lr=learning_rate * ops.relu(ops.minimum(warmup_factor, decay_factor)),
            beta1=_BETA_1,
            beta2=_BETA_2,
            epsilon=_EPSILON,
            grad=tf.convert_to_tensor(gradient),
        )


@contextmanager
def disable_bag_of_words(layers: list[Any]) -> Iterator[None]:
    """Zeroes the bag-of-words features within the block.

    They already fit the training rows, and would leave no error for the encoder to train on.
    """
    weights = get_idf_weights(layers)
    saved_values = [weight.numpy() for weight in weights]
    zero_weights(weights)
    yield
    for weight, values in zip(weights, saved_values, strict=True):
        weight.assign(values)


def get_idf_weights(layers: list[Any]) -> list[Any]:
    """Returns the IDF weights of each `TableEmbedding` that has text columns."""
    return [
        layer.idf_weights for layer in layers if isinstance(layer, TableEmbedding) and layer.texts
    ]


def zero_weights(weights: list[Any]) -> None:
    """Assigns 0 to each variable in `weights`."""
    for weight in weights:
        weight.assign(np.zeros(weight.shape, np.float32))
