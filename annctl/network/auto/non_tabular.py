"""Hyperparameters that `model: auto` chooses for images, sequences and anomaly detection."""

import math
from typing import NamedTuple

from annctl.config.values import Component
from annctl.features.capabilities import LayerConfigs
from annctl.network.auto.tabular import Hyperparameters, OutputRequirements

_STEP_MULTIPLIERS = {"fast": 0.4, "default": 1.0, "best": 2.5}
_MIN_EPOCHS = 3


class _TrainingSettings(NamedTuple):
    optimizer: str
    peak_rate: float
    weight_decay: float
    max_epochs: int


def choose_image_hyperparameters(
    layers: LayerConfigs, row_count: int, preset: str
) -> Hyperparameters:
    """Returns training settings for `layers`, which include an image encoder."""
    batch_size = 64 if row_count >= 5000 else 32
    steps = max(2400, row_count / 8) * _STEP_MULTIPLIERS[preset]
    return _make_hyperparameters(
        layers, row_count, batch_size, steps, _TrainingSettings("PackedMuon", 0.01, 0.3, 40)
    )


def choose_sequence_hyperparameters(
    row_count: int, output_requirements: OutputRequirements, preset: str
) -> Hyperparameters:
    """Returns a GRU. For regression, the GRU corrects a linear autoregression on the target."""
    units, batch_size = (32, 32) if row_count < 5000 else (64, 128)
    recurrent = {"GRU": {"units": units}}
    layers: LayerConfigs = [recurrent, {"Dense": output_requirements.get_layer_arguments()}]
    if not output_requirements.is_classification:
        layers = [{"Forecast": {"layer": recurrent}}]
    training = _TrainingSettings("AdamW", 5e-3, 0.05, 80)
    return _make_hyperparameters(
        layers, row_count, batch_size, 3000 * _STEP_MULTIPLIERS[preset], training
    )


def choose_anomaly_hyperparameters(
    row_count: int, input_width: int, preset: str
) -> Hyperparameters:
    """Returns an undercomplete autoencoder, whose tanh bottleneck cannot reconstruct outliers."""
    hidden = {"units": min(256, max(32, 2 * input_width)), "activation": "silu"}
    bottleneck = {"units": max(1, min(32, round(input_width / 3))), "activation": "tanh"}
    layers: LayerConfigs = [
        {"Dense": dict(arguments)}
        for arguments in (hidden, bottleneck, hidden, {"units": input_width})
    ]
    batch_size = 64 if row_count < 20_000 else 256
    training = _TrainingSettings("AdamW", 3e-3, 0.05, 100)
    return _make_hyperparameters(
        layers, row_count, batch_size, 2000 * _STEP_MULTIPLIERS[preset], training
    )


def make_warmup_cosine_schedule(peak_rate: float, steps: int) -> Component:
    """Returns a schedule that warms up for 10% of `steps`, then decays to 0 along a cosine."""
    warmup_steps = max(1, steps // 10)
    schedule = {
        "initial_learning_rate": peak_rate / 10,
        "warmup_target": peak_rate,
        "warmup_steps": warmup_steps,
        "decay_steps": steps - warmup_steps,
    }
    return {"CosineDecay": schedule}


def _make_hyperparameters(
    layers: LayerConfigs, row_count: int, batch_size: int, steps: float, training: _TrainingSettings
) -> Hyperparameters:
    steps_per_epoch = math.ceil(row_count / batch_size)
    epochs = min(max(round(steps / steps_per_epoch), _MIN_EPOCHS), training.max_epochs)
    schedule = make_warmup_cosine_schedule(training.peak_rate, epochs * steps_per_epoch)
    arguments = {"learning_rate": schedule, "weight_decay": training.weight_decay}
    return Hyperparameters(layers, {training.optimizer: arguments}, epochs, batch_size)
