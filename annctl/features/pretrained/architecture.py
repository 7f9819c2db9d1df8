"""The architecture of a pretrained transformer, read from its config.json."""

from dataclasses import dataclass, replace
from typing import Any, Self

from annctl.errors import UserError
from annctl.features.capabilities import TransformerCost
from annctl.features.model_files import MODEL_CONFIG_FILE, read_model_json

TEXT_FAMILIES = ("bert", "distilbert", "xlm-roberta")
IMAGE_FAMILIES = ("dinov2", "vit")
_TEXT_LEARNING_RATE, _IMAGE_LEARNING_RATE, _REFERENCE_HIDDEN_SIZE = 2.5e-4, 2e-5, 384
_DISTILBERT_KEY_ALIASES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
# The only values of these options that the `Pretrained` layer implements.
_REQUIRED_OPTIONS = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "use_swiglu_ffn": False,
    "qkv_bias": True,
    "num_channels": 3,
    "is_decoder": False,
}


@dataclass(frozen=True)
class TransformerArchitecture:
    """A transformer's model family and dimensions."""

    family: str
    layer_count: int
    hidden_size: int
    intermediate_size: int
    head_count: int
    layer_norm_epsilon: float
    vocabulary_size: int  # 0 for an image model.
    max_sequence_length: int  # In tokens; unused for an image model.
    patch_size: int  # In pixels; 0 for a text model.

    @classmethod
    def from_source(cls, source: str, families: tuple[str, ...]) -> Self:
        """Reads the config.json of `source`, whose `model_type` must be one of `families`."""
        config = read_model_json(source)
        config = {_DISTILBERT_KEY_ALIASES.get(key, key): value for key, value in config.items()}
        _check_supported(source, config, families)
        family = config["model_type"]
        try:
            hidden_size = config["hidden_size"]
            return cls(
                family=family,
                layer_count=config["num_hidden_layers"],
                hidden_size=hidden_size,
                intermediate_size=config.get("intermediate_size")
                or int(hidden_size * config["mlp_ratio"]),
                head_count=config["num_attention_heads"],
                layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
                vocabulary_size=config.get("vocab_size", 0),
                max_sequence_length=config.get("max_position_embeddings", 0)
                - get_position_offset(family),
                patch_size=config.get("patch_size", 0),
            )
        except KeyError as error:
            raise UserError(f"the {MODEL_CONFIG_FILE} of '{source}' lacks {error}.") from error

    def truncate(self, max_layer_count: int | None) -> Self:
        """Returns a copy with at most `max_layer_count` layers; None keeps all."""
        return replace(self, layer_count=min(self.layer_count, max_layer_count or self.layer_count))

    @property
    def output_size(self) -> int:
        """The pooled size: the mean token for text, the class token and mean patch for images."""
        return 2 * self.hidden_size if self.patch_size else self.hidden_size

    def estimate_cost(self, token_count: float) -> TransformerCost:
        """Returns the cost per row. The learning rate decreases with the hidden size."""
        flops = (
            4
            * token_count
            * self.hidden_size
            * (2 * self.hidden_size + self.intermediate_size + token_count)
        )
        learning_rate = _IMAGE_LEARNING_RATE if self.patch_size else _TEXT_LEARNING_RATE
        return TransformerCost(
            self.layer_count,
            flops,
            learning_rate * min(1, _REFERENCE_HIDDEN_SIZE / self.hidden_size),
        )


def get_position_offset(family: str) -> int:
    """Returns the first position id, which is 2 in RoBERTa models."""
    return 2 if family == "xlm-roberta" else 0


def _check_supported(source: str, config: dict[str, Any], families: tuple[str, ...]) -> None:
    family = config.get("model_type") or config.get("architecture")
    if family not in families:
        supported_types = ", ".join(families)
        if families == IMAGE_FAMILIES:
            supported_types += ", or a ResNet from timm"
        problem = f"'{source}' is a model of type '{family}', which cannot encode this column."
        raise UserError(problem, f"Use 'auto', or one of type {supported_types}.")
    for key, required in _REQUIRED_OPTIONS.items():
        if config.get(key, required) != required:
            problem = f"'{source}' has {key}: {config[key]}, which annctl does not compute."
            raise UserError(problem, "Use 'auto', or another model.")
