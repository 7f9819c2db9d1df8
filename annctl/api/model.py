"""`annctl.Model` and `annctl.load`."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from annctl.api.frames import (
    build_forecast_frame,
    build_prediction_frame,
    get_result_index,
    is_single_row,
    to_frame,
    to_table,
)
from annctl.config.sources import DataFrameSource
from annctl.data.table import Table
from annctl.errors import UserError
from annctl.evaluation.evaluator import build_evaluation_result
from annctl.explain.explainer import Explainer
from annctl.explain.results import explain_table
from annctl.explain.top_attributions import TopAttributions
from annctl.files import to_json_compatible
from annctl.inference.predictor import Predictor
from annctl.pipelines.forecast import ForecastPipeline
from annctl.pipelines.registry import get_run_pipeline
from annctl.pipelines.tabular import TabularPipeline
from annctl.runs.in_memory import InMemoryRun
from annctl.runs.lookup import find_run
from annctl.runs.run import Run
from annctl.runs.scored_rows import ScoredRows
from annctl.serialization import serialize


class Model(os.PathLike[str]):
    """A trained run. It is path-like, and stands for the run directory.

    With several targets, `task`, `classes` and `metrics` are dicts by target.

    Attributes:
        path: The absolute path of the run directory.
        targets: The target columns.
        task: The name of the task, such as "binary".
        classes: The class names or labels, if the task has any.
        metrics: The metrics measured at the end of training, by name.
        passed: Whether every gate passed.
    """

    def __init__(self, run: Run) -> None:
        self._predictor = Predictor(replace(run, path=run.path.resolve()))
        self._pipeline = get_run_pipeline(run)
        self._explainer = Explainer(self._predictor)
        tasks, all_metrics = run.targets.tasks, run.record.scores.targets.values()
        self.path = self._predictor.run.path
        self.targets = run.targets.columns
        self.task = self._key_by_target([task.name for task in tasks])
        self.classes = self._key_by_target([task.classes for task in tasks])
        self.metrics = self._key_by_target(
            [target_metrics.metrics for target_metrics in all_metrics]
        )
        self.passed = run.record.passed

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"annctl.load({str(self.path)!r})"

    def _repr_html_(self) -> str:
        from annctl.reports.notebook import render_run_html

        return render_run_html(self._predictor.run)

    def __getstate__(self) -> tuple[Path, InMemoryRun]:
        """Pickles the whole run, so that it can be unpickled without the run directory."""
        return self.path, InMemoryRun.from_run(self._predictor.run)

    def __setstate__(self, state: tuple[Path, InMemoryRun]) -> None:
        path, in_memory_run = state
        if in_memory_run.is_stored_in(path):
            Model.__init__(self, Run.open(path))
            return
        # The directory is deleted when this object is garbage-collected.
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="annctl-")
        Model.__init__(self, in_memory_run.write_to_directory(Path(self._temporary_directory.name)))

    def preload(self) -> None:
        """Loads the inference graph now, which the first prediction would otherwise do."""
        self._predictor.graph  # noqa: B018 (loads the cached property)

    def predict(self, frame: Any, reasons: int | None = None, data: Any = None) -> pd.DataFrame:
        """Returns the columns that `annctl predict` adds, with the index of `frame`.

        Args:
            frame: A DataFrame, one row as a dict, a dict of columns, or a list of rows.
            reasons: Number of top feature attributions (SHAP values) to add for each row.
            data: Background data for `reasons`. By default, it is synthetic.
        """
        return self._predict(frame, reasons, data, skip_non_data=True)

    def _predict(
        self, frame: Any, reasons: int | None = None, data: Any = None, *, skip_non_data: bool
    ) -> pd.DataFrame:
        """Without `skip_non_data`, an empty row is predicted like any row with missing values."""
        rows = frame if is_single_row(frame) else to_frame(frame)
        table = self._to_table(rows)
        top_attributions = (
            None if reasons is None else TopAttributions(self._get_explainer(data), reasons)
        )
        blocks = TabularPipeline().predict(
            self._predictor, table, top_attributions, skip_non_data=skip_non_data
        )
        return build_prediction_frame(blocks, get_result_index(rows, len(table)))

    def predict_proba(self, frame: Any) -> pd.DataFrame:
        """Returns a column for each class or label, named (target, class) with several targets."""
        predictions, targets = self.predict(frame), self._predictor.targets
        frames_by_target = {}
        for task, prefix in zip(targets.tasks, targets.prefixes, strict=True):
            class_by_column = {f"{prefix}probability_{name}": name for name in task.classes or ()}
            if class_by_column and class_by_column.keys() <= set(predictions.columns):
                frames_by_target[task.column] = predictions[list(class_by_column)].rename(
                    columns=class_by_column
                )
        if not frames_by_target:
            problem = f"This model's task is {self.task}, which has no probabilities."
            raise UserError(problem, "Use predict.")
        return (
            pd.concat(frames_by_target, axis=1)
            if len(targets) > 1
            else frames_by_target[self.targets[0]]
        )

    def forecast(self, history: Any = None, future: Any = None) -> pd.DataFrame:
        """Returns the rows that `annctl forecast` writes.

        Args:
            history: The observed series. By default, the training data.
            future: The future covariates for the steps to forecast.
        """
        history_table, future_table = (
            None if rows is None else self._to_table(rows) for rows in (history, future)
        )
        forecasts = ForecastPipeline().predict(self._predictor, history_table, future_table)
        return build_forecast_frame(forecasts.table)

    def explain(
        self,
        row: Any = None,
        *,
        column: str | None = None,
        label: str | None = None,
        data: Any = None,
    ) -> dict[str, Any]:
        """Returns the result of `annctl explain --json`.

        Args:
            row: The row whose SHAP values to compute.
            column: The column whose partial dependence to compute, for `row` if it is given.
            label: The class to explain, as for `--class`.
            data: Background data. By default, it is synthetic.
        """
        explainer = self._get_explainer(data)
        diagnostics = self._pipeline.get_diagnostics()
        if row is None:
            return diagnostics.explain_model(explainer, column, label)
        if isinstance(row, Mapping):
            return diagnostics.explain_rows(explainer, [row], "the row", column, label)[0]
        return explain_table(explainer, self._to_table(row), column, label)

    def evaluate(self, frame: Any = None, threshold: float | None = None) -> dict[str, Any]:
        """Returns the result of `annctl evaluate --json`.

        Args:
            frame: Labeled rows. By default, the run's test rows.
            threshold: Replaces the run's decision threshold.
        """
        run = self._predictor.run
        predictor = self._predictor if threshold is None else Predictor(run, threshold)
        if frame is None:
            scored_rows = ScoredRows.from_run(run)
        else:
            scored_rows = self._pipeline.evaluate(predictor, [self._to_table(frame)])
        return to_json_compatible(
            serialize(build_evaluation_result(predictor, scored_rows, is_stored=frame is None))
        )

    def report(
        self,
        output: str | os.PathLike[str] = "report.html",
        frame: Any = None,
        show_rows: bool = False,
    ) -> Path:
        """Writes the HTML page of `annctl report`, and returns its path.

        Args:
            output: The file to write.
            frame: Labeled rows. By default, the run's test rows.
            show_rows: Whether to include the rows with the largest errors.
        """
        from annctl.workflows.report import write_report

        source = None if frame is None else DataFrameSource(to_frame(frame))
        write_report(self._predictor.run, Path(output), source, show_rows)
        return Path(output)

    def _get_explainer(self, background: Any) -> Explainer:
        return (
            self._explainer
            if background is None
            else Explainer(self._predictor, self._to_table(background))
        )

    def _to_table(self, frame: Any) -> Table:
        return to_table(frame, self._predictor.run.read_options)

    def _key_by_target(self, values: list[Any]) -> Any:
        """Returns the only target's value, or a dict by target if there are several."""
        return values[0] if len(values) == 1 else dict(zip(self.targets, values, strict=True))


def load(run: str | os.PathLike[str] | None = None) -> Model:
    """Opens a run by directory or name, or by default the latest run that passed its gates."""
    return Model(find_run(run, must_pass=True))
