"""Distinguishes a regression target from numeric class labels."""

from typing import TYPE_CHECKING

import numpy as np

from annctl.data.parsing.numbers import parse_numbers
from annctl.data.table import Table
from annctl.features.numeric import NumericFeature
from annctl.features.type_inference import infer_value_type

if TYPE_CHECKING:
    from annctl.config.requirements import TargetSettings

_MAX_NUMERIC_CLASS_COUNT = 12


def is_regression_target(request: TargetSettings, table: Table) -> bool:
    """Returns whether a target without `data.task` is a quantity rather than class labels."""
    name, output_spec = request.column or "", request.output_spec
    has_classification_loss = output_spec.loss_family in (
        "binary",
        "sparse",
        "categorical",
        "hinge",
    )
    if has_classification_loss or output_spec.activation == "softmax" or request.positive:
        return False
    if infer_value_type(table, name) != "number":
        return False
    config = request.config
    if config.data.exposure or (config.decision.quantiles and len(config.data.targets) == 1):
        return True
    if request.preprocessing:
        return request.preprocessing.type in NumericFeature.preprocessing_types
    numbers = parse_numbers(table.columns[name], table.options.missing, table.options.decimal)
    if len(numbers.invalid_indices):
        return True  # Either durations, or an invalid cell that parsing will report.
    present = numbers.values[~np.isnan(numbers.values)]
    distinct = np.unique(present)
    if output_spec.activation in ("sigmoid", "step") and len(distinct) <= 2:
        return False
    if (
        output_spec.loss_family not in (None, "custom")
        or (output_spec.units == 1 and len(distinct) > 2)
        or np.isinf(distinct).any()
    ):
        return True
    has_few_values = len(distinct) <= min(
        max(_MAX_NUMERIC_CLASS_COUNT, output_spec.units or 0), len(present) / 3
    )
    return not (len(distinct) == 2 or (has_few_values and np.all(distinct % 1 == 0)))
