"""Fine-tunes pretrained weights, and reverts them if the validation loss increases."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from annctl.config.schema import FineTuneConfig
from annctl.network.backend import keras
from annctl.network.inference_model import InputAssembler
from annctl.network.internals import flatten_layers
from annctl.network.layers import Pretrained
from annctl.network.plan import TrainingPlan
from annctl.training.checkpoint import TrainingProgress
from annctl.training.distribute import Devices
from annctl.training.epoch_runner import EpochRunner
from annctl.training.pretrained.frozen_encoders import FrozenEncoders
from annctl.training.pretrained.tuning import (
    WarmupDecayAdam,
    disable_bag_of_words,
    get_idf_weights,
    zero_weights,
)
from annctl.training.samples import Samples
from annctl.training.stage import TrainingStage

ENCODER_BATCH_SIZE = 32
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FineTuner(ABC):
    """The fine-tuning procedure. A subclass selects the weights and measures the losses."""

    settings: FineTuneConfig
    plan: TrainingPlan
    assembler: InputAssembler
    training: Samples
    validation: Samples | None

    _REVERT_LOG_LEVEL: ClassVar[int]

    def fine_tune(
        self,
        build_runner: Callable[[TrainingStage, int, Any], EpochRunner],
        progress: TrainingProgress,
        frozen_epoch: int,
    ) -> tuple[TrainingStage, int] | None:
        """Trains for `settings.epochs`, and keeps the result unless it validates worse.

        Args:
            build_runner: Compiles a stage for a number of epochs, with an optimizer.
            progress: The training so far. The fine-tuning epochs are appended to it.
            frozen_epoch: The epoch whose weights the network has.

        Returns:
            The fine-tuned stage and its best epoch, or None if the weights were reverted.
        """
        stage, optimizer = self._prepare_stage()
        runner = build_runner(stage, self.settings.epochs, optimizer)
        frozen_weights = runner.model.get_weights()
        frozen_loss = self._get_frozen_loss(runner, progress, frozen_epoch)
        tuned_epoch, tuned_loss = self._train_stage(stage, runner, progress)
        log.debug(f"Validation loss: {frozen_loss:.4f} frozen, {tuned_loss:.4f} fine-tuned.")
        if tuned_loss <= frozen_loss:  # False for NaN.
            return stage, tuned_epoch
        message = "Fine-tuning increased the validation loss, so it is reverted."
        log.log(self._REVERT_LOG_LEVEL, message)
        runner.model.set_weights(frozen_weights)
        return None

    @abstractmethod
    def _prepare_stage(self) -> tuple[TrainingStage, Any]:
        """Unfreezes the pretrained weights, and returns their stage and its optimizer."""

    @abstractmethod
    def _get_frozen_loss(
        self, runner: EpochRunner, progress: TrainingProgress, frozen_epoch: int
    ) -> float:
        """Returns the validation loss before fine-tuning, or infinity if there is none."""

    def _train_stage(
        self, stage: TrainingStage, runner: EpochRunner, progress: TrainingProgress
    ) -> tuple[int, float]:
        """Returns the best epoch and its validation loss, which is -infinity if there is none."""
        _, epoch = runner.run(stage.training, progress, progress.epoch_count + self.settings.epochs)
        return epoch, _get_logged_loss(progress, epoch, default=-math.inf)


@dataclass(frozen=True)
class BackboneFineTuner(FineTuner):
    """Trains the whole network, including its user-defined `Pretrained` layers."""

    network: keras.Sequential

    _REVERT_LOG_LEVEL = logging.WARNING

    def _prepare_stage(self) -> tuple[TrainingStage, Any]:
        for layer in flatten_layers(self.network):
            if isinstance(layer, Pretrained):
                layer.trainable = True
        stage = TrainingStage.from_network(
            self.plan, self.network, self.assembler, self.training, self.validation
        )
        return stage, keras.optimizers.Adam(self.settings.learning_rate)

    def _get_frozen_loss(
        self, runner: EpochRunner, progress: TrainingProgress, frozen_epoch: int
    ) -> float:
        # The validation rows are unchanged, so the logged loss saves a pass through the backbone.
        loss = _get_logged_loss(progress, frozen_epoch, default=math.inf)
        return math.inf if math.isnan(loss) else loss


@dataclass(frozen=True)
class EncoderFineTuner(FineTuner):
    """Trains the top blocks of each `encoder:` model, and the layers that follow them."""

    frozen_encoders: FrozenEncoders
    devices: Devices

    _REVERT_LOG_LEVEL = logging.INFO  # A preset may have enabled fine-tuning, and not the user.

    def _prepare_stage(self) -> tuple[TrainingStage, Any]:
        log.info(f"Fine-tuning the encoder's last {self.settings.layers} layers.")
        fit = {"batch_size": ENCODER_BATCH_SIZE, "validation_freq": 1, "early_stopping": None}
        plan = replace(self.plan, config=self.plan.config.replace_values(fit=fit))
        stage = TrainingStage.from_top_blocks(
            plan, self.assembler, self.training, self.validation, self.frozen_encoders
        )
        stage.hold_out_first_fold()
        step_count = self.settings.epochs * math.ceil(len(stage.training) / ENCODER_BATCH_SIZE)
        with self.devices.strategy.scope():
            return stage, WarmupDecayAdam(self.settings.learning_rate, step_count)

    def _get_frozen_loss(
        self, runner: EpochRunner, progress: TrainingProgress, frozen_epoch: int
    ) -> float:
        # The logged loss may cover all folds, but this stage validates on the first only.
        return _compute_validation_loss(runner)

    def _train_stage(
        self, stage: TrainingStage, runner: EpochRunner, progress: TrainingProgress
    ) -> tuple[int, float]:
        """Trains without bag-of-words features, and restores them unless they validate worse."""
        with disable_bag_of_words(stage.layers):
            epoch, _ = super()._train_stage(stage, runner, progress)
        loss = _get_logged_loss(progress, progress.epoch_count, default=-math.inf)
        if idf_weights := get_idf_weights(stage.layers):
            loss_with_words = _compute_validation_loss(runner)
            if loss < loss_with_words:
                zero_weights(idf_weights)
            loss = min(loss, loss_with_words)
        return epoch, loss


def _compute_validation_loss(runner: EpochRunner) -> float:
    return runner.validate()["loss"] if runner.validate else math.inf


def _get_logged_loss(progress: TrainingProgress, epoch: int, default: float) -> float:
    losses = {logs["epoch"]: logs["val_loss"] for logs in progress.history if "val_loss" in logs}
    return losses.get(epoch, default)
