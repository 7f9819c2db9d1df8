"""A custom layer and loss for rent_ceiling.yaml. Import them with `--plugin my_code.py`."""

import keras
from keras import ops


@keras.saving.register_keras_serializable()
class FeatureGate(keras.layers.Layer):
    """Multiplies each input by a learned gate from 0 to `limit`."""

    def __init__(self, limit=2.0, **kwargs):
        super().__init__(**kwargs)
        self.limit = limit

    def build(self, input_shape):
        """Creates one gate for each input."""
        self.logits = self.add_weight(input_shape[-1:], "zeros", name="logits")

    def call(self, inputs):
        """Returns the gated inputs."""
        return inputs * self.limit * ops.sigmoid(self.logits)


@keras.saving.register_keras_serializable()
def pinball(y_true, y_pred, quantile=0.5):
    """Returns each row's loss, which the `quantile` of the target minimizes."""
    errors = y_true - y_pred
    return ops.mean(ops.maximum(quantile * errors, (quantile - 1) * errors), axis=-1)
