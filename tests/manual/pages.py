"""Extracts the examples from a documentation page and runs them in order.

| block | action |
| --- | --- |
| `console` | Each `$ command` is run. It must exit 0, unless `$ echo $?` comes next. |
| `python` | It is run. A `text` block directly after it shows what it prints. |
| `yaml` that starts with `# NAME.yaml` | It is saved under that name. |

Examples after the comment `<!-- slow -->` run only in `make test-all`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manual.outputs import extract_excerpt, matches_output
from manual.terminal import Terminal

SLOW_MARKER = "<!-- slow -->"
SAVED_CONFIG_PATTERN = re.compile(r"```yaml\n# (?P<name>\S+\.yaml)\n(?P<config>.*?)```", re.DOTALL)
_BLOCK_PATTERN = re.compile(
    rf"{SAVED_CONFIG_PATTERN.pattern}"
    r"|```console\n(?P<session>.*?)```"
    r"|```python\n(?P<python>.*?)```(\n\n```text\n(?P<printed>.*?)```)?",
    re.DOTALL,
)
_COMMAND_PATTERN = re.compile(r"^\$ (?P<command>.*)\n(?P<printed>((?!\$ ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class ExampleResult:
    """A shell command or Python block, with its expected and actual output lines."""

    source: str
    span: slice  # Character range of the expected lines in the page.
    expected: list[str]
    actual: list[str]


def has_examples(text: str) -> bool:
    """Returns whether the page has a `console` or `python` block."""
    return any(block["session"] or block["python"] for block in _BLOCK_PATTERN.finditer(text))


def run_examples(text: str) -> Iterator[ExampleResult]:
    """Runs the examples of a page in the working directory."""
    with Terminal() as terminal:
        for block in _BLOCK_PATTERN.finditer(text):
            if block["config"]:
                Path(block["name"]).write_text(block["config"])
            elif block["python"]:
                yield _make_result(block["python"], block, terminal.run_python(block["python"]))
            else:
                yield from _run_session(
                    terminal, list(_COMMAND_PATTERN.finditer(text, *block.span("session")))
                )


def update_example_output(text: str) -> str:
    """Returns the page with its examples' actual output, unless only times have changed."""
    results = [result for result in run_examples(text) if result.expected or result.actual]
    if all(matches_output(result.expected, result.actual, exact=True) for result in results):
        return text
    for result in reversed(results):
        lines = "".join(f"{line}\n" for line in result.actual)
        text = text[: result.span.start] + lines + text[result.span.stop :]
    return text


def _run_session(terminal: Terminal, commands: list[re.Match[str]]) -> Iterator[ExampleResult]:
    lines = [match["command"] for match in commands]
    for match, line, next_line in zip(commands, lines, [*lines[1:], ""], strict=True):
        output = terminal.run_command(line)
        assert terminal.exit_code == 0 or next_line == "echo $?", f"$ {line}\n{output}"
        yield _make_result(line, match, output)


def _make_result(source: str, match: re.Match[str], output: str) -> ExampleResult:
    assert match["printed"] is not None or not output, f"No text block shows:\n{output}"
    expected = _split_lines(match["printed"] or "")
    return ExampleResult(
        source,
        slice(*match.span("printed")),
        expected,
        extract_excerpt(expected, _split_lines(output)),
    )


def _split_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().lstrip("\n").splitlines()]
