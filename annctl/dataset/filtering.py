"""Adds targets, weights, images and windows to a source, and excludes rows that lack any."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from annctl.config.schema import Config
from annctl.data.hashing import hash_cells
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.exclusions import (
    MISSING_TARGET,
    UNREADABLE_IMAGE,
    ZERO_EXPOSURE,
    ZERO_WEIGHT,
    RowExclusions,
)
from annctl.dataset.sample_weights import MISSING_WEIGHT_HINT
from annctl.dataset.source import SourceColumns
from annctl.dataset.split import Examples, Split
from annctl.dataset.windows import Timeline
from annctl.errors import quote_value
from annctl.features.base import Feature
from annctl.features.datetime import format_iso_date
from annctl.tasks.base import Task, has_any_target

_MAX_LOGGED_IMAGE_FAILURES = 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RowFilter:
    """Selects the rows that can be trained on or scored.

    Attributes:
        source_key: The source's key in the `data` section: "train", "validation" or "test".
        max_step: The longest time delta that is not a gap. None infers it from the source.
    """

    config: Config
    roles: ColumnRoles
    tasks: list[Task]
    image_features: dict[str, Feature]
    source_key: str = "train"
    max_step: float | None = None

    def select_usable_rows(self, source: SourceColumns) -> Split:
        """Returns the usable rows of `source`, with the others counted as exclusions."""
        named = self.roles.named_columns
        y_true_by_target = [_encode_target(task, source) for task in self.tasks]
        is_usable = has_any_target(self.tasks, y_true_by_target)
        exclusions = RowExclusions().with_exclusions(
            {**source.excluded_row_counts, MISSING_TARGET: (~is_usable).sum()}
        )
        weight = source.load_column(named.weight).values if named.weight else None
        examples = Examples(source, y_true_by_target, weight, exclusions)
        self._require_times(source, is_usable)
        if self.config.data.window:
            examples = self._add_windows(examples, is_usable)
        if weight is not None:
            self._require_weights(weight, is_usable)
            examples = examples.with_exclusions({ZERO_WEIGHT: (is_usable & (weight == 0)).sum()})
            is_usable &= weight > 0
        if self.roles.exposure:
            exposure = source.load_column(self.roles.exposure).values
            examples = examples.with_exclusions(
                {ZERO_EXPOSURE: (is_usable & (exposure == 0)).sum()}
            )
            is_usable &= exposure > 0
            examples = replace(examples, exposure=exposure)
        if self.image_features:
            examples = self._decode_images(examples, is_usable)
        if not is_usable.any():
            row_counts = examples.exclusions.row_counts
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in row_counts.items())
            raise self.config.make_error(
                ("data", self.source_key), f"no row can be used: {reasons}."
            )
        return Split(examples, np.flatnonzero(is_usable).astype(np.int32))

    def _require_times(self, source: SourceColumns, is_usable: np.ndarray) -> None:
        time_column = self.roles.named_columns.time
        if time_column and (
            missing_count := (source.load_column(time_column).is_missing() & is_usable).sum()
        ):
            summary = f"{missing_count:,} rows of data.{self.source_key} have no '{time_column}'"
            problem = f"{summary}, so they cannot be ordered by time."
            raise self.config.make_error(("data", "time"), problem, "Fill them in or remove them.")

    def _require_weights(self, weight: np.ndarray, is_usable: np.ndarray) -> None:
        """Raises if a usable row has no weight.

        Parsing allows that where the target cell is empty, but such a multi-label row is usable.
        """
        if missing_count := np.isnan(weight[is_usable]).sum():
            problem = (
                f"{missing_count:,} rows of data.{self.source_key} have no "
                f"'{self.roles.named_columns.weight}'."
            )
            raise self.config.make_error(("data", "weight"), problem, MISSING_WEIGHT_HINT)

    def _decode_images(self, examples: Examples, is_usable: np.ndarray) -> Examples:
        """Decodes the image columns, and clears `is_usable` in place for unreadable images."""
        columns, image_paths, exclusions = dict(examples.source.columns), {}, examples.exclusions
        for name, feature in self.image_features.items():
            image_paths[name] = columns[name].values
            columns[name], failures = feature.decode(columns[name])
            for row in list(failures)[:_MAX_LOGGED_IMAGE_FAILURES]:
                location = image_paths[name][row] or f"Row {row + 1}"
                log.warning(f"{location} is excluded: {failures[row]}.")
            exclusions = exclusions.with_failures(
                {UNREADABLE_IMAGE: is_usable[list(failures)].sum()}
            )
            is_usable[list(failures)] = False
        source = replace(examples.source, columns=columns)
        return replace(examples, source=source, image_paths=image_paths, exclusions=exclusions)

    def _add_windows(self, examples: Examples, is_usable: np.ndarray) -> Examples:
        """Adds each row's window, and clears `is_usable` in place for invalid windows."""
        source, named = examples.source, self.roles.named_columns
        group = source.load_column(named.group) if named.group else None
        timeline = Timeline.from_columns(source.load_column(named.time or ""), group)
        self._validate_unique_times(source, timeline)
        max_step = self.max_step or timeline.infer_max_step()
        windows = timeline.get_preceding_rows(self.config.data.window or 0, is_usable, max_step)
        exclusions = examples.exclusions
        for reason, is_invalid in windows.invalid_rows.items():
            exclusions = exclusions.with_failures({reason: (is_usable & is_invalid).sum()})
            is_usable &= ~is_invalid
        return replace(
            examples,
            window_indices=windows.window_indices,
            max_step=max_step,
            exclusions=exclusions,
        )

    def _validate_unique_times(self, source: SourceColumns, timeline: Timeline) -> None:
        duplicate_rows = timeline.find_duplicate_rows()
        if not len(duplicate_rows):
            return
        time = timeline.times[duplicate_rows[0]]
        time_text = format_iso_date(time) if timeline.has_dates else f"{time:g}"
        count_text = f"{len(duplicate_rows):,} rows repeat a time"
        problem = (
            f"{time_text} comes more than once in a series of "
            f"data.{self.source_key} ({count_text})."
        )
        hint = "Keep one row for each time, for instance by adding them up."
        if group_column := self._suggest_group_column(source, timeline):
            hint = (
                f"If each {quote_value(group_column)} is a series of its own, "
                "name it as data.group."
            )
        raise self.config.make_error(("data", "time"), problem, hint)

    def _suggest_group_column(self, source: SourceColumns, timeline: Timeline) -> str | None:
        """Returns a low-cardinality column within whose values no time repeats, or None."""
        named, window = self.roles.named_columns, self.config.data.window or 0
        if named.group:
            return None
        for name in self.roles.features:
            series = hash_cells(source.load_column(name))
            has_few_values = len(np.unique(series)) * window < len(source)
            if not has_few_values or name in named.targets:
                continue
            if not len(replace(timeline, series=series).find_duplicate_rows()):
                return name
        return None


def _encode_target(task: Task, source: SourceColumns) -> np.ndarray:
    if task.column is None:
        return np.full(len(source), np.nan, np.float32)
    return task.parse_targets(source.load_column(task.column))
