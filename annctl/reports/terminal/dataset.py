"""Prints the dataset description of `check`, `init` and `train`."""

import shlex

from annctl.dataset.summaries import DatasetDescription
from annctl.errors import format_quoted_list
from annctl.reports.layer_tree import build_layers_table
from annctl.reports.results import CheckResult, InitResult
from annctl.reports.tables import sort_classes_by_frequency
from annctl.reports.terminal.console import (
    MAX_LISTED_ITEMS,
    print_line,
    print_omitted_column_count,
    print_table,
)
from annctl.reports.terminal.forecast import format_panel_lines


def print_dataset_overview(description: DatasetDescription, stderr: bool = False) -> None:
    """Prints the tasks, the split sizes, the features and the dropped columns."""
    for target in description.targets.values():
        target_note = f" on '{target.task.column}'" if target.task.column else ""
        positive_class_note = (
            f", positive class '{target.task.positive_class}'" if target.task.positive_class else ""
        )
        print_line(f"Task: {target.task.name}{target_note}{positive_class_note}", "bold", stderr)
    lines = [
        f"Rows: {_format_split_sizes(description)}",
        f"Features: {len(description.feature_types):,} "
        f"({format_quoted_list(description.feature_types, 6)})",
    ]
    for line in format_panel_lines(description, description.panel) if description.panel else lines:
        print_line(line, stderr=stderr)
    for column_name, reason in list(description.dropped_columns.items())[:MAX_LISTED_ITEMS]:
        if column_name != description.weight_column:
            print_line(f"Dropped '{column_name}': {reason}", stderr=stderr)


def print_check_result(result: CheckResult) -> None:
    """Prints the overview, each feature's values, the class balance and the data warnings."""
    description = result.dataset
    print_dataset_overview(description)
    print_line()
    rows = [
        [name, description.feature_types[name], column["values"], f"{column['missing']:.1%}"]
        for name, column in description.columns.items()
    ]
    print_table(
        ["column", "type", "values", "missing"], rows[:MAX_LISTED_ITEMS], left_aligned_count=3
    )
    print_omitted_column_count(len(rows))
    for target in description.targets.values():
        if class_rows := [
            [name, f"{fraction:.1%}"] for name, fraction in sort_classes_by_frequency(target)
        ]:
            title = (target.task.column or "") if len(description.targets) > 1 else "class"
            print_table([title, "fraction"], class_rows[:MAX_LISTED_ITEMS])
    _print_data_warnings(description)
    if result.layers is not None:
        print_table(*build_layers_table(result.layers), left_aligned_count=3)
        print_line(f"Keras builds the network: {result.parameter_count:,} parameters.")
    print_line("The config and data are ready to train.", "green")


def print_init_result(result: InitResult) -> None:
    """Prints the overview, the data warnings and the next command."""
    print_dataset_overview(result.dataset)
    _print_data_warnings(result.dataset)
    config_path = result.config_path
    print_line(f"Wrote {config_path}. Next: annctl train {shlex.quote(config_path)}", "bold green")


def _format_split_sizes(description: DatasetDescription) -> str:
    split_sizes = description.split_sizes
    training_sizes = f"{split_sizes['train']:,} training, {split_sizes['validation']:,} validation"
    if description.fold_count:
        training_sizes = (
            f"{split_sizes['train']:,} training ({description.fold_count}-fold cross-validation)"
        )
    weight_note = (
        f", weighted by '{description.weight_column}'" if description.weight_column else ""
    )
    return f"{training_sizes}, {split_sizes['test']:,} test{weight_note}"


def _print_data_warnings(description: DatasetDescription) -> None:
    for warning in description.data_warnings:
        print_line(f"Warning: {warning}", "yellow")
