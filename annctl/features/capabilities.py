"""Interfaces that only some feature types implement. Callers select them with `isinstance`."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from annctl.data.parsing.columns import ParsedColumn
from annctl.features.base import Feature
from annctl.features.summary import ColumnSummary
from annctl.reason_codes import Reason

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements

LayerConfigs = list[dict[str, dict[str, Any]]]  # in the format of `model.layers`


class TransformerCost(NamedTuple):
    """The compute cost of a pretrained transformer, and its fine-tuning learning rate."""

    layer_count: int
    flops_per_layer: float  # For one row.
    learning_rate: float


class EncodableFeature(Feature):
    """A feature that encoder layers can map to a vector: a category, a text or an image."""

    @classmethod
    def get_unsupported_reason(
        cls, requirements: InputRequirements, is_listed: bool, is_only_feature: bool
    ) -> Reason | None:
        """Returns why the network cannot take such a column, or None if it can.

        Args:
            requirements: What the network requires of its inputs.
            is_listed: Whether the column is listed under `preprocessing`.
            is_only_feature: Whether it is the only feature.
        """
        return None

    @classmethod
    @abstractmethod
    def needs_encoder(cls, column_type: str | None, requirements: InputRequirements) -> bool:
        """Returns whether a column of this `preprocessing` type needs its own encoder layers."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The encoder's input shape, without the batch axis."""
        return (self.width,)

    @abstractmethod
    def get_default_encoder(self, row_count: int) -> LayerConfigs:
        """Returns the default encoder layers for a training set of `row_count` rows."""

    @abstractmethod
    def accepts_first_layer(self, layer_name: str) -> bool:
        """Returns whether user-defined layers that start with `layer_name` can encode it."""


class EmbeddableFeature(EncodableFeature):
    """A feature whose preprocessed values can be the integer ids of an embedding."""

    @property
    @abstractmethod
    def id_count(self) -> int:
        """The embedding's `input_dim`; 0 if this column is not encoded as ids."""

    def accepts_first_layer(self, layer_name: str) -> bool:
        """Only an `Embedding` layer takes ids."""
        return layer_name == "Embedding"


class VectorFeature(EncodableFeature):
    """A feature whose encoder passes a dense vector to `TableEmbedding`."""

    @property
    @abstractmethod
    def encoder_output_size(self) -> int:
        """The size of the encoder's output."""


class PretrainedFeature(VectorFeature):
    """A feature whose encoder is a pretrained model."""

    @property
    @abstractmethod
    def transformer_cost(self) -> TransformerCost | None:
        """None for a convolutional network, which cannot be fine-tuned."""

    def accepts_first_layer(self, layer_name: str) -> bool:
        """Configured layers never replace the pretrained encoder."""
        return False


class VocabularyFeature(Feature):
    """A feature whose cells are labels from a vocabulary that training fixes.

    The most frequent spelling of a label in a table replaces its other spellings.
    """

    @abstractmethod
    def find_probable_typo(
        self, column: ParsedColumn, summary: ColumnSummary
    ) -> tuple[int, str, str] | None:
        """Returns the row index, error message and hint for a probable typo, if there is one."""

    @abstractmethod
    def estimate_unknown_count(self, summary: ColumnSummary) -> int:
        """Returns how many training rows would be out of vocabulary if they were held out."""


def get_id_count(feature: Feature) -> int:
    """Returns the `input_dim` of the feature's embedding; 0 if it has no ids."""
    return feature.id_count if isinstance(feature, EmbeddableFeature) else 0


def get_transformer_cost(feature: Feature) -> TransformerCost | None:
    """Returns the cost of the feature's encoder if that is a pretrained transformer."""
    return feature.transformer_cost if isinstance(feature, PretrainedFeature) else None
