"""Shared by the commands that accept a row as flags, such as `--age 32`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

from typer import Context, Option
from typer.core import TyperCommand

from annctl.cli import options
from annctl.errors import UserError
from annctl.names import normalize_column_name

OptionValues = dict[str, str | None]  # The values of string options, by option name.
Strict = Annotated[bool, Option("--strict", help="Fail instead of imputing an omitted column.")]
HelpRequested = Annotated[
    bool, Option("-h", "--help", help="Show this message and the run's columns.")
]


class ColumnFlagCommand(TyperCommand):
    """A command that keeps unknown `--name value` pairs in `context.args`."""

    allow_extra_args = True
    ignore_unknown_options = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Joins `--level -high` into one argument, so that `-high` is not parsed as `-h -igh`."""
        option_names = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        joined_args: list[str] = []
        for argument in args:
            flag = joined_args[-1] if joined_args else ""
            is_column_flag = re.fullmatch("--[^=]+", flag) and flag not in option_names
            if is_column_flag and re.match("-[^-]", argument):
                joined_args[-1] = f"{flag}={argument}"
            else:
                joined_args.append(argument)
        return super().parse_args(ctx, joined_args)


def print_help(context: Context, run: str | None) -> None:
    """Prints the command's help, followed by the run's column flags if there is a run."""
    from annctl.reports.terminal.prediction import print_column_flags

    print(context.get_help(), end="\n\n")
    with suppress(UserError):
        print_column_flags(options.open_run(run, must_pass=True))


def parse_positive_integer(option: str, text: str | None) -> int | None:
    """Parses an option that is declared as a string because it may also be a column's flag."""
    if text is None:
        return None
    if not text.isdecimal() or not int(text):
        raise UserError(f"--{option} {text}: expected a positive integer.")
    return int(text)


def resolve_option_collisions(
    option_values: OptionValues,
    row: dict[str, str],
    columns: Iterable[str],
    threshold: float | None = None,
) -> tuple[OptionValues, dict[str, str]]:
    """Moves each option that is named like a column into the row, unless --value set that column.

    Args:
        option_values: The values of the string options, by name.
        row: The column values given so far.
        columns: The run's input columns.
        threshold: The value of --threshold.

    Returns:
        The option values, with None for each moved option, and the extended row.

    Raises:
        UserError: If --threshold names a column, since either meaning gives a plausible result.
    """
    unset_columns = set(map(normalize_column_name, columns)) - set(map(normalize_column_name, row))
    if threshold is not None and "threshold" in unset_columns:
        problem = "--threshold is an option, and 'threshold' is also a column."
        raise UserError(problem, f"Give the column as --value threshold={threshold:.15g}.")
    column_flags = {
        name: value
        for name, value in option_values.items()
        if value is not None and normalize_column_name(name) in unset_columns
    }
    return option_values | dict.fromkeys(column_flags), row | column_flags
