"""Computes out-of-fold outputs: each row passes only through the members that held it out.

Rows have folds only if no layer mixes ensemble members, so each member can take different rows.
"""

from typing import Any

from annctl.network.backend import tf
from annctl.network.layers.member_batching import PerMemberBatch
from annctl.network.layers.packed import PackedLayer


def compute_out_of_fold_outputs(layers: list[Any], x: Any, fold_ids: Any, fold_count: int) -> Any:
    """Applies the members that did not train on each row.

    Args:
        layers: A packed ensemble without its final average.
        x: The input of the first layer.
        fold_ids: The fold of each row, of shape (rows,).
        fold_count: Member m holds out fold `m % fold_count`.

    Returns:
        The outputs, of shape (rows, members per fold, units).
    """
    first_packed = [isinstance(layer, PackedLayer) for layer in layers].index(True)
    member_count = layers[-1].members
    is_held_out = tf.cast(fold_ids[:, None] == tf.range(member_count) % fold_count, tf.int32)
    # Each member's column lists its held-out rows first. Other rows pad the shorter lists.
    max_row_count = tf.reduce_max(tf.reduce_sum(is_held_out, axis=0))
    row_indices = tf.argsort(-is_held_out, axis=0, stable=True)[:max_row_count]
    member_inputs = tf.gather(apply_layers(layers[:first_packed], x), row_indices)
    if len(member_inputs.shape) > 3:  # The input already had a member axis.
        member_inputs = PerMemberBatch(member_count).select_member_rows(member_inputs)
    outputs = apply_layers(layers[first_packed:], member_inputs)
    member_indices = fold_ids[:, None] + fold_count * tf.range(max(1, member_count // fold_count))
    list_indices = tf.gather(tf.cumsum(is_held_out, exclusive=True), member_indices, batch_dims=1)
    return tf.gather_nd(outputs, tf.stack([list_indices, member_indices], axis=-1))


def apply_layers(layers: list[Any], x: Any) -> Any:
    """Applies `layers` to `x` in order, in inference mode."""
    for layer in layers:
        x = layer(x, training=False)  # Augmentation layers default to training=True.
    return x
