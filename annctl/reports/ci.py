"""Writes results for CI servers: JUnit XML and a Markdown summary."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from annctl.evaluation.results import DriftResult, EvaluationResult
from annctl.files import validate_output_paths, write_text_atomically
from annctl.reports import tables
from annctl.reports.formatting import escape_to_single_line, format_number
from annctl.reports.results import TrainingSummary
from annctl.reports.tables import ReportTable

CheckedResult = TrainingSummary | EvaluationResult | DriftResult

_REPORT_PREFIX_PATTERN = re.compile(
    rb"\s*(<\?xml[^>]*>\s*)?<testsuite|## annctl \S+: (passed|FAILED|ERROR)"
)
_MAX_STEP_SUMMARY_BYTES = 1 << 20  # GitHub discards a larger file.
_RESERVED_BYTES = 16 << 10  # For the headings of later commands in the same step.
_TRUNCATION_NOTE = b"\n\nTruncated to GitHub's 1 MiB limit. `--summary FILE` writes all of it.\n\n"
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$@#]|:(?=//)|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class _TestCase:
    """One JUnit test case."""

    name: str
    outcome: Literal["system-out", "failure", "error"]  # The JUnit element of the message.
    message: str
    detail: str = ""  # Distinguishes test cases that have the same name.


def get_step_summary_path() -> Path | None:
    """Returns the file that GitHub Actions shows on a job's page, or None elsewhere."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    return Path(name) if name else None


def write_ci_reports(
    command: str, result: CheckedResult, junit_path: Path | None, summary_path: Path | None
) -> None:
    """Writes `result` to the given paths, and appends it to any GitHub step summary."""
    # Training may have created a run directory since the paths were first validated.
    validate_output_paths([junit_path, summary_path, get_step_summary_path()], [])
    if junit_path:
        write_text_atomically(junit_path, format_junit_report(command, result))
    if summary_path:
        write_text_atomically(summary_path, format_markdown_report(command, result))
    if step_summary_path := get_step_summary_path():
        append_step_summary(step_summary_path, format_markdown_report(command, result))


def append_step_summary(step_summary_path: Path, markdown: str) -> None:
    """Appends the lines of `markdown` that fit in a step summary, which commands share."""
    content = f"{markdown}\n".encode()
    with step_summary_path.open("ab") as file:
        free_bytes = _MAX_STEP_SUMMARY_BYTES - os.fstat(file.fileno()).st_size
        if len(content) > free_bytes - _RESERVED_BYTES:
            heading_end = content.index(b"\n")
            line_end = content.rfind(b"\n", 0, max(0, free_bytes - _RESERVED_BYTES))
            content = content[: max(heading_end, line_end)] + _TRUNCATION_NOTE
        if len(content) <= free_bytes:
            file.write(content)


def is_ci_report(path: Path) -> bool:
    """Returns whether a file starts like JUnit XML or like a Markdown summary of annctl."""
    with path.open("rb") as file:
        return bool(_REPORT_PREFIX_PATTERN.match(file.read(200)))


def format_junit_report(command: str, result: CheckedResult) -> str:
    """Formats one test case for each gate, comparison and column checked for drift.

    If there are none, the command itself is a test case, because Jenkins rejects an empty report.
    """
    cases = _make_names_unique(list(_generate_test_cases(result)))
    completion = _make_test_case(
        f"annctl {command}", True, "The command completed, and had no checks."
    )
    return _format_test_suite(command, cases or [completion])


def format_junit_error(command: str, message: str) -> str:
    """Formats a JUnit report with a single test case that is in error."""
    return _format_test_suite(command, [_TestCase(f"annctl {command}", "error", message)])


def format_markdown_report(command: str, result: CheckedResult) -> str:
    """Formats the overall status as a heading, followed by the result tables."""
    status = "passed" if result.passed else "FAILED"
    paragraphs = [f"## annctl {command}: {status}", f"Run: {_escape_markdown(result.run)}"]
    if isinstance(result, DriftResult):
        paragraphs.append(_format_markdown_table(tables.build_drift_table(result)))
    else:
        paragraphs += _generate_metric_paragraphs(result)
    return "\n\n".join(paragraphs) + "\n"


def format_markdown_error(command: str, message: str) -> str:
    """Formats a Markdown summary that contains only an error message."""
    return f"## annctl {command}: ERROR\n\n{_escape_markdown(message)}\n"


def _generate_test_cases(result: CheckedResult) -> Iterator[_TestCase]:
    if isinstance(result, DriftResult):
        for (
            name,
            bin_label,
            training_fraction,
            current_fraction,
            passed,
        ) in tables.build_drift_table(result)[1]:
            yield _make_test_case(
                name, passed, f"{bin_label}: from {training_fraction} to {current_fraction}"
            )
        return
    for gate in result.gates:
        limit = tables.format_gate_limit(gate)
        value = format_number(tables.format_prediction(gate.value))
        message = f"{value}; must be {limit.removeprefix('is ')}"
        if reason := gate.reason:
            message = f"{reason} ({message})"
        yield _make_test_case(gate.name, gate.passed, message, limit)
    if isinstance(result, EvaluationResult) and (comparison := result.comparison):
        for prefix, target_comparison in tables.add_target_prefixes(comparison.targets):
            yield _make_test_case(
                f"{prefix}against {comparison.reference_run}",
                not target_comparison.is_worse,
                target_comparison.verdict,
            )


def _make_test_case(name: str, passed: bool, message: str, detail: str = "") -> _TestCase:
    return _TestCase(
        escape_to_single_line(name),
        "system-out" if passed else "failure",
        message,
        escape_to_single_line(detail),
    )


def _make_names_unique(cases: list[_TestCase]) -> list[_TestCase]:
    """Renames duplicates, because GitLab shows only the first test case of each name."""
    name_counts = Counter(case.name for case in cases)
    cases_by_name: dict[str, _TestCase] = {}
    for case in cases:
        base_name = case.name
        if name_counts[case.name] > 1 and case.detail:
            base_name = f"{case.name} ({case.detail})"
        name, occurrence = base_name, 1
        while name in cases_by_name:
            occurrence += 1
            name = f"{base_name} #{occurrence}"
        cases_by_name[name] = replace(case, name=name)
    return list(cases_by_name.values())


def _format_test_suite(command: str, cases: list[_TestCase]) -> str:
    outcome_counts = Counter(case.outcome for case in cases)
    counts = {
        "tests": str(len(cases)),
        "failures": str(outcome_counts["failure"]),
        "errors": str(outcome_counts["error"]),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": f"annctl {command}", **counts})
    for case in cases:
        attributes = {"classname": f"annctl.{command}", "name": case.name}
        case_element = ElementTree.SubElement(suite, "testcase", attributes)
        outcome_element = ElementTree.SubElement(case_element, case.outcome)
        outcome_element.text = escape_to_single_line(case.message)
        if case.outcome != "system-out":
            outcome_element.set("message", outcome_element.text)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _generate_metric_paragraphs(result: TrainingSummary | EvaluationResult) -> Iterator[str]:
    if result.gates:
        yield _format_markdown_table(tables.build_gates_table(result.gates))
        yield from map(_escape_markdown, tables.get_gate_failure_reasons(result.gates))
    if result.refit:
        yield _escape_markdown(tables.format_refit_note(result))
    for target_metrics in result.targets.values():
        heading = _escape_markdown(tables.format_metrics_heading(result, target_metrics))
        if not target_metrics.metrics:
            yield f"{heading}."
            continue
        yield f"{heading}:"
        yield _format_markdown_table(tables.build_metrics_table(target_metrics))
        for column, slice_metrics in target_metrics.slices.items():
            yield _format_markdown_table(tables.build_slice_table(column, slice_metrics))
    if isinstance(result, EvaluationResult) and (comparison := result.comparison):
        if note := tables.format_held_out_comparison_note(comparison):
            yield _escape_markdown(note)
        for prefix, target_comparison in tables.add_target_prefixes(comparison.targets):
            yield _escape_markdown(
                f"{prefix}Against {comparison.reference_run}: {target_comparison.verdict}"
            )
            yield _format_markdown_table(tables.build_comparison_table(target_comparison))
    if isinstance(result, TrainingSummary):
        yield from map(_escape_markdown, result.scores.advice)


def _format_markdown_table(table: ReportTable) -> str:
    header, rows = table
    lines = [
        [_format_cell(title) for title in header],
        ["---"] * len(header),
        *([_format_cell(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "pass" if value else "**FAIL**"
    return _escape_markdown(format_number(value))


def _escape_markdown(text: object) -> str:
    escaped = (
        escape_to_single_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    )
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escaped)
