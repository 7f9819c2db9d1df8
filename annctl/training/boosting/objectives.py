"""The trees' objective for each type of head, on the scale of the network's raw scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from annctl.metrics.regression import compute_unit_deviances
from annctl.output_spec import Head
from annctl.tasks.tweedie import GAMMA_POWER, LOG_MEAN_RANGE, POISSON_POWER


@dataclass(frozen=True)
class TreeObjective(ABC):
    """A loss of scores of shape (rows, units) against labels of shape (rows,)."""

    units: int = 1

    has_temperature: ClassVar[bool] = False  # Whether temperature scaling applies to the scores.

    @property
    @abstractmethod
    def lightgbm_params(self) -> dict[str, Any]:
        """The LightGBM parameters that select this loss."""

    @abstractmethod
    def compute_losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the loss of each row, which is 0 for a perfect prediction."""

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """Returns the labels as shape (rows, units), for target encoding."""
        return labels[:, None]


class SquaredErrorObjective(TreeObjective):
    """Regression on a scaled target."""

    lightgbm_params: ClassVar[dict[str, Any]] = {"objective": "l2"}

    def compute_losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the squared errors."""
        return (scores[:, 0] - labels) ** 2


@dataclass(frozen=True)
class TweedieObjective(TreeObjective):
    """Tweedie regression, where the score is the logarithm of the mean."""

    power: float = POISSON_POWER

    @property
    def lightgbm_params(self) -> dict[str, Any]:
        """LightGBM's Tweedie objective excludes power 2, so that uses its gamma objective."""
        if self.power == GAMMA_POWER:
            return {"objective": "gamma"}
        return {"objective": "tweedie", "tweedie_variance_power": self.power}

    def compute_losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the unit deviances."""
        return compute_unit_deviances(
            labels, np.exp(np.clip(scores[:, 0], *LOG_MEAN_RANGE)), self.power
        )


class BinaryObjective(TreeObjective):
    """Binary classification, where the score is the log-odds of the positive class."""

    has_temperature: ClassVar[bool] = True
    lightgbm_params: ClassVar[dict[str, Any]] = {"objective": "binary"}

    def compute_losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the log losses."""
        return np.logaddexp(0, scores[:, 0]) - labels * scores[:, 0]


class MulticlassObjective(TreeObjective):
    """Multiclass classification, where the scores are softmax logits."""

    has_temperature: ClassVar[bool] = True

    @property
    def lightgbm_params(self) -> dict[str, Any]:
        """LightGBM fits one tree per class in each round."""
        return {"objective": "multiclass", "num_class": self.units}

    def compute_losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the log losses."""
        scores = scores - scores.max(axis=1, keepdims=True)
        true_class_scores = scores[np.arange(len(labels)), labels.astype(int)]
        return np.log(np.exp(scores).sum(axis=1)) - true_class_scores

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """Returns the labels one-hot encoded."""
        return (labels[:, None] == np.arange(self.units)).astype(float)


def select_objective(head: Head) -> TreeObjective:
    """Returns the objective that corresponds to the default loss of `head`."""
    if head.tweedie_power:
        return TweedieObjective(power=head.tweedie_power)
    if head.is_numeric:
        return SquaredErrorObjective()
    return BinaryObjective() if head.label_format == "positive" else MulticlassObjective(head.units)
