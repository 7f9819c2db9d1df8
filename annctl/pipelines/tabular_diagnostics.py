"""The tabular pipeline's explanations and report contents."""

import logging
from collections.abc import Sequence
from typing import Any

from annctl.data.table import Table
from annctl.errors import UserError
from annctl.evaluation.diagnostics.target_details import compute_target_details
from annctl.evaluation.target_metrics import TargetRows
from annctl.explain.explainer import Explainer
from annctl.explain.results import explain_column, explain_records
from annctl.inference.predictor import Predictor
from annctl.inference.rows import InputRecord
from annctl.pipelines.diagnostics import Diagnostics, ReportDetails
from annctl.runs.scored_rows import ScoredRows

log = logging.getLogger(__name__)


class TabularDiagnostics(Diagnostics):
    """SHAP values, partial dependence and error analysis."""

    def explain_rows(
        self,
        explainer: Explainer,
        rows: Sequence[InputRecord],
        origin: str,
        column: str | None = None,
        label: str | None = None,
    ) -> list[dict[str, Any]]:
        """Computes SHAP values, or with `column` each row's conditional expectation curve."""
        return explain_records(explainer, rows, origin, column, label)

    def explain_model(
        self, explainer: Explainer, column: str | None = None, label: str | None = None
    ) -> dict[str, Any]:
        """Computes the partial dependence on `column`, which is required."""
        if column is None:
            raise UserError("Give a row to explain, or a column.")
        return explain_column(explainer, column, label)

    def compute_report_details(
        self,
        predictor: Predictor,
        rows: ScoredRows,
        targets: list[TargetRows],
        table: Table | None,
        show_rows: bool,
    ) -> ReportDetails:
        """Computes curves, and from the rows' source importance, dependence and error slices."""
        source_error = None
        if table is None:
            try:
                table = predictor.run.read_evaluation_table()
            except UserError as error:
                log.warning(f"Feature importance is omitted. {error.problem} {error.hint}")
                source_error = error.problem
        if show_rows and source_error:
            raise UserError(f"--show-rows: {source_error}", "Give labeled rows with --data FILE.")
        details = compute_target_details(predictor, rows, targets, table, show_rows)
        return ReportDetails(details, source_error)
