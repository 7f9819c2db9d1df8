"""JUnit XML and the GitHub step summary."""

from pathlib import Path
from xml.etree import ElementTree

from annctl.reports.ci import append_step_summary, format_junit_report
from annctl.runs.scores import Scores


def test_junit_without_gates_has_one_passing_case():
    suite = ElementTree.fromstring(format_junit_report("train", Scores())).find("testsuite")
    assert suite.get("tests") == "1"
    assert suite.get("failures") == "0"
    assert suite.get("errors") == "0"
    assert [case.get("name") for case in suite] == ["annctl train"]


def test_step_summary_is_truncated_to_1_mib_and_keeps_every_heading():
    summary_path = Path("summary.md")
    row = "| größe | 0.5 |"
    summary_path.write_text("Earlier output.\n")
    headings = [f"## annctl {command}: FAILED" for command in ("train", "evaluate", "drift")]
    for heading, row_count in zip(headings, (40_000, 40_000, 100_000), strict=True):
        append_step_summary(summary_path, f"{heading}\n\n" + f"{row}\n" * row_count)
    assert 1_000_000 < summary_path.stat().st_size <= 1 << 20
    lines = summary_path.read_text(encoding="utf-8").splitlines()
    note = "Truncated to GitHub's 1 MiB limit. `--summary FILE` writes all of it."
    expected = ["Earlier output.", headings[0], headings[1], note, headings[2], note]
    assert [line for line in lines if line not in ("", row)] == expected
