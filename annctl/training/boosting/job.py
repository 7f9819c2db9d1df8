"""The picklable input and output of the worker process that fits the trees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from annctl.network.forest import Forest
from annctl.training.boosting.objectives import TreeObjective

NEVER_HELD_OUT = -1  # The validation fold of a row that is only trained on.


class TreeTarget(NamedTuple):
    """One target's objective, labels and sample weights. An unlabeled row has weight 0."""

    objective: TreeObjective
    labels: np.ndarray
    weight: np.ndarray


class IdColumn(NamedTuple):
    """An input column that holds the ids of a high-cardinality category."""

    column_index: int
    id_count: int


class TreeVariant(NamedTuple):
    """A hyperparameter set as `model.trees` names it, and its number of boosting rounds."""

    name: str
    round_count: int | None = None  # None selects it by early stopping.


@dataclass(frozen=True)
class BoostingJob:
    """The data and settings for fitting trees.

    Attributes:
        x: The network's input without its text tokens, of shape (rows, columns).
        id_columns: The last columns of `x`.
        validation_folds: The fold that holds out each row, or `NEVER_HELD_OUT`.
        encoding_folds: Each row's fold for out-of-fold target encoding.
        targets: By target index.
        variants: The variants to fit, by target index.
        seed: LightGBM's random seed.
        timeout_seconds: The time limit for all models, if any.
    """

    x: np.ndarray
    id_columns: list[IdColumn]
    validation_folds: np.ndarray
    encoding_folds: np.ndarray
    targets: dict[int, TreeTarget]
    variants: dict[int, list[TreeVariant]]
    seed: int
    timeout_seconds: float | None

    @property
    def numeric_column_count(self) -> int:
        """The number of numeric and indicator columns in `x`."""
        return self.x.shape[1] - len(self.id_columns)


class FittedTrees(NamedTuple):
    """The trees of one variant for one target."""

    variant: TreeVariant
    forest: Forest
    tree_count: int
    validation_scores: np.ndarray  # Shape (held-out rows, units), from trees not trained on them.
