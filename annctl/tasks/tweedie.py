"""Selects the Tweedie deviance, if any, that is a regression target's loss, and its link."""

from typing import TYPE_CHECKING, Any

import numpy as np

from annctl.output_spec import Head

if TYPE_CHECKING:
    from annctl.config.output import OutputLayerSpec
    from annctl.config.requirements import TargetSettings
    from annctl.features.ops import Array

POISSON_POWER, DEFAULT_TWEEDIE_POWER, GAMMA_POWER = 1.0, 1.5, 2.0  # Tweedie variance powers
_POWERS = {"poisson": POISSON_POWER, "tweedie": DEFAULT_TWEEDIE_POWER, "gamma": GAMMA_POWER}
LOG_MEAN_RANGE = (-25.0, 25.0)  # clips the log of the mean, so that no loss overflows


def infer_tweedie_power(
    request: TargetSettings, values: np.ndarray, is_count: bool
) -> float | None:
    """Returns the Tweedie power of the configured loss; None if the loss is not a deviance.

    Without a configured loss, an exposure or a `log` target selects a suitable deviance.
    """
    config, loss = request.config, request.output_spec.loss
    key, minimum = ("compile", "loss"), values.min(initial=np.inf)
    power = _get_configured_power(request)
    if request.preprocessing and request.preprocessing.type == "log" and not power:
        key = ("preprocessing", request.column or "")
        if loss:
            problem = "a target that is listed as 'log' needs a loss with a logarithmic link."
            raise config.make_error(key, problem, "Use poisson, gamma or tweedie, or name no loss.")
        power = GAMMA_POWER if minimum > 0 else DEFAULT_TWEEDIE_POWER
    if config.data.exposure and not (power or loss) and minimum >= 0:
        power = POISSON_POWER if is_count else DEFAULT_TWEEDIE_POWER
    if power and minimum < 0:
        problem = f"this needs a target from 0 up, and '{request.column}' goes down to {minimum:g}."
        raise config.make_error(key, problem, "Remove it, or the negative rows.")
    if power == GAMMA_POWER and minimum == 0:
        problem = f"gamma needs a target above 0, and '{request.column}' has zeros."
        raise config.make_error(key, problem, "Use tweedie, which allows them.")
    return power


def uses_log_link(power: float | None, output_spec: OutputLayerSpec) -> bool:
    """Returns whether the output is the log of the mean, as no activation keeps it positive."""
    return bool(power) and output_spec.activation in (None, "linear")


def compute_scaled_mean(head: Head, scores: Array, xp: Any) -> Array:
    """Returns the scaled mean from a regression target's slice of the output layer."""
    mean = scores[..., :1]
    return xp.exp(xp.clip(mean, *LOG_MEAN_RANGE)) if head.link == "log" else mean


def _get_configured_power(request: TargetSettings) -> float | None:
    from annctl.config.values import get_component_arguments

    config = request.config
    loss = request.output_spec.loss
    key = ("compile", "loss")
    if loss not in _POWERS or not config.compile.loss:
        return None
    arguments = dict(get_component_arguments(config.compile.loss))
    power = arguments.pop("power", DEFAULT_TWEEDIE_POWER) if loss == "tweedie" else _POWERS[loss]
    if unknown_arguments := arguments.keys() - {"name"}:
        raise config.make_error(key, f"{loss} has no argument '{min(unknown_arguments)}'.")
    if isinstance(power, bool) or not isinstance(power, int | float) or not 1 <= power <= 2:
        raise config.make_error(key, f"power must be a number from 1 to 2, found {power!r}.")
    return float(power)
