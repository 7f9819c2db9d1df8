"""What a forecast inherits from the run of `--init-from`, and which steps it may hold out."""

import math
from dataclasses import dataclass, replace
from typing import Self

from annctl.calibration.forecast_intervals import ForecastCalibration
from annctl.config.schema import Config
from annctl.dataset.warm_start.parent import ParentRun
from annctl.errors import format_quoted_list
from annctl.features.preprocessor import Preprocessor
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.forecasting.backtest import find_end_tick
from annctl.forecasting.panel import Panel
from annctl.forecasting.series_ends import SeriesEnds
from annctl.tasks.forecasting import ForecastTask

# The `data` keys that determine the network's inputs. `window` and `timezone` may be left unset.
_INPUT_KEYS = ("horizon", "time", "group", "known", "holidays", "frequency", "fill_gaps")
_OPTIONAL_INPUT_KEYS = ("window", "timezone")


@dataclass(frozen=True)
class ForecastParent:
    """A forecasting run that a warm start continues.

    Attributes:
        ends: The last step of each series that it or an ancestor was trained on.
    """

    parent_run: ParentRun
    inputs: SeriesPreprocessor
    ends: SeriesEnds

    @classmethod
    def from_run(cls, parent_run: ParentRun, config: Config) -> Self:
        """Validates that `config` describes the same inputs as the run's own config."""
        run, settings = parent_run.run, config.to_dict()["data"]
        for key in (*_INPUT_KEYS, *filter(settings.get, _OPTIONAL_INPUT_KEYS)):
            expected, actual = (
                (data.get(key) or "unset") if data.get(key) != "mask" else "unset"
                for data in (run.record.config["data"], settings)
            )
            if expected != actual:
                raise parent_run.make_error(f"expected its data.{key}, {expected}, found {actual}.")
        assert isinstance(run.preprocessor, SeriesPreprocessor)
        return cls(parent_run, run.preprocessor, SeriesEnds.load(run))

    @property
    def last_tick(self) -> int:
        """The last step that was trained on, in any series. Backtests start no earlier."""
        return int(self.ends.ticks.max())

    def count_new_steps(self, panel: Panel) -> int:
        """Returns how many steps after `last_tick` most series of `panel` reach."""
        return max(0, find_end_tick(panel) - self.last_tick)

    def get_min_test_cutoff(self, panel: Panel) -> int:
        """Gives the test backtest a horizon of the new steps, or half of them if that is more."""
        step_count = self.count_new_steps(panel)
        test_step_count = max(math.ceil(step_count / 2), min(step_count, self.inputs.horizon))
        return self.last_tick + step_count - test_step_count

    def extend_inputs(self, table_preprocessor: Preprocessor) -> SeriesPreprocessor:
        """Returns its inputs with the extended features of `table_preprocessor`."""
        extended = table_preprocessor.features_by_column
        if renamed := extended.keys() - self.inputs.features_by_column.keys():
            problem = f"it spells the columns {format_quoted_list(sorted(renamed))} differently."
            raise self.parent_run.make_error(problem, "Rename them.")
        features = [extended.get(feature.column, feature) for feature in self.inputs.features]
        return replace(self.inputs, features=features)

    def find_calibration(self, task: ForecastTask) -> ForecastCalibration | None:
        """Returns its calibration if that applies to the outputs of `task`."""
        [parent_task] = self.parent_run.run.targets.tasks
        assert isinstance(parent_task, ForecastTask)
        has_spreads = self.parent_run.run.targets.units > task.horizon
        has_same_outputs = (
            parent_task.quantile_levels == task.quantile_levels
            and has_spreads == task.has_quantile_outputs
        )
        return parent_task.calibration if has_same_outputs else None
