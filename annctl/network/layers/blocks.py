"""Layers that contain other layers: sequences, residual blocks and parallel branches."""

import math
from collections.abc import Sequence
from typing import Any, Self

from annctl.network.backend import keras, ops

Shape = tuple[Any, ...]


class Block(keras.layers.Layer):
    """Base class of the layers that contain others. Each sublayer casts and masks its own input."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.supports_masking = True

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Returns None, since the last sublayer attaches any mask to the output."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Returns the shape of `call`'s result, and builds the sublayers that are not built."""
        return tuple(self.call(keras.KerasTensor(input_shape)).shape)

    def build(self, input_shape: Shape) -> None:
        """Builds the sublayers."""
        self.compute_output_shape(input_shape)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Creates the layer from the result of `get_config`."""
        return cls(**keras.saving.deserialize_keras_object(config))

    def _serialize_arguments(self, **arguments: Any) -> dict[str, Any]:
        return super().get_config() | keras.saving.serialize_keras_object(arguments)


@keras.saving.register_keras_serializable(package="annctl")
class Pipeline(Block):
    """Applies `layers` in sequence."""

    def __init__(self, layers: Sequence[keras.layers.Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layers = list(layers)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Returns the last layer's output."""
        for layer in self.layers:
            inputs = layer(inputs, training=training)
        return inputs

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments, with the layers serialized."""
        return self._serialize_arguments(layers=list(self.layers))


@keras.saving.register_keras_serializable(package="annctl")
class Repeat(Pipeline):
    """The copies of a config's `Repeat`, in sequence."""


@keras.saving.register_keras_serializable(package="annctl")
class Branch(Pipeline):
    """One branch of `Parallel`."""


@keras.saving.register_keras_serializable(package="annctl")
class Residual(Pipeline):
    """Adds its input to the output of `layers`.

    Args:
        layers: The residual function.
        merge: An `Add` layer.
        projection: Maps the input to the shape of that output. None if the shapes are equal.
    """

    def __init__(
        self,
        layers: Sequence[keras.layers.Layer],
        merge: keras.layers.Layer,
        projection: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layers, **kwargs)
        self.projection = projection
        self.merge = merge

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Returns the sum of the shortcut and the layers' output."""
        shortcut = inputs if self.projection is None else self.projection(inputs)
        return self.merge([shortcut, super().call(inputs, training)])

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments, with the layers serialized."""
        return self._serialize_arguments(
            layers=list(self.layers), merge=self.merge, projection=self.projection
        )


@keras.saving.register_keras_serializable(package="annctl")
class Parallel(Block):
    """Applies each of `branches` to the input, and combines their outputs.

    Args:
        branches: The branches.
        merge: A Keras merging layer, or None for a single branch.
    """

    def __init__(
        self, branches: Sequence[Branch], merge: keras.layers.Layer | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.branches = list(branches)
        self.merge = merge

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Returns the merged outputs of the branches."""
        outputs = [branch(inputs, training=training) for branch in self.branches]
        return outputs[0] if self.merge is None else self.merge(outputs)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments, with the layers serialized."""
        return self._serialize_arguments(branches=list(self.branches), merge=self.merge)


@keras.saving.register_keras_serializable(package="annctl")
class ColumnSelector(keras.layers.Layer):
    """Selects the values of some columns from the last axis of a network's input.

    Args:
        columns: The column names, for display.
        spans: The `[start, end)` ranges of the last axis to concatenate.
        shape: The shape that replaces the last axis: () for one id, or the shape of an image.
    """

    def __init__(
        self,
        columns: Sequence[str],
        spans: Sequence[Sequence[int]],
        shape: Sequence[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # Half precision cannot hold ids.
        self.columns = tuple(columns)
        self.spans = tuple((start, end) for start, end in spans)
        self.shape = tuple(shape)

    def call(self, inputs: Any) -> Any:
        """Returns the selected values."""
        parts = [inputs[..., start:end] for start, end in self.spans]
        selected = ops.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        if len(self.shape) == 1:
            return selected
        return ops.reshape(selected, (-1, *inputs.shape[1:-1], *self.shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Returns `input_shape` with `shape` instead of its last axis."""
        return *input_shape[:-1], *self.shape

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        arguments = {"columns": self.columns, "spans": self.spans, "shape": self.shape}
        return super().get_config() | arguments


def make_projection(
    input_shape: Shape, output_shape: Shape, **kwargs: Any
) -> keras.layers.Layer | None:
    """Returns a Dense layer, or a strided 1x1 convolution, from `input_shape` to `output_shape`.

    Returns None if neither gives that shape. `kwargs` are arguments of the layer.
    """
    if len(input_shape) != len(output_shape) or len(input_shape) < 2:
        return None
    sizes = list(zip(input_shape[1:-1], output_shape[1:-1], strict=True))
    if all(before == after for before, after in sizes):
        return keras.layers.Dense(output_shape[-1], **kwargs)
    strides = [math.ceil(before / after) for before, after in sizes]
    strided_sizes = [
        math.ceil(before / stride) for (before, _), stride in zip(sizes, strides, strict=True)
    ]
    if len(sizes) > 3 or strided_sizes != list(output_shape[1:-1]):
        return None
    convolution = getattr(keras.layers, f"Conv{len(sizes)}D")
    return convolution(output_shape[-1], 1, strides=strides, **kwargs)
