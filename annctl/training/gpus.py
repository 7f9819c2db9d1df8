"""Finds NVIDIA GPUs through their driver, and explains why TensorFlow cannot use one."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from annctl.errors import UserError

_QUERY = ("--query-gpu=name,memory.total,compute_cap", "--format=csv,noheader,nounits")
_QUERY_TIMEOUT_SECONDS = 30
_MEBIBYTE = 1 << 20
_INSTALL_HINT = 'With an NVIDIA card and driver on Linux or WSL2, run pip install ".[gpu]".'


@dataclass(frozen=True)
class Gpu:
    """A GPU as the driver reports it. The numbers are 0 where the driver does not report them."""

    name: str
    memory_bytes: int = 0
    compute_capability: float = 0.0


def find_installed_gpu() -> Gpu | None:
    """Returns the GPU with the least memory, without starting TensorFlow or CUDA.

    Returns None if there is no driver, or if CUDA_VISIBLE_DEVICES hides every GPU.
    """
    executable = shutil.which("nvidia-smi")
    if executable is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    return min(_query_gpus(executable), key=lambda gpu: gpu.memory_bytes, default=None)


@cache
def _query_gpus(executable: str) -> list[Gpu]:
    try:
        output = subprocess.check_output(
            [executable, *_QUERY],
            text=True,
            stderr=subprocess.DEVNULL,
            timeout=_QUERY_TIMEOUT_SECONDS,
        )
    except subprocess.SubprocessError, OSError:
        return [Gpu("NVIDIA driver, whose nvidia-smi fails")]
    rows = [line.rsplit(", ", 2) for line in output.splitlines() if line.count(", ") >= 2]
    return [
        Gpu(name, int(_parse_number(memory)) * _MEBIBYTE, _parse_number(capability))
        for name, memory, capability in rows
    ]


def _parse_number(text: str) -> float:
    return 0.0 if text.startswith("[") else float(text)  # Such as "[N/A]" for unified memory.


def is_gpu_usable() -> bool:
    """Returns whether TensorFlow finds a GPU and loads its libraries. Imports TensorFlow."""
    from annctl.network.backend import tf

    return bool(tf.config.get_visible_devices("GPU"))


def require_gpu() -> None:
    """Raises `UserError`, naming the cause, unless TensorFlow can use a GPU."""
    if not is_gpu_usable():
        problem, hint = explain_unusable_gpu(find_installed_gpu())
        raise UserError(f"--device gpu: {problem}", f"{hint} Or use --device cpu.")


def explain_unusable_gpu(gpu: Gpu | None) -> tuple[str, str]:
    """Returns the problem and a hint, given that TensorFlow has no GPU and the driver has `gpu`."""
    if gpu is None:
        if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
            problem = f"CUDA_VISIBLE_DEVICES={visible_devices} hides every GPU."
            return problem, f"Unset it. {_INSTALL_HINT}"
        return "TensorFlow finds no GPU, and there is no NVIDIA driver.", _INSTALL_HINT
    try:
        version("nvidia-cudnn-cu12")
    except PackageNotFoundError:
        problem = f"TensorFlow cannot use the {gpu.name}: its CUDA libraries are not installed."
        return problem, 'Run pip install ".[gpu]".'
    problem = f"TensorFlow cannot use the {gpu.name}: the driver or a CUDA library did not load."
    return problem, "--verbose shows TensorFlow's reason."


def hide_gpus() -> None:
    """Stops this process from starting CUDA, which takes seconds and GPU memory.

    It cannot be undone, so only a command may call it, and never the Python API.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
