"""Every command, flag, `--set` override and YAML snippet that a hint suggests is valid as typed."""

import ast
import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import typer
from helpers import ROOT, run_cli

from annctl.cli.main import app
from annctl.cli.options import parse_column_values
from annctl.config.document import parse_document
from annctl.config.raw_config import RawConfig
from annctl.config.schema import Config
from annctl.data.column_format import ColumnFormat, ParsedColumn
from annctl.dataset.checks import _check_missing_value_sentinels
from annctl.reports.results import TrainingSummary
from annctl.reports.terminal.prediction import print_column_flags
from annctl.reports.terminal.training import _print_outcome
from annctl.runs.run import Run

COMMANDS = typer.main.get_command(app).commands
COMMAND_BY_FLAG = {
    flag: name
    for name, command in COMMANDS.items()
    for parameter in command.params
    for flag in (*parameter.opts, *parameter.secondary_opts)
}
SECTIONS = "data|model|compile|fit|decision|gates|preprocessing"
KEY = rf"(?<![\w./-])(?:{SECTIONS})(?:\.[a-z_]+)+"
FLOW_VALUE = r"\{(?:[^{}]|\{[^{}]*\})*\}|\[[^\]]*\]"
INTERPOLATED = "<>"
# Flags of other programs, and of a model's columns.
FOREIGN_FLAGS = {"--age", "--head", "--help"}
# Modules whose strings are not messages: a Dockerfile, and XLA's flags.
EXCLUDED_MODULES = {"export/service.py", "network/backend.py"}


def find_string_nodes():
    for path in sorted((ROOT / "annctl").rglob("*.py")):
        module = path.relative_to(ROOT / "annctl").as_posix()
        skipped_nodes = set()
        for node in [] if module in EXCLUDED_MODULES else ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Expr | ast.JoinedStr):  # a docstring, or parts of an f-string
                skipped_nodes.update(ast.iter_child_nodes(node))
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if node not in skipped_nodes and (is_text or isinstance(node, ast.JoinedStr)):
                yield f"{module}:{node.lineno}", getattr(node, "values", [node])


@cache
def collect_messages():
    """Returns (location, text, interpolated expressions) for each string with a space."""
    messages = []
    for location, parts in find_string_nodes():
        text = "".join(
            part.value if isinstance(part, ast.Constant) else INTERPOLATED for part in parts
        )
        expressions = [ast.unparse(part) for part in parts if not isinstance(part, ast.Constant)]
        if " " in text:
            messages.append((location, text, expressions))
    return messages


def assert_all_matches_valid(pattern, check, min_count):
    """Calls `check` with the groups of each match; `min_count` guards against a stale pattern."""
    matches = [
        (location, match)
        for location, text, _ in collect_messages()
        for match in re.finditer(pattern, text)
    ]
    assert len(matches) >= min_count
    failures = []
    for location, match in matches:
        try:
            check(*match.groups())
        except Exception as error:
            failures.append(f"{location}: {match[0]!r}: {error}")
    assert not failures, "\n".join(failures)


def split_in_shell(line):
    script = f"printf '%s\\0' {line}"
    output = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    return output.stdout.split("\0")[:-1]


def fill_placeholders(text):
    return re.sub(rf"{INTERPOLATED}|\bN\b", "1", text).replace("MIN", "0").replace("MAX", "1")


def validate_overrides(*overrides):
    """Validates each key's value; whether it suits the other keys depends on the user's config."""
    raw_config = RawConfig.read({"data": {"train": "data.csv", "target": "y"}}, overrides)
    return Config.model_validate(raw_config.content)


def validate_shell_override(shell_text):
    [override] = split_in_shell(fill_placeholders(shell_text))
    return validate_overrides(override)


def parse_command(name, arguments):
    """Parses `arguments` as the CLI does. A hint may omit required arguments."""
    words = [
        word for word in split_in_shell(fill_placeholders(arguments)) if word not in ("", "--help")
    ]
    try:
        assert not COMMANDS[name].make_context(name, words).args
    except Exception as error:
        if type(error).__name__ != "MissingParameter":
            raise


def test_suggested_commands_parse():
    names = "|".join(COMMANDS)
    word = rf"(?:--[a-z-]+|[A-Z]+\b|{INTERPOLATED})"
    assert_all_matches_valid(
        rf"(?:annctl |'(?=\w+ --))({names})\b((?: {word})*)", parse_command, 15
    )
    assert_all_matches_valid(r"(?:'|Next: |with: )annctl ([a-z]+)", COMMANDS.__getitem__, 15)


def test_suggested_flags_exist_and_accept_their_values():
    def check_flag(flag, value):
        name = None if flag in FOREIGN_FLAGS else COMMAND_BY_FLAG[flag]
        if name and value and flag in ("--device", "--format"):
            parse_command(name, f"{flag} {value}")

    assert_all_matches_valid(r"(?<![\w(-])(--[a-z][a-z-]+)(?: ([a-z]+)[.:,])?", check_flag, 80)


def test_suggested_overrides_validate():
    assert_all_matches_valid(
        rf"(?:--set |key: )('?{KEY}=\S*?)\.?(?:\s|$)", validate_shell_override, 2
    )


def test_suggested_config_keys_exist():
    def check_key(key):
        validate_overrides(f"{key}={'data.csv' if key == 'data.train' else 'null'}")

    assert_all_matches_valid(rf"({KEY})\b(?<!\.csv)(?<!\.keras)", check_key, 80)


def test_suggested_values_validate_as_yaml_and_as_overrides():
    def check_values(key, values):
        for value in re.split(r",? or (?:to )?|, (?![^\[{]*[\]}])", fill_placeholders(values)):
            raw_config = RawConfig.read({"data": {"train": "data.csv", "target": "y"}})
            parsed = parse_document(f"key: {value}", "advice")[0]["key"]
            raw_config.set_value(tuple(key.split(".")), parsed, "advice")
            assert Config.model_validate(raw_config.content) == validate_overrides(f"{key}={value}")

    word = r"(?!an? |the |one |its )(?:[a-z0-9_]+|'[^']*')"
    assert_all_matches_valid(rf"({KEY}): ({FLOW_VALUE})", check_values, 3)
    assert_all_matches_valid(
        rf"[Ss]et ({KEY})(?: to|, such as) ({word}(?:(?:,| or|, or)(?: to)? {word}(?=[.,]| or))*)",
        check_values,
        7,
    )


def test_suggested_yaml_snippets_validate():
    parents = {
        "Dense": "model.layers",
        "roc_auc": "gates",
        "type": "preprocessing.x",
        "row": "gates.expect",
    }

    def check_section(snippet):
        content = parse_document(fill_placeholders(snippet), "advice")[0]
        Config.model_validate({"data": {"train": "data.csv"}} | content)

    def check_nested(snippet, first_key):
        snippet = fill_placeholders(snippet.replace(f"type: {INTERPOLATED}", "type: text"))
        validate_overrides(f"{parents[first_key]}={snippet}")

    assert_all_matches_valid(
        rf"(?:^|')((?:{SECTIONS}): (?:auto|\{{[a-z].*?\}}))(?:'|$)", check_section, 2
    )
    assert_all_matches_valid(rf"((Dense|roc_auc): (?:{FLOW_VALUE}))", check_nested, 3)
    assert_all_matches_valid(
        rf"(?=\{{(?:type|row): )((?=\{{(\w+))(?:{FLOW_VALUE}))", check_nested, 2
    )


def test_suggested_date_formats_validate_with_and_without_quotes():
    def check_date_format(date_format):
        quoted = f"'{date_format}'"
        for shell_text in (quoted, date_format) if " " not in date_format else (quoted,):
            assert (
                validate_shell_override(f"data.date_format={shell_text}").data.date_format
                == date_format
            )
        pd.to_datetime(["x"], format=date_format, errors="coerce")  # raises for an unknown code

    formats = [
        match
        for _, text, _ in collect_messages()
        for match in re.findall(r"'(%[a-zA-Z][^']*)'", text)
    ]
    assert len(formats) >= 7
    for date_format in formats:
        check_date_format(date_format)


def test_values_in_suggested_commands_are_shell_quoted():
    # A message that starts with the flag reports the received value and is not a hint.
    argument = rf"(?:(?<=.)--[a-z-]+|annctl [a-z]+) (?:[\w.]+=)?{INTERPOLATED}"
    arguments = [
        (location, expressions[text[: match.end()].count(INTERPOLATED) - 1])
        for location, text, expressions in collect_messages()
        for match in re.finditer(argument, text)
    ]
    assert len(arguments) >= 4
    assert [entry for entry in arguments if not re.search(r"shlex\.quote\(|:\.15g", entry[1])] == []


def test_init_accepts_the_date_format_that_it_suggests():
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    frame = pd.DataFrame({"month": months.strftime("%m/%d/%Y"), "sales": range(100, 160)})
    frame.to_csv("sales.csv", index=False)
    command = ["init", "sales.csv", "--target", "sales", "--horizon", 3]
    stderr = run_cli(*command, code=2).stderr
    [template] = re.findall(r"--set '?KEY=VALUE'?", stderr)
    shell_text = template.replace("KEY", "data.date_format").replace(
        "VALUE", re.search(r"'%m.*?'", stderr)[0]
    )
    assert "2019-12" in run_cli(*command, *split_in_shell(shell_text)).stdout
    assert RawConfig.read("config.yaml").validate().data.date_format == "%m/%d/%Y"


def test_listed_column_flag_is_shell_quoted(capsys):
    feature = SimpleNamespace(column="price ($)", format_help=lambda summary: "number")
    preprocessor = SimpleNamespace(
        features=[feature], column_formats={feature.column: ColumnFormat("number")}
    )
    record = SimpleNamespace(summaries={feature.column: None})
    print_column_flags(SimpleNamespace(path="run", preprocessor=preprocessor, record=record))
    flag = re.search(r"'?--price.*\)'?", capsys.readouterr().out)[0]
    assert parse_column_values(split_in_shell(f"{flag} 3"), None) == {"price ($)": "3"}


def test_suggested_missing_value_sentinel_is_not_rounded():
    values = pd.Series([*range(20), *[-9999999] * 5], dtype=float).to_numpy()
    [message] = _check_missing_value_sentinels({"x": ParsedColumn(ColumnFormat("number"), values)})
    config = validate_overrides("data.missing=" + re.search(r"\[.*\]", message)[0])
    assert list(map(float, config.data.missing)) == [-9999999]


@pytest.mark.parametrize(
    ("run", "expected"), [("my runs/it's", ["--run", "my runs/it's"]), ("runs/a/1", [])]
)
def test_suggested_commands_include_run_flag_only_outside_the_default_directory(
    run, expected, capsys
):
    Path(run).mkdir(parents=True)
    summary = TrainingSummary.from_run(Run.open(ROOT / "tests/runs/format_2/binary"))
    _print_outcome(replace(summary, run=run))
    flags = re.search(r"(--run .*)?$", capsys.readouterr().out.strip())[0]
    assert (split_in_shell(flags) if flags else []) == expected
