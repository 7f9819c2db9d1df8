"""Output layer for one-step-ahead prediction of a time series."""

from typing import Any

import numpy as np

from annctl.network.backend import keras, ops


@keras.saving.register_keras_serializable(package="annctl")
class Forecast(keras.layers.Layer):
    """Linear autoregression on the target, plus a correction from a recurrent layer.

    The initial output is the last observed value (the naive forecast), so training only has to
    learn the change. Maps (batch, steps, channels) to (batch, 1).

    Args:
        layer: Recurrent layer that reads the whole window.
        source: Index of the target among the input channels.
    """

    def __init__(self, layer: keras.layers.Layer, source: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = layer
        self.source = source
        self.correction = keras.layers.Dense(1, kernel_initializer="zeros", name="correction")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Creates one weight per lag, and the weights of the correction."""
        self.layer.build(input_shape)
        self.correction.build(self.layer.compute_output_shape(input_shape))
        self.lags = self.add_weight((input_shape[1], 1), "zeros", name="lags")

    def call(self, window: Any, training: bool = False) -> Any:
        """Returns the predicted next value of each window."""
        last_step = np.eye(self.lags.shape[0], dtype=np.float32)[:, -1:]
        autoregression = ops.matmul(window[:, :, self.source], self.lags + last_step)
        return autoregression + self.correction(self.layer(window, training=training))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns (batch, 1)."""
        return input_shape[0], 1

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor arguments."""
        config = {"layer": keras.layers.serialize(self.layer), "source": self.source}
        return super().get_config() | config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Forecast:
        """Creates the layer from the result of `get_config`."""
        return cls(**config | {"layer": keras.layers.deserialize(config["layer"])})
