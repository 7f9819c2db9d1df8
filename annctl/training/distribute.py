"""Selects the distribution strategy: a CPU, one or more GPUs, or the workers in TF_CONFIG."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from annctl.errors import AnnctlError, UserError
from annctl.network.backend import tf
from annctl.network.internals import set_op_determinism
from annctl.training.gpus import Gpu, find_installed_gpu

_WORKER_TIMEOUT_SECONDS = float(os.environ.get("ANNCTL_WORKER_TIMEOUT", "60"))
_TF_CONFIG_EXAMPLE = {
    "cluster": {"worker": ["host1:2222", "host2:2222"]},
    "task": {"type": "worker", "index": 0},
}


@dataclass(frozen=True)
class Devices:
    """The devices of one training, and the role of this process.

    Attributes:
        name: Description for the terminal, such as "2 GPUs".
        strategy: The `tf.distribute` strategy.
        placement: TensorFlow's name of the only device; None if training is distributed.
        is_chief: Whether this process writes the checkpoint and the run.
        worker_count: Number of processes.
        gpu: The smallest of the GPUs; None if the devices are CPUs.
        is_deterministic: Whether a GPU must use kernels whose results repeat. A CPU's always do.
    """

    name: str
    strategy: Any
    placement: str | None = None
    is_chief: bool = True
    worker_count: int = 1
    gpu: Gpu | None = None
    is_deterministic: bool = True

    @property
    def uses_gpu(self) -> bool:
        """Whether the devices are GPUs."""
        return self.gpu is not None

    @property
    def is_single_cpu(self) -> bool:
        """Whether the network is trained where it is exported."""
        return not self.uses_gpu and self.strategy.num_replicas_in_sync == 1

    @contextmanager
    def allow_tf32(self) -> Iterator[None]:
        """Lets a GPU round the factors of matrix products to TF32, which only training may do."""
        tf.config.experimental.enable_tensor_float_32_execution(self.uses_gpu)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(False)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Runs operations on the device, and translates device failures to `AnnctlError`."""
        try:
            with (
                tf.device(self.placement),
                set_op_determinism(self.uses_gpu and self.is_deterministic),
            ):
                yield
        except tf.errors.OpError as error:
            if _is_out_of_memory(error):
                raise self._make_memory_error() from error
            if self.uses_gpu and "determinis" in error.message.lower():
                problem = f"The GPU cannot train this network repeatably: {error.message}"
                hint = "Set fit.deterministic to false, or use --device cpu."
                raise AnnctlError(problem, hint) from error
            if self.worker_count == 1:
                raise
            problem = f"Another worker stopped responding ({type(error).__name__})."
            raise AnnctlError(problem, "Start every worker again with --resume.") from error

    def sum_across_workers(self, value: float) -> float:
        """Sums `value` over all replicas, so that every worker makes the same decision."""
        if self.worker_count == 1:
            return value
        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(float(value))
        )
        return float(self.strategy.reduce("SUM", per_replica, axis=None))

    def _make_memory_error(self) -> AnnctlError:
        hint = "Use a smaller fit.batch_size or network"
        if self.gpu is None:
            return AnnctlError("The device ran out of memory.", f"{hint}.")
        hint += ", stop other programs that use it (nvidia-smi lists them), or use --device cpu."
        return AnnctlError(f"The {self.gpu.name} ran out of memory.", hint)


def _is_out_of_memory(error: Any) -> bool:
    # A failed copy to a GPU and a failed start of CUDA are reported as internal errors.
    messages = ("Dst tensor is not initialized", "out of memory", "OUT_OF_MEMORY")
    is_exhausted = isinstance(error, tf.errors.ResourceExhaustedError)
    return is_exhausted or any(message in error.message for message in messages)


def choose_devices(device: str, is_deterministic: bool = True) -> Devices:
    """Returns all devices of the type that `policy.select_device` returned: "cpu" or "gpu"."""
    gpu = (find_installed_gpu() or Gpu("GPU")) if device == "gpu" else None
    return replace(_find_devices(device.upper()), gpu=gpu, is_deterministic=is_deterministic)


def choose_single_gpu() -> Devices:
    """Returns the first GPU, whatever other GPUs and workers there are."""
    gpu = find_installed_gpu() or Gpu("GPU")
    # Inference has no gradients, so no kernel needs to be refused.
    return Devices("GPU", tf.distribute.get_strategy(), "/GPU:0", gpu=gpu, is_deterministic=False)


@cache
def _find_devices(device_type: str) -> Devices:
    worker_count = _count_workers(os.environ.get("TF_CONFIG") or "{}")
    if worker_count > 1:
        return _connect_workers(worker_count)
    # Unlike logical devices, these are listed without starting CUDA, which could fail.
    visible_devices = tf.config.get_visible_devices(device_type)
    count = sum(
        len(tf.config.get_logical_device_configuration(device) or [device])
        for device in visible_devices
    )
    names = [f"/device:{device_type}:{index}" for index in range(count)]
    if count > 1:
        return Devices(f"{count} {device_type}s", tf.distribute.MirroredStrategy(names))
    return Devices(device_type, tf.distribute.get_strategy(), names[0])


def _count_workers(tf_config: str) -> int:
    try:
        jobs = json.loads(tf_config).get("cluster", {})
        return len(jobs.get("worker", [])) + len(jobs.get("chief", []))
    except (ValueError, AttributeError, TypeError) as error:
        hint = f"Expected JSON such as {json.dumps(_TF_CONFIG_EXAMPLE)}"
        raise UserError(f"TF_CONFIG cannot be read ({error}).", hint) from error


def _connect_workers(worker_count: int) -> Devices:
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=_WORKER_TIMEOUT_SECONDS
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    return Devices(
        f"{worker_count} workers",
        strategy,
        is_chief=strategy.extended.should_checkpoint,
        worker_count=worker_count,
    )
