"""Chooses how many encoder layers to fine-tune, and for how many epochs."""

import math

from annctl.config.layers import list_layer_names
from annctl.config.schema import Config, FineTuneConfig
from annctl.dataset.dataset import Dataset
from annctl.features.capabilities import TransformerCost, get_transformer_cost

# Budgets are in floating-point operations, so that a run does not depend on machine load.
_OPERATION_BUDGETS = {"fast": 0.0, "default": 1.2e13, "best": 1e14}
# Up to this cost, fine-tuning may take as long as the frozen encoding pass.
_MAX_MATCHED_OPERATIONS = 5e13
# The inputs of the fine-tuned layers are cached on the GPU: up to 3 GB at this budget.
_GPU_OPERATION_BUDGET = 5e14
_OPERATIONS_PER_SECOND, _GPU_OPERATIONS_PER_SECOND = 5e10, 1e12
_PASSES_PER_STEP = 3  # A backward pass costs two forward passes.
_EPOCH_CANDIDATES = (3, 2, 1)
_MIN_LAYERS = 2
_MAX_LAYERS = {"fast": 0, "default": 4, "best": 8}
_MIN_ROW_COUNT = 500  # With fewer rows, validation cannot detect an improvement.


def resolve_fine_tuning(config: Config, dataset: Dataset, on_gpu: bool = False) -> Config:
    """Returns `config` with `fit.fine_tune` fully specified, if encoders are to be fine-tuned."""
    features, requested = dataset.preprocessor.features, config.fit.fine_tune
    costs = [cost for feature in features if (cost := get_transformer_cost(feature))]
    if requested and requested.layers == 0:
        return config
    if not costs:
        if requested and "Pretrained" not in list_layer_names(config.model.layers):
            problem = "only an encoder that is a transformer can be fine-tuned."
            raise config.make_error(
                ("fit", "fine_tune"), problem, "Remove this, or use encoder: auto."
            )
        return config
    fine_tune = requested or _choose_within_budget(config, dataset, costs, on_gpu)
    if fine_tune is None:
        return config
    depth = max(cost.layer_count for cost in costs)
    layer_count = min(fine_tune.layers or (depth if on_gpu else _MAX_LAYERS["default"]), depth)
    learning_rate = fine_tune.learning_rate
    if "learning_rate" not in fine_tune.model_fields_set:
        learning_rate = min(cost.learning_rate for cost in costs)
    resolved = FineTuneConfig(
        epochs=fine_tune.epochs, learning_rate=learning_rate, layers=layer_count
    )
    return config.replace_values(fit={"fine_tune": resolved})


def _choose_within_budget(
    config: Config, dataset: Dataset, costs: list[TransformerCost], on_gpu: bool
) -> FineTuneConfig | None:
    """Returns the fine-tuning settings that fit the preset's budget, or None for no fine-tuning."""
    row_count = len(dataset.train)
    if config.model.layers or config.fit.epochs == 0 or not dataset.has_validation:
        return None
    # Image models perform well frozen, and each image has many tokens.
    if row_count < _MIN_ROW_COUNT or (
        dataset.preprocessor.image_features and config.preset != "best"
    ):
        return None
    budget = _OPERATION_BUDGETS[config.preset]
    frozen_pass_cost = row_count * sum(cost.layer_count * cost.flops_per_layer for cost in costs)
    if budget and on_gpu:
        time_budget = (config.fit.time_limit or math.inf) * _GPU_OPERATIONS_PER_SECOND
        epochs = min(_GPU_OPERATION_BUDGET, time_budget) // (_PASSES_PER_STEP * frozen_pass_cost)
        if epochs:
            depth = max(cost.layer_count for cost in costs)
            return FineTuneConfig(epochs=min(int(epochs), max(_EPOCH_CANDIDATES)), layers=depth)
    if budget and frozen_pass_cost <= _MAX_MATCHED_OPERATIONS:
        budget = max(budget, 1.01 * frozen_pass_cost)
    if config.fit.time_limit:
        budget = min(budget, config.fit.time_limit * _OPERATIONS_PER_SECOND)
    layer_epochs = budget / (
        _PASSES_PER_STEP * row_count * sum(cost.flops_per_layer for cost in costs)
    )
    max_layers = _MAX_LAYERS[config.preset]
    for epochs in _EPOCH_CANDIDATES:
        if layer_epochs / epochs >= _MIN_LAYERS:
            return FineTuneConfig(epochs=epochs, layers=min(max_layers, int(layer_epochs / epochs)))
    return None
