"""Copies a parent network's weights into a network that may have more inputs and ids.

A new one-hot category widens the input, and with it some axis of the first weights that it reaches.
Which positions of that axis are new depends on the layers in between, which can be any. They are
found by running two rows that differ only in the new inputs, and comparing each layer's input.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np

from annctl.network.backend import keras
from annctl.network.internals import get_sublayers
from annctl.network.layers import TableEmbedding
from annctl.network.layers.skip_connection import LinearSkipConnection
from annctl.network.warm_start.architecture import ArchitectureError, LayerPair, pair_layers


def transfer_weights(
    parent_network: Any, network: Any, is_new_input: np.ndarray, has_new_output: bool
) -> None:
    """Makes `network` compute what `parent_network` does on the inputs and ids that both have.

    Args:
        parent_network: The trained `Sequential`.
        network: A `Sequential` with initial weights, which are modified.
        is_new_input: Mask over the last axis of the input of `network`. The other inputs are the
            parent's, in the same order.
        has_new_output: Whether the output layer keeps its initial weights.

    Raises:
        ArchitectureError: If the layers differ, other than in the size of their inputs.
    """
    pairs = pair_layers(network, parent_network, has_new_output)
    transfer = _WeightTransfer(has_new_output)
    for pair in pairs:
        if not (has_new_output and pair.is_output and not _get_other_weights(pair.layer)):
            transfer.add_pair(pair)
    if transfer.pending_pairs:
        probe = np.ones((2, *network.input_shape[1:]), np.float32)
        # The difference varies along a window, so that standardizing it does not remove it.
        probe[1] += is_new_input * np.random.default_rng(0).uniform(0.5, 0.9, probe.shape[1:])
        with _observe_inputs([pair.layer for pair in pairs], transfer.on_input):
            x = keras.ops.convert_to_tensor(probe)
            for layer in network.layers:
                x = layer(x, training=False)
    for pair in transfer.pending_pairs.values():
        actual, expected = (
            ", ".join(str(tuple(weight.shape)) for weight in _get_own_weights(layer))
            for layer in (pair.layer, pair.parent_layer)
        )
        raise ArchitectureError(
            f"{pair.location} has weights of shape {actual}, where the run has {expected}"
        )
    for pair in pairs:
        _refresh_constants(pair.layer)


class _WeightTransfer:
    """Copies the weights of each layer, at once or when its new inputs are known.

    Attributes:
        pending_pairs: The layers whose weights are larger than the parent's, by `id`.
    """

    def __init__(self, has_new_output: bool) -> None:
        self.pending_pairs: dict[int, LayerPair] = {}
        self._has_new_output = has_new_output
        # The masks of new positions so far, by the axis' size in the parent and in the network.
        self._masks: dict[tuple[int, int], np.ndarray] = {}

    def add_pair(self, pair: LayerPair) -> None:
        """Copies the layer's own weights if it can, and otherwise defers that to `on_input`."""
        layer = pair.layer
        if isinstance(layer, LinearSkipConnection):  # Its `TableEmbedding` copies it.
            return
        if isinstance(layer, keras.layers.Discretization) and layer.num_bins is not None:
            layer.bin_boundaries = pair.parent_layer.bin_boundaries  # Adapted, but not a weight.
        elif isinstance(layer, keras.layers.Embedding):
            id_count = min(layer.input_dim, pair.parent_layer.input_dim)
            values = layer.embeddings.numpy()
            values[:id_count] = pair.parent_layer.embeddings.numpy()[:id_count]
            layer.embeddings.assign(values)
        elif isinstance(layer, TableEmbedding) or not self._copy_weights(pair):
            self.pending_pairs[id(layer)] = pair

    def on_input(self, layer: Any, probe: np.ndarray) -> None:
        """Copies the deferred weights of `layer`, given its input for the two probe rows."""
        is_different = ~np.isclose(probe[0], probe[1], atol=1e-6, equal_nan=True)
        is_new = is_different.reshape(-1, is_different.shape[-1]).any(axis=0)
        self._masks[int((~is_new).sum()), len(is_new)] = is_new
        # On a GPU, a recurrent layer reads the weights of its cell without calling it.
        for owner in (layer, getattr(layer, "cell", None)):
            if not (pair := self.pending_pairs.get(id(owner))):
                continue
            if isinstance(owner, TableEmbedding):
                is_copied = _copy_table_embedding(pair, is_new, self._has_new_output)
            else:
                is_copied = self._copy_weights(pair)
            if is_copied:
                del self.pending_pairs[id(owner)]
                _refresh_constants(owner)

    def _copy_weights(self, pair: LayerPair) -> bool:
        """Returns False, and copies nothing, if an axis has grown at unknown positions."""
        weights, parent_weights = _get_own_weights(pair.layer), _get_own_weights(pair.parent_layer)
        if [weight.ndim for weight in weights] != [weight.ndim for weight in parent_weights]:
            return False
        weight_pairs = list(zip(weights, parent_weights, strict=True))
        sizes = {
            (old_size, size)
            for weight, parent_weight in weight_pairs
            for old_size, size in zip(parent_weight.shape, weight.shape, strict=True)
            if old_size != size
        }
        if not sizes <= self._masks.keys():
            return False
        for weight, parent_weight in weight_pairs:
            values = parent_weight.numpy()
            if weight.shape != parent_weight.shape:
                indices = [
                    np.arange(size) if old == size else np.flatnonzero(~self._masks[old, size])
                    for old, size in zip(parent_weight.shape, weight.shape, strict=True)
                ]
                # A kernel starts with 0 for a new input, which is how the parent treated it.
                is_kernel = weight.ndim > 1 and weight.shape[-1] == parent_weight.shape[-1]
                values = weight.numpy() * (not is_kernel)
                values[np.ix_(*indices)] = parent_weight.numpy()
            weight.assign(values)
        return True


def _copy_table_embedding(pair: LayerPair, is_new_input: np.ndarray, has_new_output: bool) -> bool:
    """Copies the weights around the new flags and ids. Returns False if other sizes differ."""
    layer, parent = pair.layer, pair.parent_layer
    is_old_flag = ~is_new_input[layer.numbers : layer.numbers + layer.flags]
    names = ["numbers", "ramps", "category_width", "text_width", "vectors"]
    names += [] if has_new_output else ["shortcut", "shortcut_width"]
    if is_old_flag.sum() != parent.flags or any(
        getattr(layer, name) != getattr(parent, name) for name in names
    ):
        return False
    flags, flag_growth = np.flatnonzero(is_old_flag), layer.flags - parent.flags
    # The encoded features are the flags, then the bins. The kernel's embedded inputs follow them.
    kernel_rows = np.append(flags, np.arange(parent.flags, parent.kernel.shape[1]) + flag_growth)
    layer.bias.assign(parent.bias)
    _copy_at(parent.kernel, layer.kernel, kernel_rows, axis=1, fill_value=0)
    if parent.numbers + parent.flags:
        gates = np.append(np.arange(layer.numbers), layer.numbers + flags)
        _copy_at(parent.feature_gates, layer.feature_gates, gates, axis=1)
        features = kernel_rows[: parent.columns.shape[0]]
        for name in ("starts", "slopes", "means", "heights"):
            _copy_at(getattr(parent, name), getattr(layer, name), features)
        columns = layer.columns.numpy()
        columns[features] = gates[parent.columns.numpy().astype(int)]
        layer.columns.assign(columns)
    if layer.numbers:
        layer.centers.assign(parent.centers)
        layer.scales.assign(parent.scales)
    if layer.categories:
        ids = _get_inherited_ids(parent.categories, layer.categories)
        _copy_at(parent.category_embeddings, layer.category_embeddings, ids)
    if layer.texts:
        ids = _get_inherited_ids(*([size for _, size in item.texts] for item in (parent, layer)))
        _copy_at(parent.token_embeddings, layer.token_embeddings, ids)
        # A token that the ancestors lacked is as rare as any.
        max_idf = np.quantile(parent.idf_weights.numpy(), 0.9)
        _copy_at(parent.idf_weights, layer.idf_weights, ids, fill_value=max_idf)
        if layer.shortcut and not has_new_output:
            _copy_at(parent.shortcut_layer.embeddings, layer.shortcut_layer.embeddings, ids)
    return True


def _get_inherited_ids(parent_sizes: Any, sizes: Any) -> np.ndarray:
    """Returns where the parent's ids are in concatenated tables that each grew at their end."""
    offsets = np.cumsum(sizes) - sizes
    pairs = zip(offsets, parent_sizes, strict=True)
    return np.concatenate([offset + np.arange(size) for offset, size in pairs])


def _copy_at(
    source: Any, target: Any, indices: np.ndarray, axis: int = 0, fill_value: Any = None
) -> None:
    """Assigns `source` to `indices` of an axis of `target`, and any `fill_value` to the rest."""
    values = target.numpy() if fill_value is None else np.full(target.shape, fill_value, np.float32)
    np.moveaxis(values, axis, 0)[indices] = np.moveaxis(source.numpy(), axis, 0)
    target.assign(values)


def _get_other_weights(layer: Any) -> list[Any]:
    """Returns the weights of the sublayers of `layer`."""
    return [weight for sublayer in get_sublayers(layer) for weight in sublayer.weights]


def _get_own_weights(layer: Any) -> list[Any]:
    nested_ids = set(map(id, _get_other_weights(layer)))
    return [weight for weight in layer.weights if id(weight) not in nested_ids]


def _refresh_constants(layer: Any) -> None:
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()  # It caches constants derived from its weights.


@contextmanager
def _observe_inputs(
    layers: list[Any], observe: Callable[[Any, np.ndarray], None]
) -> Iterator[None]:
    """Passes each of `layers` with its first input to `observe`, before each eager call."""

    def wrap_call(layer: Any) -> Any:
        call = layer.call

        @wraps(call)
        def observed_call(*args: Any, **kwargs: Any) -> Any:
            x = keras.tree.flatten([*args, None])[0]
            # `apply_by_step` merges the steps of the two rows into the first axis of a matrix.
            is_batch = keras.ops.is_tensor(x) and len(x.shape) > 1 and x.shape[0] % 2 == 0
            if is_batch and 2 in (x.shape[0], len(x.shape)):
                observe(layer, np.asarray(x, np.float32).reshape(2, -1, x.shape[-1]))
            return call(*args, **kwargs)

        return observed_call

    observed_layers = list({id(layer): layer for layer in layers}.values())
    for layer in observed_layers:
        layer.call = wrap_call(layer)
    try:
        yield
    finally:
        for layer in observed_layers:
            del layer.call
