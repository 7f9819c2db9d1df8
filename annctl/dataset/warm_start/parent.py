"""The run that a warm start continues, and the rows that it and its ancestors used."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from annctl.dataset.warm_start.row_usage import AncestorRows
from annctl.errors import UserError
from annctl.features.base import Feature
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.names import normalize_column_name
from annctl.tasks.base import Task

if TYPE_CHECKING:
    from annctl.runs.run import Run


@dataclass(frozen=True)
class ParentRun:
    """The run of `--init-from`.

    Attributes:
        ancestors: The rows of each run in its lineage, oldest first and ending with its own.
    """

    run: Run
    ancestors: list[AncestorRows]

    @property
    def fold_count(self) -> int | None:
        """Its `fit.ensemble_folds`."""
        return self.run.record.config["fit"].get("ensemble_folds")

    @property
    def initial_row_count(self) -> int:
        """The number of training rows for which the lineage's default encoders were chosen."""
        record = self.run.record
        if record.lineage:
            return record.lineage[0].row_count
        return record.refit.row_count if record.refit else record.row_counts["train"]

    @property
    def table_features(self) -> list[Feature]:
        """Its features, without those that a forecast generates from the time."""
        inputs = self.run.preprocessor
        if not isinstance(inputs, SeriesPreprocessor):
            return inputs.features
        generated = inputs.generated_preprocessor.features_by_column
        return [feature for feature in inputs.features if feature.column not in generated]

    def find_feature(self, column: str) -> Feature | None:
        """Returns its feature for `column`, ignoring case and spacing, or None."""
        exact_match = self.run.preprocessor.features_by_column.get(column)
        return exact_match or self._features_by_key.get(normalize_column_name(column))

    def get_task(self, column: str | None) -> Task:
        """Returns its task for the target `column`, or its only task if there is no target."""
        tasks, key = self.run.targets.tasks, normalize_column_name(column or "")
        matches = (task for task in tasks if normalize_column_name(task.column or "") == key)
        return next(matches, tasks[0])

    def make_error(self, problem: str, hint: str = "") -> UserError:
        """Returns an error for an incompatibility with this run."""
        hint = f"{hint} Or train without --init-from." if hint else "Train without --init-from."
        return UserError(f"--init-from {self.run.path}: {problem}", hint)

    @cached_property
    def _features_by_key(self) -> dict[str, Feature]:
        features = self.run.preprocessor.features
        return {normalize_column_name(feature.column): feature for feature in features}
