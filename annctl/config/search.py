"""The hyperparameter search space of `tune`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from annctl.config.document import KeyPath, format_key
from annctl.config.layers import LayerSpec, iterate_layers, make_layer_specs
from annctl.config.output import OutputLayerSpec
from annctl.config.raw_config import RawConfig
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, get_component_name


@dataclass(frozen=True)
class SearchRange:
    """One hyperparameter, with either bounds or choices."""

    key: KeyPath
    initial_value: Any  # The configured value, which is tried first.
    bounds: tuple[float, float] | None = None
    log: bool = False
    choices: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        """The hyperparameter's dotted key."""
        return format_key(self.key)

    @property
    def is_integer(self) -> bool:
        """Whether only integers are sampled between the bounds."""
        has_integer_bounds = all(isinstance(bound, int) for bound in self.bounds or ())
        return has_integer_bounds and not isinstance(self.initial_value, float)


def parse_search_ranges(raw_config: RawConfig) -> list[SearchRange]:
    """Returns the ranges and choices that the config specifies."""
    return [
        _parse_range(raw_config, key, spec) for key, spec in raw_config.find_search_ranges().items()
    ]


def make_default_ranges(resolved_config: Config) -> list[SearchRange]:
    """Returns ranges for widths, dropout and optimizer settings, around their current values."""
    return [*_make_layer_ranges(resolved_config), *_make_optimizer_ranges(resolved_config)]


def _parse_range(raw_config: RawConfig, key: KeyPath, spec: dict[str, Any]) -> SearchRange:
    if key == ("fit", "validation_split"):
        problem = "this cannot be searched: every trial is scored on the same rows."
        raise raw_config.locations.make_error(key, problem)
    if "choice" in spec:
        choices = tuple(spec["choice"])
        return SearchRange(key, spec.get("value", choices[0]), choices=choices)
    bounds, log = spec["range"], spec.get("log") is True
    is_numeric = len(bounds) == 2 and all(isinstance(bound, int | float) for bound in bounds)
    if not is_numeric or bounds[0] >= bounds[1] or (log and bounds[0] <= 0):
        problem = "expected range: [low, high], with low above 0 on a log scale."
        raise raw_config.locations.make_error(key, problem)
    return SearchRange(key, spec.get("value", bounds[0]), tuple(bounds), log)


def _make_layer_ranges(config: Config) -> Iterator[SearchRange]:
    layers = make_layer_specs(config.model.layers)
    fixed_keys = {*OutputLayerSpec.from_config(config).layer_keys, *_find_merged_keys(layers, [])}
    for layer in iterate_layers(layers):
        # The `units` of a Forecaster are those of its hidden layers.
        is_hidden = layer.key not in fixed_keys or layer.name == "Forecaster"
        is_resizable = is_hidden and "weights" not in layer.arguments
        for argument, value in layer.arguments.items():
            key = (*layer.key, layer.name, argument)
            if argument in ("units", "filters") and is_resizable:
                yield SearchRange(key, value, (max(1, value // 2), 4 * value), log=True)
            elif argument in ("rate", "dropout"):
                yield SearchRange(key, value, (0.0, max(0.5, value)))


def _find_merged_keys(layers: list[LayerSpec], preceding: list[LayerSpec]) -> Iterator[KeyPath]:
    """Yields the keys of the layers whose widths must be equal for their branches to merge."""
    for index, layer in enumerate(layers):
        earlier_layers = [*preceding, *layers[:index]]
        for stack in layer.list_stacks():
            yield from _find_merged_keys(stack, earlier_layers)
            if layer.name == "Parallel" and layer.merge.name != "Concatenate":
                path = iterate_layers([*earlier_layers, *stack])
                keys = [item.key for item in path if item.arguments.keys() & {"units", "filters"}]
                yield from keys[-1:]


def _make_optimizer_ranges(config: Config) -> Iterator[SearchRange]:
    optimizer = config.compile.optimizer or {}
    key, arguments = (
        ("compile", "optimizer", get_component_name(optimizer)),
        get_component_arguments(optimizer),
    )
    if decay := arguments.get("weight_decay"):
        yield SearchRange((*key, "weight_decay"), decay, (decay / 10, decay * 4), log=True)
    rate = arguments.get("learning_rate", 1e-3)
    # A schedule is in steps, so the batch size must stay fixed.
    if isinstance(rate, dict):
        yield from _make_schedule_ranges(
            (*key, "learning_rate", get_component_name(rate)), get_component_arguments(rate)
        )
        return
    yield SearchRange((*key, "learning_rate"), rate, (rate / 5, rate * 30), log=True)
    batch_size = config.fit.batch_size or 32
    batch_sizes = (max(1, batch_size // 2), batch_size, 2 * batch_size, 4 * batch_size)
    yield SearchRange(("fit", "batch_size"), batch_size, choices=batch_sizes)


def _make_schedule_ranges(key: KeyPath, arguments: dict[str, Any]) -> Iterator[SearchRange]:
    peak_key = "warmup_target" if "warmup_target" in arguments else "initial_learning_rate"
    if rate := arguments.get(peak_key):
        yield SearchRange((*key, peak_key), rate, (rate / 5, rate * 3), log=True)
