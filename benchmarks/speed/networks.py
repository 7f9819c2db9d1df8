"""Time per epoch, with validation, of the example networks: annctl and tuned `fit`.

The tuned `fit` has 25 steps per call and large validation batches, and is timed with and without
XLA. The faster of the two is the baseline.
"""

import runpy
from functools import partial
from typing import Any

import numpy as np

from annctl.config.raw_config import load_config
from annctl.dataset.dataset import Dataset
from annctl.dataset.loading import load_dataset
from annctl.dataset.split import Split
from annctl.network.backend import keras
from annctl.network.builder import build_network
from annctl.network.components import make_component
from annctl.network.inference_model import InputAssembler
from annctl.network.nesting import iterate_nested_layers
from annctl.network.plan import TrainingPlan, resolve_training_plan
from annctl.network.plugins import load_plugins
from annctl.training.distribute import choose_devices
from annctl.training.losses import format_labels, make_loss
from annctl.training.model_training import train_model
from benchmarks.baselines.keras_networks import BUILDERS
from benchmarks.data.synthetic import make_regression_table, make_texts, write_images, write_table
from benchmarks.measurement import ROOT, BenchmarkOptions, print_row
from benchmarks.speed.training_steps import EpochTimer

_EPOCH_COUNT = 4


def run_benchmark(options: BenchmarkOptions) -> None:
    """Times each example whose name matches `--shapes`, on more rows than its own data has."""
    load_plugins([str(ROOT / "configs/plugins/my_code.py")])
    for name in filter(options.is_selected, BUILDERS):
        overrides = [*_write_data(name), f"fit.epochs={_EPOCH_COUNT}", "fit.early_stopping=false"]
        dataset = load_dataset(load_config(ROOT / "configs" / f"{name}.yaml", overrides))
        plan = resolve_training_plan(dataset)
        timers = [
            partial(_time_annctl_epoch, dataset, plan),
            partial(_time_keras_epoch, name, dataset, plan, jit_compile=False),
        ]
        if name != "resnet":  # XLA cannot compile RandomTranslation.
            timers.append(partial(_time_keras_epoch, name, dataset, plan, jit_compile=True))
        rounds = [[timer() for timer in timers] for _ in range(1 if options.quick else 3)]
        annctl_seconds, *keras_seconds = np.median(rounds, axis=0)
        print_row(
            name,
            f"{len(dataset.train):,} rows",
            f"{1000 * annctl_seconds:.0f} ms",
            f"fit {' and with XLA '.join(f'{1000 * seconds:.0f} ms' for seconds in keras_seconds)}",
            f"{min(keras_seconds) / annctl_seconds:.2f}x",
        )


def build_functional_model(name: str, network: keras.Sequential) -> keras.Model:
    """Returns the functional model of the example `name`, with the sizes of `network`."""
    layers = iterate_nested_layers(network.layers)
    id_counts = [layer.input_dim for layer in layers if isinstance(layer, keras.layers.Embedding)]
    return BUILDERS[name](network.input_shape[1:], id_counts, network.output_shape[-1])


def convert_inputs(name: str, network_input: np.ndarray) -> Any:
    """Converts the input of annctl's network to that of the example's functional model."""
    if name in ("wide_and_deep", "matrix_factorization"):
        return np.hsplit(network_input, network_input.shape[1])
    if name == "transformer":  # Moves the padding to the end.
        order = np.argsort(network_input == 0, axis=1, kind="stable")
        return np.take_along_axis(network_input, order, axis=1)
    return network_input


def assemble_network_input(dataset: Dataset, split: Split) -> np.ndarray:
    """Returns the network's input for the rows of `split`."""
    preprocessor = dataset.preprocessor
    columns = {name: split.get_column(name) for name in preprocessor.column_types}
    return np.asarray(InputAssembler(preprocessor)(preprocessor.transform_columns(columns)[:]))


def _write_data(name: str) -> list[str]:
    """Writes the data for the example `name`, and returns the overrides that select it."""
    if name == "residual_mlp":
        return [f"data.train={write_table('table.csv', 30_000)}", "data.target=y"]
    if name == "plugins/rent_ceiling":
        make_regression_table(50_000, seed=0).to_csv("rents.csv", index=False)
        return ["data.train=rents.csv", "data.target=y", "preprocessing={}"]
    if name == "resnet":
        return [f"data.train={write_images('photos', 2000, (32, 32))}", "data.target=y"]
    if name == "transformer":
        make_texts(5000, 20).to_csv("texts.csv", index=False)
        return ["data.train=texts.csv", "data.target=y", "preprocessing={text: text}"]
    make_ratings = runpy.run_path(str(ROOT / "datasets/ratings/make.py"))["make_ratings"]
    make_ratings(100_000, 1000, 2000).to_csv("ratings.csv", index=False)
    return ["data.train=ratings.csv"]


def _time_annctl_epoch(dataset: Dataset, plan: TrainingPlan) -> float:
    timer = EpochTimer()
    train_model(dataset, plan, choose_devices("cpu"), timer)
    return timer.seconds


def _time_keras_epoch(name: str, dataset: Dataset, plan: TrainingPlan, jit_compile: bool) -> float:
    config, [target], timer = plan.config, plan.targets, EpochTimer()
    model = build_functional_model(name, build_network(plan, dataset.preprocessor))
    optimizer = make_component("optimizer", config.compile.optimizer, config, ())
    model.compile(optimizer, make_loss(plan), jit_compile=jit_compile, steps_per_execution=25)
    training, validation = (
        (
            convert_inputs(name, assemble_network_input(dataset, split)),
            np.asarray(format_labels(target.head, split.y_true_by_target[0].astype("f"), None)),
        )
        for split in (dataset.train, dataset.validation)
    )
    model.fit(
        *training,
        config.fit.batch_size,
        _EPOCH_COUNT,
        verbose=0,
        callbacks=[timer],
        validation_data=validation,
        validation_batch_size=512,
    )
    return timer.seconds
