"""Selects the pretrained model for `encoder: auto`."""

import re
from typing import NamedTuple

import numpy as np

from annctl.features.tokenizers.subwords import WORD_START, SubwordTokenizer
from annctl.features.tokenizers.tokenizer_json import load_tokenizer


class PretrainedModelSpec(NamedTuple):
    """A model's source, and the number of its layers to use."""

    source: str
    layer_count: int


DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
_ENGLISH_SOURCE = "intfloat/e5-small-v2"
# Its last two layers are specialized for retrieval, and do not help other tasks.
_DEEP_LAYER_COUNT, _SHALLOW_LAYER_COUNT = 10, 6
_MULTILINGUAL_MODEL = PretrainedModelSpec(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 12
)
# By column type, every model that `auto` can choose.
AUTO_SOURCES = {
    "text": (_ENGLISH_SOURCE, _MULTILINGUAL_MODEL.source),
    "image": (DEFAULT_IMAGE_MODEL,),
}
# Up to this many characters in all, the deep English model leaves time for fine-tuning.
_MAX_CHARACTERS_FOR_DEEP_MODEL = {"fast": 0, "default": 800_000, "best": 8_000_000}
_SAMPLE_TEXT_COUNT, _SAMPLE_TEXT_LENGTH = 1000, 500
_MAX_NON_ENGLISH_FRACTION = 0.15  # Above this, the multilingual model is used.
# The fraction of a text's words in the English vocabulary. Names and jargon also lower it, so
# between these thresholds a text is non-English only if it matches `_NON_ENGLISH_PATTERN`.
_LOW_COVERAGE, _HIGH_COVERAGE = 0.4, 0.7
_NON_ENGLISH_PATTERN = re.compile(
    r"[^\W\x00-\x7f]|\b(der|das|und|ist|nicht|ein|les|est|une|que|una|che|het|een|niet|yang)\b"
)
_ENGLISH_STOP_WORDS = frozenset(
    ["the", "and", "with", "this", "that", "you", "your", "from", "have", "what", "how", "it"]
)


def choose_text_model(texts: np.ndarray, preset: str) -> PretrainedModelSpec:
    """Selects a model by the language and total length of `texts`, independently of their order."""
    unique_texts = sorted(set(texts))
    sample = unique_texts[:: 1 + len(unique_texts) // _SAMPLE_TEXT_COUNT]
    if needs_multilingual_model(sample, load_tokenizer(_ENGLISH_SOURCE)):
        return _MULTILINGUAL_MODEL
    is_small_corpus = sum(map(len, unique_texts)) <= _MAX_CHARACTERS_FOR_DEEP_MODEL[preset]
    return PretrainedModelSpec(
        _ENGLISH_SOURCE, _DEEP_LAYER_COUNT if is_small_corpus else _SHALLOW_LAYER_COUNT
    )


def needs_multilingual_model(texts: list[str], english_tokenizer: SubwordTokenizer) -> bool:
    """Returns whether many of `texts` are in a language that `english_tokenizer` does not cover."""
    non_english_count = sum(
        _is_non_english(text[:_SAMPLE_TEXT_LENGTH], english_tokenizer) for text in texts
    )
    return non_english_count > _MAX_NON_ENGLISH_FRACTION * len(texts)


def _is_non_english(text: str, english_tokenizer: SubwordTokenizer) -> bool:
    words = [word for word in english_tokenizer.split_words(text) if word.isalpha()]
    known_count = sum(
        word.isascii() and WORD_START + word in english_tokenizer.ids for word in words
    )
    min_coverage = _HIGH_COVERAGE if _NON_ENGLISH_PATTERN.search(text.lower()) else _LOW_COVERAGE
    return known_count < min_coverage * len(words) and _ENGLISH_STOP_WORDS.isdisjoint(words)
