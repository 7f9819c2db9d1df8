"""The documented examples match their actual output, and the command reference is current.

Run this file to regenerate both, for all pages or for the pages given as arguments.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from difflib import ndiff
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import typer
import yaml
from helpers import PEOPLE_DIRECTORY, ROOT
from manual.outputs import matches_output
from manual.pages import (
    SAVED_CONFIG_PATTERN,
    SLOW_MARKER,
    has_examples,
    run_examples,
    update_example_output,
)
from manual.terminal import make_environment

from annctl.cli.main import app
from annctl.config.document import parse_document
from annctl.config.raw_config import load_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = ROOT / "docs/reference/commands.md"
INTRODUCTION = """# Commands

This page is made from `--help` by `make docs`. [Exit codes](../ci.md#exit-codes-and-output) are the
same for every command, and [runs](runs.md#choosing-a-run) says which run a command uses by default.

`predict`, `explain` and `inspect` also take a flag for each of your columns, in which `-` and `_`
are alike. A column that you leave out is filled with its median or most common value in training,
and the output says so.

If a column of yours is named like an option, such as `class` or `data`, that flag gives the
column's value. To use the option as well, give the column as `--value class=Third`. A column called
`threshold` always needs `--value`.
"""


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def render_command_reference():
    group = typer.main.get_command(app)
    root = group.context_class(
        group, info_name="annctl", terminal_width=110, **group.context_settings
    )
    help_texts = {
        name: command.get_help(command.context_class(command, root, name))
        for name, command in group.commands.items()
    }
    return INTRODUCTION + "".join(
        f"\n## {name}\n\n```text\n{text}\n```\n" for name, text in help_texts.items()
    )


def test_command_reference_is_current():
    assert REFERENCE.read_text() == render_command_reference(), "run 'make docs'"


def collect_example_params():
    """Yields the fast part of each page, and the full page if it has slow examples."""
    for page in PAGES:
        text = page.read_text()
        fast_text, has_slow, _ = text.partition(SLOW_MARKER)
        if has_examples(fast_text):
            yield pytest.param(fast_text, id=page.stem)
        if has_slow:
            yield pytest.param(text, id=f"{page.stem}, full", marks=pytest.mark.slow)


@pytest.mark.parametrize("text", list(collect_example_params()))
def test_example_output_matches_the_page(text):
    for result in run_examples(text):
        if not matches_output(result.expected, result.actual):
            diff = "\n".join(ndiff(result.expected, result.actual))
            pytest.fail(f"{result.source}\n{diff}\nIf the new output is correct, run 'make docs'.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_and_commands_are_valid(page):
    for block in find_code_blocks(page, "yaml"):
        if re.search(r"^data:", block, re.MULTILINE):
            load_config(parse_document(block, page.name)[0])
    for name, config in SAVED_CONFIG_PATTERN.findall(page.read_text()):
        if name.startswith("configs/"):
            assert yaml.safe_load(config) == yaml.safe_load((ROOT / name).read_text())
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^annctl (.*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, list(arguments))
        assert all(
            (ROOT / word).exists()
            for word in arguments
            if word.startswith(("configs/", "datasets/"))
        )


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def run_step_script(script):
    """Runs a CI step and returns whether it succeeded. Skips the installation of annctl."""
    if script.startswith("pip install"):
        return True
    return subprocess.run(["bash", "-e", "-c", script], env=make_environment()).returncode == 0


def run_github_job(workflow):
    """Simulates the GitHub job, and returns whether it passed and the uploaded paths."""
    has_passed = True
    uploaded = []
    for step in workflow["jobs"]["train"]["steps"]:
        if not (has_passed or step.get("if") == "${{ !cancelled() }}"):
            continue
        if "run" in step:
            has_passed &= run_step_script(step["run"])
        elif "upload-artifact" in step["uses"]:
            uploaded.append(step["with"]["path"])
    return has_passed, [name for name in uploaded if Path(name).exists()]


def run_gitlab_job(pipeline):
    """Simulates the GitLab job, and returns whether it passed and the uploaded paths."""
    has_passed = all(map(run_step_script, pipeline["model"]["script"]))
    artifacts = pipeline["model"]["artifacts"]
    uploaded = list(artifacts["reports"]["junit"])
    if has_passed or artifacts.get("when") == "always":
        uploaded += artifacts["paths"]
    return has_passed, [name for name in uploaded if Path(name).exists()]


@pytest.mark.slow
def test_ci_pipelines_upload_the_expected_artifacts_on_gate_success_and_failure(people):
    github, gitlab = map(yaml.safe_load, find_code_blocks(ROOT / "docs/ci.md", "yaml")[-2:])
    shutil.copytree(people["run"], "deployed")
    shutil.copy(PEOPLE_DIRECTORY / "test.csv", "recent.csv")
    text = (ROOT / "configs/people.yaml").read_text().replace("..", str(ROOT))
    Path("model.yaml").write_text(text)
    assert run_github_job(github) == (True, ["report.html"])
    assert "Do not ship" not in Path("report.html").read_text()
    assert run_gitlab_job(gitlab) == (True, ["gates.xml", "drift.xml", "approved", "summary.md"])

    # The next commit starts with only the cache, and fails a gate.
    shutil.rmtree("approved")
    for name in ("report.html", "train.json", "gates.xml", "drift.xml", "summary.md"):
        Path(name).unlink()
    failing = {"gates": {"accuracy": {"max": 0}}, "fit": {"epochs": 1}, "baselines": False}
    Path("model.yaml").write_text(yaml.safe_dump(yaml.safe_load(text) | failing))
    assert run_github_job(github) == (False, ["report.html"])
    assert "Do not ship" in Path("report.html").read_text()
    assert run_gitlab_job(gitlab) == (False, ["gates.xml", "summary.md"])
    assert "FAILED" in Path("summary.md").read_text()


def update_pages(pages):
    """Regenerates the command reference and the example output of `pages`."""
    REFERENCE.write_text(render_command_reference())
    for page in pages:
        print(page.relative_to(ROOT), flush=True)
        with TemporaryDirectory() as directory, chdir(directory):
            page.write_text(update_example_output(page.read_text()))


if __name__ == "__main__":
    requested_pages = [Path(name).resolve() for name in sys.argv[1:]]
    update_pages([page for page in requested_pages or PAGES if has_examples(page.read_text())])
