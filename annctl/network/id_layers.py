"""Finds the layers that take a column's ids, and checks that the ids reach them unchanged."""

import copy
from itertools import takewhile

from annctl.config.keras_names import is_builtin_name
from annctl.config.layers import ID_COUNT_ARGUMENTS, INPUT_LAYERS, LayerSpec, iterate_layers
from annctl.config.schema import Config
from annctl.features.base import Feature
from annctl.features.capabilities import get_id_count

_ID_PRESERVING_LAYERS = (*INPUT_LAYERS, "Identity", "Masking", "Flatten", "Reshape", "Cropping1D")


def takes_ids(spec: LayerSpec, config: Config) -> bool:
    """Returns whether the layer looks up ids, as `Embedding` does. It may be the user's own."""
    if is_builtin_name("layer", spec.name):
        return spec.name in ID_COUNT_ARGUMENTS
    from annctl.network.custom_embeddings import is_custom_embedding  # Imports TensorFlow.

    return is_custom_embedding(spec, config)


def list_id_layers(layers: list[LayerSpec], config: Config) -> list[LayerSpec]:
    """Returns the layers that take a column's ids, as opposed to a Discretization's bin indices."""
    leading = takewhile(lambda spec: spec.name != "Discretization", iterate_layers(layers))
    return [spec for spec in leading if takes_ids(spec, config)]


def check_ids_reach_embedding(config: Config, layers: list[LayerSpec]) -> None:
    """Raises `UserError` if a layer would compute with ids, on any path through `layers`."""
    for spec in layers:
        if takes_ids(spec, config):
            return
        preserves_ids = spec.name in _ID_PRESERVING_LAYERS
        if spec.name == "Residual" or not (list_id_layers([spec], config) or preserves_ids):
            problem = f"{spec.name} would change the ids that Embedding looks up."
            raise config.make_error(spec.key, problem, "Put Embedding first.")
        for stack in spec.list_stacks():
            if not list_id_layers(stack, config):
                problem = "a branch without an Embedding would receive ids."
                raise config.make_error(spec.key, problem, "Give each branch its 'columns'.")
            check_ids_reach_embedding(config, stack)
        if spec.list_stacks():
            return


def set_id_count(layers: list[LayerSpec], feature: Feature, config: Config) -> list[LayerSpec]:
    """Returns a copy of `layers` in which each Embedding has the vocabulary size of `feature`."""
    copies = copy.deepcopy(layers)
    for spec in list_id_layers(copies, config):
        if spec.name in ID_COUNT_ARGUMENTS:
            spec.arguments[ID_COUNT_ARGUMENTS[spec.name]] = get_id_count(feature)
    return copies
