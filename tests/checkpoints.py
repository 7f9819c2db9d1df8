"""Tiny randomly initialized models in the Hugging Face directory layout."""

import json
from base64 import b64encode
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

HIDDEN_SIZE = 16
INTERMEDIATE_SIZE = 24
LAYER_COUNT = 2
HEAD_COUNT = 2
MAX_POSITION_COUNT = 24
PATCH_SIZE = 4
WORDS = ["good", "bad", "not", "the", "room", "was", "stay", "cafe", "好", ",", "!", "[", "]"]
WORDPIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, "s", "##s", "##e", "##ep", "##ing"]
UNIGRAMS = {"▁": -2, "a": -3, "b": -3, "▁a": -4, "ab": -1.5, "▁ab": -9, "ba": -2.7, "好": -5}
UNIGRAMS |= {"é": -6, "e": -7, "ẹ": -8, "\u0301": -9.5}
_BERT_SUBLAYERS = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "intermediate.dense output.dense attention.output.LayerNorm output.LayerNorm"
)
_VIT_SUBLAYERS = (
    "attention.attention.query attention.attention.key attention.attention.value "
    "attention.output.dense intermediate.dense output.dense layernorm_before layernorm_after"
)
_SHAPES = [
    *[(HIDDEN_SIZE, HIDDEN_SIZE)] * 4,
    (INTERMEDIATE_SIZE, HIDDEN_SIZE),
    (HIDDEN_SIZE, INTERMEDIATE_SIZE),
    (HIDDEN_SIZE,),
    (HIDDEN_SIZE,),
]


def write_text_checkpoint(directory, unigram=False, **config):
    shapes = {
        "embeddings.word_embeddings.weight": (len(WORDPIECES), HIDDEN_SIZE),
        "embeddings.position_embeddings.weight": (MAX_POSITION_COUNT, HIDDEN_SIZE),
        "embeddings.token_type_embeddings.weight": (2, HIDDEN_SIZE),
        "embeddings.LayerNorm.weight": (HIDDEN_SIZE,),
        "embeddings.LayerNorm.bias": (HIDDEN_SIZE,),
    }
    default_config = {
        "model_type": "bert",
        "vocab_size": len(WORDPIECES),
        "max_position_embeddings": MAX_POSITION_COUNT,
    }
    _write_checkpoint(directory, default_config | config, shapes, _BERT_SUBLAYERS)
    special_tokens = WORDPIECES[:4]
    vocabulary = {subword: token_id for token_id, subword in enumerate(WORDPIECES)}
    model = {"continuing_subword_prefix": "##", "vocab": vocabulary, "type": "WordPiece"}
    model |= {"unk_token": "[UNK]", "max_input_chars_per_word": 100}
    pre_tokenizer = {"type": "BertPreTokenizer"}
    normalizer = {"type": "BertNormalizer", "handle_chinese_chars": True}
    normalizer |= {"lowercase": True, "strip_accents": None, "clean_text": True}
    if unigram:
        special_tokens = ["<s>", "<pad>", "</s>", "<unk>"]
        normalizer = {"type": "Precompiled", "precompiled_charsmap": _compile_default_charsmap()}
        model = {
            "unk_id": 3,
            "vocab": [*((token, 0) for token in special_tokens), *UNIGRAMS.items()],
        }
        model["type"] = "Unigram"
        metaspace = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
        steps = [{"type": "WhitespaceSplit"}, metaspace]
        pre_tokenizer = {"type": "Sequence", "pretokenizers": steps}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added_tokens = [
        {"id": token_id, "content": token, "special": True} | flags
        for token_id, token in enumerate(special_tokens)
    ]
    tokenizer = {"model": model, "normalizer": normalizer, "added_tokens": added_tokens}
    tokenizer |= {"version": "1.0", "pre_tokenizer": pre_tokenizer}
    Path(directory, "tokenizer.json").write_text(json.dumps(tokenizer))
    return str(directory)


@cache
def _compile_default_charsmap():
    from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

    specification = sentencepiece_model_pb2.NormalizerSpec.FromString(
        SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec()
    )
    return b64encode(specification.precompiled_charsmap).decode()


def write_image_checkpoint(directory, **config):
    shapes = {
        "embeddings.cls_token": (1, 1, HIDDEN_SIZE),
        "embeddings.position_embeddings": (1, 10, HIDDEN_SIZE),
        "embeddings.patch_embeddings.projection.weight": (HIDDEN_SIZE, 3, PATCH_SIZE, PATCH_SIZE),
        "embeddings.patch_embeddings.projection.bias": (HIDDEN_SIZE,),
        "layernorm.weight": (HIDDEN_SIZE,),
        "layernorm.bias": (HIDDEN_SIZE,),
    }
    _write_checkpoint(
        directory, {"model_type": "vit", "patch_size": PATCH_SIZE} | config, shapes, _VIT_SUBLAYERS
    )
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    Path(directory, "preprocessor_config.json").write_text(json.dumps(scaling))
    return str(directory)


def _write_checkpoint(directory, config, shapes, sublayers):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "README.md").write_text("---\nlicense: cc0-1.0\n---\nRandom weights.\n")
    sizes = {"hidden_size": HIDDEN_SIZE, "intermediate_size": INTERMEDIATE_SIZE}
    sizes |= {"num_hidden_layers": LAYER_COUNT, "num_attention_heads": HEAD_COUNT}
    Path(directory, "config.json").write_text(json.dumps(sizes | config))
    for layer_index in range(LAYER_COUNT):
        for sublayer, shape in zip(sublayers.split(), _SHAPES, strict=True):
            name = f"encoder.layer.{layer_index}.{sublayer}"
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = rng.normal(is_gain, 0.2, shape).astype(np.float32)
    save_file(tensors, Path(directory, "model.safetensors"))
