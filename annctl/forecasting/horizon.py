"""The times that a forecast covers, which a clock change may shift against the ticks."""

from typing import NamedTuple

import numpy as np

from annctl.data.frequency import HOUR
from annctl.forecasting.panel import Panel


class Horizon(NamedTuple):
    """The rows of a forecast. Each array has the shape (series, horizon).

    Attributes:
        steps: The number of ticks from the series' last value. It is 1, 2, 3 and so on, except
            that the hour which a clock change repeats has the same steps twice, and the hour
            which it skips has none.
        times: The time on the panel's clock.
        instants: The time in UTC, or `times` if there is no time zone.
    """

    steps: np.ndarray
    times: np.ndarray
    instants: np.ndarray


def compute_horizon(panel: Panel, step_count: int) -> Horizon:
    """Returns the `step_count` times that follow the last value of each series of `panel`."""
    ends, clock, step_seconds = panel.ends, panel.clock, panel.frequency.step_seconds
    is_shiftable = clock.timezone and not clock.follows_utc and step_seconds <= HOUR
    # A clock skips at most two hours at once, and does so once a year.
    extra_count = int(2 * HOUR // step_seconds) if is_shiftable else 0
    steps = np.arange(1, step_count + extra_count + 1)
    times = panel.get_times(ends.series[:, None], ends.ticks[:, None] + steps)
    steps, instants = steps[None].repeat(len(ends), axis=0), clock.to_instants(times)
    if not is_shiftable or not (repeat_seconds := clock.get_repeat_seconds(times)).any():
        return Horizon(*(array[:, :step_count] for array in (steps, times, instants)))
    instants = np.hstack(
        [
            np.where(repeat_seconds < 0, np.inf, instants),
            np.where(repeat_seconds > 0, instants + repeat_seconds, np.inf),
        ]
    )
    order = np.argsort(instants, axis=1)[:, :step_count]
    arrays = (np.tile(steps, 2), np.tile(times, 2), instants)
    return Horizon(*(np.take_along_axis(array, order, axis=1) for array in arrays))
