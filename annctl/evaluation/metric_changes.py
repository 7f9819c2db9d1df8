"""The differences between the metrics of two models."""

from typing import TypedDict

from annctl.runs.scores import Scores


class MetricChange(TypedDict):
    """One metric of two models."""

    target: str
    metric: str
    values: list[float]
    difference: float  # The second value minus the first.


def compute_metric_changes(first: Scores, second: Scores) -> list[MetricChange]:
    """Returns the metrics that both have for the same target."""
    changes = []
    for column, target in first.targets.items():
        second_metrics = second.targets[column].metrics if column in second.targets else {}
        for name, before in target.metrics.items():
            if before is not None and (after := second_metrics.get(name)) is not None:
                values, difference = [before, after], after - before
                changes.append(
                    MetricChange(target=column, metric=name, values=values, difference=difference)
                )
    return changes
