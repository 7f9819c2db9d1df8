"""Keeps the --junit and --summary files current when a command ends without a result."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from annctl.errors import UserError
from annctl.files import is_same_file, validate_output_paths, write_text_atomically

_COMMANDS_WITH_REPORTS = ("train", "evaluate", "drift")
_UNFINISHED_MESSAGE = "The command was stopped before it had a result."


def prepare_ci_reports(
    command: str,
    junit_path: Path | None,
    summary_path: Path | None,
    inputs: Iterable[Path | str | None],
    other_outputs: Iterable[Path] = (),
) -> None:
    """Validates the output paths, and marks existing reports as unfinished.

    A killed process therefore cannot leave the passing report of an earlier command behind.

    Args:
        command: Name of the running command.
        junit_path: The value of --junit.
        summary_path: The value of --summary.
        inputs: Files that no output may overwrite.
        other_outputs: The command's other output files, which are validated too.
    """
    from annctl.reports import ci

    validate_output_paths(
        [*other_outputs, junit_path, summary_path, ci.get_step_summary_path()], inputs
    )
    if junit_path and junit_path.exists():
        write_text_atomically(junit_path, ci.format_junit_error(command, _UNFINISHED_MESSAGE))
    if summary_path and summary_path.exists():
        write_text_atomically(summary_path, ci.format_markdown_error(command, _UNFINISHED_MESSAGE))


def write_error_reports(arguments: list[str], message: str) -> None:
    """Writes `message` to the CI reports that `arguments` name, even if those do not parse."""
    command = arguments[0]
    if command not in _COMMANDS_WITH_REPORTS:
        return
    from annctl.reports import ci

    markdown = ci.format_markdown_error(command, message)
    reports = {"--junit": ci.format_junit_error(command, message), "--summary": markdown}
    for option, report in reports.items():
        path = _find_path_option(option, arguments)
        with suppress(OSError, UserError):  # Must not mask the original error.
            if path and _can_write_report(path, arguments):
                write_text_atomically(path, report)
    step_summary_path = ci.get_step_summary_path()
    with suppress(OSError, UserError):
        if step_summary_path and _can_write_report(step_summary_path, arguments):
            ci.append_step_summary(step_summary_path, markdown)


def _can_write_report(path: Path, arguments: list[str]) -> bool:
    """Returns whether `path` is safe to write.

    An invalid config does not reveal its data files, so an existing file is replaced only if it
    is empty or a report.
    """
    from annctl.reports.ci import is_ci_report

    config_path = arguments[1] if len(arguments) > 1 else None
    validate_output_paths([path], [config_path, _find_path_option("--data", arguments)])
    if path.exists():
        return path.is_file() and (path.stat().st_size == 0 or is_ci_report(path))
    # A new file in the --out directory would prevent the next training from using it.
    run_directory = _find_path_option("--out", arguments)
    return not (
        run_directory
        and any(is_same_file(run_directory, ancestor) for ancestor in (path, *path.parents))
    )


def _find_path_option(option: str, arguments: list[str]) -> Path | None:
    """Returns the last value of `option` in the unparsed command-line arguments."""
    value = None
    for argument, next_argument in pairwise([*arguments, ""]):
        if argument == option and not next_argument.startswith("--"):
            value = next_argument
        elif argument.startswith(f"{option}="):
            value = argument.removeprefix(f"{option}=")
    return Path(value) if value else None
