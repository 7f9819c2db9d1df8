"""How results identify a task, and how JSON lays out the results of several targets."""

from dataclasses import dataclass
from typing import Self

from annctl.serialization import JsonObject, declare_keys, inline_key
from annctl.tasks.base import Task


@dataclass(frozen=True)
class TaskSummary:
    """The identity of a task, without its fitted state.

    Attributes:
        name: The value of `data.task`, such as "binary".
        column: The target column; None for unsupervised anomaly detection.
        classes: Class names in output order; None if the task has no classes.
        positive_class: The class that precision and recall refer to, if there is one.
    """

    name: str
    column: str | None
    classes: list[str] | None
    positive_class: str | None

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Summarizes a fitted task."""
        return cls(task.name, task.column, task.classes or None, task.positive_class)


declare_keys(
    TaskSummary, name="task", column="target", classes="classes", positive_class="positive"
)


def inline_single_target(data: JsonObject) -> JsonObject:
    """A layout step: the keys of an only target replace "targets", and several stay nested."""
    if len(data["targets"]) != 1:
        return data
    [target_data] = data["targets"].values()
    return inline_key("targets")(data | {"targets": target_data})
