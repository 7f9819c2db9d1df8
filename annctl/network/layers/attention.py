"""Self-attention as a layer with one input, and learned position embeddings."""

from typing import Any, Self

from annctl.network.backend import keras, ops, tf

Shape = tuple[Any, ...]


@keras.saving.register_keras_serializable(package="annctl")
class SelfAttention(keras.layers.Layer):
    """Calls a Keras attention layer with its input as both the query and the value.

    Args:
        layer: The attention layer, such as `MultiHeadAttention`.
        use_causal_mask: Whether a position attends only to itself and to earlier positions.
    """

    def __init__(
        self, layer: keras.layers.Layer, use_causal_mask: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.layer = layer
        self.use_causal_mask = use_causal_mask
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        """Builds the attention layer for `input_shape`, (batch, *positions, features)."""
        if len(input_shape) < 3:
            raise ValueError(
                f"Attention expects the shape (positions, features), received {input_shape[1:]}. "
                "Put an Embedding of a text or a Reshape before it, or set data.window."
            )
        self.compute_output_shape(input_shape)

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        """Returns the attention output. Positions where `mask` is false are not attended to."""
        # MultiHeadAttention deletes the mask of its arguments, which other layers still need.
        return self._attend(tf.identity(inputs), mask, training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Returns the attention layer's output shape."""
        return tuple(self._attend(keras.KerasTensor(input_shape), None, None).shape)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments, with the attention layer serialized."""
        layer = keras.saving.serialize_keras_object(self.layer)
        return super().get_config() | {"layer": layer, "use_causal_mask": self.use_causal_mask}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Creates the layer from the result of `get_config`."""
        return cls(**config | {"layer": keras.saving.deserialize_keras_object(config["layer"])})

    def _attend(self, inputs: Any, mask: Any, training: bool | None) -> Any:
        options = {"training": training, "use_causal_mask": self.use_causal_mask}
        if isinstance(self.layer, keras.layers.Attention):
            masks = None if mask is None else [mask, mask]
            return self.layer([inputs, inputs], mask=masks, **options)
        if mask is not None:
            mask = ops.logical_and(ops.expand_dims(mask, -1), ops.expand_dims(mask, -2))
        return self.layer(inputs, inputs, attention_mask=mask, **options)


@keras.saving.register_keras_serializable(package="annctl")
class PositionEmbedding(keras.layers.Layer):
    """Adds a learned vector for each position to an input of shape (batch, positions, features).

    Masked positions are not counted, so padding at either end does not shift a sequence.

    Args:
        sequence_length: The number of vectors. Default: the input's number of positions.
        initializer: The initializer of the vectors.
    """

    def __init__(
        self, sequence_length: int | None = None, initializer: Any = "uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sequence_length = sequence_length
        self.initializer = keras.initializers.get(initializer)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        """Creates the vectors."""
        if len(input_shape) != 3:
            raise ValueError(
                f"Expected the shape (positions, features), received {input_shape[1:]}."
            )
        self.sequence_length = self.sequence_length or input_shape[1]
        if self.sequence_length < (input_shape[1] or 0):
            raise ValueError(
                f"sequence_length is {self.sequence_length}, but the input has "
                f"{input_shape[1]} positions. Remove sequence_length."
            )
        self.embeddings = self.add_weight(
            shape=(self.sequence_length, input_shape[2]),
            initializer=self.initializer,
            name="embeddings",
        )

    def call(self, inputs: Any, mask: Any = None) -> Any:
        """Returns `inputs` plus the vector of each position."""
        if mask is None:
            return inputs + self.embeddings[: ops.shape(inputs)[1]]
        positions = ops.maximum(ops.cumsum(ops.cast(mask, "int32"), axis=1) - 1, 0)
        return inputs + tf.gather(ops.convert_to_tensor(self.embeddings), positions)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Returns `input_shape`."""
        return input_shape

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        return super().get_config() | {
            "sequence_length": self.sequence_length,
            "initializer": keras.initializers.serialize(self.initializer),
        }
