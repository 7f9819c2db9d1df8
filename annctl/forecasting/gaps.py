"""`data.fill_gaps`: whether a step without a row is a zero, as in a sales log, or is unknown."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from annctl.data.parsing.key_columns import split_series_name
from annctl.dataset.windows import NO_ROW
from annctl.errors import UserError, quote_value
from annctl.evaluation.slices import MISSING_GROUP
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.generated_covariates import compute_generated_covariates
from annctl.forecasting.panel import Panel
from annctl.runs.scored_rows import ScoredRows

if TYPE_CHECKING:
    from annctl.config.schema import Config
_MAX_FILLED_ROW_COUNT = 100_000_000
# From these fractions of absent rows, `data.fill_gaps` is required for counts or small amounts,
# and for any other positive values.
_MIN_ABSENT_FRACTION_OF_COUNTS, _MIN_ABSENT_FRACTION = 0.05, 0.25
_MIN_ABSENT_ROW_COUNT = 5
log = logging.getLogger(__name__)


def fill_gaps_with_zeros(
    panel: Panel, inputs: SeriesPreprocessor, earlier: Panel | None = None
) -> Panel:
    """Adds a row with the value 0 at each step without one, up to the last value of any series.

    A series starts at its first value. One that `earlier` has starts at the first of `panel`, even
    if it has no row there. An added row has the covariates of the previous row of its series, and
    that row's source row, or 0 if it is in `earlier`.
    """
    if not len(panel.observed):
        return panel
    first_tick, last_tick = panel.observed.ticks.min(), panel.observed.ticks.max()
    templates = panel if earlier is None else _add_absent_series(panel, earlier)
    observed = templates.observed
    series, first_ticks = observed.series[observed.first_rows], observed.ticks[observed.first_rows]
    if earlier is not None:
        ends = earlier.ends
        end_ticks = panel.scatter_by_series(ends.series, ends.ticks.astype(float), np.inf)[series]
        start_ticks = np.maximum(end_ticks + 1, first_tick)
        is_in_panel = np.isin(series, panel.ends.series)
        first_ticks = np.where(is_in_panel, np.minimum(first_ticks, start_ticks), start_ticks)
    first_ticks = first_ticks.astype(np.int64)
    lengths = np.maximum(last_tick - first_ticks + 1, 0)
    if lengths.sum() - len(panel) > _MAX_FILLED_ROW_COUNT:
        problem = f"data.fill_gaps: zero would add over {_MAX_FILLED_ROW_COUNT:,} rows."
        hint = f"Check the first and last {quote_value(inputs.time)}, or give a shorter history."
        raise UserError(problem, hint)
    ticks = np.arange(lengths.sum()) + np.repeat(first_ticks - lengths.cumsum() + lengths, lengths)
    series = np.repeat(series, lengths)
    previous_rows = templates.index.find_previous_rows(series, ticks)
    rows = previous_rows + ((previous_rows == NO_ROW) | (templates.series[previous_rows] != series))
    is_absent = (templates.ticks[rows] != ticks) & ~np.isin(ticks, panel.skipped_ticks)
    added = templates[rows[is_absent]]
    ticks = ticks[is_absent]
    times = templates.get_times(added.series, ticks)
    generated = compute_generated_covariates(inputs, panel.clock.to_local_times(times))
    added.future_covariates[:, added.future_covariates.shape[1] - generated.shape[1] :] = generated
    is_filled = np.ones(len(added), bool)
    return panel.merge(
        replace(added, ticks=ticks, times=times, values=np.zeros(len(added)), is_filled=is_filled)
    )


def _add_absent_series(panel: Panel, earlier: Panel) -> Panel:
    """Adds the last observed row in `earlier` of each series that has no value in `panel`."""
    last_rows = earlier.observed[earlier.observed.last_rows]
    last_rows = last_rows[~np.isin(last_rows.series, panel.ends.series)]
    return replace(last_rows, source_rows=np.zeros(len(last_rows), int)).merge(panel)


def label_absent_series(
    inputs: SeriesPreprocessor, rows: ScoredRows, panel: Panel, slice_names: Iterable[str]
) -> ScoredRows:
    """Corrects the slices of the series whose steps are all filled, and so have no cells."""
    names = panel.names[np.setdiff1d(panel.series, panel.series[~panel.is_filled])].tolist()
    if not inputs.group or not names:
        return rows
    log.warning(f"{len(names):,} of the run's series have no row there, and count as 0 throughout.")
    series_names = pd.Series(rows.slice_values[inputs.group])
    is_absent, slice_values = series_names.isin(names), dict(rows.slice_values)
    for name in slice_names:
        labels = pd.Series(MISSING_GROUP, series_names.index)
        if name in inputs.group_columns:
            index = inputs.group_columns.index(name)
            labels = series_names.map({key: split_series_name(key)[index] for key in names})
        slice_values[name] = labels.where(is_absent, slice_values[name]).to_numpy(str)
    return replace(rows, slice_values=slice_values)


def format_filled_steps(inputs: SeriesPreprocessor, panel: Panel, origin: str) -> str:
    """Returns the message that accounts for the steps that `fill_gaps_with_zeros` added."""
    has_covariates = inputs.future_covariates or inputs.past_covariates
    covariate_note = ", with the covariates of their series' previous row" * bool(has_covariates)
    return (
        f"{panel.filled_step_count:,} steps without a row in {origin} count as 0 "
        f"(data.fill_gaps){covariate_note}."
    )


def suggest_fill_gaps(panel: Panel) -> Literal["zero", "mask"] | None:
    """Returns the likelier meaning of the absent rows of `panel`; None if it has none."""
    if not (absent_count := _count_absent_rows(panel)):
        return None
    is_zero = _lacks_zeros(panel, absent_count) and (
        _has_values_near_zero(panel) or absent_count > len(panel)
    )
    return "zero" if is_zero else "mask"


def require_fill_gaps(config: Config, panel: Panel) -> None:
    """Raises if `data.fill_gaps` is not set, and zeros for the absent rows are plausible."""
    absent_count = _count_absent_rows(panel)
    if config.data.fill_gaps or absent_count < _MIN_ABSENT_ROW_COUNT:
        return
    fraction, values = absent_count / panel.lengths.sum(), panel.observed.values
    are_counts = not (values % 1).any() or _has_values_near_zero(panel)
    min_fraction = _MIN_ABSENT_FRACTION_OF_COUNTS if are_counts else _MIN_ABSENT_FRACTION
    if fraction >= min_fraction and _lacks_zeros(panel, absent_count):
        problem = (
            f"{absent_count:,} steps ({fraction:.0%}) have no row, and {(values == 0).sum():,} "
            "rows have the value 0, so an absent row may mean 0."
        )
        hint = (
            "Set data.fill_gaps=zero if it does, as in a sales log, "
            "or data.fill_gaps=mask if its value is unknown."
        )
        raise config.make_error(("data", "fill_gaps"), problem, hint)


def _count_absent_rows(panel: Panel) -> int:
    """Returns the number of gaps that have no row, as opposed to a row with an empty target."""
    observed = panel.observed
    first_ticks, last_ticks = (
        panel.scatter_by_series(observed.series[rows], observed.ticks[rows].astype(float), np.nan)
        for rows in (observed.first_rows, observed.last_rows)
    )
    is_inside = (panel.ticks > first_ticks[panel.series]) & (panel.ticks < last_ticks[panel.series])
    return panel.gap_count - int((is_inside & np.isnan(panel.values)).sum())


def _lacks_zeros(panel: Panel, absent_count: int) -> bool:
    """Returns whether nearly all values are positive. A sale and a return may add up to 0."""
    values = panel.observed.values
    return bool((values == 0).sum() < 0.1 * absent_count and np.mean(values < 0) < 0.1)


def _has_values_near_zero(panel: Panel) -> bool:
    """Returns whether most series have a minimum of 1, or within 3 standard deviations of 0."""
    values = pd.Series(panel.observed.values).groupby(panel.observed.series)
    minimums = values.min()
    return bool(((minimums == 1) | (minimums <= 3 * values.std())).mean() >= 0.5)
