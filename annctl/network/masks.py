"""Propagates padding masks through recurrent layers, where Keras 3.16 would drop them."""

import warnings

from annctl.network.backend import keras
from annctl.network.internals import flatten_layers

# Keras emits this warning while loading a model, before `enable_mask_propagation` can run.
warnings.filterwarnings("ignore", r".*of type (LSTM|GRU|SimpleRNN|Bidirectional)\) was passed an")


def enable_mask_propagation(root_layer: keras.layers.Layer) -> None:
    """Makes every recurrent layer in `root_layer` pass its mask to the next layer."""
    for layer in flatten_layers(root_layer):
        if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
            layer.supports_masking = True
