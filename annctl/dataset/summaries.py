"""The types that describe a dataset in `check`, `init` and `train`."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from annctl.serialization import declare_keys, declare_layout, inline_key, omit_null_keys
from annctl.tasks.summary import TaskSummary, inline_single_target


class ColumnDescription(TypedDict):
    """One feature's values in a few words, and the fraction that is missing."""

    values: str
    missing: float


class PanelSummary(TypedDict):
    """What was inferred about a forecast's time series."""

    series: int
    first: str
    last: str
    frequency: str
    seasons: list[int]  # Seasonal periods, in steps.
    window: int | None
    horizon: int
    gaps: int
    origins: int  # The most forecast origins of one series in the test backtest.
    known: list[str]  # Future covariates.
    past: list[str]  # Past covariates.
    fixed: list[str]  # Static covariates.
    timezone: NotRequired[str]
    holidays: NotRequired[list[str]]
    filled: NotRequired[int]  # Steps without a row that count as 0.


@dataclass(frozen=True)
class TargetDescription:
    """One target of a dataset.

    Attributes:
        task: The target's task.
        class_balance: The fraction of the rows in each class.
        notices: Messages to show if the task was inferred.
    """

    task: TaskSummary
    class_balance: dict[str, float]
    notices: list[str]


@dataclass(frozen=True, kw_only=True)
class DatasetDescription:
    """The rows, targets and features of a dataset.

    Attributes:
        row_count: Number of usable rows in `data.train`.
        split_sizes: Row count of the "train", "validation" and "test" splits.
        excluded_row_counts: Number of excluded rows of `data.train`, by message.
        excluded_test_row_counts: The same for `data.test`.
        out_of_fold: Whether the training rows are also validated on, out of fold.
        fold_count: Number of cross-validation folds if `out_of_fold`, and otherwise None.
        weight_column: The column of sample weights.
        targets: Each target, by column.
        feature_types: The type of each feature, by column.
        dropped_columns: Why each other column is not a feature.
        columns: The values of each feature, by column.
        panel: The time series of a forecast; otherwise None.
        data_warnings: Warnings about the data.
    """

    row_count: int
    split_sizes: dict[str, int]
    excluded_row_counts: dict[str, int]
    excluded_test_row_counts: dict[str, int]
    out_of_fold: bool
    fold_count: int | None = None
    weight_column: str | None
    targets: dict[str, TargetDescription]
    feature_types: dict[str, str]
    dropped_columns: dict[str, str]
    columns: dict[str, ColumnDescription]
    panel: PanelSummary | None = None
    data_warnings: list[str]


declare_keys(TargetDescription, task="task", class_balance="class_balance", notices="remarks")
declare_layout(TargetDescription, inline_key("task"))
declare_keys(
    DatasetDescription,
    row_count="rows",
    split_sizes="split",
    excluded_row_counts="left_out",
    excluded_test_row_counts="test_left_out",
    out_of_fold="out_of_fold",
    fold_count="ensemble_folds",
    weight_column="weight",
    targets="targets",
    feature_types="features",
    dropped_columns="dropped",
    columns="columns",
    panel="forecast",
    data_warnings="findings",
)
declare_layout(
    DatasetDescription, omit_null_keys("ensemble_folds", "forecast"), inline_single_target
)
