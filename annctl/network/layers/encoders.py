"""Input layer that applies per-column encoders to images, token sequences and ids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from annctl.network.backend import keras, ops


@keras.saving.register_keras_serializable(package="annctl")
class ColumnEncoders(keras.layers.Layer):
    """Concatenates the inputs that need no encoder with each encoder's output vector.

    Args:
        encoders: One built `keras.Sequential` per encoded column.
        starts: For each encoder, the index of its first value in the flat input.
    """

    def __init__(self, encoders: Sequence[Any], starts: Sequence[int], **kwargs: Any) -> None:
        kwargs.setdefault("dtype", "float32")  # Half precision cannot hold ids.
        super().__init__(**kwargs)
        self.encoders = list(encoders)
        self.starts = tuple(starts)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Finds the input spans that no encoder consumes."""
        edges = sorted(edge for span in self._get_encoder_spans() for edge in span)
        boundaries = [0, *edges, input_shape[-1]]
        gaps = zip(boundaries[::2], boundaries[1::2], strict=True)
        self._passthrough_spans = tuple((start, end) for start, end in gaps if start < end)

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Returns the passthrough inputs followed by the encoders' vectors."""
        parts = self.get_passthrough_inputs(inputs)
        for encoder, encoder_input in zip(
            self.encoders, self.get_encoder_inputs(inputs), strict=True
        ):
            parts.append(ops.cast(encoder(encoder_input, training=training), "float32"))
        return ops.concatenate(parts, axis=-1)

    def get_encoder_inputs(self, inputs: Any) -> list[Any]:
        """Returns each encoder's slice of `inputs`, reshaped to the encoder's input shape."""
        return [
            ops.reshape(inputs[:, start:end], (-1, *encoder.input_shape[1:]))
            for encoder, (start, end) in zip(self.encoders, self._get_encoder_spans(), strict=True)
        ]

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns (batch, passthrough width + total width of the encoders' vectors)."""
        consumed_width = sum(end - start for start, end in self._get_encoder_spans())
        encoded_width = sum(encoder.output_shape[-1] for encoder in self.encoders)
        return input_shape[0], input_shape[-1] - consumed_width + encoded_width

    def get_passthrough_inputs(self, inputs: Any) -> list[Any]:
        """Returns the slices of `inputs` that no encoder consumes."""
        return [inputs[:, start:end] for start, end in self._passthrough_spans]

    def replace_encoders(self, stacks: Sequence[tuple[Any, list[Any]]]) -> ColumnEncoders:
        """Returns a new layer whose encoder inputs follow all the passthrough inputs.

        Args:
            stacks: The input shape and the layers of each new encoder.
        """
        encoders = [_build_sequential(shape, layers) for shape, layers in stacks]
        passthrough_width = sum(end - start for start, end in self._passthrough_spans)
        starts = np.cumsum([passthrough_width, *(math.prod(shape) for shape, _ in stacks[:-1])])
        return ColumnEncoders(encoders, starts.tolist())

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments, with the encoders serialized."""
        encoders = [keras.saving.serialize_keras_object(encoder) for encoder in self.encoders]
        return super().get_config() | {"encoders": encoders, "starts": list(self.starts)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> ColumnEncoders:
        """Creates the layer from the result of `get_config`."""
        encoders = [keras.saving.deserialize_keras_object(entry) for entry in config["encoders"]]
        return cls(**config | {"encoders": encoders})

    def _get_encoder_spans(self) -> list[tuple[int, int]]:
        sizes = (math.prod(encoder.input_shape[1:]) for encoder in self.encoders)
        return [(start, start + size) for start, size in zip(self.starts, sizes, strict=True)]


def _build_sequential(shape: tuple[int, ...], layers: list[Any]) -> Any:
    return keras.Sequential([keras.Input(shape), *(layers or [keras.layers.Identity()])])
