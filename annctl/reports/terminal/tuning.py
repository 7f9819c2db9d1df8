"""Prints the result of a hyperparameter search."""

import shlex

from annctl.config.plugins import list_plugins
from annctl.reports.formatting import format_number
from annctl.reports.terminal.console import print_line, print_table
from annctl.tuning.results import TuningResult


def print_tuning_result(result: TuningResult) -> None:
    """Prints the best trial's score and hyperparameters, and the next command."""
    best_trial = result["best"]
    trials = result["trials"]
    config_path = result["config"]
    pruned_count = sum(trial["state"] == "pruned" for trial in trials)
    score = f"validation {result['metric']} {format_number(best_trial['value'])}"
    print_line(f"Best of {len(trials)} trials ({pruned_count} pruned): {score}", "bold")
    if result["metric"] == "relative_loss":
        print_line(
            "That is the mean over the targets, where 0 is perfect and 1 is a naive baseline."
        )
    settings = [[name, str(value)] for name, value in best_trial["settings"].items()]
    print_table(["setting", "best"], settings)
    plugin_flags = "".join(f" --plugin {shlex.quote(item.location)}" for item in list_plugins())
    command = f"annctl train {shlex.quote(config_path)}" + plugin_flags
    print_line(f"Wrote {config_path}. Next: {command}", "bold green")
