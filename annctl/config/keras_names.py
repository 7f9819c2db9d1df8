"""Names of the Keras classes and activations that a config may use, without importing Keras."""

from typing import Any

from annctl.config import allowlist
from annctl.config.custom_objects import (
    find_registered_names,
    format_registration_hint,
    list_custom_objects,
    remove_package,
)
from annctl.config.document import KeyPath
from annctl.config.schema import Config
from annctl.errors import format_quoted_list, suggest_closest_option

_OPTIMIZERS = """
    Adadelta Adafactor Adagrad Adam Adamax AdamW Ftrl Lamb Lion LossScaleOptimizer MultiOptimizer
    Muon Nadam OptimizerMap PackedMuon RMSprop ScheduleFreeAdamW SGD"""
_SCHEDULES = """
    CosineDecay CosineDecayRestarts ExponentialDecay InverseTimeDecay PiecewiseConstantDecay
    PolynomialDecay"""
_LOSSES = """
    BinaryCrossentropy BinaryFocalCrossentropy CategoricalCrossentropy CategoricalFocalCrossentropy
    CategoricalGeneralizedCrossEntropy CategoricalHinge Circle CosineSimilarity CTC Dice Gamma Hinge
    Huber KLDivergence LogCosh MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredError
    MeanSquaredLogarithmicError Poisson SparseCategoricalCrossentropy
    SparseCategoricalFocalCrossentropy SquaredHinge Tversky Tweedie"""
_METRICS = """
    Accuracy AUC BinaryAccuracy BinaryCrossentropy BinaryIoU CategoricalAccuracy
    CategoricalCrossentropy CategoricalHinge ConcordanceCorrelation CosineSimilarity F1Score
    FalseNegatives FalsePositives FBetaScore Hinge IoU KLDivergence LogCoshError Mean
    MeanAbsoluteError MeanAbsolutePercentageError MeanIoU MeanMetricWrapper MeanSquaredError
    MeanSquaredLogarithmicError OneHotIoU OneHotMeanIoU PearsonCorrelation Poisson Precision
    PrecisionAtRecall R2Score Recall RecallAtPrecision RootMeanSquaredError SensitivityAtSpecificity
    SparseCategoricalAccuracy SparseCategoricalCrossentropy SparseTopKCategoricalAccuracy
    SpecificityAtSensitivity SquaredHinge Sum TopKCategoricalAccuracy TrueNegatives TruePositives"""
_INITIALIZERS = """
    Constant GlorotNormal GlorotUniform HeNormal HeUniform Identity IdentityInitializer LecunNormal
    LecunUniform Ones Orthogonal OrthogonalInitializer RandomNormal RandomUniform STFT
    STFTInitializer TruncatedNormal VarianceScaling Zeros"""
_REGULARIZERS = "L1 L1L2 L2 OrthogonalRegularizer"
_CONSTRAINTS = "MaxNorm MinMaxNorm NonNeg UnitNorm"
_ACTIVATIONS = """
    celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu
    linear log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus
    softsign sparse_plus sparse_sigmoid sparsemax squareplus step swish tanh tanh_shrink
    threshold"""

# A test checks that these match Keras, apart from annctl's PackedMuon, Gamma, Tweedie and step.
CLASS_NAMES_BY_KIND = {
    "optimizer": _OPTIMIZERS.split(),
    "schedule": _SCHEDULES.split(),
    "loss": _LOSSES.split(),
    "metric": _METRICS.split(),
    "initializer": _INITIALIZERS.split(),
    "regularizer": _REGULARIZERS.split(),
    "constraint": _CONSTRAINTS.split(),
}
ACTIVATIONS = _ACTIVATIONS.split()

_ALIASES = {
    "acc": "Accuracy",
    "mse": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
    "rmse": "RootMeanSquaredError",
    "r2": "R2Score",
    "bce": "BinaryCrossentropy",
    "kld": "KLDivergence",
    "normal": "RandomNormal",
    "uniform": "RandomUniform",
    "zero": "Zeros",
    "one": "Ones",
}


def normalize_keras_name(name: str) -> str:
    """Returns the same string for `mse`, `mean_squared_error` and `MeanSquaredError`."""
    return _ALIASES.get(name.lower(), name).replace("_", "").lower()


def is_builtin_name(kind: str, name: str) -> bool:
    """Returns whether `name` refers to a `kind` of Keras or annctl, even if it is not allowed."""
    if kind == "activation":
        return name in ACTIVATIONS
    if kind in allowlist.ALLOWED_BY_KIND:
        refused_names = (*allowlist.FORBIDDEN_REASONS, *allowlist.UNSUPPORTED_REASONS)
        return name in allowlist.ALLOWED_BY_KIND[kind] or name in refused_names
    return _find_class_name(kind, name) is not None


def find_custom_object(kind: str, name: str, config: Config, key: KeyPath) -> Any:
    """Returns the user's class or function `name`, or None if `name` is built in or unknown."""
    names = [] if is_builtin_name(kind, name) else find_registered_names(kind, name)
    if len(names) > 1:
        problem = f"'{name}' is registered {len(names)} times."
        raise config.make_error(key, problem, f"Write one of {format_quoted_list(names)}.")
    return list_custom_objects()[names[0]] if names else None


def resolve_class_name(kind: str, name: str, config: Config, key: KeyPath) -> str:
    """Returns Keras' spelling of the class `name` of this `kind`, or raises an error at `key`."""
    if kind in allowlist.ALLOWED_BY_KIND:
        _check_allowed(kind, name, config, key)
        return name
    if class_name := _find_class_name(kind, name):
        return class_name
    hint = _suggest_name(kind, name, CLASS_NAMES_BY_KIND[kind])
    raise config.make_error(key, f"'{name}' is not a Keras {kind}.", hint)


def check_activation(name: Any, config: Config, key: KeyPath) -> None:
    """Raises an error at `key` unless `name` is an activation."""
    if name in ACTIVATIONS:
        return
    hint = _suggest_name("activation", str(name), ACTIVATIONS)
    if str(name).lower() == "swiglu":
        hint = "SwiGLU is a layer: SwiGLU: {units: 16}."
    raise config.make_error(key, f"'{name}' is not an activation.", hint)


def get_argument_kind(argument: str, value: Any, is_custom: bool = False) -> str | None:
    """Returns the kind of component that an argument's `value` names, or None for a plain value.

    With `is_custom`, a number is a plain value under any name, such as `use_activation`.
    """
    last_word = argument.rpartition("_")[2]
    if value is None or (is_custom and isinstance(value, int | float)):
        return None
    if argument in allowlist.WRAPPED_LAYER_ARGUMENTS:
        return "layer"
    if last_word in ("activation", "initializer", "regularizer", "constraint"):
        return last_word
    if argument == "inner_optimizer":
        return "optimizer"
    is_name = isinstance(value, str) and value.replace(">", "").isidentifier()
    if argument == "learning_rate" and (isinstance(value, dict) or is_name):
        return "schedule"
    return None


def list_argument_components(value: Any, key: KeyPath) -> list[tuple[Any, KeyPath]]:
    """Returns the component at `key`, or each one of a list such as `cells`, with its key."""
    if isinstance(value, list):
        return [(item, (*key, index)) for index, item in enumerate(value)]
    return [(value, key)]


def parse_component(spec: Any, config: Config, key: KeyPath) -> tuple[str, Any]:
    """Returns (name, arguments) of `Name`, `{Name: arguments}` or `{class_name, config}`."""
    if isinstance(spec, str):
        return spec, {}
    if isinstance(spec, dict):
        if "class_name" in spec and spec.keys() <= {"class_name", "config"}:
            return str(spec["class_name"]), spec.get("config") or {}
        if len(spec) == 1:
            [(name, arguments)] = spec.items()
            return str(name), {} if arguments is None else arguments
    raise config.make_error(key, f"expected 'Name' or 'Name: {{arguments}}', found {spec!r}.")


def _check_allowed(kind: str, name: str, config: Config, key: KeyPath) -> None:
    names = allowlist.ALLOWED_BY_KIND[kind]
    if name in allowlist.FORBIDDEN_REASONS:
        raise config.make_error(key, f"{name} is not allowed: {allowlist.FORBIDDEN_REASONS[name]}.")
    if name in allowlist.UNSUPPORTED_REASONS:
        problem = f"{name} cannot be used: {allowlist.UNSUPPORTED_REASONS[name]}."
        raise config.make_error(key, problem)
    if name not in names:
        problem = f"'{name}' is not a {kind} that a config may use."
        raise config.make_error(key, problem, _suggest_name(kind, name, sorted(names)))


def _find_class_name(kind: str, name: str) -> str | None:
    normalized_name = normalize_keras_name(name)
    matches = (item for item in CLASS_NAMES_BY_KIND[kind] if item.lower() == normalized_name)
    return next(matches, None)


def _suggest_name(kind: str, name: str, builtin_names: list[str]) -> str:
    options = [*map(remove_package, list_custom_objects(kind)), *builtin_names]
    return f"{suggest_closest_option(name, options)}\n  {format_registration_hint(kind, name)}"
