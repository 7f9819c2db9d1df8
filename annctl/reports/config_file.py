"""Formats configs as YAML."""

import textwrap
from typing import Any

import yaml

from annctl.config.document import is_plain_string
from annctl.dataset.summaries import DatasetDescription
from annctl.errors import format_quoted_list
from annctl.reports.formatting import escape_to_single_line
from annctl.reports.tables import sort_classes_by_frequency

_COMMENT_COLUMN = 40
_MAX_LISTED_CLASSES = 6
_PREPROCESSING_COMMENT = (
    "How each column is preprocessed: 'robust' and 'standard' scale a number, and 'onehot' and",
    "'embedding' encode a category. Write 'drop' for a column that is unknown at prediction time.",
)


class _ConfigDumper(yaml.SafeDumper):
    """Writes no anchors, and quotes each string that would be parsed as another type."""

    def represent_str(self, text: str) -> yaml.ScalarNode:
        style = None if is_plain_string(text) and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_ConfigDumper.add_representer(str, _ConfigDumper.represent_str)
_ConfigDumper.add_representer(tuple, _ConfigDumper.represent_list)


def format_yaml(content: Any, flow_style: bool | None = None) -> str:
    """Serializes `content` so that it parses back unchanged. `flow_style` is PyYAML's."""
    return yaml.dump(
        content,
        Dumper=_ConfigDumper,
        default_flow_style=flow_style,
        sort_keys=False,
        allow_unicode=True,
        width=1 << 30,
    )


def format_commented_config(
    content: dict[str, Any],
    inferred_data_settings: dict[str, Any],
    preprocessing: dict[str, Any],
    description: DatasetDescription,
) -> str:
    """Formats the config that `init` writes, with a comment on each inferred setting.

    Args:
        content: The config as the user's arguments give it.
        inferred_data_settings: The keys of the `data` section that were inferred.
        preprocessing: The preprocessing settings, by column.
        description: The dataset, which the comments describe.
    """
    lines = []
    for warning in description.data_warnings:
        lines += [f"# {line}" for line in textwrap.wrap(escape_to_single_line(warning), 110)]
    lines += [_format_line("name", content["name"], indent=""), "data:"]
    lines += _format_data_section(content["data"], inferred_data_settings, description)
    if preprocessing:
        lines += ["preprocessing:", *(f"  # {line}" for line in _PREPROCESSING_COMMENT)]
    else:
        lines.append("preprocessing: {}")
    for column, settings in preprocessing.items():
        shorthand = settings if len(settings) > 1 else settings["type"]
        lines.append(_format_line(column, shorthand, _format_column_comment(column, description)))
    other_models = "or {auto: {preset: best}}, or {layers: [...]}"
    lines.append(_format_line("model", content.get("model", "auto"), other_models, indent=""))
    formatted_sections = ("name", "data", "preprocessing", "model")
    lines += [
        _format_line(key, value, indent="")
        for key, value in content.items()
        if key not in formatted_sections
    ]
    return "\n".join(lines) + "\n"


def _format_data_section(
    configured: dict[str, Any], inferred: dict[str, Any], description: DatasetDescription
) -> list[str]:
    comments = {
        "train": f"{description.row_count:,} rows",
        "weight": "sample weights",
        "positive": "the class that recall and F1 are about",
    }
    if panel := description.panel:
        candidates = f"; perhaps {format_quoted_list(panel['past'])}" if panel["past"] else ""
        comments |= {
            "time": f"{panel['frequency']}, from {panel['first']} to {panel['last']}",
            "group": f"{panel['series']:,} series",
            "timezone": "steps follow its wall clock, and forecasts are written in it",
            "fill_gaps": (
                f"{panel.get('filled', panel['gaps']):,} steps have no row: "
                "zero if they mean 0, mask if they are unknown"
            ),
            "horizon": f"steps to forecast, from a window of {panel['window']:,}",
            "known": f"future covariates: columns whose future you will give{candidates}",
        }
    lines = []
    for key, value in (configured | inferred).items():
        if key == "task":
            lines += _format_task_lines(value, description, is_inferred=not configured.get("task"))
        elif value is not None:
            lines.append(_format_line(key, value, comments.get(key, "")))
    return lines


def _format_task_lines(
    task: str | dict[str, str], description: DatasetDescription, is_inferred: bool
) -> list[str]:
    """Formats `data.task`, with one line for each target and its class balance as a comment."""
    lines, indent = [], "  "
    if isinstance(task, dict):
        lines, indent = ["  task:"], "    "
    task_by_key = task if isinstance(task, dict) else {"task": task}
    for (key, task_name), target in zip(
        task_by_key.items(), description.targets.values(), strict=True
    ):
        if is_inferred:
            lines += [f"{indent}# {escape_to_single_line(notice)}" for notice in target.notices]
        class_balance = [
            f"{label} {fraction:.0%}" for label, fraction in sort_classes_by_frequency(target)
        ]
        if len(class_balance) > _MAX_LISTED_CLASSES:
            class_balance[_MAX_LISTED_CLASSES:] = [
                f"and {len(class_balance) - _MAX_LISTED_CLASSES:,} more"
            ]
        lines.append(_format_line(key, task_name, ", ".join(class_balance), indent))
    return lines


def _format_column_comment(name: str, description: DatasetDescription) -> str:
    if name not in description.columns:
        return str(description.dropped_columns.get(name, ""))
    column = description.columns[name]
    missing_note = f"; {column['missing']:.1%} missing" if column["missing"] else ""
    return f"{column['values']}{missing_note}"


def _format_line(key: str, value: Any, comment: str = "", indent: str = "  ") -> str:
    formatted_key, formatted_value = (
        format_yaml([item], flow_style=True).strip()[1:-1] for item in (key, value)
    )
    text = f"{indent}{formatted_key}: {formatted_value}"
    return f"{text:<{_COMMENT_COLUMN}}  # {escape_to_single_line(comment)}" if comment else text
