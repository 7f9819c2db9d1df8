"""Infers the network's output from a config's last layers and loss."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from annctl.config import allowlist
from annctl.config.custom_objects import get_custom_default
from annctl.config.document import KeyPath
from annctl.config.keras_names import is_builtin_name, normalize_keras_name
from annctl.config.layers import LAYERS_KEY, LayerSpec, iterate_layers, make_layer_specs
from annctl.config.schema import Config
from annctl.config.values import (
    Component,
    get_component_arguments,
    get_component_name,
    parse_boolean,
)

_WIDTH_PRESERVING_LAYERS = (
    "Dropout",
    "Identity",
    "EnsembleAverage",
    "Flatten",
    "ActivityRegularization",
    "BatchNormalization",
    "Activation",
    "Softmax",
    "ReLU",
)
_DENSE_LAYERS = ("Dense", "PackedDense", "TernaryDense")
_LOSS_FAMILIES = {
    "binary": ("binarycrossentropy", "binaryfocalcrossentropy", "dice", "tversky"),
    "sparse": (
        "sparsecategoricalcrossentropy",
        "sparsecategoricalfocalcrossentropy",
        "categoricalgeneralizedcrossentropy",
    ),
    "categorical": (
        "categoricalcrossentropy",
        "categoricalfocalcrossentropy",
        "kldivergence",
        "categoricalhinge",
    ),
    "hinge": ("hinge", "squaredhinge"),
    "positive": (
        "poisson",
        "gamma",
        "tweedie",
        "meansquaredlogarithmicerror",
        "meanabsolutepercentageerror",
    ),
}


@dataclass(frozen=True)
class OutputLayerSpec:
    """The output layer and the loss, as far as the config specifies them.

    Attributes:
        layer_keys: The key of the layer that sets the output width, or of one in each branch.
        units: The output width, if specified.
        is_concatenated: Whether the output width is the sum of those layers' widths.
        activation: The final activation, or None without user-defined layers.
        loss: The normalized name of the loss.
        from_logits: Whether the loss takes logits.
        quantile_levels: The quantiles that follow each regression target's mean in the output.
    """

    layer_keys: tuple[KeyPath, ...] = ()
    units: int | None = None
    is_concatenated: bool = False
    activation: str | None = None
    loss: str | None = None
    from_logits: bool = False
    quantile_levels: tuple[float, ...] = ()

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Reads the layers in reverse, up to the one that sets the output width."""
        layers, loss = make_layer_specs(config.model.layers), config.compile.loss
        output = _find_output(layers)
        return cls(
            layer_keys=output.layer_keys,
            units=output.units,
            is_concatenated=output.is_concatenated,
            activation=output.activation if layers else None,
            loss=normalize_keras_name(get_component_name(loss)) if loss else None,
            from_logits=bool(loss and _takes_logits(loss)),
            quantile_levels=config.decision.learned_quantile_levels,
        )

    def fill_units(self, layers: list[Component], units: int) -> None:
        """Sets `units` in place on the Dense layers that set the output width and lack it."""
        for layer in iterate_layers(make_layer_specs(layers)):
            is_output = layer.key in self.layer_keys and not self.is_concatenated
            if is_output and layer.name in _DENSE_LAYERS:
                layer.arguments.setdefault("units", self.units or units)

    @property
    def loss_family(self) -> str | None:
        """One of binary, sparse, categorical, hinge, positive (targets > 0), distance, custom."""
        if self.loss and not is_builtin_name("loss", self.loss):
            return "custom"
        families = (family for family, names in _LOSS_FAMILIES.items() if self.loss in names)
        return next(families, "distance") if self.loss else None

    @property
    def key(self) -> KeyPath:
        """The config key of the layer that sets the output width."""
        return self.layer_keys[0] if self.layer_keys else (*LAYERS_KEY, 0)

    @property
    def has_exclusive_classes(self) -> bool:
        """Whether the activation or the loss expects one unit per mutually exclusive class."""
        return self.activation == "softmax" or self.loss_family in ("sparse", "categorical")

    def require_units(self, config: Config, allowed_units: list[int], hint: str) -> int:
        """Returns the output width, which must be in `allowed_units` and defaults to the first."""
        units = self.units or allowed_units[0]
        if self.activation == "softmax" and units == 1:
            raise config.make_error(self.key, "softmax over 1 unit always gives 1.", hint)
        if units not in allowed_units:
            description = "1 unit" if units == 1 else f"{units} units"
            raise config.make_error(self.key, f"the last layer has {description}.", hint)
        return units

    def require_regression_loss(self, config: Config, task: str) -> None:
        """Raises `UserError` if the loss does not measure a distance between numbers."""
        is_classification_loss = self.loss_family not in (None, "distance", "positive", "custom")
        if is_classification_loss or self.loss == "cosinesimilarity":
            problem = f"this loss does not fit {task}."
            raise config.make_error(("compile", "loss"), problem, "Use mse, mae or huber.")


def _takes_logits(loss: Component) -> bool | None:
    default = get_custom_default("loss", get_component_name(loss), "from_logits")
    return parse_boolean(get_component_arguments(loss).get("from_logits", default))


class _Output(NamedTuple):
    """The fields of `OutputLayerSpec` that some consecutive layers determine."""

    layer_keys: tuple[KeyPath, ...] = ()
    units: int | None = None
    activation: str = "linear"
    is_concatenated: bool = False


def _find_output(layers: list[LayerSpec]) -> _Output:
    activation = "linear"
    for layer in reversed(layers):
        output = _describe_output(layer)
        if activation == "linear":
            activation = output.activation
        if output.layer_keys:
            return output._replace(activation=activation)
    return _Output(activation=activation)


def _describe_output(layer: LayerSpec) -> _Output:
    """Describes the output of one layer or block. It has no keys if it preserves the width."""
    outputs = list(map(_find_output, layer.list_stacks()))
    if not outputs:
        keys = () if layer.name in _WIDTH_PRESERVING_LAYERS else (layer.key,)
        units = layer.arguments.get("units")
        return _Output(keys, units if isinstance(units, int) else None, _get_activation(layer))
    if layer.name == "Residual":  # The sum is not within the range of the last activation.
        return outputs[0]._replace(activation="linear")
    return _merge_outputs(layer, outputs) if len(outputs) > 1 else outputs[0]


def _merge_outputs(layer: LayerSpec, outputs: list[_Output]) -> _Output:
    """Describes the output of a `Parallel`, given those of its branches."""
    merge = layer.merge.name
    if merge != "Concatenate" and merge not in allowlist.ELEMENTWISE_MERGING_LAYERS:
        return _Output((layer.key,))
    activation = _merge_activations(merge, {output.activation for output in outputs})
    keys = tuple(key for output in outputs for key in output.layer_keys) or (layer.key,)
    widths = [output.units for output in outputs if output.units]
    if merge == "Concatenate":
        units = sum(widths) if len(widths) == len(outputs) else None
        return _Output(keys, units, activation, is_concatenated=True)
    # A branch of width 1 is broadcast, so it does not determine the width of the others.
    is_determined = len(widths) == len(outputs) or max(widths, default=1) > 1
    is_concatenated = any(output.is_concatenated for output in outputs)
    return _Output(keys, max(widths) if is_determined else None, activation, is_concatenated)


def _merge_activations(merge: str, activations: set[str]) -> str:
    """Returns the activation whose range the output of the layer `merge` has.

    Merged probabilities that are neither probabilities nor logits get a description instead,
    which no classifier accepts.
    """
    preserves_range = (
        merge == "Average"
        or (merge in ("Maximum", "Minimum", "Concatenate") and activations != {"softmax"})
        or (merge == "Multiply" and activations == {"sigmoid"})
    )
    if preserves_range and len(activations) == 1:
        return next(iter(activations))
    # A probability can gate or shift another branch's logit.
    quantifier = all if merge in ("Add", "Subtract", "Multiply") else any
    if quantifier(activation in ("sigmoid", "softmax") for activation in activations):
        return f"{merge} of {' and '.join(sorted(activations))}"
    return "linear"


def _get_activation(layer: LayerSpec) -> str:
    if layer.name in ("Softmax", "ReLU"):
        return layer.name.lower()
    default = "tanh" if layer.name in ("LSTM", "GRU", "SimpleRNN") else "linear"
    return str(layer.arguments.get("activation") or default)
