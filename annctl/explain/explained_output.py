"""Selects the scalar that is explained in each target's prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from annctl.data.categorical_array import build_category_index, normalize_category
from annctl.errors import UserError, quote_value, suggest_closest_option
from annctl.features.ops import ArrayOps
from annctl.output_spec import PredictionArrays
from annctl.tasks.capabilities import ProbabilisticTask
from annctl.tasks.targets import Target, Targets


@dataclass(frozen=True)
class ExplainedOutput:
    """For each target, a class probability, an anomaly score or a predicted value.

    Attributes:
        targets: The run's targets.
        class_indices: Each target's explained class, or None if it has no probabilities.
    """

    targets: Targets
    class_indices: list[int | None]

    @classmethod
    def from_output(
        cls, targets: Targets, output_row: np.ndarray, label: str | None = None
    ) -> ExplainedOutput:
        """Selects the class to explain for each target.

        Args:
            targets: The run's targets.
            output_row: Shape (targets.width,), usually the model output for the explained row.
            label: Name of the class to explain. Defaults to the positive class or, without one,
                to the class with the largest value in `output_row`.

        Raises:
            UserError: If no target has a class named `label`.
        """
        predictions = _decode_output(targets, output_row[None])
        class_indices = [
            _select_class_index(*pair, label) for pair in zip(targets, predictions, strict=True)
        ]
        explained_output = cls(targets, class_indices)
        class_names = [
            name
            for task, class_index in zip(targets.tasks, class_indices, strict=True)
            if class_index is not None
            for name in task.classes
        ]
        if label is not None and normalize_category(label) not in build_category_index(class_names):
            hint = (
                suggest_closest_option(label, class_names)
                if class_names
                else "This run gives no probabilities."
            )
            raise UserError(f"There is no class {quote_value(label)} to explain.", hint)
        return explained_output

    def extract_values(self, output: np.ndarray) -> np.ndarray:
        """Maps model output of shape (rows, targets.width) to values of shape (rows, targets)."""
        values = np.empty((len(output), len(self.class_indices)))
        for target_index, predictions in enumerate(_decode_output(self.targets, output)):
            if self.class_indices[target_index] is not None:
                values[:, target_index] = predictions["probabilities"][
                    :, self.class_indices[target_index]
                ]
            else:
                values[:, target_index] = predictions[self.targets.tasks[target_index].value_key]
        return values

    def get_threshold(self, target_index: int) -> float | None:
        """Returns the decision threshold that applies to a target's explained value, if any."""
        explained_target = self.targets.items[target_index]
        class_index = self.class_indices[target_index]
        threshold = explained_target.decision.threshold
        if isinstance(threshold, list):
            return threshold[class_index or 0]
        if class_index is None or explained_target.task.positive_class in (
            None,
            explained_target.task.classes[class_index],
        ):
            return threshold
        return None

    def get_metadata(self) -> list[dict[str, Any]]:
        """Returns the JSON keys `target` and `class` for each target."""
        return [
            {
                "target": task.column,
                "class": None if class_index is None else task.classes[class_index],
            }
            for task, class_index in zip(self.targets.tasks, self.class_indices, strict=True)
        ]


def _decode_output(targets: Targets, output: np.ndarray) -> list[PredictionArrays]:
    pairs = zip(targets, targets.split_output(output), strict=True)
    return [
        target.task.decode_output(target_output, target.decision, ArrayOps())
        for target, target_output in pairs
    ]


def _select_class_index(
    target: Target, predictions: PredictionArrays, label: str | None
) -> int | None:
    if not isinstance(target.task, ProbabilisticTask):
        return None
    task = target.task
    if label is not None and normalize_category(label) in (
        index_by_key := build_category_index(task.classes)
    ):
        return index_by_key[normalize_category(label)]
    if task.positive_class is not None:
        return task.classes.index(task.positive_class)
    return int(predictions["probabilities"][0].argmax())
