"""Terminal output primitives. User text is never interpreted as markup or control codes."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from annctl.reports.formatting import (
    escape_control_characters,
    escape_to_single_line,
    format_number,
)

_NON_TERMINAL_WIDTH = 10_000
MAX_LISTED_ITEMS = 100  # Maximum length of a printed list of columns or classes.


def make_console(stderr: bool = False) -> Console:
    """Creates a console for stdout or stderr, which wraps lines only on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _NON_TERMINAL_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def print_line(text: str = "", style: str = "", stderr: bool = False) -> None:
    """Prints `text` in a Rich `style`, with control characters escaped."""
    make_console(stderr).print(Text(escape_control_characters(text), style), soft_wrap=True)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    left_aligned_count: int = 1,
    stderr: bool = False,
) -> None:
    """Prints a table whose first `left_aligned_count` columns are text and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        alignment: JustifyMethod = "left" if index < left_aligned_count else "right"
        table.add_column(Text(escape_to_single_line(title)), justify=alignment, overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    make_console(stderr).print(table)
    print_line(stderr=stderr)


def print_omitted_column_count(column_count: int) -> None:
    """Prints how many of `column_count` columns a truncated list omits, if any."""
    if column_count > MAX_LISTED_ITEMS:
        print_line(f"--json lists the other {column_count - MAX_LISTED_ITEMS:,} columns.\n")


def format_pass_or_fail(passed: bool) -> Text:
    """Returns "pass" in green, or "FAIL" in red."""
    return Text("pass", "green") if passed else Text("FAIL", "bold red")


def _format_cell(value: Any) -> Text:
    return value if isinstance(value, Text) else Text(escape_to_single_line(format_number(value)))
