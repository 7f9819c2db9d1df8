"""The step activation and the SwiGLU layer, which Keras does not provide."""

from functools import partial
from typing import Any

from annctl.network.backend import keras, ops


@keras.saving.register_keras_serializable(package="annctl")
def step(x: Any) -> Any:
    """Heaviside step function: 1 where `x >= 0`, otherwise 0."""
    return ops.cast(x >= 0, x.dtype)


@keras.saving.register_keras_serializable(package="annctl")
class SwiGLU(keras.layers.Layer):
    """Gated linear unit with SiLU gating (Shazeer, 2020): `silu(x W + b) * (x V + c)`.

    Args:
        units: Size of the output's last axis.
        use_bias: Whether the two projections have a bias.
    """

    def __init__(self, units: int, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.use_bias = use_bias
        projection = partial(keras.layers.Dense, units, use_bias=use_bias, dtype=self.dtype_policy)
        self.gate = projection(activation="silu", name="gate")
        self.value = projection(name="value")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """Creates the weights of both projections."""
        self.gate.build(input_shape)
        self.value.build(input_shape)

    def call(self, inputs: Any) -> Any:
        """Returns the value projection multiplied by the gate."""
        return self.gate(inputs) * self.value(inputs)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Returns `(..., units)`."""
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        return super().get_config() | {"units": self.units, "use_bias": self.use_bias}
