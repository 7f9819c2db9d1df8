"""Describes a dataset for the output of `check`, `init` and `train`."""

from annctl.dataset.checks import collect_data_warnings
from annctl.dataset.dataset import Dataset
from annctl.dataset.fitting import FittedPreprocessing
from annctl.dataset.summaries import ColumnDescription, DatasetDescription, TargetDescription
from annctl.reason_codes import format_dropped_columns, format_row_counts
from annctl.tasks.base import Task
from annctl.tasks.capabilities import ProbabilisticTask
from annctl.tasks.summary import TaskSummary


def describe_dataset(dataset: Dataset) -> DatasetDescription:
    """Describes the rows, the targets, the columns and any warnings."""
    fitted = dataset.preprocessing
    split_sizes = {name: len(split) for name, split in dataset.splits.items()}
    test_file_row_count = split_sizes["test"] if dataset.has_test_file else 0
    test_exclusions = dataset.test.examples.exclusions.row_counts if dataset.has_test_file else {}
    return DatasetDescription(
        row_count=sum(split_sizes.values()) - test_file_row_count,
        split_sizes=split_sizes,
        excluded_row_counts=format_row_counts(dataset.train.examples.exclusions.row_counts),
        excluded_test_row_counts=format_row_counts(test_exclusions),
        out_of_fold=dataset.validates_out_of_fold,
        weight_column=dataset.roles.named_columns.weight,
        targets=describe_targets(dataset.tasks),
        feature_types=fitted.preprocessor.column_types,
        dropped_columns=format_dropped_columns(fitted.drop_reasons),
        columns=describe_columns(fitted),
        data_warnings=collect_data_warnings(dataset),
    )


def describe_columns(preprocessing: FittedPreprocessing) -> dict[str, ColumnDescription]:
    """Returns a short description and the missing fraction of each feature, by column."""
    columns: dict[str, ColumnDescription] = {}
    for feature in preprocessing.preprocessor.features:
        summary = preprocessing.summaries[feature.column]
        columns[feature.column] = {
            "values": feature.format_summary(summary),
            "missing": summary.missing_fraction,
        }
    return columns


def describe_targets(tasks: list[Task]) -> dict[str, TargetDescription]:
    """Describes each task with the balance of its classes, by target column."""
    return {
        task.column or "": TargetDescription(
            task=TaskSummary.from_task(task),
            class_balance=dict(zip(task.classes, task.class_priors, strict=True)),
            notices=task.get_notices() if isinstance(task, ProbabilisticTask) else [],
        )
        for task in tasks
    }
