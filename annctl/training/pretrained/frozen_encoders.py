"""Separates the frozen pretrained encoders from a network, so that they run once per row."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from annctl.network.layers import ColumnEncoders, Pretrained
from annctl.training.policy import EncoderSettings
from annctl.training.pretrained.frozen_model import FrozenModel
from annctl.training.pretrained.tuning import TrainableTopBlocks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrozenEncoders:
    """The frozen pretrained models at the input of a network.

    Attributes:
        layers: All layers of the network.
        models: One entry per encoder of a leading `ColumnEncoders`, or else one for the first
            layer. An entry is None unless that encoder starts with a frozen `Pretrained` layer.
        report_progress: Receives the fraction of the rows that are encoded.
    """

    layers: list[Any]
    models: list[FrozenModel | None]
    report_progress: Callable[[float], None]

    @classmethod
    def from_network(
        cls,
        network: Any,
        settings: EncoderSettings,
        tuned_block_count: int,
        report_progress: Callable[[float], None],
    ) -> Self | None:
        """Returns the network's frozen encoders, or None if it has none.

        `tuned_block_count` top blocks of each model will be fine-tuned later.
        """
        first_layer = network.layers[0]
        encoders = first_layer.encoders if isinstance(first_layer, ColumnEncoders) else [network]
        models: list[FrozenModel | None] = []
        for encoder in encoders:
            layer, shape = encoder.layers[0], encoder.input_shape[1:]
            is_frozen = isinstance(layer, Pretrained) and not layer.trainable
            models.append(
                FrozenModel(layer, shape, settings, tuned_block_count) if is_frozen else None
            )
        for source in dict.fromkeys(model.layer.source for model in models if model):
            log.info(f"Encoding with {source}.")
        return cls(network.layers, models, report_progress) if any(models) else None

    def encode(self, inputs: Any) -> np.ndarray:
        """Returns the network's input with each frozen model's values replaced by embeddings."""
        return self._encode_inputs(inputs, for_fine_tuning=False)

    def encode_for_fine_tuning(self, inputs: Any) -> np.ndarray:
        """Like `encode`, but a model to be fine-tuned gives the index of its hidden states."""
        return self._encode_inputs(inputs, for_fine_tuning=True)

    def build_head_layers(self) -> list[Any]:
        """Returns the layers that consume the output of `encode`."""
        return self._build_layers(for_fine_tuning=False)

    def build_fine_tuning_layers(self) -> list[Any]:
        """Returns the layers that consume the output of `encode_for_fine_tuning`.

        Call it after all rows are encoded, since it takes over the cached hidden states.
        """
        return self._build_layers(for_fine_tuning=True)

    def _encode_inputs(self, inputs: Any, for_fine_tuning: bool) -> np.ndarray:
        first_layer = self.layers[0]
        columns, encoder_inputs = [], [inputs]
        if isinstance(first_layer, ColumnEncoders):
            columns = first_layer.get_passthrough_inputs(inputs)
            encoder_inputs = first_layer.get_encoder_inputs(inputs)
        for model, values in zip(self.models, map(np.asarray, encoder_inputs), strict=True):
            if model is None:
                columns.append(values.reshape(len(values), -1))
            elif for_fine_tuning and model.tuned_block_count:
                columns.append(model.cache_hidden_states(values))
            else:
                columns.append(model.compute_embeddings(values))
        return np.concatenate(columns, axis=1)

    def _build_layers(self, for_fine_tuning: bool) -> list[Any]:
        first_layer, *later_layers = self.layers
        if not isinstance(first_layer, ColumnEncoders):
            return later_layers
        encoder_specs = []
        for model, encoder in zip(self.models, first_layer.encoders, strict=True):
            shape, layers = encoder.input_shape[1:], encoder.layers
            if model and for_fine_tuning and model.tuned_block_count:
                shape, layers = (1,), [TrainableTopBlocks(model), *layers[1:]]
            elif model:
                shape, layers = model.layer.compute_output_shape((None, *shape))[1:], layers[1:]
            encoder_specs.append((shape, layers))
        return [first_layer.replace_encoders(encoder_specs), *later_layers]


def count_tuned_tokens(encoders: ColumnEncoders, x: np.ndarray) -> np.ndarray:
    """Returns the number of tokens that each row of `x` passes through fine-tuned blocks."""
    token_counts = np.zeros(len(x), np.int32)
    for encoder, start in zip(encoders.encoders, encoders.starts, strict=True):
        if isinstance(top_blocks := encoder.layers[0], TrainableTopBlocks):
            token_counts += top_blocks.token_counts[x[:, start].astype(int)]
    return token_counts
