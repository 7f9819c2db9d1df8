"""The inference graph that every interface runs: input assembly, network and link functions."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from annctl.features.base import ModelInputSpec
from annctl.features.missing_patterns import MarkerRemover
from annctl.features.preprocessor import Preprocessor
from annctl.network.backend import keras, ops, tf
from annctl.network.copies import remove_recurrent_dropout
from annctl.network.kernels import disable_cudnn
from annctl.network.masks import enable_mask_propagation
from annctl.tasks.targets import Targets

PredictFunction = Callable[[Any], np.ndarray]  # Maps preprocessed rows to model outputs.
_MIN_SLICE_WIDTH, _MAX_SLICE_COUNT = 32, 16


class InputAssembler:
    """Converts preprocessed rows to network input: reorders, one-hot encodes and scales pixels."""

    def __init__(self, inputs: Preprocessor) -> None:
        self._segments = _split_into_segments([slot for _, slot in inputs.input_specs])
        self._remove_markers = MarkerRemover(inputs)
        self.has_pixels = bool(inputs.image_features)
        self._pixel_offset = (
            inputs.indices_by_column[inputs.image_features[0].column][0]
            if inputs.image_features
            else 0
        )

    def __call__(self, preprocessed: Any) -> Any:
        """Returns the network input for a batch of preprocessed rows."""
        preprocessed = self._remove_markers(ops.cast(preprocessed, "float32"), ops)
        if not self.has_pixels:
            return self._assemble_tabular(preprocessed)
        if not self._pixel_offset:
            return preprocessed * (1 / 255)
        tabular, pixels = (
            preprocessed[:, : self._pixel_offset],
            preprocessed[:, self._pixel_offset :],
        )
        return ops.concatenate([self._assemble_tabular(tabular), pixels * (1 / 255)], axis=-1)

    def _assemble_tabular(self, preprocessed: Any) -> Any:
        parts = [_assemble_segment(preprocessed, segment) for segment in self._segments]
        return ops.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


def _split_into_segments(specs: list[ModelInputSpec]) -> list[list[ModelInputSpec]]:
    """Splits `specs` into segments, isolating long runs of consecutive source indices.

    Such a run is copied with one slice, whereas a gather would copy each value separately.
    """
    min_width = max(_MIN_SLICE_WIDTH, len(specs) // _MAX_SLICE_COUNT)
    runs = groupby(
        enumerate(specs), lambda item: (item[1].source_index - item[0], item[1].one_hot_value)
    )
    segments: list[list[ModelInputSpec]] = [[]]
    for _, indexed_specs in runs:
        run = [spec for _, spec in indexed_specs]
        if len(run) < min_width:
            segments[-1] += run
        else:
            segments += [run, []]
    return [segment for segment in segments if segment] or [[]]


def _assemble_segment(preprocessed: Any, specs: list[ModelInputSpec]) -> Any:
    sources = np.array([spec.source_index for spec in specs], np.int32)
    if np.array_equal(sources, np.arange(preprocessed.shape[-1])):
        values = preprocessed
    elif len(specs) >= _MIN_SLICE_WIDTH and (np.diff(sources) == 1).all():
        values = preprocessed[..., specs[0].source_index : specs[-1].source_index + 1]
    else:
        values = ops.take(preprocessed, sources, axis=-1)
    one_hot = np.array([spec.one_hot_value is not None for spec in specs], np.float32)
    if not one_hot.any():
        return values
    # Ids are integers, so this is 1 where they are equal and 0 elsewhere. LiteRT vectorizes
    # arithmetic, but not comparisons.
    categories = np.array([spec.one_hot_value or 0 for spec in specs], np.float32)
    matches = ops.relu(1.0 - ops.abs(values - categories))
    return matches if one_hot.all() else matches * one_hot + values * (1 - one_hot)


class InferenceModel:
    """A network with its input assembly before it and its targets' link functions after it."""

    def __init__(self, network: keras.Sequential, inputs: Preprocessor, targets: Targets) -> None:
        self.network = network
        self.inputs = inputs
        self.targets = targets
        self.assemble_inputs = InputAssembler(inputs)
        self._inference_network = remove_recurrent_dropout(network)
        for model in (network, self._inference_network):
            disable_cudnn(model)
            enable_mask_propagation(model)

    def __call__(self, preprocessed: Any) -> Any:
        """Returns the outputs of all targets, concatenated along the last axis."""
        network_input = self.assemble_inputs(self.targets.clip_inputs(preprocessed, ops))
        scores = self._inference_network(network_input, training=False)
        return self.targets.compute_output(scores, ops, network_input, preprocessed)

    def trace_function(self, batch_size: int | None = None) -> Any:
        """Returns the model as a concrete TensorFlow function. None allows any batch size."""
        input_spec = tf.TensorSpec([batch_size, *self.inputs.shape], tf.float32, name="prepared")
        function = tf.function(lambda prepared: self(prepared), autograph=False)
        return function.get_concrete_function(input_spec)


def make_batched_function(function: Callable[[Any], Any], batch_size: int = 256) -> PredictFunction:
    """Wraps a TensorFlow `function` to process any number of rows in batches of `batch_size`."""

    def predict(rows: Any) -> np.ndarray:
        batches = (
            rows[start : start + batch_size] for start in range(0, max(1, len(rows)), batch_size)
        )
        return np.concatenate([function(tf.constant(batch, tf.float32)) for batch in batches])

    return predict
