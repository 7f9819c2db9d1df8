"""The interface for explaining a run and analyzing its errors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from annctl.data.table import Table
from annctl.evaluation.diagnostics.target_details import TargetDetails
from annctl.evaluation.target_metrics import TargetRows
from annctl.explain.explainer import Explainer
from annctl.inference.predictor import Predictor
from annctl.inference.rows import InputRecord
from annctl.runs.scored_rows import ScoredRows


class ReportDetails(NamedTuple):
    """The diagnostics of an HTML report.

    Attributes:
        targets: Diagnostics of each target.
        source_error: Why the run's data source could not be read, if some diagnostics are omitted.
    """

    targets: list[TargetDetails]
    source_error: str | None


class Diagnostics(ABC):
    """A pipeline's explanations and report contents, which most commands do not import."""

    @abstractmethod
    def explain_rows(
        self,
        explainer: Explainer,
        rows: Sequence[InputRecord],
        origin: str,
        column: str | None = None,
        label: str | None = None,
    ) -> list[dict[str, Any]]:
        """Computes local explanations, each as `explain --json` prints it.

        Args:
            explainer: The run's predictor and the background data.
            rows: The rows to explain, as values by column name.
            origin: What error messages call `rows`.
            column: A feature to vary, instead of attributing the prediction to all features.
            label: The class to explain, instead of the predicted one.
        """

    @abstractmethod
    def explain_model(
        self, explainer: Explainer, column: str | None = None, label: str | None = None
    ) -> dict[str, Any]:
        """Computes a global explanation. The arguments are those of `explain_rows`."""

    @abstractmethod
    def compute_report_details(
        self,
        predictor: Predictor,
        rows: ScoredRows,
        targets: list[TargetRows],
        table: Table | None,
        show_rows: bool,
    ) -> ReportDetails:
        """Computes the diagnostics that an HTML report shows beside the metrics.

        Args:
            predictor: The run's predictor.
            rows: The scored rows.
            targets: `rows`, split by target.
            table: The source of `rows`, or None if they are the run's own held-out rows.
            show_rows: Whether to include the rows with the largest errors.
        """
