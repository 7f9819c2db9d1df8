"""Schema of the `decision` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from annctl.config.data import get_target_setting
from annctl.config.quantile_levels import get_interval_levels
from annctl.config.values import (
    ConfigSection,
    Probability,
    Text,
    ensure_list,
    make_shorthand_validator,
)


class ThresholdConfig(ConfigSection):
    """A fixed decision threshold, or an objective to tune it for on the validation rows."""

    value: Annotated[float, Field(ge=0)] | None = None
    best: Literal["f1"] | None = None
    min_recall: Probability | None = None
    min_precision: Probability | None = None
    cost_ratio: Annotated[float, Field(gt=0)] | None = None
    """The cost of a false negative divided by the cost of a false positive."""

    @model_validator(mode="after")
    def _validate_single_objective(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(
                "give a number, 'best_f1', or one of min_recall, min_precision and cost_ratio"
            )
        return self


def _expand_threshold(value: Any) -> Any:
    if value in ("f1", "best_f1"):
        return {"best": "f1"}
    return value if isinstance(value, dict) else {"value": value}


_Threshold = Annotated[
    ThresholdConfig,
    make_shorthand_validator(_expand_threshold, ThresholdConfig | float | Literal["best_f1"]),
]
_OpenUnitInterval = Annotated[float, Field(gt=0, lt=1)]
_Quantiles = Annotated[
    list[_OpenUnitInterval],
    Field(max_length=99),
    AfterValidator(lambda levels: sorted(set(levels))),
    make_shorthand_validator(ensure_list, list[_OpenUnitInterval] | _OpenUnitInterval),
]


def _validate_bounds(bounds: list[float | None]) -> list[float | None]:
    if len(bounds) != 2:
        raise ValueError(f"expected [MIN, MAX], either of which may be null, found {bounds}")
    low, high = bounds
    if low is not None and high is not None and low >= high:
        raise ValueError(f"expected MIN below MAX in [MIN, MAX], found [{low:g}, {high:g}]")
    return bounds


_Bounds = Annotated[list[float | None], AfterValidator(_validate_bounds)]


class DecisionConfig(ConfigSection):
    """The `decision` section: how network outputs become predictions."""

    threshold: _Threshold | None = None
    review_below: Probability | None = None
    calibrate: bool | None = None
    coverage: _OpenUnitInterval = 0.9
    """The fraction of true values that a prediction interval should contain."""
    quantiles: _Quantiles = Field(default_factory=list)
    """Quantile levels to predict for a regression target, such as [0.1, 0.5, 0.9]."""
    spread: bool | None = None
    """Whether the output layer also learns a regression target's quantiles. `auto` enables it."""
    extrapolate: bool | None = None
    """Whether regression extrapolates linearly beyond the training range. `auto` enables it."""
    bounds: _Bounds | dict[Text, _Bounds] | None = None
    """A regression target's limits, [MIN, MAX] or {TARGET: [MIN, MAX]}. Either may be null."""
    false_alarms: _OpenUnitInterval = 0.01
    """The false positive rate of an anomaly detector: the fraction of normal rows it may flag."""

    def get_bounds(self, column: str | None) -> list[float | None] | None:
        """Returns the [MIN, MAX] of `bounds` for the target `column`, or None."""
        return get_target_setting(column, self.bounds)

    @property
    def learned_quantile_levels(self) -> tuple[float, ...]:
        """With `spread`: the levels of the interval bounds, the median and `quantiles`."""
        if not self.spread:
            return ()
        return tuple(sorted({*get_interval_levels(self.coverage).values(), 0.5, *self.quantiles}))
