"""Splits the layers into column encoders and a body, for the network and for its branches."""

import re
from dataclasses import dataclass, field
from typing import Any

from annctl import limits
from annctl.config.document import KeyPath
from annctl.config.layers import (
    ColumnBranch,
    LayerSpec,
    get_first_layer_name,
    iterate_layers,
    list_column_branches,
    make_layer_specs,
)
from annctl.config.schema import Config
from annctl.config.values import get_component_arguments, parse_boolean
from annctl.dataset.dataset import Dataset
from annctl.errors import format_quoted_list
from annctl.features.base import Feature
from annctl.features.capabilities import EncodableFeature, PretrainedFeature
from annctl.features.categorical import CategoricalFeature
from annctl.network.id_layers import check_ids_reach_embedding, list_id_layers, set_id_count

_RECURRENT_LAYERS = ("LSTM", "GRU", "SimpleRNN", "RNN", "Bidirectional")
_IMAGE_LAYER_PATTERN = re.compile(
    r".*2D(Transpose)?|Rand.*|AugMix|AutoContrast|CenterCrop|.*Equalization|Rescaling|Resizing"
    r"|Solarization"
)
_FLATTEN = LayerSpec({"Flatten": {}})


@dataclass(frozen=True)
class NetworkLayout:
    """Encoders map single columns to vectors; the body takes those and the remaining inputs.

    Attributes:
        encoders: The layers of each encoder, by column name.
        body: The layers after the encoders.
        branches: The branches that select columns, by their key in the config.
    """

    encoders: dict[str, list[LayerSpec]]
    body: list[LayerSpec]
    branches: dict[KeyPath, BranchLayout] = field(default_factory=dict)


@dataclass(frozen=True)
class BranchLayout:
    """A branch that is a network on some of the columns.

    Attributes:
        columns: The feature columns, in the order of the branch's input.
        layout: The branch's own encoders and body.
        shape: The shape of a single column that the body takes unflattened; otherwise None.
    """

    columns: list[str]
    layout: NetworkLayout
    shape: tuple[int, ...] | None = None


def partition_layers(config: Config, dataset: Dataset) -> NetworkLayout:
    """Splits `model.layers` into column encoders and the body.

    If there are several columns, the leading layers up to the first that outputs a vector become
    the encoder of the columns that they apply to. Other encoded columns get a default encoder.
    A branch with `columns` is split in the same way.
    """
    layers, inputs = make_layer_specs(config.model.layers), dataset.preprocessor
    partitioner = _Partitioner(config, dataset)
    if branches := list_column_branches(layers):
        return partitioner.partition_branches(layers, branches)
    unencoded = partitioner.select_unencoded_features(inputs.features)
    if not unencoded or inputs.is_single_raw_image:
        return NetworkLayout({}, layers)
    if len(inputs.features) == 1 and list_id_layers(layers, config):
        check_ids_reach_embedding(config, layers)
        return NetworkLayout({}, layers)
    return partitioner.split_encoders(layers, unencoded)


def select_branch_features(config: Config, dataset: Dataset, branch: ColumnBranch) -> list[Feature]:
    """Returns the features that `branch` takes, which excludes any dropped column."""
    features = dataset.preprocessor.features_by_column
    columns = list(features)
    if branch.columns:
        matches = dataset.roles.named_columns.branch_columns
        if unresolved := [name for name in branch.columns if name not in matches]:
            problem = f"the data was read without {format_quoted_list(unresolved)}."
            raise config.make_error((*branch.key, "columns"), problem, "Use one list of columns.")
        columns = list(dict.fromkeys(column for name in branch.columns for column in matches[name]))
    selected = [
        features[column]
        for column in columns
        if column in features and column != dataset.roles.exposure
    ]
    if not selected:
        reasons = dataset.preprocessing.drop_reasons
        hint = " ".join(f"'{name}' is {reasons.get(name, 'not a feature')}." for name in columns)
        raise config.make_error(branch.key, "this branch has no feature column.", hint)
    return selected


@dataclass
class _Partitioner:
    config: Config
    dataset: Dataset
    embedded_columns: set[str] = field(default_factory=set)  # By the layers of some branch.

    def select_unencoded_features(self, features: list[Feature]) -> list[EncodableFeature]:
        requirements = self.dataset.table.fitter.input_requirements
        return [
            feature
            for feature in features
            if isinstance(feature, EncodableFeature)
            and feature.needs_encoder(feature.type, requirements)
        ]

    def partition_branches(
        self, layers: list[LayerSpec], branches: list[ColumnBranch]
    ) -> NetworkLayout:
        """Keeps pretrained encoders before the branches, where training caches their output."""
        features = {
            branch.key: select_branch_features(self.config, self.dataset, branch)
            for branch in branches
        }
        for branch in branches:
            if list_id_layers(branch.layers, self.config):
                self.embedded_columns.update(feature.column for feature in features[branch.key])
        encoders = {
            feature.column: self._make_default_encoder(feature)
            for feature in self.dataset.preprocessor.features
            if isinstance(feature, PretrainedFeature)
        }
        layouts = {
            branch.key: self._partition_branch(branch.layers, features[branch.key])
            for branch in branches
        }
        return NetworkLayout(encoders, layers, layouts)

    def split_encoders(
        self, layers: list[LayerSpec], unencoded: list[EncodableFeature], is_branch: bool = False
    ) -> NetworkLayout:
        """Gives each of `unencoded` the leading `layers` or a default encoder."""
        self._require_row_wise(unencoded[0])
        first_name = get_first_layer_name(layers)
        id_layers = list_id_layers(layers, self.config)
        starts_with_ids = bool(id_layers) and id_layers[0].name == first_name
        matching_features = _find_matching_features(
            unencoded, "Embedding" if starts_with_ids else first_name
        )
        count = _count_encoder_layers(layers) if matching_features else 0
        leading = layers[:count]
        if matching_features and starts_with_ids:
            if matching_features[0].width == 1 and (is_branch or not count):
                count = 1 + [id_layers[0] in iterate_layers([spec]) for spec in layers].index(True)
                leading = [*layers[:count], _FLATTEN]
            check_ids_reach_embedding(self.config, leading)
        body = layers[count:]
        is_unpooled_image = (
            matching_features and not leading and _IMAGE_LAYER_PATTERN.fullmatch(first_name)
        )
        if (
            is_unpooled_image
            or list_id_layers(body, self.config)
            or any(spec.name == "Pretrained" for spec in iterate_layers(body))
            or not (body or is_branch)
        ):
            problem = "these layers do not turn one column into a vector before the others join it."
            hint = (
                "Start with the layers for one text or image, up to a Flatten, pooling or LSTM "
                "layer, or give the column its own branch of a Parallel."
            )
            raise self.config.make_error(layers[0].key, problem, hint)
        encoders = {
            feature.column: set_id_count(leading, feature, self.config)
            if leading and feature in matching_features
            else self._make_default_encoder(feature)
            for feature in unencoded
        }
        return NetworkLayout(encoders, body)

    def _partition_branch(self, layers: list[LayerSpec], features: list[Feature]) -> BranchLayout:
        columns, whole_body = [feature.column for feature in features], NetworkLayout({}, layers)
        unencoded = [
            feature
            for feature in self.select_unencoded_features(features)
            if not isinstance(feature, PretrainedFeature)
        ]
        if not unencoded:
            return BranchLayout(columns, whole_body)
        feature, inputs = unencoded[0], self.dataset.preprocessor
        if len(features) == 1 and feature.references_files:
            if layers or inputs.is_single_raw_image:
                return BranchLayout(columns, whole_body, feature.shape)
        elif len(features) == 1 and (id_layers := list_id_layers(layers, self.config)):
            if not inputs.window:
                self._require_row_wise(feature)
            check_ids_reach_embedding(self.config, layers)
            is_category = isinstance(feature, CategoricalFeature)
            is_scalar = is_category and (
                get_first_layer_name(layers) == id_layers[0].name != "CategoryEncoding"
            )
            return BranchLayout(columns, whole_body, () if is_scalar else feature.shape)
        return BranchLayout(columns, self.split_encoders(layers, unencoded, is_branch=True))

    def _make_default_encoder(self, feature: EncodableFeature) -> list[LayerSpec]:
        """A category that has ids for the Embedding of one branch is one-hot in the others."""
        parent = self.dataset.parent
        row_count = parent.initial_row_count if parent else len(self.dataset.train)
        layers = feature.get_default_encoder(row_count)
        if (
            isinstance(feature, CategoricalFeature)
            and feature.column in self.embedded_columns
            and len(feature.categories) <= limits.MAX_ONE_HOT_WIDTH
        ):
            layers = [{"CategoryEncoding": {"output_mode": "one_hot"}}, {"Flatten": {}}]
        return set_id_count(list(map(LayerSpec, layers)), feature, self.config)

    def _require_row_wise(self, feature: Feature) -> None:
        if not self.dataset.table.fitter.input_requirements.is_row_wise:
            problem = (
                f"'{feature.column}' gives ids, which windows and anomaly detection do not take."
            )
            raise self.config.make_error(
                ("preprocessing", feature.column), problem, "List it as 'onehot'."
            )


def _find_matching_features(
    features: list[EncodableFeature], first_layer: str
) -> list[EncodableFeature]:
    """Returns the features that `first_layer` applies to, preferring id sequences to single ids."""
    matching = [feature for feature in features if feature.accepts_first_layer(first_layer)]
    return [feature for feature in matching if feature.width > 1] or matching


def _count_encoder_layers(layers: list[LayerSpec]) -> int:
    """Returns how many leading layers reduce a sequence or image to a vector; 0 if none do."""
    for count, layer in enumerate(layers, 1):
        if any(map(_outputs_vector, iterate_layers([layer]))):
            return count
    return 0


def _outputs_vector(spec: LayerSpec) -> bool:
    if spec.name in _RECURRENT_LAYERS:
        return not _returns_sequences(spec.arguments)
    is_pooling = spec.name.startswith("Global") and not parse_boolean(
        spec.arguments.get("keepdims")
    )
    return is_pooling or spec.name in ("Flatten", "Pretrained")


def _returns_sequences(arguments: dict[str, Any]) -> bool:
    wrapped = arguments.get("layer")
    if isinstance(wrapped, dict):
        wrapped_arguments = get_component_arguments(wrapped)
        arguments = wrapped_arguments if isinstance(wrapped_arguments, dict) else {}
    return bool(parse_boolean(arguments.get("return_sequences")))
