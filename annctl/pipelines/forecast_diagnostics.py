"""The forecast pipeline's explanations and report contents."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from annctl.data.table import Table
from annctl.errors import UserError
from annctl.evaluation.diagnostics.target_details import TargetDetails, compute_error_percentiles
from annctl.evaluation.target_metrics import TargetRows
from annctl.explain.explainer import Explainer
from annctl.forecasting.attribution import compute_forecast_attributions
from annctl.forecasting.examples import select_series_examples
from annctl.inference.predictor import Predictor
from annctl.inference.rows import InputRecord
from annctl.pipelines.diagnostics import Diagnostics, ReportDetails
from annctl.runs.scored_rows import ScoredRows

log = logging.getLogger(__name__)


class ForecastDiagnostics(Diagnostics):
    """Feature attributions and example forecasts."""

    def explain_rows(
        self,
        explainer: Explainer,
        rows: Sequence[InputRecord],
        origin: str,
        column: str | None = None,
        label: str | None = None,
    ) -> list[dict[str, Any]]:
        """Attributes forecasts to inputs. A row names a series, or is empty for all series."""
        if column is not None or label is not None:
            explainer.predictor.validate_not_forecast()
        return [
            compute_forecast_attributions(explainer.predictor, row, explainer.background_table)
            for row in rows
        ]

    def explain_model(
        self, explainer: Explainer, column: str | None = None, label: str | None = None
    ) -> dict[str, Any]:
        """Attributes the forecasts of all series to the inputs."""
        return self.explain_rows(explainer, [{}], "all series", column, label)[0]

    def compute_report_details(
        self,
        predictor: Predictor,
        rows: ScoredRows,
        targets: list[TargetRows],
        table: Table | None,
        show_rows: bool,
    ) -> ReportDetails:
        """Computes error percentiles, and from the training data examples and attributions."""
        [target] = targets
        details = TargetDetails(error_percentiles=compute_error_percentiles(target.predictions))
        try:
            examples = select_series_examples(predictor.run, target)
            attributions = compute_forecast_attributions(predictor, {})
        except UserError as error:
            log.warning(f"Example forecasts and feature attributions are omitted. {error.problem}")
            return ReportDetails([details], error.problem)
        return ReportDetails(
            [replace(details, series_examples=examples, input_importance=attributions)], None
        )
