"""Reads a `Transformer`'s weights from a safetensors file in Hugging Face's layout."""

import math
from collections.abc import Sequence

import numpy as np

from annctl.errors import UserError
from annctl.features.model_files import MODEL_WEIGHTS_FILE, get_model_file
from annctl.features.pretrained.architecture import TransformerArchitecture, get_position_offset
from annctl.network.layers.transformer import WeightArrays

_SUBLAYERS = ("query", "key", "value", "merge", "expand", "contract", "attention", "hidden")
_BERT_QKV = [f"attention.self.{name}" for name in _SUBLAYERS[:3]]
_VIT_QKV = [f"attention.attention.{name}" for name in _SUBLAYERS[:3]]
_ATTENTION_OUTPUT, _FEED_FORWARD = "attention.output.dense", ["intermediate.dense", "output.dense"]
_BERT_NAMES = [
    *_BERT_QKV,
    _ATTENTION_OUTPUT,
    *_FEED_FORWARD,
    "attention.output.LayerNorm",
    "output.LayerNorm",
]
# Each family's names for `_SUBLAYERS`: six dense layers, then two layer normalizations.
_NAMES_BY_FAMILY = {
    "bert": _BERT_NAMES,
    "xlm-roberta": _BERT_NAMES,
    "distilbert": [
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("ffn.lin1", "ffn.lin2", "sa_layer_norm", "output_layer_norm"),
    ],
    "vit": [*_VIT_QKV, _ATTENTION_OUTPUT, *_FEED_FORWARD, "layernorm_before", "layernorm_after"],
    "dinov2": [*_VIT_QKV, _ATTENTION_OUTPUT, "mlp.fc1", "mlp.fc2", "norm1", "norm2"],
}
_CUBIC_COEFFICIENT = -0.75
_LAYER_SCALE_NAMES = {
    "attention_scale": "layer_scale1.lambda1",
    "hidden_scale": "layer_scale2.lambda1",
}


def read_weights(
    source: str, architecture: TransformerArchitecture, grid: Sequence[int]
) -> list[WeightArrays]:
    """Returns the embedding and pooling weights (for `grid` image patches), then each block's."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = get_model_file(source, MODEL_WEIGHTS_FILE)
    try:
        tensors = {
            _normalize_weight_name(name, architecture): values
            for name, values in load_file(path).items()
        }
        embedding_weights = (
            _extract_image_embeddings(tensors, architecture, grid)
            if architecture.patch_size
            else _extract_text_embeddings(tensors, architecture)
        )
        return [
            embedding_weights,
            *(
                _extract_block_weights(tensors, architecture, index)
                for index in range(architecture.layer_count)
            ),
        ]
    except (SafetensorError, KeyError, ValueError) as error:
        problem = f"{path} does not hold the weights that its config.json describes ({error})."
        raise UserError(problem, "Download the model again.") from error


def _normalize_weight_name(name: str, architecture: TransformerArchitecture) -> str:
    """Removes the prefix that a task head adds, and renames legacy LayerNorm weights."""
    name = name.removeprefix(f"{architecture.family.removeprefix('xlm-')}.")
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _extract_block_weights(
    tensors: WeightArrays, architecture: TransformerArchitecture, index: int
) -> WeightArrays:
    stack = "transformer" if architecture.family == "distilbert" else "encoder"
    prefix = f"{stack}.layer.{index}."
    weights: WeightArrays = {}
    for sublayer, name in zip(_SUBLAYERS, _NAMES_BY_FAMILY[architecture.family], strict=True):
        weight, bias = tensors[f"{prefix}{name}.weight"], tensors[f"{prefix}{name}.bias"]
        if weight.ndim == 2:
            weights |= {f"{sublayer}_kernel": weight.T, f"{sublayer}_bias": bias}
        else:
            weights |= {f"{sublayer}_gamma": weight, f"{sublayer}_beta": bias}
    if architecture.family == "dinov2":
        weights |= {
            weight_name: tensors[prefix + name] for weight_name, name in _LAYER_SCALE_NAMES.items()
        }
    return weights


def _extract_text_embeddings(
    tensors: WeightArrays, architecture: TransformerArchitecture
) -> WeightArrays:
    positions = tensors["embeddings.position_embeddings.weight"][
        get_position_offset(architecture.family) :
    ]
    if architecture.family != "distilbert":  # Every token has token type 0.
        positions = positions + tensors["embeddings.token_type_embeddings.weight"][0]
    return {
        "subwords": tensors["embeddings.word_embeddings.weight"],
        "positions": positions,
        "gamma": tensors["embeddings.LayerNorm.weight"],
        "beta": tensors["embeddings.LayerNorm.bias"],
    }


def _extract_image_embeddings(
    tensors: WeightArrays, architecture: TransformerArchitecture, grid: Sequence[int]
) -> WeightArrays:
    projection = "embeddings.patch_embeddings.projection"
    positions = tensors["embeddings.position_embeddings"][0].astype(np.float32)
    side = math.isqrt(len(positions) - 1)
    position_grid = positions[1:].reshape(side, side, architecture.hidden_size)
    row_matrix, column_matrix = (_make_bicubic_matrix(side, patches) for patches in grid)
    resized = np.einsum("ay,bx,yxw->abw", row_matrix, column_matrix, position_grid, optimize=True)
    resized = resized.reshape(-1, architecture.hidden_size)
    class_token = positions[:1] + tensors["embeddings.cls_token"][0]
    return {
        "patch_kernel": tensors[f"{projection}.weight"].transpose(2, 3, 1, 0),
        "positions": np.concatenate([class_token, resized + tensors[f"{projection}.bias"]]),
        "gamma": tensors["layernorm.weight"],
        "beta": tensors["layernorm.bias"],
    }


def _make_bicubic_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Returns the (new_size, old_size) matrix of PyTorch's bicubic resampling, not TensorFlow's."""
    centers = (np.arange(new_size)[:, None] + 0.5) * old_size / new_size - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - centers)
    near = ((_CUBIC_COEFFICIENT + 2) * distance - _CUBIC_COEFFICIENT - 3) * distance**2 + 1
    far = _CUBIC_COEFFICIENT * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, near, far)
    return np.einsum("nt,nto->no", weights, np.eye(old_size)[taps.clip(0, old_size - 1)])
