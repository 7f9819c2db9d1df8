"""Estimates a training's floating-point operations from its plan, without building the network."""

import math
import re
from collections.abc import Sequence

from annctl.config.layers import LayerSpec
from annctl.features.capabilities import get_transformer_cost
from annctl.features.preprocessor import Preprocessor
from annctl.network.layout import NetworkLayout
from annctl.network.plan import TrainingPlan

_OPERATIONS_PER_WEIGHT = 6  # A multiplication and an addition, once forward and twice backward.
_WIDTH_ARGUMENTS = ("units", "filters", "output_dim", "key_dim", "head_dim")
_COPY_ARGUMENTS = ("members", "num_heads", "num_query_heads")
# These apply their weights at every pixel, token or time step.
_POSITIONWISE_LAYERS = re.compile("Conv|LSTM|GRU|RNN|Attention")
_MATRICES_PER_POSITIONWISE_LAYER = 4
_BACKBONE_OPERATIONS_PER_ROW = 4e9  # A ResNet-18's, or a small transformer's on a paragraph.


def estimate_operation_count(plan: TrainingPlan, inputs: Preprocessor, row_count: int) -> float:
    """Returns the order of magnitude of the operations that training on `row_count` rows takes."""
    fit = plan.config.fit
    epoch_count = (fit.epochs or 0) + (fit.fine_tune.epochs if fit.fine_tune else 0)
    row_operations = _OPERATIONS_PER_WEIGHT * epoch_count * _count_products(plan.layout, inputs)
    costs = [cost for feature in inputs.features if (cost := get_transformer_cost(feature))]
    row_operations += sum(cost.layer_count * cost.flops_per_layer for cost in costs)
    stacks = [plan.layout.body, *plan.layout.encoders.values()]
    backbone_count = sum(stack[0].name == "Pretrained" for stack in stacks if stack) - len(costs)
    row_operations += max(0, backbone_count) * _BACKBONE_OPERATIONS_PER_ROW
    if fit.fine_tune:
        tuned_operations = sum(cost.flops_per_layer for cost in costs) * (fit.fine_tune.layers or 0)
        row_operations += 3 * fit.fine_tune.epochs * tuned_operations
    return row_count * row_operations


def _count_products(layout: NetworkLayout, inputs: Preprocessor) -> float:
    """Returns the approximate number of multiplications in one row's forward pass."""
    pixel_counts = [math.prod(feature.shape[:2]) for feature in inputs.image_features]
    token_counts = [len(indices) for indices in inputs.indices_by_column.values()]
    position_count = inputs.window or max(pixel_counts or token_counts, default=1)
    body_width = math.prod(inputs.network_shape) if not layout.encoders else len(token_counts)
    return _count_stack_products(layout.body, body_width, position_count) + sum(
        _count_stack_products(stack, 1, position_count) for stack in layout.encoders.values()
    )


def _count_stack_products(specs: Sequence[LayerSpec], width: int, position_count: int) -> float:
    product_count = 0.0
    for spec in specs:
        arguments = spec.arguments
        stacks = spec.list_stacks()
        if wrapped := arguments.get("layer"):
            stacks = [[LayerSpec(wrapped)]]
        product_count += arguments.get("count", 1) * sum(
            _count_stack_products(stack, width, position_count) for stack in stacks
        )
        units = _multiply_arguments(spec, _WIDTH_ARGUMENTS)
        copy_count = _multiply_arguments(spec, _COPY_ARGUMENTS)
        if _POSITIONWISE_LAYERS.search(spec.name):
            matrix_size = (copy_count * units) ** 2
            product_count += position_count * _MATRICES_PER_POSITIONWISE_LAYER * matrix_size
        elif "units" in arguments:
            product_count += copy_count * units * (width + _multiply_arguments(spec, ("ramps",)))
        width = units if units > 1 else width
    return product_count


def _multiply_arguments(spec: LayerSpec, names: Sequence[str]) -> int:
    values = (spec.arguments.get(name) for name in names)
    return math.prod(value for value in values if isinstance(value, int))
