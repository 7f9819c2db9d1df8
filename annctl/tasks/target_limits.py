"""`decision.bounds`, and the note on a prediction that is clipped at an unconfirmed limit."""

import json
from typing import TYPE_CHECKING

import numpy as np

from annctl.calibration.support import Support
from annctl.errors import quote_value
from annctl.tasks.base import PredictionNote

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings

_KEY = ("decision", "bounds")


def read_configured_limits(request: TargetSettings, values: np.ndarray) -> Support | None:
    """Returns the target's `decision.bounds`, if set, after checking `values` against them."""
    config = request.config
    bounds = config.decision.get_bounds(request.column)
    if bounds is None:
        return None
    limits = Support(*bounds)
    if config.data.exposure and (limits.low or limits.high):
        problem = (
            "with data.exposure the prediction is proportional to the exposure, "
            f"so each limit must be 0 or null, found {_format_limits(limits)}."
        )
        raise config.make_error(_KEY, problem, "Remove decision.bounds, or data.exposure.")
    if violation_count := np.count_nonzero(limits.clip(values, np) != values):
        problem = (
            f"{quote_value(request.column)} lies outside {_format_limits(limits)} in "
            f"{violation_count:,} of {len(values):,} rows: it ranges from {values.min():.15g} "
            f"to {values.max():.15g}."
        )
        relaxed = _format_limits(limits.drop_violated_limits(values))
        raise config.make_error(_KEY, problem, f"Correct those rows, or use {relaxed}.")
    return limits


def make_clipping_notes(
    column: str,
    predictions: np.ndarray,
    tolerance: float,
    support: Support,
    unconfirmed: Support,
    by_target: bool,
) -> list[PredictionNote]:
    """A note for each `unconfirmed` limit at which some of the `predictions` are clipped.

    Args:
        tolerance: The rounding error of a prediction that is clipped.
        support: All of the target's limits.
        by_target: Whether the advice must name the target, because the run has several.
    """

    def format_setting(limits: Support) -> str:
        bounds = _format_limits(limits)
        return f"{{{json.dumps(column, ensure_ascii=False)}: {bounds}}}" if by_target else bounds

    notes = []
    for limit, side, sign, without_limit in (
        (unconfirmed.low, "lower", 1, Support(None, support.high)),
        (unconfirmed.high, "upper", -1, Support(support.low, None)),
    ):
        if limit is not None and (is_clipped := sign * (predictions - limit) <= tolerance).any():
            text = (
                f"The trend of {quote_value(column)} crosses {limit:g}, an "
                f"inferred {side} limit that "
                "no training value came near, so the prediction and its interval are clipped "
                f"there. Train with decision.bounds: {format_setting(without_limit)} to follow "
                f"the trend, or {format_setting(support)} to confirm the limit."
            )
            notes.append(PredictionNote(column, text, is_clipped))
    return notes


def _format_limits(limits: Support) -> str:
    ends = ("null" if end is None else f"{end:.15g}" for end in (limits.low, limits.high))
    return f"[{', '.join(ends)}]"
