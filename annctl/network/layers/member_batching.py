"""Batch layouts of a packed layer: one batch for all ensemble members, or one per member."""

from typing import Any

import numpy as np

from annctl.network.backend import ops


class SharedBatch:
    """Layout of an input of shape (batch, width), where every member receives every row."""

    def flatten_rows(self, inputs: Any) -> Any:
        """Returns the inputs with shape (rows, width)."""
        return inputs

    def group_by_member(self, features: Any) -> Any:
        """Reshapes (rows, width) to (1, rows, width), which broadcasts over the members."""
        return features[None]

    def select_member_rows(self, values: Any) -> Any:
        """Converts (rows, members, width) to (batch, members, width)."""
        return values


class PerMemberBatch(SharedBatch):
    """Layout of an input of shape (batch, members, width), where each member has its own rows."""

    def __init__(self, member_count: int) -> None:
        self._member_count = member_count

    def flatten_rows(self, inputs: Any) -> Any:
        """Interleaves the members' rows to shape (batch * members, width)."""
        return ops.reshape(inputs, (-1, inputs.shape[-1]))

    def group_by_member(self, features: Any) -> Any:
        """Reshapes (batch * members, width) to (members, batch, width)."""
        interleaved = ops.reshape(features, (-1, self._member_count, features.shape[-1]))
        return ops.transpose(interleaved, (1, 0, 2))

    def select_member_rows(self, values: Any) -> Any:
        """Selects the diagonal: the (row, member) pairs in which the row belongs to the member."""
        pairs = ops.reshape(values, (-1, self._member_count**2, values.shape[-1]))
        return ops.take(pairs, np.arange(self._member_count) * (self._member_count + 1), axis=1)
