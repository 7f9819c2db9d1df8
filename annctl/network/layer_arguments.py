"""Fills in the layer arguments that depend on the data."""

import copy
from typing import Any

from annctl.config import allowlist
from annctl.config.layers import (
    ID_COUNT_ARGUMENTS,
    LayerSpec,
    iterate_layers,
    list_column_branches,
    make_layer_specs,
)
from annctl.config.output import OutputLayerSpec
from annctl.config.schema import Config
from annctl.dataset.dataset import Dataset
from annctl.errors import UserError
from annctl.features.base import Feature
from annctl.features.capabilities import LayerConfigs, get_id_count
from annctl.features.text.feature import TextFeature
from annctl.network.auto.selection import get_table_embedding_arguments
from annctl.network.id_layers import list_id_layers
from annctl.network.layout import select_branch_features

_POSITION_AWARE_LAYERS = {"PositionEmbedding", *allowlist.ATTENTION_LAYERS}


def infer_layer_arguments(config: Config, dataset: Dataset) -> LayerConfigs:
    """Returns a copy of `model.layers` with the arguments that depend on the data filled in."""
    layers = copy.deepcopy(config.model.layers or [])
    specs = make_layer_specs(layers)
    for spec in iterate_layers(specs):
        try:
            spec.arguments.update(_infer_arguments(spec, dataset))
        except UserError as error:
            raise config.make_error(spec.key, error.problem, error.hint) from None
    masks_padding = any(spec.name in _POSITION_AWARE_LAYERS for spec in iterate_layers(specs))
    branches = list_column_branches(specs)
    for branch in branches:
        features = select_branch_features(config, dataset, branch)
        _fill_id_counts(config, branch.layers, features, masks_padding)
    if not branches:
        _fill_id_counts(config, specs, dataset.preprocessor.features, masks_padding)
    _fill_bin_counts(specs)
    output_spec = OutputLayerSpec.from_config(config)
    output_spec.fill_units(layers, sum(t.get_default_units(output_spec) for t in dataset.tasks))
    return layers


def _fill_id_counts(
    config: Config, specs: list[LayerSpec], features: list[Feature], masks_padding: bool
) -> None:
    """Sets the vocabulary size of the layers among `specs` that take the ids of `features`."""
    has_text = any(isinstance(feature, TextFeature) for feature in features)
    for spec in list_id_layers(specs, config):
        if not (id_count := max(map(get_id_count, features))):
            problem = f"{spec.name} needs a text without an encoder, or an 'embedding' category."
            hint = "List the column under preprocessing, as 'text' or 'embedding'."
            raise config.make_error(spec.key, problem, hint)
        if spec.name not in ID_COUNT_ARGUMENTS:
            from annctl.network.custom_embeddings import validate_vocabulary_size

            validate_vocabulary_size(spec, config, max(features, key=get_id_count))
            continue
        argument = ID_COUNT_ARGUMENTS[spec.name]
        spec.arguments[argument] = max(id_count, spec.arguments.get(argument) or 0)
        if masks_padding and has_text and spec.name.endswith("Embedding"):
            spec.arguments.setdefault("mask_zero", True)


def _fill_bin_counts(specs: list[LayerSpec]) -> None:
    """Sets the vocabulary size of each layer that takes the bin indices of a Discretization."""
    bin_count = None
    for spec in iterate_layers(specs):
        if spec.name == "Discretization":
            boundaries = spec.arguments.get("bin_boundaries")
            bin_count = spec.arguments.get("num_bins")
            if isinstance(boundaries, list):
                bin_count = len(boundaries) + 1
        elif bin_count and spec.name in ID_COUNT_ARGUMENTS:
            spec.arguments.setdefault(ID_COUNT_ARGUMENTS[spec.name], bin_count)


def _infer_arguments(spec: LayerSpec, dataset: Dataset) -> dict[str, Any]:
    name, inputs = spec.name, dataset.preprocessor
    if name == "TableEmbedding":
        return get_table_embedding_arguments(dataset)
    if name == "Forecast":
        columns, task = [column for column, _ in inputs.input_specs], dataset.tasks[0]
        if not inputs.window or task.classes:
            raise UserError("Forecast needs data.window and a target that is a number.")
        return {"source": columns.index(task.column or "")}
    if name == "Rescaling" and inputs.image_features and _divides_by_255(spec.arguments):
        problem = "the pixels already run from 0 to 1, and would be scaled twice."
        raise UserError(problem, "Remove it.")
    if name == "Pretrained" and not inputs.has_raw_images:
        problem = "this layer takes images that have no encoder, and the data has none."
        raise UserError(problem, "A column gets a pretrained model from its 'encoder' option.")
    return {}


def _divides_by_255(arguments: dict[str, Any]) -> bool:
    scale = arguments.get("scale", 1)
    if isinstance(scale, int | float):
        return abs(scale) < 0.02
    return "/" in str(scale)
