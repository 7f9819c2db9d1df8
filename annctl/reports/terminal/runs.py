"""Prints the list of runs, and the differences between two configs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from annctl.evaluation.metric_changes import MetricChange
from annctl.reports.documents import ListedRun, ListedTarget, RunListing
from annctl.reports.formatting import format_number
from annctl.reports.tables import add_target_prefixes
from annctl.reports.terminal.console import format_pass_or_fail, print_line, print_table

_PRIMARY_METRICS = ("accuracy", "f1", "mase", "rmse")
_SECONDARY_METRICS = ("roc_auc", "r2", "flagged_share")
_DIGEST_LENGTH = 8
_MIN_FIXED_POINT_VALUE = 0.01


def print_runs(result: RunListing) -> None:
    """Prints one row for each run and target, after any comparison of two runs."""
    runs = result["runs"]
    if "differences" in result:
        _print_comparison(result)
    if not runs:
        print_line("There are no runs under ./runs. 'annctl runs DIR' lists those written to DIR.")
        return
    run_rows = [row for run in runs for row in _generate_rows(run)]
    print_table(["run", "created", "metrics", "gates"], run_rows, left_aligned_count=4)


def _print_comparison(result: RunListing) -> None:
    run_names = [run["run"] for run in result["runs"]]
    if differences := result["differences"]:
        rows = [
            [key, *(_format_setting(key, value) for value in values)]
            for key, values in differences.items()
        ]
        print_table(["key", *run_names], rows, left_aligned_count=3)
    else:
        print_line("The configs and the data are the same.\n")
    if result["metric_changes"]:
        print_metric_changes(result["metric_changes"], run_names)


def print_metric_changes(changes: list[MetricChange], model_names: list[str]) -> None:
    """Prints each metric of two models, and its difference."""
    has_several_targets = len({change["target"] for change in changes}) > 1
    rows = [
        [
            f"{change['target']}: " * has_several_targets + change["metric"],
            *change["values"],
            _format_difference(change),
        ]
        for change in changes
    ]
    print_table(["metric", *model_names, "difference"], rows)


def _format_difference(change: MetricChange) -> str:
    """Formats the difference with a sign, and with three decimals unless its metric is tiny."""
    is_tiny = 0 < max(map(abs, change["values"])) < _MIN_FIXED_POINT_VALUE
    return format(change["difference"], "+.3g" if is_tiny else "+z,.3f")


def _format_setting(key: str, value: Any) -> str:
    if value is None:
        return "(not set)"
    if key.startswith(("fingerprints.", "plugins")):
        return value[:_DIGEST_LENGTH]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _generate_rows(run: ListedRun) -> Iterator[list[Any]]:
    if "error" in run:
        yield [run["run"], run["error"], "", ""]
        return
    targets: Mapping[str, ListedTarget | ListedRun] = run.get("targets") or {"": run}
    first_summary, *other_summaries = (
        prefix + _format_key_metrics(target["metrics"])
        for prefix, target in add_target_prefixes(targets)
    )
    gate_status = format_pass_or_fail(run["passed"]) if run["gates"] else "none"
    yield [run["run"], run["created"], first_summary, gate_status]
    for summary in other_summaries:
        yield ["", "", summary, ""]


def _format_key_metrics(metrics: dict[str, float]) -> str:
    """Formats up to two metrics. A task lists its most important metric first."""
    primary = [name for name in metrics if name in _PRIMARY_METRICS][:1]
    secondary = [name for name in _SECONDARY_METRICS if name in metrics]
    return "  ".join(
        f"{name} {format_number(metrics[name])}" for name in [*primary, *secondary][:2]
    )
