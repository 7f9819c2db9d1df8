"""The task registry, and task inference for a target column."""

from typing import TYPE_CHECKING

from annctl.data.parsing.columns import ParsedColumn, ValueType
from annctl.data.table import Table
from annctl.tasks.anomaly import AnomalyTask
from annctl.tasks.base import Task
from annctl.tasks.classification.binary import BinaryTask
from annctl.tasks.classification.multiclass import MulticlassTask
from annctl.tasks.forecasting import ForecastTask
from annctl.tasks.multilabel.inference import validate_unambiguous_numbers
from annctl.tasks.multilabel.task import MultilabelTask
from annctl.tasks.regression.inference import is_regression_target
from annctl.tasks.regression.task import RegressionTask

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings

# Without `data.task`, a target gets the first task that matches it.
_TASKS_BY_PRIORITY: tuple[type[Task], ...] = (
    RegressionTask,
    MultilabelTask,
    BinaryTask,
    MulticlassTask,
    AnomalyTask,
    ForecastTask,
)
TASKS = {task.name: task for task in _TASKS_BY_PRIORITY}


def infer_target_value_type(request: TargetSettings, table: Table) -> ValueType:
    """Returns the value type that the target column is parsed as."""
    if request.task:
        return TASKS[request.task].value_type
    if request.label_separator == "," or not is_regression_target(request, table):
        return "category"
    if not request.output_spec.loss and not table.options.decimal:
        validate_unambiguous_numbers(request, table.columns[request.column or ""])
    return "number"


def infer_task(request: TargetSettings, column: ParsedColumn | None) -> Task:
    """Creates the task for a target column, or for an unsupervised config if `column` is None."""
    if column is None:
        return TASKS[request.task or ""]()
    if request.task:
        return TASKS[request.task].from_column(request, column)
    task_class = next(task for task in _TASKS_BY_PRIORITY if task.matches_target(request, column))
    return task_class.from_column(request, column)
