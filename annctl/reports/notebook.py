"""Renders a run for Jupyter notebooks. Jinja escapes all user text."""

import jinja2

from annctl.reports import tables
from annctl.reports.formatting import format_number
from annctl.reports.results import TrainingSummary
from annctl.runs.run import Run

_TEMPLATE = """
{% macro render_table(header, rows) %}
<table>
<thead><tr>{% for name in header %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell|format_cell }}</td>{% endfor %}</tr>
{% endfor %}
</tbody>
</table>
{% endmacro %}
<div class="tex2jax_ignore mathjax_ignore">
<p><b>{{ result.name }}</b>: {{ result.feature_types|length }} columns,
{{ "{:,}".format(result.parameter_count) }} parameters, in <code>{{ result.run }}</code></p>
{% for target_metrics in result.targets.values() %}
<p>{{ tables.format_metrics_heading(result, target_metrics) }}</p>
{{ render_table(*tables.build_metrics_table(target_metrics)) }}
{% endfor %}
{% if result.refit %}<p>{{ tables.format_refit_note(result) }}</p>{% endif %}
{% if result.gates %}{{ render_table(*tables.build_gates_table(result.gates)) }}{% endif %}
{% for warning in result.data_warnings %}<p>{{ warning }}</p>{% endfor %}
</div>
"""


def render_run_html(run: Run) -> str:
    """Renders a run's metrics, baselines, gates and data warnings as an HTML fragment."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["format_cell"] = _format_cell
    template = environment.from_string(_TEMPLATE)
    return template.render(result=TrainingSummary.from_run(run), tables=tables).strip()


def _format_cell(cell: object) -> str:
    if isinstance(cell, bool):
        return "passed" if cell else "FAILED"
    return format_number(cell)
