"""Time per epoch, with validation: annctl against default and tuned Keras `fit` and PyTorch.

The tuned `fit` uses XLA and `steps_per_execution`.
"""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from annctl.config.raw_config import load_config
from annctl.features.preprocessor import Preprocessor
from annctl.network.backend import keras, set_random_seed, tf
from annctl.network.inference_model import InputAssembler
from annctl.network.kernels import select_training_kernels
from annctl.network.layout import NetworkLayout
from annctl.network.plan import TrainingPlan
from annctl.output_spec import DecisionRule, Head
from annctl.tasks.registry import TASKS
from annctl.tasks.targets import Target, Targets
from annctl.training.distribute import choose_devices
from annctl.training.observer import TrainingObserver
from annctl.training.samples import Samples
from annctl.training.trainer import Trainer
from benchmarks.measurement import (
    PEERS_PYTHON,
    BenchmarkOptions,
    measure_call_seconds,
    print_row,
    run_baseline,
)

_ROUND_COUNT = 3
_MATRIX_SIZE = 2048


@dataclass(frozen=True)
class NetworkSpec:
    """The input shape, architecture and training size of one benchmark case."""

    shape: tuple[int, ...]
    batch_size: int
    row_count: int
    units: tuple[int, ...] = ()
    filters: tuple[int, ...] = ()
    epochs: int = 3
    device: str = "cpu"


NETWORKS = {
    "8-16-16, batch 16": NetworkSpec((8,), 16, 16_000, units=(16, 16)),
    "40-64-32, batch 32": NetworkSpec((40,), 32, 32_000, units=(64, 32)),
    "108-256-256-256, batch 256": NetworkSpec((108,), 256, 64_000, units=(256, 256, 256)),
    "4096-256-64, batch 32": NetworkSpec((4096,), 32, 6_400, units=(256, 64)),
    "512-1024-1024, batch 512": NetworkSpec((512,), 512, 25_600, units=(1024, 1024)),
    "two convolutions on 28x28, batch 128": NetworkSpec((28, 28, 1), 128, 6_400, filters=(32, 64)),
}


class EpochTimer(TrainingObserver, keras.callbacks.Callback):
    """Records when each epoch ends, in annctl or in Keras."""

    def __init__(self) -> None:
        super().__init__()
        self.epoch_end_times: list[float] = []

    def on_epoch(self, *_: Any) -> None:
        """Records the current time."""
        self.epoch_end_times.append(time.perf_counter())

    on_epoch_end = on_epoch

    @property
    def seconds(self) -> float:
        """The median epoch duration, excluding the first epoch, which includes compilation."""
        return float(np.median(np.diff(self.epoch_end_times)))


class _IdentityAssembler(InputAssembler):
    def __call__(self, preprocessed: Any) -> Any:
        return tf.identity(preprocessed)


def run_benchmark(options: BenchmarkOptions) -> None:
    """Times each network with each trainer, then a large matmul as the peak FLOPS reference."""
    for name, network in NETWORKS.items():
        compare_epoch_times(name, network, _build_timers(network), _ROUND_COUNT)
    matrix = tf.random.uniform((_MATRIX_SIZE, _MATRIX_SIZE))
    seconds = measure_call_seconds(lambda: tf.matmul(matrix, matrix))
    print_row("large matmul", _format_gflops(2 * _MATRIX_SIZE**3, seconds))


def compare_epoch_times(
    name: str, network: NetworkSpec, timers: dict[str, Callable[[], float]], round_count: int
) -> None:
    """Prints the median time of the timer "annctl", and each other timer's ratio to it."""
    rounds = [[time_epoch() for time_epoch in timers.values()] for _ in range(round_count)]
    median_seconds = dict(zip(timers, np.median(rounds, axis=0), strict=True))
    annctl_seconds = median_seconds.pop("annctl")
    ratios = [
        f"{seconds / annctl_seconds:.2f}x {baseline}"
        for baseline, seconds in median_seconds.items()
    ]
    gflops = _format_gflops(_count_flops(network), annctl_seconds)
    print_row(name, f"{1000 * annctl_seconds:.0f} ms", gflops, *ratios)


def make_random_rows(network: NetworkSpec) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inputs and labels of the training rows, followed by a quarter as many."""
    rng = np.random.default_rng(0)
    x = rng.random((network.row_count + network.row_count // 4, *network.shape), np.float32)
    return x, rng.integers(2, size=len(x), dtype=np.int32)


def _build_timers(network: NetworkSpec) -> dict[str, Callable[[], float]]:
    x, y = make_random_rows(network)
    compile_options = {"jit_compile": not network.filters, "steps_per_execution": 25}
    timers: dict[str, Callable[[], float]] = {
        "annctl": partial(time_annctl_epoch, network, x, y),
        "default fit": partial(time_keras_epoch, network, x, y),
        "tuned fit": partial(time_keras_epoch, network, x, y, **compile_options),
    }
    if PEERS_PYTHON.exists():
        timers["PyTorch"] = partial(time_pytorch_epoch, network, PEERS_PYTHON)
    timers["annctl with bfloat16"] = partial(time_annctl_epoch, network, x, y, "mixed_bfloat16")
    return timers


def _format_gflops(flop_count: float, seconds: float) -> str:
    return f"{flop_count / seconds / 1e9:.0f} GFLOPS"


def _count_flops(network: NetworkSpec) -> float:
    """Returns the floating-point operations of one epoch's matmuls and convolutions."""
    weighted_layers = [layer for layer in _build_model(network).layers if layer.weights]
    forward = [
        2 * np.prod(layer.kernel.shape) * np.prod(layer.output.shape[1:-1])
        for layer in weighted_layers
    ]
    training = 3 * sum(forward) - forward[0]  # The first layer needs no gradient for its input.
    validation = sum(forward) / 4
    return network.row_count * (training + validation)


def time_pytorch_epoch(network: NetworkSpec, python: Path) -> float:
    """Returns the seconds per epoch of eager PyTorch, in the environment of `python`."""
    return run_baseline("pytorch_training", json.dumps(asdict(network)), python=python).result


def _build_model(network: NetworkSpec, policy: str = "float32") -> keras.Sequential:
    layers, hidden = keras.layers, []
    keras.config.set_dtype_policy(policy)
    for filters in network.filters:
        hidden += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPool2D()]
    if network.filters:
        hidden.append(layers.Flatten())
    hidden += [layers.Dense(units, "relu") for units in network.units]
    keras.config.set_dtype_policy("float32")
    return keras.Sequential([keras.Input(network.shape), *hidden, layers.Dense(2, "softmax")])


def time_keras_epoch(
    network: NetworkSpec, x: np.ndarray, y: np.ndarray, **compile_options: Any
) -> float:
    """Returns the seconds per epoch of `fit`. With `compile_options`, it validates in bulk."""
    model, timer = _build_model(network), EpochTimer()
    model.compile(
        "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **compile_options
    )
    validation_options = {"validation_batch_size": 512} if compile_options else {}
    model.fit(
        x,
        y,
        network.batch_size,
        network.epochs,
        0,
        [timer],
        validation_split=0.2,
        **validation_options,
    )
    return timer.seconds


def time_annctl_epoch(
    network: NetworkSpec,
    x: np.ndarray,
    y: np.ndarray,
    policy: str = "float32",
    is_deterministic: bool = True,
) -> float:
    """Returns the seconds per epoch of annctl's trainer, with the Keras dtype policy `policy`."""
    devices, timer = choose_devices(network.device, is_deterministic), EpochTimer()
    assembler, row_count = _IdentityAssembler(Preprocessor([], {})), network.row_count
    with devices.scope():
        set_random_seed(0)
        model = _build_model(network, policy)
        select_training_kernels(model, devices.uses_gpu)
        trainer = Trainer(_build_plan(network), model, assembler, devices, timer)
        trainer.train(Samples(x[:row_count], y[:row_count]), Samples(x[row_count:], y[row_count:]))
    return timer.seconds


def _build_plan(network: NetworkSpec) -> TrainingPlan:
    """Returns a plan with only the fields that the trainer reads."""
    loss = "sparse_categorical_crossentropy"
    config = {
        "data": {"train": "unread"},
        "compile": {"optimizer": "adam", "loss": loss, "metrics": ["accuracy"]},
        "fit": {"epochs": 2 * network.epochs, "batch_size": network.batch_size},
    }
    target = Target(TASKS["multiclass"](), Head(2, "probability", "index"), DecisionRule())
    return TrainingPlan(load_config(config), NetworkLayout({}, []), Targets((target,)))
