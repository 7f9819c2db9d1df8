"""Schema of the `gates` section: the quality criteria that a model must meet."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from annctl.config.values import (
    ConfigSection,
    Text,
    UnknownKeyError,
    ensure_list,
    make_shorthand_validator,
    parse_boolean,
)

_CLASS_METRICS = ("precision", "recall", "f1")
METRICS = (
    "accuracy",
    "balanced_accuracy",
    *_CLASS_METRICS,
    "roc_auc",
    "pr_auc",
    "log_loss",
    "review_share",
    "confident_accuracy",
    "mase",
    "rmse",
    "mae",
    "r2",
    "mape",
    "wape",
    "deviance",
    "coverage",
    "interval_score",
    "pinball",
    "flagged_share",
    "cost",
)
INPUT_RATE_METRICS = ("missing_share", "unknown_share")
_OPTIONS_BY_GATE = {
    **{metric: {"min", "max", "target", "label", "slice", "max_gap"} for metric in METRICS},
    **{metric: {"min", "max", "column"} for metric in INPUT_RATE_METRICS},
    "beats_baseline": {"min", "target"},
    "expect": {"row", "prediction", "min", "max", "target"},
}


class GateConfig(ConfigSection):
    """A limit on one metric or prediction."""

    min: float | None = None
    max: float | None = None
    target: Text | None = None
    """With several targets, evaluate only this one."""
    label: Text | None = Field(None, alias="class")
    """Evaluate only this class."""
    slice: Text | None = None
    """Apply the limit to every group of this column."""
    max_gap: float | None = None
    """The maximum difference between the best and worst groups of `slice`."""
    column: Text | None = None
    row: dict[Text, Any] | None = None
    prediction: Text | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if not self.model_fields_set & {"min", "max", "max_gap", "prediction"}:
            raise ValueError("a gate needs a limit, such as {min: 0.7}")
        if self.max_gap is not None and self.slice is None:
            raise ValueError("max_gap needs a 'slice' column")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


def _expand_gates(gates: Any) -> Any:
    if not isinstance(gates, dict):
        return gates
    for name in gates:
        if name not in _OPTIONS_BY_GATE:
            raise UnknownKeyError(name, list(_OPTIONS_BY_GATE))
    # As a string, so that 0 is not read as false.
    is_enabled = parse_boolean(str(gates.get("beats_baseline")))
    if is_enabled:
        gates = gates | {"beats_baseline": {"min": 0}}
    elif is_enabled is False:
        gates = {name: gate for name, gate in gates.items() if name != "beats_baseline"}
    gate_lists = {name: ensure_list(gate) for name, gate in gates.items()}
    if "beats_baseline" in gate_lists:
        gate_lists["beats_baseline"] = list(map(_add_default_minimum, gate_lists["beats_baseline"]))
    return gate_lists


def _add_default_minimum(gate: Any) -> Any:
    """Accepts any improvement over the baseline, unless `gate` sets `min`."""
    return {"min": 0} | gate if isinstance(gate, dict) else gate


def _validate_gate_options(gates: dict[str, list[GateConfig]]) -> dict[str, list[GateConfig]]:
    for name, gate_list in gates.items():
        for gate in gate_list:
            if unsupported := gate.model_fields_set - _OPTIONS_BY_GATE[name]:
                option = min(unsupported).replace("label", "class")
                raise ValueError(f"'{name}' has no option '{option}'")
            if name == "expect" and not gate.row:
                raise ValueError("'expect' needs a row, such as {row: {age: 32}, prediction: yes}")
            if gate.label is not None and name not in _CLASS_METRICS:
                raise ValueError(f"'class' applies to precision, recall and f1, not to '{name}'")
    return gates


Gates = Annotated[
    dict[str, list[GateConfig]],
    AfterValidator(_validate_gate_options),
    make_shorthand_validator(_expand_gates, dict[str, GateConfig | list[GateConfig] | bool]),
]
