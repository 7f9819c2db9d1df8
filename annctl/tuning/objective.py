"""The interface between a search and the training of one trial."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from annctl.config.raw_config import RawConfig
from annctl.config.search import SearchRange
from annctl.training.observer import TrainingObserver

REPORT_COUNT = 10  # A trial's epochs are divided into this many steps for pruning.
# A choice is stored as its index, since Optuna accepts only primitives.
TrialParams = dict[str, Any]
LossCallback = Callable[[int, float], None]  # Takes the step and the validation loss.


@dataclass(frozen=True)
class Objective(ABC):
    """The search space, base config and data that all trials share."""

    raw_config: RawConfig
    ranges: list[SearchRange]
    dataset: Any
    device: str

    @property
    @abstractmethod
    def metric(self) -> str:
        """The name of the validation metric to minimize."""

    @abstractmethod
    def prepare_for_cluster(self) -> None:
        """Computes what all trials share, before it is sent to the workers."""

    @abstractmethod
    def evaluate_params(self, params: TrialParams, report_loss: LossCallback) -> float:
        """Trains the model that `train` would, and returns its `metric`.

        Args:
            params: The trial's hyperparameters.
            report_loss: Receives the network's validation loss after each tenth of the epochs.
                It may raise to prune the trial.
        """

    def suggest_params(self, trial: Any) -> None:
        """Samples a value from each range into the Optuna `trial`."""
        for parameter in self.ranges:
            if parameter.bounds is None:
                trial.suggest_categorical(parameter.name, range(len(parameter.choices)))
            elif parameter.is_integer:
                trial.suggest_int(parameter.name, *parameter.bounds, log=parameter.log)
            else:
                trial.suggest_float(parameter.name, *parameter.bounds, log=parameter.log)

    def get_initial_params(self) -> TrialParams:
        """Returns those of the base config's values that lie within their ranges."""
        params = {}
        for parameter in self.ranges:
            if (
                parameter.bounds
                and parameter.bounds[0] <= parameter.initial_value <= parameter.bounds[1]
            ):
                params[parameter.name] = parameter.initial_value
            elif parameter.initial_value in parameter.choices:
                params[parameter.name] = parameter.choices.index(parameter.initial_value)
        return params

    def decode_params(self, params: TrialParams) -> dict[str, Any]:
        """Returns the config values for `params`, with floats rounded to 4 significant digits."""
        values = {}
        for parameter in self.ranges:
            value = params[parameter.name]
            if not parameter.bounds:
                value = parameter.choices[value]
            values[parameter.name] = float(f"{value:.4g}") if isinstance(value, float) else value
        return values

    def apply_params(self, params: TrialParams) -> RawConfig:
        """Returns a copy of the base config with `params` applied."""
        raw_config, values = copy.deepcopy(self.raw_config), self.decode_params(params)
        for parameter in self.ranges:
            raw_config.set_value(parameter.key, values[parameter.name], "tune")
        return raw_config


class LossReporter(TrainingObserver):
    """Reports the validation loss at most once per step, and not at the last step."""

    def __init__(self, report_loss: LossCallback) -> None:
        self._report_loss = report_loss
        self._last_step = 0

    def on_epoch(self, epoch: int, epoch_count: int, logs: dict[str, float]) -> None:
        """Passes on the validation loss, if the epoch starts a new step."""
        step = epoch * REPORT_COUNT // epoch_count
        if "val_loss" in logs and self._last_step < step < REPORT_COUNT:
            self._last_step = step
            self._report_loss(step, logs["val_loss"])
