"""Rejects a network that would not fit in memory, before its weights are allocated."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from annctl.errors import UserError
from annctl.network.backend import keras
from annctl.network.internals import clear_uninitialized_variables

# Float32 weights, their gradients, two optimizer slots, the best epoch's copy, and the exports.
BYTES_PER_WEIGHT = 4 * 8
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_GIGABYTE = 2**30


def get_memory_limit() -> int:
    """Returns the physical memory in bytes, or the container's limit if that is lower."""
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdecimal() else total


def require_memory(required_bytes: float, description: str, hint: str) -> None:
    """Raises `UserError` with `description` and `hint` if `required_bytes` exceeds the limit."""
    available_bytes = get_memory_limit()
    if required_bytes > available_bytes:
        problem = (
            f"{description} would need about {required_bytes / _GIGABYTE:,.0f} GB of memory; "
            f"there is {available_bytes / _GIGABYTE:,.0f} GB."
        )
        raise UserError(problem, hint)


@dataclass
class WeightBudget:
    """Running total of a network's weights, checked against the memory limit."""

    weight_count: int = 0

    @contextmanager
    def defer_allocation(self, layer: keras.layers.Layer) -> Iterator[None]:
        """Allocates the weights that `layer` creates in this context on exit, if they fit."""
        # A stateless scope records each weight's shape and defers allocation until it exits.
        with keras.StatelessScope():
            try:
                yield
                self.weight_count += sum(math.prod(weight.shape) for weight in layer.weights)
                hint = "Use fewer units or smaller inputs."
                description = f"training {self.weight_count:,} weights"
                require_memory(self.weight_count * BYTES_PER_WEIGHT, description, hint)
            except BaseException:
                clear_uninitialized_variables()
                raise
