"""Builds a panel and its backtests from a config with `data.horizon`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from annctl.config.requirements import InputRequirements
from annctl.config.schema import Config
from annctl.data.frequency import DAY, WEEK
from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.columns.roles import ColumnRoles
from annctl.dataset.description import describe_columns, describe_targets
from annctl.dataset.exclusions import MISSING_TARGET, RowExclusions
from annctl.dataset.fitting import FittedPreprocessing, PreprocessingFitter
from annctl.dataset.source import (
    SourceColumns,
)
from annctl.dataset.split import Examples, Split
from annctl.dataset.summaries import DatasetDescription, PanelSummary
from annctl.dataset.warm_start.parent import ParentRun
from annctl.errors import quote_value
from annctl.features.preprocessor import Preprocessor
from annctl.features.quality_checks import find_missing_value_sentinel
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.summary import ColumnSummary
from annctl.forecasting.backtest import Backtest, find_end_tick
from annctl.forecasting.event_inference import find_usual_covariates
from annctl.forecasting.gaps import format_filled_steps, require_fill_gaps
from annctl.forecasting.generated_covariates import generate_columns
from annctl.forecasting.input_inference import SeriesInputInferrer
from annctl.forecasting.panel import Panel
from annctl.forecasting.panel_reader import REPEATED_HOUR, PanelReader, format_time, require_keys
from annctl.forecasting.series_ends import SeriesEnds
from annctl.forecasting.training_source import (
    drop_unsupported_covariates,
    read_training_source,
    validate_calendar_settings,
    validate_future_covariates,
    validate_named_columns,
)
from annctl.forecasting.warm_start import ForecastParent
from annctl.forecasting.window_sampler import WindowSampler
from annctl.reason_codes import format_dropped_columns, format_row_counts
from annctl.tasks.base import has_target
from annctl.tasks.forecasting import STEP_KEY, get_kind_slices
from annctl.tasks.registry import infer_task

_MIN_WINDOW_COUNT = 4
_MIN_LENGTH_IN_HORIZONS = 1.5  # Of the longest series.


@dataclass(frozen=True)
class SeriesDataset:
    """A panel of time series, with the preprocessing that was fitted on it."""

    config: Config
    roles: ColumnRoles
    source: SourceColumns
    preprocessing: FittedPreprocessing
    inputs: SeriesPreprocessor
    panel: Panel
    exclusions: RowExclusions
    parent: ForecastParent | None = None  # Of a warm start.

    @cached_property
    def test_backtest(self) -> Backtest | None:
        """The backtest on the latest steps; None with `data.test` or too short a history."""
        data = self.config.data
        min_cutoff = self.parent.get_min_test_cutoff(self.panel) if self.parent else None
        return None if data.test else self._make_backtest(self.panel, data.test_split, min_cutoff)

    @cached_property
    def validation_backtest(self) -> Backtest | None:
        """The backtest on the steps before the test steps; None if too few would be left."""
        fraction = self.config.fit.validation_split or self.config.data.test_split
        return self._make_backtest(
            self.test_backtest.training_panel if self.test_backtest else self.panel,
            fraction,
            self.parent.last_tick if self.parent else None,
        )

    @property
    def has_shortened_backtests(self) -> bool:
        """Whether the backtests reach back to the last step that the parent was trained on."""
        first = self.validation_backtest or self.test_backtest
        return bool(self.parent and first and first.cutoff_tick <= self.parent.last_tick)

    @property
    def series_ends(self) -> SeriesEnds:
        """The last step of each series that the saved model or an ancestor is trained on."""
        ends = SeriesEnds.from_panel(self.panel)
        return ends.merge(self.parent.ends) if self.parent else ends

    @property
    def split_sizes(self) -> dict[str, int]:
        """The number of observed values in each split. The saved model is trained on all."""
        validation_count, test_count = (
            backtest.held_out_row_count if backtest else 0
            for backtest in (self.validation_backtest, self.test_backtest)
        )
        train_count = len(self.panel.observed) - validation_count - test_count
        return {"train": train_count, "validation": validation_count, "test": test_count}

    @property
    def slices(self) -> list[str]:
        """The names that metrics are sliced by: the step, the series, their kinds, and more."""
        named = self.roles.named_columns
        return list(
            dict.fromkeys(
                [
                    STEP_KEY,
                    *filter(None, [named.group]),
                    *get_kind_slices(self.inputs),
                    *named.slices,
                ]
            )
        )

    def summarize_panel(self) -> PanelSummary:
        """Returns the inferred properties of the series, as a JSON object."""
        inputs, times = self.inputs, self.panel.observed.times
        summary: PanelSummary = {
            "series": len(self.panel.ends),
            "first": format_time(inputs, times.min()),
            "last": format_time(inputs, times.max()),
            "frequency": str(inputs.frequency),
            "seasons": inputs.seasonal_periods,
            "window": inputs.window,
            "horizon": inputs.horizon,
            "gaps": self.panel.gap_count,
            "origins": int(np.bincount(self.test_backtest.origins.series).max())
            if self.test_backtest
            else 0,
            "known": inputs.future_covariates,
            "past": inputs.past_covariates,
            "fixed": inputs.static_covariates,
        }
        if inputs.clock.timezone:
            summary["timezone"] = inputs.clock.timezone
        if inputs.holidays:
            summary["holidays"] = [calendar.code for calendar in inputs.holidays]
        if inputs.fills_gaps_with_zeros:
            summary["filled"] = self.panel.filled_step_count
        return summary

    def describe(self) -> DatasetDescription:
        """Returns the description that `check`, `init` and `train` print."""
        return DatasetDescription(
            row_count=len(self.panel.observed) - self.panel.filled_step_count,
            split_sizes=self.split_sizes,
            excluded_row_counts=format_row_counts(self.exclusions.row_counts),
            excluded_test_row_counts={},
            out_of_fold=False,
            weight_column=None,
            targets=describe_targets(self.preprocessing.tasks),
            feature_types=self.inputs.column_types,
            dropped_columns=format_dropped_columns(self.preprocessing.drop_reasons),
            columns=describe_columns(self.preprocessing),
            panel=self.summarize_panel(),
            data_warnings=list(self._collect_data_warnings()),
        )

    def _make_backtest(
        self, panel: Panel, fraction: float, min_cutoff: int | None
    ) -> Backtest | None:
        if min_cutoff is not None and find_end_tick(panel) <= min_cutoff:
            return None
        backtest = Backtest.from_panel(panel, self.inputs, fraction, min_cutoff)
        has_enough_windows = (
            len(WindowSampler(backtest.training_panel, self.inputs)) >= _MIN_WINDOW_COUNT
        )
        return backtest if has_enough_windows and len(backtest.origins) else None

    def _collect_data_warnings(self) -> Iterator[str]:
        inputs, ends, target = self.inputs, self.panel.ends, self.inputs.target
        if gap_count := self.panel.gap_count:
            summary = (
                f"{gap_count:,} steps inside the series have no "
                f"{quote_value(target)}, and are masked."
            )
            hint = " If a missing row means 0, set data.fill_gaps=zero."
            yield summary + ("" if self.config.data.fill_gaps else hint)
        if self.panel.filled_step_count:
            yield format_filled_steps(inputs, self.panel, "data.train")
        is_short = np.ptp(self.panel.times) < 40 * WEEK and inputs.frequency.step_seconds < DAY
        if inputs.clock.has_fixed_offset and is_short and not self.config.data.timezone:
            summary = f"Every {quote_value(inputs.time)} has the offset {inputs.clock.timezone}."
            yield f"{summary} If the clocks change there, set data.timezone."
        if (sentinel := find_missing_value_sentinel(self.source.load_column(target))) is not None:
            summary = f"{quote_value(target)} often is {sentinel:g}."
            yield f"{summary} If that means missing, set data.missing."
        if not self.test_backtest:
            return
        if untested_count := len(ends) - len(np.unique(self.test_backtest.origins.series)):
            summary = f"{untested_count:,} of {len(ends):,} series are not in the backtest"
            yield f"{summary}: they end before it, or start inside it."
        if self.test_backtest.max_step < inputs.horizon:
            coverage = f"{self.test_backtest.max_step} of the {inputs.horizon} steps"
            cause = "So few steps are new" if self.parent else "The history is so short"
            yield f"{cause} that the backtest covers only {coverage}."


def load_series_dataset(config: Config, parent_run: ParentRun | None = None) -> SeriesDataset:
    """Reads the panel, and fits the covariates on all rows, as the saved model is.

    With a `parent_run`, its inputs are kept, and only the steps after its last are held out.
    """
    parent = ForecastParent.from_run(parent_run, config) if parent_run else None
    input_requirements = InputRequirements.from_config(config)
    input_requirements = replace(
        input_requirements,
        is_row_wise=False,
        has_table_embedding=False,
        has_token_embedding=False,
        window=1,
    )
    source, roles, future_covariates, column_timezone = read_training_source(
        config, input_requirements, parent_run
    )
    named = roles.named_columns
    # The calendar features of date covariates are computed in UTC.
    utc_columns = {
        name: column if name == named.time else replace(column, utc_offsets=None)
        for name, column in source.columns.items()
    }
    source = replace(source, columns=utc_columns)
    validate_named_columns(config, named)
    validate_calendar_settings(config)
    columns = {name: source.load_column(name) for name in source.columns}
    require_keys(columns, [named.time, named.group], "data.train")
    inferrer = SeriesInputInferrer(config, named, columns, column_timezone)
    roles = drop_unsupported_covariates(roles, {} if parent else columns)
    fitter = PreprocessingFitter(config, input_requirements, roles, parent_run)
    if config.data.fill_gaps == "zero":
        preprocessing = _fit_preprocessing(fitter, _add_zero_rows(source, inferrer))
    else:
        preprocessing = _fit_preprocessing(fitter, source)
    validate_future_covariates(config, future_covariates, preprocessing.drop_reasons)

    if parent:
        inputs = parent.extend_inputs(preprocessing.preprocessor)
    else:
        inputs = inferrer.infer_initial_inputs(preprocessing.preprocessor, future_covariates)
    panel = PanelReader(inputs, columns, "data.train").read()
    require_fill_gaps(config, panel)
    used_row_count = len(panel.observed) - panel.filled_step_count
    exclusions = RowExclusions().with_exclusions(
        {
            **source.excluded_row_counts,
            MISSING_TARGET: len(panel) - len(panel.observed),
            REPEATED_HOUR: panel.repeated_row_count,
        }
    )
    exclusions.log_warnings(used_row_count, "data.train")
    if not parent:
        inputs = inferrer.complete_inputs(inputs, panel)
    elif inputs.usual_covariates and inputs.shape != parent.inputs.shape:  # Their indices shift.
        inputs = replace(inputs, usual_covariates=find_usual_covariates(inputs, panel.observed))
    if not parent and not inferrer.needs_calendar(inputs):
        inputs = replace(inputs, features=preprocessing.preprocessor.features)
        panel = replace(panel, future_covariates=panel.future_covariates[:, :0])
    generated_columns = generate_columns(inputs, panel.clock.to_local_times(panel.times))
    calendar_summaries = {
        name: ColumnSummary.from_values(generated_columns[name].values)
        for name in inputs.generated_preprocessor.features_by_column
    }
    preprocessing = replace(
        preprocessing, preprocessor=inputs, summaries=preprocessing.summaries | calendar_summaries
    )
    dataset = SeriesDataset(config, roles, source, preprocessing, inputs, panel, exclusions, parent)
    _require_enough_history(dataset)
    return dataset


def _fit_preprocessing(fitter: PreprocessingFitter, source: SourceColumns) -> FittedPreprocessing:
    named = fitter.roles.named_columns
    target = source.load_column(named.targets[0])
    task = infer_task(named.target_requests[0], target)
    y_true = task.parse_targets(target)
    examples = Examples(source, [y_true], None, RowExclusions())
    return fitter.fit(Split(examples, np.flatnonzero(has_target(y_true))), [task], {})


def _add_zero_rows(source: SourceColumns, inferrer: SeriesInputInferrer) -> SourceColumns:
    """Returns `source` with the rows that `data.fill_gaps: zero` adds, to fit the target on."""
    inputs, columns = inferrer.infer_initial_inputs(Preprocessor([], {}), []), inferrer.columns
    panel = PanelReader(inputs, columns, "data.train").read()
    rows = panel.source_rows
    filled_columns = {name: column[rows] for name, column in columns.items()}
    filled_columns[inputs.target] = ParsedColumn(columns[inputs.target].column_format, panel.values)
    hashes = source.hashes[rows]
    return replace(source, columns=filled_columns, hashes=hashes, used_hashes=hashes, on_disk=False)


def _require_new_steps(dataset: SeriesDataset, parent: ForecastParent) -> None:
    """Raises unless there is a step to hold out, or a whole horizon if there are gates."""
    step_count = parent.count_new_steps(dataset.panel)
    required_count = dataset.inputs.horizon if dataset.config.gates else 1
    if step_count < required_count:
        purpose = "a backtest" if required_count == 1 else "gates that check the whole horizon"
        problem = (
            f"data.train has {step_count:,} steps after those that it was trained on, "
            f"expected at least {required_count:,} for {purpose}."
        )
        raise parent.parent_run.make_error(problem, "Add later rows.")


def _require_enough_history(dataset: SeriesDataset) -> None:
    config, horizon, test = dataset.config, dataset.inputs.horizon, dataset.test_backtest
    if dataset.parent:
        _require_new_steps(dataset, dataset.parent)
    max_length = int(dataset.panel.lengths.max())
    summary, hint_prefix = f"the longest series has {max_length:,} steps", "Give a longer history"
    if not (dataset.validation_backtest if config.data.test else test):
        problem = f"{summary}, too few to split into training and test steps."
        raise config.make_error(("data", "train"), problem, f"{hint_prefix}, or more series.")
    if max_length < _MIN_LENGTH_IN_HORIZONS * horizon:
        problem = f"{summary}, too few to learn what happens {horizon:,} steps ahead."
        hint = (
            f"{hint_prefix}, or a horizon of at most {int(max_length / _MIN_LENGTH_IN_HORIZONS):,}."
        )
        raise config.make_error(("data", "horizon"), problem, hint)
    if test and test.max_step < horizon and config.gates:
        problem = (
            f"the backtest reaches only step {test.max_step}, so no gate could check later steps."
        )
        raise config.make_error(
            ("gates",), problem, f"{hint_prefix} or a shorter horizon, or remove the gates."
        )
