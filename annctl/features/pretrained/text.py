"""Text features that a pretrained transformer encodes, optionally with a bag of words."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from annctl.errors import UserError
from annctl.features.base import FitContext, ModelInputSpec
from annctl.features.capabilities import LayerConfigs, PretrainedFeature, TransformerCost
from annctl.features.ops import Array, ArrayOps
from annctl.features.pretrained.architecture import TEXT_FAMILIES, TransformerArchitecture
from annctl.features.pretrained.model_specs import choose_text_model
from annctl.features.summary import ColumnSummary
from annctl.features.text.feature import TextFeature
from annctl.features.text.vocabulary import bin_target, sample_text_indices
from annctl.features.tokenizers.subwords import SubwordTokenizer
from annctl.features.tokenizers.tokenizer_json import load_tokenizer

if TYPE_CHECKING:
    from annctl.config.requirements import InputRequirements

_DEFAULT_SEQUENCE_LENGTHS = {"fast": 64, "default": 128, "best": 256}
_MIN_SEQUENCE_LENGTH = 3  # The start token, one subword and the end token.


@dataclass(frozen=True, kw_only=True)
class PretrainedTextFeature(PretrainedFeature, TextFeature):
    """A text column with a pretrained encoder.

    A preprocessed row has the bag-of-words ids, if any, followed by the subword ids.

    Attributes:
        source: A Hub repository or a local directory.
        sequence_length: Number of subword ids per row, including special tokens and padding.
        mean_token_count: Mean number of tokens in a training text.
    """

    source: str
    architecture: TransformerArchitecture
    tokenizer: SubwordTokenizer
    sequence_length: int
    mean_token_count: float

    @classmethod
    def needs_encoder(cls, column_type: str | None, requirements: InputRequirements) -> bool:
        """Always true: the pretrained model is the encoder."""
        return True

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Reads the model's config and tokenizer, and fits the bag of words."""
        column_config, requirements, texts = (
            context.column_config,
            context.requirements,
            context.column.values,
        )
        source, layer_count = str(column_config.encoder), None
        if source == "auto":
            source, layer_count = choose_text_model(texts, requirements.preset)
        architecture = TransformerArchitecture.from_source(source, TEXT_FAMILIES).truncate(
            layer_count
        )
        tokenizer = load_tokenizer(source)
        sequence_length = column_config.length or min(
            _DEFAULT_SEQUENCE_LENGTHS[requirements.preset], architecture.max_sequence_length
        )
        if not _MIN_SEQUENCE_LENGTH <= sequence_length <= architecture.max_sequence_length:
            problem = (
                f"'{source}' reads {_MIN_SEQUENCE_LENGTH} to "
                f"{architecture.max_sequence_length} tokens."
            )
            raise UserError(problem, "Change the column's length, or leave it out.")
        if tokenizer.vocabulary.count(" ") >= architecture.vocabulary_size:
            raise UserError(f"the tokenizer of '{source}' has more subwords than its weights.")
        bag_feature = TextFeature(
            context.column_name, "text", vocabulary=[], max_word_count=None, is_bag_of_words=False
        )
        if requirements.has_table_embedding:
            bag_config = column_config.model_copy(update={"length": None})
            bag_feature = TextFeature.fit(replace(context, column_config=bag_config))
        sample = texts[sample_text_indices(texts, bin_target(np.zeros(len(texts))))]
        mean_token_count = np.count_nonzero(tokenizer.encode(sample, sequence_length)[0]) / len(
            sample
        )
        return cls(
            **{field.name: getattr(bag_feature, field.name) for field in fields(bag_feature)},
            source=source,
            architecture=architecture,
            tokenizer=tokenizer,
            sequence_length=sequence_length,
            mean_token_count=mean_token_count,
        )

    def get_config(self) -> dict[str, Any]:
        """Returns the type with the resolved `encoder` and `length`."""
        return {"type": self.type, "encoder": self.source, "length": self.sequence_length}

    @property
    def width(self) -> int:
        """The number of bag-of-words and subword ids per row."""
        return self.bag_width + self.sequence_length

    @property
    def shape(self) -> tuple[int, ...]:
        """The encoder's input shape, which covers only the subword ids."""
        return (self.sequence_length,)

    @property
    def id_count(self) -> int:
        """The `input_dim` of the bag-of-words embedding; 0 without a bag."""
        return super().id_count if self.is_bag_of_words else 0

    @property
    def encoder_output_size(self) -> int:
        """The size of the model's pooled output."""
        return self.architecture.output_size

    @property
    def transformer_cost(self) -> TransformerCost:
        """The cost of a training text of mean length."""
        return self.architecture.estimate_cost(self.mean_token_count)

    @property
    def is_expensive(self) -> bool:
        """Always true: encoding a text takes milliseconds."""
        return True

    @property
    def truncation_description(self) -> str:
        """A description of what remains of a truncated text."""
        return f"its first {self.sequence_length:,} tokens with its encoder"

    def get_input_specs(self) -> list[ModelInputSpec]:
        """Returns one input per id."""
        indices = range(self.bag_width, self.width)
        return super().get_input_specs() + [
            ModelInputSpec(f"{self.column}[{index}]", "subword", index) for index in indices
        ]

    def transform(self, values: Array, ops: ArrayOps) -> Array:
        """Returns the bag-of-words ids, followed by the right-padded subword ids."""
        ids = ops.cast(
            ops.look_up_subwords(values, self.tokenizer, self.sequence_length), "float32"
        )
        if not self.is_bag_of_words:
            return ids
        return ops.xp.concatenate([super().transform(values, ops), ids], axis=-1)

    def find_truncated_rows(self, texts: np.ndarray) -> np.ndarray:
        """Returns a mask of the texts that exceed the encoder's or the bag's length."""
        _, is_truncated = self.tokenizer.encode(texts, self.sequence_length)
        return (
            is_truncated | super().find_truncated_rows(texts)
            if self.is_bag_of_words
            else is_truncated
        )

    def get_default_encoder(self, row_count: int) -> LayerConfigs:
        """Returns the pretrained model, followed by normalization."""
        model = {"source": self.source, "layers": self.architecture.layer_count}
        return [{"Pretrained": model}, {"Normalization": {}}]

    def format_summary(self, summary: ColumnSummary) -> str:
        """Returns the model's source, layer count and sequence length."""
        return (
            f"{self.source}, {self.architecture.layer_count} layers, up to "
            f"{self.sequence_length} tokens"
        )

    def get_export_spec(self) -> dict[str, Any]:
        """Returns the rule for the subword ids, and for any bag-of-words ids before them."""
        rule = (
            "the last `tokens` positions take the ids that the tokenizer.json of `encoder` gives, "
            "with its two markers and cut to that length, each plus 1, padded with 0 at the end"
        )
        spec = {"rule": rule, "encoder": self.source, "tokens": self.sequence_length}
        return (
            spec | {"positions_before": super().get_export_spec()} if self.is_bag_of_words else spec
        )
